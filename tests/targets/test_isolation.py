import asyncio
import errno
import os
import pwd
import socket
import sys
import tempfile
from pathlib import Path

import orjson
import psutil
import pytest

from runner.errors import BadInput
from runner.settings import load_settings
from tests.support.project import files, rows, suite
from tests.support.repos import ScratchRepo
from tests.support.service import Deployment, write_settings
from workers.errors import Halt
from workers.targets import confine
from workers.targets.settings import Access

needs_landlock = pytest.mark.skipif(confine.version() < confine.LEAST_VERSION, reason="needs Landlock")
BY_COMMAND = [sys.executable, "-I", "-m", "workers.targets.confine", f"--read={sys.base_prefix}"]
BY_COMMAND += ["--read={setup}", "--write={workspace}", f"--read={sys.prefix}", "--"]

SPAWNER = """
    import os, subprocess, time
    def answer(case):
        plain = subprocess.Popen(["sleep", "300"])
        daemon = subprocess.Popen(["sleep", "300"], start_new_session=True)
        pids = [os.getpid(), plain.pid] + [daemon.pid] * os.path.exists("/proc/self")
        with open(case["note"], "w") as note:
            print(os.getcwd(), *pids, file=note)
        exec(case["then"])
"""
WORKER = """
import asyncio, pathlib, sys
from tests.support.provider import FakeProvider
from tests.targets.conftest import Bench
async def main(code, note):
    with FakeProvider() as fake:
        async with Bench(fake, pathlib.Path(note).parent).python(code) as app:
            await app.draw(note=note, then="time.sleep(300)")
asyncio.run(main(*sys.argv[1:]))
"""
PROBE = """
    import os
    def answer(case):
        try:
            return str(eval(case["do"]))
        except PermissionError:
            return "denied"
"""


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def left_behind(note):
    folder, *pids = note.read_text().split()
    return [pid for pid in pids if psutil.pid_exists(int(pid))] + [folder] * Path(folder).exists()


@pytest.mark.parametrize("then", ["pass", "os._exit(1)", "time.sleep(300)"])
async def test_no_process_or_file_is_left(bench, tmp_path, then):
    note = tmp_path / "note"
    async with bench.python(SPAWNER) as app:
        drawing = asyncio.create_task(app.all([{"note": str(note), "then": then}]))
        await until(lambda: note.exists() and note.read_text().endswith("\n"))
        assert left_behind(note)
    await drawing
    assert left_behind(note) == []


async def test_nothing_is_left_when_the_worker_is_killed(bench, tmp_path):
    note = tmp_path / "note"
    root = Path(__file__).parents[2]
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", WORKER, SPAWNER, str(note), cwd=root)
    try:
        await until(lambda: note.exists() and note.read_text().endswith("\n"))
        assert len(left_behind(note)) >= 3
    finally:
        worker.kill()
        await worker.wait()
    await until(lambda: not left_behind(note))


async def test_the_environment_is_scrubbed(bench, monkeypatch):
    for name in ("OPENAI_API_KEY", "FAIRDRAW_DATABASE_URL", "INDEX_TOKEN"):
        monkeypatch.setenv(name, f"secret-{name}")
    bench.allow(pass_env=["INDEX_TOKEN", "OPENAI_API_KEY"])
    async with bench.python(PROBE) as app:
        seen = await app.text(do="[name for name, value in os.environ.items() if 'secret-' in value]")
        assert seen == "['INDEX_TOKEN']"
        assert await app.text(do="os.environ['HOME']") != os.environ.get("HOME")
        message = await app.failure(do="int(os.environ['INDEX_TOKEN'] + os.environ['OPENAI_API_KEY'])")
        assert "'[secret][key]'" in message


async def test_no_library_is_looked_for_in_the_checkout(bench, monkeypatch):
    kept = ":".join(filter(os.path.isabs, ["/opt/cuda/lib", *os.getenv("LD_LIBRARY_PATH", "").split(":")]))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"lib:{kept}:")
    async with bench.python(PROBE) as app:
        assert await app.text(do="os.environ['LD_LIBRARY_PATH']") == kept


async def test_a_checkout_holds_only_links_that_stay_inside(bench, tmp_path):
    links = {"near": "app.py", "out": str(tmp_path), "up": "..", "dir/top": "..", "chained": "dir/top/.."}
    files = {"app.py": PROBE} | {name: ("120000", to) for name, to in links.items()}
    async with bench.open({"python": "app:answer"}, files) as app:
        names = await app.text(do="sorted(set(os.listdir()) - {'__pycache__'})")
    assert names == "['app.py', 'dir', 'near']"


async def test_nothing_is_written_outside_a_checkout(bench, tmp_path):
    through_link = {"out": ("120000", str(tmp_path)), "out/file": "x"}
    for paths in ({f"{tmp_path}/file": "x"}, {f"../../../../..{tmp_path}/file": "x"}, through_link):
        with pytest.raises(Halt):
            async with bench.open({"python": "app:answer"}, paths):
                pass
    assert not (tmp_path / "file").exists()


async def test_run_as_changes_the_user_or_says_why_not(bench, tmp_path):
    script = """read line; printf '%s {"output": [%s, "%s"]}\\n' $FAIRDRAW_REPLY $(id -u) "$(
        touch new && cat made; touch -c made 2>/dev/null && echo wrote; cat $SECRET 2>/dev/null)"
    """.replace("$SECRET", str(tmp_path / "secret"))
    (tmp_path / "secret").touch(0o600)
    (tmp_path / "secret").write_text("leaked")
    bench.allow(run_as="nobody", sandbox="landlock" if confine.version() >= 3 else "none")
    options = {"command": ["sh", "-c", script], "setup": "umask 077; echo built > made"}
    if os.geteuid():
        with pytest.raises(Halt, match="runs as root"):
            async with bench.open(options):
                pass
        return
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.defpath)
        bench.data_dir = Path(folder)
        bench.data_dir.chmod(0o711)
        async with bench.open(options) as app:
            assert orjson.loads(await app.text()) == [pwd.getpwnam("nobody").pw_uid, "built"]


@needs_landlock
@pytest.mark.parametrize("named", [{}, {"sandbox": []}, {"sandbox": BY_COMMAND}])
async def test_the_default_sandbox_hides_the_worker(bench, tmp_path, named):
    secret, shared = tmp_path / "ledger", tmp_path / "shared"
    secret.write_text("secret")
    shared.write_text("open")
    bench.access = Access(run_code=True, sandbox_read=[str(shared)], **named)
    setup = f"echo built > made; cat {secret} >> made || true"
    async with bench.python(PROBE, setup=setup) as app:
        assert await app.text(do="open('new', 'w').write(open('made').read())") == "6"
        for forbidden in (
            f"open({str(secret)!r}).read()",
            f"os.truncate({str(secret)!r}, 0)",
            f"open('/proc/{os.getpid()}/environ').read()[:0]",
            "open('made', 'a')",
        ):
            assert await app.text(do=forbidden) == "denied"
        if not named:
            assert await app.text(do=f"open({str(shared)!r}).read()") == "open"


@pytest.mark.skipif(confine.version() < confine.UNIX_SOCKETS_VERSION, reason="needs Landlock ABI 9")
async def test_code_reaches_only_its_own_unix_sockets(bench, tmp_path):
    code = """
        import os, socket
        def answer(case):
            with socket.socket(socket.AF_UNIX) as own, socket.socket(socket.AF_UNIX) as client:
                own.bind(f"own{case['n']}")
                own.listen()
                return client.connect_ex(case["to"])
    """
    bench.access = Access(run_code=True)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(tmp_path / "s"))
        server.listen()
        async with bench.python(code) as app:
            assert [await app.text(n=0, to="own0"), await app.text(n=1, to=path)] == ["0", str(errno.EACCES)]


@needs_landlock
async def test_a_python_behind_a_shim_runs_in_the_sandbox(bench, tmp_path, monkeypatch):
    (tmp_path / "shims").mkdir()
    (tmp_path / "chosen").write_text(sys.executable)
    (shim := tmp_path / "shims/python3").write_text(f'#!/bin/sh\nexec "$(cat {tmp_path}/chosen)" "$@"')
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}:{os.defpath}")
    bench.access = Access(run_code=True)
    async with bench.python("import ssl, sqlite3\nanswer = len") as app:
        assert await app.text() == "0"


async def test_without_a_sandbox_code_runs_only_if_the_settings_say_none(bench, monkeypatch):
    monkeypatch.setattr(confine, "version", lambda: -1)
    async with bench.python("answer = len") as app:
        assert await app.text() == "0"
    bench.access = Access(run_code=True)
    with pytest.raises(Halt, match='sandbox = "none"'):
        async with bench.python("answer = len"):
            pass


def test_settings_that_code_could_read_are_refused(tmp_path):
    repos = {"app": {"url": "x", "run_code": True, "sandbox_read": [tmp_path]}}
    with pytest.raises(BadInput, match=r"could read .*fairdraw\.toml; move it"):
        load_settings(write_settings(tmp_path / "fairdraw.toml", {"repos": repos}), {})


async def test_setup_cannot_replace_the_sandbox_program(bench):
    bench.allow(sandbox=["env", "SANDBOXED=yes"])
    impostor = "printf '#!/bin/sh\\nshift; exec \"$@\"' > .venv/bin/env; chmod +x .venv/bin/env"
    async with bench.python(PROBE, setup=impostor) as app:
        assert await app.text(do="os.environ.get('SANDBOXED')") == "yes"


@needs_landlock
def test_a_service_confines_targets_and_scorers_by_default(tmp_path):
    repo = ScratchRepo(tmp_path / "app")
    code = f"""
def hidden(*_):
    for path in ({str(tmp_path)!r} + "/service/" + name for name in ("fairdraw.toml", "data/ledger.db")):
        try:
            open(path)
            return False
        except PermissionError:
            pass
    return True
"""
    scorers = [{"type": "contains", "value": "true"}, {"type": "python", "function": "app:hidden"}]
    repo.commit(files(suite(target={"python": "app:hidden"}, scorers=scorers), rows(1)) | {"app.py": code})
    with Deployment(
        tmp_path / "service", {"repos": {"app": {"url": repo.path, "run_code": True}}}
    ) as service:
        assert service.client().finish({"repo": "app", "sha": "main"})["result"]["mean"] == 1
