"""A promptfoo configuration being imported: its files, its code, and what the user must be told."""

import glob
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from runner.errors import BadInput
from runner.suites.documents import as_data, read_document

FILE = "file://"
ADAPTER = "fairdraw_promptfoo"  # The module that is written beside the suite.
PLAIN_NAME = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_CODE = (".js", ".cjs", ".mjs", ".ts", ".py", ".rb", ".go", ".sh")
# These say how promptfoo runs and reports, and change no request and no score.
_RUN_OPTIONS = """outputPath outputs sharing writeLatestResults maxConcurrency delay cache showProgressBar
    stream runSerially maxRetries""".split()  # noqa: SIM905


class NotCarried(Exception):
    """One part has no equivalent. The rest of the import goes on."""


class Remarks:
    """Messages, each with the places that it applies to."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, where: str, what: object) -> None:
        self._places.setdefault(str(what).rstrip("."), {})[where] = None

    def lines(self) -> list[str]:
        lines = []
        for what, places in self._places.items():
            more = f" and {len(places) - 5} more" if len(places) > 5 else ""
            lines.append(f"{'; '.join(list(places)[:5])}{more}: {what}")
        return lines


class Config:
    def __init__(self, path: Path, out_dir: Path) -> None:
        self.path = path
        self.out_dir = out_dir
        self.not_carried = Remarks()
        self.notes = Remarks()  # on what is carried, but differs or needs something
        self.providers: dict[str, dict[str, str]] = {}  # for the settings file
        self.functions: dict[str, str] = {}  # for the adapter: an expression, and the name it is given

    def leave_others(self, where: str, values: Mapping[str, Any], known: Collection[str]) -> None:
        """Names the keys and not their values, which may be secret."""
        for key, value in values.items():
            if key in _RUN_OPTIONS:
                self.notes.add(where, f"{key!r} is ignored, as it changes no score")
            elif key not in known and value not in (None, "", [], {}):
                self.not_carried.add(where, f"{key!r} has no equivalent")

    def function(self, maker: str, *arguments: Any) -> str:
        """A function that the adapter makes with `assertion` or `provider`, as a suite names it."""
        call = f"{maker}({', '.join(map(repr, arguments))})"
        return f"{ADAPTER}:" + self.functions.setdefault(call, f"{maker}_{len(self.functions) + 1}")

    def code_file(self, reference: str, suffixes: tuple[str, ...]) -> tuple[Path, str]:
        """The file of `file://PATH[:FUNCTION]`, and the same reference as seen from the suite."""
        name, colon, function = reference.removeprefix(FILE).partition(":")
        path = self.path.parent / name
        if path.suffix not in suffixes:
            raise NotCarried(f"{name!r} is code that cannot be run here; rewrite it in Python")
        if not path.is_file():
            raise NotCarried(f"no file matches {name!r}")
        return path, FILE + self.relative(path) + colon + function

    def relative(self, path: Path) -> str:
        return os.path.relpath(path.resolve(), self.out_dir.resolve())

    def files(self, reference: str) -> list[Path]:
        name = reference.removeprefix(FILE)
        if "://" in name:
            raise NotCarried("only local files can be imported")
        if name.partition(":")[0].endswith(_CODE):
            raise NotCarried(f"{name!r} is code, which an import does not run; save what it makes in a file")
        folder = self.path.parent
        found = [name] if (folder / name).is_file() else glob.glob(name, root_dir=folder, recursive=True)  # noqa: PTH207
        if not found:
            raise NotCarried(f"no file matches {name!r}")
        return sorted(folder / each for each in found)

    def followed(self, value: Any) -> Any:
        """The value, with the content of each file that it names in the name's place."""
        if isinstance(value, dict):
            return {key: self.followed(item) for key, item in value.items()}
        return [self.followed(item) for item in value] if isinstance(value, list) else self.opened(value)

    def opened(self, value: Any) -> Any:
        """The value, or the content of the one file that it names."""
        if not (isinstance(value, str) and value.startswith(FILE)):
            return value
        first, *others = self.files(value)
        if others:
            raise NotCarried(f"{value!r} matches several files")
        content = read_file(first)
        return content.strip() if isinstance(content, str) else content


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NotCarried(f"{path}: cannot be read: {error.strerror}.") from None


def read_file(path: Path) -> Any:
    try:
        return _as_javascript(as_data(read_document(read_bytes(path), str(path))))
    except BadInput as error:
        raise NotCarried(str(error)) from None


def _as_javascript(value: Any) -> Any:
    """JavaScript has one kind of number, and prints 2.0 as 2."""
    if isinstance(value, dict):
        return {key: _as_javascript(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_javascript, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def strings_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [
            text
            for item in (value.values() if isinstance(value, dict) else value)
            for text in strings_in(item)
        ]
    return [value] if isinstance(value, str) else []


def only_names_fields(value: Any) -> bool:
    """Whether the adapter, which has no Jinja, can fill in these templates."""
    return not any(re.search(r"\{[{%]", PLAIN_NAME.sub("", text)) for text in strings_in(value))


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise NotCarried(f"expected a mapping, not {value!r:.40}")
    return value or {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
