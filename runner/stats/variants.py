"""Several variants on the same cases: which differ from the first, and how much luck the best has had."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np

from runner.stats.distributions import Z95, Interval, Mask, student_quantile
from runner.stats.estimate import compare
from runner.stats.tally import Tally


def difference(variant: Tally, first: Tally, shared: Mask, comparisons: int) -> tuple[float, Interval] | None:
    """The variant's mean less the first's, on the cases that both scored.

    The interval is for cases like these, since any edit makes some cases better and others worse. It is
    widened so that those of all `comparisons` hold together 95% of the time (Bonferroni).
    """
    both = (variant.n > 0) & (first.n > 0)
    if not both.any():
        return None
    found = compare(variant.take(both), first.take(both), shared[both])
    (low, high), df = found.wide_interval, max(int(both.sum()) - 1.0, 1.0)
    z = NormalDist().inv_cdf(1 - 0.025 / comparisons)
    reach = max(found.delta - low, high - found.delta) * student_quantile(z, df) / student_quantile(Z95, df)
    return found.delta, (max(-1.0, found.delta - reach), min(1.0, found.delta + reach))


def luck_of_best(variants: Sequence[Tally]) -> float | None:
    """By how much the best of this many equally good variants is expected to score above their worth.

    The noise is what is left once each case's and each variant's mean is taken out. The expected
    largest of several normal values is Blom's approximation.
    """
    scored = np.all([each.n > 0 for each in variants], axis=0)
    means = np.array([each.mean[scored] for each in variants])
    count, cases = means.shape
    if min(count, cases) < 2:
        return None
    left = means - means.mean(axis=0) - means.mean(axis=1, keepdims=True) + means.mean()
    variance = float((left**2).sum()) / ((count - 1) * (cases - 1))
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25)) * sqrt(variance / cases)
