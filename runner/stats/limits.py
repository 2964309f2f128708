"""Results hold these, and a client reads results without loading numpy."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Limits:
    """What the rules ask of one metric."""

    min: float | None = None
    max: float | None = None
    tolerance: float | Literal["auto"] | None = None
    max_increase: float | None = None  # a share of the baseline's value


NO_LIMITS = Limits()
