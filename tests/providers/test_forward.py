import json

import aiohttp
import pytest

from tests.support.calling import ask, budget_of, calling
from tests.support.provider import Status
from workers.errors import CaseFailed, Halt

BODIES = {
    "chat": ("chat/completions", ask()),
    "messages": ("messages", ask(max_tokens=50)),
    "responses": ("responses", {"input": "hi"}),
}
EVENTS = {"content-type": "text/event-stream"}


async def direct(fake, path, body):
    async with aiohttp.request("POST", f"{fake.url}/{path}", json=body) as response:
        return await response.read()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("endpoint", BODIES)
async def test_an_app_gets_the_providers_own_bytes_and_is_metered(fake, endpoint, stream):
    path, body = BODIES[endpoint]
    body, fake.usage = {**body, "model": "small", "stream": stream}, (30, 40)
    async with calling(fake) as caller:
        reply = await caller.forward("lab/small", endpoint, body, {})
    assert (reply.cost, reply.build) == (110_000, "small")
    assert reply.content_type == ("text/event-stream" if stream else "application/json")
    assert reply.raw == await direct(fake, path, body)


async def test_an_app_that_asks_for_usage_in_its_stream_gets_it(fake):
    async with calling(fake) as caller:
        body = ask(stream=True, stream_options={"include_usage": True})
        assert b"prompt_tokens" in (await caller.forward("lab/small", "chat", body, {})).raw


@pytest.mark.parametrize("ending", [b"", b'data: {"type": "error", "error": {"message": "overloaded"}}\n\n'])
@pytest.mark.parametrize("endpoint", BODIES)
async def test_a_stream_that_breaks_off_is_retried(fake, endpoint, ending):
    path, body = BODIES[endpoint]
    body = {**body, "model": "small", "stream": True}
    whole = await direct(fake, path, body)
    broken = iter([Status(200, whole.partition(b"\n\n")[0] + b"\n\n" + ending, EVENTS)])
    fake.answer = lambda call: next(broken, "ok")
    async with calling(fake) as caller:
        assert (await caller.forward("lab/small", endpoint, body, {})).raw == whole
    assert fake.total == 3


async def test_a_quota_error_inside_a_stream_stops_the_job(fake):
    event = json.dumps({"error": {"message": "none left", "code": "insufficient_quota"}})
    fake.answer = lambda call: Status(200, f"data: {event}\n\n", EVENTS)
    async with calling(fake) as caller:
        with pytest.raises(Halt, match="none left") as caught:
            await caller.forward("lab/small", "chat", ask(stream=True), {})
    assert caught.value.cause == "account"


async def test_an_app_chooses_neither_key_nor_account(fake):
    headers = {"X-Api-Key": "mine", "OpenAI-Project": "other", "Anthropic-Version": "2026-10-21"}
    async with calling(fake, api_key="sk-real") as caller:
        await caller.forward("lab/small", "messages", ask(model="dear"), headers)
    (call,) = fake.requests
    assert (call.model, call.headers.getall("x-api-key")) == ("small", ["sk-real"])
    assert (call.headers.getall("anthropic-version"), "openai-project" in call.headers) == (
        ["2026-10-21"],
        False,
    )


async def test_an_app_never_sees_a_key_that_a_reply_echoes(fake):
    fake.answer = lambda call: f"You sent {call.headers['authorization']}"
    async with calling(fake, api_key="sk-echoed-0123") as caller:
        reply = await caller.forward("lab/small", "chat", ask(), {})
    assert (reply.text, b"sk-echoed" in reply.raw) == ("You sent Bearer [secret]", False)


async def test_another_protocols_name_for_the_cap_is_no_cap(fake):
    async with calling(fake) as caller:
        await caller.forward("lab/small", "chat", ask(max_output_tokens=1), {})
    assert fake.requests[0].body["max_tokens"] == 4096


async def test_each_of_an_apps_n_answers_is_reserved_for(fake):
    async with calling(fake, budget_of(0.01)) as caller:
        await caller.forward("lab/small", "chat", ask(max_tokens=1000), {})
        with pytest.raises(Halt, match="spent"):
            await caller.forward("lab/small", "chat", ask(max_tokens=1000, n=5), {})


async def test_counting_tokens_needs_no_budget_and_a_server_may_lack_it(fake):
    async with calling(fake, budget_of(0)) as caller:
        assert b"8" in (await caller.forward("lab/small", "count_tokens", ask(), {})).raw
        fake.answer = lambda call: Status(404)
        with pytest.raises(CaseFailed) as caught:
            await caller.forward("lab/small", "count_tokens", ask(), {})
    assert caught.value.status == 404
