"""The few quantiles, tail areas and intervals that the statistics need."""

from math import erfc, sqrt
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Interval = tuple[float, float]
Numbers = TypeVar("Numbers", float, Floats)

Z95 = 1.959964  # two-sided
Z95_ONE_SIDED = 1.644854
ROUNDING = 1e-9  # scores closer than this differ only by float arithmetic


def normal_cdf(z: float) -> float:
    return erfc(-z / sqrt(2)) / 2


def student_quantile(z: float, df: Numbers) -> Numbers:
    """The quantile of Student's t that matches the normal quantile `z`, by its series in 1/df.

    At 97.5% it is 1% short at 3 degrees of freedom, 3% at 2 and 24% at 1.
    """
    first = (z**3 + z) / 4
    second = (5 * z**5 + 16 * z**3 + 3 * z) / 96
    third = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + (first + (second + third / df) / df) / df


def variance_ratio_quantile(z: float, df: int) -> float:
    """The quantile of chi-square / df that matches the normal quantile `z` (Wilson and Hilferty)."""
    spread = 2 / (9 * df)
    return (1 - spread + z * sqrt(spread)) ** 3


def wilson(successes: float, total: float) -> Interval:
    """The 95% Wilson score interval, which keeps its width at 0% and 100%. No data gives (0, 1)."""
    if total == 0:
        return 0.0, 1.0
    padding = Z95**2
    centre = (successes + padding / 2) / (total + padding)
    reach = Z95 * sqrt(successes * (total - successes) / total + padding / 4) / (total + padding)
    return 0.0 if successes == 0 else centre - reach, 1.0 if successes == total else centre + reach
