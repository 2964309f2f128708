"""Retention, backup and restore, and a disk that fills up."""

import resource
import subprocess

from tests.support.project import CONTAINS, JUDGE, Project, files, rows, steered, suite
from tests.support.provider import FakeProvider
from tests.support.repos import write_files
from tests.support.service import FAIRDRAW, Deployment, cli, environment, write_settings

SCORERS = [CONTAINS, JUDGE]


def test_pruning_spares_baselines_and_a_backup_moves_between_databases(tmp_path, postgres_server):
    with FakeProvider(steered) as fake:
        settings = {"providers": {"lab": fake.settings()}, "repos": {"app": {"url": tmp_path / "app"}}}
        with Deployment(tmp_path / "old", settings, database_url=postgres_server.new_database()) as old:
            app = Project(tmp_path / "app", "app", old, fake)
            app.push(suite(scorers=SCORERS), rows(200))
            red = app.result(app.propose("pr", suite("break:50", scorers=SCORERS)))
            assert "600" in cli("prune", "--days", 0, env=old.env).out
            assert cli("backup", tmp_path / "backup.db", env=old.env).code == 0
            assert "not empty" in cli("restore", tmp_path / "backup.db", env=old.env).err

        new = Deployment(tmp_path / "new", settings, database_url=postgres_server.new_database())
        assert cli("restore", tmp_path / "backup.db", env=new.env).code == 0
        with new:
            app = Project(tmp_path / "app", "app", new, fake)
            app.calls()
            assert (app.result(app.push())["decided"], app.calls()) == (red["decided"], {})
            case = app.diff(red)["cases"][0]
            before, after = case["before"]["example"], case["after"]["example"]
            assert (before["text"], after["pruned"], after["text"], after["score"]) == (
                "right",
                True,
                "",
                0.5,
            )
            app.result(app.push(suite("break:50", scorers=[CONTAINS | {"value": "ri"}])))
            assert app.calls()["small"] == 600  # a new scorer needs text, so the pruned are drawn again


def test_a_ledger_that_cannot_grow_says_so_and_resumes(tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    with FakeProvider(lambda call: "right " * 2000) as fake:
        write_files(tmp_path, files(suite(), rows(100)))
        env = {
            "FAIRDRAW_CONFIG": write_settings(
                tmp_path / "settings.toml", {"lease_seconds": 1, "providers": {"lab": fake.settings()}}
            )
        }
        full = subprocess.run(
            [FAIRDRAW, "run"],
            cwd=tmp_path,
            env=environment(env),
            preexec_fn=small_files,
            capture_output=True,
            text=True,
        )
        assert (
            full.returncode,
            "the database is unavailable" in full.stderr,
            "Traceback" in full.stderr,
        ) == (
            2,
            True,
            False,
        )
        result = cli("run", "--json", cwd=tmp_path, env=env).json["result"]
        assert (result["mean"], result["cases"], result["repeats"]) == (1, 100, 3)
