"""What only a real process shows: signals, restarts and imports."""

import asyncio
import re
import signal
import urllib.request
from pathlib import Path

import pytest

from tests.support import quiz
from tests.support.servers import until
from tests.support.service import fresh_cli, start_cli


@pytest.fixture
def held(model, monkeypatch):
    """Calls about the last case get no answer while this list is not empty."""
    hold = [True]

    async def answer(call):
        while hold and "word5" in call.prompt:
            await asyncio.sleep(0.01)
        return quiz.answer(call)

    monkeypatch.setattr(model, "answer", answer)
    model.clear()
    yield hold
    hold.clear()


def imported(*args, cwd=None, env=None):
    ran = fresh_cli(*args, cwd=cwd, env={"PYTHONPROFILEIMPORTTIME": 1, **(env or {})})
    assert ran.code == 0, ran.err[-2000:]
    return set(re.findall(r"^import time:.*\| +(\S+)$", ran.err, re.MULTILINE))


def test_commands_import_only_what_they_use(repo, config, service):
    heavy = {"pydantic", "sqlalchemy", "numpy", "aiohttp", "asyncio", "rich"}
    assert heavy & imported("--help") == set()
    remote = imported("run", "main", "--repo", "app", "--json", env=service.remote_env())
    assert heavy & remote == {"aiohttp", "asyncio"}
    local = imported("run", "--json", "--config", config, cwd=repo.path)
    assert "sqlalchemy" in local
    assert {"aiohttp.web", "rich", "structlog", "runner.reports.model", "redis", "psycopg"} & local == set()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_its_draws_and_resumes(fairdraw, repo, config, model, held, number):
    with start_cli("run", "--json", "--config", config, cwd=repo.path) as process:
        until(lambda: model.total == 18)
        process.send_signal(number)
        assert any("Ctrl-C again" in line for line in process.stderr)
        held.clear()
        out, _ = process.communicate()
    assert process.returncode == 2 and "same command to resume" in out
    assert fairdraw("run", "--json").json["result"]["mean"] == 1
    assert model.total == 18


def test_waiting_rides_out_a_restart_of_the_service(service, model, held):
    args = ("noise-floor", "main", "-k", 2, "--repo", "app")
    with start_cli(*args, env=service.remote_env()) as process:
        assert "outputs" in process.stderr.readline()
        until(lambda: model.in_flight)
        service.api.signal(signal.SIGTERM)
        assert any("trying again" in line for line in process.stderr)
        held.clear()
        assert service.api.process.wait(60) == 0
        service.api.start()
        out, _ = process.communicate()
    assert process.returncode == 0 and "scores 1.000" in out


def test_a_closed_pipe_is_2_and_no_traceback():
    with start_cli("schema") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 2)


def test_a_port_in_use_is_named(service, tmp_path):
    ran = fresh_cli("serve", "--port", service.port, cwd=tmp_path)
    assert ran.code == 2 and "in use" in ran.err


def test_view_serves_the_local_ledger(fairdraw, repo):
    job = fairdraw("run", "bad", "--json").json["id"]
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({}))
    with start_cli("view", cwd=repo.path) as process:
        try:
            link = re.search(r"http://127\.0\.0\.1\S+", process.stdout.readline())[0]
            with browser.open(f"{link}&next=/jobs/{job}") as page:
                assert "Make it bad" in page.read().decode()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_the_demo_tells_its_story_and_leaves_only_a_report(tmp_path):
    ran = fresh_cli(
        "demo", cwd=tmp_path, env={"TMPDIR": tmp_path, "CI": "true", "FAIRDRAW_CONFIG": "absent.toml"}
    )
    assert ran.code == 0, ran.err
    assert re.search(
        r"simulated.* The noise.* PASS .* FAIL .* FAIL again.* 0 calls", " ".join(ran.out.split())
    )
    report = Path(ran.out.split()[-1])
    assert "warranty-blender" in report.read_text()
    assert list(tmp_path.iterdir()) == [report.parent]
