"""Scheduled noise floors and their alerts."""

import json
import socket
from datetime import UTC, datetime

from runner.ledger.schema import marks
from tests.support.github import Recorder
from tests.support.project import Project, rows, steered, suite
from tests.support.provider import FakeProvider
from tests.support.servers import free_port, until
from tests.support.service import Deployment, Process

OVERDUE = "- {case: c0, owner: ada, reason: flips, review_by: 2020-01-01}\n"


def test_missed_ticks_are_made_up_once_by_two_schedulers_and_a_stale_floor_is_redone(tmp_path):
    far_hour = (datetime.now(UTC).hour + 12) % 24
    with FakeProvider(steered) as fake, Recorder() as receiver:
        repo = {"url": tmp_path / "app", "noise_floor": {"cron": f"0 {far_hour} * * *", "repeats": 2}}
        webhook = {"url": receiver.url, "secret_env": "SECRET"}
        settings = {"providers": {"lab": fake.settings()}, "repos": {"app": repo}, "webhook": webhook}
        with Deployment(tmp_path / "service", settings, env={"SECRET": "s"}) as service:
            port = free_port()
            service.workers.append(
                Process(["serve", "--port", port], service.env, tmp_path / "second.log", port).start()
            )
            app = Project(tmp_path / "app", "app", service, fake)
            app.push(suite(quarantine="q.yaml"), rows(5), **{"q.yaml": OVERDUE})

            def floors():
                return [job for job in app.get("/v1/jobs")["jobs"] if job["state"] == "done"]

            assert app.get("/v1/jobs")["jobs"] == []
            with service.ledger() as ledger, ledger.db.write() as tx:
                assert tx.execute(marks.update().values(value=marks.c.value - 3 * 86_400)).rowcount == 1
            (first,) = until(floors)
            until(lambda: receiver.requests)
            alert = json.loads(receiver.requests[0].body)
            assert (alert["job"], [each["kind"] for each in alert["alerts"]]) == (
                first["id"],
                ["overdue_quarantine"],
            )
            assert (len(receiver.requests), app.calls()) == (1, {"small": 10})

            changed = app.push(suite("v2"))
            service.api.restart()  # which looks for stale floors at once
            until(lambda: len(floors()) > 1)
            assert ([job["sha"] for job in app.get("/v1/jobs")["jobs"]], app.calls()) == (
                [changed, first["sha"]],
                {"small": 10},
            )
            assert app.get(f"/v1/jobs/{first['id']}")["result"]["stale"]


def test_a_scheduled_repository_whose_remote_hangs_holds_up_nothing_else(tmp_path):
    """It has more suites than any pool has threads."""
    with FakeProvider(steered) as fake, socket.create_server(("127.0.0.1", 0)) as mute:
        floors = {"cron": "* * * * * *", "suites": [f"{n}.yaml" for n in range(40)]}
        hung = {"url": f"http://127.0.0.1:{mute.getsockname()[1]}/hung.git", "noise_floor": floors}
        repos = {"hung": hung, "app": {"url": tmp_path / "app"}}
        settings = {"providers": {"lab": fake.settings()}, "repos": repos}
        mute.settimeout(60)
        with Deployment(tmp_path / "service", settings) as service, mute.accept()[0]:
            sha = Project(tmp_path / "app", "app", service, fake).push(suite(), rows(5))
            assert service.client().finish({"repo": "app", "sha": sha}, seconds=30)["state"] == "done"
            assert service.client().get("/").status == 303
            assert service.api.stop() == 0
