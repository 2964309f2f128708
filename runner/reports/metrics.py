"""The sections on a job's metrics: each beside its baseline, and a classifier's confusion matrix."""

from collections.abc import Iterator

from runner.reports.sections import Section, Table, listing
from runner.reports.wording import MISSING, signed
from runner.views.base import figure
from runner.views.results import Confusion, EvaluationResult, Measured, Metric

METRICS_SHOWN = 50
MOST_CLASSES_SHOWN = 10  # a wider matrix cannot be read, so its mistakes are listed instead
_NO_CLASS = "(none)"


def sections(result: Measured) -> Iterator[Section]:
    yield _metrics(result)
    for number, matrix in enumerate(result.confusion):
        yield _confusion(f"confusion{number or ''}", matrix)


def come_first(result: EvaluationResult) -> bool:
    """Before the cases, where a metric says more than the headline's mean."""
    blocking = {each.name for each in result.blocking_metrics}
    return bool(blocking) and "mean" not in blocking


def _metrics(result: Measured) -> Section:
    # A result of an earlier release has only the means.
    metrics = result.metrics or [
        Metric(name=f"{kind}:{name}", unit="score", value=value)
        for kind, means in (("scorer", result.scorers), ("tag", result.tags))
        for name, value in means.items()
    ]
    metrics = sorted(metrics, key=_place)
    columns = {
        "Metric": [each.name for each in metrics],
        "Value": [_written(each.value, each) for each in metrics],
        "Baseline": [_written(each.baseline, each) for each in metrics],
        "Change": [_change(each) for each in metrics],
        "Rule": [_rule(each) for each in metrics],
        "Verdict": [each.verdict or MISSING for each in metrics],
    }
    if isinstance(result, EvaluationResult) and result.same_outputs:
        del columns["Baseline"], columns["Change"]
    columns = {title: cells for title, cells in columns.items() if set(cells) != {MISSING}}
    numbers = [at for at, title in enumerate(columns) if title in ("Value", "Baseline", "Change")]
    table = Table(list(columns), list(zip(*columns.values(), strict=True)), numbers)
    usage = [each for each in metrics if each.unit in ("usd", "tokens", "seconds")]
    lines = ["Cost, tokens and latency are for one output, without its scoring."] if usage else []
    if any(each.name.startswith("tag:") for each in metrics):
        lines.insert(0, "A tag's row is the score of the cases that have that tag.")
    if "Baseline" in columns and any(each.baseline is not None and each.delta is None for each in usage):
        lines.append("The baseline's latency was measured at another time, so it is not compared.")
    return listing("metrics", "Metrics", table, lines=lines, shown=METRICS_SHOWN)


def _place(metric: Metric) -> tuple[bool, bool, float]:
    """What blocks comes first. Tags come last, the worst first, since there can be more than are shown."""
    plain_tag = metric.name.startswith("tag:") and not metric.rule
    standing = metric.value if metric.delta is None else metric.delta
    return metric.verdict not in ("fail", "inconclusive"), plain_tag, (standing or 0) * plain_tag


def _written(value: float | None, metric: Metric) -> str:
    return MISSING if value is None else figure(value, metric.unit)


def _change(metric: Metric) -> str:
    if metric.delta is None or metric.unit == "score":
        return signed(metric.delta)
    return f"{metric.delta / metric.baseline:+z.0%}" if metric.baseline else MISSING


def _rule(metric: Metric) -> str:
    if (rule := metric.rule) is None:
        return MISSING
    limits = {"at least": rule.min, "at most": rule.max}
    terms = [f"{words} {figure(limit, metric.unit)}" for words, limit in limits.items() if limit is not None]
    terms += [f"tolerance {rule.tolerance}"] if rule.tolerance else []
    terms += [] if rule.max_increase is None else [f"at most {100 * rule.max_increase:+g}%"]
    return ", ".join(terms)


def _confusion(key: str, matrix: Confusion) -> Section:
    given, by_class = [*matrix.classes, _NO_CLASS], list(zip(matrix.classes, matrix.counts, strict=True))
    what = f"Counts of outputs, as the scorer {matrix.scorer} reads them."
    if len(matrix.classes) <= MOST_CLASSES_SHOWN:
        rows = [[name, *(f"{count:,}" for count in counts)] for name, counts in by_class]
        table = Table(["Expected", *given], rows, range(1, len(given) + 1))
        return Section(key, "Confusion matrix", table, lines=[f"{what} Each column is the class given."])
    mistakes = [
        (expected, name, count)
        for expected, counts in by_class
        for name, count in zip(given, counts, strict=True)
        if count and name != expected
    ]
    rows = [[*pair, f"{count:,}"] for *pair, count in sorted(mistakes, key=lambda each: -each[2])]
    table = Table(["Expected", "Given", "Outputs"], rows, figures=(2,))
    return listing(key, "Confusion matrix: the commonest mistakes", table, lines=[what])
