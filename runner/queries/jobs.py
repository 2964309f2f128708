"""Jobs, one at a time or listed."""

from collections.abc import Collection, Sequence
from typing import Any

from runner.ledger import audit, builds, jobs, spend
from runner.ledger.database import Database, Transaction
from runner.ledger.jobs import JobHead, StoredJob
from runner.queries.cases import Evidence
from runner.queries.listing import kept_inputs, kept_plan
from runner.service import Service
from runner.views.base import JobState, Verdict
from runner.views.jobs import CaseOutputs, Job, JobList, JobSummary, ListedJob, Progress, VariantOutputs
from runner.views.results import (
    CalibrationResult,
    EvaluationResult,
    FloorResult,
    Override,
    RescoreResult,
    Result,
    TrialResult,
)
from runner.views.stored import CaseFigures, Summary

_RESULTS: dict[str, type[Result]] = {
    "evaluate": EvaluationResult,
    "noise_floor": FloorResult,
    "rescore": RescoreResult,
    "calibration": CalibrationResult,
    "trial": TrialResult,
    "comparison": TrialResult,
}
_AS_STORED = JobSummary.model_fields.keys() & JobHead.__annotations__.keys()


def get_job(service: Service, job: str, repo: str | None = None) -> Job:
    with service.db.read() as tx:
        row = jobs.find(tx, job, repo)
        found = Job(**_summaries(tx, [row])[0], result=result_of(tx, row) if row.result else None)
    if isinstance(found.result, TrialResult):
        found.outputs = _shown_outputs(service.db, row, [each.name for each in found.result.variants])
    return found


def result_of(tx: Transaction, row: StoredJob) -> Result:
    """As it was stored, with what has happened to it since."""
    result = _RESULTS[row.kind].model_validate_json(row.result)
    if row.pruned and not isinstance(result, CalibrationResult):
        result.notes.append("This job is older than `retention_days`, so only its changed cases are listed.")
    if isinstance(result, EvaluationResult) and row.verdict_key and row.verdict in ("fail", "inconclusive"):
        if made := audit.latest(tx, row.repo, "override", row.verdict_key):
            result.override = Override(by=made.actor, reason=made.reason, at=made.at)
    elif isinstance(result, FloorResult):
        result.stale = _is_stale(tx, row)
    return result


def job_states(service: Service, ids: Collection[str]) -> dict[str, JobState]:
    with service.db.read() as tx:
        return jobs.states(tx, ids)


def list_jobs(
    service: Service,
    *,
    repo: str | None = None,
    suite: str | None = None,
    pr: str | None = None,
    verdict: Verdict | None = None,
    before: str | None = None,
    limit: int = 50,
) -> JobList:
    with service.db.read() as tx:
        last = jobs.find(tx, before) if before else None
        rows = jobs.page(tx, limit + 1, repo=repo, suite=suite, pr=pr, verdict=verdict, before=last)
        overridden = audit.overridden(tx, [row.verdict_key for row in rows if row.verdict_key])
        listed = [
            ListedJob(
                **summary,
                verdict=row.verdict,
                overridden=row.verdict_key in overridden,
                mean=row.mean,
                delta=row.delta,
            )
            for row, summary in zip(rows, _summaries(tx, rows[:limit]), strict=False)
        ]
    return JobList(jobs=listed, next=listed[-1].id if rows[limit:] else None)


def _summaries(tx: Transaction, rows: Sequence[JobHead]) -> list[dict[str, Any]]:
    """A job that has never started has no spend to look up."""
    started = [row.id for row in rows if row.state != "queued" or row.run]
    costs = spend.costs(tx, started) if started else {}
    return [_summary(row, costs.get(row.id, spend.JobCost())) for row in rows]


def _summary(row: JobHead, cost: spend.JobCost) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _AS_STORED} | {
        "progress": Progress(done=min(row.done, row.total), total=row.total),
        "cost_usd": cost.usd,
        "cost_estimated": cost.estimated,
        "budget_usd": None if cost.usd is None else spend.dollars(row.budget),
        "calls": cost.calls,
        "reused_draws": row.reused,
        "saved_usd": spend.dollars(row.saved),
    }


def _is_stale(tx: Transaction, floor: StoredJob) -> bool:
    """By the latest job on the trusted branch, so that reading a job needs no git."""
    summary = Summary.model_validate_json(floor.summary)
    latest = jobs.newest(tx, floor.repo, floor.suite, jobs.DRAWING, trusted=True, after=floor)
    changed = (
        latest is not None
        and Summary.model_validate_json(latest.summary).configuration != summary.configuration
    )
    return changed or builds.moved(tx, floor.repo, summary.builds)


def _shown_outputs(db: Database, job: StoredJob, names: Sequence[str]) -> list[CaseOutputs]:
    """Every output of a lone variant, or a typical one of each of several."""
    fields = kept_inputs(db, kept_plan(db, job)).fields
    with db.read() as tx:
        evidence = Evidence(tx, job)
        return [
            CaseOutputs(
                case=case,
                fields=fields.get(case, {}),
                expected={
                    each.scorer: each.options["value"]
                    for each in evidence.scorers(sides[0])
                    if each.options.get("value") is not None
                },
                variants=_outputs(evidence, names, sides),
            )
            for case, sides in Summary.model_validate_json(job.summary).shown.items()
        ]


def _outputs(evidence: Evidence, names: Sequence[str], sides: Sequence[CaseFigures]) -> list[VariantOutputs]:
    if sides[1:]:
        draws = [[each.example] if each and each.example else [] for each in evidence.sides(sides)]
    else:
        draws = [evidence.draws(sides[0])]
    return [
        VariantOutputs(name=name, mean=side.mean if side.n else None, draws=its)
        for name, side, its in zip(names, sides, draws, strict=True)
    ]
