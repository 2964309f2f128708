"""The rule's error rates, on many more calls than a real job could make in a test."""

import asyncio
import random
from contextlib import nullcontext

import pytest

from workers.outages import CallResult, OutageDetector


class Pool:
    halt, idle, aside = None, False, nullcontext


async def failures_kept(fails, cases, repeats, concurrency):
    """How many failures were kept, how many calls failed at first, and how many calls were made."""
    pool, seats, first, made = Pool(), asyncio.Semaphore(concurrency), {}, []
    detector = OutageDetector("the target", pool, [], None, patience=10)

    async def task(case, slot):
        held = [True]

        async def attempt():
            made.append(failed := fails(case, len(made)))
            first.setdefault((case, slot), failed)
            for _ in range(1 if failed else 5):  # refusals come back sooner than answers
                await asyncio.sleep(0)
            if held and held.pop():
                seats.release()
            return CallResult(failed, "refused" if failed else None)

        return await detector.call(str(case), attempt, False)

    tasks = []
    for slot in range(repeats):
        for case in range(cases):
            await seats.acquire()
            tasks.append(asyncio.create_task(task(case, slot)))
    pool.idle = True
    return sum(await asyncio.gather(*tasks)), sum(first.values()), len(made)


@pytest.mark.parametrize("rate", [0.02, 0.1, "some cases fail half the time"])
async def test_steady_failures_are_kept_and_cost_few_calls(rate):
    chance = random.Random(0)

    async def job():
        rates = [chance.choice([0, 0, 0, 0.5]) if isinstance(rate, str) else rate for _ in range(40)]
        return await failures_kept(lambda case, _: chance.random() < rates[case], 40, 5, 50)

    kept, failed, calls = map(sum, zip(*await asyncio.gather(*(job() for _ in range(40))), strict=True))
    draws = 40 * 200
    assert abs(failed - kept) / draws <= 0.003
    assert calls / draws <= 1.05


async def test_a_spell_in_which_half_the_calls_fail_is_discarded():
    def fails(case, call):
        return 200 <= call < 260 and call % 2 == 0

    assert (await failures_kept(fails, 100, 5, 16))[:2] == (0, 30)


async def test_a_lone_failure_in_an_outage_that_the_other_side_saw_is_discarded():
    pool, peers, down = Pool(), [], True
    peers += [OutageDetector("the target", pool, peers, None, patience=10) for _ in range(2)]

    async def call(detector, case, hit):
        async def attempt():
            return CallResult(down and hit, "refused" if down and hit else None)

        return await detector.call(str(case), attempt, False)

    calls = [call(peers[0], case, case == 7) for case in range(20)]
    calls += [call(peers[1], case, 5 <= case < 15) for case in range(20)]
    failed = asyncio.gather(*calls)
    await asyncio.sleep(0)
    pool.idle, down = True, False
    assert not any(await failed)
