import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from runner.suites.templates import renderer
from scorers.run import score_with
from tests.scorers.checks import Scripted, check
from tests.support.calling import budget_of
from tests.support.project import verdict
from tests.targets.test_steps import REPLAY
from workers.errors import CaseFailed, Halt
from workers.targets.conversation import converse, request_of
from workers.targets.registry import target_for

USER = {"model": "lab/judge", "goal": "{{ goal }}"}
CASE = {"goal": "Cancel A17"}
MODEL = {"model": "lab/small", "system": "Secret prompt", "prompt": "{{ message }}"}


def scripted(*lines):
    """The user says these lines in turn, and the target's model echoes the last message."""

    def answer(call):
        if call.model == "small":
            return f"<think>hidden</think>re: {call.messages[-1]['content']}"
        return lines[sum(message["role"] == "assistant" for message in call.messages)]

    return answer


async def talk(bench, options, files=(), user=(), **fields):
    spec, fields = target_for({**options, "user": USER | dict(user)}), CASE | fields
    async with bench.context(files) as context, spec.open(context) as target:
        return (await converse(target, context.caller, request_of(spec, renderer(fields), fields))).output


def said(output):
    return [turn["content"].removeprefix("<think>hidden</think>") for turn in output.conversation]


async def judged(output):
    judge = Scripted([verdict(1)])
    await score_with(check("judge", CASE, model="lab/judge", rubric="Polite?"), output, judge)
    return judge.prompt


async def test_a_user_talks_to_a_model_until_it_is_done(bench):
    bench.fake.answer, bench.fake.usage = scripted("Hello", "It is A17", "Thanks! [DONE]"), (10, 5)
    output = await talk(bench, MODEL)
    assert said(output) == ["Hello", "re: Hello", "It is A17"]
    assert output.text.endswith("re: It is A17")
    assert (bench.fake.calls, output.input_tokens) == ({"judge": 3, "small": 2}, 20)
    assert bench.budget.spend.cost == bench.fake.bill
    to_user = bench.fake.requests[-1].prompt
    assert ("Cancel A17" in to_user, "hidden" in to_user, "Secret" in to_user) == (True, False, False)
    assert "Cancel A17" not in bench.fake.requests[-2].prompt
    prompt = await judged(output)
    assert all(turn in prompt for turn in [*said(output), "re: It is A17"])
    assert "hidden" not in prompt and "Secret" not in prompt


async def test_a_prompt_can_open_and_the_turns_are_limited(bench):
    bench.fake.answer = scripted(*["More"] * 9)
    output = await talk(bench, MODEL | {"prompt": "Hi"}, user={"max_turns": 3})
    assert said(output) == ["re: Hi", "More", "re: More", "More"]
    assert bench.fake.calls == {"small": 3, "judge": 2}


async def test_a_judge_sees_scripted_turns_too(bench):
    bench.fake.answer = scripted()
    async with bench.open(MODEL | {"prompt": "One", "turns": ["Two", "Three"]}) as model:
        output = (await model.draw()).output
    assert said(output) == ["re: One", "Two", "re: Two", "Three"]
    prompt = await judged(output)
    assert all(turn in prompt for turn in said(output))


async def test_code_gets_the_conversation_in_its_case(bench):
    bench.fake.answer = scripted("unused", "__all_messages__ {{ goal }}", "[DONE]")
    app = {"app.py": "def answer(case):\n    return case | {'messages': len(case['messages'])}"}
    output = await talk(bench, {"python": "app:answer"}, app, message="Hi")
    first, last = json.loads(said(output)[1]), json.loads(output.text)
    assert first == CASE | {"message": "Hi", "messages": 1, "conversation_id": last["conversation_id"]}
    assert (last["message"], last["messages"]) == ("__all_messages__ {{ goal }}", 3)


async def test_the_steps_of_all_turns_hold_each_message_once(bench):
    bench.fake.answer = scripted("Yes", "Yes", "[DONE]")
    code = (
        REPLAY
        + """
    def chat(case):
        answer({"bodies": [{"messages": case["messages"]}]})
        return "<think>hidden</think>re: Yes"
    """
    )
    output = await talk(bench, {"python": "app:chat"}, {"app.py": code})
    assert [step["messages"] for step in output.steps] == [[{"role": "user", "content": "Yes"}]] * 2


async def test_an_endpoint_gets_it_through_its_templates(bench):
    seen = []

    async def handle(request):
        seen.append((request.query["q"], request.headers["session"], await request.json()))
        return web.Response(text="ok", status=500 if len(seen) == 4 else 200)

    bench.fake.answer = scripted('a "b" &c', "d", "[DONE]")
    async with RawTestServer(handle) as server:
        url = str(server.make_url("/"))
        bench.allow(http=[{"url": url, "external": True}])
        body = {"all": "{{ messages }}", "said": "User: {{ message }}"}
        http = {
            "url": url + "?q={{ message }}",
            "headers": {"session": "{{ conversation_id }}"},
            "body": body,
        }
        await talk(bench, {"http": http})
        with pytest.raises(CaseFailed) as failed:
            await talk(bench, {"http": http})
    questions, sessions, bodies = zip(*seen, strict=True)
    assert questions[:2] == ('a "b" &c', "d")
    assert sessions[0] == sessions[1] != sessions[2] == sessions[3]
    assert bodies[0]["said"] == 'User: a "b" &c'
    assert [message["role"] for message in bodies[1]["all"]] == ["user", "assistant", "user"]
    assert bodies[3]["all"] == failed.value.conversation


async def test_a_user_spends_the_jobs_budget_and_must_speak(bench):
    bench.fake.answer = scripted("")
    with pytest.raises(CaseFailed, match="wrote no message"):
        await talk(bench, MODEL)
    bench.budget = budget_of(0.001)
    with pytest.raises(Halt, match="budget"):
        await talk(bench, MODEL | {"params": {"max_tokens": 5}})
    assert "small" not in bench.fake.calls


@pytest.mark.parametrize(
    ("options", "fields", "problem"),
    [
        (MODEL, {"goal": " "}, "`goal` is empty"),
        (MODEL | {"turns": ["x"]}, CASE, "either `turns` or a `user`"),
        ({"python": "a:b"}, CASE | {"messages": []}, "Rename"),
        ({"http": {"url": "http://a/", "body": "{{ goal }}"}}, CASE, "never gets the user's message"),
        ({"http": {"url": "http://a/", "headers": {"a": "{{ message }}"}}}, CASE, "a header cannot"),
    ],
)
def test_a_user_that_cannot_work_is_refused(options, fields, problem):
    with pytest.raises(ValueError, match=problem):
        request_of(target_for({**options, "user": USER}), renderer(fields), fields)
