"""How many draws an app is given at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import TypeVar

from workers.errors import CaseFailed
from workers.providers.faults import Interference

T = TypeVar("T")

LEAST, MOST = 16, 64
_SLOW = 1 / 4  # of the time-out
_NEIGHBOURS = LEAST // 2


class TimedOut(CaseFailed):
    """The app did not answer within its `timeout`."""


class _Overloaded(Exception):
    """An attempt timed out in a queue that the limit itself had let grow."""


class ConcurrencyLimit:
    """The suite's `concurrency`. Without one, 16 to 64: fewer while the app is slow or reports outages."""

    def __init__(self, concurrency: int | None, timeout: float, first: int = MOST) -> None:
        self.least, self.most = concurrency or LEAST, concurrency or MOST
        self._size = concurrency or first
        self._slow = timeout * _SLOW
        self._free = asyncio.Semaphore(self._size)
        self._owed = 0  # places that go when they are next left
        self._numbers = count()
        self._in_flight = 0
        self._newest_quick = -_NEIGHBOURS

    async def run(self, draw: Callable[[], Awaitable[T]]) -> T:
        """A draw keeps its place through its retries, which slows the others down."""
        while True:
            await self._free.acquire()
            try:
                with suppress(_Overloaded):
                    return await draw()
            finally:
                if self._owed:
                    self._owed -= 1
                else:
                    self._free.release()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Around each request of a draw. One that shows strain lowers the limit, and any other raises it."""
        number, began, outage = next(self._numbers), time.monotonic(), False
        crowded = self._in_flight >= self.least
        self._in_flight += 1
        try:
            yield
        except Interference:
            outage = True
            raise
        except TimedOut:
            # In a queue, those just ahead are slow too. Beside quick ones, a hang is the app's own.
            if crowded and self._newest_quick < number - _NEIGHBOURS:
                raise _Overloaded from None
            raise
        finally:
            self._in_flight -= 1
            if not outage and time.monotonic() - began <= self._slow:
                self._newest_quick = max(self._newest_quick, number)
                if self._size < self.most:
                    self._size += 1
                    self._free.release()
            elif self._size > self.least:
                self._size -= 1
                self._owed += 1
