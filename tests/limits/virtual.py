"""A fleet of limiters on a virtual clock, where a minute takes a moment and load changes nothing."""

import asyncio
import itertools
import random
import selectors
from collections import Counter, deque
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from workers.limits.limiter import JobCalls, Limiter, WorkerSlots
from workers.limits.store import LocalStore


class Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 1000.0
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, seconds):
        self.now += seconds
        return []

    def time(self):
        return self.now


def run(scenario):
    names = (SimpleNamespace(hex=f"worker{n}") for n in itertools.count())
    with asyncio.Runner(loop_factory=Loop) as runner, mock.patch("uuid.uuid4", names.__next__):  # noqa: SIM117
        with mock.patch("time.monotonic", runner.get_loop().time):
            return runner.run(scenario)


def now():
    return asyncio.get_running_loop().time()


class Link:
    """One worker's way to the store, which takes a millisecond and can be cut."""

    def __init__(self, store):
        self.store, self.cut, self.trips = store, False, 0

    async def _trip(self, method, arguments):
        self.trips += 1
        await asyncio.sleep(1e9 if self.cut else 0.0005)
        result = await method(*arguments)
        await asyncio.sleep(0.0005)
        return result

    async def post(self, *arguments):
        return await self._trip(self.store.post, arguments)

    async def book(self, *arguments):
        return await self._trip(self.store.book, arguments)


@dataclass
class Provider:
    per_second: int = 10**9  # over any one second
    concurrency: int = 10**9
    latency: float = 0.5  # give or take a half
    noise: float = 0.0  # the share of calls that gets a 429 whatever the load
    retry_after: float = 0.0
    tokens: tuple = (100, 100)  # least and most for a call
    chance: random.Random = field(default_factory=lambda: random.Random(1))
    window: deque = field(default_factory=deque)
    accepted: list = field(default_factory=list)  # (time, tokens)
    by_job: Counter = field(default_factory=Counter)
    rejected: int = 0
    in_flight: int = 0
    peak: int = 0

    async def call(self, job):
        """The tokens used, or None for a 429."""
        await asyncio.sleep(self.chance.uniform(0.005, 0.008))
        while self.window and self.window[0] <= now() - 1:
            self.window.popleft()
        full = len(self.window) >= self.per_second or self.in_flight >= self.concurrency
        if full or self.chance.random() < self.noise:
            self.rejected += 1
            await asyncio.sleep(0.005)
            return None
        tokens = self.chance.randint(*self.tokens)
        self.window.append(now())
        self.accepted.append((now(), tokens))
        self.by_job[job] += 1
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(self.latency * self.chance.uniform(0.5, 1.5))
        finally:
            self.in_flight -= 1
        return tokens

    def rate(self, seconds):
        """Calls a second, over the last `seconds`."""
        return sum(at > now() - seconds for at, _ in self.accepted) / seconds

    @property
    def rejected_share(self):
        return self.rejected / (self.rejected + len(self.accepted))


class Fleet:
    def __init__(self, provider, limits, workers=4):
        self.provider, self.limits, self.store = provider, limits, LocalStore()
        self.links = [Link(self.store) for _ in range(workers)]
        self.limiters = [Limiter("lab", limits, link, WorkerSlots(None)) for link in self.links]

    def start(self, job="job", *, on=None, calls=None, urgent=False):
        """Run a job on the workers numbered in `on`, until it has made `calls` or is cancelled."""
        work = itertools.count() if calls is None else iter(range(calls))
        limiters = self.limiters if on is None else [self.limiters[n] for n in on]
        calls = {limiter: JobCalls(job, urgent, lambda: None) for limiter in limiters}

        async def lanes():
            each = range(self.limits.concurrency)
            await asyncio.gather(*(self._lane(*pair, work) for _ in each for pair in calls.items()))

        return asyncio.create_task(lanes())

    async def _lane(self, limiter, job_calls, work):
        for _ in work:
            for attempt in itertools.count():
                permit, tokens = await limiter.acquire(job_calls, 80), None
                try:
                    if (tokens := await self.provider.call(job_calls.job)) is not None:
                        break
                    limiter.throttle(permit, self.provider.retry_after)
                finally:
                    limiter.release(job_calls, permit, tokens)
                await asyncio.sleep(self.provider.chance.uniform(0.125, min(4, 0.5 * 2**attempt)))
