import asyncio
import math
import sys

import orjson
import pytest

from workers.errors import CaseFailed, Halt
from workers.targets import retries
from workers.targets.base import Code
from workers.targets.children import child
from workers.targets.children.pool import open_pool
from workers.targets.registry import target_for
from workers.targets.settings import Access

EVALUATE = """
    import dataclasses, os, sys, time
    def answer(case):
        exec(case.get("do", ""), globals())
        return eval(case.get("give", "'fine'"))
"""


async def test_crashes_a_hang_and_prints_cost_only_their_own_draws(bench, tmp_path):
    log = tmp_path / "calls"
    noise = f"open({str(log)!r}, 'a').write('x'); print(1, end=''); os.write(1, b'\\xff' * 99999)"
    ends = {1: "os._exit(3)", 3: "sys.exit(0)", 4: "time.sleep(60)", 7: "os.kill(os.getpid(), 9)"}
    cases = [{"do": f"{noise}; {ends.get(n, 'sys.stdin.read()')}", "give": str(n)} for n in range(10)]
    async with bench.python(EVALUATE, timeout=1.5, concurrency=2) as app:
        draws = await app.all(cases)
    failures = {n: str(drawn) for n, drawn in enumerate(draws) if isinstance(drawn, CaseFailed)}
    assert failures.keys() == ends.keys()
    assert "code 3" in failures[1] and "within 1.5 s" in failures[4] and "code 137" in failures[7]
    assert all(drawn.output.text == str(n) for n, drawn in enumerate(draws) if n not in ends)
    assert log.read_text() == "x" * 10


async def test_an_import_error_halts_with_its_traceback(bench):
    async with bench.python("import json\nimport missing_library\n") as app:
        halts = await app.all([{}] * 5)
    assert {halt.cause for halt in halts} == {"gone"}
    assert 'File "app.py", line 2' in str(halts[0]) and "No module named 'missing_library'" in str(halts[0])


async def test_imports_do_not_count_against_a_draw_but_have_a_limit(bench, monkeypatch):
    async with bench.python("import time; time.sleep(1)\nanswer = len", timeout=0.7) as app:
        assert await app.text(a=1) == "1"
    monkeypatch.setattr(child, "START_SECONDS", 0.1)
    async with bench.python("import time; time.sleep(60)") as app:
        with pytest.raises(Halt, match="read no input"):
            await app.draw()


async def test_what_a_function_may_return(bench):
    parts = {
        "text": "t",
        "context": [{"id": "a", "text": "b"}],
        "tool_calls": [{"function": {"name": "f", "arguments": '{"x": 1}'}}, {"name": "g", "input": {}}],
        "usage": {"prompt_tokens": 7, "output_tokens": 0},
    }
    async with bench.python(EVALUATE) as app:
        output = (await app.draw(give=repr(parts))).output
        assert (output.text, output.context, output.input_tokens, output.output_tokens) == (
            "t",
            parts["context"],
            7,
            0,
        )
        assert output.tool_calls == [{"name": "f", "arguments": {"x": 1}}, {"name": "g", "arguments": {}}]
        assert await app.text(give="{'error': 'none', 'n': float('nan')}") == '{"error":"none","n":null}'
        assert await app.text(give="dataclasses.make_dataclass('A', ['text'])('x')") == "x"
        assert await app.text(give="None") == ""
        assert await app.text(give=r"'a\ud800\0'") == "a\ufffd\0"
        big = 'é"\n' * 100_000
        assert await app.text(give="case['big']", big=big) == big
        assert "returned a set" in await app.failure(give="{1}")
        assert "`name`" in await app.failure(give="{'tool_calls': [3]}")
        assert "cannot be used" in await app.failure(do="x = []\nfor _ in range(300): x = [x]", give="x")
        assert (await app.failure(give="1 / 0")).startswith("ZeroDivisionError: division by zero\nTraceback")
        assert "over 4 MiB" in await app.failure(give="'x' * 5 * 2**20")
        assert orjson.loads((await app.draw()).raw) == {"output": "fine"}


async def test_waiting_draws_run_side_by_side(bench, tmp_path):
    code = """
        import asyncio, os, pathlib
        async def answer(case):
            room = pathlib.Path(case["room"])
            (room / str(os.getpid())).touch()
            while len(list(room.iterdir())) < 4:
                await asyncio.sleep(0.02)
            return os.getpid()
    """
    async with bench.python(code, concurrency=4, timeout=30) as app:
        draws = await app.all([{"room": str(tmp_path)}] * 12)
    assert len({drawn.output.text for drawn in draws}) == 4


@pytest.mark.parametrize(
    "outage",
    [
        "raise type('RateLimitError', (Exception,), {})()",
        "raise type('Failure', (Exception,), {'status_code': 503})()",
        "raise RuntimeError('wrapped') from ConnectionResetError()",
        "import urllib.error; raise urllib.error.URLError(ConnectionRefusedError())",
        "os._exit(75)",
    ],
)
async def test_an_outage_is_retried(bench, tmp_path, outage):
    seen = str(tmp_path / "seen")
    async with bench.python(EVALUATE) as app:
        assert await app.text(do=f"if not os.path.exists({seen!r}):\n os.mkdir({seen!r}); {outage}") == "fine"


async def test_the_apps_own_500_is_not_drawn_again(bench):
    async with bench.python(EVALUATE) as app:
        own = "raise type('HTTPException', (Exception,), {'status_code': 500})('the model wrote no JSON')"
        assert "no JSON" in await app.failure(do=own)


async def test_a_lasting_outage_halts(bench, tmp_path):
    log = tmp_path / "calls"
    async with bench.python(EVALUATE) as app:
        with pytest.raises(Halt, match="store is down") as caught:
            await app.draw(do=f"open({str(log)!r}, 'a').write('x'); raise ConnectionError('store is down')")
    assert (caught.value.cause, log.read_text()) == ("outage", "x" * retries.ATTEMPTS)


async def test_no_draw_or_retry_starts_once_the_budget_is_closed(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 10)
    log = tmp_path / "calls"
    case = {"do": f"print('x', file=open({str(log)!r}, 'a')); raise ConnectionError"}
    async with bench.python(EVALUATE) as app:
        waiting = asyncio.create_task(app.all([case]))
        while not log.exists():
            await asyncio.sleep(0.01)
        bench.budget.close(Halt("stopped", "cancelled"))
        halts = await waiting + await app.all([case])
    assert ([halt.cause for halt in halts], log.read_text()) == (["stopped", "stopped"], "x\n")


async def test_the_repositorys_own_packages_win(bench):
    files = {
        "svc/workers/__init__.py": "",
        "svc/workers/bot.py": "from runner.errors import A\nfrom scorers import B\nfrom lib import C\n"
        "class Bot:\n  answer = staticmethod(lambda case: A + B + C + open('data').read())",
        "svc/runner/errors.py": "A = 'a'",
        "svc/src/scorers.py": "B = 'b'",
        "lib.py": "C = 'c'",
        "svc/data": "d",
    }
    for name in ("workers.bot:Bot.answer", "workers/bot.py:Bot.answer"):
        async with bench.open({"python": name}, files, folder="svc") as app:
            assert await app.text() == "abcd"


async def test_a_developers_own_virtualenv_is_used(bench, tmp_path, monkeypatch):
    import venv

    venv.create(tmp_path / ".venv", symlinks=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    bench.access = Access.local()
    async with bench.python(EVALUATE) as app:
        assert await app.text(give="sys.prefix") == str(tmp_path / ".venv")


async def test_code_needs_permission(bench):
    with pytest.raises(ValueError, match="run_code"):
        target_for({"command": ["true"]}).check_allowed(Access(), {})
    bench.allow(run_code=False)
    with pytest.raises(Halt, match="run_code"):
        async with bench.python(EVALUATE):
            pass


async def test_a_scoring_function_gets_its_arguments(bench):
    async with (
        bench.context({"checks.py": "score = lambda a, b: float(a) / b"}) as context,
        open_pool(Code("checks:score", None, 30), context) as function,
    ):
        assert await function.call(1, 4) == 0.25
        assert math.isnan(await function.call("nan", 1))
        with pytest.raises(CaseFailed, match="ZeroDivisionError"):
            await function.call(1, 0)
