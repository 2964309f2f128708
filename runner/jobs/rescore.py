"""A rescore: stored outputs under the current instrument, against the scores that they had."""

from statistics import fmean

from runner.jobs import outcomes
from runner.jobs.measures import Measures
from runner.jobs.offsets import change_of, offset_between
from runner.jobs.stage import Conclusion, Need, NoResult, Stage
from runner.plan.instrument import differences, instrument_of
from runner.plan.model import BRIDGE, CANDIDATE
from runner.views.results import Disagreement, RescoreResult

_DISAGREEMENTS_SHOWN = 100


def advance(stage: Stage) -> list[Need] | Conclusion:
    plan, readings = stage.plan, stage.readings(CANDIDATE)
    stored = [row for row in plan.candidate.rows if readings[row.case].last >= 0]
    if not stored:
        raise NoResult("no stored output fits the suite's cases as they are now; run the suite instead")
    if needs := stage.needs([CANDIDATE], 0):
        return needs
    same_suite = plan.candidate.parts == plan.sides[BRIDGE].parts
    if same_suite and stage.memory.rounds == 0:
        # With nothing to score, only a call can show that a judge has moved to a new build.
        answered = (row for row in stored if readings[row.case].errored < readings[row.case].complete)
        judged = {row.panel: row for row in answered if any(each.judged for each in plan.panels[row.panel])}
        if judged:
            return [Need(CANDIDATE, row.key, row.checks, 0, 1, "probe") for row in judged.values()]
    stage.require_scores()
    return _conclude(stage, afresh=same_suite)


def _conclude(stage: Stage, *, afresh: bool) -> Conclusion:
    plan, measures, new = stage.plan, Measures(stage), stage.readings(CANDIDATE)
    bridge = plan.sides[BRIDGE]
    old_judges = {model: plan.old_builds[model] for model in bridge.judges if model in plan.old_builds}
    old_reader = stage.reader_under(old_judges)
    old = old_reader.read(bridge.rows)
    moved, disagreeing = offset_between(old, new, [row.case for row in measures.rows])
    found = outcomes.outcomes_of(
        plan, outcomes.seen(bridge.rows, old), outcomes.seen(plan.candidate.rows, new)
    )
    differing = set(disagreeing)
    for outcome in found:
        if outcome.case in differing:
            outcome.change = "improved" if (outcome.delta or 0) > 0 else "degraded"
    disagreeing.sort(key=lambda case: -abs(new[case].mean - old[case].mean))
    old_instrument = instrument_of(bridge, stage.pins | old_judges)
    old_means = [old[row.case].mean for row in measures.rows if row.case in old and old[row.case].scores]
    result = RescoreResult(
        **measures.fields(None),
        changes=outcomes.count(found),
        outputs_sha=plan.candidate.sha,
        old_mean=fmean(old_means) if old_means else None,
        old_instrument=old_instrument,
        instrument_offset=moved and moved.offset,
        instrument_change=change_of(
            differences(old_instrument.parts, measures.instrument.parts), moved, disagreeing
        ),
        disagreements=[
            Disagreement(case=case, label=plan.cases[case].label, old=old[case].mean, new=new[case].mean)
            for case in disagreeing[:_DISAGREEMENTS_SHOWN]
        ],
    )
    summary = measures.summary() | {"afresh": afresh, "pins_before": old_reader.window.judge_pins}
    return Conclusion(result, summary, outcomes.to_rows(stage.job.id, found))
