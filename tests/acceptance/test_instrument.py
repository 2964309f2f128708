"""A change of instrument is visible, and never blamed on a commit."""

import random

import pytest

from tests.support.project import CONTAINS, JUDGE, number, rows, steered, suite, verdict
from tests.support.provider import Answer, Status

STRICT = JUDGE | {"rubric": "Be strict."}
JUDGED = suite(scorers=[JUDGE])

# test_gate.py and the commands' tests cover the embedded service.
pytestmark = pytest.mark.parametrize("lab", ["fleet"], indirect=True)


def judge_by_rubric(call):
    return verdict(0.8 if "Be strict" in call.prompt else 1) if call.model == "judge" else steered(call)


def new_build(call):
    return Answer(verdict(0.8), build="judge-2") if call.model == "judge" else steered(call)


def test_a_declared_change_rescores_the_baseline_and_publishes_the_offset(app):
    app.fake.answer = judge_by_rubric
    app.push(JUDGED, rows(10))
    old = app.result()
    app.calls()
    new = app.result(app.push(suite(scorers=[STRICT])))
    assert (new["verdict"], new["instrument_offset"], app.calls()) == (
        "pass",
        pytest.approx(-0.2),
        {"judge": 30},
    )
    assert new["instrument_change"]["parts"] == ["scorer helpful: rubric"]
    series = app.get("/v1/suite", repo=app.name)["series"]
    assert [(point["restart"], point["offset"]) for point in series] == [
        (None, None),
        ("scorer helpful: rubric", pytest.approx(-0.2)),
    ]

    refusal = app.client.get(f"/v1/jobs/{new['job']}/diff", against=old["job"])
    assert (refusal.status, "rubric" in refusal.text, f"--outputs-of {old['job']}" in refusal.text) == (
        409,
        True,
        True,
    )
    bridge = app.result(kind="rescore", outputs_of=old["job"])
    assert (app.diff(new, against=bridge["job"])["changes"]["unchanged"], app.calls()) == (10, {})
    assert app.diff(old, show="all")["cases"][0]["after"]["example"]["score"] == 1  # the old scores are kept


def test_a_silent_change_is_noticed_and_no_healthy_commit_goes_red(app):
    app.push(JUDGED, rows(10))
    app.result()
    app.fake.answer = new_build
    app.calls()
    result = app.result(app.propose("pr", suite("v2", scorers=[JUDGE])))
    assert (result["verdict"], result["instrument_offset"]) == ("pass", pytest.approx(-0.2))
    assert (result["baseline"]["mean"], app.calls()) == (pytest.approx(0.8), {"small": 30, "judge": 60})
    assert result["instrument"]["parts"]["judge build of lab/judge"] == "judge-2"


def test_a_build_that_moves_in_mid_job_is_not_pooled(app):
    app.fake.answer = lambda call: new_build(call) if app.fake.calls["judge"] > 100 else steered(call)
    app.push(JUDGED, rows(100))
    assert (app.result()["mean"], app.calls()["small"]) == (pytest.approx(0.8), 300)


def test_builds_that_keep_alternating_are_never_pooled(app):
    pick = random.Random(0)
    app.fake.answer = lambda call: Answer("right", build=f"small-{pick.randrange(10**6)}")
    app.push(suite(), rows(5))
    job = app.finish()
    assert (job["state"], "track_builds" in job["error"]) == ("error", True)


def test_a_rescore_pays_only_for_the_scorers_that_changed_and_resumes(app):
    app.fake.answer = judge_by_rubric
    kept = JUDGE | {"name": "kept", "params": {"max_tokens": 20}}
    app.push(suite(scorers=[kept, CONTAINS]), rows(10))
    app.result()
    app.calls()
    tried = app.propose("try", suite(scorers=[kept, STRICT | {"params": {"max_tokens": 20}}]))
    assert app.finish(tried, kind="rescore", budget_usd=0.003)["state"] == "over_budget"
    assert 0 < app.fake.total < 30
    result = app.result(tried, kind="rescore")
    assert (result["instrument_offset"], app.calls()) == (pytest.approx(-0.1), {"judge": 30})
    assert (len(result["disagreements"]), result["old_mean"]) == (10, 1)


def test_a_rescore_finds_a_silent_change_with_no_target_call(app):
    app.push(JUDGED, rows(10))
    app.result()
    assert app.result(kind="rescore")["instrument_offset"] == 0
    app.fake.answer = new_build
    app.calls()
    assert (app.result(kind="rescore")["instrument_offset"], app.calls()) == (
        pytest.approx(-0.2),
        {"judge": 30},
    )


def test_nothing_to_rescore_is_said_plainly(app):
    app.push(suite(), rows(2))
    reply = app.post(kind="rescore")
    assert (reply.status, "no stored outputs" in reply.text) == (422, True)


def test_a_lenient_scorer_cannot_hide_a_worse_target(app):
    app.push(suite("break:8"), rows(20))
    lenient = suite("break:16", scorers=[{"type": "regex", "value": "right|wrong"}])
    result = app.result(app.propose("pr", lenient))
    assert (result["verdict"], result["instrument_offset"]) == ("inconclusive", pytest.approx(0.4))


def test_a_retired_judge_does_not_block_its_replacement(app):
    app.push(suite(scorers=[JUDGE | {"model": "lab/other"}]), rows(5))
    gone = Status(404, {"error": {"message": "retired", "code": "model_not_found"}})
    app.fake.answer = lambda call: gone if call.model == "other" else steered(call)
    result = app.result(app.propose("pr", JUDGED))
    assert (result["verdict"], result["instrument_offset"]) == ("pass", None)


def test_a_moved_target_build_starts_an_epoch_and_both_sides_are_drawn_again(app):
    app.push(suite(), rows(10))
    assert app.result()["epoch"] == 1
    app.fake.answer = lambda call: Answer("wrong", build="small-2")
    app.calls()
    result = app.result(app.propose("pr", suite("v2")))
    assert (result["verdict"], result["epoch"], result["baseline"]["mean"], app.calls()) == (
        "inconclusive",  # both sides now score 0
        2,
        0,
        {"small": 60},
    )


def test_an_admin_can_start_an_epoch_on_record(app):
    app.fake.answer = lambda call: "wrong"
    app.push(suite(gate={"threshold": 0.5}), rows(4))
    assert app.result()["verdict"] == "fail"
    app.fake.answer = steered
    app.client.post("/v1/epochs", {"repo": app.name, "reason": "A spoiled day"})
    assert app.result()["verdict"] == "pass"
    assert [(each["kind"], each["reason"]) for each in app.get("/v1/audit", repo=app.name)["decisions"]] == [
        ("epoch", "A spoiled day")
    ]


def set_reference(app, sha):
    reply = app.client.post("/v1/reference", {"repo": app.name, "sha": sha, "reason": "A good release"})
    assert reply.status < 300, reply.text
    return reply.json


def test_twenty_small_declines_add_up_against_the_reference(app):
    def fading(call):  # two draws of a case lie 0.05 to either side of a mean that each commit lowers
        if call.model == "small":
            return call.prompt.split()[0]
        step = int(call.prompt.split("step:")[1][:2])
        turns[step, number(call)] = turn = not turns.get((step, number(call)))
        return verdict(0.9 - 0.005 * step + (0.05 if turn else -0.05))

    turns, app.fake.answer = {}, fading
    frozen = app.push(suite("step:00", scorers=[JUDGE]), rows(16))
    set_reference(app, frozen)
    results = [app.result(app.push(suite(f"step:{n:02}", scorers=[JUDGE])), repeats=2) for n in range(1, 21)]
    assert {result["verdict"] for result in results} == {"pass"}
    last = results[-1]["reference"]
    assert (last["sha"], last["delta"], last["interval"][1] < 0) == (frozen, pytest.approx(-0.1), True)
    alerts = app.result(kind="noise_floor", repeats=6)["alerts"]
    assert [alert["kind"] for alert in alerts] == ["drift"]
    moved = set_reference(app, "main")
    app.client.wait(app.get(f"/v1/jobs/{moved['job']}"))
    recorded = app.get("/v1/reference", repo=app.name)
    assert (recorded["previous_sha"], recorded["offset"]) == (frozen, pytest.approx(-0.1))


def test_a_reference_outlives_its_branch_and_its_model(app):
    app.fake.answer = lambda call: "right" if call.model == "other" else steered(call)
    app.push(suite("break:2"), rows(10))
    set_reference(app, app.propose("gone", suite(target={"model": "lab/other", "prompt": "{{ question }}"})))
    app.switch("main")
    app.git("branch", "--quiet", "-D", "gone")
    assert app.result()["reference"]["delta"] == pytest.approx(-0.2)
    retired = Status(404, {"error": {"message": "retired", "code": "model_not_found"}})
    app.fake.answer = lambda call: retired if call.model == "other" else steered(call)
    for result in (app.result(kind="noise_floor"), app.result(app.push())):
        assert ("retired" in result["reference"]["problem"], result["reference"]["mean"]) == (True, 1)


def test_calibration_holds_a_judge_against_labels(app):
    app.fake.answer = lambda call: verdict(int(number(call) < 6))
    app.push(JUDGED, rows(1))
    labelled = [
        {"output": f"answer {n}", "label": n < 5, "fields": {"question": f"case-{n}"}} for n in range(10)
    ]
    job = app.client.post("/v1/calibrations", {"repo": app.name, "sha": "main", "rows": labelled}).json
    result = app.client.wait(job)["result"]
    figures = {
        name: result[name]["value"]
        for name in ("agreement", "kappa", "false_pass", "false_fail", "self_agreement")
    }
    assert figures == pytest.approx(
        {"agreement": 0.9, "kappa": 0.8, "false_pass": 0.2, "false_fail": 0, "self_agreement": 1}
    )
    assert app.calls() == {"judge": 20}


def test_a_scorer_that_forgives_only_the_new_outputs_is_seen_and_splitting_the_change_helps(app):
    lenient = [CONTAINS | {"value": "r"}]
    app.push(suite(), rows(20))
    both = app.result(app.propose("both", suite("break:20", scorers=lenient)))
    assert (both["verdict"], both["instrument_offset"], "+1.000" in both["reason"]) == (
        "inconclusive",
        0,
        True,
    )
    app.switch("main")
    app.push(suite(scorers=lenient))
    assert app.result(app.propose("alone", suite("break:20", scorers=lenient)))["verdict"] == "pass"


def test_adding_cases_and_rewording_the_prompt_together_is_an_ordinary_change(app):
    app.push(JUDGED, rows(10))
    app.result()
    app.calls()
    result = app.result(app.propose("pr", suite("v2", scorers=[JUDGE]), rows(12)))
    assert (result["verdict"], app.calls()) == ("pass", {"small": 42, "judge": 42})


def test_a_retired_baselines_stored_draws_are_all_scored_by_a_new_judge(app):
    app.push(suite(target={"model": "lab/other", "prompt": "{{ question }}"}), rows(120))
    app.fake.answer = lambda call: "right"
    app.result(repeats=1)
    gone = Status(404, {"error": {"message": "retired", "code": "model_not_found"}})
    app.fake.answer = lambda call: gone if call.model == "other" else steered(call)
    result = app.result(app.propose("pr", JUDGED), repeats=2)
    assert all(case["before"] for case in app.diff(result, show="all", limit=120)["cases"])


def test_a_looser_scorer_cannot_forgive_a_critical_case_within_the_noise(app):
    flips = {}

    def answer(call):
        flips[call.prompt] = not flips.get(call.prompt)
        return "no" if number(call) > 9 and flips[call.prompt] else steered(call)

    app.fake.answer = answer
    app.push(suite(), [*rows(1, severity="critical"), *rows(30)[1:]])
    result = app.result(app.propose("pr", suite("break:1", scorers=[CONTAINS | {"value": "r"}])))
    assert (result["verdict"], "critical case c0" in result["reason"]) == ("inconclusive", True)
