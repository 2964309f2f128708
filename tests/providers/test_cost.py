import asyncio

import pytest

from tests.support.calling import ask, budget_of, calling
from tests.support.provider import Answer, Hang, Reset, Status
from workers.budget import Budget, Grant
from workers.errors import Halt
from workers.providers.protocols import worst_case
from workers.providers.settings import ProviderSettings

ANSWER = {"choices": [{"message": {"content": "ok"}}]}


def reservation(fake, request):
    return worst_case({"lab": ProviderSettings(**fake.settings())}, "lab/small", request)


async def spent(fake, answers, request=None, **settings):
    left, budget = iter(answers), budget_of()
    fake.answer = lambda call: next(left)
    async with calling(fake, budget, **settings) as caller:
        await caller.chat("lab/small", request or ask())
    return budget.spend.used


async def test_cached_tokens_are_charged_at_their_own_rate(fake, protocol):
    fake.price["cached"] = 0.1
    answer = Answer("ok", usage=(1000, 0), cached_tokens=900)
    assert await spent(fake, [answer], protocol=protocol) == 100 * 1000 + 900 * 100 == fake.bill


async def test_cache_writes_are_charged_at_their_own_rates(fake):
    fake.price |= {"cache_write": 1.25, "cache_write_1h": 2}
    usage = {"input_tokens": 10, "output_tokens": 0, "cache_creation_input_tokens": 100}
    usage |= {"cache_read_input_tokens": None, "cache_creation": {"ephemeral_1h_input_tokens": 40}}
    reply = Status(200, {"content": [], "usage": usage})
    assert await spent(fake, [reply], protocol="anthropic") == 10 * 1000 + 60 * 1250 + 40 * 2000


async def test_thinking_that_shows_only_in_the_total_is_charged(fake):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert await spent(fake, [Status(200, {**ANSWER, "usage": usage})]) == 10 * 1000 + 105 * 2000


@pytest.mark.parametrize("tokens", [None, 0, -5, "9", 1e99])
async def test_unknown_usage_holds_the_whole_of_a_suites_own_cap(fake, tokens):
    reply = Status(200, {**ANSWER, "usage": {"prompt_tokens": tokens, "completion_tokens": tokens}})
    capped = ask(params={"max_tokens": 5000})
    assert await spent(fake, [reply], capped) == reservation(fake, capped)


async def test_error_statuses_are_free_and_unknown_outcomes_are_not(fake):
    used = await spent(fake, [Status(500), Status(429), Reset(), Status(200), "ok"])
    assert used == 2 * reservation(fake, ask()) + fake.bill


async def test_a_cancelled_call_keeps_its_reservation(fake):
    fake.answer, budget = lambda call: Hang(), budget_of()
    async with calling(fake, budget) as caller:
        call = asyncio.create_task(caller.chat("lab/small", ask()))
        while not fake.total:
            await asyncio.sleep(0.01)
        call.cancel()
        await asyncio.wait([call])
    assert budget.spend.used == reservation(fake, ask())


async def test_fifty_calls_at_once_keep_to_a_budget_for_ten(fake):
    fake.price, fake.usage, fake.latency = {"input": 0, "output": 100}, (5, 100), 0.02
    faults = iter([Status(500)] * 7)
    fake.answer, budget = lambda call: next(faults, "ok"), budget_of(0.10)
    async with calling(fake, budget) as caller:
        calls = (
            caller.chat(model, ask(params={"max_tokens": 100})) for model in ["lab/small", "lab/judge"] * 25
        )
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert [result.cause for result in results if isinstance(result, Halt)] == ["budget"] * 40
    assert (fake.billed.total(), budget.spend.used, fake.bill) == (10, 100_000_000, 100_000_000)


async def test_a_reply_dearer_than_its_reservation_raises_the_later_ones(fake):
    fake.usage, budget = (10_000, 10_000), budget_of(0.10)
    async with calling(fake, budget) as caller:
        await caller.chat("lab/small", ask())
        await asyncio.gather(*(caller.chat("lab/small", ask()) for _ in range(20)), return_exceptions=True)
    assert fake.bill_usd == 0.09


async def test_a_spent_budget_stops_before_any_call(fake):
    async with calling(fake, budget_of(0)) as caller:
        with pytest.raises(Halt, match="spent") as caught:
            await caller.chat("lab/small", ask())
    assert (caught.value.cause, fake.total) == ("budget", 0)


async def test_a_worker_holds_little_more_than_its_calls_in_flight_could_cost():
    """All that it holds is lost to the job if it is killed."""

    async def grant(need, wish):
        return Grant(max(need, wish))

    budget, worst = Budget(grant), 1000
    for _ in range(64):
        await budget.reserve(worst)
    for _ in range(200):
        budget.settle(worst, 10)
        await budget.reserve(worst)
        assert 64 * worst <= budget.spend.granted - budget.spend.used <= 1.15 * 64 * worst
