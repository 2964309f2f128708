"""The verdict's one sentence."""

from dataclasses import dataclass
from math import ceil

from runner.plan.model import Plan
from runner.stats.estimate import Comparison, Estimate
from runner.stats.gate import Decision
from runner.views.base import Verdict
from runner.views.results import Changes

_MANY_CASES = 4
_MANY_SHARE = 0.05
_NAMED_CASES = 3


@dataclass(frozen=True, slots=True)
class Evidence:
    plan: Plan
    decision: Decision | None  # None for a commit that changes nothing measured
    whole: Estimate
    compared: Comparison | None
    changes: Changes
    offset: float | None
    doubt: str | None  # why it cannot pass, though nothing fails
    failed_critical: list[str]

    @property
    def detectable_drop(self) -> float | None:
        """The sequential rule is built to catch the tolerance. The comparison's figure is for one look."""
        if self.decision and self.decision.cause == "within_tolerance":
            return self.decision.tolerance
        return self.compared.detectable_drop if self.compared else None


def explain(evidence: Evidence) -> tuple[Verdict, str, float | None]:
    """The verdict, its reason, and for a fail, the drop that later candidates must show to be gone."""
    decision, compared = evidence.decision, evidence.compared
    if decision is None:
        return "pass", "This commit changes nothing that the suite measures.", None
    assert decision.verdict
    if decision.verdict == "fail":
        shortfall = (evidence.plan.threshold or 0) - evidence.whole.mean
        drop = max(-compared.delta if compared else 0, shortfall, 1 / len(evidence.plan.cases))
        return "fail", f"{_failure(evidence, decision)}.", drop
    if evidence.doubt:
        return "inconclusive", evidence.doubt, None
    return decision.verdict, f"{_no_failure(evidence, decision)}{_churn(evidence)}.", None


def _failure(evidence: Evidence, decision: Decision) -> str:
    compared, changes, threshold = evidence.compared, evidence.changes, evidence.plan.threshold
    if decision.cause == "critical":
        cases = evidence.failed_critical
        named = ", ".join(cases[:_NAMED_CASES]) + (
            f" and {len(cases) - _NAMED_CASES} more" if cases[_NAMED_CASES:] else ""
        )
        subject = f"Critical case {named} scores" if len(cases) == 1 else f"Critical cases {named} score"
        return f"{subject} under 0.5, confirmed by extra draws"
    if decision.cause == "drop" and compared:
        broken = changes.degraded + changes.newly_erroring
        advice = (
            f"start with the {_cases(broken)} that got worse"
            if broken
            else "the loss is spread over many cases"
        )
        fell = f"The mean is {-compared.delta:.3f} below the baseline's {compared.baseline_mean:.3f}"
        return f"{fell}, beyond noise: {advice}"
    under = (
        f"The mean of {_beside(evidence.whole.mean, threshold or 0)} is under the threshold of {threshold:g}"
    )
    if compared and compared.baseline_mean < (threshold or 0):
        moved = (evidence.offset or 0) < 0
        both = f"{under}, as is the baseline's {compared.baseline_mean:.3f}"
        return f"{both} on the changed instrument" if moved else both
    return under


def _no_failure(evidence: Evidence, decision: Decision) -> str:
    plan, compared, mean = evidence.plan, evidence.compared, evidence.whole.mean
    if compared is None:
        if plan.threshold is None:
            return f"There is no baseline and no threshold to hold the mean of {mean:.3f} to"
        return f"The mean of {mean:.3f} meets the threshold of {plan.threshold:g}; there is no baseline"
    if decision.cause == "unchanged":
        return "The target is the baseline's, so both have the very same draws"
    moved = f"{compared.delta:+.3f} against the baseline"
    if decision.verdict == "pass":
        return (
            f"No drop beyond noise ({moved}); drops smaller than {evidence.detectable_drop:.3f} can be missed"
        )
    reach = ceil((decision.reachable_tolerance or 0) * 1000) / 1000
    if decision.cause == "out_of_reach":
        return (
            f"A tolerance of {decision.tolerance:.3g} is out of reach within {plan.max_repeats} repeats "
            f"({moved}): set `gate.tolerance` to {reach:g} or more, or raise `gate.max_repeats`"
        )
    return (
        f"After {plan.max_repeats} repeats a drop of {decision.tolerance:.3f} is neither shown nor ruled out "
        f"({moved}): read the changed cases, then change the commit or ask an admin to override"
    )


def _churn(evidence: Evidence) -> str:
    changes, compared = evidence.changes, evidence.compared
    worse = changes.degraded + changes.newly_erroring
    changed = changes.improved + worse
    many = changed >= max(_MANY_CASES, _MANY_SHARE * (changed + changes.unchanged))
    flat = compared and compared.interval[0] <= 0 <= compared.interval[1]
    if not (many and flat):
        return ""
    return f"; but the flat mean hides {changed} changed cases ({changes.improved} better, {worse} worse)"


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count:,} cases"


def _beside(mean: float, threshold: float) -> str:
    """With enough digits to differ from the threshold."""
    return next(
        (text for digits in range(3, 10) if float(text := f"{mean:.{digits}f}") < threshold), repr(mean)
    )
