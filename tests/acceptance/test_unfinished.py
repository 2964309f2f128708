"""No route shows the scores of a job that has not finished."""

import asyncio
from collections import Counter

from tests.support.project import CONTAINS, JUDGE, number, rows, steered, suite
from tests.support.servers import until


def exported(app):
    """How many draws there are, and how many scores of each scorer."""
    draws = app.get("/v1/export", repo=app.name)["draws"]
    return len(draws), Counter(score["scorer"] for draw in draws for score in draw["scores"])


def halfway(app, sha, done, **body):
    """A job that has stored `done` draws, and is stuck on the case that is left."""

    async def answer(call):
        while number(call) == 0 and app.fake.answer is answer:
            await asyncio.sleep(0.02)
        return steered(call)

    app.fake.answer = answer
    path = f"/v1/jobs/{app.post(sha, **body).json['id']}"
    until(lambda: app.get(path)["progress"]["done"] >= done)
    return path


def cancel(app, path):
    assert app.client.post(f"{path}/cancel").json["state"] == "cancelled"
    app.fake.answer = steered


def test_export_waits_until_a_job_has_counted_the_draws(app):
    job = halfway(app, app.push(suite(), rows(10)), 20)
    assert exported(app) == (0, {})
    cancel(app, job)
    assert exported(app) == (0, {})
    assert app.client.get(f"{job}/diff").status == app.client.get(f"{job}/case", case="c1").status == 409
    app.result(app.push())  # another job, which counts what the cancelled one drew
    finished = (30, {"contains": 30})
    assert exported(app) == finished

    more_draws = halfway(app, "main", 45, repeats=5)
    assert exported(app) == finished
    cancel(app, more_draws)


def test_export_hides_new_scores_of_old_draws(app):
    app.result(app.push(suite(), rows(10)))
    job = halfway(app, app.propose("pr", suite(scorers=[CONTAINS, JUDGE])), 20)
    assert exported(app) == (30, {"contains": 30})
    cancel(app, job)


def test_export_hides_a_job_that_ran_out_of_money(app):
    app.fake.usage = (5, 20)
    job = app.finish(app.push(suite(), rows(40)), budget_usd=0.003)
    assert (job["state"], job["progress"]["done"] > 0, exported(app)) == ("over_budget", True, (0, {}))


def test_a_rescore_does_not_show_what_a_cancelled_job_drew(app):
    cancel(app, halfway(app, app.push(suite(), rows(10)), 20))
    reply = app.post(app.propose("pr", suite(scorers=[CONTAINS | {"value": "ri"}])), kind="rescore")
    job = app.client.wait(reply.json) if reply.status < 300 else {"result": None}
    assert (job["result"], exported(app)) == (None, (0, {}))
