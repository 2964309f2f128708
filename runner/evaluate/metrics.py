"""Each metric of a side, as a tally whose case means average to the metric's value.

A metric that is no plain mean is linearised (the delta method), so that its noise is read like any other's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from runner.evaluate.scores import COST, LATENCY, TOKENS, Scores
from runner.plan.model import Plan
from runner.stats import changes
from runner.stats.distributions import ROUNDING, Floats, Ints, Mask
from runner.stats.limits import NO_LIMITS, Limits
from runner.stats.metrics import Gated, Part
from runner.stats.tally import Tally
from runner.suites.rules import class_name
from runner.views.base import MetricKey, Unit
from runner.views.results import Confusion, Metric


class Subject(NamedTuple):
    """What a metric is taken over."""

    key: MetricKey
    cases: Ints
    columns: Ints | None  # where each case has the key's scorer
    scores: Scores
    before: Scores | None  # the baseline, where `scores` are the candidate's


def _score(of: Subject) -> Tally:
    if of.columns is None:
        return of.scores.tally.take(of.cases)
    return of.scores.by_scorer.take(of.columns * len(of.scores.rows) + of.cases)


def _usage(column: int) -> Callable[[Subject], Tally]:
    return lambda of: of.scores.tally_of(of.scores.used(column)).take(of.cases)


def _latency_p95(of: Subject) -> Tally:
    seconds = of.scores.used(LATENCY)
    weights = _weights(of, seconds)
    if weights.any():
        known, shares = weights > 0, [0.925, 0.95, 0.975]
        low, p95, high = np.quantile(seconds[known], shares, weights=weights[known], method="inverted_cdf")
        # Of few draws it is the slowest, which must count as over, or it would have no noise.
        over = (seconds >= p95) - np.average(seconds >= p95, weights=weights)
        seconds = np.where(known, p95 + over * (high - low) / (shares[2] - shares[0]), np.nan)
    return of.scores.tally_of(seconds).take(of.cases)


def _degraded(of: Subject) -> Tally:
    """Each degraded case stands for all, so that the mean is their count."""
    if of.before is None:
        return Tally.empty(len(of.cases))
    after, before = _score(of), _score(of._replace(scores=of.before))
    found = changes.classify(after, before, of.scores.shared_with(of.before)[of.cases])
    return Tally(after.n, (found == changes.DEGRADED) * float(len(after)), 0 * after.m2, after.errored)


def _by_class(expected_counts: int, given_counts: int) -> Callable[[Subject], Tally]:
    """The share that is right, where an output counts if it should name the class, or if it does."""

    def tally(of: Subject) -> Tally:
        classes, expected, given = of.scores.classified[str(of.key.scorer)]
        is_it = np.array([*(class_name(name) == class_name(str(of.key.label)) for name in classes), False])
        if not is_it.any():
            return Tally.empty(len(of.cases))
        right, counts = expected == given, expected_counts * is_it[expected] + given_counts * is_it[given]
        # Recall rests on the class's own cases. Any case can add to what is wrongly given the class.
        values = np.where((counts > 0) | bool(given_counts), 0.0, np.nan)
        weights = _weights(of, values)
        if weights @ counts:
            share = np.average(right, weights=weights * counts)
            values += share + counts * (right - share) / np.average(counts, weights=weights)
        return of.scores.tally_of(values).take(of.cases)

    return tally


def _weights(of: Subject, values: Floats) -> Floats:
    """Of each draw, so that every case counts once however many draws it has."""
    case = of.scores.case
    counted = np.isin(case, of.cases) & ~np.isnan(values)
    weights: Floats = counted / np.maximum(np.bincount(case, counted)[case], 1)
    return weights


class Measure(NamedTuple):
    tally: Callable[[Subject], Tally]
    unit: Unit = "score"
    always: bool = False  # shown with no rule


MEASURES = {
    "mean": Measure(_score),
    "cost": Measure(_usage(COST), "usd", always=True),
    "tokens": Measure(_usage(TOKENS), "tokens", always=True),
    "latency": Measure(_usage(LATENCY), "seconds", always=True),
    "latency_p95": Measure(_latency_p95, "seconds", always=True),
    "degraded": Measure(_degraded, "cases"),
    "precision": Measure(_by_class(0, 1)),
    "recall": Measure(_by_class(1, 0)),
    "f1": Measure(_by_class(1, 1)),
}


class Tallied(NamedTuple):
    """A metric on both sides. A case that a side has no figure for has an `n` of 0."""

    key: MetricKey
    cases: Ints
    candidate: Tally
    baseline: Tally
    comparable: bool  # False for latency that was not measured side by side
    rule: Limits | None

    def view(self) -> Metric:
        after, before = self.candidate, self.baseline
        both = (after.n > 0) & (before.n > 0) & self.comparable
        return Metric(
            name=self.key.name,
            unit=MEASURES[self.key.measure].unit,
            value=after.overall,
            baseline=before.overall,
            delta=float((after.mean - before.mean)[both].mean()) if both.any() else None,
            rule=self.rule,
        )

    def behind(self) -> Ints:
        """The cases that moved a score the wrong way, worst first, or with none those that hold it there."""
        after, before, value = self.candidate, self.baseline, self.candidate.overall or 0
        too_high = self.rule and self.rule.max is not None and value > self.rule.max
        sign, best = (-1, 0) if too_high else (1, 1)
        # Linearised values also move in cases that have no part in the metric.
        short = sign * ((best if self.key.measure == "mean" else value) - after.mean) * (after.n > 0)
        fell = sign * (before.mean - after.mean) * (before.n > 0) * (short > ROUNDING)
        harm = fell if (fell > ROUNDING).any() else short
        return self.cases[np.argsort(-harm, kind="stable")[: np.count_nonzero(harm > ROUNDING)]]


class Metrics:
    """A plan's metrics on some of its cases. Which cases each covers follows from the plan alone."""

    def __init__(self, plan: Plan, cases: Mask) -> None:
        self._cases, rows = np.flatnonzero(cases), plan.candidate.rows
        by_set, by_tag = defaultdict(list), defaultdict(list)
        for index in self._cases.tolist():
            by_set[rows[index].scorers].append(index)
            for tag in plan.cases[rows[index].case].tags:
                by_tag[tag].append(index)
        by_scorer = defaultdict(list)
        for scorer_set, indices in by_set.items():
            for column, scorer in enumerate(plan.scorer_sets[scorer_set]):
                by_scorer[scorer.name].append([indices, [column] * len(indices)])
        self.scorers = {name: np.hstack(parts) for name, parts in by_scorer.items()}
        self.tags = {tag: np.array(indices) for tag, indices in sorted(by_tag.items())}
        # An older commit of the trusted branch may be from before what a rule names.
        self._rules = {
            key: its for key, its in plan.rules if self._covered(key)[0].size or not plan.on_trusted
        }
        self._keys = [
            MetricKey(),
            *(MetricKey(scorer=name) for name in self.scorers),
            *(MetricKey(tag=tag) for tag in self.tags),
            *(MetricKey(name) for name, measure in MEASURES.items() if measure.always),
            *self._rules,
        ]

    def tallied(self, scores: Scores, baseline: Scores | None = None) -> list[Tallied]:
        paired = baseline and scores.side_by_side(baseline)
        paired = paired if paired and paired[0].tally.drawn[self._cases].all() else None
        found = []
        for key in dict.fromkeys(self._keys):
            measure, (cases, columns) = MEASURES[key.measure], self._covered(key)
            timed = measure.unit == "seconds"
            after, before = paired if paired and timed else (scores, baseline)
            own = measure.tally(Subject(key, cases, columns, after, before))
            other = measure.tally(Subject(key, cases, columns, before, None)) if before else None
            other = other or Tally.empty(len(own))
            if own.n.any() or (key in self._rules and (baseline or measure.unit != "cases")):
                found.append(Tallied(key, cases, own, other, bool(paired) or not timed, self._rules.get(key)))
        return found

    def gated(self, tallied: Iterable[Tallied]) -> list[Gated]:
        """Those with a rule, and the scorers and tags, on the gate's cases."""
        found = []
        for each in tallied:
            key = each.key
            is_part = key.measure == "mean" and not (key.scorer and key.tag) and not self.is_the_mean(key)
            part: Part | None = ("tag" if key.tag else "scorer") if is_part else None
            if each.rule or part:
                places = np.searchsorted(self._cases, each.cases)
                baseline = each.baseline if each.comparable else Tally.empty(len(places))
                found.append(Gated(key.name, places, each.candidate, baseline, each.rule or NO_LIMITS, part))
        return found

    def is_the_mean(self, key: MetricKey) -> bool:
        """As the only scorer is, and a tag of every case."""
        alone = key.measure == "mean" and (key.scorer is None or len(self.scorers) == 1)
        return alone and len(self._covered(key)[0]) == len(self._cases)

    def confusion(self, scores: Scores) -> list[Confusion]:
        found = []
        for scorer, (classes, expected, given) in scores.classified.items():
            counts = np.zeros((len(classes), len(classes) + 1), dtype=np.int64)
            counted = np.isin(scores.case, self._cases) & (expected >= 0)
            np.add.at(counts, (expected[counted], given[counted]), 1)
            found += [Confusion(scorer=scorer, classes=classes, counts=counts.tolist())] if classes else []
        return found

    def _covered(self, key: MetricKey) -> tuple[Ints, Ints | None]:
        none = np.zeros((2, 0), dtype=np.int64)
        tagged = self.tags.get(key.tag, none[0]) if key.tag else self._cases
        if key.scorer is None:
            return tagged, None
        cases, columns = self.scorers.get(key.scorer, none)
        kept = np.isin(cases, tagged) if key.tag else slice(None)
        return cases[kept], columns[kept]


def metrics_of(plan: Plan, cases: Mask, scores: Scores, baseline: Scores | None = None) -> list[Metric]:
    return [each.view() for each in Metrics(plan, cases).tallied(scores, baseline)]
