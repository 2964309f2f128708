"""Commands that start and stop jobs."""

import os
from collections.abc import Sequence
from typing import Any

import click

from runner.ci.context import detect
from runner.cli import options
from runner.cli.client import Client, any_glob, pull_request
from runner.cli.options import cli
from runner.cli.output import Comment, ReportFiles, conclude, emit, json_mode, print_json

_suites = click.option(
    "--suite",
    "suites",
    multiple=True,
    metavar="FILE",
    help="The suite. Repeat it, or give a glob in quotes, for several.  [default: fairdraw.yaml]",
)


def _named(client: Client, rev: str | None, suites: Sequence[str]) -> tuple[list[str], list[str]]:
    """What was typed, and the suites that it names. Of several, all are known to load."""
    named = list(dict.fromkeys(client.suite(each) for each in suites or [""]))
    return named, client.expanded(rev, named) if named[1:] or any_glob(named) else named


@cli.command()
@options.revision
@options.repeats
@_suites
@options.budget
@click.option("--pr", metavar="NAME", help="The pull request.  [default: from CI, else the branch]")
@click.option("--ephemeral", is_flag=True, help="Store nothing. The verdict is then not final.")
@options.with_repo_client
@options.with_report_files
def run(
    client: Client, rev: str | None, suites: Sequence[str], pr: str | None, files: ReportFiles, **request: Any
) -> int:
    """Evaluate a commit or the working tree, and wait.

    REV defaults to the working tree; with --url, to HEAD; in GitHub Actions or GitLab CI, to the commit
    under test.
    """
    named, paths = _named(client, rev, suites)
    request |= {"repo": client.repo(), "sha": client.revision(rev), "pr": pr or pull_request(rev)}
    jobs = [client.post("/v1/jobs", suite=path, **request) for path in paths]
    # The comment goes by what was typed, so that it stays one when a glob finds another suite.
    context = detect(os.environ)
    return conclude(client, jobs, files, Comment(context, "\n".join(sorted(named))) if context else None)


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
    """Measure how much scores vary with nothing changed."""
    job = client.post("/v1/jobs", kind="noise_floor", **client.at(rev, suite), **request)
    return conclude(client, [job], files)


@cli.command()
@options.revision
@click.option("--outputs-of", metavar="JOB", help="Score this job's outputs.  [default: the baseline's]")
@options.suite
@options.budget
@options.with_repo_client
@options.with_report_files
def rescore(client: Client, rev: str | None, suite: str | None, files: ReportFiles, **request: Any) -> int:
    """Score stored outputs anew, with today's scorers.

    It makes no target call. With no REV, it tries the working tree's scorers before they are committed.
    """
    job = client.post("/v1/jobs", kind="rescore", **client.at(rev, suite), **request)
    return conclude(client, [job], files)


@cli.command()
@options.revision
@options.repeats
@_suites
@options.budget
@options.with_repo_client
def check(client: Client, rev: str | None, suites: Sequence[str], **request: Any) -> None:
    """Validate the suite and estimate a run's cost.

    It makes no model call.
    """
    request |= {"repo": client.repo(), "sha": client.revision(rev)}
    found = [client.post("/v1/check", suite=path, **request) for path in _named(client, rev, suites)[1]]
    if json_mode() and found[1:]:
        print_json({"suites": found})
        return
    for place, each in enumerate(found):
        click.echo("\n" * bool(place), nl=False)
        emit(each, "Estimate")


@cli.command()
@click.argument("job")
@options.with_client
def cancel(client: Client, job: str) -> None:
    """Stop a job, and keep its outputs."""
    emit(client.post("/v1/jobs/{id}/cancel", job), "Job")
