"""The recipes' own shell steps, run as a CI system would. Installing is left out: it needs the network."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import yaml

from tests.support.github import READ_ONLY_TOKEN, USER_TOKEN
from tests.support.provider import FakeProvider
from tests.support.repos import ScratchRepo, write_files
from tests.support.servers import find_program, program
from tests.support.service import Deployment, environment

RECIPES = Path(__file__).parents[2] / "config/ci"
ACTION = "OWNER/fairdraw/config/ci@COMMIT"
SUITE = """
name: capitals
target: {model: lab/small, system: {file: system.md}, prompt: "{{ question }}"}
scorers: [{type: contains, value: Paris}]
repeats: 3
gate: {threshold: 0.8}
cases:
""" + "".join(f"  - {{id: c{n}, question: q{n}}}\n" for n in range(8))


def load(name):
    return yaml.safe_load((RECIPES / name).read_text())


def shell(script, cwd, env):
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=cwd, env=environment(env), capture_output=True, text=True)


def run_step(step, cwd, env, values):
    filled = {name: fill(text, values) for name, text in step.get("env", {}).items()}
    return shell(step["run"], cwd, env | filled)


def fill(text, values):
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: str(values[found[1]]), text)


def run_action(cwd, env, inputs, python=sys.executable, step_id="evaluate"):
    """`env` is a job's, where the token is a variable only if a step makes it one."""
    action, env = load("action.yml"), dict(env)
    values = {"github.token": env.pop("GITHUB_TOKEN"), "steps.python.outputs.python-path": python}
    for name, spec in action["inputs"].items():
        values[f"inputs.{name}"] = inputs.get(name, fill(spec.get("default", ""), values))
    [step] = [step for step in action["runs"]["steps"] if step["id"] == step_id]
    return run_step(step, cwd, env, values)


@pytest.fixture(scope="module")
def provider():
    def answer(call):
        return "Lyon" if "wrong" in str(call.body) else "Paris"

    with FakeProvider(answer) as fake:
        yield fake


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    scratch = ScratchRepo(tmp_path_factory.mktemp("app"))
    scratch.commit({"fairdraw.yaml": SUITE, "system.md": "Be right."})
    return scratch


@pytest.fixture(scope="module")
def service(tmp_path_factory, provider, repo):
    settings = {"providers": {"lab": provider.settings()}, "repos": {"app": {"url": repo.path}}}
    with Deployment(tmp_path_factory.mktemp("service"), settings) as deployment:
        yield deployment


@pytest.fixture
def push(repo, tmp_path):
    repo.branch(tmp_path.name, "main")
    yield lambda system: repo.commit({"system.md": system})
    repo.switch("main")


@pytest.fixture
def runner_env(tmp_path):
    """A runner on which the install step has run."""
    (temp := tmp_path / "runner temp").mkdir()
    (temp / "fairdraw-venv").symlink_to(sys.prefix)
    return {"RUNNER_TEMP": temp, "GITHUB_OUTPUT": tmp_path / "output"}


def service_inputs(service):
    return {"url": service.url, "token": service.client("ci", "app").token}


def test_actionlint_accepts_the_workflows_and_the_actions_steps(tmp_path):
    if not find_program("actionlint") and not os.environ.get("CI"):
        reason = "actionlint is not installed, so the workflows were not linted; conda or Homebrew has it"
        warnings.warn(reason, stacklevel=1)  # pytest shows a skip's reason only on request
        pytest.skip(reason)
    action = load("action.yml")
    files = {"config/ci/action.yml": (RECIPES / "action.yml").read_text()}
    for path in RECIPES.glob("github-*.yml"):
        files[f".github/workflows/{path.name}"] = path.read_text().replace(ACTION, "./config/ci")
    write_files(ScratchRepo(tmp_path).path, files)
    # actionlint does not read a composite action's steps, so they are shown to it as a workflow.
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    (tmp_path / ".github/workflows/action.yml").write_text(yaml.safe_dump(workflow))

    linted = subprocess.run([program("actionlint"), "-verbose"], cwd=tmp_path, capture_output=True, text=True)

    assert "Found 0 errors in 3 files" in linted.stderr, linted.stdout
    steps = job["steps"] + load("github-no-server.yml")["jobs"]["evals"]["steps"]
    assert not [step for step in steps if "${{" in step.get("run", "")]


@pytest.mark.parametrize("step", ["install", "evaluate"])
def test_a_python_that_was_moved_finds_its_library(tmp_path, step):
    for name in ("python/bin/python", "fairdraw-venv/bin/pip", "fairdraw-venv/bin/fairdraw"):
        write_files(tmp_path, {name: f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" = {tmp_path}/python/lib:/own ]'})
        (tmp_path / name).chmod(0o755)
    env = {"RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "output", "GITHUB_TOKEN": ""}
    ran = run_action(tmp_path, env | {"LD_LIBRARY_PATH": "/own"}, {}, tmp_path / "python/bin/python", step)
    assert ran.returncode == 0, ran.stderr


def test_three_pushes_leave_one_comment(github, service, push, runner_env, tmp_path):
    codes, bodies = [], []
    for system in ("Be brief.", "Be wrong.", "Be exact."):
        env = github.actions_env(tmp_path, push(system), number=1, **runner_env)
        codes.append(run_action(tmp_path, env, service_inputs(service)).returncode)
        [comment] = github.comments
        bodies.append(comment["body"])
        assert github.tip[:7] in comment["body"]
    assert codes == [0, 1, 0]
    assert ["fail" in body.lower().splitlines()[1] for body in bodies] == [False, True, False]
    reports = Path(runner_env["GITHUB_OUTPUT"].read_text().splitlines()[-1].removeprefix("reports="))
    assert {path.name for path in reports.iterdir()} == {"report.md", "report.html", "junit.xml"}


def test_several_suites_leave_one_comment(github, service, repo, push, runner_env, tmp_path):
    push("Be wrong, in one suite.")
    for name in ("a", "b"):
        sha = repo.commit({f"more/{name}.yaml": SUITE, "more/system.md": "Be right."})
        env = github.actions_env(tmp_path, sha, number=9, **runner_env)
        ran = run_action(tmp_path, env, service_inputs(service) | {"suite": "more/*.yaml\nfairdraw.yaml\n"})
        assert ran.returncode == 1, ran.stderr
    [comment] = github.comments
    assert "Fail: 3 suites" in comment["body"] and "more/b.yaml" in comment["body"]


@pytest.mark.parametrize(("number", "system", "code"), [(2, "Be kind.", 0), (3, "Be wrong, kindly.", 1)])
def test_a_read_only_token_keeps_the_exit_code(
    github, service, push, runner_env, tmp_path, number, system, code
):
    sha = push(system)
    env = github.actions_env(tmp_path, sha, number, READ_ONLY_TOKEN, **runner_env)
    ran = run_action(tmp_path, env, service_inputs(service))
    assert ran.returncode == code, ran.stderr
    assert "no pull-request comment" in ran.stderr
    assert github.comments == []
    assert sha[:7] in (tmp_path / "summary.md").read_text()
    pause, *_, resume = ran.stdout.splitlines()
    assert resume == f"::{pause.removeprefix('::stop-commands::')}::"


def test_an_input_stays_one_word(github, service, repo, runner_env, tmp_path):
    env = github.actions_env(tmp_path, repo.git("rev-parse", "main"), **runner_env)
    ran = run_action(tmp_path, env, service_inputs(service) | {"suite": 'my "evals" $(touch ran).yaml'})
    assert ran.returncode == 2
    assert 'my "evals" $(touch ran).yaml' in ran.stderr
    assert not (tmp_path / "ran").exists()


def test_with_no_server_a_red_stays_red(github, provider, repo, push, runner_env, tmp_path, monkeypatch):
    recipe = load("github-no-server.yml")["jobs"]["evals"]["steps"]
    restore, guard, _, name_branch, action, save = recipe
    values = {"runner.temp": runner_env["RUNNER_TEMP"], "github.event.repository.default_branch": "main"}
    ledger = Path(fill(action["with"]["data-dir"], values))
    assert fill(restore["with"]["path"], values) == fill(save["with"]["path"], values) == str(ledger)
    assert "always()" in save["if"]
    env = github.actions_env(tmp_path, push("Be wrong, alone."), **runner_env, GITHUB_RUN_ID=51)
    env["FAIRDRAW_PROVIDERS__LAB__BASE_URL"] = provider.url
    clone = ScratchRepo(tmp_path / "checkout")  # as actions/checkout leaves it: detached, with no origin/HEAD
    clone.git("fetch", "--quiet", str(repo.path), "+refs/heads/*:refs/remotes/origin/*")
    clone.git("switch", "--quiet", "--detach", github.tip)

    def attempt(number):
        for step in (guard, name_branch):
            if (ran := run_step(step, clone.path, env | {"GITHUB_RUN_ATTEMPT": number}, values)).returncode:
                return ran
        return run_action(clone.path, env, {"data-dir": ledger})

    first = attempt(1)
    assert first.returncode == 1, first.stderr
    monkeypatch.setattr(provider, "answer", lambda call: "Paris")
    provider.clear()
    assert attempt(2).returncode == 1
    shutil.rmtree(ledger)
    lost = attempt(3)
    assert (lost.returncode, provider.total) == (2, 0)
    assert "not in the cache" in lost.stdout


def test_the_gitlab_job_reports_a_red(github, service, push, tmp_path):
    job = load("gitlab.yml")["evals"]
    github.tip = push("Be wrong, on GitLab.")
    variables = {"API_V4_URL": github.url, "PROJECT_PATH": "acme/app", "MERGE_REQUEST_IID": 4}
    env = {f"CI_{key}": value for key, value in variables.items()} | service.remote_env("ci", "app")
    env |= {"CI": "true", "GITLAB_CI": "true", "CI_COMMIT_SHA": github.tip, "GITLAB_TOKEN": USER_TOKEN}
    env |= job["variables"]
    ran = shell("\n".join([job["before_script"][-1], *job["script"]]), tmp_path, env | {"venv": sys.prefix})
    assert ran.returncode == 1, ran.stderr
    assert "<failure" in (tmp_path / job["artifacts"]["reports"]["junit"]).read_text()
    assert (tmp_path / job["artifacts"]["paths"][0]).exists()
    assert len(github.comments) == 1


def test_curl_gives_the_exit_codes(service, push):
    folders = [str(Path(program(name)).parent) for name in ("curl", "jq")]
    env = service.remote_env("ci", "app") | {"PATH": ":".join([*folders, environment()["PATH"]])}

    def gate(*arguments):
        command = ["sh", RECIPES / "curl.sh", *arguments]
        return subprocess.run(command, env=environment(env), capture_output=True, text=True)

    assert gate("app", "main").returncode == 0
    red = gate("app", sha := push("Be wrong, by curl."), 'a "quoted" branch')
    assert red.returncode == 1, red.stderr
    job = re.search(r'"id": "(.*?)"', red.stdout)[1]
    assert service.client().post(f"/v1/jobs/{job}/override", {"reason": "Known"}).status == 200
    assert gate("app", sha, 'a "quoted" branch').returncode == 0
    unknown = gate("app", "no-such-branch")
    assert unknown.returncode == 2
    assert "no-such-branch" in unknown.stderr
