"""Budgets: what each worker was granted for a job, and what it has used."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from runner.ledger.database import Transaction
from runner.ledger.schema import jobs, spend
from runner.views.base import DAILY_BUDGET
from runner.views.suites import DaySpend
from workers.budget import NANO, Grant, Spend

DAY = 86_400

_s = spend.c
_TOTALS = "used = excluded.used, calls = excluded.calls, retries = excluded.retries, "
_TOTALS += "estimated_calls = excluded.estimated_calls, cost = excluded.cost"
# A grant and a grouped write can pass each other, and the older totals must not win.
_IF_NEWER = "WHERE excluded.used >= spend.used AND excluded.calls >= spend.calls"
_COMMITTED = sa.case((_s.granted > _s.used, _s.granted), else_=_s.used)


class Account(NamedTuple):
    id: str
    job: str
    repo: str
    lease_seconds: float


class JobCost(NamedTuple):
    usd: float | None = 0.0
    estimated: bool = False
    calls: int = 0


def nanos(dollars: float) -> int:
    return round(dollars * NANO)


def dollars(amount: Any) -> float:
    return int(amount or 0) / NANO


def money(amount: int) -> str:
    return f"${dollars(amount):,.6f}".rstrip("0").rstrip(".")


def day_of(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def costs(tx: Transaction, job_ids: Collection[str]) -> dict[str, JobCost]:
    died = (_s.until < tx.clock) & (_s.granted > _s.used)
    guesses = _s.estimated_calls + sa.case((died, 1), else_=0)
    sums = map(sa.func.sum, (_s.cost, guesses, _s.calls))
    totals = sa.select(_s.job, sa.func.count() > sa.func.count(_s.cost), *sums)
    return {
        job: JobCost(None if unknown else dollars(cost), bool(guessed), int(calls))
        for job, unknown, cost, guessed, calls in tx.execute(
            totals.where(_s.job.in_(job_ids)).group_by(_s.job)
        )
    }


def report(tx: Transaction, account: Account, totals: Spend) -> None:
    row = (account.id, account.job, account.repo, day_of(tx.now), 0)
    counts = (
        totals.used,
        totals.calls,
        totals.retries,
        totals.estimated_calls,
        tx.now + account.lease_seconds,
        totals.cost,
    )
    tx.insert_new(spend, [row + counts], f"DO UPDATE SET {_TOTALS}, until = excluded.until {_IF_NEWER}")


def grant(tx: Transaction, account: Account, totals: Spend, need: int, wish: int, daily: int | None) -> Grant:
    tx.lock(f"spend {account.repo}")
    report(tx, account, totals)
    granted = _decide(tx, account, totals, need, wish, daily) if need else Grant(0)
    tx.execute(spend.update().where(_s.id == account.id).values(granted=totals.granted + granted.amount))
    return granted


def _decide(
    tx: Transaction, account: Account, totals: Spend, need: int, wish: int, daily: int | None
) -> Grant:
    budget = tx.scalar(sa.select(jobs.c.budget).where(jobs.c.id == account.job))
    # An account that was open at midnight counts in full on both days, so neither can be overspent.
    today = (_s.repo == account.repo) & (_s.until >= tx.now // DAY * DAY)
    limits = [("the job's budget", budget, _s.job == account.job), (DAILY_BUDGET, daily, today)]
    amount, short = max(need, wish), False
    for name, limit, scope in limits:
        if limit is None:
            continue
        spare = sa.case(((_s.until >= tx.now) & (_s.granted > _s.used), _s.granted - _s.used), else_=0)
        others = sa.select(sa.func.sum(_COMMITTED), sa.func.sum(spare)).where(scope, _s.id != account.id)
        taken, returnable = (int(total or 0) for total in tx.execute(others).one())
        left = limit - taken - totals.granted
        if left + returnable < need:
            shown = tx.scalar(sa.select(sa.func.sum(_s.cost)).where(scope))
            return Grant(0, _refusal(name, limit, int(shown or 0), max(0, left + returnable), need))
        short |= left < need
        amount = min(amount, max(need, left // 4))  # leave some for the other workers
    return Grant(0 if short else amount)


def _refusal(name: str, limit: int, cost: int, left: int, need: int) -> str:
    message = f"{name} of {money(limit)} has {money(left)} left, and the next call could cost {money(need)}."
    if (held := limit - left - cost) > limit // 10:
        message += f" {money(held)} is held back for calls whose cost the provider never reported."
    if need > limit // 10:
        message += " A lower `max_tokens` in `params` lowers what a call could cost."
    return message


def by_day(tx: Transaction, repo: str, suite: str, days: int) -> list[DaySpend]:
    """What a suite's recent jobs cost, and what they saved by reuse."""
    j = jobs.c
    recent = (j.repo == repo, j.suite == suite, j.created_at > tx.now - days * DAY)
    cost = dict(tx.bulk([_s.day, sa.func.sum(_s.cost)], _s.job == j.id, *recent, by=[_s.day]))
    saved: Counter[str] = Counter()
    for created_at, amount in tx.bulk([j.created_at, j.saved], *recent):
        saved[day_of(created_at)] += amount
    return [
        DaySpend(day=day, cost_usd=dollars(cost.get(day)), saved_usd=dollars(saved[day]))
        for day in sorted(cost.keys() | saved.keys())
    ]


def today(tx: Transaction) -> dict[str, float]:
    """Each repository's dollars, on the accounts that count against its daily budget."""
    rows = tx.bulk([_s.repo, sa.func.sum(_s.cost)], _s.until >= tx.now // DAY * DAY, by=[_s.repo])
    return {repo: dollars(cost) for repo, cost in rows}
