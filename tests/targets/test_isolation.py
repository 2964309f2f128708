import asyncio
import os
import pwd
import sys
import tempfile
from pathlib import Path

import orjson
import psutil
import pytest

from workers.errors import Halt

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
    for files in ({f"{tmp_path}/file": "x"}, {f"../../../../..{tmp_path}/file": "x"}, through_link):
        with pytest.raises(Halt):
            async with bench.open({"python": "app:answer"}, files):
                pass
    assert not (tmp_path / "file").exists()


async def test_run_as_changes_the_user_or_says_why_not(bench, tmp_path):
    script = """read line; printf '%s {"output": [%s, "%s"]}\\n' $FAIRDRAW_REPLY $(id -u) "$(
        touch new && cat made; touch -c made 2>/dev/null && echo wrote; cat $SECRET 2>/dev/null)"
    """.replace("$SECRET", str(tmp_path / "secret"))
    (tmp_path / "secret").touch(0o600)
    (tmp_path / "secret").write_text("leaked")
    bench.allow(run_as="nobody")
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


async def test_the_shipped_sandbox_hides_the_worker_or_refuses_to_run(bench, tmp_path):
    secret = tmp_path / "ledger"
    secret.write_text("secret")
    bench.allow(sandbox="landlock")
    try:
        async with bench.python(PROBE, setup="echo built > made") as app:
            assert await app.text(do="open('new', 'w').write(open('made').read())") == "6"
            for forbidden in (
                f"open({str(secret)!r}).read()",
                f"os.truncate({str(secret)!r}, 0)",
                f"open('/proc/{os.getpid()}/environ').read()[:0]",
                "open('made', 'a')",
            ):
                assert await app.text(do=forbidden) == "denied"
    except Halt as halt:
        assert "with Landlock enabled" in str(halt)


async def test_setup_cannot_replace_the_sandbox_program(bench):
    bench.allow(sandbox=["env", "SANDBOXED=yes"])
    impostor = "printf '#!/bin/sh\\nshift; exec \"$@\"' > .venv/bin/env; chmod +x .venv/bin/env"
    async with bench.python(PROBE, setup=impostor) as app:
        assert await app.text(do="os.environ.get('SANDBOXED')") == "yes"
