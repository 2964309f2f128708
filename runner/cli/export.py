"""The command that exports stored outputs as JSONL or CSV."""

import csv
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import click
import orjson

from runner.cli import options
from runner.cli.client import Client, Json
from runner.cli.options import cli
from runner.reports.text import visible

_OF_DRAW = ("case", "draw", "job", "sha", "at", "key", "builds", "request", "error")
_OF_OUTPUT = ("context", "tool_calls")
_COLUMNS = (*_OF_DRAW, "output", *_OF_OUTPUT, "scorer", "check", "judge_builds", "value", "reason")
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
    """A row for each score. All text is quoted, since some spreadsheets also split at semicolons."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    for draw in draws:
        output = draw["output"] or {}
        values = [*(draw[name] for name in _OF_DRAW), *map(output.get, ("text", *_OF_OUTPUT))]
        shared = [_cell(value) for value in values]
        for score in draw["scores"] or [{}]:
            scored = map(score.get, ("scorer", "check", "builds", "value", "reason"))
            writer.writerow([*shared, *map(_cell, scored)])


def _cell(value: Any) -> str | float | None:
    if value is None or isinstance(value, int | float):
        return value
    text = visible(value if isinstance(value, str) else _json(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
