import json
from base64 import b64encode

import orjson
import pytest

from tests.support.calling import ask, budget_of, calling
from tests.support.provider import Answer, Status
from workers.errors import CaseFailed

TOOL = {"name": "weather", "description": "Today's", "parameters": {"type": "object"}}
USE = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
TALK = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": None, "tool_calls": [USE]},
        {"role": "tool", "tool_call_id": "c1", "content": "wet"},
    ],
    "tools": [TOOL],
    "schema": {"type": "object"},
}


async def chat(fake, request=None, **settings):
    async with calling(fake, **settings) as caller:
        return await caller.chat("lab/small", request or ask())


def choice(**message):
    return Status(200, {"choices": [{"message": message, "finish_reason": "stop"}]})


async def test_a_reply_has_text_usage_cost_and_build(fake, protocol):
    fake.usage, fake.builds, fake.key = (10, 20), {"small": "small-0613"}, "sk-secret"
    reply = await chat(fake, protocol=protocol, api_key="sk-secret")
    assert (reply.text, reply.finish_reason, reply.build) == ("ok", "stop", "small-0613")
    assert (reply.input_tokens, reply.output_tokens, reply.cost) == (10, 20, 50_000)
    assert json.loads(reply.raw)["model"] == "small-0613"


async def test_builds_can_go_untracked(fake):
    assert (await chat(fake, track_builds=False)).build == ""


async def test_only_what_the_user_set_and_a_cap_are_sent(fake):
    await chat(fake)
    await chat(fake, ask(params={"temperature": 0}))
    plain = {"model": "small", **ask()}
    capped = plain | {"max_tokens": 4096}
    assert [call.body for call in fake.requests] == [capped, {**capped, "temperature": 0}]


@pytest.mark.parametrize("given", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "max_tokens"),
        ({"output_cap": "max_completion_tokens"}, "max_completion_tokens"),
        ({"protocol": "anthropic"}, "max_tokens"),
        ({"protocol": "responses"}, "max_output_tokens"),
    ],
)
async def test_the_caps_name_follows_the_provider(fake, given, settings, name):
    await chat(fake, ask(params={given: 7}), **settings)
    assert {key: value for key, value in fake.requests[0].body.items() if "max" in key} == {name: 7}


async def test_params_cannot_change_what_is_asked_or_billed(fake, protocol):
    params = {"model": "dear", "messages": [], "input": "x", "stream": True, "n": 50}
    await chat(fake, ask(params=params), protocol=protocol)
    (call,) = fake.requests
    assert (call.model, call.prompt) == ("small", "hi")
    assert not {"n", "stream"} & call.body.keys()


async def test_a_conversation_with_tools_in_chat_completions(fake):
    await chat(fake, TALK)
    assert fake.requests[0].body == {
        "max_tokens": 4096,
        "model": "small",
        "messages": TALK["messages"],
        "tools": [{"type": "function", "function": TOOL}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": TALK["schema"]},
        },
    }


async def test_a_conversation_with_tools_in_messages(fake):
    await chat(fake, {**TALK, "params": {"stop": "END"}}, protocol="anthropic", api_key="sk-secret")
    (call,) = fake.requests
    use = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}
    assert call.body == {
        "model": "small",
        "max_tokens": 4096,
        "stop_sequences": ["END"],
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": "Rain?"},
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "wet"}]},
        ],
        "tools": [{"name": "weather", "description": "Today's", "input_schema": {"type": "object"}}],
        "output_config": {"format": {"type": "json_schema", "schema": TALK["schema"]}},
    }
    assert (call.headers["x-api-key"], call.headers["anthropic-version"]) == ("sk-secret", "2023-06-01")


async def test_a_conversation_with_tools_in_responses(fake):
    await chat(fake, TALK, protocol="responses")
    assert fake.requests[0].body == {
        "max_output_tokens": 4096,
        "model": "small",
        "store": False,
        "input": [
            *TALK["messages"][:2],
            {"type": "function_call", "call_id": "c1", **USE["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "wet"},
        ],
        "tools": [{"type": "function", "strict": False, **TOOL}],
        "text": {
            "format": {"type": "json_schema", "name": "output", "schema": TALK["schema"], "strict": False}
        },
    }


async def test_images_are_translated(fake):
    request = ask([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    await chat(fake, request, protocol="anthropic")
    await chat(fake, request, protocol="responses")
    assert [call.messages[0]["content"] for call in fake.requests] == [
        [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}],
        [{"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}],
    ]


async def test_a_pdf_is_translated_and_reserved_by_its_pages(fake):
    data = b64encode(b"%PDF-1.4 /Type /Pages /Type /Page /Type/Page " + bytes(10**6)).decode()
    file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    for protocol in ("openai", "anthropic", "responses"):
        async with calling(fake, budget_of(0.12), protocol=protocol) as caller:  # 100,000 tokens, and a cap
            await caller.chat("lab/small", ask([{"type": "file", "file": file}]))
    assert [call.messages[0]["content"] for call in fake.requests] == [
        [{"type": "file", "file": file}],
        [{"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}],
        [{"type": "input_file", **file}],
    ]


async def test_tool_calls_are_read(fake, protocol):
    calls = [{"name": "weather", "arguments": {"city": "Oslo"}}]
    fake.answer = lambda call: calls
    reply = await chat(fake, protocol=protocol)
    assert (reply.text, reply.tool_calls, reply.finish_reason) == ("", calls, "tool_calls")


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[" * 300 + "]" * 300], ids=["cut off", "too deep"])
async def test_unusable_tool_arguments_stay_text(fake, arguments):
    fake.answer = lambda call: choice(tool_calls=[{"function": {"name": "f", "arguments": arguments}}])
    assert (await chat(fake)).tool_calls == [{"name": "f", "arguments": arguments}]


async def test_lone_surrogates_and_nul_become_storable_text(fake, protocol):
    fake.answer = lambda call: Answer("a\ud800b\x00\U0001f600", [{"name": "f", "arguments": {"k": "\udfff"}}])
    reply = await chat(fake, protocol=protocol)
    assert reply.text == "a\ufffdb\x00\U0001f600"
    assert orjson.loads(orjson.dumps(reply.tool_calls))[0]["arguments"] == {"k": "\ufffd"}


async def test_null_content_at_the_cap_is_a_charged_answer(fake, protocol):
    fake.answer = lambda call: Answer(None, finish_reason="length", usage=(10, 300))
    reply = await chat(fake, protocol=protocol)
    assert (reply.text, reply.finish_reason, reply.cost, fake.total) == ("", "length", 610_000, 1)


async def test_a_refusal_is_an_answer(fake):
    fake.answer = lambda call: choice(content=None, refusal="I cannot.")
    reply = await chat(fake)
    assert (reply.text, reply.refusal) == ("I cannot.", True)


async def test_thinking_blocks_are_not_the_text(fake):
    blocks = [{"type": "thinking", "thinking": "Paris"}, {"type": "text", "text": "Lyon"}]
    fake.answer = lambda call: Status(200, {"content": blocks, "stop_reason": "end_turn"})
    assert (await chat(fake, protocol="anthropic")).text == "Lyon"


async def test_a_request_that_is_not_json_fails_its_case_unsent(fake):
    with pytest.raises(CaseFailed, match="cannot be written as JSON"):
        await chat(fake, ask("\ud800"))
    assert fake.total == 0


async def test_embeddings_come_in_the_order_of_the_texts(fake):
    rows = [{"index": 1, "embedding": [0, 1]}, {"index": 0, "embedding": [1, 0]}]
    fake.answer = lambda call: Status(200, {"data": rows, "usage": {"prompt_tokens": 9}})
    async with calling(fake) as caller:
        vectors, reply = await caller.embed("lab/small", ["a", "b"])
        with pytest.raises(CaseFailed, match="one embedding for each text"):
            await caller.embed("lab/small", ["a", "b", "c"])
    assert (vectors, reply.cost) == ([[1, 0], [0, 1]], 9000)
    assert fake.requests[0].body == {"model": "small", "input": ["a", "b"]}


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (
            400,
            "Function tools with reasoning_effort are not supported. Please use /v1/responses instead.",
        ),
        (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
    ],
)
async def test_a_request_goes_to_responses_where_chat_completions_says_so(fake, status, said):
    refusal = Status(status, {"error": {"message": said}})
    fake.answer = lambda call: refusal if call.endpoint == "completions" and "tools" in call.body else "ok"
    params = {
        "reasoning_effort": "high",
        "verbosity": "low",
        "seed": 1,
        "max_tokens": 900,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_object"},
    }
    async with calling(fake) as caller:
        for request in (ask(tools=[TOOL], params=params), ask(tools=[TOOL], params=params), ask()):
            assert (await caller.chat("lab/small", request)).text == "ok"
    assert [call.endpoint for call in fake.requests] == [
        "completions",
        "responses",
        "responses",
        "completions",
    ]
    assert fake.requests[1].body == {
        "model": "small",
        "input": ask()["messages"],
        "store": False,
        "max_output_tokens": 900,
        "reasoning": {"effort": "high"},
        "text": {"verbosity": "low", "format": {"type": "json_object"}},
        "tool_choice": {"type": "function", "name": "weather"},
        "tools": [{"type": "function", "strict": False, **TOOL}],
    }


def said(text, phase):
    return {
        "type": "message",
        "role": "assistant",
        "phase": phase,
        "content": [{"type": "output_text", "text": text}],
    }


async def test_commentary_is_not_the_answer(fake):
    fake.answer = lambda call: Status(
        200, {"output": [said("Hmm.", "commentary"), said("Oslo", "final_answer")]}
    )
    assert (await chat(fake, protocol="responses")).text == "Oslo"


async def test_a_turn_goes_back_with_its_signatures_and_ids(fake, protocol):
    signed = {
        "role": "assistant",
        "content": None,
        "tool_calls": [USE | {"extra_content": {"google": "sig"}}],
    }
    blocks = [
        {"type": "thinking", "thinking": "Look it up", "signature": "sig"},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": {}},
    ]
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sig"},
        said("Looking.", "commentary"),
        {"type": "function_call", "id": "fc_1", "call_id": "c1", **USE["function"]},
    ]
    document, history = {
        "openai": ({"choices": [{"message": signed | {"annotations": []}}]}, [signed]),
        "anthropic": ({"content": blocks}, [{"role": "assistant", "content": blocks}]),
        "responses": ({"output": items}, items),
    }[protocol]
    fake.answer = lambda call: Status(200, document)
    reply = await chat(fake, protocol=protocol)
    await chat(fake, {"messages": [reply.message]}, protocol=protocol)
    body = fake.requests[1].body
    assert (body.get("messages") or body["input"], reply.call_ids) == (history, ["c1"])
