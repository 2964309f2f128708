"""Posting and cancelling. Equal posts are one job, and posting a stopped job again resumes it."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from runner.errors import BadInput, TooMany
from runner.jobs.step import take_step
from runner.jobs.work import work_order
from runner.ledger import batches, builds, draws, jobs, results
from runner.ledger.batches import ACTIVE
from runner.ledger.blobs import digest, key_of
from runner.ledger.database import Transaction, storable, to_json
from runner.ledger.jobs import StoredJob
from runner.plan import model as plans
from runner.plan.commits import Revision
from runner.plan.kinds import output_of, plan_calibration, plan_job, repeats_of
from runner.plan.model import BASELINE, CALIBRATION_SAMPLES, CANDIDATE, REFERENCE, Plan, Role
from runner.plan.planner import Planner
from runner.plan.trials import plan_trial
from runner.service import Service
from runner.views.requests import CalibrationRequest, JobRequest, TrialRequest
from runner.views.stored import Summary
from workers.ledger import DrawRow

_posting: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()


class Posted(NamedTuple):
    job: str
    created: bool  # by this post


@dataclass(frozen=True, slots=True)
class _Post:
    planner: Planner
    identity: str  # equal posts share it
    budget: int  # nanodollars
    make_plan: Callable[[], Plan]
    pr: str | None = None
    scheduled: bool = False


def post_job(
    service: Service, request: JobRequest, *, tick: str | None = None, admin: bool = False
) -> Posted:
    """`tick` names the occasion of a scheduled job."""
    if request.outputs_of and request.kind != "rescore":
        raise BadInput("outputs_of: only a job of kind `rescore` takes it")
    planner = Planner(service, request)
    revision, make_plan = planner.revision, cache(partial(plan_job, planner, request))
    if tick:
        content: object = tick
    elif revision.working_tree or request.kind == "rescore":
        content = digest(plans.dump(make_plan()))
    else:  # a commit is known by its name, which saves a re-post the rendering
        standing = (
            revision.on_trusted,
            revision.parent_sha,
            revision.baseline_sha,
            revision.policy.gate_key,
            planner.reference and planner.reference.id,
        )
        repeats = repeats_of(planner, request)
        content = (revision.sha, repeats, planner.epoch, standing, *planner.environments.in_keys)
    pr = None if revision.on_trusted or request.kind != "evaluate" else request.pr
    identity = key_of(request.kind, request.repo, revision.path, pr, content)
    budget = planner.budget(request.budget_usd, admin=admin)
    return _submit(_Post(planner, identity, budget, make_plan, pr, bool(tick)))


def post_trial(service: Service, request: TrialRequest, *, admin: bool) -> Posted:
    planner = Planner(service, request)
    plan = plan_trial(planner, request)
    identity = key_of(plan.kind, request.repo, planner.revision.path, digest(plans.dump(plan)))
    return _submit(_Post(planner, identity, planner.budget(request.budget_usd, admin=admin), lambda: plan))


def post_calibration(service: Service, request: CalibrationRequest, *, admin: bool) -> Posted:
    planner = Planner(service, request)
    plan = plan_calibration(planner, request)
    rows = plan.candidate.rows

    def with_outputs_stored() -> Plan:
        with service.db.write() as tx:
            stored = [
                DrawRow(row.key, slot, "", "{}", False, False, 0, tx.now, to_json(output_of(given)), b"")
                for row, given in zip(rows, request.rows, strict=True)
                for slot in range(CALIBRATION_SAMPLES)
            ]
            draws.store(tx, stored)
        return plan

    identity = key_of("calibration", request.repo, planner.revision.path, list(map(tuple, rows)), plan.labels)
    return _submit(
        _Post(planner, identity, planner.budget(request.budget_usd, admin=admin), with_outputs_stored)
    )


def _submit(posting: _Post) -> Posted:
    service = posting.planner.service
    # This only keeps equal posts from planning side by side. The ledger is what makes them one job.
    with _posting.setdefault(posting.identity, threading.Semaphore()):
        row = _existing(service, posting)
        if row and (row.state in (*ACTIVE, "done") or posting.scheduled):
            return Posted(row.id, False)
        return _start(service, posting)


def _existing(service: Service, posting: _Post) -> StoredJob | None:
    with service.db.read() as tx:
        row = jobs.with_identity(tx, posting.identity)
        outdated = row and row.state == "done" and not posting.scheduled and _outdated(tx, row)
    if row and outdated:
        with service.db.write() as tx:
            jobs.release_identity(tx, row.id)
        return None
    if row and row.state in ACTIVE and posting.budget > row.budget:
        with service.db.write() as tx:
            jobs.update_active(tx, row.id, row.run, budget=posting.budget)
    return row


def _outdated(tx: Transaction, row: StoredJob) -> bool:
    summary = Summary.model_validate_json(row.summary)
    decided = summary.outdated_by and results.verdicts(tx, summary.outdated_by)
    return summary.afresh or bool(decided) or builds.moved(tx, row.repo, summary.builds)


def _start(service: Service, posting: _Post) -> Posted:
    planner, budget = posting.planner, posting.budget
    repo = planner.revision.repo
    with service.db.read() as tx:
        waiting = jobs.count_active(tx, repo)
    if waiting >= service.settings.max_queued_jobs:
        raise TooMany(f"{repo} already has {waiting} unfinished jobs; try again when some are done")
    plan = posting.make_plan()
    planner.check_models(plan)
    planner.renderer.store(service.db, _kept(plan, planner.revision))
    run: jobs.NewRun = {
        "budget": budget,
        "plan": plans.store(service.db, plan),
        "work_order": work_order(plan),
    }
    fresh = _new_row(posting, plan)
    holder = f"post-{secrets.token_hex(8)}"
    with service.db.write() as tx:
        row, started = jobs.start(tx, fresh, run)
        if not started:
            return Posted(row.id, False)
        batches.add_round(tx, row.id, row.run, [])
        (step,), _ = batches.lease(tx, row.id, row.run, holder, 1, 2 * service.settings.lease_seconds)
    # The first step is taken here, so that a job with nothing to draw is answered at once.
    take_step(service, row.id, row.run, step.id, holder)
    with service.db.read() as tx:
        service.announce_work(batches.tickets(tx, ids=[row.id]))
    return Posted(row.id, row.run == 0)


def _new_row(posting: _Post, plan: Plan) -> jobs.NewJob:
    revision = posting.planner.revision
    sha = plan.candidate.sha if plan.kind == "noise_floor" else revision.sha
    subject, committed_at = "", 0.0
    if revision.repository and sha and not revision.working_tree:
        subject, committed_at = revision.repository.describe(sha)
    return {
        "id": secrets.token_hex(8),
        "identity": posting.identity,
        "kind": plan.kind,
        "repo": revision.repo,
        "suite": revision.path,
        "name": storable(revision.own.suite.name),
        "sha": sha,
        "subject": storable(subject[:200]),
        "committed_at": committed_at,
        "working_tree": revision.working_tree,
        "trusted": revision.on_trusted and not revision.working_tree,
        "scheduled": posting.scheduled,
        "pr": posting.pr,
        "repeats": plan.repeats,
    }


def _kept(plan: Plan, revision: Revision) -> set[str]:
    """The keys whose outputs later jobs will compare with."""
    names: list[Role] = [BASELINE, REFERENCE, *plan.variants]
    if plan.kind != "evaluate" or (revision.on_trusted and not revision.working_tree):
        names.append(CANDIDATE)
    return {row.key for name in names if name in plan.sides for row in plan.sides[name].rows}
