"""From a case file to its rows, and from rows to cases: ids, tags, severity and a case's own scorers."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, get_args

import orjson

from runner.errors import BadInput
from runner.suites.documents import LinedList, as_typed, json_reader, open_text, read_json, read_yaml
from runner.suites.suite import MAX_CASES, Case
from runner.suites.tables import CaseRow, delimited_rows, workbook_rows
from runner.views.base import Severity
from scorers.base import Scorer
from scorers.options import as_text

MAX_LABEL_LENGTH = 200
_SEVERITIES: dict[str, Severity] = {name: name for name in get_args(Severity)}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def read_rows(data: bytes, path: str, encoding: str = "utf-8", sheet: str = "") -> Iterator[CaseRow]:
    match posixpath.splitext(path)[1].lower():
        case ".jsonl" | ".ndjson":
            return _json_lines(data, path, encoding)
        case ".csv" | ".tsv":
            return delimited_rows(data, path, encoding)
        case ".xlsx":
            return workbook_rows(data, path, sheet)
        case ".json":
            return _listed(read_json(data, path, encoding), path)
        case ".yaml" | ".yml":
            return _listed(read_yaml(data, path, encoding), path)
    raise BadInput(f"{path}: a case file's name ends in .jsonl, .json, .csv, .tsv, .yaml, .yml or .xlsx.")


def yaml_row(value: Any, where: str) -> CaseRow:
    """Fields read as they were typed. The options of a case's scorers are read with the scorers."""
    fields = as_typed(_checked(value, where))
    if "scorers" in fields:
        fields["scorers"] = value["scorers"]
    return where, fields


def _json_lines(data: bytes, path: str, encoding: str) -> Iterator[CaseRow]:
    read = json_reader(data, path)
    for number, line in enumerate(open_text(data, path, encoding), 1):
        if not line.isspace():
            where = f"{path}, line {number}"
            try:
                value = read(line.rstrip().encode(), number)
            except BadInput as error:
                raise BadInput(f"{error} In JSONL, each line is one whole object and nothing else.") from None
            yield where, _checked(value, where)


def _listed(document: Any, path: str) -> Iterator[CaseRow]:
    if isinstance(document, dict) and len(document) == 1:  # Such as {"cases": [...]}.
        [document] = document.values()
    if document is None:
        return
    if not isinstance(document, list):
        raise BadInput(f"{path}: the file should hold a list of cases, each a mapping of fields.")
    if isinstance(document, LinedList):
        for line, value in zip(document.lines, document, strict=True):
            yield yaml_row(value, f"{path}, line {line}")
    else:
        for number, value in enumerate(document, 1):
            where = f"{path}, item {number}"
            yield where, _checked(value, where)


def _checked(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadInput(f'{where}: a case is a mapping of fields, such as {{"question": "..."}}.')
    return value


def build_cases(rows: Iterable[CaseRow], own_scorers: Callable[[Any, str], Sequence[Scorer]]) -> list[Case]:
    cases: list[Case] = []
    for where, fields in rows:
        if len(cases) == MAX_CASES:
            raise BadInput(f"{where}: more than the limit of {MAX_CASES:,} cases.")
        case = Case("", fields, where=where)
        # A key such as `Tags` also stays a field, because stored outputs are keyed by the fields.
        for key, name in _other_spellings(tuple(fields)):
            fields.setdefault(name, fields[key])
        if (tags := fields.pop("tags", None)) is not None:
            case.tags = _tags(tags, where)
        if (severity := fields.pop("severity", None)) is not None:
            case.severity = _severity(severity, where)
        if scorers := fields.pop("scorers", None):
            case.scorers = own_scorers(scorers, where)
        if (given := fields.get("id")) is not None:
            case.id = _label(given, "id", where)
        if not case.id:
            fields.pop("id", None)
            case.id = derived_id(fields)
        cases.append(case)
    if len({case.id for case in cases}) < len(cases):
        _tell_apart(cases)
    return cases


@lru_cache(maxsize=256)
def _other_spellings(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    spellings = [(key, key.strip().lower()) for key in keys]
    return [(key, name) for key, name in spellings if key != name and name in ("tags", "severity", "scorers")]


def derived_id(fields: dict[str, Any]) -> str:
    """A hash of the fields as a table would hold them, so that it survives a change of format.

    Stored draws are keyed by this id, so it must stay the same in every release.
    """
    cells = {
        name: value if type(value) is str else orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
        for name, value in fields.items()
        if value is not None and value != ""
    }
    return hashlib.sha256(orjson.dumps(cells, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]


def _tell_apart(cases: list[Case]) -> None:
    """Number the rows that have equal fields and no id, in an order that ignores their position."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        if "id" not in case.fields:
            groups.setdefault(case.id, []).append(case)
    for group in groups.values():
        if len(group) > 1:
            for number, case in enumerate(sorted(group, key=_content)[1:], 2):
                case.id += f"-{number}"
    seen: dict[str, Case] = {}
    for case in cases:
        if (first := seen.setdefault(case.id, case)) is not case:
            raise BadInput(f"{case.where}: duplicate id {case.id!r}, already used at {first.where}.")


def _content(case: Case) -> bytes:
    scorers = [scorer.model_dump(mode="json", exclude_defaults=True) for scorer in case.scorers]
    return orjson.dumps([case.fields, case.tags, case.severity, scorers], option=orjson.OPT_SORT_KEYS)


def _label(value: Any, field: str, where: str) -> str:
    text = as_text(value).strip()
    if isinstance(value, dict | list) or len(text) > MAX_LABEL_LENGTH or _CONTROL.search(text):
        raise BadInput(
            f"{where}: {field}: {text[:40]!r} should be one line of text, of at most {MAX_LABEL_LENGTH} "
            "characters, without control characters."
        )
    return text


def _tags(value: Any, where: str) -> tuple[str, ...]:
    if isinstance(value, str):
        listed = value.startswith("[") and value.endswith("]")
        value = [tag.strip(" '\"") for tag in re.split(r"[,;\n]", value[1:-1] if listed else value)]
    labels = (_label(tag, "tags", where) for tag in (value if isinstance(value, list) else [value]))
    return tuple(dict.fromkeys(filter(None, labels)))


def _severity(value: Any, where: str) -> Severity:
    name = as_text(value).strip().lower() or "normal"
    if name not in _SEVERITIES:
        raise BadInput(
            f"{where}: severity: {name[:40]!r} is not one of {', '.join(_SEVERITIES)}. "
            "If this is a field of your own, give it another name."
        )
    return _SEVERITIES[name]
