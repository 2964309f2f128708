"""A gate that cannot be re-rolled or loosened."""

import random
from functools import cache

import pytest

from tests.support.project import CONTAINS, JUDGE, number, rows, steered, suite, verdict
from tests.support.provider import Answer, Status
from tests.support.servers import until

QUARANTINE = "- {case: c0, owner: ada, reason: flips, review_by: 2020-01-01}\n"

# test_instrument.py and test_guarantees.py put the same gate on a fleet.
pytestmark = pytest.mark.parametrize("lab", ["embedded"], indirect=True)


def noisy(seed=0):
    """Cases from the twentieth on are coin flips, whatever the order in which they are asked."""
    coin = cache(lambda prompt: random.Random(f"{seed} {prompt}"))
    return lambda call: coin(call.prompt).choice(["right", "wrong"]) if number(call) >= 20 else steered(call)


def test_a_drop_fails_and_the_diff_shows_it(app):
    cases = rows(20)
    cases[5]["severity"] = "high"
    base = app.push(suite(scorers=[CONTAINS, JUDGE]), cases)
    result = app.result(app.propose("pr", suite("break:6", scorers=[CONTAINS, JUDGE])))
    assert result["verdict"] == "fail"
    assert result["changes"] == {"improved": 0, "degraded": 6, "unchanged": 14, "newly_erroring": 0}
    assert (result["baseline"]["sha"], result["baseline"]["delta"]) == (base, pytest.approx(-0.15))
    metrics = {each["name"]: (each["value"], each["baseline"]) for each in result["metrics"]}
    assert (metrics["scorer:contains"], metrics["scorer:helpful"]) == ((0.7, 1), (1, 1))
    assert metrics["cost"] > metrics["cost"][::-1] > (0, 0)
    page = app.diff(result, limit=2)
    assert (page["changes"], page["total"], page["next_offset"]) == (result["changes"], 6, 2)
    worst = page["cases"][0]
    assert (worst["case"], worst["before"]["example"]["text"], worst["after"]["example"]["text"]) == (
        "c5",
        "right",
        "wrong",
    )
    assert worst["after"]["example"]["scores"][1]["reason"] == "It is what it is."
    detail = app.get(f"/v1/jobs/{result['job']}/case", case="c5")
    assert (len(detail["draws_before"]), len(detail["draws_after"]), len(detail["history"])) == (3, 3, 1)


def reshuffled(call):
    """v1 is wrong on the first 6 cases, and any other wording on the next 8."""
    return (
        "wrong" if number(call) in (range(6) if call.prompt.startswith("v1") else range(6, 14)) else "right"
    )


def test_a_harmless_edit_passes_and_one_figure_says_what_it_can_miss(app):
    app.fake.answer, gate = reshuffled, {"tolerance": "auto"}
    app.push(suite(gate=gate), rows(60))
    result = app.result(app.propose("pr", suite("v2", gate=gate)))
    assert (result["verdict"], result["repeats"]) == ("pass", 3)
    assert f"smaller than {result['detectable_drop']:.3f} can be missed" in result["reason"]
    assert "8 cases got worse: c6, c7, c8 and 5 more" in result["reason"]
    check = app.client.post("/v1/check", {"repo": app.name, "sha": "main"}).json
    overview = app.get("/v1/suite", repo=app.name)
    assert check["detectable_drop"] == overview["detectable_drop"] == result["detectable_drop"]
    assert 60 < check["cases_for_tolerance"]["0.1"] < check["cases_for_tolerance"]["0.05"]
    app.switch("main")
    app.push(suite(gate={"tolerance": 0.03}))
    notes = app.client.post("/v1/check", {"repo": app.name, "sha": "main"}).json["notes"]
    assert "0.03 will fail some harmless edits" in notes[-1]


def test_nothing_changes_a_red_verdict(app):
    app.push(suite(), rows(20))
    red = app.propose("pr", suite("break:6"))
    first = app.result(red, pr="1")
    assert first["verdict"] == "fail"
    app.fake.answer = lambda call: "right"  # from now on a fresh draw would pass
    app.calls()
    empty = app.push()
    app.git("commit", "--quiet", "--amend", "--allow-empty", "--message", "Amended")
    amended = app.git("rev-parse", "HEAD")
    loosened = app.push(suite("break:6", repeats=1, gate={"tolerance": 0.9, "max_repeats": 1}))
    for sha, pr in [(red, "1"), (empty, "1"), (amended, "2"), (loosened, "1")]:
        again = app.result(sha, pr=pr, repeats=3)
        assert (again["verdict"], again["decided"], app.calls()) == ("fail", first["decided"], {})
    larger = app.result(red, pr="1", repeats=30)
    assert (larger["verdict"], larger["decided"]["mean"], larger["mean"]) == (
        "fail",
        0.7,
        pytest.approx(0.97),
    )
    app.switch("main")
    app.push(**{"README.md": "moved on"})
    app.git("merge", "--quiet", "--no-ff", "--message", "Merge", red)
    assert app.result("main")["decided"] == first["decided"]


def test_cancelling_keeps_the_draws_that_were_under_way(app):
    app.push(suite(), rows(12))
    app.result()
    red = app.propose("pr", suite("break:6"))
    app.fake.latency = 0.5
    app.calls()
    job = app.post(red).json
    until(lambda: app.fake.total == 36)
    app.client.post(f"/v1/jobs/{job['id']}/cancel")
    app.fake.answer, app.fake.latency = (lambda call: "right"), 0
    assert (app.result(red)["verdict"], app.calls()) == ("fail", {"small": 36})


def test_jobs_that_run_at_once_share_their_baseline(app):
    app.fake.latency = 0.05
    app.push(suite(), rows(40))
    shas = [app.propose(f"pr{n}", suite(f"v{n}")) for n in range(2, 5)]
    for job in [app.post(sha).json for sha in shas]:
        assert app.client.wait(job)["result"]["verdict"] == "pass"
    assert app.calls() == {"small": 4 * 120}


def test_a_tolerance_draws_on_until_the_verdict_is_clear(app):
    app.fake.answer = noisy()
    gate = {"tolerance": 0.15}
    app.push(suite(gate=gate), rows(30))
    result = app.result(app.propose("pr", suite("v2", gate=gate)), repeats=1)
    assert (result["verdict"] != "inconclusive", result["repeats"] > 1, result["tolerance"]) == (
        True,
        True,
        0.15,
    )


def test_a_tolerance_out_of_reach_is_inconclusive_and_can_be_overridden(app):
    flips = {}

    def alternating(call):
        flips[call.prompt] = not flips.get(call.prompt)
        return "right" if flips[call.prompt] else "wrong"

    app.fake.answer = alternating
    gate = {"tolerance": 0.001}
    app.push(suite(gate=gate), rows(10))
    result = app.result(app.propose("pr", suite("v2", gate=gate)), repeats=4)
    assert (result["verdict"], "`gate.tolerance`" in result["advice"], result["repeats"]) == (
        "inconclusive",
        True,
        4,
    )
    assert app.client.post(f"/v1/jobs/{result['job']}/override", {"reason": "Read them all"}).status == 200
    after = app.result(app.push(), repeats=4)
    assert (after["verdict"], after["override"]["reason"], after["override"]["by"]) == (
        "inconclusive",
        "Read them all",
        "admin",
    )


def test_a_pull_request_lists_its_verdicts_and_must_show_that_the_drop_is_gone(app):
    app.push(suite(), rows(20))
    red = app.result(app.propose("pr", suite("break:6")), pr="7")
    fixed = app.result(app.push(suite("v2")), pr="7")
    assert (fixed["verdict"], fixed["tolerance"]) == ("pass", pytest.approx(0.2))
    assert fixed["earlier_verdicts"] == [red["decided"]]


def test_a_critical_case_fails_the_gate_whatever_the_commit_calls_it(app):
    app.push(suite(), [*rows(40)[1:], {"id": "c0", "question": "case-0", "severity": "critical"}])
    result = app.result(app.propose("pr", suite("break:1"), rows(40)))
    assert (result["verdict"], "c0" in result["reason"]) == ("fail", True)
    assert sum("break:1 case-0" in call.prompt for call in app.fake.requests) > 3


def test_deleting_or_quarantining_the_broken_cases_does_not_help(app):
    app.push(suite(repeats=3), rows(20))
    deleted = app.result(app.propose("deleted", suite("break:6", repeats=1), rows(22)[6:]))
    assert (deleted["verdict"], deleted["repeats"], deleted["added_cases"], deleted["removed_cases"]) == (
        "fail",
        3,
        2,
        6,
    )
    assert [case["case"] for case in app.diff(deleted, show="added")["cases"]] == ["c20", "c21"]
    listed = "".join(QUARANTINE.replace("c0", f"c{n}") for n in range(6))
    assert (
        app.result(app.propose("hidden", suite("break:6", quarantine="q.yaml"), **{"q.yaml": listed}))[
            "verdict"
        ]
        == "fail"
    )


def test_quarantined_cases_have_a_lane_of_their_own(app):
    app.push(suite("break:1", quarantine="q.yaml", gate={"threshold": 1}), rows(5), **{"q.yaml": QUARANTINE})
    result = app.result()
    assert (result["verdict"], result["mean"], result["cases"]) == ("pass", 1, 4)
    assert [(each["case"], each["mean"], each["overdue"]) for each in result["quarantine"]] == [
        ("c0", 0, True)
    ]


def test_a_low_main_is_red_but_cannot_block_its_repair(app):
    app.push(suite("break:5", gate={"threshold": 0.9}), rows(10))
    assert app.result()["verdict"] == "fail"
    assert app.result(app.propose("docs", **{"README.md": "words"}))["verdict"] == "pass"
    assert app.result(app.propose("worse", suite("break:8")))["verdict"] == "fail"
    reworded = app.result(app.propose("reworded", suite("again break:5", gate={"threshold": 0.9})))
    assert (reworded["verdict"], reworded["final"]) == ("pass", True)
    assert "but was before this change too" in reworded["reason"]
    app.switch("main")
    app.git("merge", "--quiet", "--no-ff", "--message", "Merge", "reworded")
    assert app.result()["verdict"] == "fail"


def test_a_critical_case_that_main_fails_too_blocks_only_main(app):
    app.push(suite("break:1"), [*rows(1, severity="critical"), *rows(9)[1:]])
    assert app.result()["verdict"] == "fail"
    result = app.result(app.propose("pr", suite("again break:1")))
    assert (result["verdict"], "c0 scored under 0.5, as before" in result["reason"]) == ("pass", True)


def test_a_critical_case_that_failed_cannot_be_reworded_through(app):
    app.push(suite(gate={"tolerance": 0.5}), [*rows(1, severity="critical"), *rows(9)[1:]])
    assert app.result(app.propose("pr", suite("break:1")), pr="1")["verdict"] == "fail"
    lucky = iter(["right"] * 5)
    app.fake.answer = lambda call: next(lucky, "wrong") if call.prompt == "v2 case-0" else "right"
    assert app.result(app.push(suite("v2")), pr="1")["verdict"] == "fail"


def test_a_mean_of_zero_on_both_sides_is_never_a_pass(app):
    app.push(suite("break:5"), rows(5))
    for sha in app.propose("pr", suite("again break:5")), app.propose("docs", **{"README.md": "words"}):
        result = app.result(sha)
        assert (result["verdict"], "Every case scores 0" in result["reason"]) == ("inconclusive", True)


def test_a_first_run_with_no_whole_output_is_inconclusive(app):
    app.fake.answer = lambda call: Answer("Let me th", finish_reason="length")
    result = app.result(app.push(suite(), rows(5)))
    assert (result["verdict"], "empty or cut off" in result["reason"]) == ("inconclusive", True)


def test_a_floor_that_jumps_alerts_and_counts_only_once_another_confirms_it(app):
    def floor(answer):
        app.fake.answer = answer
        alerts = app.result("main", kind="noise_floor", repeats=3)["alerts"]
        app.fake.answer = steered
        return " ".join(alert["message"] for alert in alerts)

    def spoiled(call):
        return "wrong" if number(call) % 2 else "right"

    gate = {"tolerance": "auto"}
    app.push(suite(gate=gate), rows(40))
    assert floor(steered) == ""
    calm = app.result(app.propose("one", suite("v2", gate=gate)))
    assert "use neither this measurement" in floor(spoiled)
    later = app.result(app.propose("two", suite("v3", gate=gate)), repeats=4)
    assert (later["baseline"]["mean"], later["baseline"]["repeats"]) == (1, 4)
    assert later["tolerance"] <= calm["tolerance"]
    assert app.diff(later, show="all")["cases"][1]["before"]["draws"] == 4
    assert "now use this one" in floor(spoiled)
    assert app.result(app.propose("three", suite("v4", gate=gate)))["tolerance"] > calm["tolerance"]


def test_a_retired_baseline_serves_its_stored_draws_or_an_older_commits(app):
    retired = {"model": "lab/other", "prompt": "{{ question }}"}
    app.fake.answer = lambda call: "right"
    drawn = app.push(suite(target=retired, gate={"threshold": 0.5}), rows(20))
    app.result(repeats=2)
    gone = Status(404, {"error": {"message": "The model was retired", "code": "model_not_found"}})
    app.fake.answer = lambda call: gone if call.model == "other" else steered(call)
    worse = app.result(app.propose("worse", suite("break:8")))
    assert (worse["verdict"], worse["baseline"]["repeats"], "retired" in worse["baseline"]["problem"]) == (
        "fail",
        2,
        True,
    )
    app.switch("main")
    app.push(suite(target=retired | {"prompt": "new {{ question }}"}, gate={"threshold": 0.5}))
    repair = app.result(app.propose("repair", suite()))
    assert (repair["verdict"], repair["baseline"]["sha"]) == ("pass", drawn)


def test_an_outage_of_the_baseline_does_not_lift_the_gate(app):
    app.push(suite(), rows(5))
    app.fake.answer = lambda call: Status(503) if call.prompt.startswith("v1") else steered(call)
    assert app.finish(app.propose("pr", suite("break:5")))["state"] == "error"


def test_a_broken_main_keeps_its_gate_and_lets_the_repair_in(app):
    app.push(suite(gate={"threshold": 0.9}), rows(10))
    app.commit({"fairdraw.yaml": "name: [broken"})
    assert app.result(app.propose("repair", suite()))["verdict"] == "pass"
    assert app.result(app.propose("sly", suite("break:5")))["verdict"] == "fail"


def test_a_flat_mean_over_many_changed_cases_is_called_out(app):
    app.fake.answer = lambda call: "right" if call.prompt.startswith("v1") == (number(call) % 2) else "wrong"
    app.push(suite(), rows(120))
    result = app.result(app.propose("pr", suite("v2")))
    assert (result["changes"]["improved"], result["changes"]["degraded"]) == (60, 60)
    assert "flat score hides 120" in result["reason"]


def test_a_release_tag_can_be_the_baseline(app):
    gate = {"baseline": "v*"}
    released = app.push(suite(gate=gate), rows(20))
    app.git("tag", "v1.0")
    app.push(suite("break:6", gate=gate))
    result = app.result(app.propose("pr", suite("again break:6", gate=gate)))
    assert (result["verdict"], result["baseline"]["sha"]) == ("fail", released)
    assert app.result(app.propose("docs", **{"README.md": "words"}))["verdict"] == "pass"
    app.switch("main")
    stricter = {"gate": gate, "scorers": [CONTAINS, CONTAINS | {"name": "polite", "value": "please"}]}
    app.push(suite(**stricter), rows(15))
    later = app.result(app.propose("later", suite("v2", **stricter)))  # not blamed for what main has changed
    assert (later["verdict"], later["instrument_offset"], later["cases"]) == ("pass", -0.5, 15)


def test_renaming_a_field_keeps_the_comparison(app):
    app.push(suite(), rows(20))
    renamed = [{"id": row["id"], "q": row["question"]} for row in rows(20)]
    target = {"model": "lab/small", "prompt": "break:6 {{ q }}"}
    assert app.result(app.propose("pr", suite(target=target), renamed))["verdict"] == "fail"


def test_a_noise_floor_names_the_judge_and_informs_later_results(app):
    turns = iter(range(10**6))

    def answer(call):
        return verdict(next(turns) % 2) if call.model == "judge" and number(call) == 0 else steered(call)

    app.fake.answer = answer
    app.push(suite(scorers=[JUDGE]), rows(6))
    floor = app.result(kind="noise_floor", repeats=4)
    assert ("verdict" in floor, floor["sd"] > 0, floor["judge_share"]) == (
        False,
        True,
        pytest.approx(1),
    )
    assert [(each["case"], each["cause"]) for each in floor["unstable"]] == [("c0", "judge")]
    assert sum(each["count"] for each in floor["histogram"]) == 4
    app.calls()
    again = app.result(kind="noise_floor", repeats=2)
    assert (again["job"] != floor["job"], app.calls()["small"]) == (True, 12)
    result = app.result()
    assert (result["repeats"], result["noise_floor"]["stale"], app.calls()) == (6, False, {})
    estimate = app.client.post("/v1/check", {"repo": app.name, "sha": "main", "repeats": 8}).json
    assert (estimate["draws_missing"], estimate["calls"], estimate["cost_usd"] > 0) == (12, 24, True)
    assert estimate["detectable_drop_by_repeats"]["1"] > estimate["detectable_drop_by_repeats"]["12"]
    proposals = app.get("/v1/quarantine", repo=app.name, sha="main")["proposals"]
    assert [each["case"] for each in proposals] == ["c0"]
    changed = app.result(app.push(suite("v2", scorers=[JUDGE])))
    assert changed["noise_floor"]["stale"]
    assert app.get(f"/v1/jobs/{floor['job']}")["result"]["stale"]


def test_a_noise_floor_cannot_peek_at_a_candidate(app):
    app.push(suite(), rows(5))
    assert app.result(app.propose("pr", suite("break:5")), kind="noise_floor")["mean"] == 1


def test_a_suite_that_is_not_trusted_yet_has_no_floor(app):
    app.push(**{"README.md": "no suite"})
    reply = app.post(app.propose("pr", suite(), rows(5)), kind="noise_floor")
    assert (reply.status, "not on the main branch" in reply.text) == (422, True)


def test_cases_without_ids_do_not_lose_their_baseline_to_a_renamed_column(app):
    app.push(suite(), [{"question": f"case-{n}"} for n in range(20)])
    target = {"model": "lab/small", "prompt": "break:20 {{ query }}"}
    renamed = app.propose("renamed", suite(target=target), [{"query": f"case-{n}"} for n in range(20)])
    rewritten = app.propose("rewritten", suite(target=target), [{"query": f"case-{n}?"} for n in range(20)])
    assert [app.result(sha)["verdict"] for sha in (renamed, rewritten)] == ["fail", "inconclusive"]


def test_a_critical_case_without_a_score_is_never_a_pass(app):
    app.fake.answer = lambda call: (
        "Hmm." if call.model == "judge" and "wrong" in call.prompt else steered(call)
    )
    app.push(
        suite(scorers=[JUDGE]), [{"id": "c0", "question": "case-0", "severity": "critical"}, *rows(9)[1:]]
    )
    result = app.result(app.propose("pr", suite("break:1", scorers=[JUDGE])), repeats=1)
    assert (result["verdict"], "c0" in result["reason"]) == ("inconclusive", True)
    app.fake.answer = steered
    assert app.result("pr", repeats=1)["verdict"] == "pass"


def test_leaving_a_model_that_is_down_is_inconclusive_until_it_answers(app):
    app.push(suite(target={"model": "lab/other", "prompt": "{{ question }}"}), rows(10))
    app.fake.answer = lambda call: Status(503) if call.model == "other" else "wrong"
    moved = app.propose("pr", suite())
    assert app.result(moved)["verdict"] == "inconclusive"
    app.fake.answer = lambda call: "right"
    assert app.result(moved)["verdict"] == "fail"


def test_a_baseline_that_is_back_as_soon_as_the_commit_works_is_not_given_up(app):
    def answer(call):
        asked_as_a_control = app.fake.calls["small"] > 6
        return Status(503) if call.model == "other" and not asked_as_a_control else "right"

    app.push(suite(target={"model": "lab/other", "prompt": "{{ question }}"}), rows(2))
    app.fake.answer = answer
    moved = app.propose("pr", suite())
    assert app.finish(moved)["state"] == "error"
    assert app.result(moved)["verdict"] == "pass"
