"""One job's model calls on one worker: a suite's, a judge's, or an app's own."""

from collections.abc import Mapping, Sequence
from typing import Any

from workers.budget import Budget
from workers.errors import CaseFailed, Halt
from workers.limits.limiter import JobCalls
from workers.providers import openai_chat, protocols
from workers.providers.pool import Providers
from workers.providers.protocols import Endpoint, ModelRequest
from workers.providers.reply import MALFORMED, Reply, load
from workers.providers.route import ModelRoute
from workers.providers.settings import check_model


class ModelClient:
    """Every method raises `CaseFailed` or `Halt` when it has no answer."""

    def __init__(self, providers: Providers, budget: Budget, *, job: str, urgent: bool) -> None:
        self._providers = providers
        self._budget = budget
        self._job = job
        self._urgent = urgent
        self._routes: dict[str, ModelRoute] = {}

    async def chat(self, model: str, request: Mapping[str, Any]) -> Reply:
        """Ask with `messages` in OpenAI's style, and optional `params`, `tools` and `schema`."""
        route = self._routes.get(model) or self._open(model)
        reply = await route.chat(request)
        if reply.finish_reason in openai_chat.WITHHELD:
            raise CaseFailed(f"{model} withheld its output: {reply.finish_reason}", raw=reply.raw)
        return reply

    async def embed(self, model: str, texts: Sequence[str]) -> tuple[list[list[float]], Reply]:
        reply = await self.forward(model, "embeddings", {"input": list(texts)}, {})
        try:
            vectors = openai_chat.vectors(load(reply.raw))
        except MALFORMED:
            vectors = []
        if len(vectors) != len(texts):
            raise CaseFailed(f"{model} did not give one embedding for each text", raw=reply.raw)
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
        reply = await route.ask(ModelRequest(endpoint, sent, headers))
        if add_usage:
            reply.raw = protocols.without_usage(reply.raw)
        return reply

    @property
    def closed(self) -> Halt | None:
        """Why no more calls can be made, if that is so."""
        return self._budget.closed

    def stop(self, halt: Halt) -> None:
        """Calls that wait raise `halt` within a tenth of a second. Calls already sent finish."""
        self._budget.close(halt)

    def _open(self, model: str) -> ModelRoute:
        settings = self._providers.settings
        provider, _, name = model.partition("/")
        try:
            check_model(settings, model)
            connection = self._providers.connection(provider)
        except ValueError as error:
            raise Halt("account" if name and provider in settings else "gone", str(error)) from None
        calls = (route.job_calls for route in self._routes.values() if route.connection is connection)
        job_calls = next(calls, None) or JobCalls(self._job, self._urgent, lambda: self._budget.closed)
        route = self._routes[model] = ModelRoute(model, settings, self._budget, connection, job_calls)
        return route
