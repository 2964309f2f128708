"""The ledger as workers see it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import orjson
import sqlalchemy as sa

from runner.errors import NotFound, Unavailable
from runner.jobs.orders import order_of
from runner.jobs.step import take_step
from runner.jobs.tasks import batches_of
from runner.ledger import batches, blobs, builds, jobs, spend
from runner.ledger.batches import ACTIVE
from runner.ledger.database import Transaction, to_json
from runner.ledger.draws import store
from runner.ledger.jobs import storable
from runner.ledger.schema import jobs as jobs_table
from runner.service import Service
from workers.budget import Grant, Spend
from workers.errors import Halt
from workers.ledger import JobWrites, Lease, LedgerDown, Order
from workers.queue import Ticket
from workers.targets.base import SourceFile

log = logging.getLogger(__name__)

_j = jobs_table.c


@contextmanager
def _patiently() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise LedgerDown(str(error)) from error


class WorkLedger:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._db = service.db
        self._seconds = service.settings.lease_seconds

    @_patiently()
    def order(self, job: str) -> Order | None:
        try:
            with self._db.read() as tx:
                row = jobs.find(tx, job)
            return order_of(row, self._service.repo_settings(row.repo)) if row.state in ACTIVE else None
        except NotFound as error:
            log.warning("passing over a ticket: %s", error, extra={"job": job})
            return None

    @_patiently()
    def lease(self, order: Order, holder: str, draws: int) -> Lease:
        with self._db.write() as tx:
            batches.take_turn(tx)
            figures = sa.select(_j.state, _j.kind, _j.created_at, _j.total - _j.done)
            job = tx.execute(
                figures.where(_j.id == order.job, _j.run == order.run, _j.state.in_(ACTIVE))
            ).first()
            if job is None:
                return Lease(over=True)
            leased, waiting = batches.lease(tx, order.job, order.run, holder, draws, self._seconds)
            if leased and job.state == "queued":
                jobs.update_active(tx, order.job, order.run, state="running")
        if leased and leased[0].side is None:
            return Lease(step=leased[0].id)
        ticket = Ticket(waiting, batches.rank(job.kind, job.created_at)) if waiting else None
        try:
            with self._db.read() as tx:
                return Lease(batches_of(tx, order, leased) if leased else (), None, ticket, job[3])
        except ValueError as error:  # a scorer of another release
            self.halt(order, Halt("gone", str(error)))
            return Lease(over=True)

    @_patiently()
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
            for job in sorted(writes, key=lambda job: job.order.job):  # one order of locks for all workers
                self._record_job(tx, job, sum(batch.finished for batch in job.batches if batch.id in held))
        return {batch.id for batch in every} - held

    def _record_job(self, tx: Transaction, writes: JobWrites, finished: int) -> None:
        order = writes.order
        spend.report(tx, self._account(order, writes.account), writes.spend)
        builds.note(
            tx, order.repo, {storable(model): storable(build[:300]) for model, build in writes.builds.items()}
        )
        if finished:
            tx.execute(
                jobs_table.update()
                .where(_j.id == order.job, _j.run == order.run)
                .values(done=_j.done + finished)
            )

    @_patiently()
    def runs(self, jobs: Sequence[str]) -> dict[str, int]:
        with self._db.read() as tx:
            return dict(tx.bulk([_j.id, _j.run], tx.among(_j.id, jobs), _j.state.in_(ACTIVE)))

    @_patiently()
    def grant(self, order: Order, account: str, totals: Spend, need: int, wish: int) -> Grant:
        daily = self._service.repo_settings(order.repo).daily_budget_usd
        with self._db.write() as tx:
            limit = None if daily is None else spend.nanos(daily)
            return spend.grant(tx, self._account(order, account), totals, need, wish, limit)

    @_patiently()
    def step(self, order: Order, batch: str, holder: str) -> None:
        take_step(self._service, order.job, order.run, batch, holder)

    @_patiently()
    def halt(self, order: Order, halt: Halt) -> None:
        with self._db.write() as tx:
            stopped = jobs.stop(
                tx, order.job, order.run, "over_budget" if halt.cause == "budget" else "error", str(halt)
            )
        if stopped:
            log.info("the job stopped: %s", halt, extra={"job": order.job})
            self._service.announce_end(order.job)

    @_patiently()
    def spare(self, order: Order, side: str, halt: Halt) -> None:
        with self._db.write() as tx:
            batches.take_turn(tx)
            memory = orjson.loads(jobs.find(tx, order.job).memory)
            memory["spared"].setdefault(side, []).append((halt.cause, storable(str(halt)[:2000])))
            # Its stored draws may still need scores, and the batches that would give them are dropped here.
            memory["once"] = [name for name in memory["once"] if name != f"score {side}"]
            if jobs.update_active(tx, order.job, order.run, memory=to_json(memory)):
                batches.discard(tx, order.job, side)

    def files(self, snapshot: str) -> Iterator[SourceFile]:
        with _patiently():
            yield from blobs.files(self._db, snapshot)

    def _account(self, order: Order, account: str) -> spend.Account:
        return spend.Account(account, order.job, order.repo, self._seconds)
