"""The noise floor: how the score spreads when nothing changes, and where the spread comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np

from runner.stats.distributions import ROUNDING, Z95_ONE_SIDED, Floats, Ints, Mask, variance_ratio_quantile
from runner.stats.estimate import estimate
from runner.stats.tally import Floor, Tally, common_variance, least_variance

MOST_BINS = 20
QUARANTINE_MOST = 0.1  # of the cases: past that, the suite is what needs repair
QUARANTINE_EXCESS = 2.0  # times the average case's variance


@dataclass(frozen=True, slots=True)
class Histogram:
    edges: list[float]  # one more than the counts
    counts: list[int]


@dataclass(frozen=True, slots=True)
class NoiseFloor:
    """Arrays have one entry for each row of the scores; a case with no score has no variance."""

    mean: float
    sd: float  # of one repeat: `formula_sd`, or the spread between repeats where that is larger beyond chance
    formula_sd: float
    floor: Floor
    repeat_means: list[float]
    histogram: Histogram
    case_means: Floats
    case_variances: Floats
    variance_shares: Floats
    judge_share: float | None  # the rest is the target's; None where the judge was not measured
    judge_is_cause: Mask


def noise_floor(
    scores: Floats, judge_variance: Floats | None = None, earlier_means: Sequence[float] = ()
) -> NoiseFloor:
    """Summarise (cases x repeats) scores, with NaN for unscored draws and at least one score.

    `judge_variance` is each case's score variance on a fixed output, NaN where unmeasured.
    `earlier_means` are the `repeat_means` of earlier floors of the same suite: other days move a score too.
    """
    everything = Tally.of(scores)
    scored = everything.n > 0
    tally = everything.take(scored)
    formula = estimate(tally)
    repeat_means = _repeat_means(scores[scored], tally)
    repeats, runs = len(repeat_means), np.concatenate([repeat_means, earlier_means])
    observed_sd = float(runs.std(ddof=1)) if len(runs) > 1 else None
    inflation = _inflation(observed_sd, formula.run_sd, len(runs))
    floor = Floor(formula.run_sd * sqrt(inflation), inflation, repeats)
    variances = np.where(everything.m2 > ROUNDING, everything.variance, 0.0)
    judge_share, judge_is_cause = _blame_judge(variances, judge_variance)
    return NoiseFloor(
        mean=formula.mean,
        sd=floor.sd,
        formula_sd=formula.run_sd,
        floor=floor,
        repeat_means=repeat_means.tolist(),
        histogram=_histogram(runs),
        case_means=everything.mean,
        case_variances=variances,
        variance_shares=variances / (variances.sum() or 1.0),
        judge_share=judge_share,
        judge_is_cause=judge_is_cause,
    )


def sd_without(case_variances: Floats, removed: Mask, floor: Floor) -> float:
    """The sd of one repeat once the `removed` cases, which are not all, stop counting."""
    kept = case_variances[~removed]
    total = max(float(kept.sum()), least_variance(floor.repeats))
    return sqrt(total / len(kept) ** 2 + common_variance(floor))


def propose_quarantine(case_variances: Floats) -> Ints:
    """Indices of the cases with at least twice the average variance, worst first; a tenth at most."""
    worst = np.argsort(-case_variances, kind="stable")[: ceil(QUARANTINE_MOST * len(case_variances))]
    return worst[case_variances[worst] >= max(QUARANTINE_EXCESS * float(case_variances.mean()), ROUNDING)]


def _repeat_means(scores: Floats, tally: Tally) -> Floats:
    """An unscored draw stands at its case's mean, so that a missing hard case does not lift a repeat."""
    missing = np.isnan(scores)
    means: Floats = np.where(missing, tally.mean[:, None], scores).mean(axis=0)
    return means[~missing.all(axis=0)]


def _inflation(observed_sd: float | None, formula_sd: float, repeats: int) -> float:
    """The sd of a few repeats is noisy itself, so it counts only past what chance gives 5% of the time."""
    if observed_sd is None:
        return 1.0
    ratio = (observed_sd / formula_sd) ** 2
    return ratio if ratio > variance_ratio_quantile(Z95_ONE_SIDED, repeats - 1) else 1.0


def _histogram(means: Floats) -> Histogram:
    low, high = float(means.min()), float(means.max())
    if high - low < ROUNDING:
        return Histogram([low, high], [len(means)])
    counts, edges = np.histogram(means, bins=min(ceil(sqrt(len(means))), MOST_BINS))
    return Histogram(edges.tolist(), counts.tolist())


def _blame_judge(variances: Floats, judge_variance: Floats | None) -> tuple[float | None, Mask]:
    if judge_variance is None or np.isnan(judge_variance).all():
        return None, np.zeros(len(variances), dtype=bool)
    measured = ~np.isnan(judge_variance)
    judge, total = float(judge_variance[measured].sum()), float(variances[measured].sum())
    share = judge / max(total, judge) if judge > ROUNDING else 0.0
    return share, (variances > 0) & (judge_variance > variances / 2)
