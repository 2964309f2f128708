"""A service that is upgraded carries on from what an earlier release left."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.ledger.history import CASES, deployment
from tests.support.project import Project, steered
from tests.support.provider import FakeProvider
from tests.support.service import Client

HISTORIES = sorted((Path(__file__).parent / "histories").glob("*.xz"))
JUDGED = ["first", "baseline", "fail", "mended", "overridden"]


@pytest.fixture(scope="module", params=HISTORIES, ids=lambda path: path.name[:4])
def app(request, tmp_path_factory):
    """Upgraded, and past the job that was running when the old service was killed."""
    stored, folder = json.loads(lzma.decompress(request.param.read_bytes())), tmp_path_factory.mktemp("old")
    (folder / "data").mkdir()
    with closing(sqlite3.connect(folder / "data" / "ledger.db")) as db:
        db.executescript(stored["sql"])
    with FakeProvider(steered) as fake, deployment(folder, fake) as service:
        app = Project(folder / "app", "app", service, fake)
        app.git("fast-import", "--quiet", stdin=stored["git"])
        app.old = {name: each["job"] for name, each in stored["jobs"].items()}
        app.requests = {name: each["request"] for name, each in stored["jobs"].items()}
        # Its baseline has scores from older scorers, so it must not go on under its old plan.
        assert "run it again" in app.client.wait(app.old["killed"])["error"]
        app.resumed = app.finish(**app.requests["killed"]), app.calls()
        yield app
        assert "Traceback" not in service.logs


def test_a_job_that_was_running_is_posted_again_and_makes_the_calls_that_it_lacked(app):
    job, calls = app.resumed
    assert (job["state"], job["error"]) == ("done", None)
    assert (job["result"]["verdict"], calls) == ("pass", {"small": CASES, "judge": CASES})


def test_a_cancelled_job_resumes(app):
    app.calls()
    assert app.result(**app.requests["cancelled"])["verdict"] == "pass"
    assert app.calls() == {"small": CASES, "judge": CASES}


def test_every_old_job_and_page_opens(app):
    form = {"Content-Type": "application/x-www-form-urlencoded", "Origin": app.service.url}
    browser = Client(app.service.port)
    cookie = browser.request("POST", "/sign-in", f"token={app.client.token}", form).headers["Set-Cookie"]
    paths = ["/", "/suite?repo=app", *(f"/jobs/{job['id']}" for job in app.old.values())]
    for old in app.old.values():
        if old["result"]:
            job = app.get(f"/v1/jobs/{old['id']}")
            for name in ("verdict", "reason", "mean", "interval", "decided", "override", "changes", "sd"):
                assert job["result"].get(name) == old["result"].get(name)
            assert (job["calls"], job["cost_usd"]) == (old["calls"], old["cost_usd"])
            assert app.get(f"/v1/jobs/{old['id']}/diff", show="all")["total"] == CASES
            assert app.get(f"/v1/jobs/{old['id']}/case", case="c11")["draws_after"][0]["text"] == "right"
            paths.append(f"/jobs/{old['id']}/case?case=c0")
    for path in paths:
        assert browser.request("GET", path, headers={"Cookie": cookie.partition(";")[0]}).status == 200, path
    assert app.get("/v1/reference", repo="app")["sha"] == app.old["first"]["sha"]
    assert {"override", "reference"} <= {each["kind"] for each in app.get("/v1/audit")["decisions"]}
    exported = app.get("/v1/export", repo="app")["draws"]
    assert (
        sum(draw["job"] == app.old["fail"]["id"] and bool(draw["scores"]) for draw in exported) == 2 * CASES
    )


@pytest.mark.parametrize("name", JUDGED)
def test_a_verdict_stands_and_costs_no_call(app, name):
    app.calls()
    old, request = app.old[name]["result"], app.requests[name]
    results = [app.result(**request)]
    if "pr" in request:
        app.branch(f"{name}-again", request["sha"])
        results.append(app.result(app.commit(), pr=name))  # a new job, which must find the old verdict
    for result in results:
        assert (result["decided"], result["override"]) == (old["decided"], old["override"])
        assert result["earlier_verdicts"] == old["earlier_verdicts"]
    assert app.calls() == {}


def test_the_floor_and_the_reference_still_inform_a_new_job(app):
    result = app.result(**app.requests["baseline"], repeats=3)
    assert result["noise_floor"]["job"] == app.old["floor"]["id"]
    assert (result["reference"]["sha"], result["reference"]["mean"]) == (app.old["first"]["sha"], 1)
