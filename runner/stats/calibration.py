"""A judge against people's labels."""

from dataclasses import dataclass

import numpy as np

from runner.stats.distributions import ROUNDING, Floats, Interval, Mask, wilson

PASS_MARK = 0.5


@dataclass(frozen=True, slots=True)
class Figure:
    value: float
    interval: Interval
    rows: int


@dataclass(frozen=True, slots=True)
class Calibration:
    """A measure is None where the rows cannot give it, as a false-pass rate with no failing label."""

    rows: int  # with at least one score
    unscored_rows: int
    agreement: Figure | None
    kappa: Figure | None
    false_pass: Figure | None  # of the rows that people failed
    false_fail: Figure | None  # of the rows that people passed
    self_agreement: Figure | None  # of two samples on one row


def calibrate(labels: Mask, scores: Floats) -> Calibration:
    """Compare labels (True passes) with (rows x samples) scores, NaN for unscored; 0.5 and up passes.

    The figures describe one sample of the judge. Samples of a row are not independent,
    so each row counts once, with the share of its samples that passed.
    """
    samples = (~np.isnan(scores)).sum(axis=1)
    scored = samples > 0
    labels, samples = labels[scored], samples[scored]
    passes = (scores[scored] >= PASS_MARK - ROUNDING).sum(axis=1)
    passed = passes / samples
    agreement = _rate(np.where(labels, passed, 1 - passed))
    repeated = samples > 1
    split_pairs = 2 * (passes * (samples - passes))[repeated] / (samples * (samples - 1))[repeated]
    return Calibration(
        rows=len(labels),
        unscored_rows=len(scored) - len(labels),
        agreement=agreement,
        kappa=agreement and _kappa(agreement, float(labels.mean()), float(passed.mean())),
        false_pass=_rate(passed[~labels]),
        false_fail=_rate(1 - passed[labels]),
        self_agreement=_rate(1 - split_pairs),
    )


def _rate(shares: Floats) -> Figure | None:
    rows = len(shares)
    return Figure(float(shares.mean()), wilson(float(shares.sum()), rows), rows) if rows else None


def _kappa(agreement: Figure, people_pass: float, judge_pass: float) -> Figure | None:
    """Cohen's kappa. Its interval is the agreement's, rescaled, with chance agreement held fixed."""
    chance = people_pass * judge_pass + (1 - people_pass) * (1 - judge_pass)
    if chance > 1 - ROUNDING:
        return None
    value, low, high = (
        max(-1.0, (rate - chance) / (1 - chance)) for rate in (agreement.value, *agreement.interval)
    )
    return Figure(value, (low, high), agreement.rows)
