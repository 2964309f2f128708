"""One worker's share of one job's budget. Amounts are whole nanodollars.

The ledger grants money for many calls at once, so that a call costs no transaction. Every attempt reserves
its worst case from the grant and settles afterwards. A grant that is never given back stays spent.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from workers.errors import Halt

NANO = 10**9
_RETRY_SECONDS = 0.1


@dataclass(slots=True)
class Spend:
    """Running totals, so that writing them twice does no harm."""

    granted: int = 0
    used: int = 0  # counts against the budget: the most that finished calls can have cost
    cost: int = 0  # is shown: what all calls, those in flight too, are likely to cost
    calls: int = 0
    retries: int = 0
    estimated_calls: int = 0


@dataclass(frozen=True, slots=True)
class Grant:
    amount: int
    refusal: str | None = None  # set when the money is gone and no other worker can return any


class Budget:
    def __init__(self, ask: Callable[[int, int], Awaitable[Grant]]) -> None:
        """`ask(need, wish)` gets at least `need` or nothing."""
        self.spend = Spend()
        self.closed: Halt | None = None
        self._ask = ask
        self._reserved = 0
        self._wanted = 0
        self._turn = asyncio.Lock()
        self._settled = asyncio.Event()

    @property
    def _free(self) -> int:
        return self.spend.granted - self.spend.used - self._reserved

    async def reserve(self, amount: int) -> None:
        """Wait until `amount` is set aside. Raises `Halt` if it never can be, or the budget is closed."""
        if self.closed:
            raise self.closed
        if amount and (amount > self._free or self._turn.locked()):
            self._wanted += amount
            try:
                async with self._turn:
                    await self._make_room(amount)
            finally:
                self._wanted -= amount
        self._reserved += amount

    def settle(self, reserved: int, cost: int) -> None:
        """End a reservation. Where usage is unknown, pass the reservation as the cost."""
        self._reserved -= reserved
        self.spend.used += cost
        self._settled.set()

    def close(self, halt: Halt) -> None:
        """Refuse every later reservation, and so every later call."""
        self.closed = self.closed or halt
        self._settled.set()

    async def rest(self) -> None:
        """Return to the ledger what no call has reserved."""
        async with self._turn:
            if self._free:
                self._give_back()
                await self._ask(0, 0)

    def _give_back(self) -> None:
        self.spend.granted = self.spend.used + self._reserved

    async def _make_room(self, amount: int) -> None:
        while not self.closed and amount > self._free:
            # What is free goes back first, or two workers could each hold half of the last call's price.
            self._give_back()
            self._settled.clear()
            idle = not self._reserved
            # What is granted is lost with a killed worker, so little is asked beyond what calls wait for.
            spare = (self._reserved + self.spend.used) // 8
            grant = await self._ask(amount, self._wanted + spare)
            self.spend.granted += grant.amount
            if amount <= self._free:
                break
            if grant.refusal and idle:
                self.close(Halt("budget", grant.refusal))
            elif idle:
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await self._settled.wait()
        if self.closed:
            raise self.closed
