import asyncio

import pytest

from runner.suites.templates import renderer
from workers.targets.registry import target_for

TOOL = {"name": "weather", "description": "Today's weather", "parameters": {"type": "object"}}


def request(fields, **options):
    return target_for({"model": "lab/small", **options}).request(renderer(fields), fields)


def user(text):
    return {"role": "user", "content": text}


def test_a_request_holds_only_what_was_set_and_case_text_is_unchanged():
    text = "{{7*7}} {# {% x %}"
    assert request({"q": text, "unused": 1}, prompt="{{ q }}") == {
        "model": "lab/small",
        "messages": [user(text)],
    }


@pytest.mark.parametrize(
    ("value", "messages"),
    [
        (0, [user("0")]),
        ([1, "a"], [user('[1,"a"]')]),
        ([{"role": "system", "content": "s"}, user(5)], [{"role": "system", "content": "s"}, user("5")]),
        ([user([{"type": "text", "text": "t"}])], [user([{"type": "text", "text": "t"}])]),
    ],
)
def test_a_field_may_be_the_whole_prompt(value, messages):
    assert request({"input": value}, prompt="{{ input }}")["messages"] == messages


def test_tools_and_schema_may_be_json_text_or_wrapped():
    plain = request({}, prompt="p", tools=[TOOL], schema={"type": "object"})
    assert plain == request(
        {}, prompt="p", tools=[{"type": "function", "function": TOOL}], schema='{"type": "object"}'
    )
    assert plain["tools"] == [TOOL]


@pytest.mark.parametrize(
    ("options", "value", "problem"),
    [
        ({"prompt": "{{ x }}"}, " ", "prompt is empty"),
        ({"prompt": "{{ x }}"}, [{"role": "bot", "content": "c"}], "needs a role"),
        ({"prompt": "{{ x }}"}, [{"role": "user"}], "needs content"),
        ({"tools": "{{ x }}"}, [{"description": "d"}], "needs a name"),
        ({"tools": "{{ x }}"}, [{"name": "n", "params": {}}], "unknown keys: params"),
        ({"turns": "{{ x }}"}, "hello", "`turns` is text but not JSON"),
        ({"turns": "{{ x }}"}, [{"role": "assistant", "content": "c"}], "user or tool"),
        ({"schema": "{{ x }}"}, [1], "`schema` must be a mapping"),
    ],
)
def test_an_unusable_case_is_named(options, value, problem):
    with pytest.raises(ValueError, match=problem):
        request({"x": value}, **{"prompt": "p", **options})


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({}, "exactly one of"),
        ({"model": "a/b", "prompt": "p", "python": "a:b"}, "exactly one of"),
        ({"model": "small", "prompt": "p"}, "model"),
        ({"model": "a/b", "prompt": "p", "temperature": 0}, "temperature"),
        ({"python": "app.answer"}, "python"),
        ({"command": []}, "command"),
        ({"http": {"url": "file:///etc/passwd"}}, "url"),
        ({"http": {"url": "http://app.test", "headers": {"Host": "other"}}}, "cannot be set"),
        ({"http": {"url": "http://app.test", "output": "$..text"}}, "not a JSON path"),
    ],
)
def test_a_bad_target_is_refused(spec, problem):
    with pytest.raises(ValueError, match=problem):
        target_for(spec)


async def test_a_draw_has_usage_cost_and_build(bench):
    bench.fake.usage, bench.fake.builds = (100, 10), {"small": "small-0101"}
    options = {"model": "lab/small", "system": "Be {{ mood }}.", "prompt": "Hi", "params": {"temperature": 0}}
    async with bench.open(options) as model:
        drawn = await model.draw(mood="brief")
    assert (drawn.output.text, drawn.output.input_tokens, drawn.output.cost_usd) == ("ok", 100, 0.00012)
    assert drawn.builds == {"lab/small": "small-0101"}
    messages = [{"role": "system", "content": "Be brief."}, user("Hi")]
    assert bench.fake.requests[0].body == {
        "model": "small",
        "temperature": 0,
        "max_tokens": 4096,
        "messages": messages,
    }


async def test_two_multi_turn_cases_twice_are_four_conversations(bench):
    bench.fake.usage = (10, 1)
    bench.fake.answer = lambda call: f"<{bench.fake.total}:{' '.join(m['content'] for m in call.messages)}>"
    async with bench.open({"model": "lab/small", "prompt": "{{ first }}", "turns": "{{ then }}"}) as model:
        draws = await asyncio.gather(*(model.draw(first=name, then=[f"{name}2"]) for name in "abab"))
    openings = set()
    for name, drawn in zip("abab", draws, strict=True):
        first, reply, second = drawn.output.text[1:-1].partition(":")[2].split()
        assert (first, reply[-3:], second, drawn.output.input_tokens) == (name, f":{name}>", f"{name}2", 20)
        openings.add(reply)
    assert (len(openings), bench.fake.total) == (4, 8)


@pytest.mark.parametrize("protocol", ["openai", "anthropic", "responses"])
async def test_a_scripted_tool_result_answers_the_call(bench, protocol):
    call = {"name": "weather", "arguments": {"city": "Oslo"}}
    bench.provider = {"protocol": protocol}
    bench.fake.answer = lambda asked: "Take a coat" if "sleet" in str(asked.body) else [call]
    turns = [{"role": "tool", "content": "sleet"}, {"role": "tool", "content": "never asked for"}]
    async with bench.open(
        {"model": "lab/small", "prompt": "Oslo?", "tools": [TOOL], "turns": turns}
    ) as model:
        output = (await model.draw()).output
    assert (output.text, output.tool_calls, bench.fake.total) == ("Take a coat", [call], 2)
    assert str(bench.fake.requests[1].body).count("toolu_0" if protocol == "anthropic" else "call_0") == 2
