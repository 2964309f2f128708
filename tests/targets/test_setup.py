import asyncio

import pytest

from workers.errors import Halt

INSTALL = """cp requirements.txt "$(python -c 'import site; print(site.getsitepackages()[0])')/library.py" """
APP = "import library\nanswer = lambda case: library.VERSION + open('lib/made').read() + {!r}"


async def test_setup_runs_once_for_each_content_of_the_lock_files_and_repository(bench, tmp_path):
    log = tmp_path / "runs"
    options = {"python": "app:answer", "setup": "sh lib/install.sh", "lock_files": ["lib/*.sh"]}
    script = f"echo *.* >> {log}; {INSTALL}; printf + > lib/made"

    async def run(version, code, repo="app"):
        files = {
            "app.py": APP.format(code),
            "requirements.txt": f"VERSION = {version!r}",
            "lib/install.sh": script,
        }
        async with bench.open(options, files, repo=repo) as app:
            return await app.text()

    assert await asyncio.gather(run("1", "a"), run("1", "b")) == ["1+a", "1+b"]
    assert log.read_text() == "requirements.txt\n"
    assert [await run("2", "a"), await run("1", "c"), await run("1", "a", "other")] == ["2+a", "1+c", "1+a"]
    assert log.read_text() == "requirements.txt\n" * 3


async def test_a_failed_setup_halts_with_its_output_and_is_not_kept(bench, tmp_path):
    ready = tmp_path / "ready"
    setup = f"test ! -e half; touch half; cat {ready}; true"
    with pytest.raises(Halt, match=r"(?s)`setup` exited with code 1.*ready") as caught:
        async with bench.python("answer = len", setup=setup):
            pass
    assert caught.value.cause == "gone"
    ready.touch()
    async with bench.python("answer = len", setup=setup) as app:
        assert await app.text() == "0"


async def test_setup_runs_again_for_a_changed_variable_but_not_for_a_new_key(bench, monkeypatch):
    bench.allow(pass_env=["CORPUS", "INDEX_TOKEN"])
    code, setup = "answer = lambda _: open('made').read().strip()", "echo $CORPUS$INDEX_TOKEN > made"
    for corpus, token, made in [("a", "1", "a1"), ("a", "2", "a1"), ("b", "2", "b2")]:
        monkeypatch.setenv("CORPUS", corpus)
        monkeypatch.setenv("INDEX_TOKEN", token)
        async with bench.python(code, setup=setup) as app:
            assert await app.text() == made
