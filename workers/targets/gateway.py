"""Stands in for OpenAI and Anthropic, so that an app's own calls are metered and it holds no real key."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from aiohttp import web

from workers.errors import CaseFailed, Halt
from workers.providers.protocols import ANTHROPIC, PATHS, UNBILLED, Endpoint
from workers.providers.reply import MALFORMED, Reply, load
from workers.targets.base import TargetContext
from workers.targets.outputs import CallTotals
from workers.targets.steps import Steps

Vendor = Literal["openai", "anthropic"]

_ROUTES: dict[str, tuple[Vendor, Endpoint]] = {
    f"/{vendor}/{path}": (vendor, endpoint)
    for endpoint, path in PATHS.items()
    for vendor in get_args(Vendor)
    if (vendor == "anthropic") == (endpoint in ANTHROPIC)
}
_MODERATOR = "omni-moderation-latest"  # OpenAI's default
_MAX_REQUEST_BYTES = 32 * 2**20
_NOTICEABLE_WAIT = 0.1


@dataclass(slots=True, eq=False)
class Meter:
    """The calls that an app makes during one attempt at a draw."""

    started: Callable[[], bool]  # false while the app is still importing
    abort: Callable[[Exception], None]
    totals: CallTotals = field(default_factory=CallTotals)
    steps: Steps = field(default_factory=Steps)
    calls: dict[asyncio.Future[None], float] = field(default_factory=dict)  # in flight, and since when
    halt: Halt | None = None
    disturbed: bool = False  # the app gave up on a call that we had kept waiting
    _waits: list[tuple[float, float]] = field(default_factory=list)

    def begin(self) -> asyncio.Future[None]:
        call = asyncio.get_running_loop().create_future()
        self.calls[call] = time.monotonic()
        return call

    def end(self, call: asyncio.Future[None], latency: float) -> float:
        """Returns how long the call waited before the attempt that answered it."""
        call.set_result(None)
        began, sent = self.calls.pop(call), time.monotonic() - latency
        self._waits.append((began, sent))
        return sent - began

    def elapsed(self, since: float) -> float:
        """The app's own seconds: without waits for limits and retries, which a call in flight may be in."""
        now = time.monotonic()
        own, edge = 0.0, since
        for start, end in sorted(self._waits + [(began, now) for began in self.calls.values()]):
            own += max(0.0, start - edge)
            edge = max(edge, end)
        return own + now - edge


def gateway_env(url: str, key: str) -> dict[str, str]:
    return {
        "OPENAI_BASE_URL": f"{url}/openai/v1",
        "OPENAI_API_BASE": f"{url}/openai/v1",  # its older name, which frameworks still read
        "OPENAI_API_KEY": key,
        "ANTHROPIC_BASE_URL": f"{url}/anthropic",
        "ANTHROPIC_API_KEY": key,
        "OPENAI_AGENTS_DISABLE_TRACING": "1",  # its traces hold the content, and ignore the address
    }


class Gateway:
    def __init__(self, context: TargetContext) -> None:
        self.meters: dict[str, Meter] = {}  # by key: a key works only while it is here
        self.url = ""
        self.shared_key = ""  # what clients made before a fork hold. The caller's address completes it
        self.untraced = False  # a call came with that key, and from no fork's address
        self._context = context

    async def handle(self, request: web.Request) -> web.Response:
        key = request.headers.get("x-api-key") or request.headers.get("authorization", "").split(" ")[-1]
        if key and key == self.shared_key:
            self.untraced |= request.remote == "127.0.0.1"
            key = f"{key}-{request.remote}"
        if key not in self.meters:
            return _error(401, "this key works only while the app answers a case")
        path = request.path.replace("/v1/", "/", 1)  # clients differ on whether the base address holds it
        if request.method != "POST" or path not in _ROUTES:
            return _error(404, f"fairdraw's gateway serves POST to {', '.join(_ROUTES)}")
        vendor, endpoint = _ROUTES[path]
        meter = self.meters[key]
        try:
            body = load(await request.read())
            model = self._model(vendor, body.get("model", _MODERATOR if endpoint == "moderations" else None))
        except (*MALFORMED, ConnectionError):
            return _error(400, "the body must be a JSON object with a `model`")
        if self.meters.get(key) is not meter:
            return _error(401, "the case that this call belongs to is over")
        try:
            reply = await self._forward(request, meter, model, endpoint, body)
        except CaseFailed as failure:
            return _refusal(failure)
        except Halt as halt:
            # The app may catch our error and answer anyway, so the draw is ended over its head.
            meter.halt = meter.halt or halt
            meter.abort(halt)
            return _error(400, f"fairdraw stopped this case: {halt}")
        response = web.Response(body=reply.raw, headers={"content-type": reply.content_type})
        if not meter.totals.calls:  # made on import, where a connection left open would prevent forks
            response.force_close()
        return response

    def _model(self, vendor: Vendor, name: str) -> str:
        prefix, slash, _ = name.partition("/")
        if provider := self._context.access.gateway.get(vendor):
            return name if slash and prefix == provider else f"{provider}/{name}"
        return name if slash and prefix in self._context.providers.settings else f"{vendor}/{name}"

    async def _forward(
        self, request: web.Request, meter: Meter, model: str, endpoint: Endpoint, body: dict[str, Any]
    ) -> Reply:
        of_draw = meter.started() and endpoint not in UNBILLED
        step = meter.steps.begin(model, endpoint, body) if of_draw else None
        call, latency = meter.begin(), 0.0
        try:
            reply = await self._context.caller.forward(model, endpoint, body, request.headers)
            latency = reply.latency
        except CaseFailed as failure:
            if step:
                meter.steps.end(step, failure)
            raise
        finally:
            waited = meter.end(call, latency)
        if step:
            meter.totals.add(model, reply)
            meter.steps.end(step, reply)
        if waited > _NOTICEABLE_WAIT and (request.transport is None or meter not in self.meters.values()):
            meter.disturbed = True
        return reply


@asynccontextmanager
async def open_gateway(context: TargetContext) -> AsyncIterator[Gateway]:
    gateway = Gateway(context)
    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.router.add_route("*", "/{path:.*}", gateway.handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        gateway.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield gateway
    finally:
        await runner.cleanup()


def _refusal(failure: CaseFailed) -> web.Response:
    """The provider's own words, for an app that reacts to them, say by shortening its prompt."""
    if not failure.raw:
        return _error(400, str(failure))
    return web.Response(status=failure.status, body=failure.raw, content_type="application/json")


def _error(status: int, message: str) -> web.Response:
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    return web.json_response(error, status=status)
