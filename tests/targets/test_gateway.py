import asyncio

import aiohttp
import pytest

from tests.support.calling import budget_of
from tests.support.provider import Answer, Status
from workers.errors import Halt

OFFICIAL = """
    import anthropic, openai
    gpt, claude = openai.OpenAI(), anthropic.Anthropic()
    ask = {"model": "small", "max_tokens": 50, "messages": [{"role": "user", "content": "hi"}]}

    def gpt_stream():
        chunks = gpt.chat.completions.create(**ask, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    def claude_stream():
        with claude.messages.stream(**ask) as stream:
            return "".join(stream.text_stream)

    def responses_stream():
        events = gpt.responses.create(model="small", input="hi", stream=True)
        return "".join(event.delta for event in events if event.type == "response.output_text.delta")

    WAYS = [
        lambda: gpt.chat.completions.create(**ask).choices[0].message.content,
        gpt_stream,
        lambda: gpt.responses.create(model="small", input="hi").output_text,
        responses_stream,
        lambda: claude.messages.create(**ask).content[0].text,
        claude_stream,
        lambda: len(gpt.embeddings.create(model="small", input="hi").data),
    ]
    WAYS += [
        lambda: claude.messages.count_tokens(model="small", messages=ask["messages"]).input_tokens,
        lambda: gpt.responses.input_tokens.count(model="small", input="hi").input_tokens,
        lambda: gpt.moderations.create(input="hi").results[0].flagged,
        lambda: claude.post("/messages", body=ask, cast_to=object)["content"][0]["text"],  # as Vercel's SDK
    ]
    answer = lambda case: WAYS[case["way"]]()
"""
FORGIVING = """
    import http.client, json, os, time
    URL, KEY = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]

    def call(model="small", patience=None, path="/chat/completions"):
        link = http.client.HTTPConnection(URL.split("/")[2], timeout=patience)
        body = {"model": model, "max_tokens": 10, "messages": [{"role": "user", "content": "hi"}]}
        try:
            link.request("POST", "/openai/v1" + path, json.dumps(body), {"Authorization": "Bearer " + KEY})
            response = link.getresponse()
            reply = json.load(response)
            if response.status != 200:
                return [response.status, reply]
            return reply["choices"][0]["message"]["content"]
        except Exception:
            return "fallback"
        finally:
            link.close()

    answer = lambda case: eval(case.get("do", "call()"))
"""


async def test_an_output_whose_last_call_was_cut_off_says_so(bench):
    bench.fake.answer = lambda call: Answer("Hel", finish_reason="length")
    async with bench.python(FORGIVING) as app:
        assert (await app.draw()).output.finish_reason == "length"


async def test_the_official_clients_are_metered_streamed_or_not(bench):
    fake = bench.fake
    fake.key, fake.usage, fake.builds = "the-real-key", (100, 10), {"small": "small-0101"}
    fake.answer = lambda call: "Hello there"
    bench.provider = {"api_key": fake.key}
    async with bench.python(OFFICIAL) as app:
        draws = [await app.draw(way=way) for way in range(7)]
        others = [(await app.draw(way=way)).output for way in range(7, 11)]
    assert [output.text for output in others] == ["8", "8", "false", "Hello there"]
    assert [output.cost_usd for output in others] == [None, None, None, 0.00012]
    assert not any("max" in key for call in fake.requests[7:10] for key in call.body)
    assert [drawn.output.text for drawn in draws] == ["Hello there"] * 6 + ["1"]
    assert [drawn.output.cost_usd for drawn in draws] == [0.00012] * 6 + [0.0001]
    assert all(drawn.builds == {"lab/small": "small-0101"} for drawn in draws)
    assert (fake.total, bench.budget.spend.used) == (11, fake.bill)


async def test_each_draw_is_charged_its_own_calls(bench):
    bench.fake.usage, bench.fake.latency = (100, 10), 0.03
    async with bench.python(FORGIVING + "    call()", concurrency=3) as app:
        draws = await app.all([{"do": f"[call() for _ in range({n})]"} for n in range(7)])
    assert [drawn.output.input_tokens for drawn in draws] == [None, 100, 200, 300, 400, 500, 600]
    assert bench.budget.spend.used == bench.fake.bill > 21 * 120_000  # the calls on import are paid too


@pytest.mark.parametrize(
    ("fault", "cause"), [(Status(503), "outage"), (Status(401), "account"), (None, "budget")]
)
async def test_a_halt_ends_the_draw_though_the_app_has_a_fallback(bench, fault, cause):
    bench.provider = {"attempts": 2}
    bench.fake.answer = lambda call: fault
    bench.budget = budget_of(1 if fault else 0)
    async with bench.python(FORGIVING) as app:
        with pytest.raises(Halt) as caught:
            await app.draw()
    assert caught.value.cause == cause


async def test_a_halt_counts_even_after_the_app_has_answered(bench):
    async def late(call):
        await asyncio.sleep(0.9)
        return Status(401)

    bench.fake.answer = late
    async with bench.python(FORGIVING) as app:
        with pytest.raises(Halt, match="401"):
            await app.draw(do="call(patience=0.6)")


async def test_waits_for_retries_are_not_the_apps_time(bench):
    bench.fake.answer = lambda call: (
        Status(503, headers={"retry-after": "1"}) if bench.fake.total == 1 else "ok"
    )
    async with bench.python(FORGIVING, timeout=0.7) as app:
        assert await app.text() == "ok"
        bench.fake.latency = 0.1
        assert "did not answer" in await app.failure(do="[call() for _ in iter(int, 1)]")


async def test_a_fallback_for_a_call_that_was_held_up_is_drawn_again(bench):
    bench.fake.answer = lambda call: (
        Status(503, headers={"retry-after": "1"}) if bench.fake.total == 1 else "ok"
    )
    async with bench.python(FORGIVING) as app:
        assert await app.text(do="call(patience=0.6)") == "ok"


async def test_a_refusal_of_one_request_is_the_apps_to_handle(bench):
    bench.fake.answer = lambda call: Status(413, {"error": {"message": "prompt is too long"}})
    async with bench.python(FORGIVING) as app:
        assert await app.text() == '[413,{"error":{"message":"prompt is too long"}}]'
        assert (await app.text(do="call(path='/files')")).startswith("[404")
        assert (await app.text(do="call(model=None)")).startswith("[400")


async def test_a_key_is_useless_outside_its_draw(bench):
    async with bench.python(FORGIVING) as app, aiohttp.ClientSession() as session:
        url, key = (await app.text(do="URL + ' ' + KEY")).split()
        async with session.post(
            f"{url}/chat/completions", json={"model": "small"}, headers={"x-api-key": key}
        ) as reply:
            assert (reply.status, bench.fake.total) == (401, 0)


async def test_without_a_setting_the_models_name_picks_the_provider(bench):
    bench.allow(gateway={})
    bench.fake.answer = lambda call: Answer(call.model)
    async with bench.python(FORGIVING) as app:
        assert await app.text(do="call('lab/small')") == "small"
        with pytest.raises(Halt, match="'openai/meta/llama'"):
            await app.draw(do="call('meta/llama')")
