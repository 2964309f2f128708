"""How many draws an app is given at once."""

import asyncio

USUAL, MOST = 16, 64
_SLOW = 1 / 4  # of the time-out


class Seats:
    """The suite's `concurrency`. Without one, 16 to 64: fewer when a queue threatens to cause time-outs."""

    def __init__(self, concurrency: int | None, timeout: float, first: int) -> None:
        self.least, self.most = concurrency or USUAL, concurrency or MOST
        self._size = concurrency or first
        self._slow = timeout * _SLOW
        self._free = asyncio.Semaphore(self._size)
        self._owed = 0  # seats that go when they are next left

    async def __aenter__(self) -> None:
        await self._free.acquire()

    async def __aexit__(self, *_: object) -> None:
        if self._owed:
            self._owed -= 1
        else:
            self._free.release()

    def note(self, seconds: float, *, outage: bool) -> None:
        """One seat fewer for an attempt that shows strain, and one more for any other."""
        if outage or seconds > self._slow:
            if self._size > self.least:
                self._size -= 1
                self._owed += 1
        elif self._size < self.most:
            self._size += 1
            self._free.release()
