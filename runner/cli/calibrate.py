"""The command that compares a judge with a file of labelled outputs."""

from pathlib import Path
from typing import Any

import click
import orjson

from runner.cli import options
from runner.cli.client import Client, Json
from runner.cli.export import read_back
from runner.cli.options import cli
from runner.cli.output import ReportFiles, conclude, say
from runner.errors import BadInput

_GOOD = ("yes", "y", "true", "1", "pass")
_BAD = ("no", "n", "false", "0", "fail")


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
    columns = list(dict.fromkeys(name for case in cases for name in case.fields))
    output, label = _column(file, columns, "--output", output), _column(file, columns, "--label", label)
    rows = [row for case in cases if (row := _labelled(case.fields, case.where, output, label))]
    if not rows:
        raise BadInput(f"{file.name}: no output has a label yet. Write yes or no in the column {label!r}.")
    if len(rows) < len(cases):
        say(f"Left out {len(cases) - len(rows):,} of {len(cases):,} rows, which have no label or no output.")
    job = client.post("/v1/calibrations", **client.at(rev, suite), rows=rows, **request)
    return conclude(client, [job], files)


def _column(file: Path, columns: list[str], option: str, name: str) -> str:
    """The column of that name, in any letter case."""
    alike = [name] if name in columns else [each for each in columns if each.lower() == name.lower()]
    if len(alike) != 1:
        raise BadInput(f"{file.name}: no {name!r} here; {option} names one of {', '.join(columns)}")
    return alike[0]


def _labelled(row: Json, where: str, output_column: str, label_column: str) -> Json | None:
    label = row.get(label_column)
    word = "" if label is None else str(label).strip().lower().removesuffix(".0")
    if not word:
        return None
    if word not in (*_GOOD, *_BAD):
        pairs = ", ".join(map("/".join, zip(_GOOD, _BAD, strict=True)))
        raise BadInput(f"{where}: the label {label!r} is not one of {pairs}")
    row = {name: value for name, value in row.items() if name != label_column}
    try:
        exported = read_back(row) if output_column.lower() == "output" else None
    except orjson.JSONDecodeError:
        raise BadInput(f"{where}: a column of the output is no longer JSON. Export it again.") from None
    output, fields = exported or ({"text": row.get(output_column)}, row)
    text = output.get("text")
    if text is None:
        return None
    return {
        "output": text if isinstance(text, str) else orjson.dumps(text).decode(),
        "label": word in _GOOD,
        "fields": fields,
        **{part: output[part] for part in ("context", "tool_calls", "conversation") if output.get(part)},
    }
