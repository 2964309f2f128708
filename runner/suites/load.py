"""Loading a suite from a commit or a working tree."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from runner.errors import BadInput
from runner.git import paths
from runner.git.sources import module_file
from runner.git.trees import MAX_FILE_BYTES, Tree
from runner.suites.cases import build_cases
from runner.suites.places import Place
from runner.suites.quarantine import load_quarantine
from runner.suites.rows import read_rows, yaml_row
from runner.suites.specs import SpecReader
from runner.suites.suite import DEFAULT_PATH, Case, Gate, QuarantineEntry, Suite, SuiteFile, SuiteMissing
from runner.suites.tables import Row
from runner.suites.text import is_encoding
from runner.suites.yamlfile import LinedList, as_data, as_words, read_yaml
from scorers.base import Scorer
from workers.targets.base import TargetSpec

_SHEET = re.compile(r"(?<=\.xlsx)#", re.IGNORECASE)


def load_suite(tree: Tree, path: str = DEFAULT_PATH) -> Suite:
    path = paths.join("", path)
    if not tree.exists(path):
        there = f"commit {tree.sha[:12]}" if tree.sha else "the working tree"
        raise SuiteMissing(f"There is no suite {path!r} in {there}. `fairdraw init` starts one.")
    folder = posixpath.dirname(path)
    document = Place(read_yaml(tree.read(path), path), path, 1)
    settings = _settings(document)
    reader = SpecReader(tree, folder)
    target = reader.target(document["target"])
    scorers = reader.shared_scorers(document["scorers"])
    files = _CaseFiles(tree, folder, settings.encoding)
    cases = build_cases(files.rows_of(document["cases"]), reader.own_scorers)
    _check_cases(document["cases"], cases, scorers)
    quarantine_path, quarantine = _quarantine(tree, folder, document["quarantine"], cases)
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
        own_files={path, quarantine_path or path, *files.read, *(scorer_files - target_files)},
    )


def load_cases(tree: Tree, path: str) -> list[Case]:
    """The cases of a file or a glob, without a suite."""
    place = Place(path, path)
    rows = _CaseFiles(tree, "", "utf-8").rows_of(place)
    cases = build_cases(rows, SpecReader(tree, posixpath.dirname(path)).own_scorers)
    if not cases:
        raise place.problem("there are no cases")
    return cases


def _settings(document: Place) -> SuiteFile:
    if not isinstance(document.value, dict):
        raise document.problem("a suite is a mapping with the keys cases, target and scorers")
    # Large sections are checked by their own readers, and need no copy here.
    values = {key: None if key == "cases" else as_data(value) for key, value in document.value.items()}
    values["name"] = as_words(document["name"].value)
    with document.checking([*SuiteFile.model_fields, *Gate.model_fields]):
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

    def rows_of(self, place: Place) -> Iterator[Row]:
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

    def _file_rows(self, place: Place) -> Iterator[Row]:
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


def _quarantine(
    tree: Tree, folder: str, place: Place, cases: list[Case]
) -> tuple[str | None, list[QuarantineEntry]]:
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
        raise BadInput(f"{path}: every case is quarantined, so nothing is left to gate on.")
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
