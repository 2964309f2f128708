"""Commands that start and stop jobs."""

import os
from pathlib import Path
from typing import Any

import click

from runner.ci.context import detect
from runner.cli import options
from runner.cli.client import Client, Json, pull_request
from runner.cli.options import cli
from runner.cli.output import ReportFiles, conclude, emit
from runner.errors import BadInput

_GOOD = ("yes", "true", "1", "pass")
_BAD = ("no", "false", "0", "fail")


@cli.command()
@options.revision
@options.repeats
@options.suite
@options.budget
@click.option("--pr", metavar="NAME", help="The pull request.  [default: from CI, else the branch]")
@click.option("--ephemeral", is_flag=True, help="Throw the ledger away. The verdict is then not final.")
@options.with_repo_client
@options.with_report_files
def run(
    client: Client, rev: str | None, suite: str | None, pr: str | None, files: ReportFiles, **request: Any
) -> int:
    """Evaluate a commit or the working tree, and wait.

    REV defaults to the working tree; with --url, to HEAD; in GitHub Actions or GitLab CI, to the commit
    under test.
    """
    job = client.post("/v1/jobs", **client.at(rev, suite), pr=pr or pull_request(rev), **request)
    return conclude(client, job, files, detect(os.environ))


@cli.command("noise-floor")
@options.revision
@options.repeats
@options.suite
@options.budget
@options.with_repo_client
@options.with_report_files
def noise_floor(
    client: Client, rev: str | None, suite: str | None, files: ReportFiles, **request: Any
) -> int:
    """Measure the noise, with fresh draws."""
    job = client.post("/v1/jobs", kind="noise_floor", **client.at(rev, suite), **request)
    return conclude(client, job, files)


@cli.command()
@options.revision
@click.option("--outputs-of", metavar="JOB", help="Score this job's outputs.  [default: the baseline's]")
@options.suite
@options.budget
@options.with_repo_client
@options.with_report_files
def rescore(client: Client, rev: str | None, suite: str | None, files: ReportFiles, **request: Any) -> int:
    """Score stored outputs with the current instrument.

    It makes no target call. With no REV, it tries the working tree's scorers before they are committed.
    """
    job = client.post("/v1/jobs", kind="rescore", **client.at(rev, suite), **request)
    return conclude(client, job, files)


@cli.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.revision
@click.option("--output", default="output", show_default=True, metavar="COLUMN", help="Holds the outputs.")
@click.option("--label", default="label", show_default=True, metavar="COLUMN", help="Holds yes or no.")
@click.option("--scorer", metavar="NAME", help="The judge, where the suite has several.")
@options.suite
@options.budget
@options.with_repo_client
@options.with_report_files
def calibrate(
    client: Client,
    file: Path,
    rev: str | None,
    output: str,
    label: str,
    suite: str | None,
    files: ReportFiles,
    **request: Any,
) -> int:
    """Compare a judge with people's labels."""
    from runner.git.trees import WorkingTree
    from runner.suites.load import load_cases

    file = file.resolve()
    cases = load_cases(WorkingTree(file.parent), file.name)
    rows = [_labelled(case.fields, case.where, output, label) for case in cases]
    job = client.post("/v1/calibrations", **client.at(rev, suite), rows=rows, **request)
    return conclude(client, job, files)


@cli.command()
@options.revision
@options.repeats
@options.suite
@options.budget
@options.with_repo_client
def check(client: Client, rev: str | None, suite: str | None, **request: Any) -> None:
    """Validate the suite and estimate a run's cost.

    It makes no model call.
    """
    emit(client.post("/v1/check", **client.at(rev, suite), **request), "Estimate")


@cli.command()
@click.argument("job")
@options.with_client
def cancel(client: Client, job: str) -> None:
    """Stop a job, and keep what it drew."""
    emit(client.post("/v1/jobs/{id}/cancel", job), "Job")


def _labelled(fields: Json, where: str, output: str, label: str) -> Json:
    for option, column in (("--output", output), ("--label", label)):
        if fields.get(column) is None:
            raise BadInput(f"{where}: no {column!r} here; {option} names one of {', '.join(fields)}")
    word = str(fields[label]).strip().lower().removesuffix(".0")
    if word not in (*_GOOD, *_BAD):
        pairs = ", ".join(map("/".join, zip(_GOOD, _BAD, strict=True)))
        raise BadInput(f"{where}: the label {fields[label]!r} is not one of {pairs}")
    # The judge must not see the label.
    rest = {name: value for name, value in fields.items() if name != label}
    return {"output": str(fields[output]), "label": word in _GOOD, "fields": rest}
