"""Guarantees that hold only through a race, or through two parts of the service meeting."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.jobs.post import post_job
from runner.ledger import batches, jobs, schema
from runner.views.requests import JobRequest
from tests.support.project import number, rows, suite
from tests.support.servers import until


def test_the_noise_floor_reaches_the_gate(labs):
    def verdict_after(floors):
        app, seen = labs("embedded").project(), Counter()
        steady, gate = app.fake.answer, {"max_repeats": 2}

        def swinging(call):
            """In every other repeat, half of the cases go wrong together."""
            seen[call.prompt] += 1
            return "wrong" if seen[call.prompt] % 2 and number(call) % 2 else "right"

        app.push(suite("v1", repeats=2, gate=gate), rows(60))
        app.fake.answer = swinging
        for _ in range(floors):
            app.result(kind="noise_floor", repeats=4)
        app.fake.answer = steady
        app.result(app.push(suite("v2", repeats=2, gate=gate)))
        return app.result(app.propose("pr", suite("break:10", repeats=2, gate=gate)))["verdict"]

    assert verdict_after(floors=0) == "fail"
    assert verdict_after(floors=2) != "fail"


def test_two_jobs_that_conclude_at_once_get_one_verdict(app, monkeypatch):
    app.result(app.push(suite(), rows(3)))
    shas = [app.propose(name, **{"README.md": name}) for name in ("one", "two")]
    both, started, start = threading.Barrier(2, timeout=30), set(), jobs.start

    def note_start(*args):
        started.add(threading.get_ident())
        return start(*args)

    def write_together():
        """All is drawn, so a job's next write is its verdict. Each waits until the other has decided too."""
        if threading.get_ident() in started:
            started.remove(threading.get_ident())
            both.wait()
        return write()

    with app.service.ledger() as service, ThreadPoolExecutor(2) as pool:
        write = service.db.write
        monkeypatch.setattr(jobs, "start", note_start)
        monkeypatch.setattr(service.db, "write", write_together)
        posted = list(pool.map(lambda sha: post_job(service, JobRequest(repo=app.name, sha=sha)).job, shas))
    first, second = (app.client.wait({"id": job, "state": "queued"})["result"] for job in posted)
    assert (started, first["decided"]) == (set(), second["decided"])


@pytest.mark.parametrize("lab", ["embedded"], indirect=True)
def test_a_worker_that_lost_its_lease_cannot_write(app):
    lost, late = threading.Event(), []

    async def answer(call):
        if lost.is_set():
            return "right"
        late.append(call)
        while not lost.is_set():
            await asyncio.sleep(0.01)
        return "wrong"

    app.fake.answer = answer
    job = app.post(app.push(suite(), rows(3))).json
    until(lambda: late)
    with app.service.ledger() as service, service.db.write() as tx:
        tx.execute(schema.batches.update().where(schema.batches.c.job == job["id"]).values(until=0))
        batches.expire_leases(tx, (), 1)
    lost.set()
    assert app.client.wait(job)["result"]["mean"] == 1
