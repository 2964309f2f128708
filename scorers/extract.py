"""The part of an output's text that a scorer sees, and the JSON in it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Final, Literal

import orjson
from pydantic import AfterValidator, Field

from scorers.options import as_text, filled_text, is_template
from scorers.unicode import composed

MAX_DEPTH = 64
NOT_JSON: Final = object()


def parsed(text: str, verbatim: bool) -> Any:
    """The JSON value that is the whole text or, unless verbatim, its first code block, or else NOT_JSON."""
    value = _loaded(text)
    if value is NOT_JSON and not verbatim:
        block = text.partition("```")[2].partition("\n")[2].partition("\n```")[0]
        value = _loaded(block.rstrip().removesuffix("```"))
    return composed(value) if "\\u" in text and not verbatim else value


def _loaded(text: str) -> Any:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return NOT_JSON
    could_be_deep = text.count("[") + text.count("{") > MAX_DEPTH
    return NOT_JSON if could_be_deep and deeper_than(MAX_DEPTH, value) else value


def deeper_than(depth: int, value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(depth):
        members = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [member for member in members if isinstance(member, dict | list)]
    return bool(level)


def same(left: Any, right: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, but unlike in Python it is not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and left == right


@lru_cache(maxsize=256)
def path_steps(path: str) -> list[str | int | None]:
    """A path's names and indexes, with None for `[*]`.

    The library only parses. It takes seconds to follow a path through a large output, and its filters
    and `..`, which are refused here, can take quadratic time.
    """
    import jsonpath  # only suites that use it wait
    from jsonpath import segments, selectors

    unusable = ValueError("is not a JSON path of names, indexes and [*], such as $.items[0].id")
    try:
        query = jsonpath.compile(path, strict=True)
    except jsonpath.JSONPathError:
        raise unusable from None
    if not isinstance(query, jsonpath.JSONPath):
        raise unusable
    steps: list[str | int | None] = []
    for segment in query.segments:
        match segment.selectors if isinstance(segment, segments.JSONPathChildSegment) else None:
            case [selectors.NameSelector(name=step) | selectors.IndexSelector(index=step)]:
                steps.append(step)
            case [selectors.WildcardSelector()]:
                steps.append(None)
            case _:
                raise unusable
    return steps


def _children(value: Any, step: str | int | None) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values() if step is None else [value[step]] if step in value else ()
    if not isinstance(value, list) or isinstance(step, str):
        return ()
    return value if step is None else [value[step]] if -len(value) <= step < len(value) else ()


@lru_cache(maxsize=1024)
def compiled(pattern: str, ignore_case: bool = False) -> Any:
    """A user's regular expression. RE2 runs it, so a search takes time linear in the text."""
    import re2  # only suites that use it wait

    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = not ignore_case
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            f"is not a regular expression in RE2 syntax (no look-around or back-references): {cause}"
        ) from None


def regex(value: Any) -> str:
    text = filled_text(value)
    compiled(text)
    return text


def captured(match: Any) -> Any:
    """The first group that took part in a match, or else the whole match."""
    return next((group for group in match.groups() if group is not None), match.group())


def _usable(extract: dict[str, str]) -> dict[str, str]:
    if is_template(extract):
        raise ValueError("cannot be a template")
    if "regex" in extract:
        regex(extract["regex"])
    else:
        path_steps(extract["json_path"])
    return extract


Extract = Annotated[
    dict[Literal["regex", "json_path"], str], Field(min_length=1, max_length=1), AfterValidator(_usable)
]


def extracted(extract: Mapping[Any, str], text: str, verbatim: bool) -> str | None:
    if "regex" in extract:
        match = compiled(extract["regex"]).search(text)
        return captured(match) if match else None
    document = parsed(text, verbatim)
    if document is NOT_JSON:
        return None
    try:
        return as_text(value_at(extract["json_path"], document))
    except LookupError:
        return None


def value_at(path: str, document: Any) -> Any:
    """A list, if the path has a wildcard. Raises LookupError where nothing is found."""
    found, steps = [document], path_steps(path)
    for step in steps:
        found = [child for value in found for child in _children(value, step)]
    if not found:
        raise LookupError(path)
    return found if None in steps else found[0]
