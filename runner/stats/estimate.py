"""A suite's mean, its difference from a baseline and an instrument's offset, with their uncertainty."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from runner.stats.contrast import Contrast
from runner.stats.distributions import ROUNDING, Z95, Floats, Interval, Mask, student_quantile
from runner.stats.tally import Floor, Tally, case_variances, common_variance, least_variance

# An event that n trials never showed may still have a rate of 3/n, at 95%.
RULE_OF_THREE = 3.0
LEAST_DISAGREEMENT = 0.1


@dataclass(frozen=True, slots=True)
class Mean:
    mean: float
    stderr: float
    interval: Interval  # 95%, on these cases
    wide_interval: Interval  # 95%, on cases like these
    run_sd: float  # of one repeat's mean


@dataclass(frozen=True, slots=True)
class Difference:
    baseline_mean: float
    delta: float  # candidate minus baseline
    stderr: float
    interval: Interval
    wide_interval: Interval


@dataclass(frozen=True, slots=True)
class Offset:
    offset: float  # new minus old
    stderr: float
    interval: Interval
    disagree: Mask  # cases that moved by 0.1 or more, and by at least their standard error


def estimate(tally: Tally, floor: Floor | None = None) -> Mean:
    """The mean over cases of each case's mean. Needs at least one case."""
    cases = len(tally)
    mean = float(tally.mean.mean())
    variances = case_variances(tally, floor)
    per_draw = 1 / tally.n
    repeats = cases / float(per_draw.sum())
    least, common = least_variance(repeats), common_variance(floor)
    stderr = sqrt(max(float(variances @ per_draw), least / repeats) / cases**2 + common / repeats)
    run_sd = sqrt(max(float(variances.sum()), least) / cases**2 + common)
    interval = _score_interval(mean, Z95 * stderr, cases * repeats)
    wide = _score_interval(mean, max(Z95 * stderr, _reach_over_cases(tally.mean)), cases)
    return Mean(mean, stderr, interval, wide, run_sd)


def compare(candidate: Tally, baseline: Tally, shared: Mask, floor: Floor | None = None) -> Difference:
    """Compare the cases that the baseline has, at least one. `shared` cases cancel exactly."""
    compared = baseline.n > 0
    baseline_mean = float(baseline.mean[compared].mean())
    differs = compared & ~shared
    if not differs.any():
        return Difference(baseline_mean, 0.0, 0.0, (0.0, 0.0), (0.0, 0.0))
    contrast = Contrast.between(candidate, baseline, differs, floor)
    delta = 0.0 - contrast.drop
    reach = Z95 * contrast.stderr
    deltas = np.where(shared, 0.0, candidate.mean - baseline.mean)[compared]
    wide_reach = max(reach, _reach_over_cases(deltas), RULE_OF_THREE / len(deltas))
    return Difference(
        baseline_mean,
        delta,
        contrast.stderr,
        _difference_interval(delta, reach),
        _difference_interval(delta, wide_reach),
    )


def offset(differences: Tally) -> Offset:
    """The mean over cases of a tally of each draw's new score minus its old one."""
    whole = estimate(differences)
    gap = np.abs(differences.mean)
    disagree = gap >= np.maximum(np.sqrt(differences.variance / differences.n), LEAST_DISAGREEMENT) - ROUNDING
    return Offset(whole.mean, whole.stderr, _difference_interval(whole.mean, Z95 * whole.stderr), disagree)


def exceeds_noise(moved: Offset, noise: Difference | Mean) -> bool:
    """Whether the offset, either way, is beyond its own noise and that of the result it could hide in."""
    return abs(moved.offset) > Z95 * max(moved.stderr, noise.stderr)


def _difference_interval(difference: float, reach: float) -> Interval:
    return max(-1.0, difference - reach), min(1.0, difference + reach)


def _score_interval(mean: float, reach: float, trials: float) -> Interval:
    unseen = RULE_OF_THREE / trials
    return max(0.0, mean - max(reach, unseen * mean)), min(1.0, mean + max(reach, unseen * (1 - mean)))


def _reach_over_cases(values: Floats) -> float:
    cases = len(values)
    if cases == 1:
        return 1.0
    return student_quantile(Z95, cases - 1.0) * float(values.std(ddof=1)) / sqrt(cases)
