"""How closely four worker processes keep a provider's limits: python -m tests.limits.measure [TRIAL ...]"""

import asyncio
import multiprocessing
import random
import sys
import time
from types import SimpleNamespace

from tests.support.calling import ask, caller_on, pool_of
from tests.support.provider import Answer, FakeProvider, Status
from tests.support.servers import Redis

WORKERS = 4
WARM_UP = 1.5
chance = random.Random(1)


def noisy(call):
    return Status(429) if chance.random() < 0.1 else "ok"


def uneven(call):
    return Answer("ok", usage=(20, chance.randint(20, 140)))


# Seconds, the provider, the settings, and the calls a second that it could answer.
TRIALS = {
    "concurrency": (10, {"max_concurrency": 32, "latency": 0.25}, {"max_concurrency": 32}, 128),
    "requests": (15, {"requests_per_second": 100}, {"requests_per_minute": 6000}, 100),
    "few-requests": (15, {"requests_per_second": 10}, {"requests_per_minute": 600}, 10),
    "tokens": (15, {"tokens_per_second": 10000, "usage": (20, 80)}, {"tokens_per_minute": 600000}, 100),
    "uneven-tokens": (15, {"tokens_per_second": 10000, "answer": uneven}, {"tokens_per_minute": 600000}, 100),
    "unknown": (45, {"requests_per_second": 100}, {}, 100),
    "unknown-low": (45, {"requests_per_second": 20}, {}, 20),
    "unknown-few": (90, {"requests_per_second": 2}, {"max_concurrency": 8}, 2),
    "unknown-retry-after": (45, {"requests_per_second": 100, "retry_after": 1}, {}, 100),
    "unknown-concurrency": (45, {"max_concurrency": 20, "latency": 0.2}, {}, 100),
    "noise": (30, {"answer": noisy, "latency": 0.5}, {}, 128),
    "unknown-noise": (45, {"answer": noisy, "requests_per_second": 100}, {}, 90),
}


def work(table, redis_url, ready):
    async def run():
        async with pool_of(SimpleNamespace(settings=lambda: table), redis_url=redis_url) as pool:
            caller = caller_on(pool)

            async def lane():
                while True:
                    await caller.chat("lab/small", ask())

            await asyncio.gather(*(lane() for _ in range(pool.concurrency_for(["lab/small"]))))

    ready.wait()
    asyncio.run(run())


def measure(name):
    seconds, provider, settings, capacity = TRIALS[name]
    processes = multiprocessing.get_context("spawn")
    ready = processes.Barrier(WORKERS + 1)
    with Redis() as redis, FakeProvider(**{"latency": 0.1} | provider) as fake:
        arguments = fake.settings(backoff=0.25, **settings), redis.url, ready
        workers = [processes.Process(target=work, args=arguments) for _ in range(WORKERS)]
        for worker in workers:
            worker.start()
        ready.wait()
        time.sleep(WARM_UP)
        began, before = time.monotonic(), fake.billed.total()
        time.sleep(seconds)
        used = (fake.billed.total() - before) / (time.monotonic() - began) / capacity
        for worker in workers:
            assert worker.is_alive()
            worker.kill()
            worker.join()
    print(f"{name}: {used:.1%} used, {fake.rejected} of {fake.total} rejected, peak {fake.peak_in_flight}")


if __name__ == "__main__":
    for trial in sys.argv[1:] or TRIALS:
        measure(trial)
