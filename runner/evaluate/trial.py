"""A trial: each variant's figures beside the first's, and the cases worth reading."""

import numpy as np

from runner.evaluate import outcomes
from runner.evaluate.metrics import metrics_of
from runner.evaluate.scores import COST
from runner.evaluate.state import Conclusion, State
from runner.plan.keys import instrument_of
from runner.plan.model import CANDIDATE, Role
from runner.stats.distributions import ROUNDING, Ints
from runner.stats.estimate import estimate
from runner.stats.variants import difference, luck_of_best
from runner.views.results import TrialResult, Variant
from runner.views.stored import Summary

_OUTPUTS_SHOWN = 200


def advance(state: State) -> Conclusion:
    plan, sides = state.plan, [state.scores[role] for role in state.plan.variants]
    variants = [_variant(state, role) for role in plan.variants]
    several = len(sides) > 1
    worth_reading = _disagreements(state) if several else _lowest(state)
    shown = worth_reading[: _OUTPUTS_SHOWN // len(sides)].tolist()
    figures = [outcomes.figures_of(side) for side in sides]
    cases = [plan.candidate.rows[index].case for index in shown]
    result = TrialResult(
        variants=variants,
        cases=len(plan.cases),
        repeats=plan.repeats,
        disagreements=len(worth_reading) if several else 0,
        luck_of_best=luck_of_best(list({tuple(side.rows): side.tally for side in sides}.values())),
        instrument=instrument_of(plan.candidate, state.pins),
        notes=[*plan.notes, *_twins(state), *_uneven_load(state)],
    )
    called = {model for side in sides for model in side.models}
    summary = Summary(
        builds=state.builds_of(called | set(plan.candidate.judges)),
        afresh=any(each.unscored_draws for each in variants),  # so that a broken scorer is tried again
        pins=state.pins,
        window=plan.window,
        scorer_sets=list(map(list, plan.scorer_sets)),
        shown={case: [its[case] for its in figures] for case in cases},
    )
    listed = [] if several else outcomes.ranked(outcomes.outcomes_of(plan, None, state.candidate))
    return Conclusion(result, summary, listed)


def _variant(state: State, role: Role) -> Variant:
    plan, scores, first = state.plan, state.scores[role], state.candidate
    tally, scored = scores.tally, scores.tally.n > 0
    variant = Variant(
        name=plan.variants[role],
        errored_draws=int(tally.errored.sum()),
        unscored_draws=int(scores.unscored.sum()),
        cut_off_draws=state.outputs.cut_off[role],
    )
    if not scored.any():
        return variant
    whole = estimate(tally.take(scored))
    variant.mean, variant.interval = whole.mean, whole.wide_interval
    variant.metrics = metrics_of(plan, state.counted, scores, None if role == CANDIDATE else first)
    if variant.value_of("cost") is not None:
        variant.cost_usd = float(np.nansum(scores.used(COST)))
    shared = scores.shared_with(first)
    if role != CANDIDATE and (found := difference(tally, first.tally, shared, len(plan.variants) - 1)):
        variant.delta, (low, high) = found
        variant.delta_interval = low, high
        variant.difference = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return variant


def _lowest(state: State) -> Ints:
    """As many cases as can be shown, in the suite's order."""
    most = max(1, _OUTPUTS_SHOWN // state.plan.repeats)
    return np.sort(np.argsort(state.candidate.tally.mean, kind="stable")[:most])


def _disagreements(state: State) -> Ints:
    """The cases on which the variants' means differ, most first."""
    sides = [state.scores[role].tally for role in state.plan.variants]
    spread = np.ma.masked_array([each.mean for each in sides], [each.n == 0 for each in sides]).std(axis=0)
    spread = spread.filled(0)
    return np.argsort(-spread, kind="stable")[: (spread > ROUNDING).sum()]


def _twins(state: State) -> list[str]:
    first: dict[object, str] = {}
    return [
        f"{name} makes the same requests as {earlier}, so they share their outputs."
        for role, name in state.plan.variants.items()
        if (earlier := first.setdefault(tuple(state.scores[role].rows), name)) != name
    ]


def _uneven_load(state: State) -> list[str]:
    made_by = {frozenset(state.scores[role].job) for role in state.plan.variants}
    note = "Some outputs come from earlier trials, which met another load, so latencies compare only roughly."
    return [note] if len(made_by) > 1 else []
