"""Which cases changed beyond their own noise."""

import numpy as np

from runner.stats.distributions import ROUNDING, Ints, Mask, student_quantile
from runner.stats.tally import Tally, pooled_noise

UNCHANGED, IMPROVED, DEGRADED, NEWLY_ERRORING = range(4)

CASE_Z = 2.576  # one-sided 0.5%: under one false call in 120 noisy cases
LEAST_LINE = 2.0  # out of reach of two draws a side, which agree by chance too often
FLIP = 0.5
FLIPS_PER_CHANCE_FLIP = 5


def classify(candidate: Tally, baseline: Tally, shared: Mask) -> Ints:
    """One of the four constants for each case. Cases that the baseline lacks are UNCHANGED."""
    changes = np.full(len(candidate), UNCHANGED, dtype=np.int64)
    differs = (baseline.n > 0) & ~shared
    candidate, baseline = candidate.take(differs), baseline.take(differs)
    drop = baseline.mean - candidate.mean
    moved = _beyond_own_noise(candidate, baseline)
    changes[differs] = np.select(
        [
            (candidate.errored > 0) & (baseline.errored == 0),
            (moved & (drop > 0)) | _flipped(baseline, candidate),
            (moved & (drop < 0)) | _flipped(candidate, baseline),
        ],
        [NEWLY_ERRORING, DEGRADED, IMPROVED],
        UNCHANGED,
    )
    return changes


def _beyond_own_noise(candidate: Tally, baseline: Tally) -> Mask:
    """A two-sample t test, written on the pooled variance so that draws without spread have a place."""
    drop = baseline.mean - candidate.mean
    variance, cumulant = pooled_noise(candidate, baseline)
    df = np.maximum(candidate.n + baseline.n - 2.0, 1.0)
    t_squared = student_quantile(CASE_Z, df) ** 2
    line_squared = np.maximum((df + 1) * t_squared / (df + t_squared), LEAST_LINE**2)
    skew = np.maximum(cumulant * drop, 0.0) / np.maximum(variance, ROUNDING**2)
    beyond: Mask = (np.abs(drop) > ROUNDING) & (drop * drop >= line_squared * (variance + skew / 3))
    return beyond


def _flipped(high: Tally, low: Tally) -> Mask:
    """Cases that went from steadily high to steadily low, if chance explains few such flips.

    One or two draws of a case cannot show its noise, but the rest of the suite can.
    """
    steady = (high.m2 < ROUNDING) & (low.m2 < ROUNDING)
    gap = high.mean - low.mean
    flips: Mask = steady & (gap >= FLIP)
    rate = np.where(high.n >= low.n, high.mean, low.mean)
    by_chance = float((rate**high.n * (1 - rate) ** low.n)[~steady].sum())
    lone = (high.n == 1) & (low.n == 1)
    if lone.any():
        # With one draw a side, chance flips as many cases up as down.
        by_chance += 1 + np.count_nonzero(lone & (gap <= -FLIP))
    return flips & (by_chance <= max(0.5, np.count_nonzero(flips) / FLIPS_PER_CHANCE_FLIP))
