"""Code and HTTP targets, and the Python scorer, through whole jobs."""

import pytest

from tests.support.project import CONTAINS, JUDGE, number, rows, steered, suite

# It asks the model through the gateway, so the provider's books count its draws.
BOT = """
import json, os
from http.client import HTTPConnection
from urllib.parse import urlsplit
from {helper} import PROMPT

def answer(case):
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    messages = [dict(role="user", content=PROMPT + " " + case["question"])]
    connection = HTTPConnection(url.netloc)
    connection.request(
        "POST",
        url.path + "/chat/completions",
        json.dumps(dict(model="small", messages=messages, max_tokens=20)),
        dict(Authorization="Bearer " + os.environ["OPENAI_API_KEY"]),
    )
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]
"""
CHECKS = """
def score(output, case):
    return {"score": output["text"] == "right", "reason": case["question"] + " was " + output["text"]}
"""
APP = {
    "app/bot.py": BOT.format(helper="app.helper"),
    "app/helper.py": "PROMPT = 'break:1'",
    "app/checks.py": CHECKS,
}
TARGET = {"python": "app.bot:answer", "concurrency": 1}
SCORER = {"type": "python", "function": "app.checks:score", "sources": ["app/checks.py"]}

# The first test also runs on a fleet. The rest depend on neither the queue nor the database.
embedded = pytest.mark.parametrize("lab", ["embedded"], indirect=True)


def coded(*scorers, target=TARGET):
    return suite(target=target, scorers=list(scorers), repeats=1)


def test_a_python_target_and_scorer_and_new_draws_for_a_helper_module(app):
    app.push(coded(SCORER), rows(4), **APP)
    first = app.result()
    assert (first["mean"], app.calls()) == (0.75, {"small": 4})
    worst = app.diff(first, show="all")["cases"][0]["after"]["example"]
    assert [(each["value"], each["reason"]) for each in worst["scores"]] == [(0, "case-0 was wrong")]

    changed = app.result(app.propose("helper", **{"app/helper.py": "PROMPT = 'break:2'"}))
    # So large a drop gets three repeats on both sides.
    assert (changed["mean"], changed["baseline"]["mean"], app.calls()) == (0.5, 0.75, {"small": 12 + 8})
    assert changed["instrument"]["id"] == first["instrument"]["id"]


@embedded
def test_a_new_rubric_or_scorer_file_keeps_the_draws(app):
    judge = JUDGE | {"rubric": {"file": "rubric.md"}}
    app.push(coded(SCORER, judge), rows(4), **APP, **{"rubric.md": "Is it helpful?"})
    assert (app.result()["mean"], app.calls()) == (0.875, {"small": 4, "judge": 4})

    app.result(app.propose("rubric", **{"rubric.md": "Is it kind?"}))
    assert app.calls() == {"judge": 4}

    lenient = app.result(app.propose("scorer", **{"app/checks.py": "def score(output, case): return 1"}))
    assert (lenient["mean"], lenient["instrument_offset"], app.calls()) == (1, pytest.approx(0.125), {})


@embedded
def test_a_repository_may_have_packages_named_like_fairdraws(app):
    own = {
        "runner/bot.py": BOT.format(helper="workers.errors"),
        "workers/errors.py": "PROMPT = 'break:1'",
        "scorers/run.py": CHECKS,
    }
    scorer = {"type": "python", "function": "scorers.run:score"}
    app.push(coded(scorer, target=TARGET | {"python": "runner.bot:answer"}), rows(2), **own)
    assert app.result()["mean"] == 0.5


@embedded
def test_code_is_refused_without_run_code(lab):
    app = lab.project("locked")
    own_scorer = rows(1, scorers=[SCORER])
    for described, cases in [
        (coded(CONTAINS), rows(1)),
        (coded(CONTAINS, target={"command": ["true"]}), rows(1)),
        (suite(scorers=[SCORER]), rows(1)),
        (suite(), own_scorer),
    ]:
        reply = app.post(app.push(described, cases, **APP))
        assert (reply.status in (403, 422), "run_code" in reply.text) == (True, True), reply.text
    assert app.calls() == {}


@pytest.mark.parametrize("broken", ["app/helper.py", "app/checks.py"])
@embedded
def test_an_import_error_ends_the_job_with_its_traceback(app, broken):
    app.push(coded(SCORER), rows(2), **APP | {broken: "import not_installed"})
    job = app.finish()
    assert (job["state"], job["result"]) == ("error", None)
    assert f'File "{broken}", line 1' in job["error"] and "No module named 'not_installed'" in job["error"]


@embedded
def test_a_broken_python_scorer_leaves_draws_unscored_and_no_mean(app):
    app.push(suite(scorers=[SCORER]), rows(3), **{"app/checks.py": "def score(output, case): return 7"})
    job = app.finish(repeats=1)
    assert (job["state"], job["result"], "7" in job["error"]) == ("error", None, True)


ASSERTS = """
def score(output, case):
    assert case["question"] != "case-0", "it leaks"
    assert case["question"] != "case-1"
    return case["question"] == "case-2"
"""


@embedded
def test_a_failed_assert_in_a_python_scorer_is_a_zero_negated_or_not(app):
    scorers = [SCORER | {"name": "plain"}, SCORER | {"name": "negated", "negate": True}]
    app.push(suite(scorers=scorers), rows(4), **{"app/checks.py": ASSERTS})
    result = app.result(repeats=1)
    assert (result["mean"], result["unscored_draws"]) == (0.25, 0)
    worst = [case["after"]["example"]["scores"] for case in app.diff(result, show="all")["cases"][:2]]
    assert {(each["value"], each["reason"]) for scores in worst for each in scores} == {
        (0, "it leaks"),
        (0, 'assert case["question"] != "case-1"'),
    }


def deployed(app, query=""):
    http = {
        "url": f"{app.fake.url}/chat/completions{query}",
        "body": {"model": "small", "messages": [{"role": "user", "content": "{{ question }}"}]},
        "output": "$.choices[0].message.content",
    }
    return coded(CONTAINS, target={"http": http})


@embedded
def test_an_http_targets_baseline_is_its_stored_draws_and_without_them_nothing_passes(app):
    base = app.push(deployed(app), rows(4), **{"server.py": "v1"})
    unmatched = app.result(app.propose("early", **{"server.py": "v2"}))
    assert (unmatched["verdict"], app.calls()) == ("inconclusive", {"small": 4})

    assert (app.result(base)["mean"], app.calls()) == (1, {"small": 4})
    app.fake.answer = lambda call: "wrong" if number(call) < 2 else steered(call)
    later = app.result(app.propose("later", **{"server.py": "v3"}), repeats=3)
    assert (later["mean"], later["baseline"]["mean"], later["baseline"]["sha"]) == (0.5, 1, base)
    assert app.calls() == {"small": 12}


@embedded
def test_an_address_with_the_sha_draws_the_baseline_too(app):
    app.push(deployed(app, "?commit={{ sha }}"), rows(4), **{"server.py": "v1"})
    result = app.result(app.propose("next", **{"server.py": "v2"}))
    assert (result["baseline"]["mean"], app.calls()) == (1, {"small": 8})


@embedded
def test_a_git_lfs_file_stops_the_job_until_sources_leave_it_out(app):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5000\n"
    app.push(coded(CONTAINS), rows(4), **APP, **{"logo.png": pointer})
    refused = app.post()
    assert (refused.status, "would run without logo.png" in refused.text, app.calls()) == (422, True, {})
    mended = app.result(app.propose("mend", coded(CONTAINS, target=TARGET | {"sources": ["!logo.png"]})))
    assert (mended["verdict"], mended["baseline"]["mean"], app.calls()) == ("pass", 0.75, {"small": 4})
