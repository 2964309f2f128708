"""One report for a check of several suites: an overview, and then each suite's own report."""

from collections.abc import Sequence
from dataclasses import replace

from defusedxml.ElementTree import fromstring, tostring

from runner.reports import wording
from runner.reports.advice import Advice
from runner.reports.markdown import to_markdown
from runner.reports.model import Report
from runner.reports.sections import Section, Table
from runner.views.results import EvaluationResult

_FOLD = "<details><summary>The suites that do not block the merge</summary>\n"


def with_overview(reports: Sequence[Report]) -> list[Report]:
    """`reports` come worst first. The overview takes the worst one's status, as the exit code does."""
    if len(reports) == 1:
        return list(reports)
    worst, blocking = reports[0], list(filter(_blocks, reports))
    rows = [[report.job.suite, report.status, *_figures(report)] for report in reports]
    table = Table(["Suite", "Outcome", "Mean", "Difference", "Cost"], rows, figures=(2, 3, 4))
    share = f"{len(blocking)} of {len(reports)} suites {'block' if blocking[1:] else 'blocks'} the merge."
    reason = f"{share} {worst.job.suite}: {worst.reason}" if blocking else "No suite blocks the merge."
    step = f"Follow the steps in the report of {', '.join(report.job.suite for report in blocking)}."
    overview = replace(
        worst,
        title=f"{len(reports)} suites at {wording.revision(worst.job)}",
        reason=reason,
        advice=[Advice(step if blocking else "Nothing. This check does not block the merge.")],
        changes=None,
        sections=[Section("suites", "Suites", table)],
        overview=True,
    )
    return [overview, *reports]


def _figures(report: Report) -> list[str]:
    result, mean, delta = report.job.result, None, None
    if isinstance(result, EvaluationResult):
        mean, delta = result.mean, result.delta
    return [wording.score(mean), wording.signed(delta), wording.dollars(report.job.cost_usd)]


def _blocks(report: Report) -> bool:
    return report.red or report.job.result is None


def joined_markdown(reports: Sequence[Report], limit: int | None = None) -> str:
    """Suites that block nothing are folded away, and are the first to go where `limit` bytes are too few."""
    shown = [reports[0], *filter(_blocks, reports[1:])]
    parts: list[str] = []
    for place, report in enumerate(shown):
        shares = len(shown) - place if place else min(2, len(shown))
        parts.append(to_markdown(report, limit and limit // shares - bool(shown[1:])))
        limit = limit and max(1, limit - len(parts[-1].encode()) - 1)
    if rest := [to_markdown(report) for report in reports[1:] if not _blocks(report)]:
        folded = "\n".join([_FOLD, *rest, "</details>\n"])
        parts += [folded] if limit is None or len(folded.encode()) <= limit else []
    return "\n".join(parts)


def joined_junit(documents: Sequence[str]) -> str:
    if len(documents) == 1:
        return documents[0]
    root, *others = map(fromstring, documents)
    for other in others:
        root.extend(other)
        for total in other.attrib.keys() - {"name"}:
            root.set(total, str(int(root.attrib[total]) + int(other.attrib[total])))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
