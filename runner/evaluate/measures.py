"""The figures that results of every kind share."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from runner.evaluate.metrics import Metrics, Tallied
from runner.evaluate.scores import Scores
from runner.evaluate.state import NoResult, State
from runner.plan.keys import configuration_of, instrument_of
from runner.plan.model import CANDIDATE, REFERENCE, Role
from runner.stats.distributions import Z95
from runner.stats.estimate import Difference, Offset, compare, estimate, offset
from runner.stats.sequential import DEFAULT_REPEATS
from runner.stats.tally import Floor
from runner.views.base import MetricKey
from runner.views.results import Alert, Comparison, InstrumentChange, Measured, Quarantined
from runner.views.stored import GateSize, ReferenceFigures, Summary

DRIFT_Z = 3.0  # an alert a day would be ignored, so this is stricter than an interval
_LARGE_DRIFT = 0.1  # a small suite would never reach that, so a drop this large needs only the interval
_CASES_NAMED = 20


class Measures:
    """The candidate on its gated cases: those outside quarantine that have a score."""

    def __init__(self, state: State) -> None:
        self.state, self.plan = state, state.plan
        self.gated = state.counted & (state.candidate.tally.n > 0)
        if not self.gated.any():
            example = state.outputs.unscored_examples.get(CANDIDATE, "")
            raise NoResult(f"no case has a score. {example}".strip())
        self.cases = [self.plan.candidate.rows[index].case for index in np.flatnonzero(self.gated).tolist()]
        self.tally = state.candidate.tally.take(self.gated)
        self.instrument = instrument_of(self.plan.candidate, state.pins)
        self.baseline = state.scores[state.baseline] if state.baseline else None
        self.metrics = Metrics(self.plan, self.gated)

    @cached_property
    def tallied(self) -> list[Tallied]:
        return self.metrics.tallied(self.state.candidate, self.baseline)

    @cached_property
    def gate_size(self) -> GateSize:
        repeats = self.plan.repeats if self.plan.kind == "evaluate" else DEFAULT_REPEATS
        return GateSize(cases=len(self.cases), tolerance=self.plan.tolerance, repeats=repeats)

    def difference(self, role: Role, floor: Floor | None) -> Difference | None:
        other = self.state.scores[role]
        tally = other.tally.take(self.gated)
        if not tally.n.any():
            return None
        return compare(self.tally, tally, self.state.candidate.shared_with(other)[self.gated], floor)

    def comparison(self, role: Role, found: Difference | None, floor: Floor | None) -> Comparison:
        view = Comparison(sha=self.plan.sides[role].sha, problem=self.state.problem(role))
        if found:
            tally = self.state.scores[role].tally.take(self.gated)
            view.mean, view.delta, view.stderr = found.baseline_mean, found.delta, found.stderr
            view.interval, view.wide_interval = found.interval, found.wide_interval
            own = estimate(tally.take(tally.n > 0), floor)
            view.mean_interval, view.mean_wide_interval = own.interval, own.wide_interval
            view.repeats = int(tally.drawn[tally.n > 0].min())
        return view

    def reference(self, floor: Floor | None) -> Comparison | None:
        """A reference that can no longer run keeps what was last known of it."""
        if REFERENCE not in self.plan.sides:
            return None
        view = self.comparison(REFERENCE, self.difference(REFERENCE, floor), floor)
        if last := self.state.history.reference:
            view.mean = last.mean if view.mean is None else view.mean
            # Only a floor tries the reference afresh. An evaluation may just have found it stored.
            view.problem = view.problem or (last.problem if self.plan.kind == "evaluate" else None)
        return view

    def offset(self, new: Scores, old: Scores | None) -> tuple[Offset | None, list[int]]:
        """New minus old on the outputs that both scored, and the indices of the cases they disagree on."""
        gaps = new.minus(old) if old else None
        if gaps is None or not (compared := self.gated & (gaps.n > 0)).any():
            return None, []
        found = offset(gaps.take(compared))
        if new is old:  # the very same scores have no noise between them
            found = Offset(0.0, 0.0, (0.0, 0.0), found.disagree)
        return found, np.flatnonzero(compared)[found.disagree].tolist()

    def measured(self, floor: Floor | None, notes: Iterable[str] = ()) -> Measured:
        state, whole = self.state, estimate(self.tally, floor)
        means = {each.key: each.candidate.overall for each in self.tallied}
        counted = int(state.counted.sum())
        left_out = f"{counted - len(self.cases)} of {counted} cases have no score and are left out."
        return Measured(
            mean=whole.mean,
            stderr=whole.stderr,
            interval=whole.interval,
            wide_interval=whole.wide_interval,
            repeats=int(self.tally.drawn.min()),
            cases=len(self.cases),
            errored_draws=int(self.tally.errored.sum()),
            unscored_draws=int(state.candidate.unscored[state.counted].sum()),
            cut_off_draws=state.outputs.cut_off[CANDIDATE],
            discarded_draws=state.discarded,
            scorers={name: means[MetricKey(scorer=name)] or 0.0 for name in self.metrics.scorers},
            tags={tag: means[MetricKey(tag=tag)] or 0.0 for tag in self.metrics.tags},
            metrics=[each.view() for each in self.tallied],
            confusion=self.metrics.confusion(state.candidate),
            instrument=self.instrument,
            epoch=1 + self.plan.epoch + sum(state.builds[model].moves for model in self._moving_models),
            builds=state.target_builds | state.builds_of(self.plan.candidate.judges),
            quarantine=self._quarantine(),
            notes=[*self.plan.notes, *notes, *([left_out] if counted > len(self.cases) else [])],
        )

    def summary(self, measured: Measured, reference: Comparison | None = None) -> Summary:
        return Summary(
            builds=measured.builds,
            instrument=self.instrument.id,
            configuration=configuration_of(self.plan.candidate, self.plan.epoch),
            epoch=measured.epoch,
            stderr=measured.stderr,
            gate=self.gate_size,
            reference=reference and ReferenceFigures.model_validate(reference, from_attributes=True),
            pins=self.state.pins,
            window=self.plan.window,
            without=self.state.without,
            scorer_sets=list(map(list, self.plan.scorer_sets)),
        )

    @property
    def _moving_models(self) -> Iterable[str]:
        return self.state.builds_of(self.plan.candidate.models or self.state.target_builds)

    def _quarantine(self) -> list[Quarantined]:
        tally, rows = self.state.candidate.tally, self.plan.candidate.rows
        scored = np.flatnonzero(~self.state.counted & (tally.n > 0)).tolist()
        means = {rows[index].case: float(tally.mean[index]) for index in scored}
        today = self.state.now.date()
        return [quarantined(entry, means.get(entry["case"]), today) for entry in self.plan.quarantine]


def instrument_change(parts: list[str], moved: Offset | None, disagreeing: Sequence[int]) -> InstrumentChange:
    return InstrumentChange(
        parts=parts,
        offset=moved and moved.offset,
        interval=moved and moved.interval,
        disagreements=len(disagreeing),
    )


def quarantined(entry: Mapping[str, Any], mean: float | None, today: date) -> Quarantined:
    overdue = date.fromisoformat(str(entry["review_by"])) < today
    return Quarantined(**{**entry, "overdue": overdue, "mean": mean})


def drift_alerts(reference: Comparison | None) -> list[Alert]:
    if not (reference and reference.delta and reference.stderr):
        return []
    drop = -reference.delta
    if drop <= reference.stderr * (Z95 if drop >= _LARGE_DRIFT else DRIFT_Z):
        return []
    message = (
        f"The mean is {drop:.3f} below the reference, commit {str(reference.sha)[:8]}, which is more than "
        "noise. Find the commits that lowered it, or ask an admin to set a new reference."
    )
    return [Alert(kind="drift", message=message)]


def overdue_alerts(quarantine: Iterable[Quarantined]) -> list[Alert]:
    overdue = [entry.case for entry in quarantine if entry.overdue]
    more = f" and {len(overdue) - _CASES_NAMED:,} more" if overdue[_CASES_NAMED:] else ""
    message = (
        f"Quarantine reviews are overdue: {', '.join(overdue[:_CASES_NAMED])}{more}. "
        "Take each case off the quarantine list, or give it a new review date."
    )
    return [Alert(kind="overdue_quarantine", message=message)] if overdue else []
