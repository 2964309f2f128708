"""What the statistics know of a set of draws: a few numbers for each case, and the noise they show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from runner.stats.distributions import Floats, Ints, Mask

COIN_FLIP = 0.25  # the largest variance of a score in 0..1


@dataclass(frozen=True, slots=True)
class Tally:
    """Aligned arrays, one entry a case."""

    n: Ints  # scored draws
    mean: Floats
    m2: Floats  # sum of squared deviations from the mean
    errored: Ints  # errored draws, which are among the n and score 0
    unscored: Ints | None = None  # not among the n, yet they use up `max_repeats`

    @classmethod
    def of(cls, scores: Floats) -> Self:
        """Tally a (cases x draws) array with NaN for unscored draws. A case with no score has n = 0."""
        scored = ~np.isnan(scores)
        n = scored.sum(axis=1)
        mean = np.nansum(scores, axis=1) / np.maximum(n, 1)
        m2 = np.nansum((scores - mean[:, None]) ** 2, axis=1)
        return cls(n, mean, m2, np.zeros_like(n), scores.shape[1] - n)

    @classmethod
    def empty(cls, cases: int) -> Self:
        none = np.zeros(cases, dtype=np.int64)
        return cls(none, np.zeros(cases), np.zeros(cases), none)

    @property
    def overall(self) -> float | None:
        """The mean over the cases that have a score."""
        return float(self.mean[self.n > 0].mean()) if self.n.any() else None

    def __len__(self) -> int:
        return len(self.n)

    @property
    def drawn(self) -> Ints:
        return self.n if self.unscored is None else self.n + self.unscored

    @property
    def variance(self) -> Floats:
        """Each case's sample variance; 0 where a single draw cannot show one."""
        return np.maximum(self.m2, 0.0) / np.maximum(self.n - 1, 1)

    @classmethod
    def joined(cls, parts: Sequence["Tally"]) -> Self:
        columns = zip(
            *((each.n, each.mean, each.m2, each.errored, each.drawn - each.n) for each in parts), strict=True
        )
        return cls(*map(np.concatenate, columns))

    def take(self, mask: Mask | Ints) -> "Tally":
        if mask.dtype == bool and mask.all():
            return self
        unscored = None if self.unscored is None else self.unscored[mask]
        return Tally(self.n[mask], self.mean[mask], self.m2[mask], self.errored[mask], unscored)


@dataclass(frozen=True, slots=True)
class Floor:
    """What the gate needs of a stored noise floor."""

    sd: float  # of one repeat's mean
    inflation: float  # sd squared over the formula's variance; 1 unless repeats spread beyond chance
    repeats: int


def common_variance(floor: Floor | None) -> float:
    """The variance of what moves all cases of a repeat together, which per-case variances miss."""
    return 0.0 if floor is None else floor.sd**2 * (1 - 1 / floor.inflation)


def least_variance(draws: float) -> float:
    """The least that a suite's case variances are taken to add up to, after `draws` of each case.

    Draws that all agree do not prove that the next one will. Up to six, one case is assumed
    to be a coin flip; after that, one that flips about as rarely as it could have gone unseen.
    """
    return min(COIN_FLIP, 1.5 / draws)


def case_variances(tally: Tally, floor: Floor | None) -> Floats:
    """Each case's variance, with a stand-in for the cases that have a single draw."""
    known = tally.n > 1
    if known.all():
        return tally.variance
    if floor is not None:
        stand_in = len(tally) * floor.sd**2 / floor.inflation
    elif known.mean() >= 0.5:
        stand_in = float(tally.variance[known].mean())
    else:
        # The spread between cases holds their noise as well as their differences: an upper bound.
        stand_in = float(tally.mean.var(ddof=1)) if len(tally) > 1 else COIN_FLIP
    return np.where(known, tally.variance, stand_in)


def pooled_noise(candidate: Tally, baseline: Tally) -> tuple[Floats, Floats]:
    """The variance and third cumulant of each case's drop, if both sides' draws are alike.

    The variance is exact over all ways of dealing a case's draws to the two sides, so it needs
    no second draw on either. The third cumulant is that of a beta distribution with the pooled
    mean and variance. It matters when a few draws meet many: one failure is then no rare event.
    """
    total = candidate.n + baseline.n
    drop = baseline.mean - candidate.mean
    per_candidate, per_baseline = 1 / candidate.n, 1 / baseline.n
    weight = per_candidate + per_baseline
    squares = np.maximum(candidate.m2 + baseline.m2, 0.0) + drop * drop / weight
    variance = squares / (total - 1) * weight
    mean = baseline.mean - drop * candidate.n / total
    binary_squares = total * np.abs(mean * (1 - mean))
    binariness = 2 * squares / (squares + binary_squares + np.finfo(float).tiny)
    return variance, variance * (per_candidate - per_baseline) * (2 * mean - 1) * binariness
