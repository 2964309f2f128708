"""The keys of draws, scores, instruments and verdicts. Stored work hangs on them: never change them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import orjson

from runner.ledger.blobs import key_of
from runner.plan.model import OLD_ON_CANDIDATE, Plan, Side
from runner.suites.suite import Case
from runner.views.results import Instrument
from scorers.base import Scorer
from scorers.output import Output
from workers.targets.base import SimulatedUser

# A model writes a schema's properties in the order given, so here order is part of the request.
_ORDERED = ("schema", "tools")
_AGAIN = "-again"
_READABLE = 40


def draw_key(
    repo: str, epoch: int, case: str, request: Mapping[str, Any], code: tuple[object, ...] | None
) -> str:
    """`code` is the snapshot of the sources, the folder that they run in, and any changed `pass_env`."""
    ordered = [orjson.dumps(request[part]).decode() for part in _ORDERED if part in request]
    return key_of("draw", repo, epoch, case, request, code, ordered)


def labelled_key(repo: str, number: int, output: Output) -> str:
    beside = [output.context, output.tool_calls] if output.context or output.tool_calls else []
    return key_of("labelled", repo, number, output.text, *beside, *output.conversation)


def check_key(identity: Mapping[str, Any], *environment: int) -> str:
    return key_of("check", identity, *environment)


def second_opinion(check: str) -> str:
    """The key for judging the same output again."""
    return check + _AGAIN


def first_opinion(check: str) -> str:
    return check.removesuffix(_AGAIN)


def verdict_key(
    plan: Plan,
    sides: Sequence[Side],
    builds: Mapping[str, str | None],
    pins: Mapping[str, str],
    gap: str | None,
) -> str:
    """`builds` are the targets', and `pins` hold the judges'. The commit and the repeats are left out."""
    critical = sorted(case for case, info in plan.cases.items() if info.severity == "critical")
    rules = {
        key.name: {name: limit for name, limit in asdict(limits).items() if limit is not None}
        for key, limits in plan.rules
    }
    ruled = {key.tag for key, _ in plan.rules}
    tagged = sorted((case, tag) for case, info in plan.cases.items() for tag in info.tags if tag in ruled)
    return key_of(
        "verdict",
        [plan.gated_keys(side) for side in sides],
        builds,
        instrument_of(plan.candidate, pins).id,
        (plan.threshold, plan.tolerance, plan.max_repeats, critical, plan.exempt),
        plan.baseline_parts if OLD_ON_CANDIDATE in plan.sides else None,
        *([gap] if gap else []),
        *([rules, tagged] if rules else []),
    )


def variant(key: str, name: object) -> str:
    return key_of(key, name)


def parts_of(
    scorers: Sequence[Scorer], cases: Iterable[Case], user: SimulatedUser | None = None
) -> dict[str, str]:
    """The instrument, which is all that turns outputs into a number, as named parts that can be compared."""
    content = {case.id: (case.fields, [_weighed(scorer) for scorer in case.scorers]) for case in cases}
    parts = {"cases": f"{len(content)} ({key_of(content)[:12]})"}
    if user:
        parts["simulated user"] = f"{user.model} ({key_of(user.model_dump(exclude_defaults=True))[:12]})"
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
