"""One case of a job, with all its draws and its history."""

from runner.errors import NotFound
from runner.jobs.outcomes import Outcome
from runner.ledger import blobs, jobs, results
from runner.ledger.database import Transaction, storable
from runner.ledger.jobs import JobRow
from runner.queries.diff import case_diff, read_outcomes
from runner.queries.evidence import Evidence, finished
from runner.queries.jobs import moment
from runner.service import Service
from runner.views.jobs import CaseDetail, CasePoint

_HISTORY = 50


def case_detail(service: Service, job: str, case: str) -> CaseDetail:
    with service.db.read() as tx:
        row = finished(jobs.find(tx, job))
        found = read_outcomes(tx, row.id, [storable(case)])
        if not found:
            why = "; it is older than `retention_days`, and kept only its changed cases" if row.pruned else ""
            raise NotFound(f"job {row.id} has no case {case[:80]!r}{why}")
        outcome = found[0]
        before, after = Evidence(tx, row, before=True), Evidence(tx, row)
        requests = blobs.request_bodies(tx, [side.key for side in (outcome.before, outcome.after) if side])
        return CaseDetail(
            **dict(case_diff(outcome, *before.sides([outcome.before]), *after.sides([outcome.after]))),
            job=row.id,
            request_before=requests.get(outcome.before.key) if outcome.before else None,
            request_after=requests.get(outcome.after.key) if outcome.after else None,
            draws_before=before.draws(outcome.before),
            draws_after=after.draws(outcome.after),
            history=_history(tx, row, outcome.case),
        )


def _history(tx: Transaction, job: JobRow, case: str) -> list[CasePoint]:
    recent = results.recent(tx, job.repo, job.suite, ["evaluate"], _HISTORY)
    by_job = {
        row.job: Outcome.from_row(row) for row in results.outcomes(tx, [each.id for each in recent], [case])
    }
    return [
        CasePoint(
            job=each.id,
            sha=each.sha,
            pr=each.pr,
            at=moment(each.created_at),
            mean=after.mean if after.n else None,
            change=outcome.change,
        )
        for each in recent
        if (outcome := by_job.get(each.id)) and (after := outcome.after)
    ]
