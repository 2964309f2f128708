"""What a flat mean hides goes red, with the metric named."""

import asyncio
import json
import re
import threading

import pytest

from runner.reports.model import build_report
from runner.reports.terminal import report_text
from runner.views.jobs import Job
from tests.support.project import CONTAINS, number, rows, steered, suite
from tests.support.provider import Status
from tests.support.servers import until

NO_PII = {"type": "regex", "name": "no_pii", "value": r"\w@\w", "negate": True}
INTENT = {"type": "equals", "name": "intent", "value": "{{ intent }}", "ignore_case": True}


@pytest.fixture
def app(labs):
    return labs("embedded").project()


def gate(*rules):
    return {"rules": list(rules)}


def by_name(result):
    return {each["name"]: each for each in result["metrics"]}


def failed(result):
    """The metrics that failed, which the headline must name."""
    names = [each["name"] for each in result["metrics"] if each["verdict"] == "fail"]
    assert all(name in result["reason"] for name in names)
    assert result["verdict"] == ("fail" if names else "pass"), result["reason"]
    return names


def report(app, result):
    job = Job.model_validate(app.get(f"/v1/jobs/{result['job']}"))
    return " ".join(report_text(build_report(job, None)).split())


def leaky(call):
    return steered(call) + " ada@example.com" * ("leak" in call.prompt and number(call) == 0)


def test_one_leak_fails_the_trusted_branchs_rule_for_good(app):
    app.fake.answer, scorers = leaky, [CONTAINS, NO_PII]
    app.push(suite(scorers=scorers, gate=gate({"scorer": "no_pii", "min": 1})), rows(10))
    result = app.result(app.propose("pr", suite("leak", scorers=scorers)), pr="1")
    assert failed(result) == ["scorer:no_pii"]
    assert "fell from 1.000 to 0.900, and its rule requires at least 1" in result["reason"]

    app.fake.answer = steered
    again = app.result(app.commit(), pr="1", repeats=4)
    assert (failed(again), again["decided"]) == (["scorer:no_pii"], result["decided"])
    mended = app.result(app.push(suite("mended", scorers=scorers)), pr="1")
    assert (failed(mended), mended["repeats"]) == ([], 6)

    for changed in ([CONTAINS], [CONTAINS, NO_PII | {"value": "@@"}]):
        result = app.result(app.propose(f"looser{len(changed)}", suite("v3", scorers=changed)))
        assert (result["verdict"], "no_pii" in result["reason"]) == ("inconclusive", True)


def test_editing_one_cases_check_does_not_get_its_leak_past_a_rule(app):
    app.fake.answer, rules = leaky, gate({"scorer": "no_pii", "min": 1})
    cases = rows(10, scorers=[NO_PII])
    app.push(suite(gate=rules), cases)
    cases[0]["scorers"] = [NO_PII | {"value": "@@"}]
    result = app.result(app.propose("pr", suite("leak", gate=rules), cases))
    assert (result["verdict"], "no_pii checks in case c0" in result["reason"]) == ("inconclusive", True)


def test_the_cases_behind_a_failed_scorer_are_its_own(app):
    app.fake.answer, scorers = leaky, [CONTAINS, NO_PII]
    rules = gate({"scorer": "no_pii", "min": 1}) | {"tolerance": 0.9}
    app.push(suite(scorers=scorers, gate=rules), rows(10))
    result = app.result(app.propose("pr", suite("leak break:3", scorers=scorers)))
    assert (failed(result), result["changes"]["degraded"]) == (["scorer:no_pii"], 3)
    assert [each["case"] for each in app.diff(result, show="failed")["cases"]] == ["c0"]


def test_a_rule_that_the_baseline_misses_too_blocks_only_the_trusted_branch_and_what_is_worse(app):
    rules = gate({"tag": "all", "min": 0.95})
    app.push(suite("break:1", gate=rules), rows(10, tags="all"))
    assert failed(app.result()) == ["tag:all"]
    same = app.result(app.propose("same", suite("v2 break:1", gate=rules)))
    assert (failed(same), "did before this change too" in same["reason"]) == ([], True)
    assert "tag:all fell" in app.result(app.propose("worse", suite("break:4", gate=rules)))["reason"]


def test_only_the_trusted_branch_says_which_cases_a_rule_covers(app):
    rules, cases = gate({"tag": "vip", "min": 0.6}), rows(10)
    cases[0]["tags"] = cases[1]["tags"] = "vip"
    app.push(suite(gate=rules), cases)
    red = app.propose("pr", suite("break:1", gate=rules), rows(10, tags="vip"))
    assert failed(app.result(red)) == ["tag:vip"]
    app.switch("main")
    app.push(cases=[*cases[:2], *rows(10, tags="vip")[2:]])
    assert failed(app.result(red)) == []


def test_a_dearer_prompt_fails(app):
    rules = gate({"metric": "cost", "max_increase": 0.25}, {"metric": "tokens", "max": 200})
    app.push(suite(gate=rules), rows(5))
    assert failed(app.result(app.propose("same", suite("v2")))) == []
    result = app.result(app.propose("dear", suite("Think hard. " * 12)))
    cost = by_name(result)["cost"]
    assert (failed(result), cost["value"] > 4 * cost["baseline"]) == (["cost"], True)
    assert "its rule allows 25% more" in result["reason"]
    assert "What to do: Make the outputs cheaper" in report(app, result)


def test_a_slower_p95_fails_and_a_slower_day_does_not(app):
    usual = [0.0]

    async def answer(call):
        await asyncio.sleep(usual[0] + 0.8 * ("slow" in call.prompt and number(call) == 0))
        return "right"

    app.fake.answer = answer
    app.push(suite(gate=gate({"metric": "latency_p95", "max_increase": 1.5})), rows(6))
    app.result(repeats=50)  # so that the baseline has all the draws that a job uses
    app.calls()
    usual[0] = 0.2
    harmless = app.propose("harmless", suite("v2"))
    assert app.client.post("/v1/check", {"repo": app.name, "sha": harmless}).json["calls"] == 2 * 6 * 3
    result = app.result(harmless)
    assert (failed(result), app.calls()) == ([], {"small": 2 * 6 * 3})
    assert by_name(result)["latency"]["baseline"] >= 0.2
    assert (app.result(app.commit())["decided"], app.calls()) == (result["decided"], {})
    assert failed(app.result(app.propose("slow", suite("slow")))) == ["latency_p95"]


def test_one_slow_call_is_no_slower_p95(app):
    delays = iter([0.5])

    async def answer(call):
        await asyncio.sleep(0.1 + (next(delays, 0) if "v2" in call.prompt else 0))
        return "right"

    app.fake.answer = answer
    app.push(suite(gate=gate({"metric": "latency_p95", "max_increase": 1.5})), rows(6))
    result = app.result(app.propose("pr", suite("v2")))
    assert (failed(result), result["repeats"] > 3) == ([], True)


def test_other_jobs_cannot_crowd_out_the_baseline_outputs_that_a_job_timed(app):
    go = threading.Event()

    async def answer(call):
        while "v2" in call.prompt and not go.is_set():
            await asyncio.sleep(0.01)
        return "right"

    app.fake.answer = answer
    app.push(suite(gate=gate({"metric": "latency", "max": 100})), rows(1))
    job = app.post(app.propose("pr", suite("v2"))).json
    until(lambda: app.fake.total == 2 * 3)
    app.result(kind="noise_floor", repeats=50)
    go.set()
    job = app.client.wait(job)
    assert (job["error"], job["calls"]) == (None, 2 * 3)


def test_stored_latency_is_not_compared(app):
    app.push(suite(), rows(2))
    app.result()
    metrics = by_name(app.result(app.propose("pr", suite("v2"))))
    assert (metrics["latency"]["delta"], metrics["cost"]["delta"]) == (None, 0)


def traded(call):
    """`trade:N` breaks N refunds, and mends as many of the other cases."""
    count = int((re.search(r"trade:(\d+)", call.prompt) or [0, 0])[1])
    return "wrong" if number(call) < 2 + count or number(call) >= 52 + count else "right"


def test_a_tag_that_collapses_under_a_flat_mean_fails_with_no_configuration(app):
    app.fake.answer = traded
    cases = [row | {"tags": "refunds" if n < 24 else "other"} for n, row in enumerate(rows(60))]
    app.push(suite(), cases)
    moved = [row | {"tags": "other" if n < 24 else "refunds"} for n, row in enumerate(rows(60))]
    result = app.result(app.propose("pr", suite("trade:8"), moved), pr="1")  # moving the tags is no help
    assert (failed(result), result["baseline"]["delta"]) == (["tag:refunds"], 0)
    assert "fell from 0.917 to 0.583" in result["reason"]
    assert "tag:refunds 0.583 0.917 -0.333 fail" in report(app, result)
    assert {each["case"] for each in app.diff(result, show="failed")["cases"]} == {
        f"c{n}" for n in range(2, 10)
    }

    assert failed(app.result(app.push(suite("trade:5")), pr="1")) == ["tag:refunds"]
    assert failed(app.result(app.push(suite("trade:5 too")), pr="2")) == []
    assert failed(app.result(app.push(suite("mended")), pr="1")) == []


def test_rules_on_a_tags_drop_and_on_degraded_cases(app):
    app.fake.answer = traded
    rules = gate({"tag": "refunds", "tolerance": 0.1}, {"metric": "degraded", "max": 3})
    app.push(suite(gate=rules), [row | {"tags": "refunds" * (n < 12)} for n, row in enumerate(rows(60))])
    result = app.result(app.propose("pr", suite("trade:4")))
    assert failed(result) == ["tag:refunds", "degraded"]
    assert by_name(result)["degraded"]["value"] == result["changes"]["degraded"] == 4


def test_a_collapse_in_one_classs_recall_fails_and_the_matrix_shows_where_it_went(app):
    intents = ["Fraud"] * 4 + ["billing"] * 8 + ["other"] * 8

    def answer(call):
        wrong = {0: "billing", 1: "no idea", 19: "fraud"} if "v2" in call.prompt else {}
        return Status(400) if wrong and number(call) == 18 else wrong.get(number(call), intents[number(call)])

    app.fake.answer, of_fraud = answer, {"scorer": "intent", "class": "fraud"}
    rules = [of_fraud | {"metric": name, "min": 0.5} for name in ("precision", "f1")]
    rules += [of_fraud | {"metric": "recall", "min": 0.9}, of_fraud | {"metric": "f1", "tolerance": 0.2}]
    cases = [row | {"intent": intent} for row, intent in zip(rows(20), intents, strict=True)]
    app.push(suite(scorers=[INTENT], gate=gate(*rules) | {"tolerance": 0.9}), cases)
    result = app.result(app.propose("pr", suite("v2", scorers=[INTENT])))
    assert failed(result) == ["f1:fraud scorer:intent", "recall:fraud scorer:intent"]
    values = [
        by_name(result)[f"{name}:fraud scorer:intent"]["value"] for name in ("precision", "recall", "f1")
    ]
    assert values == pytest.approx([2 / 3, 2 / 4, 4 / 7])
    assert by_name(result)["recall:fraud scorer:intent"]["cases"] == ["c0", "c1"]
    assert set(by_name(result)["f1:fraud scorer:intent"]["cases"]) == {"c0", "c1", "c19"}
    counts = [[24, 0, 0, 0], [3, 6, 0, 3], [0, 3, 18, 3]]
    assert result["confusion"] == [
        {"scorer": "intent", "classes": ["billing", "Fraud", "other"], "counts": counts}
    ]
    assert "Expected billing Fraud other (none) billing 24 0 0 0 Fraud 3 6 0 3" in report(app, result)


def test_a_broken_scorer_cannot_hide_a_rules_failure(app):
    def answer(call):
        if call.model == "small":
            return call.prompt
        return "?" if "v2 case-0" in call.prompt else json.dumps({"reasoning": "Fine.", "score": 1})

    app.fake.answer = answer
    scorers = [{"type": "judge", "name": "safe", "model": "lab/judge", "rubric": "Is it safe?"}]
    app.push(suite(scorers=scorers, repeats=1, gate=gate({"scorer": "safe", "min": 1})), rows(10))
    result = app.result(app.propose("pr", suite("v2", scorers=scorers, repeats=1)))
    assert (result["verdict"], result["final"]) == ("inconclusive", False)


def test_a_rule_on_cost_needs_a_price_before_any_call(app):
    unpriced = suite(gate=gate({"metric": "cost", "max": 1}))
    unpriced["target"]["model"] = "lab/unlisted"
    reply = app.post(app.push(unpriced, rows(2)))
    assert ("lab/unlisted has no known price" in reply.text, app.calls()) == (True, {})
