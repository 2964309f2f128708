"""Batches and their leases."""

import random
import secrets
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from runner.ledger import marks
from runner.ledger.database import Transaction, to_json
from runner.ledger.schema import batches, claims, jobs
from workers.queue import Ticket

ACTIVE = ("queued", "running")
MOST_DEATHS = 5

_b = batches.c
_LOOK_AHEAD = 16  # batches past those that another job holds up
_HEAD_START = 86_400  # of an evaluation over noise floors and re-scoring, in the queue


class NewBatch(NamedTuple):
    side: str
    size: int
    body: dict[str, Any]  # its `items` each start with a draw key


class Leased(NamedTuple):
    id: str
    side: str | None
    body: Any


def rank(kind: str, created_at: float) -> float:
    return created_at - _HEAD_START * (kind == "evaluate")


def take_turn(tx: Transaction) -> None:
    """For all who hand out or take back leases."""
    tx.lock("leases")


def add_round(tx: Transaction, job: str, run: int, work: Sequence[NewBatch]) -> None:
    """The batches of a round, and the step that follows them."""
    name = f"{job}-{secrets.token_hex(4)}"
    rows: list[Any] = [
        (f"{name}-{place}", job, run, place, side, size, None, 0.0, 0, to_json(body))
        for place, (side, size, body) in enumerate(work)
    ]
    rows.append((f"{name}-step", job, run, len(work), None, 0, None, 0.0, 0, "null"))
    tx.insert_new(batches, rows)


def lease(
    tx: Transaction, job: str, run: int, holder: str, draws: int, seconds: float
) -> tuple[list[Leased], str | None]:
    """The batches that were leased, and the first one that still waits."""
    of_run = (_b.job == job, _b.run == run)
    free = sa.select(_b.id, _b.side, _b.size, _b.until, _b.body).where(*of_run, _b.holder.is_(None))
    first = tx.execute(free.order_by(_b.position).limit(1)).first()
    if first is None:
        return [], None
    if first.side is None:
        if tx.count(*of_run) > 1:
            return [], None
        _hold(tx, [first.id], holder, seconds)
        return [Leased(first.id, None, None)], None
    some = free.add_columns(_b.position).where(_b.side.is_not(None)).order_by(_b.position)
    some_rows = some.limit(draws // max(first.size, 1) + _LOOK_AHEAD).subquery()
    rows = sorted(tx.bulk(list(some_rows.c)), key=lambda row: row[5])
    chosen, waiting = _claim(tx, rows, draws)
    _hold(tx, [batch.id for batch in chosen], holder, seconds)
    return chosen, waiting


def _claim(tx: Transaction, rows: list[Any], draws: int) -> tuple[list[Leased], str | None]:
    """Whole batches or none, so that two jobs cannot each hold what the other waits for."""
    bodies = [orjson.loads(row[4]) for row in rows]
    keys = [[item[0] for item in body["items"]] for body in bodies]
    taken = tx.values(claims.c.key, tx.among(claims.c.key, set().union(*keys)))
    chosen, claimed, waiting = [], [], None
    for (name, side, size, not_before, *_), body, its in zip(rows, bodies, keys, strict=True):
        if draws <= 0 or not_before > tx.now or not taken.isdisjoint(its):
            waiting = waiting or name
            continue
        draws -= size
        taken.update(its)
        claimed += [(key, name) for key in its]
        chosen.append(Leased(name, side, body))
    tx.insert_new(claims, claimed)
    return chosen, waiting


def _hold(tx: Transaction, names: Collection[str], holder: str, seconds: float) -> None:
    if names:
        tx.execute(
            batches.update().where(tx.among(_b.id, names)).values(holder=holder, until=tx.now + seconds)
        )


def renew(
    tx: Transaction, holder: str, names: Collection[str], fruitful: Collection[str], seconds: float
) -> set[str]:
    """Returns those that the holder still has. They stay its own until the transaction ends."""
    if not names:
        return set()
    deaths = sa.case((tx.among(_b.id, fruitful), 0), else_=_b.deaths)
    renewed = batches.update().where(_b.holder == holder, tx.among(_b.id, names))
    return set(tx.execute(renewed.values(until=tx.now + seconds, deaths=deaths).returning(_b.id)).scalars())


def finish(tx: Transaction, names: Collection[str]) -> None:
    if names:
        tx.execute(batches.delete().where(tx.among(_b.id, names)))
        _unclaim(tx, names)


def release(tx: Transaction, names: Collection[str]) -> None:
    if names:
        tx.execute(batches.update().where(tx.among(_b.id, names)).values(holder=None, until=0))
        _unclaim(tx, names)


def discard(tx: Transaction, job: str, side: str | None = None) -> None:
    """Drop what nobody holds. Holders first store the calls that they have paid for."""
    unheld = batches.delete().where(_b.job == job, _b.holder.is_(None))
    tx.execute(unheld.where(_b.side == side) if side else unheld)


def _unclaim(tx: Transaction, names: Collection[str]) -> None:
    tx.execute(claims.delete().where(tx.among(claims.c.batch, names)))


def _expired(tx: Transaction, but: Collection[str]) -> tuple[sa.ColumnElement[bool], ...]:
    return _b.holder > "", ~tx.among(_b.id, but), _b.until < tx.now


def _stray() -> sa.ColumnElement[bool]:
    live = sa.exists().where(jobs.c.id == _b.job, jobs.c.run == _b.run, jobs.c.state.in_(ACTIVE))
    return _b.holder.is_(None) & ~live


def any_expired(tx: Transaction, but: Collection[str]) -> bool:
    return tx.scalar(sa.select(_b.id).where(sa.and_(*_expired(tx, but)) | _stray()).limit(1)) is not None


def expire_leases(tx: Transaction, but: Collection[str], lease_seconds: float) -> set[tuple[str, int]]:
    """Take back the leases that ran out. Returns the runs with a batch that keeps killing workers."""
    take_turn(tx)
    expired = tx.execute(
        sa.select(_b.id, _b.job, _b.run, _b.deaths).where(*_expired(tx, but)).with_for_update()
    )
    rows = expired.all()
    for row in rows:
        # Suspects start apart, so that the innocent get work done before the culprit strikes again.
        pause = random.uniform(0, row.deaths * lease_seconds / 8) if row.deaths > 1 else 0
        # A new id, so that the old holder's late writes fail even if it leases the batch again.
        renamed = f"{row.job}-{secrets.token_hex(8)}"
        again = {"id": renamed, "holder": None, "until": tx.now + pause, "deaths": row.deaths + 1}
        tx.execute(batches.update().where(_b.id == row.id).values(again))
    if rows:
        _unclaim(tx, [row.id for row in rows])
        marks.add(tx, marks.EXPIRIES, len(rows))
    tx.execute(batches.delete().where(_stray()))
    return {(row.job, row.run) for row in rows if row.deaths + 1 >= MOST_DEATHS}


def tickets(tx: Transaction, *, ids: Collection[str] = (), repos: Collection[str] = ()) -> list[Ticket]:
    """One ticket for each of those jobs, or else of those repositories, that has something to lease."""
    which = tx.among(jobs.c.id, ids) if ids else tx.among(jobs.c.repo, repos)
    unheld = sa.case((_b.holder.is_(None), _b.id))
    work = sa.func.count(sa.case((_b.side.is_not(None), unheld)))
    only_step = (sa.func.count() == 1) & (sa.func.count(unheld) == 1)
    found = (
        sa.select(sa.func.min(unheld), jobs.c.kind, jobs.c.created_at)
        .join_from(jobs, batches, (_b.job == jobs.c.id) & (_b.run == jobs.c.run))
        .where(which, jobs.c.state.in_(ACTIVE))
        .group_by(jobs.c.id)
        .having((work > 0) | only_step)
    )
    return [Ticket(batch, rank(kind, created_at)) for batch, kind, created_at in tx.execute(found)]
