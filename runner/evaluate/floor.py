"""A noise floor: fresh draws of an unchanged commit, and where their spread comes from."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import sqrt

import numpy as np

from runner.evaluate import outcomes
from runner.evaluate.measures import DRIFT_Z, Measures, drift_alerts, overdue_alerts
from runner.evaluate.sensitivity import sensitivity
from runner.evaluate.state import Conclusion, Need, State, StoredFloor
from runner.plan import keys
from runner.plan.model import CANDIDATE, Row
from runner.stats.distributions import ROUNDING, Floats
from runner.stats.floor import NoiseFloor, noise_floor
from runner.views.results import Alert, Bin, FloorResult, UnstableCase

_UNSTABLE_SHOWN = 100
_JUMP = 2.0  # times the expected sd
_UNCONFIRMED = (
    "Verdicts use neither this measurement nor its outputs. If the change is real, "
    "`fairdraw noise-floor` or the next scheduled one will confirm it."
)
_CONFIRMED = "The measurement before it jumped too, so verdicts now use this one."


def advance(state: State) -> list[Need] | Conclusion:
    if not state.has_asked("again", CANDIDATE) and (rows := second_opinions(state)):
        return [Need(CANDIDATE, row.key, row.checks, 0, state.plan.repeats, "again") for row in rows]
    return _conclude(state)


def repeat_by_repeat(needs: Iterable[Need]) -> list[Need]:
    """Whole repeats, one after another, so that what moves a provider over time shows between them."""
    waves = []
    for need in needs:
        wants = range(max(need.want - need.size, 0) + 1, need.want + 1)
        waves += [need._replace(want=want, size=1, wave=want) for want in wants] or [need]
    return waves


def second_opinions(state: State) -> list[Row]:
    """The unstable cases, with checks that have the judges score the same outputs a second time."""
    plan, found = state.plan, []
    for index in np.flatnonzero(state.counted & (state.candidate.tally.m2 > ROUNDING)).tolist():
        if plan.is_judged(row := plan.candidate.rows[index]):
            pairs = zip(row.checks, plan.scorer_sets[row.scorers], strict=True)
            checks = [keys.second_opinion(check) if scorer.judged else check for check, scorer in pairs]
            found.append(row._replace(checks=tuple(checks)))
    return found


def _judge_variance(state: State) -> Floats:
    """For each case, the variance between scores of one and the same output."""
    tally = state.candidate.tally
    variance = np.zeros(len(tally))
    for index, groups in state.outputs.scores_by_output.items():
        if len(groups) == 1 and not tally.errored[index]:
            variance[index] = tally.variance[index]  # the output never changed, so all of it is the judge's
        else:
            freedom = sum(len(scores) - 1 for scores in groups)
            squares = sum(np.var(scores) * len(scores) for scores in groups)
            variance[index] = squares / freedom if freedom else np.nan
    return variance


def _conclude(state: State) -> Conclusion:
    measures = Measures(state)
    fitting = [each for each in state.history.floors if not each.stale]
    confirmed = [each for each in fitting if not each.summary.unconfirmed]
    found = noise_floor(
        state.candidate.table(state.plan.repeats)[measures.gated],
        _judge_variance(state)[measures.gated],
        [mean for each in confirmed for mean in each.summary.repeat_means],
    )
    jump = _jump(found, confirmed[0] if confirmed else None)
    unconfirmed = bool(jump) and not (fitting and fitting[0].summary.unconfirmed)
    detects = sensitivity(state.history.edits, (found.floor, len(measures.cases)), measures.gate_size)
    assert detects
    measured = measures.measured(found.floor, detects.notes)
    bins = zip(pairwise(found.histogram.edges), found.histogram.counts, strict=True)
    result = FloorResult(
        **dict(measured),
        sd=found.sd,
        histogram=[Bin(low=low, high=high, count=count) for (low, high), count in bins],
        detectable_drop=detects.detectable_drop,
        detectable_drop_by_repeats=detects.by_repeats,
        cases_for_tolerance=detects.cases_for_tolerance,
        unstable=_unstable(measures, found),
        unstable_cases=int(np.count_nonzero(found.case_variances)),
        judge_share=found.judge_share or 0.0,
        reference=measures.reference(found.floor),
        alerts=[],
    )
    if jump:
        result.alerts = [Alert(kind="drift", message=f"{jump} {_UNCONFIRMED if unconfirmed else _CONFIRMED}")]
    result.alerts += _alerts(state, result)
    summary = measures.summary(measured, result.reference)
    summary.afresh, summary.unconfirmed = True, unconfirmed
    summary.floor, summary.repeat_means, summary.cases = found.floor, found.repeat_means, result.cases
    summary.draw_cost, summary.judge_share = state.candidate.draw_cost, result.judge_share
    return Conclusion(
        result, summary, outcomes.ranked(outcomes.outcomes_of(state.plan, None, state.candidate))
    )


def _jump(found: NoiseFloor, last: StoredFloor | None) -> str | None:
    """How the floor differs from the last confirmed one, or with none, from what its own cases explain."""
    if last:
        # A spoiled floor's own spread would hide its jump, so the earlier floor's stands for both.
        stderr = last.floor.sd * sqrt(1 / last.floor.repeats + 1 / found.floor.repeats)
        if abs(found.mean - last.mean) > DRIFT_Z * stderr:
            return f"The mean moved from {last.mean:.3f} to {found.mean:.3f} with no change to the suite."
    expected = last.floor.sd if last else found.formula_sd
    if found.sd > _JUMP * expected:
        return f"A single run's score varies by {found.sd:.3f}, where about {expected:.3f} was expected."
    return None


def _unstable(measures: Measures, found: NoiseFloor) -> list[UnstableCase]:
    worst = np.argsort(-found.case_variances, kind="stable")[:_UNSTABLE_SHOWN]
    return [
        UnstableCase(
            case=measures.cases[index],
            label=measures.plan.cases[measures.cases[index]].label,
            mean=found.case_means[index],
            share=found.variance_shares[index],
            cause="judge" if found.judge_is_cause[index] else "target",
        )
        for index in worst
        if found.case_variances[index] > 0
    ]


def _alerts(state: State, result: FloorResult) -> Iterator[Alert]:
    yield from drift_alerts(result.reference)
    last_floor = max((floor.finished_at for floor in state.history.floors), default=0)
    for model in result.builds:
        build = state.builds[model]
        if build.previous and build.since >= last_floor:
            yield Alert(kind="new_build", message=f"{model} is now {build.name}; it was {build.previous}.")
    yield from overdue_alerts(result.quarantine)
