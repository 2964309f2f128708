"""The command that exports stored outputs as JSONL or CSV."""

import csv
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import click
import orjson

from runner.cli import options
from runner.cli.client import Client, Json
from runner.cli.options import cli
from runner.reports.text import visible

_OF_DRAW = ("draw", "error", "job", "sha", "at", "key", "builds", "request", "steps")
_OF_OUTPUT = ("context", "tool_calls", "conversation")
_COLUMNS = ("case", "output", "label", *_OF_OUTPUT, *_OF_DRAW)
# A case's field gets this prefix where its name is taken, by these columns or by those of any case file.
_FIELD = "case."
_TAKEN = (*_COLUMNS, "id", "tags", "severity", "scorers")
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


@cli.command()
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), help="[default: by the file's name]")
@click.option("-o", "--output", type=options.FILE, help="[default: standard output]")
@options.suite
@options.with_repo_client
def export(client: Client, form: str | None, output: Path | None, suite: str | None) -> None:
    """Write a suite's stored outputs and scores."""
    as_csv = form == "csv" or (form is None and output is not None and output.suffix.lower() == ".csv")
    write = _write_csv if as_csv else _write_jsonl
    query = client.suite_of(suite)
    draws = _draws(client, query, client.get("/v1/export", **query))  # a refusal leaves the file as it was
    if output is None:
        write(draws, sys.stdout)
        return
    # Without the byte-order mark, Excel reads UTF-8 as a legacy encoding.
    with output.open("w", encoding="utf-8-sig" if as_csv else "utf-8", newline="") as file:
        write(draws, file)


def _draws(client: Client, query: Json, page: Json) -> Iterator[Json]:
    yield from page["draws"]
    while page["next"] is not None:
        page = client.get("/v1/export", **query, after=page["next"])
        yield from page["draws"]


export.params = [option for option in export.params if option.name != "json"]  # its output is many documents


def _write_jsonl(draws: Iterable[Json], file: TextIO) -> None:
    file.writelines(f"{_json(draw)}\n" for draw in draws)


def _write_csv(draws: Iterable[Json], file: TextIO) -> None:
    """A row for each output. All text is quoted, since some spreadsheets also split at semicolons."""
    fields: Json = {}
    scores: Json = {}
    # The header needs every field and scorer, and the rows may not fit in memory.
    with tempfile.TemporaryFile() as rows:
        for draw in draws:
            output = draw["output"] or {}
            given = {_column_of(name): value for name, value in draw["fields"].items()}
            scored = {}
            for score in draw["scores"]:
                scored[f"score.{score['scorer']}"] = score["value"]
                scored[f"reason.{score['scorer']}"] = score["reason"]
            row = {name: draw[name] for name in ("case", *_OF_DRAW)} | {"output": output.get("text")}
            row |= {name: output.get(name) for name in _OF_OUTPUT} | given | scored
            rows.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
            fields |= given
            scores |= scored
        # Scores come last, so that they do not sway whoever fills in the labels.
        header = [_COLUMNS[0], *fields, *_COLUMNS[1:], *scores]
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, header))
        rows.seek(0)
        writer.writerows([_cell(row.get(name)) for name in header] for row in map(orjson.loads, rows))


def _column_of(field: str) -> str:
    taken = field.lower() in _TAKEN or field.startswith((_FIELD, "score.", "reason."))
    return _FIELD + field if taken else field


def read_back(row: Json) -> tuple[Json, Json] | None:
    """The output and the case's fields in a row that `export` wrote, or None for any other row."""
    if isinstance(row.get("output"), dict) and isinstance(row.get("fields"), dict):
        return row["output"], row["fields"]
    row = {name.lower() if name.lower() in _COLUMNS else name: _unguarded(cell) for name, cell in row.items()}
    if not {"case", "draw"} <= row.keys():
        return None
    output = {name: orjson.loads(row[name]) for name in _OF_OUTPUT if row.get(name)}
    fields = {name.removeprefix(_FIELD): cell for name, cell in row.items() if name not in _COLUMNS}
    return output | {"text": None if row.get("error") else row.get("output")}, fields


def _unguarded(cell: Any) -> Any:
    guarded = isinstance(cell, str) and cell[:1] == "'" and cell[1:].lstrip().startswith(_FORMULA_STARTS)
    return cell[1:] if guarded else cell


def _cell(value: Any) -> str | float | None:
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    text = visible(value if isinstance(value, str) else _json(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
