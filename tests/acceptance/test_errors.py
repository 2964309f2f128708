"""Retry the interference, never the signal. Budgets are hard."""

import random

import pytest

from tests.support.project import CONTAINS, JUDGE, number, rows, steered, suite, verdict
from tests.support.provider import Answer, Reset, Status

TOO_LONG = Status(400, {"error": {"message": "too many tokens", "code": "context_length_exceeded"}})
JUDGED = suite(scorers=[CONTAINS, JUDGE])


def judging(judge):
    return lambda call: judge(call) if call.model == "judge" else steered(call)


def test_a_failing_case_is_an_errored_draw_for_good(app):
    app.fake.answer = lambda call: TOO_LONG if number(call) == 9 else steered(call)
    app.push(suite("break:1"), rows(10))
    result = app.result(repeats=1)
    assert (result["mean"], result["errored_draws"]) == (0.8, 1)
    (shown,) = app.diff(result)["cases"]
    assert (shown["case"], "too many tokens" in shown["after"]["example"]["error"]) == ("c9", True)
    app.fake.answer = steered
    app.calls()
    assert (app.result(app.push(), repeats=1)["mean"], app.calls()) == (0.8, {})


def test_cut_off_and_empty_outputs_are_draws(app):
    app.fake.answer = lambda call: Answer(None, finish_reason="length")
    app.push(suite(), rows(2))
    job = app.finish()
    assert (job["result"]["mean"], job["result"]["errored_draws"], job["cost_usd"] > 0) == (0, 0, True)
    assert app.calls() == {"small": 6}


def test_interference_is_retried_and_never_scored(app):
    faults, seen = [Status(500), Status(429), Reset(), Status(200, {"error": {"message": "busy"}})], set()

    def flaky(call):
        if number(call) in seen:
            return steered(call)
        seen.add(number(call))
        return faults[number(call) % 4]

    app.fake.answer = flaky
    app.push(suite(), rows(8))
    assert (app.result(repeats=1)["mean"], app.calls()) == (1, {"small": 16})


def test_a_judge_that_goes_down_leaves_no_mean_and_the_outputs_are_kept(app):
    answers = iter([verdict(1)])
    app.fake.answer = judging(lambda call: next(answers, Status(503)))
    app.push(suite(scorers=[JUDGE | {"negate": True}]), rows(4))
    job = app.finish(repeats=2)
    assert (job["state"], job["result"], "503" in job["error"]) == ("error", None, True)
    assert app.calls()["small"] == 8
    app.fake.answer = steered
    assert (app.result(repeats=2)["mean"], app.calls()) == (0, {"judge": 7})


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (Status(401, {"error": {"message": "bad key"}}), "bad key"),
        (Status(429, {"error": {"message": "pay up", "type": "insufficient_quota"}}), "pay up"),
        (Status(400, {"error": {"message": "temperature is not supported"}}), "temperature"),
        (TOO_LONG, "too many tokens"),
    ],
)
def test_a_target_that_cannot_run_stops_at_once_and_stores_nothing(app, refusal, cause):
    app.fake.answer = lambda call: refusal
    app.push(suite(), rows(300))
    job = app.finish(repeats=1)
    assert (job["state"], cause in job["error"]) == ("error", True)
    assert app.calls()["small"] < 300
    assert app.get("/v1/export", repo=app.name)["draws"] == []


def test_new_cases_that_a_working_target_refuses_are_their_own_failures(app):
    app.push(suite(), rows(5))
    app.result()
    app.fake.answer = lambda call: Status(400) if number(call) >= 5 else steered(call)
    assert app.result(app.push(None, rows(9)))["errored_draws"] == 12


def test_a_judge_that_refuses_every_call_stops_the_job(app):
    app.fake.answer = judging(lambda call: Status(400, {"error": {"message": "no such parameter"}}))
    app.push(JUDGED, rows(400))
    job = app.finish()
    assert (job["state"], "no such parameter" in job["error"]) == ("error", True)
    assert app.calls()["small"] < 1200


def test_a_few_unscored_draws_are_left_out_and_counted(app):
    app.fake.answer = judging(lambda call: '{"reason": "bad"}' if number(call) == 0 else verdict(1))
    app.push(JUDGED, rows(60))
    result = app.result(repeats=1)
    assert (result["mean"], result["cases"], result["unscored_draws"]) == (1, 59, 1)
    app.calls()
    app.result(app.push(), repeats=1)
    assert app.calls() == {}


def test_many_unscored_draws_end_the_job_and_a_repost_retries_them(app):
    app.fake.answer = judging(lambda call: "Hmm." if number(call) < 2 else verdict(1))
    app.push(JUDGED, rows(10))
    job = app.finish(repeats=1)
    assert (job["state"], "2 of the commit's 10" in job["error"], "helpful" in job["error"]) == (
        "error",
        True,
        True,
    )
    app.fake.answer = steered
    app.calls()
    assert (app.result(repeats=1)["unscored_draws"], app.calls()) == (0, {"judge": 2})


def test_a_budget_is_hard_and_a_raise_resumes(app):
    # $0.01 a call, and a worst case only just above that.
    app.fake.usage, app.fake.latency = (2, 4999), 0.02
    cap = {"params": {"max_tokens": 5000}}
    replies = random.Random(0)
    app.fake.answer = judging(lambda call: replies.choice([verdict(1), verdict(1), verdict(1), "Hmm."]))
    app.push(
        suite(target={"model": "lab/small", "prompt": "{{ question }}", **cap}, scorers=[JUDGE | cap]),
        rows(50),
    )
    job = app.finish(repeats=1, budget_usd=0.10)
    assert (job["state"], job["result"]) == ("over_budget", None)
    assert 9 <= app.fake.total <= 10
    assert job["cost_usd"] == pytest.approx(app.fake.bill_usd)
    app.fake.answer = steered
    resumed = app.finish(repeats=1, budget_usd=2)
    assert (resumed["id"], resumed["state"], app.fake.calls["small"]) == (job["id"], "done", 50)
    assert resumed["cost_usd"] == pytest.approx(app.fake.bill_usd)


def test_the_settings_cap_a_job_and_a_day(lab):
    app = lab.project("capped")
    app.fake.usage = (100, 20)
    app.push(suite(), rows(40))
    first = app.finish(budget_usd=100)
    assert (first["state"], first["budget_usd"], "job's budget" in first["error"]) == (
        "over_budget",
        0.001,
        True,
    )
    second = app.finish(app.push(suite("v2")))
    assert (second["state"], "daily budget" in second["error"]) == ("over_budget", True)
    assert app.fake.bill_usd <= 0.0015


def test_a_case_that_has_failed_before_fails_again_without_stopping_the_job(app):
    app.fake.answer = lambda call: Status(400) if number(call) else steered(call)
    app.push(suite(), rows(2))
    assert [app.result(repeats=k)["errored_draws"] for k in (1, 4)] == [1, 4]


def test_unscorable_outputs_of_the_baseline_or_in_quarantine_block_nothing_for_good(app):
    def answer(call):
        if call.model == "judge":
            return TOO_LONG if "rambling" in call.prompt else verdict(1)
        return (
            "rambling" if number(call) < 2 or (number(call) < 5 and call.prompt.startswith("v1")) else "right"
        )

    app.fake.answer = answer
    listed = "".join(f"- {{case: c{n}, owner: ada, reason: long, review_by: 2100-01-01}}\n" for n in range(2))
    app.push(JUDGED | {"quarantine": "q.yaml"}, rows(12), **{"q.yaml": listed})
    repair = app.propose("pr", suite("v2", scorers=JUDGED["scorers"], quarantine="q.yaml"))
    assert "of the baseline's" in app.finish(repair)["error"]
    result = app.result(repair)
    assert (result["verdict"], result["cases"]) == ("pass", 10)


@pytest.mark.parametrize("lab", ["embedded"], indirect=True)
def test_a_scorer_that_breaks_on_a_wrong_output_does_not_turn_it_into_a_pass(app):
    app.fake.answer = judging(lambda call: "Hmm." if "wrong" in call.prompt else verdict(1))
    app.push(JUDGED | {"gate": {"threshold": 1}}, rows(60))
    hidden = app.result(app.propose("pr", JUDGED | suite("break:1", scorers=JUDGED["scorers"])))
    assert (hidden["verdict"], hidden["final"], "c0" in hidden["reason"]) == ("inconclusive", False, True)
    app.fake.answer = steered
    assert app.result("pr")["verdict"] == "fail"
