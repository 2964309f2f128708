"""Jobs, replies and pages of a running service."""

import socket
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import numpy as np
import sqlalchemy as sa

from benchmarks.findings import at_least, at_most, noted
from benchmarks.speed import workloads as w
from benchmarks.speed.workloads import LARGE, SMALL, Workload
from runner.ledger.schema import jobs, outcomes
from runner.stats.changes import classify
from runner.stats.estimate import compare
from runner.stats.gate import decide
from runner.stats.sequential import Rule
from runner.stats.tally import Tally
from tests.support.project import Project
from tests.support.servers import Postgres, Redis
from tests.support.service import FAIRDRAW, Deployment, start_cli


@contextmanager
def _service(parent, workload, url, settings=None, **stores):
    folder = Path(tempfile.mkdtemp(dir=parent))
    repo = {"url": folder / "app", "job_budget_usd": 100_000}
    given = workload.settings(url) | {"repos": {"app": repo}} | (settings or {})
    with Deployment(folder / "service", given, **stores) as service:
        app = Project(folder / "app", "app", service, None)
        app.push(**{"README.md": "The suites are on branches."})
        yield app


def _run(app, workload, name):
    """A commit with no baseline, timed through `run --url`."""
    sha = app.propose(name, **workload.files(f"{name} "))
    run = w.timed(FAIRDRAW, "run", sha, "--repo", "app", "--json", env=app.service.remote_env())
    assert run.job["calls"] == workload.calls
    return run


def fleet(folder):
    with w.provider() as url, Redis() as redis, Postgres(durable=True) as postgres:
        for name, database in [("SQLite", None), ("PostgreSQL", postgres.new_database())]:
            with _service(folder, LARGE, url, redis_url=redis.url, database_url=database) as app:
                pairs = [(_run(app, LARGE, f"b{n}"), w.embedded(folder, LARGE, url)[1]) for n in range(3)]
            served, alone = (w.middle(side).seconds for side in zip(*pairs, strict=True))
            yield at_most(
                f"large through the API, arq and a worker on {name}, times embedded", served / alone, 1.5
            )


def scaling(folder):
    workload, seconds = Workload(8000, 3, 1024, 0.5), {}
    with w.provider(workload.latency) as url, Redis() as redis, Postgres(durable=True) as postgres:
        for workers in (1, 4):
            stores = {"redis_url": redis.url, "database_url": postgres.new_database(), "workers": workers}
            with _service(folder, workload, url, {"worker_concurrency": 256}, **stores) as app:
                seconds[workers] = _run(app, workload, "b").seconds
            yield noted(f"{workload.calls:,} calls of 0.5 s on {workers} x 256", seconds[workers], " s")
    yield at_least("four workers, times one", seconds[1] / seconds[4], 3.6)


def replies(folder):
    with w.provider() as url:
        for workload in (SMALL, LARGE):
            with _service(folder, workload, url) as app:
                app.push(**workload.files())
                app.result()
                app.branch("docs")
                shas = iter([app.push(**{"README.md": str(n)}) for n in range(9)])
                size = f"{workload.cases:,} cases"
                yield at_most(f"a re-post, {size}", w.milliseconds(app.result), 300, " ms")
                unchanged = w.milliseconds(lambda app=app, shas=shas: app.result(next(shas)))
                yield at_most(f"a commit that changes nothing measured, {size}", unchanged, 300, " ms")
    yield at_most("--help", w.middle([w.timed(FAIRDRAW, "--help") for _ in range(9)]).seconds, 0.2, " s")
    yield at_most("run --url, until its first request", median(_until_request() for _ in range(9)), 0.4, " s")


def _until_request():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        url, began = f"http://127.0.0.1:{server.getsockname()[1]}", time.perf_counter()
        with start_cli("run", "main", "--url", url, "--repo", "app", env={"FAIRDRAW_TOKEN": "t"}) as process:
            server.accept()[0].close()
            seconds = time.perf_counter() - began
            process.kill()
    return seconds


def statistics(_):
    chance = np.random.default_rng(0)
    rates = chance.random((10_000, 1))
    sides = [(chance.random((10_000, 10)) < rates).astype(float) for _ in range(2)]

    def gate_and_diff():
        candidate, baseline = map(Tally.of, sides)
        none = np.zeros(len(rates), dtype=bool)
        rule = Rule(0.4, "auto", 24)
        decide(candidate, baseline, shared=none, critical=none, rule=rule)
        compare(candidate, baseline, none)
        classify(candidate, baseline, none)

    yield at_most(
        "the gate and each case's change, 10,000 cases x 10", w.milliseconds(gate_and_diff), 1000, " ms"
    )


def pages(folder):
    workload = replace(LARGE, cases=10_000, repeats=10)
    with w.provider() as url, _service(folder, workload, url) as app:
        app.push(**workload.files(scorers=[w.CONTAINS]))
        floor = app.result(kind="noise_floor", repeats=2)["job"]
        before = app.result()["job"]
        job = app.result(app.push(**workload.files("reworded ", scorers=[w.CONTAINS])))["job"]
        _invent_history(app.service, before, 1000)
        case = app.get(f"/v1/jobs/{job}/diff", show="all")["cases"][0]["case"]
        cookie = _signed_in(app)
        shown = {
            "home": "/",
            "job": f"/jobs/{job}",
            "job, searched": f"/jobs/{job}?show=all&search=99",
            "two jobs compared": f"/jobs/{job}?against={before}&show=all",
            "noise floor": f"/jobs/{floor}",
            "case": f"/jobs/{job}/case?case={case}",
            "suite": "/suite?" + urlencode({"repo": "app", "suite": "fairdraw.yaml"}),
        }
        for name, path in shown.items():
            yield at_most(f"page: {name}", _time_to_get(app, path, cookie), 200, " ms")
        for name, path in shown.items():
            app.service.api.restart()
            _time_to_get(app, "/", cookie)
            yield noted(f"page: {name}, with nothing cached", _time_to_get(app, path, cookie, times=1), " ms")
        between = _time_to_get(app, f"/v1/jobs/{job}/diff?against={before}&show=all")
        yield at_most("API: the diff of two jobs", between, 1000, " ms")
        queries = [
            f"jobs/{job}",
            f"jobs/{job}/diff?show=all",
            "jobs",
            "export?repo=app",
            "quarantine?repo=app&sha=main",
        ]
        for query in [*queries, "what-if?repo=app&threshold=0.9&drop=0.01"]:
            yield noted(f"API: /v1/{query.replace(job, 'ID')}", _time_to_get(app, f"/v1/{query}"), " ms")


def _signed_in(app):
    form = {"Content-Type": "application/x-www-form-urlencoded", "Origin": app.service.url}
    reply = app.client.request("POST", "/sign-in", urlencode({"token": app.client.token}), form)
    return {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}


def _time_to_get(app, path, headers=None, times=9):
    def get():
        reply = app.client.request("GET", path, headers=headers)
        assert reply.status == 200, (path, reply.status, reply.text[:300])

    return w.milliseconds(get, times)


def _invent_history(service, job, commits):
    """Copies of a real job. The last fifty, which a case's history reads, get its cases too."""
    with service.ledger() as ledger, ledger.db.write() as tx:
        row = dict(tx.execute(sa.select(jobs).where(jobs.c.id == job)).one()._mapping)
        for age in range(1, commits + 1):
            name = f"{age:016x}"
            times = {
                "created_at": row["created_at"] - 3600 * age,
                "committed_at": row["committed_at"] - 3600 * age,
            }
            tx.execute(
                jobs.insert().values(row | times | {"id": name, "identity": name, "sha": f"{age:040x}"})
            )
            if age <= 50:
                copied = sa.select(sa.literal(name), *list(outcomes.c)[1:]).where(outcomes.c.job == job)
                tx.execute(outcomes.insert().from_select(list(outcomes.c), copied))
