import json
from pathlib import Path

import pytest

from tests.scorers.checks import value
from tests.support.provider import Answer, Status
from workers.errors import CaseFailed
from workers.redaction import register
from workers.targets import steps

# What each framework sent for one run of an agent with two tools, word for word.
RECORDED = [
    json.loads(line) for line in Path(__file__).with_name("framework_requests.jsonl").read_text().splitlines()
]
REPLAY = """
    import json, os, urllib.request
    PATHS = {"completions": "/chat/completions", "messages": "/v1/messages"}

    def answer(case):
        endpoint = case.get("endpoint", "completions")
        base = os.environ["ANTHROPIC_BASE_URL" if endpoint == "messages" else "OPENAI_BASE_URL"]
        url, key = base + PATHS.get(endpoint, "/" + endpoint), {"x-api-key": os.environ["OPENAI_API_KEY"]}
        for body in case["bodies"]:
            data = json.dumps({"model": "small", **body}).encode()
            urllib.request.urlopen(urllib.request.Request(url, data, key))
        return case.get("returns", "done")
"""
ORDER = {"order": "A17"}


def call_of(name):
    return {"id": f"call_{name}", "name": name, "arguments": ORDER}


def orders(call):
    said = json.dumps(call.body.get("messages") or call.body["input"])
    if "cancelled" not in said:
        return [call_of("cancel_order" if "packed" in said else "find_order")]
    return [call_of("final_result")] if "final_result" in json.dumps(call.body) else "It is done."


def chat(*texts, **more):
    roles = ["user", "assistant"] * len(texts)
    return {
        "messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)],
        **more,
    }


async def test_the_frameworks_calls_become_steps_and_are_scored(bench):
    bench.fake.answer = orders
    async with bench.python(REPLAY, concurrency=1) as app:
        for run in RECORDED:
            output = (await app.draw(**run)).output
            first, found, second, cancelled, last, *_ = output.steps
            assert [(each["role"], each["content"][:10]) for each in first["messages"]] == [
                ("system", "You handle"),
                ("user", "Cancel A17"),
            ], run["from"]
            assert found == {
                "type": "tool",
                "name": "find_order",
                "arguments": ORDER,
                "result": "A17 is packed",
            }
            assert (second["messages"], last["messages"], cancelled["name"]) == ([], [], "cancel_order")
            assert last["reply"] == ("" if "typed" in run["from"] else "It is done.")
            assert "cancelled" in output.tool_calls[1]["result"]
            assert sum(step.get("cost_usd", 0) for step in output.steps) == pytest.approx(output.cost_usd)
            expected = ["find_order", {"name": "cancel_order", "arguments": ORDER}]
            assert value(output, "tool_calls", value=expected, ordered=True, extra_calls=False) == 1
            assert value(output, "tool_exists", value=["find_order", "cancel_order"]) == 1
            assert value(output, "tool_exists", value=["find_order"]) == 0
    assert len(RECORDED) == 20


async def test_what_an_app_reports_comes_first_in_any_frameworks_form(bench):
    bench.fake.answer = orders
    reported = [
        {"name": "a", "args": ORDER, "id": "1", "type": "tool_call"},
        {"tool_name": "b", "args": '{"n": 1}'},
    ]
    async with bench.python(REPLAY) as app:
        own = await app.draw(bodies=[chat("hi")], returns={"text": "x", "tool_calls": reported})
        none = await app.draw(bodies=[chat("hi")], returns={"text": "x", "tool_calls": []})
    assert own.output.tool_calls == [{"name": "a", "arguments": ORDER}, {"name": "b", "arguments": {"n": 1}}]
    assert none.output.tool_calls == [{"name": "find_order", "arguments": ORDER}]


async def test_a_stream_in_small_pieces_is_joined(bench):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "find", "arguments": ""}},
        {"index": 1, "id": "b", "function": {"name": "ship", "arguments": '{"n"'}},
        {"index": 0, "function": {"arguments": '{"order":'}},
        {"index": 0, "function": {"arguments": ' "A17"}'}},
        {"index": 1, "function": {"arguments": ": 1}"}},
        {"index": 0, "id": "", "function": {"name": "wait", "arguments": "{}"}},  # as Gemini does
    ]
    choices = [{"delta": {"tool_calls": [piece]}} for piece in pieces] + [{"finish_reason": "tool_calls"}]
    stream = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    bench.fake.answer = lambda call: Status(200, stream, {"content-type": "text/event-stream"})
    async with bench.python(REPLAY) as app:
        calls = (await app.draw(bodies=[chat("hi", stream=True)])).output.tool_calls
    assert [tuple(call.values()) for call in calls] == [("find", ORDER), ("ship", {"n": 1}), ("wait", {})]


async def test_a_step_holds_what_is_new_without_secrets_or_pictures(bench):
    register("hunter2-very-secret")
    picture = [
        {"type": "text", "text": "look"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    at_the_cut = "x" * 19_990 + "hunter2-very-secret" + "y" * 100
    bodies = [chat("yes"), chat("yes", "ok", "yes"), chat(picture), chat(at_the_cut)]
    async with bench.python(REPLAY) as app:
        found = (await app.draw(bodies=bodies)).output.steps
    assert [[each["content"][-24:] for each in step["messages"]] for step in found] == [
        ["yes"],
        ["yes"],
        ["look\n[image_url]"],
        ["xxxxxxx[secret]yy… [cut]"],
    ]


async def test_steps_are_capped_and_scores_are_not(bench):
    many = [{"name": f"tool{n}", "arguments": {"text": "x" * 3000}} for n in range(300)]
    bench.fake.answer = lambda call: Answer("", many)
    async with bench.python(REPLAY) as app:
        output = (await app.draw(bodies=[chat("hi")])).output
    assert len(json.dumps(output.steps)) < steps.MAX_BYTES
    assert output.steps[steps.MAX_STEPS :] == [{"type": "omitted", "count": 101}]
    assert output.tool_calls == many


async def test_an_app_that_fails_keeps_the_steps_that_led_there(bench):
    refusal = Status(400, {"error": {"message": "too long"}})
    bench.fake.answer = lambda call: refusal if "long" in call.prompt else "fine"
    async with bench.python(REPLAY) as app:
        with pytest.raises(CaseFailed) as failed:
            await app.draw(bodies=[chat("hi"), chat("long")])
    answered, refused = failed.value.steps
    assert answered["reply"] == "fine"
    assert "too long" in refused["error"]
