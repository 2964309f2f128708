"""promptfoo's assertions as scorers: a built-in one where it scores the same, or else the adapter."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from runner.errors import BadInput
from runner.importers.promptfoo_adapter import comma_separated, printed
from runner.importers.promptfoo_config import (
    ADAPTER,
    FILE,
    PLAIN_NAME,
    Config,
    NotCarried,
    only_names_fields,
    read_bytes,
    strings_in,
)
from runner.importers.promptfoo_providers import ImportedProvider, read_provider
from runner.suites.documents import as_data, as_words, parse_yaml
from runner.suites.templates import TemplateProblem, renderer
from scorers.options import is_template
from scorers.registry import scorer_for

_CONTAINS = [f"{case}contains{match}" for case in ("", "i") for match in ("", "-all", "-any")]
_TEXT = (*_CONTAINS, "equals", "regex", "starts-with", "is-json", "word-count")
_TOOLS_CALL = "is-valid-openai-tools-call"
_ONLY_IN_ADAPTER = ("javascript", "python", "contains-json", "levenshtein", "finish-reason", _TOOLS_CALL)
# fairdraw grades these in its own way: the scorer's type, and the option that takes the value.
_GRADED = {
    "llm-rubric": ("judge", "rubric"),
    "g-eval": ("judge", "rubric"),
    "model-graded-closedqa": ("judge", "rubric"),
    "factuality": ("factuality", "value"),
    "model-graded-factuality": ("factuality", "value"),
    "answer-relevance": ("relevance", None),
    "context-faithfulness": ("faithfulness", "context"),
}
_WITH_THRESHOLD = ("similar", "latency", "cost", "javascript", "python", "levenshtein")
_OTHER_TYPES = """similar is-refusal latency cost ruby webhook rouge-n bleu gleu meteor classifier moderation
    perplexity perplexity-score is-sql contains-sql is-xml contains-xml is-html contains-html guardrails
    context-recall context-relevance agent-rubric search-rubric conversation-relevance rouge-l rouge-s pi
    tool-call-f1 skill-used trace-error-spans trace-span-count trace-span-duration is-valid-function-call
    is-valid-openai-function-call similar:cosine similar:dot similar:euclidean trajectory:goal-success
    trajectory:tool-args-match trajectory:step-count trajectory:tool-sequence trajectory:tool-used""".split()  # noqa: SIM905
_TYPES = sorted((*_TEXT, *_ONLY_IN_ADAPTER, *_GRADED, *_OTHER_TYPES), key=len, reverse=True)
_CELL = re.compile(rf"(not-)?({'|'.join(_TYPES)})(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_CELL_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_CELL_THRESHOLDS = {"similar": 0.8, "levenshtein": 0.75, "latency": 0.75, "cost": 0.75}
_PROTOCOLS = {_TOOLS_CALL: ["openai"], "finish-reason": ["openai", "anthropic"]}
_NOT_JAVASCRIPT = re.compile(r"\(\?[a-zA-Z-]|\\[AzQpP]|\[:")  # RE2 syntax that means something else there
_EMBEDDER = "openai/text-embedding-3-large"
_SCRIPTS = (".py", ".js", ".cjs", ".mjs")
_UNKNOWN_CONTEXT = re.compile(
    r"""\bcontext\W{1,3}(?:get\W+)?(prompt|provider\w*|trace|logProbs|metadata)\b"""
)


@dataclass(frozen=True, slots=True)
class AssertionSetting:
    """What an assertion's meaning depends on, apart from itself."""

    where: str
    fields: Mapping[str, Any]
    options: Mapping[str, Any]  # the test's
    provider: ImportedProvider
    judge: str  # for a test that names no grader


def assertion_in_cell(cell: str) -> dict[str, Any]:
    """An `__expected` cell: `type(threshold):value`, a file of code, or else the exact answer."""
    if code := re.match(rf"{FILE}.*\.(py|[cm]?[jt]s)(:|$)", cell):
        return {"type": "python" if code[1] == "py" else "javascript", "value": cell}
    prefix, colon, rest = cell.partition(":")
    match = _CELL.fullmatch(f"{_CELL_ALIASES.get(prefix, prefix)}:{rest}" if colon else cell)
    if not match:
        return {"type": "equals", "value": cell}
    return {
        "type": (match[1] or "") + match[2],
        "value": (match[4] or "").strip() or None,
        "threshold": float(match[3]) if match[3] else _CELL_THRESHOLDS.get(match[2]),
    }


def scorer_of(config: Config, assertion: dict[str, Any], setting: AssertionSetting) -> dict[str, Any]:
    full_kind = str(assertion.get("type")).removesuffix(":cosine")
    kind = full_kind.removeprefix("not-")
    if assertion.get("weight") == 0:
        raise NotCarried("an assertion of weight 0 has no equivalent")
    if setting.provider.protocol not in _PROTOCOLS.get(kind, [setting.provider.protocol]):
        raise NotCarried(f"promptfoo's assertion {kind!r} does not work with this kind of provider")
    given = (setting.provider.transform, setting.options.get("transform"), assertion.get("transform"))
    transforms = [str(transform) for transform in given if transform]
    value, threshold = _value(config, kind, assertion.get("value"), setting), assertion.get("threshold")
    scorer = None
    if kind in _TEXT and not transforms and setting.provider.shape in ("text", "code"):
        scorer = _text_scorer(kind, value, setting.fields)
    elif kind in _TEXT or kind in _ONLY_IN_ADAPTER:
        pass
    elif transforms and kind not in ("latency", "cost"):
        raise NotCarried(f"the assertion {kind[:40]!r} has no equivalent after a `transform`")
    else:
        scorer = _other_scorer(config, kind, value, assertion, setting)
    if scorer is None:
        spec = {"type": full_kind, "value": value, "threshold": threshold, "config": assertion.get("config")}
        scorer = _adapted(config, kind, spec, transforms, setting)
    elif (kind != full_kind) != (kind == "is-refusal"):
        scorer["negate"] = True
    known = ["type", "value", "weight", "metric", "provider", "transform", "description"]
    known += ["threshold"] * (kind in _WITH_THRESHOLD) + ["config"] * (scorer["type"] == "python")
    config.leave_others(setting.where, assertion, known)
    if assertion.get("weight", 1) != 1:
        scorer["weight"] = assertion["weight"]
    if assertion.get("metric"):
        scorer["name"] = str(assertion["metric"])
    if problem := _problem_of(scorer):
        raise NotCarried(f"the assertion {kind!r} is not usable: {problem}")
    return scorer


def _value(config: Config, kind: str, value: Any, setting: AssertionSetting) -> Any:
    if kind in ("javascript", "python"):
        return value
    if kind == _TOOLS_CALL:
        return {tool["name"]: tool.get("parameters", {}) for tool in setting.provider.target.get("tools", ())}
    value = value if isinstance(value, dict) else config.followed(value)
    if kind.endswith("-json") and isinstance(value, str):
        try:
            return as_data(parse_yaml(value, "the schema"))
        except BadInput as error:
            raise NotCarried(str(error)) from None
    return {"min": value, "max": value} if kind == "word-count" and not isinstance(value, dict) else value


def _text_scorer(kind: str, value: Any, fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """None where only the adapter scores as promptfoo does."""
    if isinstance(value, dict) and is_template(value):  # promptfoo fills in no mapping.
        return None
    splits = kind.endswith(("-all", "-any")) and isinstance(value, str)
    names = [name for text in strings_in(value) for name in PLAIN_NAME.findall(text)]
    if splits or any(isinstance(fields.get(name, []), list | dict | None) for name in names):
        # These are filled in now: promptfoo splits the result, and prints lists in its own way.
        try:
            value = renderer(fields)(value, {name: printed(fields.get(name)) for name in names})
        except TemplateProblem:
            return None
        if is_template(value):
            return None
    scorer: dict[str, Any]
    if kind in _CONTAINS:
        scorer = {"type": "contains", "value": comma_separated(printed(value)) if splits else as_words(value)}
        scorer |= {"match": "any"} if kind.endswith("-any") else {}
        scorer |= {"ignore_case": True} if kind.startswith("i") else {}
    elif kind == "equals" and isinstance(value, dict | list):
        scorer = {"type": "json_equals", "value": value}
    elif kind == "is-json":
        scorer = {"type": "json_schema"} | ({"value": value} if value else {})
    elif kind == "word-count":
        scorer = {"type": "length", "unit": "words", **value}
    elif kind == "starts-with":
        scorer = {"type": "regex", "value": value and rf"^\Q{value}\E"}
    elif kind == "regex":
        if not isinstance(value, str) or _NOT_JAVASCRIPT.search(value):
            return None
        scorer = {"type": "regex", "value": re.sub(r"\[(?:\\.|[^]\\])*]|\\.", _with_unicode_spaces, value)}
    else:
        scorer = {"type": "equals", "value": as_words(value)}
    scorer["verbatim"] = True
    return None if _problem_of(scorer) else scorer


def _with_unicode_spaces(part: re.Match[str]) -> str:
    """An escape or a class. In JavaScript, unlike in RE2, white space includes the no-break space."""
    if part[0].startswith("["):
        return re.sub(r"\\.", lambda each: r"\s\pZ" if each[0] == r"\s" else each[0], part[0])
    return {r"\s": r"[\s\pZ]", r"\S": r"[^\s\pZ]"}.get(part[0], part[0])


def _other_scorer(
    config: Config, kind: str, value: Any, assertion: dict[str, Any], setting: AssertionSetting
) -> dict[str, Any]:
    threshold = assertion.get("threshold")
    grader = assertion.get("provider") or setting.options.get("provider")
    # A test's grader is for text, unless it names one for each purpose.
    graders = {"text": grader, "embedding": assertion.get("provider")}
    if isinstance(grader, dict) and grader.keys() & graders.keys():
        graders = grader
    if kind in _GRADED:
        scorer_type, option = _GRADED[kind]
        value = "{{ context }}" if option == "context" else as_words(value)
        value = "\n".join(value) if kind == "g-eval" and isinstance(value, list) else value
        model = _grader(config, graders.get("text"), setting.where, setting.judge)
        config.notes.add(setting.where, "judges use fairdraw's own prompts, so their scores can differ")
        return {"type": scorer_type, **({option: value} if option else {}), **model}
    if kind == "similar":
        model = _grader(config, graders.get("embedding"), setting.where, _EMBEDDER)
        threshold = 0.75 if threshold is None else threshold
        return {"type": "embedding_similarity", "value": as_words(value), "threshold": threshold, **model}
    if kind == "is-refusal":
        config.notes.add(setting.where, "fairdraw tells refusals by its own phrases, so scores can differ")
        return {"type": "no_refusal"}
    if kind == "latency" and isinstance(threshold, int | float):
        return {"type": "latency", "max_seconds": threshold / 1000}
    if kind == "cost":
        return {"type": "cost", "max_usd": threshold}
    raise NotCarried(f"the assertion {kind[:40]!r} has no equivalent")


def _grader(config: Config, given: Any, where: str, default: str) -> dict[str, Any]:
    if given is None:
        config.notes.add(where, f"no grader is named, so {default} grades")
        return {"model": default}
    if not (target := read_provider(config, given, f"{where}.provider").target):
        raise NotCarried("a grader that is code has no equivalent")
    return {key: target[key] for key in ("model", "params") if key in target}


def _adapted(
    config: Config, kind: str, spec: dict[str, Any], transforms: list[str], setting: AssertionSetting
) -> dict[str, Any]:
    sources = {f"{ADAPTER}.py": None}

    def located(code: str) -> str:
        text = code
        if code.startswith(FILE):
            path, code = config.code_file(code, _SCRIPTS)
            text = read_bytes(path).decode(errors="replace")
            # Its neighbours too, which it may import.
            sources[posixpath.join(posixpath.dirname(config.relative(path)), f"*{path.suffix}")] = None
            if path.with_name("package.json").exists():
                sources[config.relative(path.with_name("package.json"))] = None
        if unknown := _UNKNOWN_CONTEXT.search(text):
            raise NotCarried(f"code that reads `context.{unknown[1]}` has no equivalent")
        return code

    if spec["value"] is None and not kind.endswith("-json"):
        raise NotCarried(f"the assertion {kind!r} has no value")
    if not isinstance(spec["value"], dict) and not only_names_fields(spec["value"]):
        raise NotCarried(f"in the assertion {kind!r}, a template can only name variables")
    if kind in ("javascript", "python"):
        spec["value"] = located(str(spec["value"]))
    spec = {key: item for key, item in spec.items() if item is not None}
    function = config.function("assertion", spec, setting.provider.shape, list(map(located, transforms)))
    if transforms or kind in ("javascript", "regex"):
        config.notes.add(setting.where, "JavaScript is run with `node`, which must be on the PATH")
    scorer = {"type": "python", "name": spec["type"], "function": function, "verbatim": True}
    scorer |= {"sources": list(sources)} if len(sources) > 1 else {}
    has_schema = kind == _TOOLS_CALL or (kind.endswith("-json") and "value" in spec)
    needs = {
        "jsonschema-rs": has_schema,
        "pyyaml": kind == "contains-json",
        "rapidfuzz": kind == "levenshtein",
    }
    packages = " ".join(package for package, needed in needs.items() if needed)
    return scorer | {"setup": f"pip install {packages}"} if packages else scorer


def _problem_of(scorer: dict[str, Any]) -> str | None:
    try:
        scorer_for(scorer)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return None
