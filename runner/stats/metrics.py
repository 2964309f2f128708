"""The gate beside the mean: the limits that rules set, and the search for a scorer or tag that collapsed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import hypot, sqrt
from statistics import NormalDist
from typing import Literal

from runner.stats import sequential
from runner.stats.contrast import MOST_RESHUFFLING, UNSEEN_FLIPS, Contrast
from runner.stats.distributions import ROUNDING, Z95, Z95_ONE_SIDED, Ints, Mask
from runner.stats.limits import NO_LIMITS, Limits
from runner.stats.sequential import FAIL_LINE, Finding, Rule
from runner.stats.tally import Tally, case_variances

# The share of harmless edits that all comparisons with no rule may fail, split evenly (Bonferroni).
FALSE_COLLAPSES = 0.003
LEAST_CASES = 3  # fewer could never be beyond noise, so they take no part of that share
# A small tag's own gains say little of its reshuffling, so the other cases' counts as this many more.
SUITE_WEIGHT = 60
CASES_PER_UNSEEN_FLIP = 8

Part = Literal["scorer", "tag"]


@dataclass(frozen=True, slots=True)
class Gated:
    """A metric on both sides. A case that a side has no figure for has an `n` of 0."""

    name: str
    cases: Ints  # their places among the gate's
    candidate: Tally
    baseline: Tally
    limits: Limits = NO_LIMITS
    part: Part | None = None  # a part of the mean, which must not collapse


@dataclass(frozen=True, slots=True)
class MetricGate:
    """Judges the metrics of one candidate, at one look."""

    rule: Rule
    shared: Mask
    whole: Contrast | None  # of the mean
    tolerance: float  # the mean's: a part that drops by less has not collapsed
    earlier_drops: Mapping[str, float]
    earlier_limits: Collection[str]  # the metrics that were beyond a limit
    baseline_can_draw: bool
    may_excuse: bool

    def judge(self, metrics: Sequence[Gated]) -> dict[str, list[Finding]]:
        """A finding for each thing that a metric is held to. What needs a baseline has none without one."""
        searched = sum(each.part is not None and len(each.cases) >= LEAST_CASES for each in metrics)
        line = -NormalDist().inv_cdf(FALSE_COLLAPSES / max(searched, 1))
        return {each.name: self._findings(each, line) for each in metrics}

    def _findings(self, metric: Gated, line: float) -> list[Finding]:
        limits, known = metric.limits, metric.candidate.n > 0
        if not known.any():
            return [Finding("inconclusive", "unmeasured")]
        if not known.all():
            sides = metric.candidate.take(known), metric.baseline.take(known)
            metric = Gated(metric.name, metric.cases[known], *sides, limits, metric.part)
        bounds = [(limit, sign) for limit, sign in ((limits.min, -1), (limits.max, 1)) if limit is not None]
        found = [self._literal(metric, *bound) for bound in bounds]
        compared = metric.baseline.n > 0
        differs = compared & ~self.shared[metric.cases]
        if limits.max_increase is None and limits.tolerance is None and not metric.part:
            return found
        if not differs.any():
            if compared.any():
                return [*found, Finding("pass", "unchanged")]
            # A baseline that ran and has no such figure must not let any increase through.
            lacking = limits.max_increase is not None and self.whole
            return [*found, Finding("inconclusive", "unmeasured")] if lacking else found
        if limits.max_increase is not None:
            return [*found, self._increase(metric, differs, limits.max_increase)]
        earlier = self.earlier_drops.get(metric.name)
        if limits.tolerance is None:
            found.append(self._collapse(metric, differs, line))
        if tolerance := limits.tolerance or earlier:
            contrast = Contrast.between(metric.candidate, metric.baseline, differs, None)
            rule, drawn = replace(self.rule, tolerance=tolerance), self._drawn(metric, differs)
            finding = sequential.judge(contrast, rule, drawn, [earlier] if earlier else [])
            found.append(replace(finding, drop=contrast.drop))
        return found

    def _collapse(self, metric: Gated, differs: Mask, line: float) -> Finding:
        """Whether it fell by `line` standard errors of both noises."""
        drops = (metric.baseline.mean - metric.candidate.mean)[differs]
        if drops.sum() > line * drops.max() > ROUNDING:  # most are within the noise of one unseen flip
            own = Contrast.between(metric.candidate, metric.baseline, differs, None)
            cases, reshuffled = own.differing, own.noise.reshuffle * own.noise.cases
            if metric.part == "tag" and self.whole and self.whole.differing > cases:
                rate = self.whole.reshuffling_outside(own)
                reshuffled = cases * (reshuffled + SUITE_WEIGHT * rate) / (cases + SUITE_WEIGHT)
            unseen = min(max(cases / CASES_PER_UNSEEN_FLIP, 1), UNSEEN_FLIPS)
            least = max(line * own.both_noises(reshuffled, unseen), self.tolerance - ROUNDING)
            if own.drop > least and own.evidence_of_drop >= FAIL_LINE:
                return Finding("fail", "drop", drop=own.drop)
        return Finding("pass", "within_noise")

    def _literal(self, metric: Gated, limit: float, sign: int) -> Finding:
        """`sign` is 1 for a `max` and -1 for a `min`."""
        candidate, baseline = metric.candidate, metric.baseline
        cause: sequential.Cause = "max" if sign > 0 else "min"
        room = sign * (limit - float(candidate.mean.mean()))
        if room >= -ROUNDING:
            own = ~self.shared[metric.cases]
            return self._met(metric, cause, own, room, _stderr(candidate, own) / len(candidate))
        if (
            self.may_excuse
            and (before := baseline.overall) is not None
            and sign * (before - limit) > ROUNDING
        ):
            compared = baseline.n > 0
            worse = sign * (candidate.mean - baseline.mean)[compared]
            # McNemar's statistic allows for both noises, and a large change is never put down to reshuffling.
            large = max(MOST_RESHUFFLING * before * len(worse), FAIL_LINE * _noise(metric, compared))
            if worse.sum() <= min(Z95 * sqrt(worse @ worse), large) + ROUNDING:
                return Finding("pass", "excused")
        return Finding("fail", cause)

    def _increase(self, metric: Gated, differs: Mask, share: float) -> Finding:
        candidate, baseline = metric.candidate, metric.baseline
        increase = float((candidate.mean - baseline.mean)[differs].sum())
        room = share * float(baseline.mean.sum()) - increase
        stderr = _noise(metric, differs)
        if room >= -ROUNDING:
            return self._met(metric, "max_increase", differs, room, stderr)
        if increase > FAIL_LINE * stderr:
            return Finding("fail", "max_increase")
        more = self._more(metric, differs, self.rule.max_repeats)
        return more or Finding("inconclusive", "max_increase")

    def _met(self, metric: Gated, cause: sequential.Cause, own: Mask, room: float, stderr: float) -> Finding:
        """After a fail, a limit must be met beyond noise, or rewording would get a commit through."""
        margin = Z95_ONE_SIDED * stderr
        if metric.name in self.earlier_limits and own.any() and room <= margin + ROUNDING:
            # With no noise in sight, a rare fault may only have stayed away.
            most = self.rule.max_repeats if stderr > ROUNDING else 2 * self.rule.repeats
            if more := self._more(metric, own, min(most, self.rule.max_repeats)):
                return more
            if room < margin - ROUNDING:
                return Finding("inconclusive", "limit_in_noise")
        return Finding("pass", cause)

    def _more(self, metric: Gated, cases: Mask, most: int) -> Finding | None:
        repeats = int(metric.candidate.drawn[cases].min())
        return Finding(None, "more_draws", min(2 * repeats, most)) if repeats < most else None

    def _drawn(self, metric: Gated, differs: Mask) -> tuple[int, int | None]:
        before = int(metric.baseline.drawn[differs].min()) if self.baseline_can_draw else None
        return int(metric.candidate.drawn[differs].min()), before


def _noise(metric: Gated, cases: Mask) -> float:
    return hypot(_stderr(metric.candidate, cases), _stderr(metric.baseline, cases))


def _stderr(tally: Tally, cases: Mask) -> float:
    """Of the sum of these cases' means, from repeat noise."""
    some = tally.take(cases)
    return sqrt(case_variances(some, None) @ (1 / some.n)) if cases.any() else 0.0
