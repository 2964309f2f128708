"""The comparison with a baseline: when it fails, when it passes, and how far it draws until then.

Looks are spaced by a constant ratio from the first that could settle anything, so constant lines
give about the same error rates at any tolerance. `benchmarks/simulate.py` measures them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

from runner.stats.contrast import MOST_RESHUFFLING, Contrast, Noise
from runner.stats.distributions import ROUNDING, Z95_ONE_SIDED

Tolerance = float | Literal["auto"] | None
Verdict = Literal["pass", "fail", "inconclusive", "ungated"]
Cause = Literal[
    "critical",  # fail: a critical case is under 0.5
    "drop",  # fail: the drop from the baseline is beyond noise
    "drop_remains",  # fail: half of an earlier fail's drop is still there
    "threshold",  # fail: the mean is under the threshold
    "max_repeats",  # inconclusive: neither a drop nor its absence showed in time
    "out_of_reach",  # inconclusive: `max_repeats` cannot resolve the tolerance
    "within_tolerance",  # pass: a drop of the tolerance is ruled out
    "within_noise",  # pass: no drop beyond noise
    "unchanged",  # pass: both sides have the very same draws
    "above_threshold",  # pass: there is no baseline, and the threshold is met
    "metric",  # any verdict: it is that of another metric than the mean
    "min",  # any verdict: these three are a rule's limits
    "max",
    "max_increase",
    "limit_in_noise",  # inconclusive: a limit that failed earlier is not met beyond noise
    "unmeasured",  # inconclusive: a rule's metric has no value
    "excused",  # pass: the baseline is beyond the limit too, and the candidate is no worse
    "no_gate",  # ungated
    "more_draws",  # no verdict yet
]

# The lines are in standard errors of repeat noise.
SINGLE_LOOK_LINE = 2.12
FAIL_LINE = 2.5
HALF_TOLERANCE_LINE = 2.7
PASS_LINE = 2.3
STRICT_PASS_LINE = 2.8
AUTO_MARGIN = 1.1  # how far `auto` lies past the line where drops fail; more repeats make up the rest
DEFAULT_REPEATS = 3
GROWTH = 4 / 3
FIRST_USEFUL_LOOK = 1.4  # the tolerance in standard errors
# Fewer draws of a case say too little of its noise to set a tolerance by, or to give one up.
DRAWS_TO_KNOW_NOISE = 3
# The reach is itself an estimate, so a tolerance somewhat short of it gets its chance.
CLEARLY_OUT_OF_REACH = 0.6


@dataclass(frozen=True, slots=True)
class Rule:
    threshold: float | None
    tolerance: Tolerance
    max_repeats: int
    repeats: int = DEFAULT_REPEATS  # what the job draws before its first look


@dataclass(frozen=True, slots=True)
class Finding:
    """What one part of the gate says: a verdict, or how many draws a case should have."""

    verdict: Verdict | None
    cause: Cause
    repeats: int = 0
    tolerance: float | None = None  # the number in force
    reachable: float | None = None  # the least tolerance that `max_repeats` resolves
    detectable_drop: float | None = None  # smaller drops can be missed
    drop: float | None = None  # of a metric, from the baseline


def detectable_drop(noise: Noise, tolerance: Tolerance, repeats: int) -> float:
    """A drop on these cases that the gate catches at least 95% of the time. Smaller ones can be missed."""
    if tolerance == "auto":
        return min(_resolution(noise, repeats), MOST_RESHUFFLING)
    if tolerance is not None:
        return tolerance
    drop = 0.0
    for _ in range(8):  # a drop brings noise of its own, so this is a fixed point
        drop = noise.fail_line(repeats, drop or 1 / noise.cases) + Z95_ONE_SIDED * noise.stderr(repeats, drop)
    return min(drop, 1.0)


def _resolution(noise: Noise, repeats: int) -> float:
    """The least drop that can be told from both noises, given more repeats where it is close."""
    repeats = max(repeats, DRAWS_TO_KNOW_NOISE)
    line = noise.fail_line(repeats)
    return line + AUTO_MARGIN * noise.stderr(repeats, line)


def cases_needed(noise: Noise, tolerance: float, repeats: int) -> int | None:
    """How many cases like these tell a drop of `tolerance` from both noises. None if no number does."""
    cases = 5
    while _resolution(replace(noise, cases=cases), repeats) > tolerance:
        cases += max(5, 10 ** (len(str(cases)) - 2))
        if cases > 1_000_000:
            return None
    return cases


def judge(
    contrast: Contrast,
    rule: Rule,
    drawn: tuple[int, int | None],
    earlier_drops: Sequence[float],
) -> Finding:
    """One look. `drawn` is each side's repeats so far; the baseline's is None if it can draw no more."""
    repeats = min(count for count in drawn if count is not None)
    enough = min(DRAWS_TO_KNOW_NOISE, rule.max_repeats)
    if rule.tolerance is None and not earlier_drops:
        finding = single_look(contrast, rule.repeats)
        # One or two draws of a few cases cannot show even a collapse, and must not pass it.
        if finding.verdict == "pass" and contrast.drop >= MOST_RESHUFFLING and repeats < enough:
            return Finding(None, "more_draws", enough)
        return finding
    setting = "auto" if rule.tolerance is None else rule.tolerance
    tolerance = detectable_drop(contrast.noise, setting, rule.repeats)
    # An `auto` under its cap is an estimate, and after a fail each rewording is one more chance.
    estimated = setting == "auto" and tolerance < MOST_RESHUFFLING
    pass_line = STRICT_PASS_LINE if estimated or earlier_drops else PASS_LINE
    retired = drawn[1] is None
    reachable = contrast.least_ruled_out(rule.max_repeats, 0 if retired else rule.max_repeats, pass_line)
    if rule.tolerance is None or retired:
        # Neither an earlier fail nor a retired baseline may block the repair for good.
        tolerance = max(tolerance, reachable)

    drop = contrast.drop + ROUNDING
    too_large = contrast.beyond_reshuffling or drop >= tolerance
    # After a fail, reshuffling no longer excuses a drop that is nearer to that one than to none.
    remains = any(drop >= earlier / 2 for earlier in earlier_drops)
    suspect = drop >= tolerance / 2 and (too_large or remains)
    shown = contrast.evidence_of_drop >= FAIL_LINE
    if setting != "auto":
        # A number is a promise that a drop under half of it passes, so chance must not carry one over.
        over_half = drop - tolerance / 2 >= HALF_TOLERANCE_LINE * contrast.stderr
        shown, suspect = shown and over_half, suspect and (over_half or bool(earlier_drops))

    if suspect and shown:
        finding = Finding("fail", "drop" if too_large else "drop_remains")
    elif setting == "auto" and (drawn[1] or enough) < enough:
        finding = Finding(None, "more_draws", enough)
    elif not suspect and contrast.evidence_against(tolerance) >= pass_line:
        finding = Finding("pass", "within_tolerance")
    elif repeats >= rule.max_repeats:
        if retired:
            return single_look(contrast, repeats)
        finding = Finding("inconclusive", "max_repeats")
    elif setting != "auto" and repeats >= enough and tolerance < CLEARLY_OUT_OF_REACH * reachable:
        finding = Finding("inconclusive", "out_of_reach")
    else:
        finding = Finding(None, "more_draws", min(_next_look(contrast, tolerance, repeats), rule.max_repeats))
    return replace(finding, tolerance=tolerance, reachable=reachable, detectable_drop=tolerance)


def single_look(contrast: Contrast, repeats: int) -> Finding:
    detectable = detectable_drop(contrast.noise, None, repeats)
    too_large = contrast.beyond_reshuffling or contrast.drop + ROUNDING >= MOST_RESHUFFLING
    if too_large and contrast.evidence_of_drop >= SINGLE_LOOK_LINE:
        return Finding("fail", "drop", detectable_drop=detectable)
    return Finding("pass", "within_noise", detectable_drop=detectable)


def _next_look(contrast: Contrast, tolerance: float, repeats: int) -> int:
    """The repeats at the next look: a third more, or up to four times as many while nothing could show."""
    shortfall = FIRST_USEFUL_LOOK * contrast.stderr / max(tolerance, contrast.stderr / 2)
    return max(ceil(repeats * GROWTH), int(repeats * min(shortfall**2, 4)))
