"""Rows of CSV, TSV and xlsx files. Every cell is text."""

import csv
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from runner.errors import BadInput
from runner.git.trees import MAX_FILE_BYTES
from runner.suites.documents import open_text, refuse_lfs_pointer

CaseRow = tuple[str, dict[str, Any]]  # where it is, and its fields
Cells = tuple[int, list[str]]  # a row's number, and its cells

RESERVED = ("id", "tags", "severity", "scorers")
MAX_COLUMNS = 1000
MAX_NAME_LENGTH = 500
MAX_CELLS = 10_000_000
WORKBOOK_SECONDS = 60
_SAMPLE = 30


def delimited_rows(data: bytes, path: str, encoding: str) -> Iterator[CaseRow]:
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = open_text(data, path, encoding)
    head = list(islice(lines, _SAMPLE))
    if head and (declared := re.fullmatch(r'"?sep=([,;\t|])"?\n', head[0])):  # Excel's own hint.
        delimiter, head[0] = declared[1], "\n"
    else:
        candidates = "\t,;|" if path.lower().endswith(".tsv") else ",;\t|"
        delimiter = max(candidates, key=lambda candidate: _fit(head, candidate))
    # A header typed as "a, b" shows that the space belongs to the delimiter.
    spaced = all(cell[:1] == " " for cell in _header_of(_sample(head, delimiter))[1:] or [""])
    reader = csv.reader(chain(head, lines), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    return _named(_numbered(reader, path), path)


def workbook_rows(data: bytes, path: str, sheet: str) -> Iterator[CaseRow]:
    refuse_lfs_pointer(data, path)
    command = [sys.executable, "-P", str(Path(__file__).with_name("workbook.py")), sheet]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=WORKBOOK_SECONDS)
    except subprocess.TimeoutExpired:
        raise BadInput(
            f"{path}: the workbook takes over {WORKBOOK_SECONDS} s to read. Save it as CSV."
        ) from None
    if done.returncode:
        raise BadInput(
            f"{path}: the workbook is damaged or too large. Delete stray cells, or save it as CSV."
        )
    reply = orjson.loads(done.stdout)
    if isinstance(reply, str):
        raise BadInput(f"{path}: {reply}.")
    return _named(enumerate(reply, 1), path)


def _numbered(reader: Iterator[list[str]], path: str) -> Iterator[Cells]:
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        raise BadInput(
            f"{path}, row {number + 1}: a quotation mark is unclosed or misplaced ({error}). "
            'Put the whole cell in quotes, and double those inside it: "say ""hi""".'
        ) from None


def _sample(head: list[str], delimiter: str) -> list[list[str]]:
    with suppress(csv.Error):
        return list(csv.reader(head, delimiter=delimiter))
    return []


def _fit(head: list[str], delimiter: str) -> tuple[bool, int, int]:
    """How well a delimiter explains the first lines: a split header, and rows of the same width."""
    rows = _sample(head, delimiter)
    width = len(_header_of(rows))
    return (True, sum(len(row) == width for row in rows), width) if width > 1 else (False, 0, 0)


def _header_of(rows: list[list[str]]) -> list[str]:
    """The header among the first rows, past blank rows and titles."""
    filled = [(row, cells) for row in rows if (cells := [cell.strip() for cell in row if cell.strip()])]
    if not filled:
        return []
    first, cells = filled[0]
    # A lone word right above more rows heads a single column, whatever commas those rows hold.
    if len(first) == 1 and re.fullmatch(r"\w+", cells[0]) and all(map(any, rows[rows.index(first) :][:2])):
        return first
    # A single column beside unnamed row numbers has one name too, and is no title.
    if len(first) == 2 and not first[0] and all(row[0].isdigit() for row, _ in filled[1:]):
        return first
    wide = [row for row, cells in filled if len(cells) > 1 and not cells[0].startswith("# ")]
    return wide[0] if len(wide) * 2 >= len(filled) or (len(wide) > 1 and len(first) > 1) else first


def _named(rows: Iterable[Cells], path: str) -> Iterator[CaseRow]:
    rows = iter(rows)
    head = list(islice(rows, _SAMPLE))
    header = _header_of([cells for _, cells in head])
    if not header:
        return
    start = next(at for at, (_, cells) in enumerate(head) if cells is header)
    names = _column_names(header, f"{path}, row {head[start][0]}")
    width, has_unnamed = len(names), "" in names
    # Files that were joined together repeat their header. A lone column may well hold its own name.
    repeated = header if width > 1 else None
    count = 0
    for number, cells in chain(head[start + 1 :], rows):
        if cells == repeated or not any(map(str.strip, cells)):
            continue
        where = f"{path}, row {number}"
        if (count := count + width) > MAX_CELLS:
            raise BadInput(f"{where}: more than the limit of {MAX_CELLS:,} cells.")
        if len(cells) != width or has_unnamed:
            cells = _fitted(cells, names, where)
        fields = dict(zip(names, cells, strict=False))
        if has_unnamed:
            del fields[""]
        yield where, fields


def _column_names(header: list[str], where: str) -> list[str]:
    if len(header) > MAX_COLUMNS or max(map(len, header)) > MAX_NAME_LENGTH:
        raise BadInput(
            f"{where}: a header has at most {MAX_COLUMNS:,} names of {MAX_NAME_LENGTH} characters."
        )
    names = [name.lower() if name.lower() in RESERVED else name for name in map(str.strip, header)]
    for at, name in enumerate(names):
        if "\0" in name:
            raise BadInput(
                f"{where}: the file is not UTF-8. If it is UTF-16, say so in the suite's `encoding`."
            )
        if name and name in names[:at]:
            raise BadInput(f"{where}: two columns are named {name[:60]!r}.")
    return names


def _fitted(cells: list[str], names: list[str], where: str) -> list[str]:
    if any(map(str.strip, cells[len(names) :])):
        raise BadInput(
            f"{where}: the row has {len(cells)} cells and the header has {len(names)}. "
            "Put quotes around a cell that holds the delimiter."
        )
    if len(cells) == 1 and sum(map(bool, names)) > 1:
        raise BadInput(
            f"{where}: {cells[0][:40]!r} stands alone under a header of {len(names)} columns. "
            "Remove the line if it is a note, or put quotes around a cell that spans lines."
        )
    for at, (name, cell) in enumerate(zip(names, cells, strict=False)):
        is_row_number = at == 0 and cell.isdigit()  # As pandas and R write them.
        if not name and cell.strip() and not is_row_number:
            raise BadInput(f"{where}: column {at + 1} holds {cell[:40]!r} but has no name in the header.")
    return cells + [""] * (len(names) - len(cells))
