"""The `fairdraw` command.

Modules with commands import the engine, aiohttp and pydantic inside functions. At the top they would take
`--help` from 0.05 to 0.7 seconds, and `run --url` would load a ledger that it never opens.
"""

import contextlib
import gc
import io
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Sequence

import click

from runner.cli import calibrate, decide, evaluate, export, inspect, operate, start, trials  # noqa: F401
from runner.cli.options import cli
from runner.cli.output import NO_RESULT, print_json, say
from runner.errors import FairdrawError

_OPEN_FILES = 65_536


def main() -> None:
    _tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not cost the verdict
    try:
        code = execute(sys.argv[1:])
        sys.stdout.flush()
    except (OSError, KeyboardInterrupt):  # nobody is left to tell, as after `| head`
        os._exit(NO_RESULT)
    if threading.active_count() > 1:  # Python would wait for a thread that is stuck on a git remote
        os._exit(code)
    gc.freeze()  # spares the collections of a shutdown
    sys.exit(code)


def _tune_process() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin; read when numpy loads
    gc.set_threshold(300_000, 20, 50)  # imports and calls make many objects and few cycles
    sys.setswitchinterval(0.001)  # or a ledger thread waits 5 ms for the busy loop, at every statement
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:  # every call in flight and every long-poll is a socket
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def execute(arguments: Sequence[str]) -> int:
    """Not through `cli.main`, which exits with 1 on some errors. Here, 1 only ever means a failed gate."""
    try:
        with cli.make_context("fairdraw", list(arguments)) as context:
            code: int | None = cli.invoke(context)
        return code or 0
    except click.exceptions.Exit as end:
        return end.exit_code
    except BrokenPipeError:
        raise
    except click.ClickException as error:
        error.show()
        message = error.format_message()
    except BaseException as error:
        message = _explained(error)
        say(f"fairdraw: {message}")
    if "--json" in arguments:
        print_json({"error": message})
    return NO_RESULT


def _explained(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, FairdrawError | OSError):
        return str(error)
    say("".join(traceback.format_exception(error)))
    return f"unexpected error, a bug in fairdraw: {error!r}"
