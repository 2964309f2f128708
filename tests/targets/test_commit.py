"""What runs is the commit: its modules, its dependencies and one set of variables for both sides."""

import sqlite3
import sys
import sysconfig
import venv
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from tests.support.project import files, rows, suite
from tests.support.repos import ScratchRepo
from tests.support.servers import Redis
from tests.support.service import Deployment, cli, write_settings
from workers.errors import Halt
from workers.targets.settings import Access

HOOK = """
import sys, importlib.util
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "shared":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder)
"""
BOT = """
    import os, shared.rules
    answer = lambda case: shared.rules.FROM
    if __name__ == "__main__":
        input()
        print(os.environ["FAIRDRAW_REPLY"], '{"output": "%s"}' % answer(0))
"""
SHARED = {"libs/src/shared/__init__.py": "", "libs/src/shared/rules.py": "FROM = 'commit'"}
FUNCTION = {"python": "bot:answer"}


@pytest.fixture
def packages(bench, tmp_path, monkeypatch):
    """The site-packages of a developer's virtualenv, inside their working tree."""
    tree = tmp_path / "tree"
    venv.create(tree / ".venv", symlinks=True)
    (tree / ".git").mkdir()
    for name in SHARED:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("FROM = 'working tree'")
    monkeypatch.chdir(tree)
    monkeypatch.setenv("VIRTUAL_ENV", str(tree / ".venv"))
    bench.access = Access.local(pass_env=["PYTHONPATH"])
    return Path(sysconfig.get_path("purelib", vars={"base": tree / ".venv"}))


@pytest.mark.parametrize("how", ["path", "hook", "link", "variable", "namespace", "other worktree"])
async def test_an_editable_install_leads_to_the_commit(bench, packages, monkeypatch, tmp_path, how):
    source, committed = Path.cwd() / "libs/src", {"bot.py": BOT} | SHARED
    if how == "hook":
        (packages / "hook.py").write_text(HOOK.format(f"{source}/shared/__init__.py"))
    if how == "link":
        (packages / "shared").symlink_to(source / "shared")
    if how == "variable":
        monkeypatch.setenv("PYTHONPATH", str(source))
    if how == "namespace":
        (source / "shared/__init__.py").unlink()
        del committed["libs/src/shared/__init__.py"]
    if how == "other worktree":
        (tmp_path / "second").mkdir()
        monkeypatch.chdir(tmp_path / "second")
    line = {"hook": "import hook", "link": "", "variable": ""}.get(how, str(source))
    (packages / "editable.pth").write_text(line)
    command = {"command": ["sh", "-c", "PYTHONPATH=.:$PYTHONPATH python bot.py"]}
    for options in (FUNCTION, command, {"command": ["sh", "-c", "PYTHONPATH=libs python3 bot.py"]}):
        if how != "variable" or "libs" not in str(options):
            async with bench.open(options, committed) as app:
                assert await app.text() == "commit"
    del committed["libs/src/shared/rules.py"]
    async with bench.open(FUNCTION, committed) as app:
        with pytest.raises(Halt, match=r"shared\.rules"):
            await app.draw()


async def test_a_module_that_only_the_working_tree_has_is_refused(bench, packages):
    (packages / "editable.pth").write_text(str(Path.cwd() / "libs/src"))
    async with bench.open(FUNCTION, {"bot.py": BOT}) as app:
        with pytest.raises(Halt, match=r"not among this commit's files.*`sources`"):
            await app.draw()
    with pytest.raises(Halt, match="-I or -E"):
        async with bench.open({"command": ["python3", "-uI", "bot.py"]}, {"bot.py": BOT}):
            pass


async def test_an_editable_install_by_setup_leads_to_the_commit(bench):
    version = "{}.{}".format(*sys.version_info)
    setup = f"echo $PWD/libs > .venv/lib/python{version}/site-packages/editable.pth"
    committed = {"bot.py": BOT, "libs/pyproject.toml": "", "libs/shared/rules.py": "FROM = 'commit'"}
    async with bench.open(FUNCTION | {"setup": setup}, committed) as app:
        assert await app.text() == "commit"


LOCK = '[[package]]\nname = "Some_Lib"\nversion = "{}"\n[[package]]\nname = "tool"\nversion = "{}"'
PROJECT = '[project]\nversion = "{}"\ndependencies = ["stale==1", "{}"]'


@pytest.mark.parametrize(
    ("name", "before", "after", "refused"),
    [
        ("requirements.txt", "some-lib==1", "some-lib==2 \\\n  --hash=sha256:0", "some-lib==2"),
        ("requirements.txt", "", "absent", "absent"),
        ("requirements.txt", "", "some-lib @ https://example.com/2.zip", "some-lib @"),
        ("requirements.txt", "stale==1", "stale==1 # why\nsome-lib>=1\n-e .\nwin; os_name == 'nt'", None),
        ("requirements-dev.txt", "tool==1", "tool==2", None),
        ("pyproject.toml", PROJECT.format(1, "some-lib"), PROJECT.format(1, "some-lib>1"), "some-lib>1"),
        ("pyproject.toml", PROJECT.format(1, "some-lib"), PROJECT.format(2, "some-lib"), None),
        ("uv.lock", LOCK.format(1, 1), LOCK.format(2, 1), "Some_Lib==2"),
        ("uv.lock", LOCK.format(1, 1), LOCK.format(1, 2), None),
    ],
)
async def test_without_setup_a_changed_dependency_must_be_installed(
    bench, packages, name, before, after, refused
):
    (packages / "some_lib-1.dist-info").mkdir()
    (packages / "some_lib-1.dist-info/METADATA").write_text("Name: some.lib\nVersion: 1\n")
    opening = bench.open(FUNCTION, {name: after}, compared={name: before})
    with pytest.raises(Halt, match=f"{name} asks for {refused}.*`setup`") if refused else nullcontext():
        async with opening:
            pass


COUNTED = """
import os
def answer(case):
    print(os.environ["MODE"], file=open(%r, "a"))
    return os.environ["MODE"]
def score(output, case):
    return output["text"] == os.environ["MODE"]
"""


@pytest.fixture
def counted(tmp_path):
    """A repository whose app notes the mode of each call, and a function that takes the notes."""
    repo, log = ScratchRepo(tmp_path / "repo"), tmp_path / "calls"
    scorers = [{"type": "python", "function": "app:score"}]
    described = suite(target={"python": "app:answer"}, scorers=scorers, repeats=1)
    repo.commit(files(described, rows(1)) | {"app.py": COUNTED % str(log), "requirements.txt": ""})

    def calls():
        made = log.read_text().split() if log.exists() else []
        log.write_text("")
        return made

    return repo, calls


def test_a_changed_variable_draws_both_sides_and_a_new_key_neither(counted, tmp_path):
    repo, calls = counted
    local = {"pass_env": ["MODE", "INDEX_TOKEN", "DATABASE_URL"]}
    config = write_settings(tmp_path / "settings.toml", {"repos": {"local": local}})

    def run(mode, secret):
        env = {"MODE": mode, "INDEX_TOKEN": secret, "DATABASE_URL": f"postgresql://app:{secret}@db/shop"}
        ran = cli("run", "--json", cwd=repo.path, env=env | {"FAIRDRAW_CONFIG": config})
        return ran.json["error"] or ran.json["result"]["mean"], calls()

    assert run("old", "first-one") == (1, ["old"])
    with closing(sqlite3.connect(repo.path / ".fairdraw/ledger.db")) as ledger, ledger:
        ledger.execute("delete from marks")  # as in a ledger from before environments were noted
    assert run("old", "second-one") == (1, [])
    repo.branch("edit", "main")
    repo.commit({"helper.py": ""})
    assert run("new", "second-one") == (1, ["new", "new"])
    assert run("old", "third-one") == (1, ["old"])
    repo.commit({"requirements.txt": "not-installed==2"})
    problem, made = run("old", "third-one")
    assert ("asks for not-installed==2" in problem, made) == (True, [])


def test_a_fleet_goes_by_its_workers_variables(counted, tmp_path):
    repo, calls = counted
    app = {"url": repo.path, "run_code": True, "sandbox": "none", "pass_env": ["MODE"]}
    post = {"repo": "app", "sha": "main"}
    with (
        Redis() as redis,
        Deployment(tmp_path / "service", {"repos": {"app": app}}, redis_url=redis.url, workers=0) as service,
    ):
        service.env = service.env | {"MODE": "old"}
        service.add_worker().kill()
        planned = service.client().start(post)
        service.env = service.env | {"MODE": "new"}
        service.add_worker()
        assert "pass_env" in service.client().wait(planned)["error"]
        assert (service.client().finish(post)["result"]["mean"], calls()) == (1, ["new"])
