"""Commands that draw outputs to look at: `try` and `compare`."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import click

from runner.cli import options
from runner.cli.client import Client, Json, any_glob, every_case, given
from runner.cli.options import cli
from runner.cli.output import ReportFiles, conclude, json_mode, say
from runner.errors import BadInput
from runner.reports.text import one_line

_FIRST_CASES = 5
_CHOSEN_CASES = 50
_FAILED_READ = 500
_MOST_VARIANTS = 20
_POLL_SECONDS = 0.2

_case = click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case. Repeatable.")
_tag = click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only cases with it. Repeatable.")


@cli.command("try")
@options.revision
@_case
@_tag
@click.option("--failed", metavar="JOB", help="The cases behind this job's verdict.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help=f"At most so many cases.  [default: {_FIRST_CASES}; {_CHOSEN_CASES} with --tag or --failed]",
)
@click.option("-k", "--repeats", default=1, show_default=True, metavar="N", help="Outputs of each case.")
@click.option("--watch", is_flag=True, help="Run again on every save, paying only for what changed.")
@options.suite
@options.budget
@options.with_repo_client
def try_(
    client: Client,
    rev: str | None,
    suite: str | None,
    cases: Sequence[str],
    failed: str | None,
    limit: int | None,
    watch: bool,
    **request: Any,
) -> int:
    """Run a few cases, and read their outputs and scores.

    With no REV, this machine runs the working tree, and --url only says where the job of --failed is.
    These outputs never count towards a verdict.
    """
    if watch and rev:
        raise BadInput("--watch follows the working tree, so it takes no commit")
    if failed and cases:
        raise BadInput("give either --case or --failed")
    drawing = client if rev else options.checkout_client()
    limit = limit or len(cases) or (_CHOSEN_CASES if failed or request["tags"] else _FIRST_CASES)
    request |= drawing.at(rev, suite) | {"cases": cases, "limit": limit}
    if failed:
        job = client.get("/v1/jobs/{id}", failed)
        request |= {"cases": _failed_cases(client, job["id"], limit), "skip_missing": True}
        request |= {} if suite else {"suite": job["suite"]}
    if not watch:
        return conclude(drawing, [drawing.post("/v1/trials", **request)], {})
    with contextlib.suppress(KeyboardInterrupt):
        _watch(drawing, request)
    return 0


def _failed_cases(client: Client, job: str, limit: int) -> list[str]:
    """Worst first. More than `limit` are read, since a tag or an edit may leave some out."""
    cases = [each["case"] for each in islice(every_case(client, job, "failed"), max(limit, _FAILED_READ))]
    if not cases:
        raise BadInput(f"no case lost points in job {job}")
    return cases


def _watch(client: Client, request: Json) -> None:
    """A case whose request is as it was meets its stored outputs, so it costs nothing."""
    shown = None
    for _ in _saves(lambda: options.checkout_client().project_files(request["suite"])):
        try:
            job = client.post("/v1/trials", **request)
        except BadInput as error:
            if shown == (shown := str(error)):
                continue
            say(f"fairdraw: {error}")
        else:
            if shown == (shown := job["id"]) and job["state"] == "done":
                continue
            if not json_mode():
                click.clear()  # only in a terminal
            conclude(client, [job], {})
            sys.stdout.flush()
        say("\nWatching for changes. Ctrl-C stops.")


def _saves(listing: Callable[[], set[Path]]) -> Iterator[None]:
    """Yields at once, and then whenever files have changed, also while the caller was busy."""
    while True:
        files = listing()
        files |= {file.parent for file in files}  # a new file shows in its folder
        before = _stamps(files)
        yield
        now, pause = before, _POLL_SECONDS
        while True:
            time.sleep(pause)
            began, earlier, now = time.monotonic(), now, _stamps(files)
            pause = max(_POLL_SECONDS, 10 * (time.monotonic() - began))  # a large project must not spin
            if before != now == earlier:  # an editor may save in several steps
                break


def _stamps(files: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    stamps = {}
    for file in files:
        with contextlib.suppress(OSError):
            facts = file.stat()
            stamps[file] = facts.st_mtime_ns, facts.st_size
    return stamps


@cli.command()
@click.option("--model", "models", multiple=True, metavar="PROVIDER/MODEL", help="A model for the target.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="A setting of the target, such as target.params.temperature=0 or 'target.system={file: b.md}'.",
)
@click.option("--rev", "revs", multiple=True, metavar="REV", help="A commit or branch.")
@click.option(
    "--suite", "suites", multiple=True, metavar="FILE", help="A suite, or a glob.  [default: fairdraw.yaml]"
)
@_case
@_tag
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most so many cases.  [default: all]")
@options.repeats
@options.budget
@options.with_repo_client
@options.with_report_files
def compare(
    client: Client,
    models: Sequence[str],
    settings: Sequence[str],
    revs: Sequence[str],
    suites: Sequence[str],
    files: ReportFiles,
    **request: Any,
) -> int:
    """Compare models, prompts, settings, commits or suites.

    Repeat an option for each value. Every combination is a variant, and a lone one is compared with the
    suite as it stands. All run on the first one's cases and scorers, under one budget. These outputs never
    count towards a verdict.
    """
    paths = list(map(client.suite, suites))
    if any_glob(paths):
        paths = client.expanded(revs[0] if revs else None, paths)
    axes = {"rev": list(revs), "suite": paths, "target.model": list(models)}
    for setting in settings:
        key, is_pair, value = setting.partition("=")
        if not (is_pair and "." in key):
            raise BadInput(f"--set is written as in target.params.temperature=0, not {setting[:80]!r}")
        axes.setdefault(key.strip(), []).append(value)
    choices = _combinations({key: values for key, values in axes.items() if values})
    variants = [_variant(client, choice, name) for choice, name in zip(choices, _names(choices), strict=True)]
    at = client.at(choices[0].get("rev"), None) | given({"suite": choices[0].get("suite")})
    return conclude(client, [client.post("/v1/trials", **at, variants=variants, **request)], files)


def _combinations(axes: dict[str, list[str]]) -> list[dict[str, str]]:
    if not axes:
        raise BadInput("name what to compare, as in --model A --model B, or with --set, --rev or --suite")
    count = math.prod(map(len, axes.values()))
    for values in axes.values():
        if twice := next((value for value in values if values.count(value) > 1), None):
            raise BadInput(f"{twice[:80]!r} is given twice")
    if count > _MOST_VARIANTS:
        raise BadInput(f"these options make {count:,} variants, and the most is {_MOST_VARIANTS}")
    choices = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if count > 1:
        return choices
    where = {key: value for key, value in choices[0].items() if key in ("rev", "suite")}
    return [{} if where == choices[0] else where, choices[0]]


def _names(choices: Sequence[dict[str, str]]) -> list[str]:
    """By what sets each apart."""
    names: list[str] = []
    for choice in choices:
        parts = [
            value if key in ("rev", "suite", "target.model") else f"{key.rpartition('.')[2]}={value}"
            for key, value in choice.items()
            if any(other.get(key) != value for other in choices)
        ]
        name = one_line(", ".join(parts), 200) or "the suite as it stands"
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names


def _variant(client: Client, choice: dict[str, str], name: str) -> Json:
    changes = dict(choice)
    rev, suite = changes.pop("rev", None), changes.pop("suite", None)
    where = {"sha": rev and client.revision(rev), "suite": suite}
    return {"name": name, "set": changes, **given(where)}
