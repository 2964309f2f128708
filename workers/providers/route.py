"""One job's way to one model, and the budget and limits around each attempt."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from workers.budget import Budget
from workers.limits.limiter import Limiter
from workers.limits.lines import Line, Ticket
from workers.providers.faults import Interference, classify
from workers.providers.prices import Price
from workers.providers.protocols import PROTOCOLS, Call
from workers.providers.reply import Reply
from workers.providers.settings import ProviderSettings
from workers.providers.wire import Wire

_DOWN_SECONDS = 45


@dataclass(slots=True)
class _Bill:
    """What an attempt has run up so far, to be settled however it ends."""

    reserved: int
    cost: int = 0
    tokens: int | None = None


@dataclass(slots=True)
class Route:
    model: str
    name: str  # without the provider
    provider: ProviderSettings
    price: Price | None
    budget: Budget
    wire: Wire
    limiter: Limiter
    line: Line
    _least_reservation: int = 0
    _failures: int = 0  # attempts in a row, over all calls
    _failing_since: float = 0.0

    def is_down(self) -> bool:
        return (
            self._failures >= self.provider.attempts
            and time.monotonic() - self._failing_since > _DOWN_SECONDS
        )

    async def attempt(self, call: Call, *, retry: bool = False) -> Reply:
        bill = _Bill(max(self.price.ceiling(call.most), self._least_reservation) if self.price else 0)
        await self.budget.reserve(bill.reserved)
        try:
            ticket = await self.limiter.acquire(self.line, len(call.payload))
            try:
                self._commit(bill, retry)
                started = time.monotonic()
                status, headers, raw = await self.wire.post(call)
                latency = time.monotonic() - started
                reply = self._receive(call, bill, status, headers, raw)
            except Interference as fault:
                self._suffer(fault, bill, ticket)
                raise
            finally:
                self.limiter.release(self.line, ticket, bill.tokens)
        finally:
            self.budget.settle(bill.reserved, bill.cost)
            self.budget.spend.cost += bill.cost
        self._failures = 0
        reply.latency = latency
        return reply

    def _commit(self, bill: _Bill, retry: bool) -> None:
        """From here on the provider may bill us, whatever we get to see."""
        if self.budget.closed:
            raise self.budget.closed
        bill.cost = bill.reserved
        spend = self.budget.spend
        spend.calls += 1
        spend.retries += retry
        spend.estimated_calls += self.price is None

    def _receive(self, call: Call, bill: _Bill, status: int, headers: Mapping[str, str], raw: bytes) -> Reply:
        if status >= 300:
            bill.cost = 0
            raise classify(self.model, self.wire.key, status, headers, raw)
        content_type = headers.get("content-type", "application/json")
        streamed = content_type.startswith("text/event-stream")
        protocol = PROTOCOLS[call.endpoint]
        document = protocol.parse(raw, streamed)
        if usage := protocol.meter(document):
            bill.tokens = usage.input + usage.output
            bill.cost = self.price.cost(usage) if self.price else 0
            if bill.cost > bill.reserved:
                self._least_reservation = max(self._least_reservation, bill.cost)
        reply = protocol.answer(document)
        if reply is None:
            raise classify(
                self.model, self.wire.key, status, headers, orjson.dumps(document) if streamed else raw
            )
        reply.raw, reply.content_type = raw, content_type
        if usage:
            reply.input_tokens, reply.output_tokens = usage.input, usage.output
        if self.price:
            reply.cost = bill.cost
        if not self.provider.track_builds:
            reply.build = ""
        return reply

    def _suffer(self, fault: Interference, bill: _Bill, ticket: Ticket) -> None:
        if fault.free:
            bill.cost = 0
        if fault.throttled:
            self.limiter.throttle(ticket, fault.wait)
        if not self._failures:
            self._failing_since = time.monotonic()
        self._failures += 1
