"""Small named numbers."""

import sqlalchemy as sa

from runner.ledger.database import Transaction
from runner.ledger.schema import marks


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
