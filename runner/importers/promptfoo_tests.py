"""promptfoo's tests as cases, and its assertions as scorers."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from pydantic import ValidationError

from runner.errors import BadInput
from runner.importers.promptfoo_config import Config, NotCarried, listed, mapping, read_bytes, read_file
from runner.suites.cases import read_rows
from runner.suites.documents import as_data, as_typed, as_words
from runner.suites.suite import MAX_CASES
from runner.suites.tables import RESERVED
from scorers.options import as_text
from scorers.registry import scorer_for

Test = tuple[str, Any]  # where it is, and the test
_WITH_VALUE: dict[str, dict[str, Any]] = {
    "equals": {"type": "equals"},
    "regex": {"type": "regex"},
    "contains": {"type": "contains"},
    "contains-all": {"type": "contains"},
    "contains-any": {"type": "contains", "match": "any"},
    "icontains": {"type": "contains", "ignore_case": True},
    "icontains-all": {"type": "contains", "ignore_case": True},
    "icontains-any": {"type": "contains", "ignore_case": True, "match": "any"},
    "factuality": {"type": "factuality"},
    "model-graded-factuality": {"type": "factuality"},
    "similar": {"type": "embedding_similarity"},
}
_RUBRICS = ("llm-rubric", "g-eval", "model-graded-closedqa")
_JUDGED = ("judge", "factuality", "relevance", "faithfulness")
_WITH_THRESHOLD = ("similar", "latency", "cost")
_OTHER_TYPES = """starts-with is-json contains-json is-refusal latency cost answer-relevance javascript python
    ruby webhook levenshtein rouge-n bleu gleu meteor classifier moderation perplexity perplexity-score
    is-sql contains-sql is-xml contains-xml is-html contains-html word-count finish-reason guardrails
    context-faithfulness context-recall context-relevance agent-rubric search-rubric conversation-relevance
    rouge-l rouge-s pi tool-call-f1 skill-used trace-error-spans trace-span-count trace-span-duration
    is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call similar:dot
    similar:euclidean trajectory:goal-success trajectory:tool-args-match trajectory:step-count
    trajectory:tool-sequence trajectory:tool-used""".split()  # noqa: SIM905
_TYPES = sorted((*_WITH_VALUE, *_RUBRICS, *_OTHER_TYPES, "similar:cosine"), key=len, reverse=True)
_CELL = re.compile(rf"(not-)?({'|'.join(_TYPES)})(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_CELL_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_FIELD = re.compile(r'"((?:\\.|""|[^"\\])*)"|([^,\s][^,]*)', re.DOTALL)  # of a list with commas
_EMBEDDER = "openai/text-embedding-3-large"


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


def assertion_in_cell(cell: str) -> dict[str, Any]:
    """An `__expected` cell: `type(threshold):value`, or else the exact answer."""
    prefix, colon, rest = cell.partition(":")
    match = _CELL.fullmatch(f"{_CELL_ALIASES.get(prefix, prefix)}:{rest}" if colon else cell)
    if not match:
        return {"type": "equals", "value": cell}
    kind = match[2]
    threshold = float(match[3]) if match[3] else 0.8 if kind == "similar" else None
    return {
        "type": (match[1] or "") + kind,
        "value": (match[4] or "").strip() or None,
        "threshold": threshold,
    }


def scorer_of(
    assertion: dict[str, Any], config: Config, where: str, grader: Any, fallback: str
) -> dict[str, Any]:
    """`grader` is the provider that the test names for judging. Without one, `fallback` judges."""
    full_kind = str(assertion.get("type")).removesuffix(":cosine")
    kind = full_kind.removeprefix("not-")
    if assertion.get("transform"):
        raise NotCarried("an assertion with `transform` has no equivalent; see the `extract` option")
    if full_kind == "not-contains-json":  # Where `extract` finds nothing the score is 0, negated or not.
        raise NotCarried(f"the assertion {full_kind!r} has no equivalent")
    value, threshold = assertion.get("value"), as_data(assertion.get("threshold"))
    scorer = _translate(kind, config.followed(value), threshold)
    if (kind != full_kind) != (kind == "is-refusal"):
        scorer["negate"] = True
    if scorer["type"] in _JUDGED:
        scorer |= _model(assertion.get("provider") or grader, config, where, fallback)
    elif kind == "similar":
        scorer |= _model(assertion.get("provider"), config, where, _EMBEDDER)
    if "weight" in assertion:
        scorer["weight"] = as_data(assertion["weight"])
    if assertion.get("metric"):
        scorer["name"] = str(assertion["metric"])
    known = ["type", "value", "weight", "metric", "provider", *["threshold"] * (kind in _WITH_THRESHOLD)]
    config.leave_others(where, assertion, known)
    return _vetted(scorer, kind)


def _translate(kind: str, value: Any, threshold: Any) -> dict[str, Any]:
    if kind == "equals" and isinstance(value, dict | list):
        return {"type": "json_equals", "value": as_data(value)}
    if kind.endswith(("-all", "-any")) and isinstance(value, str):
        value = [_unquoted(*field) for field in _FIELD.findall(value)]
    if kind == "similar":
        return {
            **_WITH_VALUE[kind],
            "value": as_words(value),
            "threshold": 0.75 if threshold is None else threshold,
        }
    if kind in _WITH_VALUE:
        return {**_WITH_VALUE[kind], "value": as_words(value)}
    if kind in _RUBRICS:
        return {"type": "judge", "rubric": as_words(value)}
    match kind:
        case "starts-with" if value:
            return {"type": "regex", "value": rf"^\Q{value}\E"}
        case "is-json":
            return {"type": "json_schema"} | ({"value": as_data(value)} if value else {})
        case "contains-json":
            return _translate("is-json", value, None) | {"extract": {"regex": r"(?s)\{.*\}"}}
        case "is-refusal":
            return {"type": "no_refusal"}
        case "answer-relevance":
            return {"type": "relevance"}
        case "context-faithfulness":
            return {"type": "faithfulness", "context": "{{ context }}"}
        case "latency" if isinstance(threshold, int | float):
            return {"type": "latency", "max_seconds": threshold / 1000}
        case "cost":
            return {"type": "cost", "max_usd": threshold}
    raise NotCarried(f"the assertion {kind[:40]!r} has no equivalent")


def _unquoted(quoted: str, bare: str) -> str:
    return bare.strip() or re.sub(r'\\(["\\])|"(")', r"\1\2", quoted)


def _model(provider: Any, config: Config, where: str, fallback: str) -> dict[str, Any]:
    if provider is None:
        config.leave(where, f"promptfoo's default grader is not carried; {fallback} takes its place")
        return {"model": fallback}
    if isinstance(provider, dict) and "text" in provider:
        provider = provider["text"]
    return config.target(provider, f"{where}.provider")


def _vetted(scorer: dict[str, Any], kind: str) -> dict[str, Any]:
    try:
        scorer_for(scorer)
    except ValidationError as error:
        first = error.errors()[0]
        option = ".".join(map(str, first["loc"]))
        raise NotCarried(f"the assertion {kind!r} is not usable: {option}: {first['msg']}") from None
    return scorer
