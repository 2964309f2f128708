import pytest

from workers.errors import Halt

ECHO = r"""printf '%s {"output": {"got": %s}}\n' "$FAIRDRAW_REPLY" "$line" """


def shell(script, **options):
    return {"command": ["sh", "-c", script], **options}


async def test_a_script_in_the_commit_is_run(bench):
    script = f"#!/bin/sh\nwhile read -r line; do {ECHO}; done"
    async with bench.open({"command": ["./bot.sh"]}, {"bot.sh": ("100755", script)}) as app:
        assert await app.text(q="hello") == '{"got":{"q":"hello"}}'


async def test_prints_around_a_reply_are_harmless(bench):
    script = f'while read -r line; do env; echo "$line"; printf "no newline"; {ECHO}; echo after >&2; done'
    async with bench.open(shell(script)) as app:
        for number in range(3):
            assert await app.text(output=number) == f'{{"got":{{"output":{number}}}}}'


async def test_a_command_may_exit_after_each_reply(bench):
    async with bench.open(shell(f"read -r line; {ECHO}; sleep 0.02", concurrency=1)) as app:
        draws = await app.all([{"n": n} for n in range(3)])
    assert [drawn.output.text for drawn in draws] == [f'{{"got":{{"n":{n}}}}}' for n in range(3)]


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"command": ["no-such-program"]}, "cannot run no-such-program"), (shell("echo broken >&2"), "broken")],
)
async def test_a_command_that_cannot_start_halts(bench, options, problem):
    async with bench.open(options) as app:
        with pytest.raises(Halt, match=problem) as caught:
            await app.draw(big="x" * 200_000)
    assert caught.value.cause == "gone"


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("""echo "$FAIRDRAW_REPLY" '{"error": "no stock"}'""", "no stock"),
        ('echo "$FAIRDRAW_REPLY plain"', "reply must be one line of"),
        ("echo unmarked", "FAIRDRAW_REPLY"),
        ("yes", "did not answer within"),
    ],
)
async def test_a_case_fails(bench, script, problem):
    async with bench.open(shell(f"read -r line; {script}", timeout=0.3 if script == "yes" else 30)) as app:
        message = await app.failure()
    assert problem in message and len(message) < 20_000
