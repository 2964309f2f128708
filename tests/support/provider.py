"""A simulated provider that can fail on demand, enforces limits and keeps its own books.

    with FakeProvider(lambda call: "Paris" if "France" in call.prompt else Status(500)) as fake:
        settings = ProviderSettings(**fake.settings())    # or: base_url = fake.url
        ...
        assert fake.calls["small"] == 3

`answer(call)` may be async. It gives text, an `Answer`, a list of tool calls, or a fault: `Status`, `Reset`,
`Hang`, `Drip`. For embeddings it may give a list of vectors; text gets bags of words. Every attribute can be
set while the provider runs.
"""

import asyncio
import contextlib
import inspect
import json
import threading
import time
import zlib
from collections import Counter, deque
from dataclasses import dataclass, field, replace

from aiohttp import web

from tests.support import provider_formats as formats
from tests.support.provider_formats import Answer

__all__ = ["Answer", "Call", "Drip", "FakeProvider", "Hang", "Reset", "Status"]


class Call(formats.Call):
    """`endpoint` is completions, messages, responses or embeddings."""

    @property
    def messages(self):
        if "messages" in self.body:
            return super().messages
        items = self.body["input"]
        items = [items] if isinstance(items, str) else items
        system = (
            [{"role": "system", "content": self.body["instructions"]}] if "instructions" in self.body else []
        )
        return system + [
            {"content": item.get("output"), **item}
            if isinstance(item, dict)
            else {"role": "user", "content": item}
            for item in items
        ]


@dataclass
class Status:
    """Any reply at all, unbilled. The body is bytes, text or a JSON value; by default an error object."""

    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Reset:
    """Drop the connection."""


@dataclass
class Hang:
    """Never answer."""


@dataclass
class Drip:
    """Send a byte now and then, for ever."""

    seconds: float = 0.05


class FakeProvider:
    def __init__(
        self,
        answer=lambda call: "ok",
        *,
        latency=0.0,
        usage=None,
        key=None,
        max_concurrency=None,
        requests_per_second=None,
        tokens_per_second=None,
        retry_after=None,
    ):
        self.answer = answer
        self.latency = latency  # seconds
        self.usage = usage  # (input, output) tokens of every answer; by default a quarter of the characters
        self.builds = {}  # model -> the name that replies report
        self.price = {"input": 1.0, "output": 2.0}  # dollars per million tokens, for every model
        self.key = key  # if set, any other gets a 401
        # Past these, a 429. The rates hold over any one second.
        self.max_concurrency = max_concurrency
        self.requests_per_second = requests_per_second
        self.tokens_per_second = tokens_per_second
        self.retry_after = retry_after  # the header on those 429s
        self.in_flight = 0
        self._window = deque()
        self._token_window = deque()
        self.clear()

    def clear(self):
        """Start the books afresh."""
        self.requests = []  # every `Call` that arrived
        self.timestamps = []  # when, by time.monotonic()
        self.calls = Counter()  # requests by model, failed ones too
        self.billed = Counter()  # answers by model
        self.bill = 0  # nanodollars
        self.tokens = 0
        self.rejected = 0  # by the limits above
        self.peak_in_flight = 0

    @property
    def total(self):
        return len(self.requests)

    @property
    def bill_usd(self):
        return self.bill / 1e9

    def settings(self, *models, **more):
        """A `[providers.NAME]` table with quick retries, and prices for `models` (small and judge)."""
        prices = {model: dict(self.price) for model in models or ("small", "judge")}
        return {"base_url": self.url, "backoff": 0.002, "prices": prices, **more}

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(30), "the simulated provider did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join(30)

    async def _run(self, ready):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**27)
        app.add_routes(self._routes())
        async with serve(app) as self.url:
            ready.set()
            await self._done.wait()

    def _routes(self):
        paths = ("chat/completions", "messages", "responses", "embeddings")
        free = ("messages/count_tokens", "responses/input_tokens", "moderations")
        return [web.post(f"/v1/{path}", self._handle) for path in (*paths, *free)]

    async def _read(self, request):
        return Call(request.path.rpartition("/")[2], json.loads(await request.read()), request.headers)

    async def _handle(self, request):
        call = await self._read(request)
        now = time.monotonic()
        self.requests.append(call)
        self.timestamps.append(now)
        self.calls[call.model] += 1
        if refusal := self._refuse(call, now):
            return await self._fail(request, refusal)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            given = self.answer(call)
            if inspect.isawaitable(given):
                given = await given
            if isinstance(given, Status | Reset | Hang | Drip):
                return await self._fail(request, given)
            # Billed before the wait: a client that hangs up pays all the same.
            response = self._respond(call, given)
            if self.latency:
                await asyncio.sleep(self.latency)
            return response
        finally:
            self.in_flight -= 1

    def _refuse(self, call, now):
        offered = [call.headers.get(name) for name in ("authorization", "x-api-key", "api-key")]
        if self.key and self.key not in offered and f"Bearer {self.key}" not in offered:
            return Status(401, {"error": {"message": f"Incorrect API key provided: {offered}"}})
        for window in (self._window, self._token_window):
            while window and window[0][0] <= now - 1:
                window.popleft()
        if (
            (self.max_concurrency and self.in_flight >= self.max_concurrency)
            or (self.requests_per_second and len(self._window) >= self.requests_per_second)
            or (self.tokens_per_second and sum(n for _, n in self._token_window) >= self.tokens_per_second)
        ):
            self.rejected += 1
            return Status(429, headers={"retry-after": str(self.retry_after)} if self.retry_after else {})
        self._window.append((now, 1))
        return None

    def _respond(self, call, given):
        if call.endpoint in formats.UNBILLED:
            return web.json_response(formats.UNBILLED[call.endpoint])
        vectors = None
        if call.endpoint == "embeddings":
            vectors = given if isinstance(given, list) else [_embed(m["content"]) for m in call.messages]
            given = Answer(usage=(self.usage[0] if self.usage else len(call.prompt) // 4 + 1, 0))
        elif not isinstance(given, Answer):
            given = Answer(None, given) if isinstance(given, list) else Answer(given)
        build = self.builds.get(call.model) if given.build is None else given.build
        answer = replace(given, usage=given.usage or self.usage, build=build).fill_in(call)
        self._charge(call, answer)
        document = formats.embeddings(answer, vectors) if vectors else formats.WRITERS[call.endpoint](answer)
        if call.body.get("stream"):
            return web.Response(body=formats.stream(call, document), content_type="text/event-stream")
        return web.Response(body=json.dumps(document).encode(), content_type="application/json")

    def _charge(self, call, answer):
        read, written = answer.usage
        price, cached = self.price, answer.cached_tokens
        micro = (read - cached) * price["input"] + cached * price.get("cached", price["input"])
        self.bill += round((micro + written * price["output"]) * 1000)
        self.billed[call.model] += 1
        self.tokens += read + written
        self._token_window.append((time.monotonic(), read + written))

    async def _fail(self, request, fault):
        if isinstance(fault, Status):
            body = {"error": {"message": f"simulated {fault.status}"}} if fault.body is None else fault.body
            body = body if isinstance(body, bytes | str) else json.dumps(body)
            headers = {"content-type": "application/json"} | {k.lower(): v for k, v in fault.headers.items()}
            return web.Response(status=fault.status, body=body, headers=headers)
        if isinstance(fault, Reset):
            request.transport.abort()
        if isinstance(fault, Drip):
            response = web.StreamResponse()
            await response.prepare(request)
            while request.transport and not request.transport.is_closing():
                await response.write(b" ")
                await asyncio.sleep(fault.seconds)
        return await asyncio.Future()  # cancelled when the connection closes


def _embed(text):
    vector = [0.0] * 64
    for word in str(text).lower().split() or [""]:
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


@contextlib.asynccontextmanager
async def serve(app):
    """Serve on a free loopback port, and give the base address, which ends in /v1."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
