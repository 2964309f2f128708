"""promptfoo's assertions as scorers."""

import re
from typing import Any

from pydantic import ValidationError

from runner.importers.promptfoo_config import Config, NotCarried
from runner.suites.yamlfile import as_data, as_words
from scorers.registry import scorer_for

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
