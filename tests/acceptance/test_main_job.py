"""Post a SHA and k, get the mean."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.project import CONTAINS, JUDGE, rows, suite, verdict
from tests.support.servers import until


def test_the_mean_is_over_cases_of_weighted_scorers(app):
    app.push(suite("break:2", scorers=[CONTAINS, JUDGE | {"weight": 3}], gate={"threshold": 0.9}), rows(10))
    job = app.finish(repeats=3)
    result = job["result"]
    assert (result["verdict"], result["mean"]) == ("pass", pytest.approx(0.95))
    assert result["scorers"] == {"contains": pytest.approx(0.8), "helpful": 1.0}
    assert (result["cases"], result["repeats"], result["baseline"]) == (10, 3, None)
    assert job["progress"] == {"done": 30, "total": 30}
    assert job["cost_usd"] == pytest.approx(app.fake.bill_usd)
    assert app.calls() == {"small": 30, "judge": 30}


def test_both_protocols_and_chat_prompts(app):
    prompt = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    target = {"model": "claude/small", "prompt": [*prompt, {"role": "user", "content": "{{ question }}"}]}
    app.push(suite(target=target, scorers=[CONTAINS, JUDGE]), rows(2))
    assert app.result()["verdict"] == "ungated"
    assert {(call.model, call.endpoint) for call in app.fake.requests} == {
        ("small", "messages"),
        ("judge", "completions"),
    }


def test_alternating_model_has_mean_one_half(app):
    answers = itertools.cycle(["right", "wrong"])
    app.fake.answer = lambda call: next(answers)
    app.push(suite(), rows(1))
    assert app.result(repeats=4)["mean"] == 0.5
    assert app.calls() == {"small": 4}


def test_a_larger_k_adds_draws(app):
    app.push(suite(), rows(4))
    app.result(repeats=3)
    app.calls()
    app.fake.answer = lambda call: "wrong"
    result = app.result(repeats=5)
    assert (result["mean"], result["repeats"], app.calls()) == (pytest.approx(0.6), 5, {"small": 8})


def test_twenty_equal_posts_are_one_job_and_one_bill(app):
    app.push(suite(), rows(10))
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: app.post(repeats=2), range(20)))
    assert sorted(reply.status for reply in replies) == [200] * 19 + [202]
    assert len({reply.json["id"] for reply in replies}) == 1
    app.client.wait(replies[0].json)
    assert app.calls() == {"small": 20}


def test_draws_belong_to_content(app):
    cases = rows(12)
    app.push(suite(), cases)
    app.result()
    app.calls()
    job = app.finish(app.push(None, cases[::-1], **{"README.md": "unrelated"}))
    assert (job["cost_usd"], job["reused_draws"], app.calls()) == (0, 36, {})
    assert job["saved_usd"] > 0
    cases[0]["question"] = "case-0, reworded"
    app.result(app.push(None, cases))
    assert app.calls() == {"small": 3}


def test_an_unfinished_job_shows_no_scores_and_a_cancelled_one_resumes(app):
    app.fake.latency = 0.3
    app.push(suite(), rows(100))
    job = app.post().json
    until(lambda: app.get(f"/v1/jobs/{job['id']}")["progress"]["done"])
    assert app.client.get(f"/v1/jobs/{job['id']}/diff").status == 409
    cancelled = app.client.post(f"/v1/jobs/{job['id']}/cancel").json
    assert (cancelled["state"], cancelled["result"]) == ("cancelled", None)
    app.fake.latency = 0
    resumed = app.finish()
    assert (resumed["id"], resumed["state"]) == (job["id"], "done")
    assert app.calls() == {"small": 300}


def test_awkward_text_is_stored_judged_and_shown(app):
    odd = "right \x00 \ud800 {{7*7}} {# {% x %}"
    app.fake.answer = lambda call: odd if call.model == "small" else verdict(1, "fine \x00 \udfff")
    app.push(suite(scorers=[CONTAINS, JUDGE]), [{"id": "c0", "question": "case-0 \x00 {{7*7}} {% x %}"}])
    result = app.result(repeats=1)
    assert result["mean"] == 1
    assert "case-0 \x00 {{7*7}} {% x %}" in app.fake.requests[0].prompt
    shown = app.diff(result, show="all")["cases"][0]["after"]["example"]
    assert shown["text"].startswith("right \x00 ") and shown["text"].endswith("{{7*7}} {# {% x %}")
    assert shown["scores"][1]["reason"].startswith("fine \x00")


def test_zero_is_honoured(app):
    target = {"model": "lab/small", "prompt": "break:9 {{ question }}", "params": {"temperature": 0}}
    app.push(suite(target=target, gate={"threshold": 0}), rows(2))
    assert (app.finish(budget_usd=0)["state"], app.calls()) == ("over_budget", {})
    assert app.result()["verdict"] == "pass"
    assert app.fake.requests[0].body["temperature"] == 0


def test_tags_and_a_cases_own_scorers(app):
    cases = rows(4)
    cases[0] |= {"tags": ["refunds"], "scorers": [{"type": "contains", "name": "sorry", "value": "sorry"}]}
    cases[1] |= {"tags": ["refunds", "easy"]}
    app.push(suite(), cases)
    result = app.result()
    assert result["tags"] == {"easy": 1, "refunds": 0.75}
    assert result["scorers"] == {"contains": 1, "sorry": 0}


def test_two_scorers_that_render_alike_share_one_score(app):
    app.push(
        suite(scorers=[CONTAINS, CONTAINS | {"name": "again", "value": "{{ word }}"}]), rows(2, word="right")
    )
    assert app.result()["scorers"] == {"contains": 1, "again": 1}


def test_all_passing_is_not_certain(app):
    app.push(suite(), rows(5))
    low, high = app.result(repeats=1)["interval"]
    assert low < high == 1


def test_bad_input_names_its_cause_before_any_spend(app):
    good = app.push(suite(), rows(2))
    for body, status, cause in [
        ({"repo": "nowhere"}, 404, "nowhere"),
        ({"sha": "0" * 40}, 404, "0" * 40),
        ({"sha": "working-tree"}, 404, "working-tree"),
        ({"repeats": 0}, 422, "repeats"),
        ({"repeats": 101}, 422, "100"),
        ({"aggregate": "max"}, 422, "aggregate"),
        ({"suite": "../../etc/passwd"}, 422, "outside"),
    ]:
        reply = app.client.post("/v1/jobs", {"repo": app.name, "sha": good} | body)
        assert (reply.status, cause in reply.text) == (status, True), reply.text
    for text, cause in [
        ("name: [broken", "fairdraw.yaml"),
        (json.dumps(suite(repeets=3)), "repeets"),
        (json.dumps(suite("{{ topic }}")), "topic"),
        (json.dumps(suite(scorers=[{"type": "contains", "value": "{{ question[99:] }}"}])), "cases.jsonl"),
        (json.dumps(suite(target={"model": "keyed/small", "prompt": "x"})), "UNSET"),
        (None, "fairdraw.yaml"),
    ]:
        reply = app.post(app.commit({"fairdraw.yaml": text}))
        assert (reply.status, cause in reply.text) == (422, True), reply.text
    assert app.calls() == {}


def test_export_has_every_output_and_score(app):
    app.push(suite("break:1", scorers=[CONTAINS, JUDGE]), rows(2))
    app.result(repeats=2)
    draws = app.get("/v1/export", repo=app.name)["draws"]
    found = sorted(
        (d["case"], d["output"]["text"], {s["scorer"]: s["value"] for s in d["scores"]}["contains"])
        for d in draws
    )
    assert found == [("c0", "wrong", 0)] * 2 + [("c1", "right", 1)] * 2


def test_a_job_uses_the_newest_draws_and_export_pages_through_all(app):
    app.push(suite(), rows(12))
    app.fake.answer = lambda call: "wrong"
    app.result(repeats=10)
    app.fake.answer = lambda call: "right"
    assert app.result(repeats=60)["mean"] == pytest.approx(50 / 60)
    assert (app.result()["mean"], app.result()["repeats"]) == (1, 50)
    first = app.get("/v1/export", repo=app.name)
    second = app.get("/v1/export", repo=app.name, after=first["next"])
    assert len({(draw["case"], draw["draw"]) for draw in first["draws"] + second["draws"]}) == 720
