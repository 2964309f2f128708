"""The budget holds under default settings, and is not wasted."""

import pytest

from tests.support.project import Project, number, rows, suite
from tests.support.provider import Answer, FakeProvider, Hang
from tests.support.servers import until
from tests.support.service import Deployment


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


def test_an_unpriced_model_is_held_to_the_budget_and_its_cost_is_an_estimate(app):
    app.fake.answer, app.fake.usage = lambda call: "right", (100, 4000)
    app.push(suite(target={"model": "lab/unpriced", "prompt": "{{ question }}"}), rows(100))
    notes = app.client.post("/v1/check", {"repo": app.name, "sha": "main"}).json["notes"]
    assert any("$30 a million output tokens" in note for note in notes)
    job = app.finish(repeats=1)
    assert (job["state"], job["cost_estimated"], job["budget_usd"]) == ("over_budget", True, 10)
    assert 9.8 < job["cost_usd"] == pytest.approx(app.fake.total * 0.1205) and job["cost_usd"] <= 10


def test_a_killed_workers_calls_are_not_booked_at_their_worst_case(tmp_path):
    with FakeProvider(lambda call: "right" if fake.total < 20 else Hang(), usage=(20, 20)) as fake:
        fake.price = {"input": 2.5, "output": 10}
        settings = {"providers": {"lab": fake.settings()}, "repos": {"app": {"url": tmp_path / "app"}}}
        with Deployment(tmp_path / "service", settings | {"lease_seconds": 1}) as service:
            app = Project(tmp_path / "app", "app", service, fake)
            app.push(suite(target={"model": "lab/small", "prompt": "{{ question }}"}), rows(100))
            job = app.post(repeats=1).json
            until(lambda: fake.in_flight == 64)
            service.api.kill()
            fake.answer = lambda call: "right"
            service.api.start()
            job = app.client.wait(job)
    assert (job["state"], job["cost_estimated"]) == ("done", True)
    assert job["cost_usd"] <= fake.total * 0.0003
