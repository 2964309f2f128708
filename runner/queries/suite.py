"""A suite over time, its frozen reference, and the decisions on record."""

from datetime import UTC, datetime

import orjson

from runner.errors import NotFound
from runner.evaluate.measures import quarantined
from runner.evaluate.sensitivity import sensitivity
from runner.jobs.load import recent_edits
from runner.ledger import audit, jobs, results, spend
from runner.ledger.database import Transaction
from runner.queries.jobs import result_of
from runner.service import Service
from runner.views.results import FloorResult, Result
from runner.views.stored import Summary
from runner.views.suites import (
    AuditLog,
    Decision,
    Reference,
    SeriesPoint,
    SuiteList,
    SuiteName,
    SuiteOverview,
)

_POINTS = 1000
_DAYS = 60


def list_suites(service: Service, repo: str | None = None) -> SuiteList:
    with service.db.read() as tx:
        rows = jobs.suites(tx, repo)
    return SuiteList(
        suites=[
            SuiteName(repo=repo, suite=suite, name=name, jobs=count, last_job_at=at)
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
        series, days = _series(tx, repo, suite), spend.by_day(tx, repo, suite, _DAYS)
    return SuiteOverview(
        repo=repo,
        suite=suite,
        name=newest[0].name,
        series=series,
        reference=get_reference(service, repo, suite),
        floor_job=floor_job.id if floor_job else None,
        floor=floor if isinstance(floor, FloorResult) else None,
        detectable_drop=detectable_drop,
        quarantine=[quarantined(entry, entry["mean"], datetime.now(UTC).date()) for entry in entries],
        spend=days,
    )


def _detectable_drop(tx: Transaction, repo: str, suite: str, floor: Result | None) -> float | None:
    """Under the gate of the latest evaluation."""
    for job in results.recent(tx, repo, suite, ["evaluate"], 1):
        gate = Summary.model_validate_json(job.summary).gate
        if gate and (found := sensitivity(recent_edits(tx, repo, suite), None, gate)):
            return found.detectable_drop
    return floor.detectable_drop if isinstance(floor, FloorResult) else None


def _series(tx: Transaction, repo: str, suite: str) -> list[SeriesPoint]:
    rows = results.series(tx, repo, suite, 2 * _POINTS)
    summaries = {row.id: Summary.model_validate_json(row.summary) for row in rows}
    # A commit that was measured again on another instrument or epoch stands on both sides of the break.
    latest = {(row.sha, summaries[row.id].instrument, summaries[row.id].epoch): row for row in rows}
    points, previous = [], None
    for job in list(latest.values())[-_POINTS:]:
        summary, restart = summaries[job.id], None
        if previous and summary.instrument != previous.instrument:
            restart = "; ".join(summary.changed_parts) or "the instrument"
        elif previous and summary.epoch != previous.epoch:
            restart = f"epoch {summary.epoch}"
        points.append(
            SeriesPoint(
                job=job.id,
                sha=job.sha,
                subject=job.subject,
                at=job.committed_at,
                verdict=job.verdict,
                mean=job.mean,
                stderr=summary.stderr,
                reference_mean=summary.reference.mean if summary.reference else None,
                restart=restart,
                offset=summary.offset if restart else None,
            )
        )
        previous = summary
    return points


def get_reference(service: Service, repo: str, suite: str) -> Reference | None:
    with service.db.read() as tx:
        row = audit.latest(tx, repo, "reference", suite)
        if row is None:
            return None
        detail = orjson.loads(row.detail)
        summary = jobs.find(tx, detail["job"]).summary if "job" in detail else None
    measured = Summary.model_validate_json(summary).reference if summary else None
    return Reference(
        repo=repo,
        suite=suite,
        sha=detail["sha"],
        by=row.actor,
        reason=row.reason,
        at=row.at,
        previous_sha=detail.get("previous_sha"),
        job=detail.get("job"),
        offset=measured.delta if measured else None,
    )


def audit_log(service: Service, repo: str | None, before: int | None = None, limit: int = 100) -> AuditLog:
    with service.db.read() as tx:
        rows = audit.page(tx, limit + 1, repo, before)
    return AuditLog(
        decisions=[decision_view(row) for row in rows[:limit]],
        next=rows[limit - 1].id if rows[limit:] else None,
    )


def decision_view(row: audit.DecisionRow) -> Decision:
    return Decision(
        id=row.id,
        repo=row.repo,
        kind=row.kind,
        subject=row.subject,
        by=row.actor,
        reason=row.reason,
        at=row.at,
        detail=orjson.loads(row.detail),
    )
