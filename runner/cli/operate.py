"""Commands for whoever operates a service or keeps a ledger."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from runner.cli import options
from runner.cli.client import Client
from runner.cli.options import cli
from runner.cli.output import emit
from runner.errors import BadInput

if TYPE_CHECKING:
    from runner.service import Service
    from runner.settings import Settings

_PORT = click.IntRange(0, 65_535)


@cli.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=_PORT, default=8000, show_default=True)
@options.with_settings
def serve(settings: "Settings", host: str, port: int) -> None:
    """Run the API, pages and scheduler.

    With no `redis_url` in the settings, it does the work too.
    """
    from runner.server.daemons import serve

    serve(settings, host, port)


@cli.command()
@click.option("--concurrency", type=click.IntRange(min=1), help="Calls in flight at most.")
@options.with_settings
def worker(settings: "Settings", concurrency: int | None) -> None:
    """Run one worker of a fleet."""
    if not settings.redis_url:
        raise BadInput("a worker needs `redis_url` in the settings; without it, `serve` does the work")
    from runner.server.daemons import work

    work(settings, concurrency)


@cli.command()
@click.option("--port", type=_PORT, default=0, help="[default: a free one]")
@options.with_settings
def view(settings: "Settings", port: int) -> None:
    """Browse local results in a browser."""
    from runner.server.daemons import view

    advice = "The link signs one browser in. Ctrl-C stops the pages."
    view(settings, port, lambda link: click.echo(f"Open {link}\n{advice}"))


@cli.group()
def token() -> None:
    """Create, list and revoke tokens."""


@token.command("create")
@click.argument("name")
@click.option("--role", type=click.Choice(["ci", "viewer", "admin"]), required=True)
@click.option("--repo", "scope", metavar="NAME", help="The only repository that the token sees.")
@options.with_client
def create_token(client: Client, name: str, role: str, scope: str | None) -> None:
    """Print a new token, once."""
    emit(client.post("/v1/tokens", name=name, role=role, repo=scope), "NewToken")


@token.command("list")
@options.with_client
def list_tokens(client: Client) -> None:
    """List tokens, revoked ones too."""
    emit(client.get("/v1/tokens"), "TokenList")


@token.command("revoke")
@click.argument("id_or_name")
@options.with_client
def revoke_token(client: Client, id_or_name: str) -> None:
    """Revoke a token, at once."""
    emit(client.post("/v1/tokens/{id}/revoke", id_or_name), "Token")


@cli.command()
@click.argument("file", type=options.FILE)
@options.with_settings
def backup(settings: "Settings", file: Path) -> None:
    """Copy the database to a file, while it is in use."""
    from runner.ledger.backup import backup

    with _open(settings) as service:
        backup(service.db, file)
    click.echo(f"Backed up the database to {file}")


@cli.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.with_settings
def restore(settings: "Settings", file: Path) -> None:
    """Fill an empty database from a backup."""
    from runner.ledger.backup import restore

    with _open(settings) as service:
        restore(service.db, file)
    click.echo(f"Restored the database from {file}")


@cli.command()
@click.option("--days", type=click.FloatRange(0, 1e6), help="Keep this many.  [default: retention_days]")
@options.with_settings
def prune(settings: "Settings", days: float | None) -> None:
    """Drop the text of old outputs.

    Scores, verdicts, and the outputs of baselines and references stay.
    """
    from runner.ledger.retention import prune

    days = settings.retention_days if days is None else days
    if days is None:
        raise BadInput("give --days, or set `retention_days` in the settings")
    with _open(settings) as service:
        click.echo(f"Pruned the text of {prune(service.db, days):,} outputs")


def _open(settings: "Settings") -> "Service":
    from runner.service import Service

    return Service(settings, folder=Path.cwd())
