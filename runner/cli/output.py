"""Standard output holds the answer, and standard error all else."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from runner.ci.context import CiContext
from runner.cli.client import Client, Json
from runner.reports.text import plain

JSON_MODE = "fairdraw.json"
NO_RESULT = 2
ReportFiles = dict[str, Path]  # by format

_EXIT_CODES = {"fail": 1, "inconclusive": 3}
_GRAVEST_FIRST = (1, 2, 3, 0)
_BAR_WIDTH = 24
_LOG_LINE_SECONDS = 10


class Comment(NamedTuple):
    """Where CI shows a report. A later report with the same key replaces it."""

    context: CiContext
    key: str


def json_mode() -> bool:
    return bool(click.get_current_context().meta.get(JSON_MODE))


def print_json(document: Any) -> None:
    # The same JSON, without the `##[` that some CI runners obey anywhere in a log.
    click.echo(json.dumps(document, indent=2).replace("##", "#\\u0023"))


def emit(document: Json, view: str) -> None:
    """`view` names the reply's model, as in /openapi.json."""
    if json_mode():
        print_json(document)
    else:
        from runner.cli import display  # 90 ms that --json can spare

        display.show(view, document)


def present(client: Client, jobs: Sequence[Json], files: ReportFiles, comment: Comment | None = None) -> None:
    """Give the jobs' one report in each form that was asked for."""
    if comment or files or not json_mode():
        from runner.cli import display

        display.report(client, sorted(jobs, key=_gravity), files, comment, printed=not json_mode())
    if json_mode():
        print_json({"jobs": jobs} if jobs[1:] else _with_variants(jobs[0]))


def _with_variants(job: Json) -> Json:
    return job | {"variants": job["result"]["variants"]} if "variants" in (job["result"] or ()) else job


def conclude(client: Client, jobs: Sequence[Json], files: ReportFiles, comment: Comment | None = None) -> int:
    """Wait, report, and give the exit code."""
    for job in jobs:
        if job["state"] == "done" and job["calls"]:
            say(f"Job {job['id']} had already ended. Its calls and cost are from then; this run adds none.")
    jobs = finished(client, jobs)
    present(client, jobs, files, comment)
    for job in jobs:
        if job["error"] and json_mode():
            say(f"fairdraw: {job['error']}")
    return _exit_code(min(jobs, key=_gravity))


def _exit_code(job: Json) -> int:
    if job["state"] != "done":
        return NO_RESULT
    return 0 if job["result"].get("override") else _EXIT_CODES.get(job["result"].get("verdict"), 0)


def _gravity(job: Json) -> int:
    return _GRAVEST_FIRST.index(_exit_code(job))


def say(message: str) -> None:
    click.echo(plain(message), err=True)


def refresh_seconds() -> int:
    """How often progress is worth asking a service for."""
    return 1 if sys.stderr.isatty() else _LOG_LINE_SECONDS


def finished(client: Client, jobs: Sequence[Json]) -> Sequence[Json]:
    """Wait for the jobs. A terminal shows a bar meanwhile, and a log a line now and then."""
    terminal = sys.stderr.isatty()
    next_line = 0.0

    def show(jobs: Sequence[Json]) -> None:
        nonlocal next_line
        done, total = (sum(job["progress"][count] for job in jobs) for count in ("done", "total"))
        about = "about " * any(job.get("cost_estimated") for job in jobs)
        figures = f"{done:,}/{total:,} outputs, {about}${sum(job['cost_usd'] or 0 for job in jobs):.2f}"
        state = "queued" if all(job["state"] == "queued" for job in jobs) else "running"
        if terminal:
            bar = "#" * (_BAR_WIDTH * min(done, total) // max(total, 1))
            click.echo(f"\r\x1b[K{state} [{bar:.<{_BAR_WIDTH}}] {figures}", err=True, nl=False)
        elif time.monotonic() >= next_line:
            next_line = time.monotonic() + _LOG_LINE_SECONDS
            which = f"{len(jobs)} jobs" if jobs[1:] else f"job {jobs[0]['id']}"
            click.echo(f"{which} {state}: {figures}", err=True)

    try:
        return client.wait(jobs, show)
    finally:
        if terminal:
            click.echo("\r\x1b[K", err=True, nl=False)
