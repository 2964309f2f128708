"""The log of decisions."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from runner.ledger.database import Transaction, to_json
from runner.ledger.schema import decisions

_d = decisions.c
_LAST_ID = 2**31 - 1


class DecisionRow(NamedTuple):
    id: int
    repo: str | None
    kind: str
    subject: str
    actor: str
    reason: str
    at: float
    detail: str


def record(
    tx: Transaction,
    *,
    repo: str | None,
    kind: str,
    subject: str,
    actor: str,
    reason: str = "",
    detail: dict[str, Any] | None = None,
) -> DecisionRow:
    tx.lock("decisions")  # numbered here, not by a sequence, so that a restored ledger carries on
    number = (tx.scalar(sa.select(sa.func.max(_d.id))) or 0) + 1
    row = DecisionRow(number, repo, kind, subject, actor, reason, tx.now, to_json(detail or {}))
    tx.insert_new(decisions, [row])
    return row


def latest(tx: Transaction, repo: str, kind: str, subject: str) -> DecisionRow | None:
    return next(iter(_newest(tx, 1, _d.repo == repo, _d.kind == kind, _d.subject == subject)), None)


def page(tx: Transaction, limit: int, repo: str | None, before: int | None) -> list[DecisionRow]:
    """Newest first."""
    below = _d.id < (_LAST_ID if before is None else min(before, _LAST_ID))
    return _newest(tx, limit, below, *([_d.repo == repo] if repo else []))


def _newest(tx: Transaction, limit: int, *where: sa.ColumnElement[bool]) -> list[DecisionRow]:
    rows = tx.execute(sa.select(decisions).where(*where).order_by(_d.id.desc()).limit(limit))
    return list(map(DecisionRow._make, rows))


def overridden(tx: Transaction, verdict_keys: Collection[str]) -> set[str]:
    found = sa.select(_d.subject).where(_d.kind == "override", tx.among(_d.subject, verdict_keys))
    return set(tx.execute(found).scalars())


def epochs_started(tx: Transaction, repo: str) -> int:
    return tx.count(_d.repo == repo, _d.kind == "epoch")
