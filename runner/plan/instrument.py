"""The instrument: all that turns outputs into a number, as named parts that can be compared."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from runner.ledger.blobs import key_of
from runner.plan.model import Side
from runner.suites.suite import Case
from runner.views.results import Instrument
from scorers.base import Scorer

_READABLE = 40


def parts_of(scorers: Sequence[Scorer], cases: Iterable[Case]) -> dict[str, str]:
    content = {case.id: (case.fields, [_weighed(scorer) for scorer in case.scorers]) for case in cases}
    parts = {"cases": f"{len(content)} ({key_of(content)[:12]})"}
    for scorer in scorers:
        parts |= {
            f"scorer {scorer.name}: {option}": _short(value) for option, value in _weighed(scorer).items()
        }
    return parts


def instrument_of(side: Side, pins: Mapping[str, str]) -> Instrument:
    parts = side.parts | {f"judge build of {model}": pins[model] for model in side.judges if model in pins}
    return Instrument(id=key_of(parts)[:16], parts=parts)


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """The parts that differ. A scorer that only one side has is named once."""
    named = []
    for part in sorted(old.keys() | new.keys()):
        if old.get(part) != new.get(part):
            scorer = part.rpartition(": ")[0]
            lone = scorer and (f"{scorer}: type" in old) != (f"{scorer}: type" in new)
            named.append(scorer if lone else part)
    return list(dict.fromkeys(named))


def configuration_of(side: Side, epoch: int) -> str:
    """What a noise floor was measured on. Source files are left out, or every merge would outdate it."""
    return key_of(side.target, side.parts, epoch)


def _weighed(scorer: Scorer) -> dict[str, Any]:
    # A release that mends a scorer re-scores both sides alike. Were that a new instrument, an upgrade would
    # reopen every final verdict and outdate every noise floor. Stored instruments all name version 1.
    return scorer.identity() | {"version": 1, "weight": scorer.weight}


def _short(value: Any) -> str:
    plain = isinstance(value, str | int | float) and len(str(value)) <= _READABLE and str(value).isprintable()
    return str(value) if plain else f"({key_of(value)[:12]})"
