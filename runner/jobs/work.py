"""The ledger as workers see it: what a job asks of them, their leases and their writes."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, cast

import orjson

from runner.errors import NotFound, Unavailable
from runner.jobs.step import take_step
from runner.jobs.tasks import batches_of, samples_of
from runner.ledger import batches, blobs, builds, jobs, spend
from runner.ledger.batches import ACTIVE
from runner.ledger.database import Transaction, storable, to_json
from runner.ledger.draws import Window, store
from runner.plan import model as plans
from runner.plan.model import BASELINE, CANDIDATE, FALLBACK, OLD_SCORERS, REFERENCE, Plan, Role
from runner.service import Service
from runner.views.stored import RunState
from workers.budget import Grant, Spend
from workers.errors import Cause, Halt
from workers.ledger import JobSpec, JobWrites, Lease, LedgerDown, SideSpec, Task
from workers.queue import Ticket
from workers.targets.base import SourceFile
from workers.targets.settings import Access

log = logging.getLogger(__name__)

_TRIAL_OUTAGE_SECONDS = 3  # someone is waiting to read it, and no verdict rests on it
_GONE: list[Cause] = ["gone"]
_ANY_TROUBLE: list[Cause] = ["gone", "account", "outage"]
_KILLER = (
    f"a batch of this job was lost {batches.MOST_DEATHS} times running with nothing stored, so it "
    "seems to kill the workers that take it. Look in their logs for a crash or a lack of memory."
)


def work_order(plan: Plan) -> str:
    """The part of a plan that workers need. It is stored with the job, since a whole plan can be large."""
    sides = {}
    for name, side in plan.sides.items():
        # An outage is no reason to drop the comparison, unless the commit leaves the model that has it.
        # What an app calls is not known, so any change to it may be that.
        baseline = name in (BASELINE, FALLBACK)
        left = baseline and set(side.models).isdisjoint(plan.candidate.models)
        draws = _ANY_TROUBLE if left or name == REFERENCE else _GONE if baseline else []
        retired = not set(side.judges) <= set(plan.candidate.judges)
        scores = _ANY_TROUBLE if name == REFERENCE or retired else _GONE if name in OLD_SCORERS else []
        sides[name] = {
            "target": side.target,
            "sha": side.sha,
            "snapshot": side.snapshot,
            "folder": side.folder,
            "models": side.models,
            "spare_draws": draws,
            "spare_scores": scores,
        }
    usable = [
        side
        for name, side in plan.sides.items()
        if name == CANDIDATE or not (side.problem or name == FALLBACK)
    ]
    models = {model for side in usable for model in side.judges + (side.models if plan.repeats else [])}
    return to_json({"sides": sides, "models": sorted(models), "environment": plan.environment})


def _spec_of(job: jobs.StoredJob, access: Access, outage_seconds: float) -> JobSpec:
    stored: dict[str, Any] = orjson.loads(job.work_order)
    folder = job.suite.rpartition("/")[0]
    baseline = BASELINE if BASELINE in stored["sides"] else None
    sides = {
        name: SideSpec(
            target=side["target"],
            sha=side["sha"],
            snapshot=side["snapshot"],
            folder=folder if side.get("folder") is None else side["folder"],
            models=side["models"],
            compared_with=baseline if name == CANDIDATE else CANDIDATE,
            optional_draws=side["spare_draws"],
            optional_scores=side["spare_scores"],
        )
        for name, side in stored["sides"].items()
    }
    urgent = job.kind == "evaluate"
    return JobSpec(
        job.id,
        job.run,
        job.repo,
        access,
        urgent,
        min(outage_seconds, _TRIAL_OUTAGE_SECONDS) if job.kind == "trial" else outage_seconds,
        folder,
        stored["models"],
        sides,
        stored.get("environment"),
    )


def reconcile(service: Service, held: Collection[str], only_jobs: Collection[str] = ()) -> list[Ticket]:
    """Take back the leases that ran out, and find the work that waits.

    The batches `held` by the caller's own worker are left alone: it is alive, and holds paid outputs.
    """
    with service.db.read() as tx:
        expired = batches.any_expired(tx, held)
    if expired:
        with service.db.write() as tx:
            killed = [
                job
                for job, run in batches.expire_leases(tx, held, service.settings.lease_seconds)
                if jobs.stop(tx, job, run, "error", _KILLER)
            ]
        for job in killed:
            log.error("a batch keeps killing workers", extra={"job": job})
            service.announce_end(job)
    with service.db.read() as tx:
        # A job of somebody's checkout, on a shared ledger, is not the service's to run.
        return batches.tickets(tx, ids=only_jobs, repos=service.settings.repos)


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise LedgerDown(str(error)) from error


class WorkLedger:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._db = service.db
        self._seconds = service.settings.lease_seconds

    @_reporting_outages()
    def spec(self, job: str) -> JobSpec | None:
        try:
            with self._db.read() as tx:
                row = jobs.find(tx, job)
            access, seconds = self._service.repo_settings(row.repo), self._service.settings.outage_seconds
            return _spec_of(row, access, seconds) if row.state in ACTIVE else None
        except NotFound as error:
            log.warning("passing over a ticket: %s", error, extra={"job": job})
            return None

    @_reporting_outages()
    def lease(self, spec: JobSpec, holder: str, draws: int) -> Lease:
        with self._db.write() as tx:
            batches.take_turn(tx)
            job = jobs.active(tx, spec.job, spec.run)
            if job is None:
                return Lease(over=True)
            leased, waiting = batches.lease(tx, spec.job, spec.run, holder, draws, self._seconds)
            if leased and job.state == "queued":
                jobs.update_active(tx, spec.job, spec.run, state="running")
        if leased and leased[0].side is None:
            return Lease(step=leased[0].id)
        ticket = Ticket(waiting, batches.rank(job.kind, job.created_at)) if waiting else None
        try:
            with self._db.read() as tx:
                return Lease(
                    batches_of(tx, spec, leased) if leased else (), None, ticket, job.total - job.done
                )
        except ValueError as error:  # a scorer of another release
            self.halt(spec, Halt("gone", str(error)))
            return Lease(over=True)

    @_reporting_outages()
    def samples(self, spec: JobSpec, side: str) -> list[Task]:
        with self._db.read() as tx:
            name = jobs.find(tx, spec.job).plan
        plan = plans.load(self._db, name)
        with self._db.read() as tx:
            window = Window(builds.pins(builds.known(tx, spec.repo)), plan.window)
            return samples_of(tx, plan.sides[cast(Role, side)], window)

    @_reporting_outages()
    def record(self, holder: str, writes: Sequence[JobWrites]) -> set[str]:
        every = [batch for job in writes for batch in job.batches]
        fruitful = [batch.id for batch in every if batch.draws or batch.scores]
        with self._db.write() as tx:
            held = batches.renew(tx, holder, [batch.id for batch in every], fruitful, self._seconds)
            kept = [batch for batch in every if batch.id in held]
            drawn, scored = chain(*(batch.draws for batch in kept)), chain(*(batch.scores for batch in kept))
            store(tx, list(drawn), list(scored))
            batches.finish(tx, [batch.id for batch in kept if batch.lease == "done"])
            batches.release(tx, [batch.id for batch in kept if batch.lease == "release"])
            for job in sorted(writes, key=lambda job: job.spec.job):  # one order of locks for all workers
                self._record_job(tx, job, sum(batch.finished for batch in job.batches if batch.id in held))
        return {batch.id for batch in every} - held

    def _record_job(self, tx: Transaction, writes: JobWrites, finished: int) -> None:
        spec = writes.spec
        spend.report(tx, self._account(spec, writes.account), writes.spend)
        builds.note(
            tx, spec.repo, {storable(model): storable(build[:300]) for model, build in writes.builds.items()}
        )
        if finished or writes.discarded:
            jobs.add_progress(tx, spec.job, spec.run, finished, writes.discarded)

    @_reporting_outages()
    def runs(self, ids: Sequence[str]) -> dict[str, int]:
        with self._db.read() as tx:
            return jobs.active_runs(tx, ids)

    @_reporting_outages()
    def grant(self, spec: JobSpec, account: str, totals: Spend, need: int, wish: int) -> Grant:
        daily = self._service.repo_settings(spec.repo).daily_budget_usd
        with self._db.write() as tx:
            limit = None if daily is None else spend.nanos(daily)
            return spend.grant(tx, self._account(spec, account), totals, need, wish, limit)

    @_reporting_outages()
    def step(self, spec: JobSpec, batch: str, holder: str) -> None:
        take_step(self._service, spec.job, spec.run, batch, holder)

    @_reporting_outages()
    def halt(self, spec: JobSpec, halt: Halt) -> None:
        with self._db.write() as tx:
            stopped = jobs.stop(
                tx, spec.job, spec.run, "over_budget" if halt.cause == "budget" else "error", str(halt)
            )
        if stopped:
            log.info("the job stopped: %s", halt, extra={"job": spec.job})
            self._service.announce_end(spec.job)

    @_reporting_outages()
    def drop_side(self, spec: JobSpec, side: str, halt: Halt) -> None:
        with self._db.write() as tx:
            batches.take_turn(tx)
            run = RunState.model_validate_json(jobs.find(tx, spec.job).memory)
            run.halts.setdefault(side, []).append((halt.cause, storable(str(halt)[:2000])))
            # Its stored draws may still need scores, and the batches that would give them are dropped here.
            run.asked = [name for name in run.asked if name != f"score {side}"]
            if jobs.update_active(tx, spec.job, spec.run, memory=run.model_dump_json()):
                batches.discard(tx, spec.job, side)

    @_reporting_outages()
    def file(self, digest: str) -> bytes:
        with self._db.read() as tx:
            return blobs.get(tx, digest)

    def files(self, snapshot: str) -> Iterator[SourceFile]:
        with _reporting_outages():
            yield from blobs.files(self._db, snapshot)

    def _account(self, spec: JobSpec, account: str) -> spend.Account:
        return spend.Account(account, spec.job, spec.repo, self._seconds)
