"""A suite over time, its frozen reference, and the decisions on record."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import orjson

from runner.errors import NotFound
from runner.evaluate.measures import drift_alerts, overdue_alerts, quarantined
from runner.evaluate.sensitivity import sensitivity
from runner.jobs.load import recent_edits
from runner.ledger import audit, jobs, results, spend
from runner.ledger.database import Transaction
from runner.ledger.jobs import StoredJob
from runner.queries.jobs import result_of
from runner.queries.series import series_of
from runner.service import Service
from runner.views.results import Comparison, FloorResult, Quarantined
from runner.views.stored import Summary
from runner.views.suites import (
    AuditLog,
    Decision,
    Reference,
    RepoSpend,
    SpendToday,
    SuiteList,
    SuiteName,
    SuiteOverview,
)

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


def spend_today(service: Service, repo: str | None) -> SpendToday:
    with service.db.read() as tx:
        spent = spend.today(tx)
    budgets = {name: each.daily_budget_usd for name, each in service.settings.repos.items()}
    every = [
        RepoSpend(repo=name, cost_usd=spent.get(name, 0), budget_usd=budgets.get(name))
        for name in sorted(spent.keys() | budgets.keys())
        if repo in (None, name)
    ]
    return SpendToday(repos=[each for each in every if each.cost_usd or each.budget_usd is not None])


def suite_overview(service: Service, repo: str, suite: str) -> SuiteOverview:
    reference = get_reference(service, repo, suite)
    with service.db.read() as tx:
        newest = jobs.page(tx, 1, repo=repo, suite=suite)
        if not newest:
            raise NotFound(f"{repo} has no job of the suite {suite!r}")
        floor_job = jobs.newest(tx, repo, suite, ["noise_floor"])
        floor = FloorResult.model_validate(result_of(tx, floor_job)) if floor_job else None
        series, days = series_of(tx, repo, suite), spend.by_day(tx, repo, suite, _DAYS)
        latest = jobs.find(tx, series[-1].job) if series else None
        detectable_drop, quarantine = _detectable_drop(tx, repo, suite, floor), _quarantine(tx, repo, suite)
    trusted = [each for each in (latest, floor_job) if each and each.trusted]
    drift = _against(reference, trusted) if reference else None
    drifted = drift_alerts(drift)
    # What a floor said of the reference and of the quarantine list may no longer hold.
    of_floor = [
        alert
        for alert in (floor.alerts if floor else ())
        if alert.kind == "new_build" or (alert.kind == "drift" and "the reference" not in alert.message)
    ]
    return SuiteOverview(
        repo=repo,
        suite=suite,
        name=newest[0].name,
        series=series,
        latest_job=latest.id if latest else None,
        reference=reference,
        drift=drift.delta if drift else None,
        drifted=bool(drifted),
        alerts=[*drifted, *of_floor, *overdue_alerts(quarantine)],
        floor_job=floor_job.id if floor_job else None,
        floor=floor,
        detectable_drop=detectable_drop,
        quarantine=quarantine,
        spend=days,
    )


def _against(reference: Reference, measured: Sequence[StoredJob]) -> Comparison | None:
    """The newest commit against this reference. Figures from before it was set are against another."""
    job = max(measured, key=lambda job: (job.committed_at, job.created_at), default=None)
    stored = job and orjson.loads(job.result)["reference"]
    if stored and stored["sha"] == reference.sha:
        return Comparison(**stored)
    return Comparison(sha=job.sha, delta=0) if job and job.sha == reference.sha else None


def _quarantine(tx: Transaction, repo: str, suite: str) -> list[Quarantined]:
    """Every job takes the list from the trusted branch's tip, so the newest knows it best."""

    def listed(*, trusted: bool) -> list[dict[str, Any]]:
        job = jobs.newest(tx, repo, suite, jobs.DRAWING, trusted=trusted)
        return orjson.loads(job.result)["quarantine"] if job else []

    means, today = {entry["case"]: entry["mean"] for entry in listed(trusted=True)}, datetime.now(UTC).date()
    return [
        quarantined(entry, means.get(entry["case"], entry["mean"]), today) for entry in listed(trusted=False)
    ]


def _detectable_drop(tx: Transaction, repo: str, suite: str, floor: FloorResult | None) -> float | None:
    """Under the gate of the latest evaluation."""
    for job in results.recent(tx, repo, suite, ["evaluate"], 1):
        gate = Summary.model_validate_json(job.summary).gate
        if gate and (found := sensitivity(recent_edits(tx, repo, suite), None, gate)):
            return found.detectable_drop
    return floor.detectable_drop if floor else None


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
