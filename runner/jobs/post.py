"""Posting and cancelling. Equal posts are one job, and posting a stopped job again resumes it."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import orjson

from runner.errors import BadInput, TooMany
from runner.jobs.budgets import budget_for, vet_models
from runner.jobs.orders import work_order
from runner.jobs.step import take_step
from runner.ledger import batches, builds, jobs
from runner.ledger.batches import ACTIVE
from runner.ledger.blobs import digest, key_of
from runner.ledger.database import Transaction, storable
from runner.ledger.jobs import JobRow
from runner.plan import model as plans
from runner.plan.commits import Revision
from runner.plan.model import BASELINE, CANDIDATE, REFERENCE, Plan
from runner.plan.planner import Planner
from runner.queries.jobs import get_job
from runner.service import Service
from runner.views.jobs import Job
from runner.views.requests import JobRequest

_posting: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Posting:
    planner: Planner
    identity: str
    budget: int  # nanodollars
    make_plan: Callable[[], Plan]
    pr: str | None = None
    scheduled: bool = False


def post_job(
    service: Service, request: JobRequest, *, tick: str | None = None, admin: bool = False
) -> tuple[Job, bool]:
    """The job, and whether this post created it. `tick` names the occasion of a scheduled job."""
    if request.outputs_of and request.kind != "rescore":
        raise BadInput("outputs_of: only a job of kind `rescore` takes it")
    revision = Revision(service, request)
    planner = Planner(service, revision)
    pr = None if revision.on_trusted or request.kind != "evaluate" else request.pr
    budget = budget_for(planner.settings, revision, request.budget_usd, admin=admin)
    # A commit is known by its name, which spares a re-post the rendering. Files and stored outputs are not.
    plan = planner.plan(request) if revision.working_tree or request.kind == "rescore" else None
    if tick:
        content: object = tick
    elif plan:
        content = digest(plans.dump(plan))
    else:
        reference = planner.reference and planner.reference.id
        standing = (
            revision.on_trusted,
            revision.parent_sha,
            revision.baseline_sha,
            revision.policy.gate_key,
            reference,
        )
        content = (
            revision.sha,
            planner.repeats(request),
            planner.epoch,
            standing,
            *planner.environments.in_keys,
        )
    identity = key_of(request.kind, request.repo, revision.path, pr, content)
    return submit(Posting(planner, identity, budget, lambda: plan or planner.plan(request), pr, bool(tick)))


def cancel_job(service: Service, job: str) -> Job:
    with service.db.write() as tx:
        row = jobs.find(tx, job)
        jobs.stop(tx, row.id, row.run, "cancelled", None)
    service.announce_end(row.id)
    return get_job(service, row.id)


def submit(posting: Posting) -> tuple[Job, bool]:
    service = posting.planner.service
    # Only to spare equal posts from planning side by side. The ledger is what makes them one job.
    with _posting.setdefault(posting.identity, threading.Semaphore()):
        row = _existing(service, posting)
        created = False
        if row is None or (row.state not in (*ACTIVE, "done") and not posting.scheduled):
            row, created = _start(service, posting)
    return get_job(service, row.id), created


def _existing(service: Service, posting: Posting) -> JobRow | None:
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


def _outdated(tx: Transaction, row: JobRow) -> bool:
    summary = orjson.loads(row.summary)
    return bool(summary.get("afresh")) or builds.moved(tx, row.repo, summary["builds"])


def _start(service: Service, posting: Posting) -> tuple[JobRow, bool]:
    planner, budget = posting.planner, posting.budget
    repo = planner.revision.repo
    with service.db.read() as tx:
        waiting = jobs.count_active(tx, repo)
    if waiting >= service.settings.max_queued_jobs:
        raise TooMany(f"{repo} already has {waiting} unfinished jobs; post again when some are done")
    plan = posting.make_plan()
    vet_models(service, plan)
    planner.sides.store(service.db, _kept(plan, planner.revision))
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
            return row, False
        batches.add_round(tx, row.id, row.run, [])
        (step,), _ = batches.lease(tx, row.id, row.run, holder, 1, 2 * service.settings.lease_seconds)
    # The first step is taken here, so that a job with nothing to draw is answered at once.
    take_step(service, row.id, row.run, step.id, holder)
    with service.db.read() as tx:
        service.announce_work(batches.tickets(tx, job=row.id))
    return row, row.run == 0


def _new_row(posting: Posting, plan: Plan) -> jobs.NewJob:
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
    names = [BASELINE, REFERENCE]
    if plan.kind != "evaluate" or (revision.on_trusted and not revision.working_tree):
        names.append(CANDIDATE)
    return {row.key for name in names if name in plan.sides for row in plan.sides[name].rows}
