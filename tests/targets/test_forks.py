"""An app is imported once, and its forks behave like processes that each imported it."""

import os
import sys
from pathlib import Path

import pytest

from tests.targets.test_gateway import FORGIVING
from tests.targets.test_isolation import PROBE, needs_landlock
from workers.errors import CaseFailed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks are made on Linux alone")

# Every draw waits for two others, so three processes are in use at once.
MEETING = """
import os, pathlib, random, time
room = pathlib.Path({room!r})
print("imported", file=open(room.parent / "imports", "a"))
{on_import}
def answer(case):
    (room / str(os.getpid())).touch()
    while len(list(room.iterdir())) < 3:
        time.sleep(0.01)
    return eval(case["give"])
"""


@pytest.fixture
def meet(bench, tmp_path):
    async def meet(on_import, *gives, **options):
        room = tmp_path / "room"
        room.mkdir()
        code = MEETING.format(room=str(room), on_import=on_import)
        async with bench.python(code, **{"concurrency": 3, "timeout": 20} | options) as app:
            draws = await app.all([{"give": give} for give in gives])
        texts = [str(each) if isinstance(each, CaseFailed) else each.output.text for each in draws]
        return texts, (tmp_path / "imports").read_text().count("imported")

    return meet


async def test_one_import_serves_all_processes_and_outlives_their_crashes(meet, tmp_path):
    texts, imports = await meet("", "os._exit(3)", "os.abort()", *["1"] * 6)
    assert ("code 3" in texts[0], "code 134" in texts[1], texts[2:], imports) == (True, True, ["1"] * 6, 1)
    assert not any(Path("/proc", pid).exists() for pid in os.listdir(tmp_path / "room"))  # noqa: PTH208


@pytest.mark.parametrize(
    ("on_import", "different"),
    [("own = random", 3), ("own = random.Random()", 3), ("own = random; own.seed(1)", 1)],
)
async def test_forks_draw_their_own_random_numbers_unless_seeded(meet, on_import, different):
    texts, imports = await meet(on_import, *["own.random()"] * 3)
    assert (len(set(texts)), imports) == (different, 1)


@pytest.mark.parametrize(
    ("on_import", "give", "said"),
    [
        (
            "import concurrent.futures as f; pool = f.ThreadPoolExecutor(1); pool.submit(int).result()",
            "pool.submit(os.getpid).result()",
            "starts a thread",
        ),
        (
            "import socket; ends = socket.socketpair()",
            "os.fstat(ends[0].fileno()).st_ino",
            "opens a connection",
        ),
        ("import uuid; session = uuid.uuid4().hex", "session", "makes a random value"),
        ("session = random.random()", "session", "makes a random value"),
    ],
)
async def test_what_forks_cannot_share_is_imported_in_each_process(meet, caplog, on_import, give, said):
    texts, imports = await meet(on_import, *[give] * 3)
    assert (len(set(texts)), imports, caplog.text.count(said)) == (3, 3, 1)


@pytest.mark.parametrize(
    ("later", "give"),
    [
        ("import tempfile; folder = tempfile.mkdtemp()", "folder"),
        ("import socket; ends = socket.socketpair(); import asyncio", "os.fstat(ends[0].fileno()).st_ino"),
    ],
)
async def test_libraries_before_what_forks_cannot_share_are_not_imported_again(meet, later, give):
    texts, imports = await meet(f"import xmlrpc.client; {later}", *[give] * 3)
    assert (len(set(texts)), imports) == (3, 2)


@needs_landlock
async def test_a_fork_is_in_the_sandbox(bench, tmp_path):
    bench.allow(sandbox="landlock")
    code = PROBE + "    importer = os.getpgid(0)"
    async with bench.python(code) as app:
        assert await app.text(do="os.getppid() == importer") == "True"
        assert await app.text(do=f"open({str(tmp_path / 'outside')!r}, 'w')") == "denied"


async def test_forks_can_be_turned_off(meet):
    assert await meet("", *["1"] * 3, fork=False) == (["1"] * 3, 3)


async def test_a_call_that_names_no_fork_is_made_again_in_a_process_of_its_own(bench):
    bench.fake.usage = (100, 10)
    past_python = "    import _socket, socket; socket.socket.connect = _socket.socket.connect"
    code = FORGIVING + "    def answer(case):\n    " + past_python + "; return call()"
    async with bench.python(code, concurrency=2) as app:
        draws = await app.all([{}] * 3)
    assert [(drawn.output.text != "fallback", drawn.output.input_tokens) for drawn in draws] == [
        (True, 100)
    ] * 3
