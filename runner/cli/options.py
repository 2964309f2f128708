"""The root command, and the options that many commands share."""

import copy
import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from runner.cli.client import Client
from runner.cli.output import JSON_MODE, say
from runner.errors import BadInput

if TYPE_CHECKING:
    from runner.cli.local import LocalClient
    from runner.settings import Settings

Command = Callable[..., Any]
FILE = click.Path(dir_okay=False, path_type=Path)
_CHECKOUT = "fairdraw.checkout"
_YAML = (".yaml", ".yml")
_REPORTS = {"html": "an HTML", "junit": "a JUnit", "markdown": "a Markdown"}


class _StrictCommand(click.Command):
    """click keeps only the last value of an option that is given twice."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        probe, single = copy.deepcopy(self), []
        for option in probe.params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                option.multiple = True
                single.append(option)
        values, extra, _ = probe.make_parser(ctx).parse_args(list(args))
        if "suites" in values and any(str(word).endswith(_YAML) for word in (values.get("rev"), *extra)):
            raise click.UsageError("give each suite its own --suite, or put the glob in quotes", ctx)
        for option in single:
            if len(set(values.get(option.name or "", ()))) > 1:
                name = max(option.opts, key=len)
                raise click.UsageError(f"{name} takes one value and got several; run once for each", ctx)
        return super().parse_args(ctx, args)


class _StrictGroup(click.Group):
    command_class = _StrictCommand
    group_class = type  # its groups are of this class too


@click.group(
    cls=_StrictGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="fairdraw", message="fairdraw %(version)s")
def cli() -> None:
    """An LLM eval gate that re-running cannot change.

    \b
    Exit codes: 0 pass, ungated or overridden; 1 fail; 2 no result; 3 inconclusive.
    New here? Try `fairdraw demo`, then `fairdraw init`.
    """


revision = click.argument("rev", required=False)
suite = click.option("--suite", metavar="FILE", help="The suite.  [default: fairdraw.yaml]")
repeats = click.option("-k", "--repeats", type=int, metavar="N", help="How often to run each case.")
budget = click.option("--budget-usd", type=float, metavar="USD", help="Spend no more than this.")
reason = click.option("--reason", required=True, help="Why. It goes on record.")
json_mode = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update({JSON_MODE: value}),
    help="Print one JSON document.",
)
_config = click.option("--config", type=FILE, help="The settings.  [env: FAIRDRAW_CONFIG]")
_data_dir = click.option(
    "--data-dir", type=click.Path(file_okay=False, path_type=Path), help="Where results are kept."
)
_url = click.option("--url", help="Use this service, with FAIRDRAW_TOKEN.  [env: FAIRDRAW_URL]")
_repo = click.option("--repo", metavar="NAME", help="A repository in the settings.  [env: FAIRDRAW_REPO]")


def with_settings(command: Command) -> Command:
    """The command takes `settings` first."""

    @functools.wraps(command)
    def run(config: Path | None, data_dir: Path | None, **options: Any) -> Any:
        return command(_settings(config, data_dir), **options)

    return _config(_data_dir(run))


def with_client(command: Command) -> Command:
    """The command takes `client` first. `--ephemeral`, where it has that option, is used here."""

    @functools.wraps(command)
    def run(
        url: str | None,
        config: Path | None,
        data_dir: Path | None,
        repo: str | None = None,
        ephemeral: bool = False,
        **options: Any,
    ) -> Any:
        repo = repo or os.environ.get("FAIRDRAW_REPO")
        if url and (data_dir or ephemeral):
            raise BadInput("--url uses the service's database, so it takes no --data-dir or --ephemeral")
        if not (url or config or data_dir or ephemeral):
            url = os.environ.get("FAIRDRAW_URL")
        with ExitStack() as closing:

            @functools.cache
            def local(repo: str | None) -> Client:
                from runner.cli.local import LocalClient

                return LocalClient(_settings(config, data_dir), repo, ephemeral, closing)

            click.get_current_context().meta[_CHECKOUT] = functools.partial(local, None)
            client: Client
            if url:
                from runner.cli.remote import RemoteClient

                client = RemoteClient(url, os.environ.get("FAIRDRAW_TOKEN"), repo)
            else:
                client = local(repo)
            return command(client, **options)

    return json_mode(_url(_config(_data_dir(run))))


def checkout_client() -> "LocalClient":
    """Inside a command that has a client: the one for the working tree, whatever --url and --repo say."""
    client: LocalClient = click.get_current_context().meta[_CHECKOUT]()
    return client


def with_repo_client(command: Command) -> Command:
    return _repo(with_client(command))


def with_report_files(command: Command) -> Command:
    """The command takes `files`, whose paths are known to be writable before anything is spent."""

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> Any:
        paths = {form: path for form in _REPORTS if (path := options.pop(form))}
        for path in paths.values():
            _check_writable(path)
        return command(*arguments, files=paths, **options)

    writable = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)
    decorated: Command = run
    for form, name in _REPORTS.items():
        decorated = click.option(f"--{form}", type=writable, help=f"Write {name} report.")(decorated)
    return decorated


def _check_writable(path: Path) -> None:
    if path.exists():
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        path.unlink()
    except OSError as error:
        raise BadInput(f"cannot write the report {path}: {error.strerror}") from None


def _settings(config: Path | None, data_dir: Path | None) -> "Settings":
    from runner.settings import load_settings

    if not (config or os.environ.get("FAIRDRAW_CONFIG")) and Path("fairdraw.toml").exists():
        say("fairdraw: fairdraw.toml is not read unless --config or FAIRDRAW_CONFIG names it")
    settings = load_settings(config)
    return settings.model_copy(update={"data_dir": data_dir.resolve()}) if data_dir else settings
