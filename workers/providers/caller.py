"""One job's model calls on one worker: what each asks, and its retries."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from workers.budget import Budget
from workers.errors import CaseFailed, Halt
from workers.limits.lines import Line
from workers.providers import embeddings, protocols, streams
from workers.providers.backoff import persist
from workers.providers.faults import Interference
from workers.providers.pool import Providers
from workers.providers.protocols import Call, Endpoint
from workers.providers.reply import MALFORMED, Reply, load
from workers.providers.route import Route
from workers.providers.settings import check_model, price_of

_BACKOFF_GROWTH = 16  # the longest back-off, as a multiple of the first
_WITHHELD = ("content_filter", "schema_enforcement_failed")


class Caller:
    """Every method raises `CaseFailed` or `Halt` when it has no answer."""

    def __init__(self, providers: Providers, budget: Budget, *, job: str, urgent: bool) -> None:
        self._providers = providers
        self._budget = budget
        self._job = job
        self._urgent = urgent
        self._routes: dict[str, Route] = {}

    async def chat(self, model: str, request: Mapping[str, Any]) -> Reply:
        """Ask with `messages` in OpenAI's style, and optional `params`, `tools` and `schema`."""
        route = self._routes.get(model) or self._open(model)
        reply = await self._send(route, protocols.translate(route.provider, route.name, request))
        if reply.finish_reason in _WITHHELD:
            raise CaseFailed(f"{model} withheld its output: {reply.finish_reason}", raw=reply.raw)
        return reply

    async def embed(self, model: str, texts: Sequence[str]) -> tuple[list[list[float]], Reply]:
        reply = await self.forward(model, "embeddings", {"input": list(texts)}, {})
        try:
            vectors = embeddings.vectors(load(reply.raw))
        except MALFORMED:
            vectors = []
        if len(vectors) != len(texts):
            raise CaseFailed(
                f"{model} did not give one embedding for each text", raw=reply.raw, explained=False
            )
        return vectors, reply

    async def forward(
        self, model: str, endpoint: Endpoint, body: Mapping[str, Any], headers: Mapping[str, str]
    ) -> Reply:
        """Send an app's own body. A stream comes back whole in `raw`, and `text` is then not filled in."""
        route = self._routes.get(model) or self._open(model)
        sent = {**body, "model": route.name}
        options = given if isinstance(given := body.get("stream_options"), dict) else {}
        add_usage = endpoint == "chat" and body.get("stream") and not options.get("include_usage")
        if add_usage:
            sent["stream_options"] = {**options, "include_usage": True}
        call = protocols.native(route.provider, endpoint, sent)
        call.headers = headers
        reply = await self._send(route, call)
        if add_usage:
            reply.raw = streams.without_usage(reply.raw)
        return reply

    @property
    def closed(self) -> Halt | None:
        """Why no more calls can be made, if that is so."""
        return self._budget.closed

    def stop(self, halt: Halt) -> None:
        """Calls that wait raise `halt` within a tenth of a second. Calls already sent finish."""
        self._budget.close(halt)

    def _open(self, model: str) -> Route:
        settings = self._providers.settings
        provider, _, name = model.partition("/")
        try:
            check_model(settings, model)
            wire, limiter = self._providers.link(provider)
        except ValueError as error:
            raise Halt("account" if name and provider in settings else "gone", str(error)) from None
        price = price_of(settings, model)
        lines = (route.line for route in self._routes.values() if route.limiter is limiter)
        line = next(lines, None) or Line(self._job, self._urgent, lambda: self._budget.closed)
        route = self._routes[model] = Route(
            model, name, settings[provider], price, self._budget, wire, limiter, line
        )
        return route

    async def _send(self, route: Route, call: Call) -> Reply:
        try:
            return await route.attempt(call)
        except Interference as error:
            first = error
        provider, least = route.provider, route.provider.backoff / 2
        return await persist(
            lambda: route.attempt(call, retry=True),
            first,
            backoff=lambda attempts: random.uniform(
                least, provider.backoff * min(2**attempts, _BACKOFF_GROWTH)
            ),
            spent=lambda attempts: attempts >= provider.attempts or route.is_down(),
            closed=lambda: self.closed,
        )
