"""One report for a check of several suites: an overview, and then each suite's own report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from defusedxml.ElementTree import fromstring, tostring

from runner.reports import wording
from runner.reports.advice import Step
from runner.reports.markdown import to_markdown
from runner.reports.model import Report
from runner.reports.sections import Section, Table
from runner.views.results import EvaluationResult


def with_overview(reports: Sequence[Report]) -> list[Report]:
    """`reports` come worst first. The overview takes the worst one's status, as the exit code does."""
    if len(reports) == 1:
        return list(reports)
    worst = reports[0]
    counts = Counter(report.status.lower() for report in reports)
    rows = [[report.job.suite, report.status, *_figures(report)] for report in reports]
    table = Table(["Suite", "Outcome", "Mean", "Difference", "Cost"], rows, figures=(2, 3, 4))
    overview = replace(
        worst,
        title=f"{len(reports)} suites at {wording.revision(worst.job)}",
        reason="; ".join(f"{status}: {number}" for status, number in counts.items()).capitalize() + ".",
        steps=[Step("Follow the steps in each suite's own report, below.")] if worst.tone != "good" else [],
        changes=None,
        sections=[Section("suites", "Suites", table)],
    )
    return [overview, *reports]


def _figures(report: Report) -> list[str]:
    result, mean, delta = report.job.result, None, None
    if isinstance(result, EvaluationResult):
        mean, delta = result.mean, result.baseline.delta if result.baseline else None
    return [wording.score(mean), wording.signed(delta), wording.dollars(report.job.cost_usd)]


def joined_markdown(reports: Sequence[Report], limit: int | None = None) -> str:
    """Within `limit`, the first may take half, and each of the rest an even share of what is left."""
    parts: list[str] = []
    for place, report in enumerate(reports):
        shares = len(reports) - place if place else min(2, len(reports))
        parts.append(to_markdown(report, limit and limit // shares - 1))
        limit = limit and limit - len(parts[-1].encode()) - 1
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
