"""The drop from a baseline to a candidate, and how far it stands from the two kinds of noise.

Repeat noise is what repeats of one case show. Reshuffling is what any edit does: some cases get
better and others worse. More repeats shrink the first; only more cases shrink the second.
"""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import Self

import numpy as np

from runner.stats.distributions import Floats, Mask
from runner.stats.tally import Floor, Tally, case_variances, common_variance, least_variance, pooled_noise

BEYOND_RESHUFFLING = 2.3  # standard errors of both noises
# Few gains do not prove that a suite never reshuffles, so this many flipped cases are always allowed for.
# Three broken cases and no gain are then within noise, and four are beyond it.
UNSEEN_FLIPS = 2.9
CLEAR_IMPROVEMENT = 2.8  # standard errors
MOST_RESHUFFLING = 0.2  # a drop of this size is never put down to it


@dataclass(frozen=True, slots=True)
class Noise:
    """What an edit that does no harm does to a suite. Variances are those of an average case."""

    cases: int
    repeat: float  # of one draw
    reshuffle: float = 0.0  # of the change in a case's true score
    common: float = 0.0  # of what moves a whole repeat's mean, which more cases do not shrink

    @classmethod
    def of_floor(cls, floor: Floor, cases: int) -> Self:
        return cls(cases, cases * floor.sd**2 / floor.inflation, 0.0, common_variance(floor))

    def fail_line(self, repeats: int, drop: float = 0.0) -> float:
        """The observed drop at which a commit fails, with `repeats` on each side and a true `drop`."""
        stderr = self.stderr(repeats, drop)
        both = sqrt(stderr**2 + self.reshuffle / self.cases + UNSEEN_FLIPS / self.cases**2)
        return min(BEYOND_RESHUFFLING * both, max(MOST_RESHUFFLING, BEYOND_RESHUFFLING * stderr))

    def stderr(self, repeats: int, drop: float = 0.0) -> float:
        """From repeat noise, to which a `drop` that is spread over many draws adds its own."""
        return sqrt(((2 * self.repeat + drop) / self.cases + 2 * self.common) / repeats)


@dataclass(frozen=True, slots=True)
class Contrast:
    """Two tallies reduced to the figures that every test of their difference uses.

    Drops and their variances are in units of the suite's mean.
    """

    noise: Noise
    drop: float
    differing: int  # cases
    gains: float  # the sums of the squares of their changes, each way
    losses: float
    largest_change: float  # of one case's score, either way
    candidate_variance: float  # what each side's repeat noise adds to the drop's variance
    baseline_variance: float
    candidate_repeats: float  # a case's draws, on average
    baseline_repeats: float
    pooled_variance: float  # of the drop, if nothing changed
    skew: float  # that drop's third cumulant over its variance
    at_stake: float  # the baseline's score on the cases that differ: the largest possible drop
    exposure: float  # the variance of a repeat, per unit chance that any draw turns to 0

    @classmethod
    def between(cls, candidate: Tally, baseline: Tally, differs: Mask, floor: Floor | None) -> Self:
        """Contrast the cases in `differs`, at least one. The baseline's other cases cancel exactly."""
        cases = int(np.count_nonzero(baseline.n))
        candidate, baseline = candidate.take(differs), baseline.take(differs)
        drops = baseline.mean - candidate.mean
        variances, cumulants = pooled_noise(candidate, baseline)
        pooled = float(variances.sum())
        own, other = _variance(candidate, baseline, drops), _variance(baseline, candidate, drops)
        gains, losses = (float(part @ part) for part in (np.minimum(drops, 0.0), np.maximum(drops, 0.0)))
        reshuffle = max(2 * _balanced_gains(gains, losses) - own - other, 0.0)
        # From the baseline alone, so that a noisy candidate cannot widen its own tolerance.
        repeat = float(case_variances(baseline, None).sum()) if baseline.n.max() > 1 else other
        common = common_variance(floor) * (len(drops) / cases) ** 2
        at_stake = float(baseline.mean.sum())
        exposed = max(float(baseline.mean @ baseline.mean) - repeat, 0.0)
        return cls(
            noise=Noise(cases, repeat / cases, reshuffle / cases, common),
            drop=float(drops.sum()) / cases,
            differing=len(drops),
            gains=gains,
            losses=losses,
            largest_change=float(np.abs(drops).max()),
            candidate_variance=own / cases**2,
            baseline_variance=other / cases**2,
            candidate_repeats=1 / float(np.mean(1 / candidate.n)),
            baseline_repeats=1 / float(np.mean(1 / baseline.n)),
            pooled_variance=pooled / cases**2,
            skew=max(0.0, float(cumulants.sum())) / pooled / cases if pooled else 0.0,
            at_stake=at_stake / cases,
            exposure=exposed / cases**2,
        )

    @property
    def stderr(self) -> float:
        """From repeat noise."""
        return sqrt(self._complete(self.candidate_variance + self.baseline_variance))

    @property
    def evidence_of_drop(self) -> float:
        """The drop in standard errors of repeat noise, allowing for skew as Bernstein's bound does."""
        return self.drop / sqrt(self._complete(self.pooled_variance) + self.skew * max(self.drop, 0.0) / 3)

    @property
    def beyond_reshuffling(self) -> bool:
        """Whether the losses outweigh the gains by more than a harmless edit's do."""
        return self.drop > BEYOND_RESHUFFLING * self.both_noises(self.noise.reshuffle * self.noise.cases)

    def both_noises(self, reshuffled: float, unseen: float = UNSEEN_FLIPS) -> float:
        """The drop's standard error, where `reshuffled` is the sum of the cases' variances from that."""
        by_repeats = self.candidate_variance + self.baseline_variance
        by_repeats += self.noise.common * (1 / self.candidate_repeats + 1 / self.baseline_repeats)
        # Where scores are graded or averaged over scorers, a case flips by less than a whole point.
        return sqrt(by_repeats + (reshuffled + unseen * self.largest_change**2) / self.noise.cases**2)

    def reshuffling_outside(self, part: "Contrast") -> float:
        """An average other case's variance from it. What moved only one way there is a real change."""
        whole, own = ((c.candidate_variance + c.baseline_variance) * c.noise.cases**2 for c in (self, part))
        both_ways = 2 * min(self.gains - part.gains, self.losses - part.losses)
        return max(both_ways - (whole - own), 0.0) / (self.differing - part.differing)

    def evidence_against(self, drop: float) -> float:
        """Standard errors of repeat noise by which the observed drop falls short of `drop`."""
        gap = drop - self.drop
        unseen = self._added_variance(min(max(gap, 0.0), drop)) / self.candidate_repeats
        return gap / sqrt(self._complete(self.candidate_variance + self.baseline_variance + unseen))

    def least_ruled_out(self, candidate_repeats: int, baseline_repeats: int, line: float) -> float:
        """The least drop that so many repeats rule out, by `line`, for nearly every healthy commit."""
        candidate = max(candidate_repeats, self.candidate_repeats)
        baseline = max(baseline_repeats, self.baseline_repeats)
        variance = (
            self.candidate_variance * self.candidate_repeats / candidate
            + self.baseline_variance * self.baseline_repeats / baseline
        )
        variance = _complete(self.noise, variance, candidate, baseline)
        drop = 0.0
        for _ in range(8):
            drop = 2 * sqrt(variance) + line * sqrt(variance + self._added_variance(drop) / candidate)
        return min(ceil(drop * 1000) / 1000, 1.0)

    def _added_variance(self, drop: float) -> float:
        """What a drop that has not shown yet would add to a repeat, less a third to allow for its skew."""
        chance = min(drop / self.at_stake, 0.5) if self.at_stake else 0.0
        return chance * (1 - chance) * self.exposure * 2 / 3

    def _complete(self, variance: float) -> float:
        return _complete(self.noise, variance, self.candidate_repeats, self.baseline_repeats)


def _balanced_gains(gains: float, losses: float) -> float:
    """The sum of squared gains, which a real drop cannot inflate, less what must be a real improvement."""
    improved = gains - losses > CLEAR_IMPROVEMENT * sqrt(gains + losses)
    return losses if improved else gains


def _complete(noise: Noise, variance: float, candidate_repeats: float, baseline_repeats: float) -> float:
    """Allow for noise that the per-case draws cannot show."""
    weight = 1 / candidate_repeats + 1 / baseline_repeats
    least = least_variance(candidate_repeats + baseline_repeats) / noise.cases**2
    return max(variance, least * weight) + noise.common * weight


def _variance(own: Tally, other: Tally, drops: Floats) -> float:
    """Of the sum of one side's case means."""
    variances = own.variance
    single = own.n == 1
    if single.any():
        # A lone draw's noise is what the other side's noise leaves unexplained of their gap.
        unexplained = np.maximum(drops * drops - other.variance / other.n, 0.0)
        variances = np.where(single, np.where(other.n == 1, unexplained / 2, unexplained), variances)
    return float(variances @ (1 / own.n))
