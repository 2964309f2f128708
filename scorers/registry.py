"""Scorers by their `type`."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from typing import Any, get_args

from scorers.base import Scorer
from scorers.output import brief

# Imported in turn until a type is found, so that a run starts without the scorers that it does not use.
MODULES = ("text", "judges", "python", "answers", "structured", "limits", "agents", "safety")


def _scorers() -> Iterator[tuple[str, type[Scorer]]]:
    for module in MODULES:
        for each in vars(import_module(f"scorers.{module}")).values():
            if isinstance(each, type) and issubclass(each, Scorer):
                yield from ((kind, each) for kind in get_args(each.model_fields["type"].annotation))


@cache
def _class_of(kind: str) -> type[Scorer]:
    for name, scorer in _scorers():
        if name == kind:
            return scorer
    kinds = dict(_scorers())
    near = get_close_matches(kind[:80].lower(), kinds, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"the types are {', '.join(kinds)}"
    raise ValueError(f"unknown scorer type {brief(kind)}; {hint}")


def scorer_classes() -> list[type[Scorer]]:
    return [scorer for _, scorer in _scorers()]


def scorer_for(spec: Mapping[str, Any]) -> Scorer:
    """The scorer that a suite describes. Raises ValueError, of which pydantic's ValidationError is one."""
    if not isinstance(spec, Mapping) or not isinstance(spec.get("type"), str):
        raise ValueError("a scorer is a mapping with a `type`, such as {type: contains, value: Paris}")
    scorer = _class_of(spec["type"])
    for option in scorer.internal:
        if option in spec:
            raise ValueError(f"`{option}` is not an option of the {spec['type']} scorer")
    return scorer.model_validate(dict(spec))


def check_from(identity: Mapping[str, Any]) -> Scorer:
    """The check that gave this identity. Nothing is validated or rendered again."""
    options = dict(identity)
    scorer = _class_of(options["type"])
    if (version := options.pop("version")) != scorer.version:
        raise ValueError(
            f"the job was posted with version {version} of the {options['type']} scorer, and this fairdraw "
            f"has version {scorer.version}. Run one release on the service and its workers, and run it again"
        )
    return scorer.unvalidated(options)
