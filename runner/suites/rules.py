"""Whether each of the gate's rules makes sense, and fits its suite."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from runner.suites.documents import as_data, as_words
from runner.suites.places import Place
from runner.suites.suite import BY_CLASS, LIMITS, Case, GateRule
from runner.suites.templates import renderer
from scorers.base import Scorer

MOST_CLASSES = 200
_PERCENTAGE = 5  # nobody allows six times the cost, so this was meant as 5%
_CLASSIFIERS = ("equals", "contains", "choice")


def gate_data(gate: Any) -> Any:
    """The gate as plain data, in which a name such as the tag `2024` stays text."""
    data = as_data(gate)
    if isinstance(data, dict) and isinstance(data.get("rules"), list):
        for rule, typed in zip(data["rules"], gate["rules"], strict=True):
            if isinstance(rule, dict):
                rule |= {key: as_words(typed[key]) for key in rule.keys() & {"scorer", "tag", "class"}}
    return data


def class_name(text: str) -> str:
    """Two spellings of a class are one."""
    return text.strip().casefold()


def check_rules(place: Place, rules: Sequence[GateRule], shared: list[Scorer], cases: list[Case]) -> None:
    """`cases` are those outside quarantine."""
    given = set()
    for number, rule in enumerate(rules):
        here = place[number]
        _check_keys(here, rule)
        _check_names(here, rule, shared, cases)
        for limit in rule.limits:
            if (rule.key, limit) in given:
                raise here[limit].problem(f"an earlier rule sets this for {rule.key.name}; keep one of them")
            given.add((rule.key, limit))


def _check_keys(place: Place, rule: GateRule) -> None:
    allowed, by_class = LIMITS[rule.metric], rule.metric in BY_CLASS
    is_score = "min" in allowed
    if rule.metric == "mean" and not (rule.scorer or rule.tag):
        raise place.problem(
            "name a `scorer`, a `tag` or a `metric`. For the whole suite's score, "
            "set `threshold` or `tolerance` under `gate`"
        )
    if not rule.limits:
        raise place.problem(f"the rule sets no limit. Add {_either(allowed)}")
    for name, value in rule.limits.items():
        if name not in allowed:
            raise place[name].problem(f"a rule on {rule.key.name} takes {_either(allowed)}")
        if is_score and value != "auto" and value > 1:
            raise place[name].problem("scores run from 0 to 1, so 90% is written 0.9")
    if (rule.max_increase or 0) >= _PERCENTAGE:
        raise place["max_increase"].problem("is a share of the baseline's value, so 25% is written 0.25")
    if rule.min is not None and rule.max is not None and rule.min > rule.max:
        raise place["min"].problem("is above `max`, so no commit could pass")
    if by_class and not (rule.scorer and rule.label):
        raise place.problem(f"{rule.metric} needs a `class`, and the `scorer` that checks the class")
    if rule.label and not by_class:
        raise place["class"].problem(f"needs a `metric` of {_either(BY_CLASS)}")
    if rule.scorer and "max_increase" in allowed:
        raise place["scorer"].problem(f"{rule.metric} is the target's, and belongs to no scorer")


def _check_names(place: Place, rule: GateRule, shared: list[Scorer], cases: list[Case]) -> None:
    outside = "outside quarantine"
    if rule.tag:
        _require(place["tag"], rule.tag, {tag for case in cases for tag in case.tags}, f"no case {outside}")
        cases = [case for case in cases if rule.tag in case.tags]
    if not rule.scorer:
        return
    whose = f"no case {'with this tag' if rule.tag else outside}"
    names = {each.name or "" for each in (*shared, *(own for case in cases for own in case.scorers))}
    _require(place["scorer"], rule.scorer, names, whose)
    if rule.label:
        scored = [
            (case, each) for case in cases for each in (*shared, *case.scorers) if each.name == rule.scorer
        ]
        _require(place["class"], class_name(rule.label), _classes(place["scorer"], scored), whose)


def _classes(place: Place, scored: Iterable[tuple[Case, Scorer]]) -> set[str]:
    found = set()
    for case, scorer in scored:
        if scorer.type not in _CLASSIFIERS or scorer.negate:
            raise place.problem(f"classes need a scorer of type {_either(_CLASSIFIERS)}, without `negate`")
        with Place(None, case.where).checking():
            value = vars(scorer.bind(renderer(case.fields), case.fields))["value"]
        if not isinstance(value, str):
            raise place.problem(f"its `value` must be one class, but is a list for the case in {case.where}")
        found.add(class_name(value))
    if len(found) > MOST_CLASSES:
        raise place.problem(f"its `value` gives {len(found):,} classes, over the limit of {MOST_CLASSES}")
    return found


def _require(place: Place, name: str, known: Collection[str], whose: str) -> None:
    if name not in known:
        near = get_close_matches(name, known, n=1)
        some = ", ".join(sorted(known)[:10]) + (", …" if len(known) > 10 else "")
        hint = f"Did you mean {near[0]!r}?" if near else f"There are: {some}" if known else "There are none"
        raise place.problem(f"{whose} has the {place.field.rpartition('.')[2]} {name!r}. {hint}")


def _either(names: Sequence[str]) -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} or {last}" if first else last
