"""Admits one worker's calls to one provider. A call never talks to the store: a background task does."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from workers.limits.share import ProviderLimits, Share
from workers.limits.store import Store, StoreDown
from workers.limits.timetable import Permit, Timetable

_RENEW_SECONDS = 0.05
_GATHER_SECONDS = 0.004  # between trips to the store, so that one trip serves many calls
_RECONNECT_SECONDS = 0.2
_RUN = 16  # 429s for nearly all of so many requests in a row are no accident

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class JobCalls:
    """One job's calls to one provider."""

    job: str
    urgent: bool
    closed: Callable[[], Exception | None]  # once it gives an exception, waiting calls raise that
    waiting: deque[tuple[Permit, asyncio.Future[None]]] = field(default_factory=deque)
    wanted: int = 0  # calls waiting or in flight
    peak: int = 0  # the most wanted since the last count


class WaitingCalls:
    """The order in which waiting calls go: urgent jobs first, and jobs in turn."""

    def __init__(self) -> None:
        self.waiting = 0
        self.active: set[JobCalls] = set()
        self._turns: dict[bool, deque[JobCalls]] = {True: deque(), False: deque()}

    @property
    def urgent_waiting(self) -> int:
        return sum(len(job_calls.waiting) for job_calls in self._turns[True])

    def join(self, job_calls: JobCalls, permit: Permit) -> asyncio.Future[None]:
        future = asyncio.get_running_loop().create_future()
        if not job_calls.waiting:
            self._turns[job_calls.urgent].append(job_calls)
        job_calls.waiting.append((permit, future))
        self.waiting += 1
        return future

    def peek(self) -> Permit:
        return (self._turns[True] or self._turns[False])[0].waiting[0][0]

    def pop(self) -> tuple[Permit, asyncio.Future[None]]:
        turns = self._turns[True] or self._turns[False]
        job_calls = turns.popleft()
        entry = job_calls.waiting.popleft()
        if job_calls.waiting:
            turns.append(job_calls)
        self.waiting -= 1
        return entry

    def sweep(self) -> None:
        """Send away the calls of jobs that have stopped, and forget jobs whose calls were all cancelled."""
        for job_calls in [*self._turns[True], *self._turns[False]]:
            reason = job_calls.closed()
            if reason or not job_calls.wanted:
                self._turns[job_calls.urgent].remove(job_calls)
                self.waiting -= len(job_calls.waiting)
                while job_calls.waiting:
                    _, future = job_calls.waiting.popleft()
                    if reason and not future.done():
                        future.set_exception(reason)

    def demand(self) -> list[tuple[str, bool, int]]:
        """For each job, whether it is urgent and the most calls it wanted at once since the last count."""
        demand = [(job_calls.job, job_calls.urgent, job_calls.peak) for job_calls in self.active]
        for job_calls in self.active:
            job_calls.peak = job_calls.wanted
        self.active = {job_calls for job_calls in self.active if job_calls.wanted}
        return demand


class WorkerSlots:
    """The calls that one worker may have in flight, over all providers."""

    def __init__(self, total: int | None) -> None:
        self.total = total
        self.free: float = total or math.inf
        self.limiters: deque[Limiter] = deque()


class Limiter:
    def __init__(self, provider: str, limits: ProviderLimits, store: Store, slots: WorkerSlots) -> None:
        self._provider = provider
        self._share = Share(provider, limits.concurrency, store)
        self._timetable = Timetable(limits, self._share)
        self._calls = WaitingCalls()
        self._slots = slots
        self._pause = limits.pause
        self._in_flight = 0
        self._sent = 0
        self._rejections: deque[int] = deque(maxlen=8 * _RUN)
        self._renewer: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._renew_at = 0.0
        slots.limiters.append(self)

    async def acquire(self, job_calls: JobCalls, size: int) -> Permit:
        """Wait until a request of `size` bytes may be sent. The permit must be released."""
        permit = Permit(size)
        job_calls.wanted += 1
        if job_calls.wanted > job_calls.peak:
            if not job_calls.peak:
                self._activate(job_calls)
            job_calls.peak = job_calls.wanted
        if not self._calls.waiting and not self._timetable.applies and self._room(time.monotonic()) > 0:
            self._admit(permit)
            return permit
        future = self._calls.join(job_calls, permit)
        self._start_waiting()
        try:
            await future
        except BaseException:
            if future.done() and not future.cancelled() and not future.exception():
                self.release(job_calls, permit, None)  # cancelled just as its turn came
            else:
                job_calls.wanted -= 1
            raise
        return permit

    def throttle(self, permit: Permit, wait: float) -> None:
        """Note a 429, before the permit is released. All workers pause for `wait` seconds."""
        share, latest = self._share, self._rejections
        # Just after a drop, a request from before it says nothing of the new rate.
        share.note.rejected += not share.note.pace.cuts or permit.number > self._sent - share.note.sent
        latest.append(permit.number)
        if sum(0 <= permit.number - number < _RUN for number in latest) >= _RUN - 2:
            wait = wait or self._pause
        if wait:
            share.paused_until = max(share.paused_until, time.monotonic() + wait)
            self._renew_soon()

    def release(self, job_calls: JobCalls, permit: Permit, tokens: int | None) -> None:
        job_calls.wanted -= 1
        self._in_flight -= 1
        slots = self._slots
        slots.free += 1
        if permit.tokens and tokens is not None:
            self._timetable.settle(permit, tokens)
        if slots.free == 1:
            slots.limiters.rotate()
            for limiter in slots.limiters:
                limiter._start_waiting()
        elif self._calls.waiting:
            self._start_waiting()

    async def close(self) -> None:
        """Give the slots back now, and not when the note expires."""
        if self._timer:
            self._timer.cancel()
        if self._renewer and not self._renewer.done():
            self._renewer.cancel()
            await asyncio.wait([self._renewer])
            with contextlib.suppress(StoreDown):
                await self._share.renew((), 0, False)

    def _activate(self, job_calls: JobCalls) -> None:
        self._calls.active.add(job_calls)
        self._renew_soon()
        if self._renewer is None or self._renewer.done():
            self._renewer = asyncio.create_task(self._keep_renewing())

    def _renew_soon(self) -> None:
        self._renew_at = 0.0
        self._wake.set()

    def _room(self, now: float) -> float:
        """How many more calls could start now, if no rate applied."""
        share = self._share
        if not share.paused_until <= now < share.good_until:
            return 0
        return min(share.slots - self._in_flight, self._slots.free)

    def _admit(self, permit: Permit) -> None:
        self._in_flight += 1
        self._slots.free -= 1
        self._share.note.sent += 1
        permit.number = self._sent = self._sent + 1

    def _start_waiting(self) -> None:
        """Start every waiting call that may start, and set a timer for the rest."""
        now, calls, timetable = time.monotonic(), self._calls, self._timetable
        paced, due = timetable.applies, now + _RENEW_SECONDS
        while calls.waiting and self._room(now) > 0:
            if paced and not timetable.is_due(now):
                if timetable.starts:
                    due = min(due, timetable.starts[0][0])
                else:
                    self._wake.set()
                break
            permit, future = calls.pop()
            if not future.done():
                if paced:
                    timetable.take(permit)
                self._admit(permit)
                future.set_result(None)
        if calls.waiting and due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            # uvloop counts whole milliseconds, and would spin on less.
            self._timer = asyncio.get_running_loop().call_later(max(due - now, 0.001), self._on_timer)
            self._timer_due = due

    def _on_timer(self) -> None:
        self._timer_due = math.inf
        self._calls.sweep()
        self._start_waiting()

    async def _keep_renewing(self) -> None:
        """Renew the share and book starts, for as long as there are calls."""
        reachable = True
        while self._calls.active or self._share.note.demand:
            self._wake.clear()
            try:
                await self._visit_store()
            except StoreDown as error:
                if reachable:
                    log.warning("cannot renew the limits of provider %s: %s", self._provider, error)
                reachable = False
                await asyncio.sleep(_RECONNECT_SECONDS)
                continue
            reachable = True
            await asyncio.sleep(_GATHER_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._renew_at - time.monotonic()):
                    await self._wake.wait()

    async def _visit_store(self) -> None:
        share, calls, timetable = self._share, self._calls, self._timetable
        if (now := time.monotonic()) >= self._renew_at:
            self._renew_at = now + _RENEW_SECONDS
            most = self._slots.total
            demand = [(job, urgent, min(wanted, most or wanted)) for job, urgent, wanted in calls.demand()]
            await share.renew(demand, self._in_flight, bool(calls.urgent_waiting) and self._room(now) > 0)
            if share.short:
                self._renew_soon()
            self._start_waiting()
        if timetable.applies and not timetable.starts:
            waiting = calls.urgent_waiting if share.outranked else calls.waiting
            if ready := int(max(0, min(waiting, self._room(time.monotonic())))):
                await timetable.book(calls.peek(), ready)
                self._start_waiting()
