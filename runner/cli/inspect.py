"""Commands that read jobs, and those that measure a gate that can be re-run."""

import os
from pathlib import Path
from typing import Any

import click

from runner.cli import options
from runner.cli.client import Client, given
from runner.cli.options import cli
from runner.cli.output import ReportFiles, emit, present
from runner.errors import BadInput

_CHANGES = ("improved", "degraded", "unchanged", "newly_erroring")
_SHOWN = ("changed", "failed", "all", *_CHANGES, "errored", "added", "removed", "quarantined")


@cli.command()
@click.option("--repo", "only", metavar="NAME", help="Only this repository's.")
@click.option("--suite", metavar="FILE", help="Only this suite's.")
@click.option("--pr", metavar="NAME", help="Only this pull request's.")
@click.option("--before", metavar="JOB", help="Only older ones.")
@click.option("--limit", type=int, default=20, show_default=True)
@options.with_client
def jobs(client: Client, only: str | None, suite: str | None, **query: Any) -> None:
    """List jobs, newest first."""
    emit(client.get("/v1/jobs", repo=only, suite=suite and client.suite(suite), **query), "JobList")


@cli.command()
@click.argument("job")
@click.argument("case", required=False)
@options.with_client
@options.with_report_files
def show(client: Client, job: str, case: str | None, files: ReportFiles) -> None:
    """Show a job's report, or one case in full."""
    if case is None:
        present(client, [client.get("/v1/jobs/{id}", job)], files)
        return
    if files:
        raise BadInput("report files cover a whole job; leave out the case")
    emit(client.get("/v1/jobs/{id}/case", job, case=case), "CaseDetail")


@cli.command()
@click.argument("first", metavar="JOB")
@click.argument("second", metavar="[LATER_JOB]", required=False)
@click.option(
    "--show",
    type=click.Choice(_SHOWN),
    metavar="WHICH",
    help=f"One of {', '.join(_SHOWN)}.  [default: changed]",
)
@click.option("--search", metavar="TEXT", help="Only cases whose id or input holds this.")
@click.option("--offset", type=int, help="Skip this many cases.")
@click.option("--limit", type=int, default=50, show_default=True)
@options.with_client
def diff(client: Client, first: str, second: str | None, **query: Any) -> None:
    """Compare two jobs, case by case.

    One job alone is compared with its baseline.
    """
    job, against = (second, first) if second else (first, None)
    emit(client.get("/v1/jobs/{id}/diff", job, against=against, **query), "Diff")


@cli.command("what-if")
@click.option("--mean", type=float, help="A healthy commit's mean.  [default: as `noise-floor` measured]")
@click.option("--sd", type=float, help="The standard deviation of one run.  [default: as measured]")
@click.option("--threshold", type=float, required=True, help="A run under this is red.")
@click.option("--drop", type=float, required=True, help="A real regression, such as 0.026.")
@click.option("--attempts", type=int, default=3, show_default=True, help="Runs before people give up.")
@options.suite
@options.with_repo_client
def what_if(client: Client, suite: str | None, **query: Any) -> None:
    """Work out what re-running does to a gate."""
    floor = client.suite_of(suite) if None in (query["mean"], query["sd"]) else {}
    emit(client.get("/v1/what-if", **floor, **query), "WhatIf")


@cli.command("flip-rate")
@click.argument("project", metavar="[OWNER/REPO]", required=False)
@click.option("--workflow", required=True, help="The workflow's file name or id.")
@click.option("--job", metavar="NAME", help="The eval job, where the workflow has others.")
@click.option("--days", type=int, default=60, show_default=True)
@click.option("--api-url", metavar="URL", help="GitHub's API.  [default: https://api.github.com]")
@click.option(
    "--junit-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The attempts' JUnit files, to name the cases that flip.",
)
@options.with_repo_client
def flip_rate(
    client: Client, project: str | None, api_url: str | None, junit_dir: Path | None, **query: Any
) -> None:
    """Find how often a re-run turned red to green.

    OWNER/REPO is read from GitHub Actions with GITHUB_TOKEN. Without it, the settings say where the
    history of --repo is.
    """
    if project:
        from runner.ci.flip_rate import flip_rate

        sources = {"api_url": api_url, "junit_dir": junit_dir, "token": os.environ.get("GITHUB_TOKEN")}
        found = flip_rate(project, **given(query | sources)).model_dump(mode="json")
    elif api_url or junit_dir:
        raise BadInput("--api-url and --junit-dir need OWNER/REPO")
    else:
        found = client.get("/v1/flip-rate", repo=client.repo(), **query)
    emit(found, "FlipRate")
