"""A bad moment never becomes a score, and a failure that belongs to a case or a commit always does."""

import asyncio
import math
import random
import time
import uuid

import pytest

from tests.support.project import CONTAINS, JUDGE, number, rows, steered, suite
from tests.support.provider import Answer, Status

APP = """\
import sqlite3, time, urllib.request

def answer(case):
    request = urllib.request.Request("{url}/chat/completions", b'{{"model": "small", "messages": []}}')
    try:
        urllib.request.urlopen(request).close()
    except OSError:
        raise sqlite3.OperationalError("database is locked") from None
    return "right"

def score(output, case):
    try:
        return bool(answer(case))
    except sqlite3.OperationalError:
        assert False, "the lookup failed"
"""


def refusal():
    return Status(400, {"error": {"message": f"No (request {uuid.uuid4()})"}})


def spell(app, fault, *, start, calls=math.inf, seconds=1, model="small", otherwise=steered):
    """From the model's call number `start`, so many calls or seconds get the fault, whichever is less."""
    began = []

    def answer(call):
        past = app.fake.calls[model] - start
        if call.model != model or past < 0:
            return otherwise(call)
        began.append(time.monotonic())
        bad = past < calls and began[-1] - began[0] < seconds
        return fault() if bad else otherwise(call)

    app.fake.answer = answer


def harmless_edit(app, cases=20, **more):
    app.push(suite(**more), rows(cases))
    return app.propose("pr", suite("v2", **more))


def assert_undisturbed(result):
    figures = (result["verdict"], result["mean"], result["baseline"]["mean"])
    assert (*figures, result["errored_draws"], result["unscored_draws"]) == ("pass", 1, 1, 0, 0)


@pytest.fixture
def alone(labs):
    """For what does not depend on how many workers there are."""
    return labs("embedded").project()


@pytest.mark.parametrize(
    ("fault", "start", "calls"),
    [(refusal, 20, 5), (refusal, 80, 5), (lambda: Answer(""), 5, 30), (lambda: Answer(None), 90, 20)],
    ids=["400s on the candidate", "400s on the baseline", "empty candidate", "empty baseline"],
)
def test_a_spell_on_either_side_is_drawn_again_and_counted(alone, fault, start, calls):
    edit = harmless_edit(alone)
    spell(alone, fault, start=start, calls=calls)
    result = alone.result(edit)
    assert_undisturbed(result)
    assert 0 < result["discarded_draws"] <= calls
    assert len(alone.get("/v1/export", repo=alone.name)["draws"]) == 120


def test_an_outage_that_outlasts_the_job_is_waited_for(app):
    app.push(suite(), rows(2))
    app.result()
    edit = app.propose("pr", suite("v2"))
    app.calls()
    spell(app, refusal, start=0, seconds=0.7)
    assert_undisturbed(app.result(edit))


@pytest.mark.parametrize("start", [0, 70])
def test_an_outage_that_lasts_ends_in_error_and_leaves_nothing_behind(app, start):
    edit = harmless_edit(app)
    spell(app, refusal, start=start, seconds=3600)
    job = app.finish(edit)
    assert (job["state"], "No (request" in job["error"]) == ("error", True)
    app.fake.answer = steered
    assert_undisturbed(app.result(edit))


@pytest.mark.parametrize(
    "parts",
    [{"target": {"python": "app:answer"}}, {"scorers": [{"type": "python", "function": "app:score"}]}],
    ids=["target", "scorer"],
)
def test_a_database_that_is_down_for_a_moment_changes_no_score(alone, parts):
    alone.push(suite(**parts), rows(20), **{"app.py": APP.format(url=alone.fake.url).replace("small", "db")})
    spell(alone, refusal, start=20, seconds=0.5, model="db")
    result = alone.result()
    assert (result["mean"], result["errored_draws"], result["unscored_draws"]) == (1, 0, 0)


def test_time_outs_that_come_together_are_drawn_again(alone):
    async def slow():
        await asyncio.sleep(5)
        return "right"

    http = {"url": f"{alone.fake.url}/chat/completions", "body": {"model": "small", "messages": []}}
    alone.push(suite(target={"http": http, "timeout": 1}), rows(20))
    spell(alone, slow, start=20, calls=10, seconds=60, otherwise=lambda call: "right")
    result = alone.result()
    assert (result["mean"], result["discarded_draws"] >= 10) == (1, True)


def test_time_outs_do_not_count_under_a_higher_limit(alone):
    async def answer(call):
        await asyncio.sleep(1.2 * (number(call) == 0))
        return "right"

    def limited(seconds):
        body = {"model": "small", "messages": [{"role": "user", "content": "{{ question }}"}]}
        http = {"url": alone.fake.url + "/chat/completions?{{ sha }}", "body": body}
        return suite(target={"http": http, "timeout": seconds, "sources": ["app"]}, repeats=1)

    alone.fake.answer = answer
    alone.push(limited(1), rows(4), app="")
    assert alone.result()["errored_draws"] == 1
    alone.calls()
    raised = alone.result(alone.push(limited(30)))
    assert (raised["mean"], raised["baseline"]["mean"], alone.calls()) == (1, 1, {"small": 4})
    assert (alone.result(alone.push(limited(30), README="x"))["mean"], alone.calls()) == (1, {})


@pytest.mark.parametrize("fault", [refusal, lambda: ""], ids=["400s", "empty"])
def test_a_judges_bad_moment_leaves_nothing_unscored(alone, fault):
    edit = harmless_edit(alone, scorers=[CONTAINS, JUDGE])
    spell(alone, fault, start=30, seconds=0.5, model="judge")
    assert_undisturbed(alone.result(edit))


def test_one_failure_in_ten_stays_one_in_ten_and_costs_little(app):
    chance = random.Random(1)
    app.fake.answer = lambda call: refusal() if chance.random() < 0.1 else "right"
    app.push(suite(), rows(200))
    result = app.result()
    assert (result["mean"], app.fake.total < 700) == (pytest.approx(0.9, abs=0.04), True)


def test_a_block_of_cases_that_always_fail_counts_in_full_through_an_outage(alone):
    def blocked(call):
        return refusal() if 10 <= number(call) < 20 else "right"

    alone.push(suite(), rows(40))
    spell(alone, refusal, start=50, seconds=0.5, otherwise=blocked)
    result = alone.result()
    cases = alone.diff(result, show="all")["cases"]
    assert {each["case"] for each in cases if each["after"]["mean"] == 0} == {f"c{n}" for n in range(10, 20)}
    # A failure at the outage's very edge looks just like the block's, and may count too.
    assert (30 <= result["errored_draws"] <= 32, result["discarded_draws"] > 0) == (True, True)


@pytest.mark.parametrize("fault", [refusal, lambda: ""], ids=["400s", "empty"])
def test_a_commit_that_breaks_every_case_fails_beside_a_baseline_that_works(app, fault):
    edit = harmless_edit(app)
    app.fake.answer = lambda call: fault() if "v2" in call.prompt else "right"
    result = app.result(edit)
    assert (result["verdict"], result["mean"], result["discarded_draws"]) == ("fail", 0, 0)


def test_a_baseline_that_fails_every_call_is_never_a_baseline_of_zero(alone):
    edit = harmless_edit(alone)
    alone.fake.answer = lambda call: refusal() if "v1" in call.prompt else "right"
    result = alone.result(edit)
    assert (result["verdict"], result["baseline"]) == ("inconclusive", None)
