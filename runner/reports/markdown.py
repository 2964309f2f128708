"""The report as Markdown, for pull-request comments and step summaries."""

import re
import textwrap
from collections.abc import Iterator
from urllib.parse import quote

from runner.reports import wording
from runner.reports.model import Report
from runner.reports.sections import Sample, Table
from runner.reports.text import code_spans, one_line
from runner.views.jobs import CaseDiff

LINE_LENGTH = 2000
CELL_LENGTH = 200
_ICONS = {"good": "✅ ", "bad": "❌ ", "warn": "⚠️ ", "neutral": ""}
_ABOUT = "From fairdraw, which runs an AI product on a suite of test cases and scores its outputs."
_CUT = "_Cut to fit. `fairdraw show` has the whole report._"

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$!#]|^[-+=/:](?!\d)")
_NUMBERED = re.compile(r"^\d+(?=[.)](?: |$))")
# Forges find mentions, references, addresses and emoji after they undo escapes, so these need a break.
_REFERENCE = re.compile(r"@|[#!%&~](?=[\w\"])|\$(?=\d+(?![\d.,]))|:(?=[^\s\d])|\bwww(?=\.)|\bGH(?=-\d)", re.I)
_WORD_JOINER = "\u2060"

# When room is short, blocks are kept in this order.
_HEADLINE, _ADVICE, _SUMMARY, _DETAIL = range(4)


def to_markdown(report: Report, limit: int | None = None) -> str:
    """At most `limit` bytes of UTF-8, and so at most that many characters. Only whole blocks are cut."""
    blocks = list(_blocks(report))
    whole = _join([text for _, text in blocks])
    if limit is None or _size(whole) <= limit:
        return whole
    room, kept = limit - _size(_CUT) - 1, set()
    for at, (_, text) in sorted(enumerate(blocks), key=lambda block: block[1][0]):
        room -= _size(text) + 2
        if room < 0:
            break
        kept.add(at)
    if not kept:
        return report.status[: max(limit, 0)]
    return _join([*(blocks[at][1] for at in sorted(kept)), _CUT])


def _size(text: str) -> int:
    return len(text.encode())


def _join(blocks: list[str]) -> str:
    return "\n\n".join(blocks) + "\n"


def _inert(text: str, length: int = LINE_LENGTH) -> str:
    parts = enumerate(code_spans(one_line(text, length)))
    return "".join(f"`{part}`" if at % 2 else _escaped(part) for at, part in parts)


def _escaped(text: str) -> str:
    broken = _REFERENCE.sub(rf"\g<0>{_WORD_JOINER}", text)
    return _NUMBERED.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", broken))


def _blocks(report: Report) -> Iterator[tuple[int, str]]:
    yield _HEADLINE, f"### {_ICONS[report.tone]}{report.status}: {_inert(report.title, CELL_LENGTH)}"
    yield _HEADLINE, _inert(report.reason)
    for number, each in enumerate(report.advice):
        command = f"\n\n    {one_line(each.command, LINE_LENGTH)}" if each.command else ""
        yield _ADVICE, f"{'' if number else '**What to do:** '}{_inert(each.text)}{command}"
    if report.changes:
        yield _HEADLINE, f"**Cases: {wording.counts(report.changes)}**"
    for section in report.sections:
        parts = [_table(section.table)] if section.table else []
        parts += [*map(_case, section.cases), *map(_sample, section.samples), *map(_inert, section.lines)]
        parts[0] = f"#### {section.title}\n\n{parts[0]}"
        rank = (
            _SUMMARY
            if section.key in ("scores", "metrics", "instrument", "override", "alerts", "cost")
            else _DETAIL
        )
        yield from ((rank, part) for part in parts)
    if report.overview:
        return
    yield _DETAIL, _ABOUT
    if report.link:
        yield _HEADLINE, f"[Open the full report]({quote(report.link, safe=':/?&=%#@[]')})"
    else:
        yield _SUMMARY, f"Job {_inert(report.job.id)}"


def _table(table: Table) -> str:
    rule = ["--:" if at in table.figures else ":--" for at in range(len(table.header))]
    header, *rows = ([_inert(cell, CELL_LENGTH) for cell in row] for row in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _case(case: CaseDiff) -> str:
    rows = [("Input", case.label.strip() or "(empty)"), *wording.excerpts(case)]
    return f"**Case {_inert(case.case, CELL_LENGTH)}**: {wording.standing(case)}\n\n{_quoted(rows)}"


def _sample(sample: Sample) -> str:
    rows = list(sample.given)
    for title, draw in sample.outputs:
        rows += [("From", title)] * bool(title) + [("Output", wording.shown_output(draw))]
        rows += [("Why", f"{each.scorer}: {each.reason}") for each in draw.scores if each.reason]
    return f"**Case {_inert(sample.title, CELL_LENGTH)}**\n\n{_quoted(rows)}"


def _quoted(rows: list[tuple[str, str]]) -> str:
    """Outputs go in an indented code block, which nothing inside it can close."""
    width = max(8, *(len(label) + 1 for label, _ in rows))
    return "\n".join(
        textwrap.fill(
            one_line(text, LINE_LENGTH),
            96,
            initial_indent=f"    {label:{width}}",
            subsequent_indent=" " * (4 + width),
        )
        for label, text in rows
    )
