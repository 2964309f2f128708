"""Trials on a service: they never gate, and they grant nothing that a commit could not have."""

import re

import pytest

from tests.support.project import number, rows, suite


def trial(app, sha="main", client=None, **body):
    client = client or app.client
    posted = client.post("/v1/trials", {"repo": app.name, "sha": sha, **body})
    assert posted.status in (200, 202), posted.text
    return client.get(f"/v1/jobs/{posted.json['id']}", wait=60).json


def wordings(count):
    return [{"name": f"w{n}", "set": {"target.prompt": f"w{n} {{{{ question }}}}"}} for n in range(count)]


def test_committing_the_luckiest_of_20_variants_gains_nothing(app):
    """Every wording loses half of the cases, but for w7's first output of each, which is pure luck."""
    seen = set()

    def answer(call):
        wording, first = re.search(r"\w+\d", call.prompt)[0], call.prompt not in seen
        seen.add(call.prompt)
        return "right" if wording == "v1" or (wording == "w7" and first) or number(call) % 2 else "wrong"

    app.fake.answer = answer
    app.push(suite(repeats=1), rows(20))
    base = app.result()
    series = app.get("/v1/suite", repo=app.name)["series"]
    exported = app.get("/v1/export", repo=app.name)["draws"]
    job = trial(app, variants=wordings(20))
    best = max(job["result"]["variants"], key=lambda each: each["mean"])
    assert (best["name"], best["mean"]) == ("w7", 1)
    assert app.get("/v1/suite", repo=app.name)["series"] == series
    assert app.get("/v1/export", repo=app.name)["draws"] == exported
    assert app.post(kind="rescore", outputs_of=job["id"]).status == 422

    sha = app.propose("lucky", suite("w7", repeats=1))
    assert trial(app, sha)["result"]["variants"][0]["mean"] == 1
    result = app.result(sha, pr="#1")
    assert (result["verdict"], result["mean"], result["earlier_verdicts"]) == ("fail", 0.5, [])
    other = app.result(app.propose("other", suite("w3", repeats=1)), pr="#2")
    assert (other["verdict"], other["mean"]) == ("fail", 0.5)
    assert result["baseline"]["mean"] == base["mean"]
    assert [each["id"] for each in app.get("/v1/jobs", repo=app.name, pr="#1")["jobs"]] == [result["job"]]


@pytest.mark.parametrize("lab", ["embedded"], indirect=True)
def test_a_token_gets_no_more_from_a_trial_than_from_a_commit(app):
    app.push(suite(budget_usd=0.5), rows(3))
    ci, viewer = (app.service.client(role, app.name) for role in ("ci", "viewer"))
    body = {"repo": app.name, "sha": "main", "variants": wordings(2)}
    assert viewer.post("/v1/trials", body).status == 403
    assert app.service.client("ci", "locked").post("/v1/trials", body).status == 404
    rich = app.propose("rich", suite(budget_usd=500))
    job = trial(app, rich, ci, variants=wordings(2), budget_usd=400)
    assert (job["state"], job["budget_usd"]) == ("done", 0.5)
    assert viewer.get(f"/v1/jobs/{job['id']}").json["result"] == job["result"]

    code = app.propose("code", suite(target={"command": ["echo", "right"]}))
    command = {"target.command": '["echo", "other"]'}
    no_model = dict.fromkeys(["target.model", "target.prompt", "target.params"], "null")
    for sha, changes, advice in (
        (code, command, "--rev"),
        ("main", no_model | command, "--rev"),
        ("main", {"target.system": "{file: cases.jsonl}"}, "the file's text"),
    ):
        refused = ci.post("/v1/trials", body | {"sha": sha, "variants": [{"name": "other", "set": changes}]})
        assert refused.status == 403 and advice in refused.json["error"]
