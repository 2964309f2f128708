"""Agents, conversations and files, from a commit to the case page."""

import base64
import json
import re
from html import unescape
from urllib.parse import urlencode

import pytest

from runner.ledger import schema
from tests.support.project import JUDGE, rows, steered, suite
from tests.support.service import Client, cli

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4000
PDF = b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj"
AGENT = """
import json, os, urllib.request

def answer(case):
    body = {"model": "small", "messages": [{"role": "user", "content": "%s " + case["question"]}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    key = {"x-api-key": os.environ["OPENAI_API_KEY"]}
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key))
    return "done"
"""


@pytest.fixture
def lab(labs):
    return labs("embedded")


def browser(app):
    form = {"Content-Type": "application/x-www-form-urlencoded", "Origin": app.service.url}
    client = Client(app.service.port)
    cookie = client.request("POST", "/sign-in", f"token={app.client.token}", form).headers["Set-Cookie"]
    return lambda path: client.request("GET", path, headers={"Cookie": cookie.partition(";")[0]})


def test_an_agent_is_gated_on_its_steps_also_against_outputs_that_predate_them(app):
    def tool(call):
        return [{"name": "find" if steered(call) == "right" else "<b>drop", "arguments": {}}]

    scorers = [{"type": "tool_calls", "value": ["find"]}]
    agent = suite(target={"python": "app:answer", "concurrency": 1}, scorers=scorers, repeats=1)
    app.push(agent | {"gate": {"tolerance": 0.2, "max_repeats": 2}}, rows(12), **{"app.py": AGENT % "v1"})
    old = app.result()  # its model calls no tool, so it scores 0 like an agent whose calls were not kept
    with app.service.ledger() as service, service.db.write() as tx:
        tx.execute(schema.draws.update().where(schema.draws.c.job == old["job"]).values(before_steps=True))
    app.fake.answer = tool
    app.calls()
    worse = app.result(app.propose("worse", **{"app.py": AGENT % "break:9"}), pr="1")
    assert (worse["verdict"], worse["mean"], worse["baseline"]["mean"]) == ("fail", 0.25, 1)
    again = app.result(app.commit(), pr="1")
    assert (again["decided"], again["baseline"]["mean"]) == (worse["decided"], 1)

    draw = app.get(f"/v1/jobs/{worse['job']}/case", case="c0")["draws_after"][0]
    assert [step.get("name", step["type"]) for step in draw["steps"]] == ["model", "<b>drop"]
    shown = cli("show", worse["job"], "c0", env=app.service.remote_env()).out
    assert re.search(
        r"1 +Model lab/small +Model lab/small +<- first difference\n +2 +Tool find +Tool <b>drop",
        shown,
    )
    page = browser(app)(f"/jobs/{worse['job']}/case?case=c0").text.partition('id="steps"')[2]
    assert (page.count("first difference"), "<b>drop" in page, "&lt;b&gt;drop" in page) == (1, False, True)
    exported = [each for each in app.get("/v1/export", repo=app.name)["draws"] if each["job"] == worse["job"]]
    assert {len(each["steps"]) for each in exported} == {2}


def test_both_commits_meet_the_same_user(app):
    def talking(prompt, goal):
        talk = suite(prompt, repeats=1)
        talk["target"]["user"] = {"model": "lab/other", "goal": goal, "max_turns": 2}
        return talk

    app.push(talking("v1", "Be hard"), rows(2))
    result = app.result(app.propose("easy", talking("v2", "Be easy")), pr="1")
    goals = [call.messages[0]["content"] for call in app.fake.requests if call.model == "other"]
    assert (len(goals), all("Be easy" in goal for goal in goals)) == (4, True)
    assert result["instrument_change"]["parts"] == ["simulated user"]
    draw = app.get(f"/v1/jobs/{result['job']}/case", case="c0")["draws_after"][0]
    assert [turn["role"] for turn in draw["conversation"]] == ["assistant", "user"]


def with_files(prompt="{{ question }} {{ photo }} and {{ bill }}", **more):
    target = {"model": "lab/small", "prompt": prompt, "params": {"max_tokens": 20}}
    return suite(target=target, repeats=1, budget_usd=0.5) | more


def test_files_reach_the_target_and_the_judge_and_are_keyed_by_content(app):
    def case(photo):
        return [{"id": "c", "question": "case-0", "photo": {"file": photo}, "bill": "{file: b.pdf}"}]

    judged = with_files(scorers=[JUDGE | {"model": "claude/judge"}])
    app.push(judged, case("a.png"), **{"a.png": PNG, "b.pdf": PDF})
    job = app.result()["job"]  # a megabyte of base64, reserved as text, would not fit this budget
    asked, judge = (call.body["messages"][0]["content"] for call in app.fake.requests)
    png, pdf = (base64.b64encode(data).decode() for data in (PNG, PDF))
    assert asked == [
        {"type": "text", "text": "case-0 "},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}},
        {"type": "text", "text": " and "},
        {
            "type": "file",
            "file": {"filename": "document.pdf", "file_data": f"data:application/pdf;base64,{pdf}"},
        },
    ]
    assert [(part["type"], part["source"]["data"]) for part in judge if part["type"] != "text"] == [
        ("document", pdf),
        ("image", png),
    ]
    app.calls()
    app.result(app.push(None, case("renamed.jpg"), **{"renamed.jpg": PNG}))
    assert app.calls() == {}
    app.result(app.push(**{"renamed.jpg": PNG + b"!"}))
    assert app.calls() == {"small": 1, "judge": 1}

    get = browser(app)
    page = get(f"/jobs/{job}/case?case=c").text
    picture, document = (unescape(link) for link in re.findall(r'<a href="([^"]*/file\?[^"]*)"', page))
    served = get(document)
    assert (served.text, served.headers["Content-Disposition"][:10]) == (PDF.decode(), "attachment")
    assert "sandbox" in served.headers["Content-Security-Policy"]
    assert f'<img src="{picture}"' in unescape(page)
    assert Client(app.service.port).get(document).status == 303
    assert (
        get(
            f"/jobs/{job}/file?{urlencode({'case': 'c', 'file': 'fairdraw-file:' + '0' * 32 + '.png'})}"
        ).status
        == 404
    )


def test_code_gets_a_file_as_a_data_url(app):
    code = "answer = lambda case: case['photos'][0]\nscore = lambda o, case: case['photos'] == [o['text']]"
    scorers = [
        {"type": "python", "function": "app:score"},
        {"type": "regex", "value": "^data:application/pdf;base64,JVBER"},
    ]
    target = {"python": "app:answer", "sources": ["app.py"]}
    app.push(
        with_files(target=target, scorers=scorers),
        [{"photos": [{"file": "b.pdf"}]}],
        **{"b.pdf": PDF, "app.py": code},
    )
    assert app.result()["mean"] == 1


def test_a_file_that_cannot_be_sent_is_refused_before_any_call(app):
    held = {
        "a.png": PNG[:99],
        "a.svg": "<svg/>",
        "page.png": "<html>",
        "lfs.png": "version https://git-lfs.github.com/spec/v1",
    }
    foreign = f"fairdraw-file:{'0' * 32}.png"
    in_system = {"target": {"model": "lab/small", "system": "{{ photo }}", "prompt": "Hi"}}
    for photo, more, problem in [
        ({"file": "b.png"}, {}, "cases.jsonl, line 1: there is no file 'b.png'"),
        ({"file": "../a.png"}, {}, "outside"),
        ({"file": "a.svg"}, {}, "a.svg is not a PNG"),
        ({"file": "page.png"}, {}, "page.png is not a PNG"),
        ({"file": "lfs.png"}, {}, "Git LFS"),
        ({"file": "a.png"}, in_system, "only in a user's message"),
        (foreign, {}, "none of the files"),
    ]:
        reply = app.post(app.push(with_files("{{ photo }}", **more), [{"photo": photo}], **held))
        assert (reply.status, problem in json.dumps(reply.json)) == (422, True), reply.text
    assert app.calls() == {}
