"""Standard output holds the answer, and standard error all else."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from runner.cli.client import Json, Progress
from runner.reports.text import plain

JSON_MODE = "fairdraw.json"
NO_RESULT = 2

_EXIT_CODES = {"fail": 1, "inconclusive": 3}
_BAR_WIDTH = 24
_LOG_LINE_SECONDS = 10


def exit_code(job: Json) -> int:
    if job["state"] != "done":
        return NO_RESULT
    result = job["result"]
    return 0 if result.get("override") else _EXIT_CODES.get(result.get("verdict"), 0)


def json_mode() -> bool:
    return bool(click.get_current_context().meta.get(JSON_MODE))


def print_json(document: Any) -> None:
    # The same JSON, without the `##[` that some CI runners obey anywhere in a log.
    click.echo(json.dumps(document, indent=2).replace("##", "#\\u0023"))


def emit(document: Json, show: Callable[[Json], None]) -> None:
    if json_mode():
        print_json(document)
    else:
        show(document)


def say(message: str) -> None:
    click.echo(plain(message), err=True)


def refresh_seconds() -> int:
    """How often progress is worth asking a service for."""
    return 1 if sys.stderr.isatty() else _LOG_LINE_SECONDS


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal; in a log, a line now and then."""
    terminal = sys.stderr.isatty()
    next_line = 0.0

    def show(job: Json) -> None:
        nonlocal next_line
        done, total = job["progress"]["done"], job["progress"]["total"]
        cost = "cost unknown" if job["cost_usd"] is None else f"${job['cost_usd']:.2f}"
        cost = f"about {cost}" if job.get("cost_estimated") else cost
        figures = f"{done:,}/{total:,} draws, {cost}"
        if terminal:
            bar = "#" * (_BAR_WIDTH * min(done, total) // max(total, 1))
            click.echo(f"\r\x1b[K{job['state']} [{bar:.<{_BAR_WIDTH}}] {figures}", err=True, nl=False)
        elif time.monotonic() >= next_line:
            next_line = time.monotonic() + _LOG_LINE_SECONDS
            click.echo(f"job {job['id']} {job['state']}: {figures}", err=True)

    try:
        yield show
    finally:
        if terminal:
            click.echo("\r\x1b[K", err=True, nl=False)
