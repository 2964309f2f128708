"""A service's ledger with a short history, as a release left it. To add one, run this file in that release:

PYTHONPATH=. python tests/ledger/history.py tests/ledger/histories/FORMAT.json.xz
"""

import asyncio
import json
import lzma
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.project import CONTAINS, JUDGE, Project, number, rows, steered, suite
from tests.support.provider import FakeProvider
from tests.support.servers import until
from tests.support.service import Deployment

CASES = 12


def deployment(folder, fake):
    repos = {"app": {"url": folder / "app"}}
    return Deployment(
        folder, {"providers": {"lab": fake.settings(max_concurrency=100)}, "repos": repos, "lease_seconds": 2}
    )


def version(prompt, judge=JUDGE):
    return suite(prompt, scorers=[CONTAINS, judge], repeats=2, gate={"max_repeats": 2})


async def stalling(call):
    if "stall" in call.prompt and number(call) >= CASES // 2:
        await asyncio.Event().wait()
    return steered(call)


def live(app):
    """Returns each job's request and the job as it was last seen, by name."""
    jobs = {}

    def finish(name, sha, **body):
        jobs[name] = {"sha": sha, **body}, app.result(sha, **body)["job"]

    def stall(name):
        body = {"sha": app.propose(name, version(f"stall {name}")), "pr": name}
        job = app.post(**body).json["id"]
        until(lambda: app.get(f"/v1/jobs/{job}")["progress"]["done"] == 5 * CASES)  # half of its own
        jobs[name] = body, job

    def decide(path, **body):
        assert app.client.post(path, {"reason": "Agreed", **body}).status == 200

    first = app.push(version("v1"), rows(CASES))
    decide("/v1/reference", repo="app", sha=first)
    finish("first", first)
    second = app.push(version("v2"))
    finish("floor", second, kind="noise_floor", repeats=3)
    finish("baseline", second)
    finish("fail", app.propose("mended", version("break:10")), pr="mended")
    finish("mended", app.push(version("v3")), pr="mended")
    finish("overridden", app.propose("accepted", version("break:11")), pr="accepted")
    decide(f"/v1/jobs/{jobs['overridden'][1]}/override")
    finish("rescore", app.propose("rubric", version("v2", JUDGE | {"rubric": "Is it kind?"})), kind="rescore")
    stall("cancelled")
    app.client.post(f"/v1/jobs/{jobs['cancelled'][1]}/cancel")
    stall("killed")
    return {name: {"request": body, "job": app.get(f"/v1/jobs/{job}")} for name, (body, job) in jobs.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, FakeProvider(stalling) as provider:
        with deployment(Path(scratch), provider) as service:
            project = Project(Path(scratch, "app"), "app", service, provider)
            made = {"jobs": live(project), "git": project.git("fast-export", "--all") + "\n"}
        with closing(sqlite3.connect(Path(scratch, "data", "ledger.db"))) as db:
            made["sql"] = "\n".join(db.iterdump())
    Path(sys.argv[1]).write_bytes(lzma.compress(json.dumps(made).encode()))
