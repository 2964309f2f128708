"""The second format. Each change is a function of its own."""

import re
import time
import zlib
from typing import Any

import orjson
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, false, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_retention()
    _add_discarded()
    _add_counted()
    _add_case_fields()
    _add_estimated_cost()
    _add_usage()
    _add_before_steps()


def _add_retention() -> None:
    op.add_column("jobs", Column("pruned", Boolean, nullable=False, server_default=false()))
    op.create_table(
        "last_used",
        Column("key", Text, primary_key=True),
        Column("at", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    keys = "SELECT key FROM requests UNION SELECT key FROM checks UNION SELECT id FROM blobs"
    op.execute(text(f"INSERT INTO last_used SELECT key, :now FROM ({keys}) AS k").bindparams(now=time.time()))


def _add_discarded() -> None:
    op.add_column("jobs", Column("discarded", BigInteger, nullable=False, server_default="0"))


def _add_counted() -> None:
    """A finished job counted what had been drawn for its plan when it ended."""
    op.create_table(
        "counted",
        Column("key", Text, primary_key=True),
        Column("checks", Text, primary_key=True),
        Column("last", Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    ledger = op.get_bind()
    add = text(
        "INSERT INTO counted SELECT key, :checks, max(slot) FROM draws "
        "WHERE key = :key AND created_at <= :ended GROUP BY key"
    )
    plans = text("SELECT plan, max(finished_at) FROM jobs WHERE state = 'done' GROUP BY plan ORDER BY 2 DESC")
    seen: set[tuple[str, str]] = set()
    for plan, ended in ledger.execute(plans).all():
        body = ledger.scalar(text("SELECT body FROM blobs WHERE id = :plan"), {"plan": plan})
        sides = orjson.loads(zlib.decompress(body))["sides"].values()
        new = {(key, " ".join(checks)) for side in sides for _, key, checks, _ in side["rows"]} - seen
        seen |= new
        if new:
            ledger.execute(add, [{"key": key, "checks": checks, "ended": ended} for key, checks in new])


def _add_case_fields() -> None:
    op.add_column("requests", Column("fields", Text))


def _add_estimated_cost() -> None:
    op.execute("ALTER TABLE jobs DROP COLUMN strict")
    op.execute("ALTER TABLE spend RENAME COLUMN unpriced_calls TO estimated_calls")
    op.add_column("spend", Column("cost", BigInteger))
    held = "CASE WHEN granted > used THEN granted ELSE used END"
    op.execute(f"UPDATE spend SET cost = {held} WHERE estimated_calls = 0")


def _add_usage() -> None:
    """Outputs are parsed here, since PostgreSQL's JSON functions refuse text that holds NUL."""
    op.add_column("draws", Column("tokens", BigInteger))
    op.add_column("draws", Column("latency", BigInteger))
    ledger, after = op.get_bind(), {"key": "", "slot": -1}
    page = text(
        "SELECT key, slot, output FROM outputs WHERE (key, slot) > (:key, :slot) ORDER BY key, slot LIMIT 500"
    )
    fill = text("UPDATE draws SET tokens = :tokens, latency = :latency WHERE key = :key AND slot = :slot")
    while rows := ledger.execute(page, after).all():
        found = [{"key": key, "slot": slot, **_usage(orjson.loads(output))} for key, slot, output in rows]
        ledger.execute(fill, found)
        after = {"key": rows[-1].key, "slot": rows[-1].slot}


def _add_before_steps() -> None:
    """Marks the keys of apps that called a model, of conversations, and of calls that lost their `args`."""
    op.add_column("draws", Column("before_steps", Boolean))
    mark = text(
        "UPDATE draws SET before_steps = :yes WHERE key IN ("
        "SELECT d.key FROM draws d JOIN requests r ON r.key = d.key "
        "LEFT JOIN outputs o ON o.key = d.key AND o.slot = d.slot "
        "WHERE CASE WHEN r.body LIKE :model THEN r.body LIKE :turns "
        "ELSE d.builds != '{}' OR d.cost IS NOT NULL OR o.output LIKE :lost "
        "OR (d.tokens IS NOT NULL AND r.body NOT LIKE :http) END)"
    )
    patterns = {
        "model": '{"model":%',
        "http": '{"url":%',
        "turns": '%,"turns":[%',
        "lost": '%"arguments":{}%',
    }
    op.execute(mark.bindparams(yes=True, **patterns))


def _usage(output: dict[str, Any]) -> dict[str, int | None]:
    counts = output.get("input_tokens"), output.get("output_tokens")
    timeout = re.match(r"the app did not answer within ([\d.e-]+) s", output.get("error", ""))
    seconds = float(timeout[1]) if timeout else output.get("latency")
    return {
        "tokens": None if None in counts else sum(filter(None, counts)),
        "latency": None if seconds is None else round(seconds * 1e6),
    }
