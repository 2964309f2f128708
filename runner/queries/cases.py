"""A finished job's cases: its diff against the baseline or another job, and one case in full."""

import shlex
from dataclasses import replace

import orjson

from runner.errors import Conflict, NotFound
from runner.evaluate import outcomes
from runner.ledger import blobs, jobs, results
from runner.ledger.database import Transaction, storable
from runner.ledger.jobs import StoredJob
from runner.ledger.results import OutcomeHead
from runner.plan.keys import differences
from runner.queries.evidence import Evidence, finished
from runner.service import Service
from runner.views.base import DEFAULT_SUITE
from runner.views.jobs import CaseDetail, CaseDiff, CaseFilter, CasePoint, CaseSide, Diff
from runner.views.results import Changes
from runner.views.stored import Outcome, Summary

_HISTORY = 50


def job_diff(
    service: Service,
    job: str,
    *,
    against: str | None = None,
    show: CaseFilter = "changed",
    search: str | None = None,
    offset: int = 0,
    limit: int = 50,
) -> Diff:
    with service.db.read() as tx:
        row = finished(jobs.find(tx, job))
        if against:
            other = finished(jobs.find(tx, against))
            every = {each.case: each for each in _between(tx, other, row)}
            facts = [
                OutcomeHead(o.case, o.change, o.listed, o.quarantined, o.errored, o.label)
                for o in every.values()
            ]
            changes, before = outcomes.count(every.values()), Evidence(tx, other)
        else:
            facts = results.outcome_heads(tx, row.id, labels=bool(search))
            stored = orjson.loads(row.result)
            changes, before = (
                Changes(**stored.get("changes", {"unchanged": stored["cases"]})),
                Evidence(tx, row, before=True),
            )
        matching = [each.case_id for each in facts if _shown(each, show) and _found(each, search)]
        names = matching[offset : offset + limit]
        if not against:
            every = {each.case: each for each in results.outcomes(tx, row.id, names)}
        page = [every[name] for name in names]
        sides = (
            before.sides([each.before for each in page]),
            Evidence(tx, row).sides([each.after for each in page]),
        )
    listed = [each.listed for each in facts]
    return Diff(
        changes=changes,
        added=listed.count("added"),
        removed=listed.count("removed"),
        total=len(matching),
        offset=offset,
        next_offset=offset + limit if offset + limit < len(matching) else None,
        cases=[case_diff(*each) for each in zip(page, *sides, strict=True)],
    )


def case_diff(outcome: Outcome, before: CaseSide | None, after: CaseSide | None) -> CaseDiff:
    facts = {
        name: getattr(outcome, name)
        for name in ("case", "label", "change", "listed", "severity", "quarantined", "delta")
    }
    return CaseDiff(**facts, before=before, after=after)


def _shown(facts: OutcomeHead, show: CaseFilter) -> bool:
    _, change, listed, quarantined, errored, _ = facts
    if show in ("all", "quarantined"):
        return show == "all" or bool(quarantined)
    if show in ("added", "removed"):
        return bool(listed == show)
    if quarantined:
        return False
    if show == "changed":
        return bool(change != "unchanged" or listed or errored)
    return bool(errored if show == "errored" else change == show)


def _found(facts: OutcomeHead, search: str | None) -> bool:
    return not search or search.casefold() in f"{facts.case_id} {facts.label}".casefold()


def _between(tx: Transaction, old: StoredJob, new: StoredJob) -> list[Outcome]:
    _require_one_instrument(old, new)
    for job in (old, new):
        if job.pruned:
            raise Conflict(f"job {job.id} is older than `retention_days`, so most of its cases are gone")
    before = {each.case: each.after for each in results.outcomes(tx, old.id)}
    found = [
        replace(each, before=before.get(each.case), change="unchanged", listed=None)
        for each in results.outcomes(tx, new.id)
    ]
    epochs = {Summary.model_validate_json(job.summary).epoch for job in (old, new)}
    outcomes.classify(found, same_draws=len(epochs) == 1 and "noise_floor" not in (old.kind, new.kind))
    return outcomes.ranked(found)


def _require_one_instrument(old: StoredJob, new: StoredJob) -> None:
    if old.repo != new.repo:
        raise Conflict(f"jobs {old.id} and {new.id} belong to different repositories")
    if parts := differences(*(orjson.loads(job.result)["instrument"]["parts"] for job in (old, new))):
        words = [
            "fairdraw",
            "rescore",
            *([new.sha] if new.sha and not new.working_tree else []),
            "--outputs-of",
            old.id,
        ]
        words += [] if new.suite == DEFAULT_SUITE else ["--suite", new.suite]
        raise Conflict(
            f"jobs {old.id} and {new.id} were measured with different instruments, so their scores cannot be "
            f"compared. These parts differ: {'; '.join(parts)}. To bridge them, run `{shlex.join(words)}` "
            f"and compare the job that it makes with {new.id}."
        )


def case_detail(service: Service, job: str, case: str) -> CaseDetail:
    with service.db.read() as tx:
        row = finished(jobs.find(tx, job))
        found = results.outcomes(tx, row.id, [storable(case)])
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


def _history(tx: Transaction, job: StoredJob, case: str) -> list[CasePoint]:
    recent = results.recent(tx, job.repo, job.suite, ["evaluate"], _HISTORY)
    by_job = results.outcomes_of_case(tx, [each.id for each in recent], case)
    return [
        CasePoint(
            job=each.id,
            sha=each.sha,
            pr=each.pr,
            at=each.created_at,
            mean=after.mean if after.n else None,
            change=outcome.change,
        )
        for each in recent
        if (outcome := by_job.get(each.id)) and (after := outcome.after)
    ]
