"""The report as JUnit XML: one test for the gate, and one for each case."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runner.reports import wording
from runner.reports.model import Report
from runner.reports.terminal import report_text
from runner.reports.text import plain, visible
from runner.views.jobs import CaseDiff

_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(report: Report, cases: Iterable[CaseDiff]) -> str:
    """Cases fail only under a red gate, so a reader of this file agrees with the exit code."""
    root = Element("testsuites", name="fairdraw")
    suite = SubElement(root, "testsuite", name=visible(report.job.name))
    _add_gate(suite, report)
    shown = {case.case for section in report.sections for case in section.cases if case.change != "improved"}
    for case in cases:
        _add_case(suite, case, report.red, case.case in shown)
    totals = {name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in _TOTALS.items()}
    for element in (root, suite):
        element.attrib.update(tests=str(len(suite)), **totals)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_gate(suite: Element, report: Report) -> None:
    test = SubElement(suite, "testcase", classname=suite.attrib["name"], name="gate")
    _mark(test, "gate")
    outcome = "error" if report.job.result is None else "failure" if report.red else None
    advice = "".join(f" What to do: {each.text} {each.command or ''}".rstrip() for each in report.advice[:1])
    _conclude(test, outcome, f"{report.status}: {report.reason}{advice}", report_text(report))


def _add_case(suite: Element, case: CaseDiff, red: bool, shown: bool) -> None:
    """A red report shows the cases behind its verdict."""
    test = SubElement(suite, "testcase", classname=f"{suite.attrib['name']}.cases", name=visible(case.case))
    failing = not case.quarantined and (_to_blame(case) or (red and shown))
    if failing:
        _mark(test, "failing")
    elif not case.quarantined and case.change == "unchanged" and case.after and case.after.mean == 1:
        return  # most cases: their outputs would only swell the file
    outcome = "skipped" if case.quarantined else "failure" if red and failing else None
    message = wording.standing(case)
    details = [f"{label}: {text}" for label, text in [("Input", case.label), *wording.excerpts(case)]]
    _conclude(test, outcome, message, "\n".join([message, *details]))


def _to_blame(case: CaseDiff) -> bool:
    """It got worse; or it is mostly wrong, and is critical or has no baseline to excuse it."""
    wrong = case.after is not None and case.after.mean is not None and case.after.mean < 0.5
    return wording.tone(case.change) == "bad" or (wrong and (case.severity == "critical" or not case.before))


def _mark(test: Element, value: str) -> None:
    """For `flip-rate`: the gate is no case, and a case that a green gate excuses has not flipped."""
    SubElement(SubElement(test, "properties"), "property", name="fairdraw", value=value)


def _conclude(test: Element, outcome: str | None, message: str, details: str) -> None:
    child = SubElement(test, outcome, message=plain(message)) if outcome else SubElement(test, "system-out")
    # Jenkins and GitLab take `[[ATTACHMENT|path]]` in a test's output as a file to publish.
    child.text = plain(details).replace("[[ATTACHMENT|", "[[ATTACHMENT |")
