"""One job's requests to one model: the cap on output, retries, and the money and limits of each attempt."""

import asyncio
import random
import time
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson
from cachetools import LRUCache

from workers.budget import Budget
from workers.errors import CaseFailed, Halt
from workers.limits.limiter import JobCalls
from workers.limits.timetable import Permit
from workers.providers.faults import (
    LITELLM_HIT,
    Interference,
    OverPlan,
    classify,
    demands_responses,
    is_replay,
    persist,
    refuses_cap,
)
from workers.providers.pool import Connection
from workers.providers.prices import Price, Usage
from workers.providers.protocols import CODECS, UNBILLED, ModelRequest, translate
from workers.providers.reply import Reply
from workers.providers.settings import ProviderSettings, makers_price, price_of

_DOWN_SECONDS = 45
_BACKOFF_GROWTH = 16  # the longest back-off, as a multiple of the first
_CAP_GROWTH = 4
_LEAST_CAP = 256
_BYTES_PER_TOKEN = 4
_TOKENS_PER_SECOND = 250  # faster than dear models write, so it bounds reasoning that a reply hides
_LONGEST_CONTEXT = 1_050_000
_GROK_REASONING = 32_768  # its cap bounds only the visible text, whoever serves it


@dataclass(slots=True)
class _Attempt:
    request: ModelRequest
    cap: int | None  # added to a request that has none
    payload: bytes
    most: Usage
    used: int = 0  # the most that it can have cost so far
    cost: int = 0  # what it is likely to have cost
    exact: bool = True
    reached: bool = False  # the provider let it in, so it counts as a call
    tokens: int | None = None


class ModelRoute:
    def __init__(
        self,
        model: str,
        providers: Mapping[str, ProviderSettings],
        budget: Budget,
        connection: Connection,
        job_calls: JobCalls,
    ) -> None:
        self._provider_name, _, self.name = model.partition("/")
        self.provider = providers[self._provider_name]
        if "grok" in self.name.lower() and "uncapped_tokens" not in self.provider.model_fields_set:
            self.provider = self.provider.model_copy(update={"uncapped_tokens": _GROK_REASONING})
        self.connection = connection
        self.job_calls = job_calls
        self._model = model
        self._providers = providers
        self._budget = budget
        known = price_of(providers, model)
        self._price = known or self.provider.fallback_price  # for reservations
        # An Azure deployment can be named after one model and serve another.
        deployed = self._provider_name == "azure" or ".azure.com" in (self.provider.base_url or "")
        self._priced_by_reply = known is None or (deployed and self.name not in self.provider.prices)
        self._named: dict[str, tuple[Price, bool]] = {}
        self._first_call = asyncio.Lock() if self._priced_by_reply else None
        self._cap = 0  # raised once an output has been cut off
        self._least_reservation = 0
        self._usual_cost = 0
        self._histories: LRUCache[str, int] = LRUCache(100_000)  # tokens, by response or conversation
        self._litellm = False
        self._for_responses: set[str] = set()  # the kinds of request that Chat Completions has refused
        self._failures = 0  # attempts in a row, over all calls
        self._failing_since = 0.0

    async def chat(self, request: Mapping[str, Any]) -> Reply:
        """Ask in the provider's protocol, or in Responses where it says so, as for tools with reasoning."""
        if not (self._for_responses and _kind(request) in self._for_responses):
            try:
                return await self.ask(translate(self.provider, self.name, request))
            except (CaseFailed, Halt) as failure:
                if self.provider.protocol != "openai" or not demands_responses(failure):
                    raise
            self._for_responses.add(_kind(request))
        return await self.ask(translate(self.provider, self.name, request, "responses"))

    def ask(self, request: ModelRequest) -> Awaitable[Reply]:
        if request.endpoint == "responses" and (earlier := _continued(request.body)):
            request.history = self._histories.get(earlier, _LONGEST_CONTEXT)
        free = not self._price.output and request.endpoint != "messages"  # that protocol demands a cap
        if request.own_cap or not request.generates or free:
            return self._send(request, None)
        return self._send_capped(request)

    async def _send_capped(self, request: ModelRequest) -> Reply:
        """A budget needs a cap, but ours must not decide an answer: a cut-off one is asked for again."""
        highest = self.provider.max_output_tokens
        # A second try would add to a stored conversation twice.
        cap = (
            highest if request.body.get("conversation") else max(self._cap, request.first_cap(self.provider))
        )
        cut_off, cut_at, over_plan = None, 0, None
        while True:
            name = self.provider.output_cap
            try:
                reply = await self._send(request, cap)
            except (CaseFailed, OverPlan) as failure:
                if name == "max_tokens" and "Use 'max_completion_tokens'" in str(failure):
                    self.provider = self.provider.model_copy(update={"output_cap": "max_completion_tokens"})
                    continue
                if cap <= _LEAST_CAP or not refuses_cap(failure):
                    raise
                cap = highest = cap // 2
                self._cap = min(self._cap, cap)
                over_plan = failure if isinstance(failure, OverPlan) else None
                if cut_off and cap <= cut_at:
                    break
                continue
            # An output that ends well short of the cap has filled the model's context instead.
            if reply.finish_reason != "length" or (reply.output_tokens or cap) < cap * 0.9:
                return reply
            cut_off = reply
            if cap >= highest:
                break
            cut_at, cap = cap, min(cap * _CAP_GROWTH, highest)
            self._cap = max(self._cap, cap)  # or long outputs would go on getting a second chance
        if over_plan:
            raise over_plan  # the account's limit cut the output off, and not the model's
        return cut_off

    async def _send(self, request: ModelRequest, cap: int | None) -> Reply:
        attempt = self._attempt_in_turn if self._first_call else self._attempt
        try:
            return await attempt(request, cap, retry=False)
        except Interference as error:
            first = error
        provider, least = self.provider, self.provider.backoff / 2
        return await persist(
            lambda: attempt(request, cap, retry=True),
            first,
            backoff=lambda attempts: random.uniform(
                least, provider.backoff * min(2**attempts, _BACKOFF_GROWTH)
            ),
            spent=lambda attempts: attempts >= provider.attempts or self._is_down(),
            closed=lambda: self._budget.closed,
        )

    def _is_down(self) -> bool:
        return (
            self._failures >= self.provider.attempts
            and time.monotonic() - self._failing_since > _DOWN_SECONDS
        )

    async def _attempt_in_turn(self, request: ModelRequest, cap: int | None, retry: bool) -> Reply:
        """Where only a reply can tell the price, calls go one at a time until one may have been billed."""
        if self._first_call:
            async with self._first_call:
                if self._first_call:
                    return await self._attempt(request, cap, retry)
        return await self._attempt(request, cap, retry)

    async def _attempt(self, request: ModelRequest, cap: int | None, retry: bool) -> Reply:
        if self.connection.token:
            await self.connection.token.keep_fresh()
        if self._litellm:
            request.body["cache"] = {"no-cache": True}  # other servers refuse a field that they do not know
        attempt = _Attempt(request, cap, *request.encode(self.provider, cap))
        budget, limiter, spend = self._budget, self.connection.limiter, self._budget.spend
        reserved, likely = max(self._price.ceiling(attempt.most), self._least_reservation), 0
        await budget.reserve(reserved)
        try:
            permit = await limiter.acquire(self.job_calls, request.size)
            try:
                if budget.closed:
                    raise budget.closed
                # From here on the provider may bill us, whatever we get to see.
                likely = min(reserved, self._usual_cost or self._price.cost(_guess(attempt, 0)))
                attempt.used, attempt.cost, attempt.exact, attempt.reached = reserved, likely, False, True
                spend.cost += likely
                started = time.monotonic()
                status, headers, raw = await self.connection.post(request, attempt.payload)
                reply = self._receive(attempt, status, headers, raw, time.monotonic() - started)
            except Interference as fault:
                self._note_failure(fault, attempt, permit)
                raise
            finally:
                limiter.release(self.job_calls, permit, attempt.tokens)
        finally:
            budget.settle(reserved, attempt.used)
            spend.cost += attempt.cost - likely
            spend.calls += attempt.reached
            spend.retries += retry and attempt.reached
            spend.estimated_calls += not attempt.exact
            if attempt.used > reserved:
                self._least_reservation = max(self._least_reservation, attempt.used)
            if attempt.used:
                self._first_call = None
        self._failures = 0
        return reply

    def _receive(
        self, attempt: _Attempt, status: int, headers: Mapping[str, str], raw: bytes, latency: float
    ) -> Reply:
        request = attempt.request
        if request.endpoint in UNBILLED:
            attempt.used, attempt.cost, attempt.exact = 0, 0, True
            if status in (404, 405):  # many servers lack these, and apps make do without
                raise CaseFailed(f"{self._model} has no {request.endpoint}", raw=raw, status=status)
            if status < 300:
                return Reply(input_tokens=0, output_tokens=0, cost=0, latency=latency, raw=raw)
        if status >= 300 or (request.generates and is_replay(headers)):
            attempt.used, attempt.cost, attempt.exact = 0, 0, True
            raise (
                classify(self._model, status, headers, raw)
                if status >= 300
                else self._replayed(request, headers)
            )
        content_type = headers.get("content-type", "application/json")
        streamed = content_type.startswith("text/event-stream")
        codec = CODECS[request.endpoint]
        document = codec.parse(raw, streamed)
        usage, reply = codec.meter(document), codec.answer(document)
        price, listed = self._price_named(reply.build if reply else "")
        if usage:
            attempt.tokens = usage.input + usage.output
            attempt.used = attempt.cost = self._usual_cost = price.cost(usage)
            attempt.exact = listed
        if reply is None:
            raise classify(self._model, status, headers, orjson.dumps(document) if streamed else raw)
        reply.raw, reply.content_type, reply.latency = raw, content_type, latency
        if usage:
            reply.input_tokens, reply.output_tokens = usage.input, usage.output
            reply.cost = attempt.cost if listed else None
        else:
            self._estimate(attempt, reply, price)
        if request.endpoint == "responses":
            tokens = attempt.tokens or attempt.most.input + attempt.most.output
            self._histories[str(document.get("id"))] = tokens
            if request.body.get("conversation"):
                self._histories[_continued(request.body)] = tokens
        if not self.provider.track_builds:
            reply.build = ""
        return reply

    def _price_named(self, name: str) -> tuple[Price, bool]:
        """The price of the model that a reply names, and whether that is more than a guess."""
        if not (self._priced_by_reply and name):
            return self._price, not self._priced_by_reply
        if name not in self._named:
            listed = price_of(self._providers, f"{self._provider_name}/{name}")
            self._named[name] = listed or makers_price(name) or self.provider.fallback_price, bool(listed)
            self._price = max((price for price, _ in self._named.values()), key=lambda price: price.output)
        return self._named[name]

    def _estimate(self, attempt: _Attempt, reply: Reply, price: Price) -> None:
        """Cost a reply that reports no usage by its size."""
        most, events = attempt.most, reply.raw.count(b"\ndata:")
        written = events or (len(reply.text) + len(str(reply.tool_calls))) // _BYTES_PER_TOKEN
        if attempt.cap and reply.finish_reason != "length":
            longest = max(len(reply.raw), round(reply.latency * _TOKENS_PER_SECOND))
            most = replace(most, output=min(most.output, longest))
        attempt.used = price.ceiling(most)
        attempt.cost = self._usual_cost = min(attempt.used, price.cost(_guess(attempt, written)))

    def _replayed(self, request: ModelRequest, headers: Mapping[str, str]) -> Exception:
        message = f"a proxy in front of {self._model} answered from its cache"
        if LITELLM_HIT in headers and "cache" not in request.body:
            self._litellm = True
            return Interference(message, free=True)
        return Halt("account", f"{message}, so repeats would all be alike. Turn its cache off for this key")

    def _note_failure(self, fault: Interference, attempt: _Attempt, permit: Permit) -> None:
        if fault.free:
            attempt.used, attempt.cost, attempt.exact, attempt.reached = 0, 0, True, False
        if fault.throttled:
            self.connection.limiter.throttle(permit, fault.wait)
        if not self._failures:
            self._failing_since = time.monotonic()
        self._failures += 1


def _guess(attempt: _Attempt, output_tokens: int) -> Usage:
    return Usage(attempt.request.size // _BYTES_PER_TOKEN, output_tokens)


def _kind(request: Mapping[str, Any]) -> str:
    return f"{bool(request.get('tools'))} {request.get('params')}"


def _continued(body: Mapping[str, Any]) -> str:
    """The stored response or conversation that a request continues, if any."""
    earlier = body.get("conversation") or body.get("previous_response_id") or ""
    return str(earlier.get("id") if isinstance(earlier, dict) else earlier)
