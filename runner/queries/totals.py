"""Figures for the whole fleet, for the metrics."""

from dataclasses import dataclass

import sqlalchemy as sa

from runner.ledger import marks
from runner.ledger.batches import EXPIRIES
from runner.ledger.schema import batches, jobs, spend
from runner.ledger.spend import dollars
from runner.service import Service


@dataclass(frozen=True, slots=True)
class Totals:
    jobs_by_state: dict[str, int]
    batches_waiting: int
    batches_leased: int
    calls: int
    retries: int
    spend_usd: float
    lease_expiries: int


def totals(service: Service) -> Totals:
    count, total = sa.func.count, sa.func.sum
    with service.db.read() as tx:
        states = dict(tx.execute(sa.select(jobs.c.state, count()).group_by(jobs.c.state)).tuples().all())
        every, leased = tx.execute(
            sa.select(count(), count(batches.c.holder)).where(batches.c.side.is_not(None))
        ).one()
        calls, retries, used = tx.execute(
            sa.select(total(spend.c.calls), total(spend.c.retries), total(spend.c.cost))
        ).one()
        expiries = marks.get(tx, EXPIRIES)
    return Totals(
        states, every - leased, leased, int(calls or 0), int(retries or 0), dollars(used), int(expiries or 0)
    )
