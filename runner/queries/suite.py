"""A suite over time."""

from collections import Counter
from datetime import date

import orjson
import sqlalchemy as sa

from runner.errors import NotFound
from runner.jobs.measures import quarantined
from runner.jobs.sensitivity import recent_edits, sensitivity
from runner.ledger import jobs, results, spend
from runner.ledger.database import Transaction
from runner.ledger.schema import jobs as jobs_table
from runner.ledger.schema import spend as spend_table
from runner.queries.jobs import moment, result_of
from runner.queries.reference import get_reference
from runner.service import Service
from runner.views.results import FloorResult, Result
from runner.views.suites import DaySpend, SeriesPoint, SuiteList, SuiteName, SuiteOverview

_j = jobs_table.c
_POINTS = 1000
_DAYS = 60


def list_suites(service: Service, repo: str | None = None) -> SuiteList:
    with service.db.read() as tx:
        rows = jobs.suites(tx, repo)
    return SuiteList(
        suites=[
            SuiteName(repo=repo, suite=suite, name=name, jobs=count, last_job_at=moment(at))
            for repo, suite, count, at, name in rows
        ]
    )


def suite_overview(service: Service, repo: str, suite: str) -> SuiteOverview:
    with service.db.read() as tx:
        newest = jobs.page(tx, 1, repo=repo, suite=suite)
        if not newest:
            raise NotFound(f"{repo} has no job of the suite {suite!r}")
        floor_job = jobs.newest(tx, repo, suite, ["noise_floor"])
        floor = result_of(tx, floor_job) if floor_job else None
        latest = jobs.newest(tx, repo, suite, jobs.DRAWING, trusted=True) or jobs.newest(
            tx, repo, suite, jobs.DRAWING
        )
        entries = orjson.loads(latest.result)["quarantine"] if latest else []
        detectable_drop = _detectable_drop(tx, repo, suite, floor)
        series, days = _series(tx, repo, suite), _spend(tx, repo, suite)
    return SuiteOverview(
        repo=repo,
        suite=suite,
        name=newest[0].name,
        series=series,
        reference=get_reference(service, repo, suite),
        floor_job=floor_job.id if floor_job else None,
        floor=floor if isinstance(floor, FloorResult) else None,
        detectable_drop=detectable_drop,
        quarantine=[quarantined(entry, entry["mean"]) for entry in entries],
        spend=days,
    )


def _detectable_drop(tx: Transaction, repo: str, suite: str, floor: Result | None) -> float | None:
    """Under the gate of the latest evaluation."""
    for job in results.recent(tx, repo, suite, ["evaluate"], 1):
        gate = orjson.loads(job.summary).get("gate")
        if gate and (found := sensitivity(recent_edits(tx, repo, suite), None, **gate)):
            return found.detectable_drop
    return floor.detectable_drop if isinstance(floor, FloorResult) else None


def _series(tx: Transaction, repo: str, suite: str) -> list[SeriesPoint]:
    rows = results.series(tx, repo, suite, 2 * _POINTS)
    summaries = {row.id: orjson.loads(row.summary) for row in rows}
    # A commit that was measured again on another instrument or epoch stands on both sides of the break.
    latest = {(row.sha, summaries[row.id]["instrument"], summaries[row.id]["epoch"]): row for row in rows}
    points, previous = [], None
    for job in list(latest.values())[-_POINTS:]:
        summary, restart = summaries[job.id], None
        if previous and summary["instrument"] != previous["instrument"]:
            restart = "; ".join(summary["changed_parts"]) or "the instrument"
        elif previous and summary["epoch"] != previous["epoch"]:
            restart = f"epoch {summary['epoch']}"
        points.append(
            SeriesPoint(
                job=job.id,
                sha=job.sha,
                subject=job.subject,
                at=moment(job.committed_at),
                verdict=job.verdict,
                mean=job.mean,
                stderr=summary["stderr"],
                reference_mean=summary["reference"] and summary["reference"]["mean"],
                restart=restart,
                offset=summary["offset"] if restart else None,
            )
        )
        previous = summary
    return points


def _spend(tx: Transaction, repo: str, suite: str) -> list[DaySpend]:
    s = spend_table.c
    recent = (_j.repo == repo, _j.suite == suite, _j.created_at > tx.now - _DAYS * spend.DAY)
    by_day = sa.select(s.day, sa.func.sum(s.cost)).join_from(jobs_table, spend_table, s.job == _j.id)
    cost = dict(tx.execute(by_day.where(*recent).group_by(s.day)).tuples().all())
    saved: Counter[str] = Counter()
    for created_at, amount in tx.bulk([_j.created_at, _j.saved], *recent):
        saved[spend.day_of(created_at)] += amount
    return [
        DaySpend(
            day=date.fromisoformat(day),
            cost_usd=spend.dollars(cost.get(day)),
            saved_usd=spend.dollars(saved[day]),
        )
        for day in sorted(cost.keys() | saved.keys())
    ]
