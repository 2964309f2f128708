"""The budget holds under default settings, and is not wasted."""

import pytest

from tests.support.project import number, rows, suite
from tests.support.provider import Answer


@pytest.fixture
def app(labs):
    return labs("embedded").project()


def test_only_the_trusted_branch_or_an_admin_raises_a_budget(app):
    def budget(sha, role="ci", **body):
        reply = app.service.client(role).post("/v1/check", {"repo": app.name, "sha": sha, **body})
        return reply.json["budget_usd"]

    app.commit({"README.md": "No suite yet."})
    assert budget(app.propose("first", suite(budget_usd=500), rows(2))) == 10
    app.switch("main")
    app.push(suite(budget_usd=20), rows(2))
    greedy, modest = app.propose("greedy", suite(budget_usd=500)), app.propose("modest", suite(budget_usd=1))
    assert [budget("main"), budget(greedy), budget(greedy, "admin"), budget(modest)] == [20, 20, 20, 1]
    assert [budget(greedy, budget_usd=usd) for usd in (0, 99)] == [0, 20]
    assert budget(greedy, "admin", budget_usd=99) == 99
    job = app.service.client("ci").finish({"repo": app.name, "sha": greedy, "budget_usd": 99})
    assert job["budget_usd"] == 20


def test_cut_off_outputs_are_counted(lab):
    app = lab.project()
    quoting = 'right {"finish_reason":"length"}'
    app.fake.answer = lambda call: Answer("", finish_reason="length") if number(call) < 2 else quoting
    app.push(suite(), rows(5))
    assert app.result(repeats=3)["cut_off_draws"] == 6
