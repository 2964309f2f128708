"""In words, what a metric beside the mean did to the verdict."""

from collections.abc import Mapping, Sequence

from runner.stats.gate import MEAN
from runner.stats.sequential import Finding, Verdict
from runner.views.base import figure
from runner.views.results import Metric

_TOLD = 2  # further metrics are only named
_NAMED = 3


def with_verdict(
    metrics: Sequence[Metric], findings: Mapping[str, Finding], verdict: Verdict
) -> list[Metric]:
    """Those with a rule come first, and then the largest drops."""
    names = {name for name, found in findings.items() if found.verdict == verdict and name != MEAN}
    return sorted((m for m in metrics if m.name in names), key=lambda m: (m.rule is None, m.delta or 0))


def failures(metrics: Sequence[Metric], findings: Mapping[str, Finding], *, alone: bool) -> str:
    """Empty if none failed. Beside another cause, those with no rule are only named."""
    failed = with_verdict(metrics, findings, "fail")
    said = [_failure(each, findings[each.name]) for each in failed[:_TOLD] if alone or each.rule]
    if rest := [each.name for each in failed[len(said) :]]:
        more = f" and {len(rest) - _NAMED:,} more" if rest[_NAMED:] else ""
        said.append(f"Metrics that also failed: {', '.join(_explained(rest[:_NAMED]))}{more}.")
    return " ".join(said)


def _explained(names: Sequence[str]) -> list[str]:
    """The first of each kind says what it is."""
    meanings = {"tag": " (the cases with that tag)", "scorer": " (one of the checks on each output)"}
    return [name + meanings.pop(name.partition(":")[0], "") for name in names]


def _failure(metric: Metric, found: Finding) -> str:
    rule, moved = metric.rule, _moved(metric)
    if found.cause == "drop_remains":
        return f"{moved}, so the drop that failed this pull request earlier is not gone."
    if found.cause == "drop":
        ruled = rule and rule.tolerance not in (None, "auto")
        return f"{moved}, {'more than its rule tolerates' if ruled else 'which is more than noise'}."
    return f"{moved}, and its rule {_demand(metric, found)}."


def _demand(metric: Metric, found: Finding) -> str:
    assert metric.rule
    limit = getattr(metric.rule, found.cause)
    if found.cause == "max_increase":
        return f"allows {100 * limit:g}% more"
    shown = f"{limit:g}" if metric.unit == "score" else figure(limit, metric.unit)
    return f"{'requires at least' if found.cause == 'min' else 'allows at most'} {shown}"


def inconclusive(metrics: Sequence[Metric], findings: Mapping[str, Finding]) -> tuple[str, str]:
    """Why the first inconclusive metric is so, and what to do."""
    metric = with_verdict(metrics, findings, "inconclusive")[0]
    found = findings[metric.name]
    if found.cause == "unmeasured":
        return _unmeasured(metric)
    if found.cause == "limit_in_noise":
        return (
            f"{_moved(metric)}. It failed earlier in this pull request, and now meets its rule "
            "by so little that it may be luck.",
            "Improve it further, and push again.",
        )
    unclear = f"{_moved(metric)}, but it varies so much that the repeats allowed cannot tell that from noise."
    if found.cause == "out_of_reach" and metric.rule and metric.rule.tolerance:
        wider = f"Set the rule's `tolerance` to {found.reachable:g} or more"
        return unclear, f"{wider}, or raise `gate.max_repeats`, on the main branch. Then run the check again."
    return unclear, "If it is really worse, fix it and push again. More cases would measure it better."


def _unmeasured(metric: Metric) -> tuple[str, str]:
    cannot = f"The rule on {metric.name} cannot be checked"
    if metric.unit in ("score", "cases"):
        return (
            f"{cannot}: this commit has no case with that scorer, tag or class.",
            "Rebase onto the main branch. To rename or remove it, first take the rule off the main branch.",
        )
    if metric.value is None:
        return (
            f"{cannot}: the target's outputs come with no such figure.",
            "Have the target report its usage, and price its model. Or take the rule off the main branch.",
        )
    why = "cannot run beside this one" if metric.unit == "seconds" else "has no such figure"
    return (
        f"{cannot}: the version before this change {why}.",
        "Give the rule a `max` in place of `max_increase`, on the main branch.",
    )


def excuses(metrics: Sequence[Metric], names: Sequence[str]) -> str:
    said = (_moved(each) for each in metrics if each.name in names)
    return "".join(f" {moved}: it misses its rule, but did before this change too." for moved in said)


def _moved(metric: Metric) -> str:
    """A name keeps its spelling, so a word goes before it."""
    assert metric.value is not None
    subject, now = f"The metric {metric.name}", figure(metric.value, metric.unit)
    each = " an output" if metric.unit in ("usd", "tokens") else ""
    if metric.baseline is None or metric.delta is None or figure(metric.baseline, metric.unit) == now:
        return f"{subject} is {now}{each}"
    moved = (
        f"{'rose' if metric.value > metric.baseline else 'fell'} from {figure(metric.baseline, metric.unit)}"
    )
    share = f" ({metric.delta / metric.baseline:+.0%})" if metric.unit != "score" and metric.baseline else ""
    return f"{subject} {moved} to {now}{each}{share}"
