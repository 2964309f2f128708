"""A program that reads a workbook on standard input and prints one sheet's rows, or a complaint, as JSON.

It runs apart, with limited memory, because the reader allocates the whole rectangle between a sheet's
cells: one stray cell far away would take gigabytes from the process that asked.
"""

import io
import resource
import sys
from contextlib import suppress
from datetime import datetime, time
from typing import Any

import orjson
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

MAX_MEMORY_BYTES = 1 << 30


def read_sheet(data: bytes, wanted: str) -> list[list[str]] | str:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if wanted and wanted not in book.sheet_names:
            return f"there is no sheet {wanted!r}; the sheets are {book.sheet_names}"
        sheets = [book.get_sheet_by_name(name) for name in ([wanted] if wanted else visible)]
    except CalamineError as error:
        return f"not a readable workbook: {str(error)[:200]!r}"
    # Beside a table, a sheet with a single column holds notes.
    filled = [sheet for sheet in sheets if sheet.width > 1] or [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        names = [sheet.name for sheet in filled]
        return f"several sheets hold rows: {names}. Choose one by ending the path with {'#' + names[0]!r}"
    rows: list[list[Any]] = filled[0].to_python(skip_empty_area=False, preserve_errors=True) if filled else []
    for number, row in enumerate(rows, 1):
        for column, cell in enumerate(row):
            if isinstance(cell, CellError):
                return f"cell {_letters(column)}{number} shows the error {cell.value}. Mend or clear it"
    return [[_text(cell) for cell in row] for row in rows]


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return f"{cell:.15g}"  # A spreadsheet shows 15 digits, and so hides the error in 0.1 + 0.2.
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell).replace("\r\n", "\n")


if __name__ == "__main__":
    with suppress(ValueError):  # macOS does not offer this limit.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.buffer.write(orjson.dumps(read_sheet(sys.stdin.buffer.read(), sys.argv[1])))
