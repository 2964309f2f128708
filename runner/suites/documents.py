"""From a file's bytes to text, and from JSON or YAML text to values."""

import codecs
import io
import json
import math
import posixpath
import re
from collections.abc import Callable
from typing import Any, TextIO

import orjson
import yaml

from runner.errors import BadInput
from runner.git.trees import LFS_POINTER
from scorers.extract import deeper_than

MAX_DEPTH = 64
MAX_BRACKETS = 10_000_000
_ESCAPE_CODECS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7", "undefined"}
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
MAX_YAML_BYTES = 64 << 20
MAX_VALUES = 5_000_000
MAX_ALIAS_SIZE = 32 << 20
_VALUE_SIZE = 32  # What any value counts for in an alias's size, beside its characters.

_WORDS = {"true": True, "false": False, "null": None, "": None}
_OTHER_WORDS = {form(word): _WORDS[word] for word in _WORDS for form in (str.title, str.upper)} | {"~": None}
_NUMBER = re.compile(
    r"[-+]?(?:(0|[1-9][0-9]*)|(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
)
_TAGS = {None, "!", "tag:yaml.org,2002:str", "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq"}


def read_document(data: bytes, path: str) -> Any:
    """JSON and YAML files as data, and any other as text."""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in (".yaml", ".yml"):
        return read_yaml(data, path)
    return read_json(data, path) if suffix == ".json" else open_text(data, path).read()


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


class Spelled(str):
    """A number, boolean or null that would not print as it was typed, such as `1.10` or `True`."""

    value: Any

    def __repr__(self) -> str:
        return str(self)


class LinedDict(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class LinedList(list[Any]):
    __slots__ = ("lines",)
    lines: list[int]


def read_yaml(data: bytes, path: str, encoding: str = "utf-8") -> Any:
    if len(data) > MAX_YAML_BYTES:
        raise BadInput(f"{path}: a YAML file may have {MAX_YAML_BYTES >> 20} MB. Keep large sets in JSONL.")
    return parse_yaml(open_text(data, path, encoding).read(), path)


def parse_yaml(text: str, path: str) -> Any:
    try:
        return _Builder(text, path).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise BadInput(
            f"{path}, line {line}: not valid YAML: {error.problem}{began}.{_hint(text, line)}"
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise BadInput(f"{path}, line {line}: not valid YAML: {error.reason}.") from None


def _hint(text: str, line: int) -> str:
    """The usual causes, which the parser's own words do not name."""
    nearby = text.split("\n", line)[max(line - 2, 0) : line]
    if any(re.match(r" *\t", source) for source in nearby):
        return " Indent with spaces, not tabs."
    if any("\N{NO-BREAK SPACE}" in source for source in nearby):
        return " There is a no-break space here; type an ordinary one."
    if any(source.startswith("```") for source in nearby):
        return " Remove the Markdown fence."
    return ' Text that holds ": " or starts with a symbol needs quotes.' if ": " in "".join(nearby) else ""


def as_typed(value: Any) -> Any:
    """Plain data in which every value prints as it was typed."""
    return _mapped(value, lambda leaf: str(leaf) if isinstance(leaf, Spelled) else leaf)


def as_data(value: Any) -> Any:
    """Plain data in which `0.70` is a number and `True` a boolean."""
    return _mapped(value, lambda leaf: leaf.value if isinstance(leaf, Spelled) else leaf)


def as_words(value: Any) -> Any:
    """Plain data with text in place of numbers and booleans."""
    return _mapped(
        value, lambda leaf: json.dumps(leaf) if isinstance(leaf, int | float) else leaf and str(leaf)
    )


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: item if type(item) is str else _mapped(item, convert) for key, item in value.items()}
    return [_mapped(item, convert) for item in value] if isinstance(value, list) else convert(value)


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    value: Any
    if text in _OTHER_WORDS:
        value = _OTHER_WORDS[text]
    elif number := _NUMBER.fullmatch(text):
        value = whole_number(text) if number[1] else float(text)
        if isinstance(value, str) or not math.isfinite(value):
            return text
        if "e" not in text and repr(value) == text:
            return value
    else:
        return text
    spelled = Spelled(text)
    spelled.value = value
    return spelled


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Builds YAML 1.2 values from libyaml's events, keeping their lines and their spelling.

    A stock loader turns `No` into false and `1.10` into 1.1, and expands aliases without limit.
    """

    def __init__(self, text: str, path: str) -> None:
        self._next: Any = yaml.CBaseLoader(text).get_event
        self._path = path
        self._anchors: dict[str, tuple[Any, int]] = {}  # value, size
        self._size = 0
        self._values = 0
        self._aliased = 0

    def document(self) -> Any:
        found = None
        self._next()
        while type(start := self._next()) is yaml.DocumentStartEvent:
            value = self._value(self._next(), 0)
            if found is not None and value is not None:
                raise self._problem(start, "a second YAML document begins here; remove the `---`")
            if self._aliased and deeper_than(MAX_DEPTH, value):
                raise self._problem(start, f"aliases nest deeper than the limit of {MAX_DEPTH} levels")
            found = found if value is None else value
            self._next()
        return found

    def _value(self, event: Any, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self._problem(event, f"more than the limit of {MAX_VALUES:,} values")
        if type(event) is yaml.AliasEvent:
            return self._alias(event)
        size, value = self._size, self._build(event, depth)
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._size - size
        return value

    def _build(self, event: Any, depth: int) -> Any:
        if event.tag not in _TAGS:
            raise self._problem(
                event, f"the tag {event.tag[:60]!r} is not supported; quote text that starts with !"
            )
        self._size += _VALUE_SIZE
        if type(event) is yaml.ScalarEvent:
            self._size += len(event.value)
            return event.value if event.style or event.tag else _plain(event.value)
        if depth == MAX_DEPTH:
            raise self._problem(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        return self._mapping(depth + 1) if type(event) is yaml.MappingStartEvent else self._list(depth + 1)

    def _list(self, depth: int) -> LinedList:
        items = LinedList()
        items.lines = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.lines.append(_line(event))
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> LinedDict:
        mapping = LinedDict()
        lines = mapping.lines = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise self._problem(event, 'a key must be text; put a template in quotes: "{{ name }}"')
            key = event.value
            if key in lines:
                raise self._problem(event, f"the key {key[:60]!r} is already set on line {lines[key]}")
            self._size += len(key)
            value = self._value(self._next(), depth)
            if key == "<<" and not event.style:
                self._merge(event, value, mapping)
            else:
                mapping[key], lines[key] = value, _line(event)
        return mapping

    def _merge(self, event: Any, value: Any, mapping: LinedDict) -> None:
        for other in value if isinstance(value, list) else [value]:
            if not isinstance(other, dict):
                raise self._problem(event, "`<<` needs a mapping or a list of mappings")
            for key, item in other.items():
                mapping.setdefault(key, item)

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._problem(
                event, f"*{event.anchor[:60]} names no earlier anchor; quote text that starts with *"
            )
        value, size = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIAS_SIZE:
            raise self._problem(event, f"aliases expand to more than the limit of {MAX_ALIAS_SIZE >> 20} MB")
        return value

    def _problem(self, event: Any, text: str) -> BadInput:
        return BadInput(f"{self._path}, line {_line(event)}: {text}.")
