"""What a plain threshold gate does with a noisy score, and what would make the score less noisy."""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from runner.stats.distributions import ROUNDING, Floats, normal_cdf
from runner.stats.floor import propose_quarantine, sd_without
from runner.stats.tally import Floor

REPEATS_TRIED = (3, 5)
JUDGE_SAMPLES_TRIED = 3
CASES_FACTOR_TRIED = 2
# The floor knows the judge's share of the noise, not of the bill.
JUDGE_COST_SHARE = 0.5

LeverName = Literal[
    "repair_unstable",
    "quarantine_unstable",
    "checks_off_judge",
    "judge_samples",
    "more_cases",
    "more_repeats",
]


@dataclass(frozen=True, slots=True)
class RerunOdds:
    false_red_rate: float  # of a healthy commit's runs
    merge_chances: list[float]  # of the drop, within 1, 2, ... attempts
    best_of_mean: float  # the expected best of a healthy commit's attempts
    effective_threshold: float  # the true score that passes half the time, given all attempts
    expected_attempts: float | None  # until a healthy commit is green; None if it never is


@dataclass(frozen=True, slots=True)
class Remedy:
    name: LeverName
    amount: int  # cases repaired or quarantined, judge samples, times the cases, or repeats
    sd: float
    relative_cost: float  # one repeat of the suite as it is costs 1


def what_if(mean: float, sd: float, threshold: float, drop: float, attempts: int) -> RerunOdds:
    """Model runs as independent normal draws, re-run until one reaches the threshold."""
    healthy_green = _green_rate(mean, sd, threshold)
    dropped_red = 1 - _green_rate(mean - drop, sd, threshold)
    z = np.linspace(-8.0, 8.0, 3201)
    best_below = np.array([normal_cdf(point) for point in z]) ** attempts
    expected_best = float(z[-1] - np.trapezoid(best_below, z))
    median_best = float(np.interp(0.5, best_below, z))
    return RerunOdds(
        false_red_rate=1 - healthy_green,
        merge_chances=[1 - dropped_red**attempt for attempt in range(1, attempts + 1)],
        best_of_mean=min(1.0, mean + sd * expected_best),
        effective_threshold=max(0.0, threshold - sd * median_best),
        expected_attempts=1 / healthy_green if healthy_green > ROUNDING else None,
    )


def levers(
    sd: float, cases: tuple[Floats, Floor] | None = None, judge_share: float | None = None
) -> list[Remedy]:
    """Ways to less noise, least sd first. `cases` are a floor's variances, and the floor."""
    found = [Remedy("more_repeats", k, sd / sqrt(k), k) for k in REPEATS_TRIED]
    found.append(Remedy("more_cases", CASES_FACTOR_TRIED, sd / sqrt(CASES_FACTOR_TRIED), CASES_FACTOR_TRIED))
    if cases:
        found += _case_levers(*cases)
    if judge_share:
        samples = JUDGE_SAMPLES_TRIED
        sampled_sd = sd * sqrt(1 - judge_share + judge_share / samples)
        found.append(Remedy("judge_samples", samples, sampled_sd, 1 + JUDGE_COST_SHARE * (samples - 1)))
        found.append(Remedy("checks_off_judge", 0, sd * sqrt(1 - judge_share), 1 - JUDGE_COST_SHARE))
    return sorted(found, key=lambda lever: lever.sd)


def _case_levers(case_variances: Floats, floor: Floor) -> list[Remedy]:
    unstable = np.zeros(len(case_variances), dtype=bool)
    unstable[propose_quarantine(case_variances)] = True
    if not unstable.any():
        return []
    repaired = sd_without(case_variances * ~unstable, np.zeros_like(unstable), floor)
    # Quarantined cases are still drawn, so they still cost.
    return [
        Remedy("repair_unstable", int(unstable.sum()), repaired, 1.0),
        Remedy("quarantine_unstable", int(unstable.sum()), sd_without(case_variances, unstable, floor), 1.0),
    ]


def _green_rate(mean: float, sd: float, threshold: float) -> float:
    if sd == 0:
        return float(mean >= threshold - ROUNDING)
    return normal_cdf((mean - threshold) / sd)
