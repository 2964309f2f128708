"""The gate fails closed: a commit is compared with the right baseline, or it does not pass."""

import json

import pytest

from tests.support.project import CONTAINS, files, number, rows, steered, suite
from tests.support.provider import Status

CRITICAL = {"id": "new", "question": "case-0 again", "severity": "critical"}
CODE = "def answer(case):\n    return {!r}\n"


@pytest.fixture
def app(labs):
    """The baseline is chosen when a job is posted, which is the same on a fleet."""
    return labs("embedded").project()


@pytest.mark.parametrize(
    "broken",
    [
        {"fairdraw.yaml": "name: [broken"},
        files(suite(target={"model": "lab/small", "prompt": "{{ qeustion }}"})),
        files(suite(target={"python": "app:answer", "sources": ["nothing.py"]})),
        files(suite(target={"model": "lba/small", "prompt": "{{ question }}"})),
        files(suite(target={"model": "lab/other", "prompt": "{{ question }}"})),
        {"fairdraw.yaml": None},
    ],
    ids=["syntax", "template", "sources", "provider", "model", "deleted"],
)
def test_a_repair_is_compared_with_the_last_commit_that_worked(app, broken):
    gone = Status(404, {"error": {"message": "no such model", "code": "model_not_found"}})
    app.fake.answer = lambda call: gone if call.model == "other" else steered(call)
    worked = app.push(suite(), rows(10))
    app.commit(broken)
    sly = app.result(app.propose("sly", suite("break:5")))
    repair = app.result(app.propose("repair", suite("v2")))
    assert (sly["verdict"], repair["verdict"], repair["baseline"]["sha"]) == ("fail", "pass", worked)


def test_a_baseline_that_never_worked_is_inconclusive_until_overridden(app):
    app.push(suite(target={"python": "app:answer", "sources": ["nothing.py"]}), rows(4))
    result = app.result(app.propose("pr", suite("break:4")))
    assert (result["verdict"], "nothing.py" in result["reason"]) == ("inconclusive", True)
    app.client.post(f"/v1/jobs/{result['job']}/override", {"reason": "The first run that works"})
    assert app.result(app.push())["override"]["reason"] == "The first run that works"


def test_a_renamed_suite_keeps_its_baseline_its_gate_and_its_reds(app):
    good = app.push(suite(repeats=4), rows(10))
    app.result()
    renamed = {"fairdraw.yaml": None, "support.yaml": json.dumps(suite("break:5"))}
    result = app.result(app.propose("pr", **renamed), suite="support.yaml")
    assert (result["verdict"], result["baseline"]["sha"], result["repeats"]) == ("fail", good, 4)
    app.switch("main")
    app.push(**renamed)
    assert app.result(app.push(), suite="support.yaml")["verdict"] == "fail"


def test_code_keeps_its_baseline_when_its_folder_moves(app):
    old = files(suite(target={"python": "app:answer"}), rows(5)) | {"app.py": CODE.format("right")}
    app.commit({f"old/{name}": text for name, text in old.items()})
    moved = {f"old/{name}": None for name in old} | {f"new/{name}": text for name, text in old.items()}
    sha = app.propose("pr", **moved | {"new/app.py": CODE.format("wrong")})
    assert app.result(sha, suite="new/fairdraw.yaml")["verdict"] == "fail"


def test_a_branch_that_left_main_before_its_suite_or_has_no_common_history_must_rebase(app):
    start = app.push(**{"README.md": "words"})
    app.branch("early", start)
    early = app.push(suite("break:5"), rows(10))
    assert app.result(early)["verdict"] == "ungated"  # main has never had the suite
    app.switch("main")
    app.push(suite(), rows(10))
    app.git("switch", "--quiet", "--orphan", "unrelated")
    unrelated = app.push(suite("break:5"), rows(10))
    app.switch("early")
    for sha in (app.push(), unrelated):
        result = app.result(sha)
        assert (result["verdict"], "Rebase" in result["advice"]) == ("inconclusive", True)


def test_on_main_a_red_stays_red_until_it_is_fixed_or_accepted(app):
    good = app.push(suite(), rows(10))
    app.result()
    app.push(suite("break:5"))  # pushed together with the next, so never evaluated
    red = app.result(app.push(**{"README.md": "words"}))
    assert (red["verdict"], red["baseline"]["sha"]) == ("fail", good)
    assert app.result(app.push())["verdict"] == "fail"
    assert app.result(app.push(None, rows(10)[5:]))["verdict"] == "fail"
    app.client.post(f"/v1/jobs/{red['job']}/override", {"reason": "Wanted"})
    assert app.result(app.push(None, rows(10)))["verdict"] == "pass"


def test_a_red_stays_red_where_nothing_has_passed_yet(app):
    app.push(suite(), rows(10))
    assert [app.result(sha)["verdict"] for sha in (app.push(suite("break:5")), app.push())] == [
        "fail",
        "fail",
    ]


def test_evaluating_an_ancestor_afterwards_does_not_turn_a_red_green(app):
    app.push(suite(gate={"tolerance": 0.3}), rows(40))
    app.result()
    between, last = (app.push(suite(f"break:{n}", gate={"tolerance": 0.3})) for n in (5, 10))
    first = app.result(last)
    assert (first["verdict"], app.result(between)["verdict"]) == ("fail", "pass")
    assert app.result(last)["decided"] == first["decided"]


def test_an_old_branch_meets_the_critical_cases_that_main_has_added(app):
    app.push(suite(), rows(40))
    worse, harmless = app.propose("worse", suite("break:1")), app.propose("harmless", suite("v2"))
    app.switch("main")
    app.push(None, [*rows(40), CRITICAL])
    result = app.result(worse)
    assert (result["verdict"], "new" in result["reason"], result["instrument_change"]) == ("fail", True, None)
    assert app.result(harmless)["verdict"] == "pass"
    renamed = [{"id": row["id"], "q": row["question"]} for row in [*rows(40), CRITICAL]]
    renamed[-1]["severity"] = "critical"
    app.push(suite(target={"model": "lab/small", "prompt": "{{ q }}"}), renamed)
    assert app.result(harmless)["verdict"] == "inconclusive"


def test_a_verdict_on_fewer_repeats_than_the_suites_is_not_final(app):
    app.push(suite(), rows(10))
    sha = app.propose("pr", suite("v2"))
    glance = app.result(sha, repeats=1)
    assert (glance["verdict"], glance["final"]) == ("pass", False)
    app.fake.answer = lambda call: "wrong" if call.prompt.startswith("v2") and number(call) else "right"
    real = app.result(sha)
    assert (real["verdict"], real["final"]) == ("fail", True)
    assert app.result(sha, repeats=1)["decided"] == real["decided"]


@pytest.mark.parametrize("column", ["n", "number"])
def test_the_name_of_a_column_does_not_change_the_verdict(app, column):
    def cases(start):
        return [{"id": f"c{n}", column: start + n, "expected": f"<{start + n}>"} for n in range(10)]

    code = f"def answer(case):\n    return '<%d>' % case[{column!r}]\n"
    app.push(
        suite(target={"python": "app:answer"}, scorers=[CONTAINS | {"value": "{{ expected }}"}]),
        cases(0),
        **{"app.py": code},
    )
    assert app.result(app.propose("pr", None, cases(100), **{"app.py": f"{code}\n"}))["verdict"] == "pass"


def test_a_new_column_does_not_hide_the_cases_that_a_commit_deletes(app):
    def verdict(name, cases):
        result = app.result(
            app.propose(name, suite("v2 {{ lang }}"), [case | {"lang": "en"} for case in cases])
        )
        return result["verdict"], "deletes cases" in result["reason"]

    plain = [{"question": f"case-{n}"} for n in range(4)]
    cases = [plain[0] | {"severity": "critical"}, *plain[1:]]
    app.push(suite(), cases)
    assert verdict("whole", cases) == ("pass", False)
    assert verdict("fewer", cases[:3]) == verdict("demoted", plain) == ("inconclusive", True)


def test_a_commit_cannot_swap_a_critical_question_for_an_easier_one(app):
    cases = [*rows(1, severity="critical"), *rows(4)[1:]]
    app.push(suite(), cases)
    easier = [cases[0] | {"question": "case-9"}, *cases[1:]]
    result = app.result(app.propose("both", suite("break:1"), easier))
    assert (result["verdict"], "critical case c0" in result["reason"]) == ("inconclusive", True)
    assert app.result(app.propose("alone", None, easier))["verdict"] == "pass"
    noted = [case | {"note": "new"} for case in cases]
    assert app.result(app.propose("noted", suite("v2"), noted))["verdict"] == "pass"


def test_a_collapse_that_one_repeat_cannot_show_gets_more_repeats(app):
    app.push(suite(repeats=1), rows(4))
    harmless = app.result(app.propose("fine", suite("v2", repeats=1)))
    broken = app.result(app.propose("pr", suite("break:4", repeats=1)))
    assert [(each["verdict"], each["repeats"]) for each in (harmless, broken)] == [("pass", 1), ("fail", 3)]


def test_a_commit_cannot_lower_the_default_repeats(app):
    app.push(suite(), rows(3))
    result = app.result(app.propose("pr", suite("v2", repeats=1)))
    assert (result["repeats"], result["final"]) == (3, True)
