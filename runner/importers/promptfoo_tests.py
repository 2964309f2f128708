"""promptfoo's tests as cases."""

import base64
import math
import mimetypes
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from runner.errors import BadInput
from runner.importers.promptfoo_adapter import printed
from runner.importers.promptfoo_asserts import AssertionSetting, assertion_in_cell, scorer_of
from runner.importers.promptfoo_config import (
    FILE,
    PLAIN_NAME,
    Config,
    NotCarried,
    listed,
    mapping,
    read_bytes,
    read_file,
)
from runner.importers.promptfoo_providers import ImportedProvider
from runner.suites.cases import read_rows
from runner.suites.documents import open_text
from runner.suites.suite import MAX_CASES
from runner.suites.tables import RESERVED
from runner.suites.templates import TemplateProblem, renderer
from scorers.options import as_text, is_template

_KEYS = ("description", "vars", "assert", "options", "metadata", "providers", "prompts")
_OPTIONS = ("provider", "disableVarExpansion", "disableDefaultAsserts", "transform")
_ANY_REPLY = {"type": "regex", "name": "replied", "value": "^"}


@dataclass(slots=True)
class ImportedTest:
    """One combination of a test's variables, with the default test merged in."""

    where: str
    head: dict[str, Any]  # the case's id and tags
    fields: dict[str, Any]
    shared: list[dict[str, Any]]  # the default test's assertions
    own: list[dict[str, Any]]
    options: dict[str, Any]
    providers: list[str] | None  # the only ones that it is for
    prompts: list[str] | None


class ConfigTests:
    def __init__(self, config: Config, document: dict[str, Any]) -> None:
        self._config = config
        self._document = document
        self._ids: Counter[str] = Counter()
        try:
            self._default = self._checked(config.opened(document.get("defaultTest")), "defaultTest")
        except NotCarried as reason:
            raise BadInput(f"{config.path}: defaultTest, which every test builds on: {reason}.") from None

    def tests(self) -> list[ImportedTest]:
        tests: list[ImportedTest] = []
        for where, layers in self._layers():
            try:
                checked = [self._checked(layer, where) for layer in layers]
                tests += self._expanded(checked, where, room=MAX_CASES - len(tests))
            except NotCarried as reason:
                self._config.not_carried.add(where, f"the test is left out: {reason}")
        return tests

    def _layers(self) -> Iterator[tuple[str, list[Any]]]:
        """Each test, after the scenario's config that it builds on, if any."""
        document = self._document
        if document.get("tests") or document.keys().isdisjoint({"scenarios", "redteam"}):
            yield from (
                (where, [test]) for where, test in self._listed(document.get("tests") or [{}], "tests")
            )
        for where, scenario in self._listed(document.get("scenarios"), "scenarios"):
            parts = scenario if isinstance(scenario, dict) else {}
            bases, tests = (
                self._listed(parts.get(key) or [{}], f"{where}.{key}") for key in ("config", "tests")
            )
            yield from ((at, [base, test]) for (_, base), (at, test) in product(bases, tests))

    def _listed(self, items: Any, key: str) -> Iterator[tuple[str, Any]]:
        for number, item in enumerate(listed(items), 1):
            if not isinstance(item, str) and not (isinstance(item, dict) and "path" in item):
                yield f"{key}[{number}]", item
                continue
            try:
                for path in self._config.files(item if isinstance(item, str) else str(item["path"])):
                    yield from _tests_in_file(path)
            except (NotCarried, BadInput) as reason:
                self._config.not_carried.add(f"{key}[{number}]", reason)

    def _checked(self, value: Any, where: str) -> dict[str, Any]:
        test = mapping(self._resolved(value))
        if test.get("provider") or test.get("providerOutput"):
            raise NotCarried("a test with its own provider or output has no equivalent")
        self._config.leave_others(where, test, _KEYS)
        self._config.leave_others(f"{where}.options", mapping(test.get("options")), _OPTIONS)
        variables = test.get("vars")
        if isinstance(variables, str | list):
            paths = [path for name in listed(variables) for path in self._config.files(str(name))]
            variables = {name: item for path in paths for name, item in mapping(read_file(path)).items()}
        return test | {"vars": variables, "assert": list(self._flattened(test.get("assert"), where))}

    def _flattened(self, assertions: Any, where: str) -> Iterator[dict[str, Any]]:
        """A set's score is the weighted mean of its members, so they share its weight."""
        for assertion in (mapping(self._resolved(each)) for each in listed(self._config.opened(assertions))):
            if assertion.get("type") != "assert-set":
                yield assertion
                continue
            self._config.leave_others(where, assertion, ("type", "assert", "weight", "metric"))
            members = list(self._flattened(assertion.get("assert"), where))
            weights = [each.get("weight", 1) for each in (assertion, *members)]
            if not all(isinstance(weight, int | float) for weight in weights):
                raise NotCarried("a weight is not a number")
            for member, weight in zip(members, weights[1:], strict=True):
                share = weights[0] * weight / (sum(weights[1:]) or 1)
                yield {"metric": assertion.get("metric")} | member | {"weight": share}

    def _expanded(self, layers: list[dict[str, Any]], where: str, room: int) -> Iterator[ImportedTest]:
        def merged(key: str) -> dict[str, Any]:
            return {
                name: item
                for layer in (self._default, *layers)
                for name, item in mapping(layer.get(key)).items()
            }

        test = {key: value for layer in (self._default, *layers) for key, value in layer.items()}
        options, variables = merged("options"), merged("vars")
        expands = not options.get("disableVarExpansion")
        choices = [self._choices(value, expands=expands) for value in variables.values()]
        if math.prod(map(len, choices)) > room:
            raise NotCarried(f"it takes the suite past {MAX_CASES:,} cases")
        shared = [] if options.get("disableDefaultAsserts") else self._default.get("assert", [])
        own = [assertion for layer in layers for assertion in layer["assert"]]
        tags = _tags(merged("metadata"))
        for values in product(*choices):
            fields = self._filled(dict(zip(variables, values, strict=True)), where)
            # A variable named `id` would be hidden by the case's own.
            head = ({} if "id" in fields else self._id(layers[-1])) | ({"tags": tags} if tags else {})
            yield ImportedTest(
                where, head, fields, shared, own, options, test.get("providers"), test.get("prompts")
            )

    def _choices(self, value: Any, *, expands: bool) -> list[Any]:
        """promptfoo runs every combination of the variables that are lists of text, or globs."""
        if isinstance(value, str) and value.startswith(FILE):
            return [_variable_in_file(path) for path in self._config.files(value)]
        if expands and isinstance(value, list) and value and isinstance(value[0], str):
            return [choice for item in value for choice in self._choices(item, expands=False)]
        return [value.removesuffix("\n") if isinstance(value, str) else value]

    def _filled(self, fields: dict[str, Any], where: str) -> dict[str, Any]:
        """promptfoo fills variables into one another, up to five deep."""
        for name, value in [*fields.items()] * 5:
            if isinstance(value, str) and is_template(fields[name]):
                try:
                    plain = {
                        each: printed(fields[each])
                        for each in PLAIN_NAME.findall(fields[name])
                        if each in fields
                    }
                    fields[name] = as_text(renderer(fields)(fields[name], plain))
                except TemplateProblem:
                    self._config.not_carried.add(where, "a template inside a variable stays as text")
        return fields

    def _id(self, test: dict[str, Any]) -> dict[str, Any]:
        if not (name := _label(test.get("description") or "")):
            return {}
        self._ids[name] += 1
        return {"id": name if self._ids[name] == 1 else f"{name} ({self._ids[name]})"}

    def _resolved(self, value: Any) -> Any:
        """Follows a reference such as {$ref: "#/assertionTemplates/polite"}."""
        if not (isinstance(value, dict) and "$ref" in value):
            return value
        reference, found = str(value["$ref"]), self._document
        for key in reference.removeprefix("#/").split("/"):
            if key not in mapping(found):
                raise NotCarried(f"the reference {reference[:80]!r} does not point into this file")
            found = found[key]
        return mapping(found) | {key: item for key, item in value.items() if key != "$ref"}


def cases_of(
    config: Config, tests: list[ImportedTest], provider: ImportedProvider, judge: str
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The rows, and the suite's scorers: those of the default test that are the same for every case."""
    scored = [_scorers(config, test, provider, judge) for test in tests]
    shared = [scorer for scorer in scored[0][0] if all(scorer in defaults for defaults, _ in scored)]
    rows = []
    for test, (defaults, own) in zip(tests, scored, strict=True):
        scorers = [scorer for scorer in defaults if scorer not in shared] + own
        if not (test.shared or test.own):
            config.notes.add(
                test.where, "with no assertion, any reply passes, as in promptfoo; add `scorers`"
            )
            scorers = [_ANY_REPLY]
        # Templates still reach `tags_` as `tags`. An explicit key keeps `Tags` from being taken for it.
        row = {name.lower(): None for name in test.fields if name.lower() in RESERVED and not name.islower()}
        row |= test.head | {
            f"{name}_" if name in RESERVED else name: item for name, item in test.fields.items()
        }
        rows.append(row | {"scorers": scorers} if scorers else row)
    return rows, shared


def _scorers(
    config: Config, test: ImportedTest, provider: ImportedProvider, judge: str
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    defaults: list[dict[str, Any]] = []
    own: list[dict[str, Any]] = []
    names: Counter[str] = Counter()
    for where, assertions, scorers in (("defaultTest", test.shared, defaults), (test.where, test.own, own)):
        for assertion in assertions:
            try:
                scorer = scorer_of(
                    config, assertion, AssertionSetting(where, test.fields, test.options, provider, judge)
                )
            except NotCarried as reason:
                config.not_carried.add(where, reason)
                continue
            if name := scorer.get("name"):  # Assertions may share a metric, and scorers need distinct names.
                names[name] += 1
                scorer["name"] = name if names[name] == 1 else f"{name} ({names[name]})"
            scorers.append(scorer)
    return defaults, own


def _label(value: Any) -> str:
    return "".join(filter(str.isprintable, " ".join(as_text(value).split())))[:180].strip()


def _tags(metadata: dict[str, Any]) -> list[str]:
    pairs = [(key, item) for key, value in metadata.items() for item in listed(value)]
    return [_label(item if key == "tags" else f"{key}={as_text(item)}") for key, item in pairs]


def _variable_in_file(path: Path) -> str:
    if path.suffix in (".yaml", ".yml"):
        return as_text(read_file(path))
    kind = mimetypes.guess_type(path)[0] or ""
    if kind.startswith("image/"):
        return f"data:{kind};base64,{base64.b64encode(read_bytes(path)).decode()}"
    if kind.startswith(("audio/", "video/", "application/pdf")):
        raise NotCarried(f"a variable from a {path.suffix} file has no equivalent")
    try:
        return open_text(read_bytes(path), str(path)).read().strip()
    except BadInput as error:
        raise NotCarried(str(error)) from None


def _tests_in_file(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return ((f"{path.name}, test {at}", test) for at, test in enumerate(listed(read_file(path)), 1))
    rows = read_rows(read_bytes(path), path.name)
    return rows if path.suffix.lower() == ".jsonl" else ((where, _test_in_row(row)) for where, row in rows)


def _test_in_row(row: dict[str, str]) -> dict[str, Any]:
    """A table's row, whose special columns start with two underscores."""
    test: dict[str, Any] = {"vars": {}, "assert": [], "metadata": {}}
    for column, cell in row.items():
        if not column.startswith("__"):
            test["vars"][column] = cell
        elif not cell.strip() or column == "__metric":
            continue
        elif column.startswith("__expected"):
            test["assert"].append(assertion_in_cell(cell.strip()) | {"metric": row.get("__metric")})
        elif column.startswith("__metadata:"):
            key = column.removeprefix("__metadata:")
            test["metadata"][key.removesuffix("[]")] = cell.split(",") if key.endswith("[]") else cell
        else:
            test[column[2:] if column in ("__description", "__providerOutput") else column] = cell
    return test
