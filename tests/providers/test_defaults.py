"""With no `max_tokens` and no prices, $10 is a hard cap that does not get in the way."""

import asyncio

import pytest

from tests.support.calling import ask, budget_of, caller_on, calling
from tests.support.provider import Answer, Reset, Status
from workers.errors import CaseFailed, Halt
from workers.providers.pool import Providers
from workers.providers.settings import ProviderSettings, resolve_providers

UNMETERED = {"choices": [{"message": {"content": "ok"}}]}


def cap_of(call):
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return next((call.body[name] for name in names if name in call.body), None)


def thinking(tokens, limit=None):
    """A model that needs so many tokens to answer, and refuses a cap above its limit."""

    def answer(call):
        cap = cap_of(call) or tokens
        if limit and cap > limit:
            return Status(400, {"error": {"message": f"max_tokens is too large: {cap}"}})
        return Answer("ok", usage=(9, tokens)) if cap >= tokens else Answer("", [], "length", usage=(9, cap))

    return answer


async def run(fake, model, calls, dollars=10, request=None, **settings):
    """The results of so many calls at once, and what was booked."""
    table = ProviderSettings(base_url=fake.url, api_key="sk-anything", backoff=0.002, **settings)
    budget = budget_of(dollars)
    providers = resolve_providers({model.partition("/")[0]: table}, {})
    async with Providers(providers, redis_url=None, concurrency=None) as pool:
        caller = caller_on(pool, budget)
        asked = (caller.chat(model, request or ask()) for _ in range(calls))
        return await asyncio.gather(*asked, return_exceptions=True), budget.spend


@pytest.mark.parametrize("model", ["openai/gpt-5.5", "anthropic/claude-opus-4-5", "lab/unknown"])
async def test_a_dear_model_runs_at_full_concurrency(fake, model):
    full = asyncio.Event()

    async def answer(call):
        if fake.in_flight == 64:
            full.set()
        if fake.total > 1:
            await asyncio.wait_for(full.wait(), 10)
        return "ok"

    fake.answer = answer
    await run(fake, model, 65, attempts=1)
    assert fake.peak_in_flight == 64


async def test_a_model_that_never_stops_writing_keeps_to_the_budget(fake, protocol):
    fake.price, fake.answer = {"input": 10, "output": 30}, thinking(10**6)
    results, spend = await run(fake, "lab/small", 100, protocol=protocol, prices={"small": fake.price})
    assert 5 < fake.bill_usd <= 10 and spend.cost == fake.bill
    assert "budget" in {result.cause for result in results if isinstance(result, Halt)}


async def test_an_answer_that_our_own_cap_cuts_off_is_asked_for_again(fake, protocol):
    fake.answer = thinking(20_000)
    async with calling(fake, protocol=protocol) as caller:
        assert [(await caller.chat("lab/small", ask())).text for _ in range(2)] == ["ok", "ok"]
        own = await caller.chat("lab/small", ask(params={"max_tokens": 200}))
    assert own.finish_reason == "length"
    assert list(map(cap_of, fake.requests)) == [4096, 16_384, 65_536, 65_536, 200]


async def test_an_apps_stream_is_capped_and_asked_for_again_too(fake):
    fake.answer = thinking(5000)
    async with calling(fake) as caller:
        assert (await caller.forward("lab/small", "chat", ask(stream=True), {})).finish_reason == "stop"
    assert list(map(cap_of, fake.requests)) == [4096, 16_384]


@pytest.mark.parametrize(
    ("needs", "limit", "finish", "billed"),
    [(100, 1500, "stop", 1), (6000, 8192, "stop", 2), (6000, 4096, "length", 1), (10**6, None, "length", 4)],
)
async def test_the_cap_finds_the_models_own_limit(fake, needs, limit, finish, billed):
    fake.answer = thinking(needs, limit)
    async with calling(fake) as caller:
        assert (await caller.chat("lab/small", ask())).finish_reason == finish
    assert fake.billed.total() == billed


@pytest.mark.parametrize("status", [413, 429])
@pytest.mark.parametrize(
    ("needs", "limit", "params", "answered"),
    [
        (100, 3000, {}, True),
        (100, 3000, {"max_tokens": 4000}, False),
        (100, 10, {}, False),
        (2500, 3000, {}, False),
        (5000, 6000, {}, False),
    ],
)
async def test_an_accounts_limit_on_one_request_is_never_scored(fake, status, needs, limit, params, answered):
    said = f"Request too large for model `small` on tokens per minute (TPM): Limit {limit}"
    refusal = Status(status, {"error": {"message": said, "code": "rate_limit_exceeded"}})
    fake.answer = lambda call: refusal if cap_of(call) > limit else thinking(needs)(call)
    async with calling(fake) as caller:
        if answered:
            assert (await caller.chat("lab/small", ask(params=params))).text == "ok"
        else:
            with pytest.raises(Halt, match="lower `max_tokens`"):
                await caller.chat("lab/small", ask(params=params))
    assert fake.total <= 5


async def test_a_server_that_takes_no_cap_fails_in_its_own_words(fake):
    fake.answer = thinking(5, limit=1)
    (failure,), _ = await run(fake, "lab/small", 1)
    assert isinstance(failure, CaseFailed) and "max_tokens" in str(failure)


async def test_the_cap_takes_the_name_that_openai_asks_for(fake):
    refusal = Status(
        400, {"error": {"message": "Unsupported parameter. Use 'max_completion_tokens' instead."}}
    )
    fake.answer = lambda call: refusal if "max_tokens" in call.body else "ok"
    replies, _ = await run(fake, "lab/small", 3, prices={"small": fake.price})
    assert ([reply.text for reply in replies], cap_of(fake.requests[-1])) == (["ok"] * 3, 4096)


async def test_a_free_model_gets_no_cap_and_needs_no_budget(fake):
    (reply,), spend = await run(fake, "ollama/phi", 1, dollars=0)
    assert (reply.cost, spend.estimated_calls, cap_of(fake.requests[0])) == (0, 0, None)


@pytest.mark.parametrize("deployment", ["prod", "gpt-4o-mini"])
async def test_a_deployment_is_priced_by_the_model_that_its_replies_name(fake, deployment):
    fake.price, fake.usage = {"input": 150, "output": 600}, (50, 4000)
    fake.builds = {deployment: "o1-pro-2025-03-19"}
    _, spend = await run(fake, f"azure/{deployment}", 64)
    assert 5 < fake.bill_usd <= 10
    assert (spend.cost, spend.estimated_calls) == (fake.bill, 0)


async def test_an_unknown_model_is_booked_at_the_fallback_price(fake):
    fake.usage = (100, 1000)
    results, spend = await run(fake, "lab/unknown", 100, dollars=1)
    assert spend.cost == fake.total * (100 * 5 + 1000 * 30) * 1000
    assert 0.8e9 < spend.cost <= 1e9 and spend.estimated_calls == fake.total
    assert results[0].cost is None  # no scorer may judge by a guess


async def test_a_proxy_that_reports_no_usage_is_costed_by_size(fake):
    fake.answer = lambda call: Status(200, UNMETERED)
    _, spend = await run(fake, "openai/gpt-4o", 400)
    assert fake.total == spend.estimated_calls == 400
    assert 0 < spend.cost < 0.1e9


async def test_a_lost_call_holds_its_worst_case_and_shows_its_likely_cost(fake):
    answers, budget = iter(["ok", Reset(), "ok"]), budget_of()
    fake.answer = lambda call: next(answers)
    async with calling(fake, budget) as caller:
        for _ in range(2):
            await caller.chat("lab/small", ask())
    assert (budget.spend.cost, budget.spend.estimated_calls) == (fake.bill * 1.5, 1)
    assert budget.spend.used > 4096 * 2000


@pytest.mark.parametrize("model", ["xai/small", "lab/x-ai/grok-4"])
async def test_reasoning_outside_the_cap_is_reserved_for(fake, model):
    fake.usage, fake.latency = (10, 3100), 0.01
    prices = {model.partition("/")[2]: fake.price}
    await run(fake, model, 64, dollars=0.1, request=ask(params={"max_tokens": 100}), prices=prices)
    assert 0 < fake.bill_usd <= 0.1


async def test_stored_history_is_reserved_for(fake):
    fake.usage = (60_000, 10)
    async with calling(fake, budget_of(0.2)) as caller:

        def follow(earlier):
            body = {"input": "hi", "max_output_tokens": 10, "previous_response_id": earlier}
            return caller.forward("lab/small", "responses", body, {})

        await follow(None)
        await asyncio.gather(*(follow("resp_simulated") for _ in range(20)), return_exceptions=True)
    assert fake.total == 3
    async with calling(fake, budget_of(0.2)) as caller:
        with pytest.raises(Halt, match="spent"):
            await follow("resp_of_unknown_length")


async def test_fast_mode_and_searches_are_billed(fake):
    usage = {"input_tokens": 1000, "output_tokens": 100, "speed": "fast", "service_tier": "standard"}
    usage["server_tool_use"] = {"web_search_requests": 2}
    fake.answer = lambda call: Status(200, {"content": [], "usage": usage})
    (reply,), _ = await run(fake, "anthropic/claude-opus-5-5", 1)
    assert reply.cost == 2 * (1000 * 4 + 100 * 20) * 1000 + 0.02e9


@pytest.mark.parametrize(
    "hit",
    [
        {"x-portkey-cache-status": "SEMANTIC HIT"},
        {"Helicone-Cache": "HIT"},
        {"cf-aig-cache-status": "HIT"},
        {"x-litellm-cache-key": "abc"},
    ],
)
async def test_a_replayed_reply_is_never_an_answer(fake, hit):
    fake.answer = lambda call: Status(200, UNMETERED, hit)
    (halt,), spend = await run(fake, "lab/small", 1)
    assert isinstance(halt, Halt) and "Turn its cache off" in str(halt) and spend.used == 0


async def test_a_proxy_is_asked_to_bypass_its_cache(fake):
    replay = Status(200, UNMETERED, {"x-litellm-cache-key": "abc"})
    fresh = Status(200, {"choices": [{"message": {"content": "new"}}]}, {"cf-aig-cache-status": "MISS"})
    fake.answer = lambda call: fresh if call.body.get("cache") == {"no-cache": True} else replay
    replies, _ = await run(fake, "lab/small", 3)
    assert [reply.text for reply in replies] == ["new"] * 3
    headers = fake.requests[0].headers
    assert headers["cache-control"] == "no-cache"
    assert headers["x-portkey-cache-force-refresh"] == headers["cf-aig-skip-cache"] == "true"
