"""Commands for recorded decisions."""

from typing import Any

import click

from runner.cli import options
from runner.cli.client import Client
from runner.cli.options import cli
from runner.cli.output import emit, finished, present, say


@cli.command()
@click.argument("job")
@options.reason
@options.with_client
def override(client: Client, job: str, reason: str) -> None:
    """Let a commit through despite its verdict.

    The verdict stands, with your name and reason beside it, and the commit's `run` then exits with 0.
    """
    present(client, [client.post("/v1/jobs/{id}/override", job, reason=reason)], {})


@cli.group()
def reference() -> None:
    """Set or show a fixed commit to compare with."""


@reference.command("set")
@click.argument("rev")
@options.reason
@options.suite
@options.with_repo_client
def set_reference(client: Client, rev: str, reason: str, suite: str | None) -> None:
    """Make a commit the reference, and compare it with the last one."""
    frozen = client.post("/v1/reference", **client.at(rev, suite), reason=reason)
    if frozen["job"]:
        [job] = finished(client, [client.get("/v1/jobs/{id}", frozen["job"])])
        if job["state"] != "done":
            say(f"fairdraw: the reference is set, but not measured: {job['error'] or job['state']}")
        frozen = client.get("/v1/reference", **client.suite_of(suite))
    emit(frozen, "Reference")


@reference.command("show")
@options.suite
@options.with_repo_client
def show_reference(client: Client, suite: str | None) -> None:
    """Show the reference, with who set it and why."""
    emit(client.get("/v1/reference", **client.suite_of(suite)), "Reference")


@cli.command()
@options.reason
@options.with_repo_client
def epoch(client: Client, reason: str) -> None:
    """Set stored outputs aside, after a spoiled day.

    All of the repository's suites then make their outputs anew.
    """
    emit(client.post("/v1/epochs", repo=client.repo(), reason=reason), "Decision")


@cli.command()
@options.revision
@options.suite
@options.with_repo_client
def quarantine(client: Client, rev: str | None, suite: str | None) -> None:
    """List quarantined cases, and propose more."""
    emit(client.get("/v1/quarantine", **client.at(rev, suite)), "QuarantineReport")


@cli.command()
@click.option("--repo", "only", metavar="NAME", help="Only this repository's.")
@click.option("--before", type=int, metavar="ID", help="Only older ones.")
@click.option("--limit", type=int, default=50, show_default=True)
@options.with_client
def audit(client: Client, only: str | None, **query: Any) -> None:
    """List recorded decisions, newest first."""
    emit(client.get("/v1/audit", repo=only, **query), "AuditLog")
