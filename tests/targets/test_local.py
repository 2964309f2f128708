"""What a developer is told when their app lacks a variable or a module."""

import re

import pytest

from tests.support.project import files, rows, suite
from tests.support.repos import ScratchRepo
from tests.support.service import cli, write_settings
from workers.targets.children.pool import warn_once
from workers.targets.settings import Access

LINE = '\n[repos.app]\npass_env = ["SEARCH_URL"]'


@pytest.fixture(autouse=True)
def _not_warned_yet():
    warn_once.cache_clear()


@pytest.mark.parametrize(
    "failing",
    [
        "os.environ['SEARCH_' + 'URL']",
        "'GET ' + os.getenv('SEARCH_URL')",
        r"raise ValueError('1 validation error for Settings\nsearch_url\n  Field required')",
    ],
)
async def test_a_failure_names_the_variable_and_the_line_that_passes_it(bench, monkeypatch, caplog, failing):
    monkeypatch.setenv("SEARCH_URL", "the value")
    bench.access = Access.local()
    async with bench.python(f"import os\ndef answer(case):\n    {failing}") as app:
        failure, _ = await app.failure(), await app.failure()
    assert (failure.endswith(LINE), "the value" in failure, caplog.text.count(LINE)) == (True, False, 1)


async def test_a_variable_that_the_app_does_without_is_named_but_not_blamed(bench, monkeypatch, caplog):
    monkeypatch.setenv("SEARCH_URL", "the value")
    bench.access = Access.local()
    code = "import os\nurl = os.getenv('SEARCH_URL')\ndef answer(case):\n    return eval(case['do'])"
    async with bench.python(code) as app:
        assert (await app.text(do="str(url)"), caplog.text.count(LINE)) == ("None", 1)
        assert "pass_env" not in await app.failure(do="1 / 0")


async def test_a_missing_file_points_to_sources_if_it_would_be_in_the_checkout(bench):
    async with bench.python("def answer(case):\n    open(case['path'])") as app:
        assert "`sources`" in await app.failure(path="data/index.json")
        assert "`sources`" not in await app.failure(path="/nowhere/index.json")


async def test_a_service_does_not_tell_which_variables_its_worker_has(bench, monkeypatch):
    monkeypatch.setenv("SEARCH_URL", "the value")
    async with bench.python("def answer(case):\n    raise KeyError(case['name'])") as app:
        assert "pass_env" not in await app.failure(name="SEARCH_URL")


def test_check_imports_the_function_and_its_advice_works(tmp_path):
    repo = ScratchRepo(tmp_path / "app")
    app = "import os\nos.environ['SEARCH_URL']\nimport helper\n"
    repo.commit(files(suite(target={"python": "app:answer"}), rows(2)) | {"app.py": app})
    env = {"SEARCH_URL": "the value"}
    first = cli("check", cwd=repo.path, env=env)
    (tmp_path / "local.toml").write_text(re.search(r"^\[repos.*", first.err, re.S | re.M)[0])
    env["FAIRDRAW_CONFIG"] = tmp_path / "local.toml"
    second = cli("check", cwd=repo.path, env=env)
    assert (first.code, second.code, "No module named 'helper'" in second.err) == (2, 2, True)
    # The import ends where it would connect, and a variable that the code can do without gets a note.
    helper = "import os, socket\nos.getenv('MODE')\nsocket.getaddrinfo('localhost', 1)\n1 / 0"
    repo.commit({"helper.py": helper})
    third = cli("check", cwd=repo.path, env=env | {"MODE": "strict"})
    assert (third.code, 'pass_env = ["SEARCH_URL", "MODE"]' in third.out) == (0, True)


def test_a_services_check_runs_no_code_and_notes_a_missing_module(tmp_path):
    repo = ScratchRepo(tmp_path / "app")
    scorers = [{"type": "python", "function": "checks:score"}]
    made = files(suite(target={"python": "app:answer"}, scorers=scorers), rows(2))
    repo.commit(made | {"checks.py": "1 / 0"})
    settings = {"data_dir": tmp_path / "data", "repos": {"app": {"url": repo.path, "run_code": True}}}
    config = write_settings(tmp_path / "settings.toml", settings)
    ran = cli("check", "--repo", "app", "main", cwd=tmp_path, env={"FAIRDRAW_CONFIG": config})
    assert (ran.code, re.findall(r"module of (\S+)", ran.out)) == (0, ["app:answer"])
