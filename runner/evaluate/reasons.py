"""A verdict in words: what happened, and where the cause calls for it, what to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.evaluate import metric_reasons
from runner.plan.model import Plan
from runner.stats.estimate import Difference
from runner.stats.gate import CRITICAL_MEAN, GateResult
from runner.views.base import Verdict
from runner.views.results import Changes, InstrumentChange, Metric

_MANY_CASES = 4
_MANY_SHARE = 0.05
_NAMED_CASES = 3


class Explanation(NamedTuple):
    verdict: Verdict
    reason: str
    advice: str | None = None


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
    scoring: InstrumentChange | None
    blocker: Explanation | None  # why it cannot pass, though nothing fails
    metrics: Sequence[Metric]


def explain(grounds: Grounds) -> Explanation:
    gate = grounds.gate
    if gate and gate.verdict == "fail":
        alone = gate.cause == "metric"
        others = metric_reasons.failures(grounds.metrics, gate.metrics, alone=alone)
        said = others if alone else f"{_failure(grounds, gate)} {others}"
        return Explanation("fail", said.strip())
    if grounds.blocker:
        return grounds.blocker
    if gate is None:
        return Explanation("pass", _same_outputs(grounds))
    if gate.verdict == "inconclusive":
        return _undecided(grounds, gate)
    assert gate.verdict
    return Explanation(
        gate.verdict, f"{_no_failure(grounds, gate)}{_churn(grounds)}{_despite(grounds, gate)}"
    )


def _failure(grounds: Grounds, gate: GateResult) -> str:
    compared, threshold = grounds.compared, grounds.plan.threshold or 0
    if gate.cause == "critical":
        under = [index for index in gate.failed.critical if grounds.case_means[index] < CRITICAL_MEAN]
        subject = _critical(grounds, under or gate.failed.critical)
        must = "A critical case must score 0.5 or more, whatever the other cases do."
        if under:
            return f"{subject} scored under 0.5, also on extra repeats. {must}"
        return (
            f"{subject} failed earlier in this pull request, and extra repeats show no clear repair. {must}"
        )
    if gate.cause != "threshold" and compared:
        better = f", and {grounds.changes.improved:,} better" if grounds.changes.improved else ""
        where = f"{_cases(len(grounds.broken))} got worse{better}."
        if gate.cause == "drop_remains":
            return f"The drop that failed this pull request earlier is not gone: {_moved(compared)}. {where}"
        return f"Quality dropped: {_moved(compared)}, which is more than noise. {where}"
    below = f"The score of {_beside(grounds.mean, threshold)} is under the required {threshold:g}."
    if gate.comparison.cause == "unchanged" and grounds.scoring:
        return f"{_same_outputs(grounds)} {below}"
    if compared and compared.baseline_mean < threshold:
        stricter = ", as scored now" if grounds.scoring and (grounds.scoring.offset or 0) < 0 else ""
        return f"{below} So is the {compared.baseline_mean:.3f} of the version before this change{stricter}."
    return below


def _undecided(grounds: Grounds, gate: GateResult) -> Explanation:
    plan, found = grounds.plan, gate.comparison
    if gate.cause == "metric":
        return Explanation("inconclusive", *metric_reasons.inconclusive(grounds.metrics, gate.metrics))
    if gate.cause == "threshold":
        return Explanation(
            "inconclusive",
            f"An earlier commit of this pull request scored under the required {plan.threshold:g} "
            f"(`gate.threshold`). This one's {grounds.mean:.3f} is over it by so little that it may be luck.",
            "Improve the cases that lose points, and push again.",
        )
    assert grounds.compared
    unclear = f"It is not clear whether the outputs got worse: {_moved(grounds.compared)}, but"
    if gate.cause == "out_of_reach":
        return Explanation(
            "inconclusive",
            f"{unclear} they vary so much that {plan.max_repeats} repeats of each case cannot rule out a "
            f"drop of {found.tolerance:.3g}, as the suite demands.",
            f"Set `gate.tolerance` to {found.reachable:g} or more, or raise `gate.max_repeats`, in the suite "
            "file on the main branch. Then run the check again.",
        )
    return Explanation(
        "inconclusive",
        f"{unclear} they vary so much that {plan.max_repeats} repeats of each case neither showed nor "
        f"ruled out a drop of {found.tolerance:.3f}.",
        "Read the cases that scored lower. If they are really worse, fix them and push again. For more "
        "repeats, raise `gate.max_repeats` in the suite file on the main branch.",
    )


def _no_failure(grounds: Grounds, gate: GateResult) -> str:
    compared, mean, threshold = grounds.compared, grounds.mean, grounds.plan.threshold
    if compared is None:
        alone = "There is no earlier commit with this suite to compare with."
        if gate.cause == "metric":
            return f"The score is {mean:.3f}, and the suite's rules hold. {alone}"
        if threshold is None:
            return f"The score is {mean:.3f}, and was not judged. {alone}"
        return f"The score of {mean:.3f} meets the required {threshold:g}. {alone}"
    if gate.cause == "unchanged":
        return _same_outputs(grounds)
    found = gate.comparison
    within = "No drop beyond noise" if found.tolerance is None else "No drop large enough to fail"
    return f"{within}: {_moved(compared)}. Drops smaller than {found.detectable_drop:.3f} can be missed."


def _same_outputs(grounds: Grounds) -> str:
    scoring, mean = grounds.scoring, grounds.mean
    if scoring is None:
        return f"Nothing that the suite tests has changed, so the score stays at {mean:.3f}."
    only = "Only the scoring set-up changed, not the product"
    if "cases" in scoring.parts or scoring.offset is None:
        return f"{only}: on the cases as they are now, it scores {mean:.3f}."
    if not round(scoring.offset, 3):
        return f"{only}: the same outputs, scored anew, still get {mean:.3f}."
    return f"{only}: the same outputs, scored anew, get {mean:.3f} in place of {mean - scoring.offset:z.3f}."


def _moved(compared: Difference) -> str:
    before, after = f"{compared.baseline_mean:.3f}", f"{compared.baseline_mean + compared.delta:z.3f}"
    if before == after:
        return f"the score stayed at {after}"
    return f"the score {'rose' if compared.delta > 0 else 'fell'} from {before} to {after}"


def _churn(grounds: Grounds) -> str:
    changes, compared = grounds.changes, grounds.compared
    worse = changes.degraded + changes.newly_erroring
    changed = changes.improved + worse
    many = changed >= max(_MANY_CASES, _MANY_SHARE * (changed + changes.unchanged))
    flat = compared and compared.interval[0] <= 0 <= compared.interval[1]
    if not (many and flat):
        return ""
    return f" The flat score hides {changed} changed cases ({changes.improved} better, {worse} worse)."


def _despite(grounds: Grounds, gate: GateResult) -> str:
    """What is wrong with a commit that passes."""
    if gate.verdict != "pass":
        return ""
    said = f" {_cases(len(grounds.broken))} got worse: {_named(grounds.broken)}." if grounds.broken else ""
    if gate.excused.threshold:
        said += (
            f" The score is under the required {grounds.plan.threshold:g}, but was before this change too."
        )
    if cases := gate.excused.critical:
        said += f" {_critical(grounds, cases)} scored under 0.5, as before this change."
    return said + metric_reasons.excuses(grounds.metrics, gate.excused.limits)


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
