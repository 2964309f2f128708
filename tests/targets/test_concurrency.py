"""With no `concurrency`, an app gets 16 to 64 draws at once, and none fails for that."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from workers.targets.concurrency import TimedOut


async def serve(bench, respond, cases, **options):
    """The draws, and each request's case and how many were in flight with it."""
    seen, in_flight = [], set()

    async def handle(request):
        in_flight.add(case := (await request.json())["n"])
        seen.append((case, len(in_flight)))
        try:
            await respond(case, in_flight)
        finally:
            in_flight.discard(case)
        return web.Response(text="ok")

    async with RawTestServer(handle) as server:
        url = str(server.make_url(""))
        bench.allow(http=[{"url": url}])
        async with bench.open({"http": {"url": url}, **options}) as app:
            return await app.all([{"n": n} for n in range(cases)]), seen


async def test_an_app_that_keeps_up_gets_64_at_once_and_no_more(bench):
    full = asyncio.Event()

    async def respond(case, in_flight):
        if len(in_flight) == 64:
            full.set()
        if case >= 40:
            await full.wait()

    _, seen = await serve(bench, respond, 200, timeout=20)
    assert max(together for _, together in seen) == 64


async def test_a_time_out_in_a_queue_of_more_than_16_is_drawn_again(bench):
    async def respond(_, in_flight):
        await asyncio.sleep(60 if len(in_flight) > 16 else 0.35)

    draws, seen = await serve(bench, respond, 24, timeout=1)
    assert ([drawn.output.text for drawn in draws], len(seen)) == (["ok"] * 24, 32)


async def test_a_hang_among_quick_answers_stays_an_error(bench):
    draws, seen = await serve(bench, lambda case, _: asyncio.sleep(60 * (case == 30)), 32, timeout=1.5)
    assert ([n for n, drawn in enumerate(draws) if isinstance(drawn, TimedOut)], len(seen)) == ([30], 32)
