"""The limits over real HTTP, and through a real Redis."""

import asyncio
import contextlib
import time

import pytest
from redis.asyncio import Redis

from tests.support.calling import ask, budget_of, caller_on, pool_of
from tests.support.provider import FakeProvider, Status
from workers.errors import Halt
from workers.limits.redis_store import BOARD
from workers.providers.pool import Providers
from workers.providers.settings import ProviderSettings


@contextlib.asynccontextmanager
async def workers(count, fake, redis_url, **settings):
    async with contextlib.AsyncExitStack() as stack:
        pools = [pool_of(fake, redis_url=redis_url, **settings) for _ in range(count)]
        yield [caller_on(await stack.enter_async_context(pool)) for pool in pools]


def burst(callers, each):
    return asyncio.gather(*(caller.chat("lab/small", ask()) for caller in callers for _ in range(each)))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def test_concurrency_holds_across_workers(redis_url):
    with FakeProvider(latency=0.05) as fake:
        async with workers(3, fake, redis_url, max_concurrency=5) as callers:
            await burst(callers, 25)
    assert (fake.total, fake.peak_in_flight) == (75, 5)


async def test_a_rate_holds_across_workers(redis_url):
    with FakeProvider() as fake:
        async with workers(3, fake, redis_url, requests_per_minute=3000) as callers:
            began = time.monotonic()
            await burst(callers, 20)
    assert all(at - began >= (n - 1) / 50 for n, at in enumerate(fake.timestamps))


async def test_retry_after_pauses_every_worker(redis_url):
    with FakeProvider(lambda call: Status(429, headers={"Retry-After": "2"})) as fake:
        async with workers(2, fake, redis_url) as (first, second), Redis.from_url(redis_url) as redis:
            rejected = asyncio.create_task(first.chat("lab/small", ask()))
            while not any(b'"rejected":1' in note for note in await redis.hvals(BOARD.format("lab"))):
                await asyncio.sleep(0.01)
            fake.answer = lambda call: "ok"
            await asyncio.gather(second.chat("lab/small", ask()), rejected)
    assert fake.total == 3
    assert fake.timestamps[1] - fake.timestamps[0] >= 1.95


@pytest.mark.parametrize("rate", [None, 60_000])
async def test_workers_keep_the_limit_through_a_flush_and_a_restart(redis_server, rate):
    with FakeProvider(latency=0.03) as fake:
        async with workers(2, fake, redis_server.url, max_concurrency=4, requests_per_minute=rate) as callers:
            calls = burst(callers, 60)
            await until(lambda: fake.total > 15)
            async with Redis.from_url(redis_server.url) as redis:
                await redis.flushall()
            await until(lambda: fake.total > 40)
            redis_server.stop()
            await asyncio.sleep(0.2)
            await asyncio.to_thread(redis_server.start)
            await calls
    assert (fake.total, fake.peak_in_flight) == (120, 4)


async def test_a_worker_that_leaves_gives_its_slots_back(redis_url):
    with FakeProvider() as fake:
        async with workers(1, fake, redis_url) as callers:
            await burst(callers, 1)
    async with Redis.from_url(redis_url) as redis:
        (note,) = await redis.hvals(BOARD.format("lab"))
    assert b'"claim":0,' in note


async def test_a_worker_caps_its_calls_over_all_providers():
    with FakeProvider(latency=0.03) as fake:
        settings = dict.fromkeys("ab", ProviderSettings(**fake.settings()))
        async with Providers(settings, redis_url=None, concurrency=3) as pool:
            caller = caller_on(pool)
            await asyncio.gather(*(caller.chat(f"{name}/small", ask()) for name in "ab" * 12))
            assert pool.concurrency_for(["a/small", "b/small"]) == 3
    assert fake.peak_in_flight == 3


async def test_a_stop_ends_the_waits_and_lets_sent_calls_finish():
    budget = budget_of()
    with FakeProvider(latency=0.3) as fake:
        async with pool_of(fake, requests_per_minute=0.1) as pool:
            caller = caller_on(pool, budget)
            calls = [asyncio.create_task(caller.chat("lab/small", ask())) for _ in range(5)]
            await until(lambda: fake.total)
            caller.stop(Halt("stopped", "cancelled"))
            sent, *waiting = await asyncio.gather(*calls, return_exceptions=True)
    assert sent.text == "ok"
    assert [halt.cause for halt in waiting] == ["stopped"] * 4
    assert (fake.total, budget.spend.used) == (1, fake.bill)


async def test_cancelled_calls_leave_no_slot_taken():
    with FakeProvider(latency=0.01) as fake:
        async with pool_of(fake, max_concurrency=2) as pool:
            caller = caller_on(pool)
            for pause in range(12):
                calls = burst([caller], 6)
                await asyncio.sleep(pause / 400)
                calls.cancel()
                await asyncio.wait([calls])
                calls.exception()
            await until(lambda: not fake.in_flight)
            fake.latency = 0.1
            fake.clear()
            await burst([caller], 4)
    assert fake.peak_in_flight >= 2
