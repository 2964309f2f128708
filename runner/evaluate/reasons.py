"""The verdict's one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.plan.model import Plan
from runner.stats.estimate import Difference
from runner.stats.gate import CRITICAL_MEAN, GateResult
from runner.views.base import Verdict
from runner.views.results import Changes

_MANY_CASES = 4
_MANY_SHARE = 0.05
_NAMED_CASES = 3


@dataclass(frozen=True, slots=True)
class Grounds:
    plan: Plan
    gate: GateResult | None  # None for a commit that changes nothing measured
    cases: Sequence[str]  # in the order of the gate's indices
    case_means: Sequence[float]
    mean: float
    compared: Difference | None
    changes: Changes
    broken: Sequence[str]  # the cases that got worse, worst first
    offset: float | None
    doubt: str | None  # why it cannot pass, though nothing fails


def explain(grounds: Grounds) -> tuple[Verdict, str]:
    gate = grounds.gate
    if gate and gate.verdict == "fail":
        return "fail", f"{_failure(grounds, gate)}."
    if grounds.doubt:
        return "inconclusive", grounds.doubt
    if gate is None:
        return "pass", "This commit changes nothing that the suite measures."
    assert gate.verdict
    return gate.verdict, f"{_no_failure(grounds, gate)}{_churn(grounds)}.{_despite(grounds, gate)}"


def _failure(grounds: Grounds, gate: GateResult) -> str:
    compared, threshold = grounds.compared, grounds.plan.threshold or 0
    if gate.cause == "critical":
        under = [index for index in gate.failed.critical if grounds.case_means[index] < CRITICAL_MEAN]
        subject = _critical(grounds, under or gate.failed.critical)
        if under:
            return f"{subject} {'scores' if len(under) == 1 else 'score'} under 0.5, confirmed by extra draws"
        return f"{subject} failed earlier in this pull request, and extra draws do not show a score over 0.5"
    if gate.cause != "threshold" and compared:
        broken = len(grounds.broken)
        advice = (
            f"start with the {_cases(broken)} that got worse"
            if broken
            else "the loss is spread over many cases"
        )
        fell = f"The mean is {-compared.delta:.3f} below the baseline's {compared.baseline_mean:.3f}"
        if gate.cause == "drop_remains":
            return f"{fell}, so the drop that failed this pull request earlier is not gone: {advice}"
        return f"{fell}, beyond noise: {advice}"
    below = f"The mean of {_beside(grounds.mean, threshold)} is under the threshold of {threshold:g}"
    if compared and compared.baseline_mean < threshold:
        both = f"{below}, as is the baseline's {compared.baseline_mean:.3f}"
        return f"{both} on the changed scoring set-up" if (grounds.offset or 0) < 0 else both
    return below


def _no_failure(grounds: Grounds, gate: GateResult) -> str:
    plan, compared, mean, found = grounds.plan, grounds.compared, grounds.mean, gate.comparison
    if gate.cause == "threshold":
        return (
            f"An earlier commit of this pull request was under the threshold of {plan.threshold:g}, and the "
            f"mean of {mean:.3f} is not over it beyond noise: improve the commit or ask an admin to override"
        )
    if compared is None:
        if plan.threshold is None:
            return f"There is no baseline and no threshold to hold the mean of {mean:.3f} to"
        return f"The mean of {mean:.3f} meets the threshold of {plan.threshold:g}; there is no baseline"
    if gate.cause == "unchanged":
        return "The target is the baseline's, so both have the very same draws"
    moved = f"{compared.delta:+z.3f} against the baseline"
    if gate.verdict == "pass":
        within = "No drop beyond noise" if found.tolerance is None else "No drop as large as the tolerance"
        return f"{within} ({moved}); drops smaller than {found.detectable_drop:.3f} can be missed"
    if gate.cause == "out_of_reach":
        return (
            f"A tolerance of {found.tolerance:.3g} is out of reach within {plan.max_repeats} repeats "
            f"({moved}): set `gate.tolerance` to {found.reachable:g} or more, or raise `gate.max_repeats`"
        )
    return (
        f"After {plan.max_repeats} repeats a drop of {found.tolerance:.3f} is neither shown nor ruled out "
        f"({moved}): read the changed cases, then change the commit or ask an admin to override"
    )


def _churn(grounds: Grounds) -> str:
    changes, compared = grounds.changes, grounds.compared
    worse = changes.degraded + changes.newly_erroring
    changed = changes.improved + worse
    many = changed >= max(_MANY_CASES, _MANY_SHARE * (changed + changes.unchanged))
    flat = compared and compared.interval[0] <= 0 <= compared.interval[1]
    if not (many and flat):
        return ""
    return f"; but the flat mean hides {changed} changed cases ({changes.improved} better, {worse} worse)"


def _despite(grounds: Grounds, gate: GateResult) -> str:
    """What is wrong with a commit that passes."""
    if gate.verdict != "pass":
        return ""
    said = f" {_cases(len(grounds.broken))} got worse: {_named(grounds.broken)}." if grounds.broken else ""
    if gate.excused.threshold:
        said += f" The mean is under the threshold of {grounds.plan.threshold:g}, but so is the baseline's."
    if cases := gate.excused.critical:
        verb = "is" if len(cases) == 1 else "are"
        said += f" {_critical(grounds, cases)} {verb} under 0.5, as in the baseline."
    return said


def _critical(grounds: Grounds, indices: Sequence[int]) -> str:
    return f"Critical case{'s' * (len(indices) > 1)} {_named([grounds.cases[index] for index in indices])}"


def _named(cases: Sequence[str]) -> str:
    more = f" and {len(cases) - _NAMED_CASES:,} more" if cases[_NAMED_CASES:] else ""
    return ", ".join(cases[:_NAMED_CASES]) + more


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count:,} cases"


def _beside(mean: float, threshold: float) -> str:
    """With enough digits to differ from the threshold."""
    return next(
        (text for digits in range(3, 10) if float(text := f"{mean:.{digits}f}") < threshold), repr(mean)
    )
