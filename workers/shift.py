"""One worker's part in one job: lease batches, keep the lanes fed, and take the step after a round."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from workers.budget import Budget, Grant, Spend
from workers.equipment import Equipment
from workers.errors import Halt
from workers.lanes import Lanes
from workers.ledger import BatchWrites, JobWrites, Lease, Ledger, LedgerDown, Order, Task
from workers.providers.caller import Caller
from workers.providers.pool import Providers
from workers.queue import Queue, Ticket
from workers.recorder import Recorder
from workers.targets.base import TargetContext
from workers.tasks import Held, SideSpared, Tasks

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1  # for batches whose draws another job is making
_RECRUIT_SECONDS = 2.0
_REPORT_SECONDS = 1.0  # an error waits this long for calls in flight, so that its cost is whole
DRAIN_SECONDS = 20.0


@dataclass(frozen=True, slots=True)
class Workplace:
    """What the shifts of one worker share."""

    holder: str
    ledger: Ledger
    recorder: Recorder
    queue: Queue
    providers: Providers
    data_dir: Path


class Shift:
    def __init__(self, place: Workplace, order: Order) -> None:
        self.order = order
        self._place = place
        self._ask = place.recorder.ask
        self._account = secrets.token_hex(8)
        self._budget = Budget(self._grant)
        self._caller = Caller(place.providers, self._budget, job=order.job, urgent=order.urgent)
        self._equipment = Equipment(
            TargetContext(
                caller=self._caller,
                providers=place.providers,
                access=order.access,
                sha=None,
                snapshot=None,
                folder=order.folder,
                files=place.ledger.files,
                data_dir=place.data_dir,
                repo=order.repo,
            )
        )
        self._tasks = Tasks(order, self._caller, self._equipment)
        self._woken = asyncio.Event()
        # While writes fail, as on a full disk, a new call might be paid for and never stored.
        calls, paused = place.providers.lanes(order.models), lambda: place.recorder.behind
        self._lanes = Lanes(self._tasks, calls, self._wake, self._fail, paused)
        self._halt: Halt | None = None
        self._spared: dict[str, SideSpared] = {}
        self._unreported: list[str] = []
        self._step: str | None = None
        self._written = Spend()
        self._lease = Lease()
        self._recruiting_until: float | None = None

    async def run(self) -> None:
        self._place.recorder.writers.append(self)
        try:
            await self._feed()
            await self._wind_down()
        finally:
            self._place.recorder.writers.remove(self)
            for lane in self._lanes.running:
                lane.cancel()
            await self._equipment.close()

    def stop(self, halt: Halt) -> None:
        """Start no new call. Those in flight are paid for, so they finish and are stored."""
        if not self._halt:
            self._halt = halt
            self._caller.stop(Halt("stopped", str(halt)))
            self._equipment.stop_opening()
            self._lanes.drop()
            self._woken.set()

    def ticket_for_others(self) -> Ticket | None:
        """Early in a round, a ticket that comes back to this worker is passed on."""
        recruiting = not self._halt and time.monotonic() < (self._recruiting_until or 0)
        return self._lease.next if recruiting else None

    async def _feed(self) -> None:
        ledger, lanes = self._place.ledger, self._lanes
        asked_at = 0.0
        while not self._halt:
            self._woken.clear()
            await self._report_spared()
            fruitless = not self._lease.batches and lanes.held and time.monotonic() - asked_at < _POLL_SECONDS
            draws = 0 if fruitless else lanes.appetite(self._lease.left)
            if draws or not lanes.held:
                lease = await self._ask(ledger.lease, self.order, self._place.holder, max(draws, 1))
                asked_at = time.monotonic()
                await self._accept(lease)
                if lease.batches or lease.step:
                    continue
                if lease.over or not (lanes.held or lease.next):
                    return
                if not lanes.held:
                    await self._budget.rest()  # the job that holds us up may need the day's money
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if self._lease.next else 1):
                    await self._woken.wait()

    async def _accept(self, lease: Lease) -> None:
        self._lease = lease
        for batch in lease.batches:
            self._lanes.add(batch)
        if self._halt:
            self._lanes.drop()
        self._skip_spared()
        if lease.step:
            self._step = lease.step
            await self._budget.rest()
            await self._ask(self._place.ledger.step, self.order, lease.step, self._place.holder)
            self._step = self._recruiting_until = None
        elif lease.next and lease.batches and self._recruiting_until is None:
            self._recruiting_until = time.monotonic() + _RECRUIT_SECONDS
            await self._place.queue.put([lease.next])

    async def _wind_down(self) -> None:
        if self._halt and self._halt.cause != "stopped":
            await self._finish_calls(_REPORT_SECONDS)
            await self._place.recorder.write(lambda writer: writer is self)
            await self._ask(self._place.ledger.halt, self.order, self._halt)
        self.stop(Halt("stopped", "the shift is over"))
        await self._finish_calls(DRAIN_SECONDS)
        for lane in self._lanes.running:
            lane.cancel()
        await self._finish_calls(None)
        await self._equipment.close()  # an app's calls through the gateway end with it
        for held in self._lanes.held.values():
            held.writes.lease = "release" if held.left else "done"
        if self._lanes.held or self._budget.spend != self._written:
            await self._place.recorder.write(lambda writer: writer is self)
        await self._budget.rest()

    async def _finish_calls(self, seconds: float | None) -> None:
        if self._lanes.running:
            await asyncio.wait(self._lanes.running, timeout=seconds)

    async def _grant(self, need: int, wish: int) -> Grant:
        spend = replace(self._budget.spend)
        return await self._ask(self._place.ledger.grant, self.order, self._account, spend, need, wish)

    def _wake(self) -> None:
        self._woken.set()
        if self._lanes.dry and any(not held.left for held in self._lanes.held.values()):
            self._place.recorder.hurry()

    def _fail(self, held: Held, error: Exception) -> None:
        if isinstance(error, SideSpared):
            earlier = self._spared.get(held.batch.side)
            if earlier is None or earlier.drawing > error.drawing:
                self._spared[held.batch.side] = error
                self._unreported.append(held.batch.side)
                self._skip_spared()
                self._woken.set()
            self._lanes.count_off(held)
        elif isinstance(error, Halt):
            self.stop(error)
        elif isinstance(error, LedgerDown):
            self.stop(Halt("stopped", str(error)))  # the reconciler hands the batches out again
        else:
            log.error("a task failed", exc_info=error, extra={"job": self.order.job})
            self.stop(Halt("outage", f"internal error: {type(error).__name__}: {error}"))

    def _skip_spared(self) -> None:
        def spared(held: Held, task: Task) -> bool:
            why = self._spared.get(held.batch.side)
            return why is not None and not (why.drawing and task.output)

        if self._spared:
            for held in self._lanes.drop(spared):
                self._lanes.count_off(held)

    async def _report_spared(self) -> None:
        while self._unreported:
            side = self._unreported.pop()
            await self._ask(self._place.ledger.spare, self.order, side, self._spared[side].halt)

    # The recorder's side.

    def held(self) -> list[str]:
        return [*self._lanes.held, *([self._step] if self._step else [])]

    def has_news(self) -> bool:
        return any(
            held.writes.draws or held.writes.scores or not held.left for held in self._lanes.held.values()
        )

    def collect(self) -> JobWrites:
        batches = [BatchWrites(self._step)] if self._step else []
        for held in self._lanes.held.values():
            batches.append(held.writes)
            held.writes = BatchWrites(held.batch.id)
        builds, self._tasks.builds = self._tasks.builds, {}
        return JobWrites(self.order, self._account, replace(self._budget.spend), builds, batches)

    def written(self, writes: JobWrites, lost: set[str]) -> None:
        self._written = writes.spend
        if lost:
            self._lanes.drop(lambda held, _: held.batch.id in lost)
        for batch in writes.batches:
            if batch.lease != "renew" or batch.id in lost:
                self._lanes.held.pop(batch.id, None)
        self._woken.set()
