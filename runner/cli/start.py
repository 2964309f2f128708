"""Commands for a first suite."""

import json
import os
import re
from pathlib import Path

import click

from runner.cli import options
from runner.cli.options import cli
from runner.cli.output import json_mode, print_json
from runner.errors import BadInput
from runner.reports.text import plain

_SUITE = """\
name: {name}
cases: evals/cases.jsonl            # one JSON object a line; its fields fill the templates
target:
  model: {model}
  system: Answer in one short sentence.
  prompt: "{{{{ question }}}}"
scorers:
  - {{type: contains, value: "{{{{ answer }}}}"}}
repeats: 3
gate:
  tolerance: auto                   # catches the least drop that this suite can tell from noise
"""
_CASES = """\
{"id": "capital-france", "question": "What is the capital of France?", "answer": "Paris"}
{"id": "capital-japan", "question": "What is the capital of Japan?", "answer": "Tokyo"}
{"id": "largest-planet", "question": "Which planet is the largest in the solar system?", "answer": "Jupiter"}
{"id": "largest-ocean", "question": "Which ocean is the largest?", "answer": "Pacific"}
{"id": "hamlet", "question": "Who wrote Hamlet?", "answer": "Shakespeare"}
"""


@cli.command()
def demo() -> None:
    """See the gate at work, with a simulated model.

    It needs no key, no Redis and no network.
    """
    from runner.demo.story import run_demo

    run_demo()


@cli.command()
@click.option("--model", default="openai/gpt-5.4-mini", show_default=True, metavar="PROVIDER/MODEL")
def init(model: str) -> None:
    """Start a suite in this folder."""
    if not re.fullmatch(r"[\w.-]+/[!-~]+", model):
        raise BadInput(f"--model is written PROVIDER/MODEL, such as openai/gpt-5.4-mini, not {model!r}")
    name = re.sub(r"[^a-z0-9]+", "-", Path.cwd().name.lower()).strip("-") or "evals"
    suite = _SUITE.format(name=json.dumps(name), model=json.dumps(model))
    _write_new({Path("fairdraw.yaml"): suite, Path("evals/cases.jsonl"): _CASES})
    click.echo(
        "Next: `fairdraw try` shows some outputs and their scores, and `fairdraw run` gives a verdict."
    )


def _write_new(files: dict[Path, str]) -> None:
    for path in files:
        if os.path.lexists(path):
            raise BadInput(f"{path} exists, so nothing was written")
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        path.write_text(text, "utf-8")
        click.echo(plain(f"Wrote {path}"))


@cli.group("import")
def import_() -> None:
    """Turn another tool's files into a suite."""


@import_.command()
@click.argument("config", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default=".", help="[default: this folder]"
)
@options.json_mode
def promptfoo(config: Path, out: Path) -> None:
    """Import a promptfoo configuration, and list what is not carried over."""
    from runner.importers.promptfoo import import_promptfoo

    imported = import_promptfoo(config, out)
    written = list(map(str, imported.files))
    if json_mode():
        remarks = {"not_carried": imported.not_carried, "notes": imported.notes, "next": imported.commands}
        print_json({"written": written, **remarks})
        return
    lines = [f"Wrote {path}" for path in written]
    for title, notes in (("Not carried over:", imported.not_carried), ("Notes:", imported.notes)):
        lines += ["", title, *(f"  - {note}" for note in notes)] if notes else []
    if imported.commands:
        lines += ["", "Next:", *(f"  {command}" for command in imported.commands)]
    click.echo(plain("\n".join(lines)))


@cli.command()
def schema() -> None:
    """Print the suite's JSON Schema, for editors."""
    from runner.suites.schema import suite_schema

    print_json(suite_schema())
