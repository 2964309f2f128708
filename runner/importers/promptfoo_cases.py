"""promptfoo's tests as cases."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from runner.errors import BadInput
from runner.importers.promptfoo_asserts import assertion_in_cell, scorer_of
from runner.importers.promptfoo_config import Config, NotCarried, listed, mapping, read_bytes, read_file
from runner.suites.rows import read_rows
from runner.suites.suite import MAX_CASES
from runner.suites.tables import RESERVED
from runner.suites.yamlfile import as_typed
from scorers.options import as_text

Test = tuple[str, Any]  # where it is, and the test


class CaseImporter:
    def __init__(self, config: Config, document: dict[str, Any], judge: str) -> None:
        self._config = config
        self._document = document
        self._judge = judge
        self._ids: Counter[str] = Counter()
        self._metrics: Counter[str] = Counter()
        self._default: dict[str, Any] = {}
        self._default_vars: dict[str, Any] = {}
        self.shared_scorers: list[dict[str, Any]] = []
        try:
            self._default = self._checked(config.followed(document.get("defaultTest")), "defaultTest")
            self.shared_scorers = self._scorers(self._default, "defaultTest")
            self._default_vars = self._vars(self._default, "defaultTest")
        except NotCarried as reason:
            config.leave("defaultTest", str(reason))

    def cases(self) -> list[dict[str, Any]]:
        cases: list[dict[str, Any]] = []
        for where, test in self._tests():
            try:
                cases += self._cases_of(self._checked(test, where), where, room=MAX_CASES - len(cases))
            except NotCarried as reason:
                self._config.leave(where, f"the test is left out: {reason}")
        return cases

    def _tests(self) -> Iterator[Test]:
        for number, item in enumerate(listed(self._document.get("tests")) or [{}], 1):
            if not isinstance(item, str):
                yield f"tests[{number}]", item
                continue
            try:
                for path in self._config.files(item):
                    if path.suffix.lower() in (".json", ".yaml", ".yml"):
                        tests = enumerate(listed(read_file(path)), 1)
                        yield from ((f"{path.name}, test {at}", test) for at, test in tests)
                    elif path.suffix.lower() == ".jsonl":
                        yield from read_rows(read_bytes(path), path.name)
                    else:
                        rows = read_rows(read_bytes(path), path.name)
                        yield from ((where, _test_in_row(row)) for where, row in rows)
            except (NotCarried, BadInput) as reason:
                self._config.leave(f"tests[{number}]", str(reason).rstrip("."))

    def _checked(self, value: Any, where: str) -> dict[str, Any]:
        test = mapping(self._resolved(value))
        self._config.leave_others(where, test, ("description", "vars", "assert", "options"))
        options = mapping(test.get("options"))
        self._config.leave_others(f"{where}.options", options, ("provider", "disableVarExpansion"))
        return test

    def _cases_of(self, test: dict[str, Any], where: str, room: int) -> Iterator[dict[str, Any]]:
        fields = self._default_vars | self._vars(test, where)
        scorers = self._scorers(test, where)
        # promptfoo runs every combination of the variables that are lists of text.
        expands = not self._option(test, "disableVarExpansion")
        choices = [
            value if expands and isinstance(value, list) and value and isinstance(value[0], str) else [value]
            for value in fields.values()
        ]
        if math.prod(map(len, choices)) > room:
            raise NotCarried(f"it takes the suite past {MAX_CASES:,} cases")
        for values in product(*choices):
            case = self._id(test) | dict(zip(fields, values, strict=True))
            yield case | {"scorers": scorers} if scorers else case

    def _id(self, test: dict[str, Any]) -> dict[str, str]:
        words = " ".join(str(test.get("description") or "").split())
        if not (name := "".join(filter(str.isprintable, words))[:180].strip()):
            return {}
        self._ids[name] += 1
        return {"id": name if self._ids[name] == 1 else f"{name} ({self._ids[name]})"}

    def _vars(self, test: dict[str, Any], where: str) -> dict[str, Any]:
        given = test.get("vars")
        if isinstance(given, str):
            given = read_file(self._config.files(given)[0])
        fields = {}
        for name, value in mapping(given).items():
            value = [self._var(item) for item in value] if isinstance(value, list) else self._var(value)
            if isinstance(value, str) and "{{" in value:
                self._config.leave(where, "a template inside a variable stays as text, and is not filled in")
            # Templates still reach `tags_` as `tags`.
            fields[f"{name}_" if name in RESERVED else name] = value
        return fields

    def _var(self, value: Any) -> Any:
        content = self._config.followed(value)
        return as_typed(value) if content is value else as_text(as_typed(content)).strip()

    def _scorers(self, test: dict[str, Any], where: str) -> list[dict[str, Any]]:
        scorers = []
        names = self._metrics.copy()
        for assertion in listed(test.get("assert")):
            try:
                grader = self._option(test, "provider")
                scorer = scorer_of(
                    mapping(self._resolved(assertion)), self._config, where, grader, self._judge
                )
            except NotCarried as reason:
                self._config.leave(where, str(reason))
                continue
            if name := scorer.get("name"):  # Assertions may share a metric, and scorers need distinct names.
                names[name] += 1
                scorer["name"] = name if names[name] == 1 else f"{name} ({names[name]})"
            scorers.append(scorer)
        if test is self._default:
            self._metrics = names
        return scorers

    def _option(self, test: dict[str, Any], name: str) -> Any:
        return (mapping(self._default.get("options")) | mapping(test.get("options"))).get(name)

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


def _test_in_row(row: dict[str, str]) -> dict[str, Any]:
    """A table's row, whose special columns start with two underscores."""
    test: dict[str, Any] = {"vars": {}, "assert": []}
    for column, cell in row.items():
        if column.startswith("__expected"):
            if cell.strip():
                test["assert"].append(assertion_in_cell(cell.strip()) | {"metric": row.get("__metric")})
        elif not column.startswith("__"):
            test["vars"][column] = cell
        elif column != "__metric":
            test["description" if column == "__description" else column] = cell
    return test
