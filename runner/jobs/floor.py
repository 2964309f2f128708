"""A noise floor: fresh draws of an unchanged commit, and where their spread comes from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from math import sqrt

import numpy as np

from runner.jobs import history, outcomes
from runner.jobs.measures import Measures
from runner.jobs.readings import Reading, cost_of_a_draw, moments
from runner.jobs.sensitivity import recent_edits, sensitivity
from runner.jobs.stage import Conclusion, Need, Stage
from runner.ledger import draws
from runner.ledger.database import chunks
from runner.plan import keys
from runner.plan.model import CANDIDATE, REFERENCE, Row
from runner.stats.distributions import ROUNDING, Floats
from runner.stats.floor import NoiseFloor, noise_floor
from runner.views.results import Alert, Bin, FloorResult, UnstableCase

_UNSTABLE_SHOWN = 100
_DRIFT_Z = 3.0  # an alert a day would be ignored, so this is stricter than an interval
_JUMP = 2.0  # times the expected sd
_UNCONFIRMED = (
    "The gate uses neither this floor nor its outputs. If the change is real, "
    "`fairdraw noise-floor` or the next scheduled floor will confirm it."
)


def advance(stage: Stage) -> list[Need] | Conclusion:
    if needs := stage.needs([CANDIDATE, REFERENCE], stage.plan.repeats):
        return [wave for need in needs for wave in _repeat_by_repeat(need)]
    stage.require_scores()
    measures = Measures(stage)
    again = _judged_again(stage, measures)
    if again and stage.first_time("judge again"):
        return [Need(CANDIDATE, row.key, row.checks, 0, stage.plan.repeats) for row in again]
    return _conclude(stage, measures, again)


def _repeat_by_repeat(need: Need) -> list[Need]:
    """Whole repeats, one after another, so that what moves a provider over time shows between them."""
    wants = range(max(need.want - need.size, 0) + 1, need.want + 1)
    return [need._replace(want=want, size=1, wave=want) for want in wants] or [need]


def _judged_again(stage: Stage, measures: Measures) -> list[Row]:
    """The unstable cases, with checks that have the judges score the same outputs a second time."""
    found = []
    for row, reading in zip(measures.rows, measures.readings, strict=True):
        judged = [member.judged for member in stage.plan.panels[row.panel]]
        if reading.m2 > ROUNDING and any(judged):
            checks = [
                keys.second_opinion(check) if again else check
                for check, again in zip(row.checks, judged, strict=True)
            ]
            found.append(row._replace(checks=tuple(checks)))
    return found


def _judge_variance(stage: Stage, measures: Measures, again: Sequence[Row]) -> Floats:
    """For each case, the variance between scores of one and the same output."""
    first, second = stage.readings(CANDIDATE), stage.reader.read(again)
    found = {}
    for part in chunks(again, 100):
        outputs = draws.outputs(
            stage.tx, {(row.key, slot) for row in part for slot in first[row.case].scores}
        )
        for row in part:
            by_output = defaultdict(list)
            for slot, score in [*first[row.case].scores.items(), *second[row.case].scores.items()]:
                if output := outputs.get((row.key, slot)):
                    by_output[repr([output.get(name) for name in ("text", "context", "tool_calls")])].append(
                        score
                    )
            found[row.case] = _within(list(by_output.values()), first[row.case])
    return np.array([found.get(row.case, 0.0) for row in measures.rows])


def _within(groups: list[list[float]], reading: Reading) -> float:
    if len(groups) == 1 and not reading.errored:
        return reading.m2 / (len(reading.scores) - 1)  # the output never changed, so all of it is the judge's
    freedom = sum(len(scores) - 1 for scores in groups)
    return sum(moments(scores)[1] for scores in groups) / freedom if freedom else np.nan


def _scores(stage: Stage, measures: Measures) -> Floats:
    scores = np.full((len(measures.rows), stage.plan.repeats), np.nan)
    for line, reading in zip(scores, measures.readings, strict=True):
        values = list(reading.scores.values())[-stage.plan.repeats :]
        line[: len(values)] = values
    return scores


def _conclude(stage: Stage, measures: Measures, again: Sequence[Row]) -> Conclusion:
    job, summary = stage.job, measures.summary()
    earlier = history.floors(stage.tx, job.repo, job.suite, [summary["configuration"]], stage.pins)
    fitting = [each for each in earlier if not each.stale]
    confirmed = [each for each in fitting if not each.unconfirmed]
    earlier_means = [mean for each in confirmed for mean in each.summary["repeat_means"]]
    found = noise_floor(_scores(stage, measures), _judge_variance(stage, measures, again), earlier_means)
    jump = _jump(found, confirmed[0] if confirmed else None)
    unconfirmed = bool(jump) and not (fitting and fitting[0].unconfirmed)
    detects = sensitivity(
        recent_edits(stage.tx, job.repo, job.suite), (found.floor, len(measures.rows)), **summary["gate"]
    )
    assert detects
    reference = None
    if REFERENCE in stage.plan.sides:
        reference = history.with_last_figures(
            stage, measures.comparison(REFERENCE, measures.pair(REFERENCE), found.floor)
        )
    bins = zip(pairwise(found.histogram.edges), found.histogram.counts, strict=True)
    result = FloorResult(
        **measures.fields(found.floor, detects.notes),
        sd=found.sd,
        histogram=[Bin(low=low, high=high, count=count) for (low, high), count in bins],
        detectable_drop=detects.detectable_drop,
        detectable_drop_by_repeats=detects.by_repeats,
        cases_for_tolerance=detects.cases_for_tolerance,
        unstable=_unstable(stage, measures, found),
        unstable_cases=int(np.count_nonzero(found.case_variances)),
        judge_share=found.judge_share or 0.0,
        reference=reference,
        alerts=[],
    )
    if jump:
        effect = (
            _UNCONFIRMED if unconfirmed else "The floor before it jumped too, so the gate now uses this one."
        )
        result.alerts.append(Alert(kind="drift", message=f"{jump} {effect}"))
    result.alerts += _alerts(stage, result, earlier)
    summary |= {
        "afresh": True,
        "unconfirmed": unconfirmed,
        "floor": asdict(found.floor),
        "repeat_means": found.repeat_means,
        "stderr": result.stderr,
        "cases": result.cases,
        "draw_cost": cost_of_a_draw(measures.readings),
        "judge_share": result.judge_share,
        "reference": reference and reference.model_dump(include={"sha", "mean", "delta", "problem"}),
    }
    seen = outcomes.seen(stage.plan.candidate.rows, stage.readings(CANDIDATE))
    return Conclusion(result, summary, outcomes.to_rows(job.id, outcomes.outcomes_of(stage.plan, {}, seen)))


def _jump(found: NoiseFloor, last: history.StoredFloor | None) -> str | None:
    """How the floor differs from the last confirmed one, or with none, from what its own cases explain."""
    if last:
        # A spoiled floor's own spread would hide its jump, so the earlier floor's stands for both.
        stderr = last.floor.sd * sqrt(1 / last.floor.repeats + 1 / found.floor.repeats)
        if abs(found.mean - last.mean) > _DRIFT_Z * stderr:
            return f"The mean moved from {last.mean:.3f} to {found.mean:.3f} with no change to the suite."
    expected = last.floor.sd if last else found.formula_sd
    if found.sd > _JUMP * expected:
        return f"A single run's sd is {found.sd:.3f}, where about {expected:.3f} was expected."
    return None


def _unstable(stage: Stage, measures: Measures, found: NoiseFloor) -> list[UnstableCase]:
    worst = np.argsort(-found.case_variances, kind="stable")[:_UNSTABLE_SHOWN]
    return [
        UnstableCase(
            case=measures.rows[index].case,
            label=stage.plan.cases[measures.rows[index].case].label,
            mean=found.case_means[index],
            share=found.variance_shares[index],
            cause="judge" if found.judge_is_cause[index] else "target",
        )
        for index in worst
        if found.case_variances[index] > 0
    ]


def _alerts(stage: Stage, result: FloorResult, earlier: Sequence[history.StoredFloor]) -> list[Alert]:
    alerts = []
    reference, last = result.reference, max(earlier, key=lambda floor: floor.finished_at, default=None)
    if reference and reference.delta and reference.stderr and -reference.delta > _DRIFT_Z * reference.stderr:
        alerts.append(Alert(kind="drift", message=f"The mean is {-reference.delta:.3f} below the reference."))
    for model in result.builds:
        build = stage.builds[model]
        if build.previous and build.since >= (last.finished_at if last else 0):
            alerts.append(
                Alert(kind="new_build", message=f"{model} is now {build.name}; it was {build.previous}.")
            )
    if overdue := [entry.case for entry in result.quarantine if entry.overdue]:
        message = f"Quarantine reviews are overdue ({len(overdue):,}): {', '.join(overdue[:20])}."
        alerts.append(Alert(kind="overdue_quarantine", message=message))
    return alerts
