"""Small named numbers, and the totals of the whole fleet."""

from typing import NamedTuple

import sqlalchemy as sa

from runner.ledger.database import Transaction
from runner.ledger.schema import batches, jobs, marks, spend

EXPIRIES = "lease expiries"


class Totals(NamedTuple):
    jobs_by_state: dict[str, int]
    batches_waiting: int
    batches_leased: int
    calls: int
    retries: int
    cost: int
    lease_expiries: int


def get(tx: Transaction, name: str) -> float | None:
    value: float | None = tx.scalar(sa.select(marks.c.value).where(marks.c.name == name))
    return value


def put(tx: Transaction, name: str, value: float, *, replace: bool) -> None:
    tx.insert_new(
        marks, [(name, float(value))], "DO UPDATE SET value = excluded.value" if replace else "DO NOTHING"
    )


def add(tx: Transaction, name: str, amount: float) -> None:
    tx.insert_new(marks, [(name, float(amount))], "DO UPDATE SET value = marks.value + excluded.value")


def raise_to(tx: Transaction, name: str, value: float) -> bool:
    """True for the one caller who moves the mark."""
    tx.insert_new(marks, [(name, 0.0)])
    return bool(
        tx.execute(
            marks.update().where(marks.c.name == name, marks.c.value < value).values(value=value)
        ).rowcount
    )


def totals(tx: Transaction) -> Totals:
    count, s = sa.func.count, spend.c
    states = dict(tx.bulk([jobs.c.state, count()], by=[jobs.c.state]))
    held = sa.select(count(), count(batches.c.holder)).where(batches.c.side.is_not(None))
    every, leased = tx.execute(held).one()
    spent = tx.execute(sa.select(*map(sa.func.sum, (s.calls, s.retries, s.cost)))).one()
    return Totals(states, every - leased, leased, *(int(each or 0) for each in (*spent, get(tx, EXPIRIES))))
