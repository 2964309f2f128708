"""Loading a suite from a commit or a working tree, with the files that it names filled in."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import orjson

from runner.errors import BadInput
from runner.git import paths
from runner.git.sources import module_file
from runner.git.trees import MAX_FILE_BYTES, Tree
from runner.suites.attachments import attach_files
from runner.suites.cases import build_cases, read_rows, yaml_row
from runner.suites.documents import (
    LinedList,
    as_data,
    as_typed,
    as_words,
    is_encoding,
    open_text,
    parse_yaml,
    read_document,
    read_yaml,
)
from runner.suites.places import Place
from runner.suites.quarantine import load_quarantine
from runner.suites.rules import check_rules, gate_data
from runner.suites.suite import Case, Gate, GateRule, QuarantinedCase, Suite, SuiteFile, SuiteMissing
from runner.suites.tables import CaseRow
from runner.suites.templates import TemplateProblem, renderer
from runner.views.base import DEFAULT_SUITE
from scorers.base import Scorer
from scorers.registry import scorer_for
from workers.targets.base import Render, TargetSpec
from workers.targets.conversation import request_of
from workers.targets.registry import target_for

_SHEET = re.compile(r"(?<=\.xlsx)#", re.IGNORECASE)
MAX_INLINED_BYTES = 32 << 20
MAX_SCORERS = 100
_TEXT_OPTIONS = {"name", "rubric", "system", "prompt", "turns", "command", "setup", "headers", "env"}


def load_suite(tree: Tree, path: str = DEFAULT_SUITE) -> Suite:
    path = paths.join("", path)
    if not tree.exists(path):
        there = f"commit {tree.sha[:12]}" if tree.sha else "the working tree"
        hint = "Only run, check and compare take a glob" if "*" in path else "`fairdraw init` starts one"
        raise SuiteMissing(f"There is no suite {path!r} in {there}. {hint}.")
    folder = posixpath.dirname(path)
    document = Place(read_yaml(tree.read(path), path), path, 1)
    settings = _settings(document)
    reader = _SpecReader(tree, folder)
    target = reader.target(document["target"])
    scorers = reader.shared_scorers(document["scorers"])
    files = _CaseFiles(tree, folder, settings.encoding)
    cases = build_cases(files.rows_of(document["cases"]), reader.own_scorers)
    _check_cases(document["cases"], cases, scorers)
    attached = attach_files(tree, folder, cases)
    _check_templates(reader, document, target, scorers, cases)
    quarantine_path, quarantine = _quarantine(tree, folder, document["quarantine"], cases)
    if settings.gate and settings.gate.rules:
        left_out = {entry.case for entry in quarantine}
        gated = [case for case in cases if case.id not in left_out]
        check_rules(document["gate"]["rules"], settings.gate.rules, scorers, gated)
    every_scorer = [*scorers, *(scorer for case in cases for scorer in case.scorers)]
    scorer_files = reader.scorer_files | _modules(tree, folder, every_scorer)
    target_files = reader.target_files | _modules(tree, folder, [target]) | _arguments(folder, target)
    return Suite(
        name=settings.name or posixpath.splitext(posixpath.basename(path))[0],
        path=path,
        target=target,
        scorers=scorers,
        cases=cases,
        repeats=settings.repeats,
        least_repeats=settings.repeats if "repeats" in settings.model_fields_set else 1,
        gate=settings.gate or Gate(),
        budget_usd=settings.budget_usd,
        quarantine=quarantine,
        quarantine_path=quarantine_path,
        own_files={path, quarantine_path or path, *files.read, *attached, *(scorer_files - target_files)},
        files=attached,
    )


def load_cases(tree: Tree, path: str) -> list[Case]:
    """The cases of a file or a glob, without a suite."""
    place = Place(path, path)
    rows = _CaseFiles(tree, "", "utf-8").rows_of(place)
    cases = build_cases(rows, _SpecReader(tree, posixpath.dirname(path)).own_scorers)
    if not cases:
        raise place.problem("there are no cases")
    return cases


def _settings(document: Place) -> SuiteFile:
    if not isinstance(document.value, dict):
        raise document.problem("a suite is a mapping with the keys cases, target and scorers")
    # Large sections are checked by their own readers, and need no copy here.
    values = {key: None if key == "cases" else as_data(value) for key, value in document.value.items()}
    values["name"] = as_words(document["name"].value)
    values["gate"] = gate_data(document["gate"].value)
    rule_keys = [field.alias or name for name, field in GateRule.model_fields.items()]
    with document.checking([*SuiteFile.model_fields, *Gate.model_fields, *rule_keys]):
        settings = SuiteFile.model_validate(values)
    if not is_encoding(settings.encoding):
        raise document["encoding"].problem("not a known encoding; examples are utf-8, utf-16 and cp1252")
    return settings


class _CaseFiles:
    """Follows a suite's `cases` to its rows. A file that is named twice is read once."""

    def __init__(self, tree: Tree, folder: str, encoding: str) -> None:
        self._tree = tree
        self._folder = folder
        self._encoding = encoding
        self._seen: set[tuple[str, str]] = set()
        self._size = 0

    @property
    def read(self) -> set[str]:
        return {path for path, _ in self._seen}

    def rows_of(self, place: Place) -> Iterator[CaseRow]:
        if isinstance(place.value, str):
            yield from self._file_rows(place)
        elif isinstance(place.value, LinedList):
            if sum(isinstance(item, str) for item in place.value) > paths.MAX_NAMED:
                raise place.problem(f"more than the limit of {paths.MAX_NAMED:,} paths; use a glob")
            for number, item in enumerate(place.value):
                if isinstance(item, str):
                    yield from self._file_rows(place[number])
                else:
                    yield yaml_row(item, f"{place.file}, line {place.value.lines[number]}")
        elif place.value is not None:
            raise place.problem("should be a path, a glob, a list of them, or a list of rows")

    def _file_rows(self, place: Place) -> Iterator[CaseRow]:
        name, sheet = (*_SHEET.split(place.value, maxsplit=1), "")[:2]
        names = [path for path in self._matches(place, name) if (path, sheet) not in self._seen]
        for path, data in zip(names, self._tree.read_all(names), strict=True):
            self._seen.add((path, sheet))
            self._size += len(data)
            if self._size > MAX_FILE_BYTES:
                raise place.problem(f"the case files add up to more than {MAX_FILE_BYTES >> 20} MB")
            yield from read_rows(data, path, self._encoding, sheet)

    def _matches(self, place: Place, name: str) -> list[str]:
        try:
            pattern = paths.join(self._folder, name)
            if self._tree.exists(pattern):
                return [pattern]
            # Excel keeps a lock file beside an open workbook.
            found = [path for path in self._tree.glob(pattern) if "/~$" not in f"/{path}"]
        except BadInput as error:
            raise place.problem(str(error)) from None
        if not found:
            hint = f" in commit {self._tree.sha[:12]}" if self._tree.sha else ""
            raise place.problem(f"no file matches {pattern!r}{hint}")
        return found


def _check_cases(place: Place, cases: list[Case], scorers: list[Scorer]) -> None:
    if not cases:
        raise place.problem("the suite has no cases")
    if not scorers and (bare := next((case for case in cases if not case.scorers), None)):
        raise BadInput(f"{bare.where}: the case has no scorer. Add `scorers` to the suite or to the case.")


def _check_templates(
    reader: "_SpecReader", document: Place, target: TargetSpec, scorers: list[Scorer], cases: list[Case]
) -> None:
    """A template that fails on every case is at fault itself. A fault of some cases is reported at theirs."""
    for key, uses in (
        ("target", [partial(request_of, target)]),
        ("scorers", [scorer.bind for scorer in scorers]),
    ):
        for use in uses:
            if not (problem := _fault_on_every_case(use, cases)):
                continue
            if place := reader.place_of(document[key], problem.source):
                scope = "" if problem.line else f". This fails on every case, from {cases[0].where} on"
                raise reader.at_line(place, problem.faulty_line()).problem(f"{problem}{scope}")


def _fault_on_every_case(
    use: Callable[[Render, Mapping[str, Any]], object], cases: list[Case]
) -> TemplateProblem | None:
    first = None
    for case in cases:
        try:
            use(renderer(case.fields), case.fields)
        except TemplateProblem as problem:
            first = first or problem
            if problem.line:
                return problem
        except ValueError:
            return None
        else:
            return None
    return first


def _quarantine(
    tree: Tree, folder: str, place: Place, cases: list[Case]
) -> tuple[str | None, list[QuarantinedCase]]:
    if place.value is None:
        return None, []
    try:
        path = paths.join(folder, place.value)
        if not tree.exists(path):
            raise BadInput(f"there is no file {path!r}; an empty one will do")
    except BadInput as error:
        raise place.problem(str(error)) from None
    entries = load_quarantine(tree, path, {case.id for case in cases})
    if len(entries) == len(cases):
        raise BadInput(f"{path}: every case is quarantined, so nothing is left to judge.")
    return path, entries


def _modules(tree: Tree, folder: str, specs: list[Scorer] | list[TargetSpec]) -> set[str]:
    """The files of the Python functions that these scorers or targets call."""
    found = set()
    for function in {vars(spec).get("function") or vars(spec).get("python") for spec in specs}:
        with suppress(BadInput):  # The function may come from an installed package.
            if function:
                found.add(module_file(tree, folder, function))
    return found


def _arguments(folder: str, target: TargetSpec) -> set[str]:
    """The paths that a command target may mean by its arguments."""
    return {posixpath.normpath(posixpath.join(folder, word)) for word in vars(target).get("command", ())}


class _SpecReader:
    """Reads for one suite. `target_files` and `scorer_files` collect the paths that were named."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self._tree = tree
        self._folder = folder
        self._files: dict[str, tuple[Any, int]] = {}
        self._own: dict[str, list[Scorer]] = {}
        self._inlined = 0
        self._shared_names: set[str] = set()
        self.target_files: set[str] = set()
        self.scorer_files: set[str] = set()

    def target(self, place: Place) -> TargetSpec:
        spec = self._inline_all(place, self.target_files)
        if not isinstance(spec, dict):
            raise place.problem("should be a mapping, such as {model: openai/gpt-5.4-mini, prompt: ...}")
        with place.checking():
            return target_for(_options(spec))

    def shared_scorers(self, place: Place) -> list[Scorer]:
        scorers = self._scorers(place, self._specs(place))
        self._shared_names = {scorer.name for scorer in scorers if scorer.name}
        return scorers

    def own_scorers(self, value: Any, where: str) -> Sequence[Scorer]:
        """A case's scorers, which a table's cell gives as JSON or YAML. Equal ones are built once."""
        if (key := repr(value)) not in self._own:
            parsed = parse_yaml(value, f"{where}: scorers") if isinstance(value, str) else value
            place = Place(parsed, where, field="scorers")
            self._own[key] = self._scorers(place, self._specs(place))
        return self._own[key]

    def place_of(self, place: Place, text: str) -> Place | None:
        """Where a string of the target or the scorers is written, which may be a file that they name."""
        match place.value:
            case {"file": str(name)} if (
                path := posixpath.normpath(posixpath.join(self._folder, name))
            ) in self._files:
                return self.place_of(Place(self._files[path][0], path, 1), text)
            case dict(keys) | list(keys):
                steps = keys if isinstance(keys, dict) else range(len(keys))
                return next(filter(None, (self.place_of(place[step], text) for step in steps)), None)
        return place if place.value == text else None

    def at_line(self, place: Place, text: str) -> Place:
        """The place moved on to the line that holds the text, within a string of many lines."""
        lines = enumerate(open_text(self._tree.read(place.file), place.file), 1)
        found = (number for number, line in lines if number >= (place.line or 1) and text in line)
        return replace(place, line=next(found, place.line))

    def _specs(self, place: Place) -> list[dict[str, Any]]:
        found = self._inline_all(place, self.scorer_files)
        specs = [] if found is None else [found] if isinstance(found, dict) else found
        if not isinstance(specs, list) or not all(isinstance(spec, dict) for spec in specs):
            raise place.problem("should be a list of scorers, such as [{type: contains, value: Paris}]")
        if len(specs) > MAX_SCORERS:
            raise place.problem(f"more than the limit of {MAX_SCORERS} scorers")
        return [_options(spec) for spec in specs]

    def _scorers(self, place: Place, specs: list[dict[str, Any]]) -> list[Scorer]:
        given = {spec["name"] for spec in specs if isinstance(spec.get("name"), str)}
        used = set(self._shared_names)
        scorers = []
        for number, spec in enumerate(specs):
            here = place[number] if isinstance(place.value, list) else place
            name = spec.get("name") or _free_name(str(spec.get("type")), used | given)
            with here.checking():
                scorers.append(scorer_for(spec | {"name": name}))
            if name in used or len(name) > 200 or not name.isprintable():
                raise here["name"].problem(f"{name[:60]!r} is taken, too long or not one line of text")
            used.add(name)
        return scorers

    def _inline_all(self, place: Place, named: set[str]) -> Any:
        self._inlined = 0
        return self._inline(place, named)

    def _inline(self, place: Place, named: set[str]) -> Any:
        match place.value:
            case {"file": str(name), **rest} if not rest and "{{" not in name:
                try:
                    path = paths.join(self._folder, name)
                    named.add(path)
                    return self._content(path)
                except BadInput as error:
                    raise place.problem(str(error)) from None
            case dict(options):
                # A corpus is the application's data too, so it must stay among the sources.
                return {
                    key: self._inline(place[key], self.target_files if key == "corpus" else named)
                    if isinstance(item, dict | list)
                    else item
                    for key, item in options.items()
                }
            case list(items):
                return [
                    self._inline(place[at], named) if isinstance(item, dict | list) else item
                    for at, item in enumerate(items)
                ]
        return place.value

    def _content(self, path: str) -> Any:
        if path not in self._files:
            if len(self._files) == paths.MAX_NAMED:
                raise BadInput(f"more than the limit of {paths.MAX_NAMED:,} files are named by `file`.")
            data = self._tree.read(path)
            _check_inlined(len(data) + sum(size for _, size in self._files.values()))
            value = read_document(data, path)
            self._files[path] = value, len(orjson.dumps(value))
        value, size = self._files[path]
        self._inlined += size
        _check_inlined(self._inlined)
        return value


def _check_inlined(size: int) -> None:
    if size > MAX_INLINED_BYTES:
        raise BadInput(f"the files named by `file` add up to more than {MAX_INLINED_BYTES >> 20} MB.")


def _options(spec: dict[str, Any]) -> dict[str, Any]:
    return {key: _option(key, value) for key, value in spec.items()}


def _option(key: str, value: Any) -> Any:
    """Text and expected answers stay as typed. Elsewhere, `0.70` is a number."""
    if key in _TEXT_OPTIONS:
        return as_words(value)
    if key == "http" and isinstance(value, dict):
        return _options(value)
    if key == "value" and isinstance(value, list):
        return [_option(key, item) for item in value]
    return as_typed(value) if key == "value" and not isinstance(value, dict) else as_data(value)


def _free_name(kind: str, taken: set[str]) -> str:
    names = (kind if number == 1 else f"{kind}-{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
