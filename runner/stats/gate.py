"""The verdict, or the draws that it still needs.

`decide` keeps no state: call it, draw what it asks for, and call it again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from runner.stats import sequential
from runner.stats.contrast import Contrast, Noise
from runner.stats.distributions import ROUNDING, Z95, Z95_ONE_SIDED, Ints, Mask
from runner.stats.estimate import estimate
from runner.stats.metrics import Gated, MetricGate
from runner.stats.sequential import DRAWS_TO_KNOW_NOISE, FAIL_LINE, Cause, Finding, Rule, Verdict
from runner.stats.tally import COIN_FLIP, Floor, Tally, pooled_noise

CRITICAL_MEAN = 0.5
CRITICAL_DRAWS_TO_PASS = 5  # a case that is right three times in ten passes all five once in 400
CRITICAL_DRAWS_TO_FAIL = 10
MOST_CRITICAL_DRAWS = 40
CRITICAL_LINE = 2.2  # in standard errors of a coin flip: 5 of 5, 9 of 10, 15 of 20

MEAN = "mean"
_NO_GATE = Finding("ungated", "no_gate")
_PRECEDENCE = ("fail", None, "inconclusive", "pass", "ungated")


@dataclass(frozen=True, slots=True)
class Failures:
    """What failed: in one verdict, or in all the earlier ones of a pull request."""

    drops: Sequence[float] = ()  # from the baseline
    threshold: bool = False
    critical: Sequence[int] = ()  # the cases' indices
    metric_drops: Mapping[str, float] = field(default_factory=dict)
    limits: Sequence[str] = ()  # the metrics that were beyond one


NO_FAILURES = Failures()


@dataclass(frozen=True, slots=True)
class GateResult:
    verdict: Verdict | None
    cause: Cause
    more_candidate: Ints  # extra draws of each case; all 0 once there is a verdict
    more_baseline: Ints  # 0 for shared cases, whose draws the candidate's side brings
    comparison: Finding  # with the baseline
    metrics: Mapping[str, Finding]  # the worst of each metric that gates, and the mean's under `MEAN`
    noise: Noise | None  # what that comparison showed, if any case differs
    threshold_in_noise: bool
    failed: Failures
    excused: Failures  # the baseline fails these too, and the candidate is no worse


def decide(
    candidate: Tally,
    baseline: Tally | None,
    *,
    shared: Mask,
    critical: Mask,
    rule: Rule,
    metrics: Sequence[Gated] = (),
    floor: Floor | None = None,
    earlier: Failures = NO_FAILURES,
    baseline_can_draw: bool = True,
    may_excuse: bool = False,
) -> GateResult:
    """Judge a candidate. Cases with `baseline.n` of 0 count only for the threshold and as critical cases.

    With `may_excuse`, what the baseline fails too does not fail a candidate that is no worse.
    No case is asked for more than `rule.max_repeats` draws in all, or 40 for a critical one.
    """
    baseline = baseline or Tally.empty(len(candidate))
    compared = baseline.n > 0
    differs, may_excuse = compared & ~shared, may_excuse and bool(compared.any())

    comparison, contrast = _NO_GATE, None
    if differs.any():
        contrast = Contrast.between(candidate, baseline, differs, floor)
        drawn = int(baseline.drawn[differs].min()) if baseline_can_draw else None
        comparison = sequential.judge(
            contrast, rule, (int(candidate.drawn[differs].min()), drawn), earlier.drops
        )
    elif compared.any():
        comparison = Finding(
            "pass", "unchanged", tolerance=None if rule.tolerance == "auto" else rule.tolerance
        )

    threshold, in_noise, threshold_excused = _NO_GATE, False, False
    if rule.threshold is not None:
        draws_more = rule.tolerance is not None or earlier.threshold or bool(earlier.drops)
        threshold, in_noise = _meet_threshold(
            candidate, ~shared, rule.threshold, rule.max_repeats * draws_more, floor, earlier.threshold
        )
        if threshold.verdict == "fail" and may_excuse:
            low_before = baseline.mean[compared].mean() < rule.threshold - ROUNDING
            worse = contrast and sequential.single_look(contrast, rule.repeats).verdict == "fail"
            if low_before and not worse:
                threshold, threshold_excused = _NO_GATE, True

    cases = _CriticalCases(candidate, baseline, shared, critical, earlier, baseline_can_draw, may_excuse)
    judged = MetricGate(
        rule,
        shared,
        contrast,
        comparison.tolerance or 0.0,
        earlier.metric_drops,
        earlier.limits,
        baseline_can_draw,
        may_excuse,
    ).judge(metrics)
    worst = {name: _worst(found) for name, found in judged.items() if found}
    mean = _worst([comparison, threshold])
    finding = _worst([mean, *(replace(each, cause="metric") for each in worst.values())])
    if cases.failed.any():
        finding = Finding("fail", "critical")
    more_candidate, more_baseline = cases.more_candidate, cases.more_baseline
    if finding.verdict is None:
        wanted = np.maximum(comparison.repeats * differs, threshold.repeats * ~shared)
        more_candidate = np.maximum(more_candidate, wanted - candidate.drawn)
        on_both = comparison.repeats * differs - baseline.drawn
        for metric in metrics:
            if repeats := max((each.repeats for each in judged[metric.name]), default=0):
                own = ~shared[metric.cases] & (metric.candidate.n > 0)
                np.maximum.at(more_candidate, metric.cases, own * (repeats - metric.candidate.drawn))
                own &= metric.baseline.n > 0
                np.maximum.at(on_both, metric.cases, own * (repeats - metric.baseline.drawn))
        more_baseline = np.maximum(more_baseline, on_both * baseline_can_draw)
    elif more_candidate.any() or more_baseline.any():
        finding = Finding(None, "more_draws")
    drops = [contrast.drop] if contrast and comparison.verdict == "fail" else []
    every = [(name, each) for name, found in judged.items() for each in found]
    failed = [(name, each.drop) for name, each in every if each.verdict == "fail"]
    return GateResult(
        finding.verdict,
        finding.cause,
        more_candidate,
        more_baseline,
        comparison,
        worst if mean.verdict == "ungated" else {MEAN: mean, **worst},
        contrast.noise if contrast else None,
        in_noise,
        failed=Failures(
            drops,
            threshold.verdict == "fail",
            np.flatnonzero(cases.failed).tolist(),
            {name: drop for name, drop in failed if drop},
            [name for name, drop in failed if not drop],
        ),
        excused=Failures(
            threshold=threshold_excused,
            critical=np.flatnonzero(cases.excused).tolist(),
            limits=[name for name, each in every if each.cause == "excused"],
        ),
    )


def _worst(findings: Iterable[Finding]) -> Finding:
    """Of equally bad ones, the first."""
    return min(findings, key=lambda part: _PRECEDENCE.index(part.verdict))


def _meet_threshold(
    candidate: Tally,
    unshared: Mask,
    threshold: float,
    max_repeats: int,
    floor: Floor | None,
    failed_before: bool,
) -> tuple[Finding, bool]:
    """Hold the mean to the threshold, and say whether the threshold is inside the mean's noise."""
    whole = estimate(candidate, floor)
    gap = whole.mean - threshold
    in_noise = abs(gap) < Z95 * whole.stderr
    margin = 0.0
    if in_noise and unshared.any():
        own = candidate.take(unshared)
        repeats = int(own.drawn.min())
        steady = repeats >= DRAWS_TO_KNOW_NOISE and own.m2.max() < ROUNDING
        stderr = whole.stderr if unshared.all() else estimate(own).stderr * len(own) / len(candidate)
        if abs(gap) < Z95 * stderr and not steady:
            if repeats < max_repeats:
                wanted = min(max(2 * repeats, DRAWS_TO_KNOW_NOISE), max_repeats)
                return Finding(None, "more_draws", wanted), True
            margin = Z95_ONE_SIDED * stderr * failed_before
    if gap < -ROUNDING:
        return Finding("fail", "threshold"), in_noise
    if gap < margin - ROUNDING:
        return Finding("inconclusive", "threshold"), in_noise
    return Finding("pass", "above_threshold"), in_noise


class _CriticalCases:
    """Each is drawn until it is clearly over or under 0.5, or has 40 draws and is taken as it stands."""

    def __init__(
        self,
        candidate: Tally,
        baseline: Tally,
        shared: Mask,
        critical: Mask,
        earlier: Failures,
        baseline_can_draw: bool,
        may_excuse: bool,
    ) -> None:
        self.more_candidate, self.more_baseline = np.zeros((2, len(candidate)), dtype=np.int64)
        self.failed, self.excused = np.zeros((2, len(candidate)), dtype=bool)
        if may_excuse:
            self.excused = critical & shared & (candidate.mean < CRITICAL_MEAN - ROUNDING)
            critical = critical & ~shared
        if not critical.any():
            return
        failed_before = np.isin(np.arange(len(candidate)), earlier.critical)
        # After a fail, a case must be over the line beyond noise, or rewording would get it through.
        margin = failed_before * Z95_ONE_SIDED * np.sqrt(candidate.variance / candidate.n)
        under = critical & (candidate.mean < CRITICAL_MEAN + margin - ROUNDING)
        open_after = critical & _unsettled(candidate, under | failed_before)
        open_before = np.zeros_like(critical)
        comparable = under & ~open_after & (baseline.n > 0) & may_excuse
        if comparable.any():
            under_before = baseline.mean < CRITICAL_MEAN - ROUNDING
            worse = np.zeros_like(critical)
            variance, _ = pooled_noise(candidate.take(comparable), baseline.take(comparable))
            drop = baseline.mean - candidate.mean
            worse[comparable] = drop[comparable] > FAIL_LINE * np.sqrt(variance) + ROUNDING
            excused = comparable & under_before & ~worse
            lower = excused & (drop > ROUNDING)
            open_after |= lower & (candidate.drawn < MOST_CRITICAL_DRAWS)
            open_before = comparable & _unsettled(baseline, under_before)
            open_before |= lower & (baseline.drawn < MOST_CRITICAL_DRAWS)
            open_before &= baseline_can_draw
            self.excused |= excused
        self.failed = under & ~(open_after | open_before | self.excused)
        self.more_candidate = _more_draws(candidate, under | failed_before) * open_after
        self.more_baseline = _more_draws(baseline, baseline.mean < CRITICAL_MEAN) * open_before


def _unsettled(tally: Tally, doubted: Mask) -> Mask:
    least = np.where(doubted, CRITICAL_DRAWS_TO_FAIL, CRITICAL_DRAWS_TO_PASS)
    clear = np.abs(tally.mean - CRITICAL_MEAN) * np.sqrt(tally.n / COIN_FLIP) >= CRITICAL_LINE
    settled = (tally.drawn >= least) & (clear | (tally.m2 < ROUNDING))
    unsettled: Mask = ~settled & (tally.drawn < MOST_CRITICAL_DRAWS)
    return unsettled


def _more_draws(tally: Tally, doubted: Mask) -> Ints:
    """Up to the next of 5, 10, 20 and 40 draws."""
    steps = np.array([CRITICAL_DRAWS_TO_PASS, CRITICAL_DRAWS_TO_FAIL, 20, MOST_CRITICAL_DRAWS])
    wanted = steps[np.searchsorted(steps[:-1], tally.drawn, side="right")]
    more: Ints = np.maximum(np.maximum(wanted, doubted * CRITICAL_DRAWS_TO_FAIL) - tally.drawn, 0)
    return more
