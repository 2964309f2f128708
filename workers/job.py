"""One worker's part in one job: lease batches, run their tasks side by side, and take the next step."""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from workers.budget import Budget, Grant, Spend
from workers.errors import Halt
from workers.files import Files
from workers.ledger import BatchWrites, JobSpec, JobWrites, Lease, Ledger, LedgerDown, Task
from workers.providers.client import ModelClient
from workers.providers.pool import Providers
from workers.queue import Queue, Ticket
from workers.recorder import Recorder
from workers.targets.base import TargetContext
from workers.tasks import Executor, OpenBatch, SideHalted

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20.0
_POLL_SECONDS = 0.1  # for batches whose draws another job is making, and while writes fail
_RECRUIT_SECONDS = 2.0
_REPORT_SECONDS = 1.0  # an error waits this long for calls in flight, so that its cost is whole
_LEAST_CONCURRENCY = 8
_PREFETCH_SECONDS = 0.8  # enough work in hand to cover the wait for the next lease
_MOST_PREFETCHED = 4096
_MOST_TEXT = 20_000_000
_YIELD_EVERY = 128  # scoring stored outputs never waits by itself, and would starve the event loop


@dataclass(frozen=True, slots=True)
class WorkerContext:
    """What the jobs of one worker share."""

    holder: str
    ledger: Ledger
    recorder: Recorder
    queue: Queue
    providers: Providers
    data_dir: Path


class JobRunner:
    def __init__(self, worker: WorkerContext, spec: JobSpec) -> None:
        self.spec = spec
        self.halt: Halt | None = None
        self._worker, self._ledger, self._ask = worker, worker.ledger, worker.recorder.ask
        self._account = secrets.token_hex(8)
        self._budget = Budget(self._grant)
        self._caller = ModelClient(worker.providers, self._budget, job=spec.job, urgent=spec.urgent)
        context = TargetContext(
            caller=self._caller,
            providers=worker.providers,
            access=spec.access,
            sha=None,
            snapshot=None,
            environment=spec.environment,
            folder=spec.folder,
            files=worker.ledger.files,
            data_dir=worker.data_dir,
            repo=spec.repo,
        )
        samples, files = (
            partial(self._ask, worker.ledger.samples, spec),
            partial(self._ask, worker.ledger.file),
        )
        self._executor = Executor(spec, context, self, samples, Files(files))
        self._concurrency = max(worker.providers.concurrency_for(spec.models), _LEAST_CONCURRENCY)
        self._batches: dict[str, OpenBatch] = {}
        self._waiting: deque[tuple[OpenBatch, Task]] = deque()
        self._consumers: set[asyncio.Task[None]] = set()
        self._aside = 0  # consumers whose task waits for an outage detector
        self._refill_at = self._finished = 0
        self._measured, self._pace = (time.monotonic(), 0), 0.0
        self._woken = asyncio.Event()
        self._halted_sides: dict[str, SideHalted] = {}
        self._unreported: list[str] = []
        self._step: str | None = None
        self._written = Spend()
        self._lease = Lease()
        self._recruiting_until: float | None = None

    async def run(self) -> None:
        self._worker.recorder.writers.append(self)
        try:
            await self._lease_until_done()
            await self._wind_down()
        finally:
            self._worker.recorder.writers.remove(self)
            for consumer in self._consumers:
                consumer.cancel()
            await self._executor.close()

    def stop(self, halt: Halt) -> None:
        """Start no new call. Those in flight are paid for, so they finish and are stored."""
        if not self.halt:
            self.halt = halt
            self._caller.stop(Halt("stopped", str(halt)))
            self._executor.stop_opening()
            self._waiting.clear()
            self._woken.set()

    def ticket_for_others(self) -> Ticket | None:
        """Early in a round, a ticket that comes back to this worker is passed on."""
        recruiting = not self.halt and time.monotonic() < (self._recruiting_until or 0)
        return self._lease.next if recruiting else None

    # Leasing.

    async def _lease_until_done(self) -> None:
        asked_at = 0.0
        while not self.halt:
            self._woken.clear()
            while self._unreported:
                side = self._unreported.pop()
                await self._ask(self._ledger.drop_side, self.spec, side, self._halted_sides[side].halt)
            too_soon = (
                not self._lease.batches and self._batches and time.monotonic() - asked_at < _POLL_SECONDS
            )
            draws = 0 if too_soon else self._draws_to_lease()
            if draws or not self._batches:
                lease = await self._ask(self._ledger.lease, self.spec, self._worker.holder, max(draws, 1))
                asked_at = time.monotonic()
                await self._accept(lease)
                if lease.batches or lease.step:
                    continue
                if lease.over or not (self._batches or lease.next):
                    return
                if not self._batches:
                    await self._budget.rest()  # the job that holds us up may need the day's money
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if self._lease.next else 1):
                    await self._woken.wait()

    def _draws_to_lease(self) -> int:
        """Near the job's end it is few, so that other workers get theirs."""
        if len(self._waiting) > self._refill_at:
            return 0
        since, finished = self._measured
        if (seconds := time.monotonic() - since) > _PREFETCH_SECONDS / 16 and self._finished > finished:
            self._pace = (self._pace + (self._finished - finished) / seconds) / 2
            self._measured = (time.monotonic(), self._finished)
        least = min(self._concurrency, self._lease.left // 8)
        ahead = int(min(_MOST_PREFETCHED, max(self._pace * _PREFETCH_SECONDS, least)))
        self._refill_at = ahead // 2
        # A batch keeps its outputs in memory until it is written, and an output can be large.
        room = max(2 * self._concurrency, _MOST_TEXT // self._executor.usual_length)
        room -= sum(len(leased.batch.tasks) for leased in self._batches.values())
        return max(0, min(room, ahead - len(self._waiting) + self._vacancies))

    async def _accept(self, lease: Lease) -> None:
        self._lease = lease
        for batch in lease.batches:
            writes = BatchWrites(batch.id, lease="renew" if batch.tasks else "done")
            leased = self._batches[batch.id] = OpenBatch(batch, writes, len(batch.tasks))
            if not self.halt:
                self._waiting.extend([(leased, task) for task in batch.tasks])
        self._skip_halted_sides()
        self._start_consumers()
        if lease.step:
            self._step = lease.step
            await self._budget.rest()
            await self._ask(self._ledger.step, self.spec, lease.step, self._worker.holder)
            self._step = self._recruiting_until = None
        elif lease.next and lease.batches and self._recruiting_until is None:
            self._recruiting_until = time.monotonic() + _RECRUIT_SECONDS
            await self._worker.queue.put([lease.next])

    async def _wind_down(self) -> None:
        write = partial(self._worker.recorder.write, lambda writer: writer is self)
        if self.halt and self.halt.cause != "stopped":
            await self._finish_calls(_REPORT_SECONDS)
            await write()
            await self._ask(self._ledger.halt, self.spec, self.halt)
        self.stop(Halt("stopped", "this worker's part is over"))
        await self._finish_calls(DRAIN_SECONDS)
        for consumer in self._consumers:
            consumer.cancel()
        await self._finish_calls(None)
        await self._executor.close()  # an app's calls through the gateway end with it
        for leased in self._batches.values():
            leased.writes.lease = "release" if leased.left else "done"
        if self._batches or self._budget.spend != self._written:
            await write()
        await self._budget.rest()

    async def _finish_calls(self, seconds: float | None) -> None:
        if self._consumers:
            await asyncio.wait(self._consumers, timeout=seconds)

    async def _grant(self, need: int, wish: int) -> Grant:
        spend = replace(self._budget.spend)
        return await self._ask(self._ledger.grant, self.spec, self._account, spend, need, wish)

    # Running tasks: a bounded number of consumers take them from `_waiting`.

    @property
    def _vacancies(self) -> int:
        return self._concurrency - len(self._consumers) + self._aside

    @property
    def idle(self) -> bool:
        return len(self._consumers) == self._aside

    @contextmanager
    def aside(self) -> Iterator[None]:
        self._aside += 1
        self._start_consumers()
        self._wake()
        try:
            yield
        finally:
            self._aside -= 1

    def widen(self, concurrency: int) -> None:
        self._concurrency = max(self._concurrency, concurrency)
        self._start_consumers()
        self._wake()

    def _start_consumers(self) -> None:
        for _ in range(min(len(self._waiting), self._vacancies)):
            self._consumers.add(asyncio.create_task(self._consume()))

    async def _consume(self) -> None:
        try:
            while self._waiting and self._vacancies >= 0:
                # While writes fail, as on a full disk, a new call might be paid for and never stored.
                if self._worker.recorder.behind:
                    await asyncio.sleep(_POLL_SECONDS)
                    continue
                leased, task = self._waiting.popleft()
                if len(self._waiting) == self._refill_at:
                    self._wake()
                try:
                    await self._executor.run(leased, task)
                except Exception as error:
                    self._fail(leased, error)
                    continue
                leased.writes.finished += 1
                self._count_off(leased)
                self._finished += 1
                if self._finished % _YIELD_EVERY == 1:
                    self._start_consumers()
                    await asyncio.sleep(0)
        finally:
            self._consumers.discard(asyncio.current_task())
            self._wake()

    def _count_off(self, leased: OpenBatch) -> None:
        leased.left -= 1
        if not leased.left:
            leased.writes.lease = "done"
            if not self._waiting:
                self._wake()

    def _wake(self) -> None:
        self._woken.set()
        if not self._waiting and any(not leased.left for leased in self._batches.values()):
            self._worker.recorder.hurry()

    def _fail(self, leased: OpenBatch, error: Exception) -> None:
        if isinstance(error, SideHalted):
            earlier = self._halted_sides.get(leased.batch.side)
            if earlier is None or earlier.drawing > error.drawing:
                self._halted_sides[leased.batch.side] = error
                self._unreported.append(leased.batch.side)
                self._skip_halted_sides()
                self._woken.set()
            self._count_off(leased)
        elif isinstance(error, Halt):
            self.stop(error)
        elif isinstance(error, LedgerDown):
            self.stop(Halt("stopped", str(error)))  # the reconciler hands the batches out again
        else:
            log.error("a task failed", exc_info=error, extra={"job": self.spec.job})
            self.stop(Halt("outage", f"internal error: {type(error).__name__}: {error}"))

    def _skip_halted_sides(self) -> None:
        def halted(leased: OpenBatch, task: Task) -> bool:
            why = self._halted_sides.get(leased.batch.side)
            return why is not None and not (why.drawing and task.output)

        if self._halted_sides:
            for leased in self._drop(halted):
                self._count_off(leased)

    def _drop(self, unwanted: Callable[[OpenBatch, Task], bool]) -> list[OpenBatch]:
        """Do not start these tasks. Returns the batch of each."""
        dropped = [leased for leased, task in self._waiting if unwanted(leased, task)]
        self._waiting = deque(entry for entry in self._waiting if not unwanted(*entry))
        return dropped

    # What the recorder asks.

    def held(self) -> list[str]:
        return [*self._batches, *([self._step] if self._step else [])]

    def has_news(self) -> bool:
        return any(
            each.writes.draws or each.writes.scores or not each.left for each in self._batches.values()
        )

    def collect(self) -> JobWrites:
        batches = [BatchWrites(self._step)] if self._step else []
        for leased in self._batches.values():
            batches.append(leased.writes)
            leased.writes = BatchWrites(leased.batch.id)
        builds, self._executor.builds = self._executor.builds, {}
        spend, discarded = replace(self._budget.spend), self._executor.take_discarded()
        return JobWrites(self.spec, self._account, spend, builds, discarded, batches)

    def written(self, writes: JobWrites, lost: set[str]) -> None:
        self._written = writes.spend
        if lost:
            self._drop(lambda leased, _: leased.batch.id in lost)
        for batch in writes.batches:
            if batch.lease != "renew" or batch.id in lost:
                self._batches.pop(batch.id, None)
        self._woken.set()
