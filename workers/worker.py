"""A worker: takes tickets from the queue and works on each ticket's job."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from workers.errors import Halt
from workers.job import JobRunner, WorkerContext
from workers.ledger import LedgerDown
from workers.queue import POLL_SECONDS, Ticket, job_of

log = logging.getLogger(__name__)

_MOST_JOBS = 20
_MOST_BACKGROUND_JOBS = 4  # so that pull requests always find room
_DRAIN_PATIENCE = 5.0


class Worker:
    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._runners: dict[str, JobRunner | None] = {}
        self._ticketed: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = False
        self._broken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Work until cancelled. Call `drain` first to lose nothing."""
        recorder = self._context.recorder
        loops = [recorder.run(), recorder.watch(), self._context.queue.consume(self.take, self._has_room)]
        parts = [asyncio.create_task(loop) for loop in loops]
        try:
            await asyncio.gather(*parts, self._broken)
        finally:
            for task in (*parts, *self._tasks):
                task.cancel()
            await asyncio.gather(*parts, *self._tasks, return_exceptions=True)

    async def drain(self) -> None:
        """Take no more work, store the calls in flight, and give the leases back."""
        self._draining = True
        self._context.recorder.patience = _DRAIN_PATIENCE
        for runner in self._runners.values():
            if runner:
                runner.stop(Halt("stopped", "the worker is shutting down"))
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def take(self, batch: str) -> None:
        job = job_of(batch)
        if self._draining:
            return
        if job not in self._runners:
            self._runners[job] = None
            self._start(self._work(job))
            return
        self._ticketed.add(job)
        if (runner := self._runners[job]) and (ticket := runner.ticket_for_others()):
            self._start(self._pass_on(ticket))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, LedgerDown) and not self._broken.done():
            self._broken.set_exception(error)
        elif error:
            # Its leases run out, and a batch that keeps doing this ends its job.
            log.error("work on a job failed", exc_info=error)

    def _has_room(self) -> bool:
        return not self._draining and len(self._runners) < _MOST_JOBS

    async def _work(self, job: str) -> None:
        try:
            # A ticket that came meanwhile may be for a round or a run that the runner never saw.
            self._ticketed.add(job)
            while job in self._ticketed and not self._draining:
                self._ticketed.discard(job)
                spec = await self._context.recorder.ask(self._context.ledger.spec, job)
                if spec and not self._draining and (spec.urgent or self._has_background_room()):
                    runner = self._runners[job] = JobRunner(self._context, spec)
                    await runner.run()
                    self._runners[job] = None
        finally:
            del self._runners[job]
            self._ticketed.discard(job)

    def _has_background_room(self) -> bool:
        busy = sum(not runner.spec.urgent for runner in self._runners.values() if runner)
        return busy < _MOST_BACKGROUND_JOBS

    async def _pass_on(self, ticket: Ticket) -> None:
        await asyncio.sleep(POLL_SECONDS)
        await self._context.queue.put([ticket])
