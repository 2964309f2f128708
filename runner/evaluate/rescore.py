"""A rescore: stored outputs under the current instrument, against the scores that they had."""

import numpy as np

from runner.evaluate import outcomes
from runner.evaluate.measures import Measures, instrument_change
from runner.evaluate.state import Conclusion, Need, NoResult, State
from runner.plan.keys import differences, instrument_of
from runner.plan.model import CANDIDATE, OLD_ON_BASELINE
from runner.views.results import Disagreement, RescoreResult

_DISAGREEMENTS_SHOWN = 100


def advance(state: State) -> list[Need] | Conclusion:
    plan, scores = state.plan, state.candidate
    if scores.last.max() < 0:
        raise NoResult("no stored output fits the suite's cases as they are now; run the suite instead")
    same_suite = plan.candidate.parts == plan.sides[OLD_ON_BASELINE].parts
    if same_suite and state.run.rounds == 0:
        # With nothing to score, only a call can show that a judge has moved to a new build.
        answered = (plan.candidate.rows[index] for index in np.unique(scores.case[~scores.errored]).tolist())
        judged = {row.scorers: row for row in answered if plan.is_judged(row)}
        if judged:
            return [Need(CANDIDATE, row.key, row.checks, 0, 1, "probe") for row in judged.values()]
    return _conclude(state, afresh=same_suite)


def _conclude(state: State, *, afresh: bool) -> Conclusion:
    plan, measures, new, old = state.plan, Measures(state), state.candidate, state.old_scores
    assert old
    moved, disagreeing = measures.offset(new, old)
    found = outcomes.outcomes_of(plan, old, new)
    differing = {plan.candidate.rows[index].case for index in disagreeing}
    disagreements = []
    for each in found:
        if each.case in differing and each.before and each.after:
            each.change = "improved" if each.after.mean > each.before.mean else "degraded"
            disagreements.append(each)
    disagreements.sort(key=lambda each: -abs(each.delta or 0))
    old_pins = state.pins | dict(state.history.old_judges)
    old_instrument = instrument_of(plan.sides[OLD_ON_BASELINE], old_pins)
    old_means = old.tally.mean[measures.gated & (old.tally.n > 0)]
    measured = measures.measured(None)
    result = RescoreResult(
        **dict(measured),
        changes=outcomes.count(found),
        outputs_sha=plan.candidate.sha,
        old_mean=float(old_means.mean()) if len(old_means) else None,
        old_instrument=old_instrument,
        instrument_offset=moved and moved.offset,
        instrument_change=instrument_change(
            differences(old_instrument.parts, measures.instrument.parts), moved, disagreeing
        ),
        disagreements=[
            Disagreement(case=each.case, label=each.label, old=each.before.mean, new=each.after.mean)
            for each in disagreements[:_DISAGREEMENTS_SHOWN]
            if each.before and each.after
        ],
    )
    summary = measures.summary(measured)
    summary.afresh, summary.pins_before = afresh, old_pins
    return Conclusion(result, summary, outcomes.ranked(found))
