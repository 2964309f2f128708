"""From a file's bytes to lines, and from JSON text to values."""

import codecs
import io
import json
from collections.abc import Callable
from typing import Any, TextIO

import orjson

from runner.errors import BadInput
from runner.git.trees import LFS_POINTER
from scorers.extract import deeper_than

MAX_DEPTH = 64
MAX_BRACKETS = 10_000_000
_ESCAPE_CODECS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7", "undefined"}
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def refuse_lfs_pointer(data: bytes, path: str) -> None:
    if data.startswith(LFS_POINTER):
        raise BadInput(f"{path} is a Git LFS pointer, not the file itself. Commit the file without LFS.")


def is_encoding(name: str) -> bool:
    try:
        "".encode(name)
        return codecs.lookup(name).name not in _ESCAPE_CODECS
    except (LookupError, ValueError):
        return False


def open_text(data: bytes, path: str, encoding: str = "utf-8") -> TextIO:
    """The text with plain line ends and no byte-order mark. Reading it cannot fail."""
    refuse_lfs_pointer(data, path)
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        data.decode(codec)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise BadInput(
            f"{path}, line {line}: the file is not {encoding.upper()}. Save it as UTF-8 or, for a case "
            "file, name its encoding in the suite's `encoding` setting, such as cp1252 or utf-16."
        ) from None
    return io.TextIOWrapper(io.BytesIO(data), codec)


def json_reader(data: bytes, path: str) -> Callable[[bytes, int], Any]:
    """A function that parses a piece of this file, in UTF-8, given the line on which the piece starts."""
    if data.count(b"[") + data.count(b"{") > MAX_BRACKETS:  # Each costs far more memory than its two bytes.
        raise BadInput(f"{path}: more than the limit of {MAX_BRACKETS:,} lists and mappings.")
    has_long_number = b"0" * 19 in data.translate(_DIGITS_AS_ZEROS)

    def read(text: bytes, line: int) -> Any:
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            at = f"line {line + error.lineno - 1}, column {error.colno}"
            raise BadInput(f"{path}, {at}: not valid JSON: {error.msg}.") from None
        if text.count(b"[") + text.count(b"{") > MAX_DEPTH and deeper_than(MAX_DEPTH, value):
            raise BadInput(f"{path}, line {line}: nested deeper than the limit of {MAX_DEPTH} levels.")
        # orjson rounds whole numbers beyond 64 bits, which would silently change a long id.
        return json.loads(text, parse_int=whole_number) if has_long_number else value

    return read


def read_json(data: bytes, path: str, encoding: str = "utf-8") -> Any:
    return json_reader(data, path)(open_text(data, path, encoding).read().encode(), 1)


def whole_number(digits: str) -> int | str:
    """The number, or its digits if it does not fit in 64 bits."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits
