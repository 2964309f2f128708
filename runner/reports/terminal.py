"""Reports on standard output: coloured and wrapped in a terminal, bare lines in a pipe or a CI log."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from runner.reports import steps, trials, wording
from runner.reports.model import Report
from runner.reports.sections import Sample, Section, Table
from runner.reports.text import clip, one_line, plain, visible
from runner.views.jobs import CaseDetail, CaseDiff, Diff, DrawView, JobList, ListedJob

CELL_LENGTH = 60
_STEP_TEXT = 300  # --json and the case page have all of it
_STYLES = {"good": "bold green", "bad": "bold red", "warn": "bold yellow", "neutral": "bold"}


class _Line(NamedTuple):
    text: str = ""
    style: str = ""
    indent: int = 0
    label: str = ""  # stands left of the text, which wraps beside it
    wraps: bool = True
    label_style: str = "dim"


def print_report(report: Report) -> None:
    _write(_report(report))


def print_diff(diff: Diff) -> None:
    _write(_diff(diff))


def print_case(detail: CaseDetail) -> None:
    _write(_case_detail(detail))


def print_jobs(job_list: JobList) -> None:
    header = ["Job", "Created", "Suite", "Commit", "Pull request", "Outcome", "Mean", "Difference", "Cost"]
    table = Table(header, [_job_row(job) for job in job_list.jobs], figures=(6, 7, 8))
    more = [_Line(f"Older jobs: --before {job_list.next}", "dim")] if job_list.next else []
    _write([*_table(table, indent=0), *more] if job_list.jobs else [_Line("No jobs yet.")])


def report_text(report: Report) -> str:
    """What `print_report` writes to a pipe."""
    return _bare(_report(report))


def _report(report: Report) -> Iterator[_Line]:
    yield _Line(report.reason, label=f"{report.status.upper()}  ", label_style=_STYLES[report.tone])
    for number, each in enumerate(report.advice):
        yield _Line(each.text if number else f"What to do: {each.text}")
        if each.command:
            yield _Line(each.command, "bold", indent=4, wraps=False)
    yield from _heading(report.title + (f": {wording.counts(report.changes)}" if report.changes else ""))
    for section in trials.for_terminal(report.job, report.link, report.sections):
        yield from _section(section)
    if not report.overview:
        yield _Line()
        yield _Line(report.link or f"Job {report.job.id}", "dim", wraps=False)


def _heading(title: str) -> list[_Line]:
    return [_Line(), _Line(title, "bold")]


def _section(section: Section) -> Iterator[_Line]:
    yield from _heading(section.title)
    if section.table:
        yield from _table(section.table, indent=2)
    for case in section.cases:
        yield from _case(case)
    for sample in section.samples:
        yield from _sample(sample)
    yield from (_Line(line, indent=2) for line in section.lines)


def _sample(sample: Sample) -> Iterator[_Line]:
    yield _Line()
    yield _Line(sample.title, _STYLES[sample.tone], indent=2)
    yield from (_Line(text, indent=4, label=f"{label:9}") for label, text in sample.given)
    for title, draw in sample.outputs:
        yield from [_Line(title, "bold", indent=4)] if title else ()
        yield from (line._replace(indent=line.indent + 2) for line in _draw(draw))


def _table(table: Table, indent: int) -> Iterator[_Line]:
    rows = [[one_line(cell, CELL_LENGTH) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gap + row[at] if at in table.figures else row[at] + gap for at, gap in enumerate(gaps)]
        yield _Line("  ".join(cells).rstrip(), "" if number else "dim", indent, wraps=False)


def _case_title(case: CaseDiff, indent: int) -> _Line:
    return _Line(f"{case.case}  {wording.standing(case)}", _STYLES[wording.tone(case.change)], indent)


def _case(case: CaseDiff) -> Iterator[_Line]:
    yield _case_title(case, indent=2)
    for label, text in [("Input", case.label), *wording.excerpts(case)]:
        yield _Line(" ".join(text.split()), indent=4, label=f"{label:8}")


def _diff(diff: Diff) -> Iterator[_Line]:
    listed = f"; {diff.added:,} added, {diff.removed:,} removed" if diff.added or diff.removed else ""
    yield _Line((diff.note or wording.counts(diff.changes)) + listed, "bold")
    for case in diff.cases:
        yield _Line()
        yield from _case(case)
    if len(diff.cases) < diff.total:
        more = f" More: --offset {diff.next_offset}" if diff.next_offset else ""
        yield _Line()
        yield _Line(f"{len(diff.cases):,} of {wording.count(diff.total, 'case')} shown.{more}", "dim")


def _case_detail(detail: CaseDetail) -> Iterator[_Line]:
    yield _case_title(detail, indent=0)
    yield _Line(detail.label)
    for side, draws in (("Before", detail.draws_before), ("After", detail.draws_after)):
        for number, draw in enumerate(draws, 1):
            yield from _heading(f"{side}, output {number} of {len(draws)}: {wording.score(draw.score)}")
            yield from _draw(draw)
    if detail.before and detail.after and detail.draws_before and detail.draws_after:
        sides = (detail.before, detail.draws_before), (detail.after, detail.draws_after)
        typical = [draws[steps.typical(draws, side.mean)] for side, draws in sides]
        if any(draw.steps for draw in typical):
            yield from _steps_beside(typical)
    if detail.history:
        rows = [
            [
                p.job,
                wording.moment(p.at),
                wording.short(p.sha),
                wording.score(p.mean),
                wording.change_of(p),
            ]
            for p in detail.history
        ]
        yield from _heading("History")
        yield from _table(Table(["Job", "When", "Commit", "Mean", "Change"], rows, figures=(3,)), indent=2)


def _draw(draw: DrawView) -> Iterator[_Line]:
    for row in steps.beside([draw]):
        yield from _step(row.steps[0], f"Step {row.number}", indent=2)
    found = [(role.capitalize().replace("Assistant", "Reply"), text) for role, text in steps.turns(draw)]
    found.append(("Output", wording.shown_output(draw)))
    for label, items in (("Context", draw.context), ("Tool", steps.own_calls(draw))):
        found += [(label, json.dumps(item, ensure_ascii=False)) for item in items]
    for each in draw.scores:
        value = "unscored" if each.value is None else wording.score(each.value)
        found.append(("Score", f"{each.scorer} {value}" + (f": {each.reason}" if each.reason else "")))
    yield from (_Line(text, indent=2, label=f"{label:9}") for label, text in found)


def _step(step: steps.Told | None, label: str, indent: int) -> Iterator[_Line]:
    title = "(no such step)" if step is None else step.title + f"  ({step.figures})" * bool(step.figures)
    yield _Line(title, indent=indent, label=f"{label:9}")
    for name, text in step.texts if step else ():
        yield _Line(clip(text, _STEP_TEXT), "dim", indent + 9, f"{name[:10]:11}")


def _steps_beside(draws: Sequence[DrawView]) -> Iterator[_Line]:
    rows = steps.beside(draws)
    cells = [
        [str(row.number), *(step.title if step else "" for step in row.steps), row.mark and f"<- {row.mark}"]
        for row in rows
    ]
    yield from _heading("Steps of a typical output")
    yield from _table(Table(["Step", "Before", "After", ""], cells), indent=2)
    for row in (row for row in rows if row.first_difference):
        yield from _heading(f"They first differ at step {row.number}")
        for label, step, other in zip(("Before", "After"), row.steps, row.steps[::-1], strict=True):
            yield from _step(steps.apart_from(step, other), label, indent=2)


def _job_row(job: ListedJob) -> list[str]:
    return [
        job.id,
        wording.moment(job.created_at),
        job.name,
        wording.revision(job),
        job.pr or "",
        wording.outcome(job),
        wording.score(job.mean),
        wording.signed(job.delta),
        wording.dollars(job.cost_usd),
    ]


def _margins(line: _Line, rows: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each row with what stands left of it. Rows are made plain last, since wrapping starts new lines."""
    for number, row in enumerate(rows):
        yield " " * line.indent + (" " * len(line.label) if number else line.label), plain(row).rstrip()


def _bare(lines: Iterable[_Line]) -> str:
    rows = (row for line in lines for row in _margins(line, visible(line.text).split("\n")))
    return "".join(f"{margin}{text}\n" for margin, text in rows)


def _write(lines: Iterable[_Line]) -> None:
    if not sys.stdout.isatty():
        sys.stdout.write(_bare(lines))
        return
    from rich.console import Console
    from rich.text import Text

    with Console(soft_wrap=True) as console:
        for line in lines:
            text = Text(visible(line.text))
            room = max(20, console.width - line.indent - len(line.label))
            rows = text.wrap(console, room, overflow="fold") if line.wraps else text.split(allow_blank=True)
            for margin, row in _margins(line, (row.plain for row in rows)):
                console.print(Text.assemble((margin, line.label_style), (row, line.style)))
