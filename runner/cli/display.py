"""The API's replies, as a terminal and the report files show them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel
from rich.cells import cell_len, set_cell_size

from runner.ci.context import CiContext
from runner.ci.views import FlipRate
from runner.cli.client import Client, Json, every_case
from runner.reports import terminal
from runner.reports.junit import to_junit
from runner.reports.model import DIFF_LIMIT, build_report, diff_filter
from runner.reports.several import joined_junit, joined_markdown, with_overview
from runner.reports.text import one_line, plain
from runner.reports.wording import can_miss, count, dollars, moment, percent, score, short, signed, words
from runner.views.jobs import CaseDetail, CaseDiff, Diff, Job, JobList
from runner.views.suites import (
    AuditLog,
    Decision,
    Estimate,
    QuarantineEntry,
    QuarantineReport,
    Reference,
    WhatIf,
)
from runner.views.tokens import NewToken, Token, TokenList

_CELL_LENGTH = 80


def show(view: str, document: Json) -> None:
    model = next(model for model in _PRINTERS if model.__name__ == view)
    _PRINTERS[model](model.model_validate(document))


def report(
    client: Client,
    documents: Sequence[Json],
    files: Mapping[str, Path],
    comment: tuple[CiContext, str] | None,
    *,
    printed: bool,
) -> None:
    jobs = list(map(Job.model_validate, documents))
    names = [job.name for job in jobs]
    for job in jobs:
        job.name = job.suite if names.count(job.name) > 1 else job.name
    own = [build_report(job, _diff(client, job), client.link(job.id), in_ci=bool(comment)) for job in jobs]
    reports = with_overview(own)
    if path := files.get("markdown"):
        path.write_text(joined_markdown(reports), "utf-8")
    if path := files.get("junit"):
        path.write_text(joined_junit([to_junit(each, _cases(client, each.job)) for each in own]), "utf-8")
    if path := files.get("html"):
        from runner.reports.html import to_html  # 25 ms

        path.write_text(to_html(*reports), "utf-8")
    if comment:
        from runner.ci.publish import publish  # 130 ms

        context, key = comment
        for warning in publish(context, partial(joined_markdown, reports), key, os.environ):
            click.echo(plain(f"fairdraw: {warning}"), err=True)
    # A terminal ends with what matters most.
    for place, each in enumerate(reversed(reports) if printed else ()):
        click.echo("\n" * bool(place), nl=False)
        terminal.print_report(each)


def _diff(client: Client, job: Job) -> Diff | None:
    if which := diff_filter(job):
        return Diff.model_validate(client.get("/v1/jobs/{id}/diff", job.id, show=which, limit=DIFF_LIMIT))
    return None


def _cases(client: Client, job: Job) -> Iterable[CaseDiff]:
    return map(CaseDiff.model_validate, every_case(client, job.id)) if diff_filter(job) else ()


def _estimate(found: Estimate) -> None:
    quarantined = f" ({found.quarantined:,} quarantined)" if found.quarantined else ""
    size = f"{count(found.cases, 'case')}{quarantined}, {count(found.repeats, 'repeat')}"
    _lines(f"The suite {found.name} is valid: {size}.", "")
    costs = {"about": found.cost_usd, "at most": found.worst_cost_usd}
    known = [f"{word} {dollars(amount)}" for word, amount in costs.items() if amount is not None]
    if (found.worst_cost_usd or 0) > (found.budget_usd or 0):
        known[-1] += " if every reply reached its token limit"
    _table(
        [
            ["Scorers", ", ".join(found.scorers)],
            ["Compared with", short(found.baseline_sha) if found.baseline_sha else "nothing yet"],
            ["Outputs", f"{found.draws_stored:,} stored, {found.draws_missing:,} to make"],
            ["Model calls", _calls(found)],
            ["Cost", ", ".join(known) or "unknown"],
            ["Budget", "none" if found.budget_usd is None else dollars(found.budget_usd)],
        ]
    )
    if found.detectable_drop:
        _lines("", can_miss(found.detectable_drop))
    _listing(
        "What this suite can detect",
        ["To catch a drop of", "Cases needed"],
        [[f"{tolerance:g}", f"{cases:,}"] for tolerance, cases in found.cases_for_tolerance.items()],
    )
    _notes(found.notes)


def _calls(found: Estimate) -> str:
    if found.calls:
        return f"at least {found.calls:,}"
    return "as many as the app makes" if found.draws_missing else "none so far"


def _what_if(found: WhatIf) -> None:
    attempts = count(found.attempts, "attempt")
    expected = "never" if found.expected_attempts is None else f"{found.expected_attempts:,.1f}"
    _lines(
        f"Single runs score {score(found.mean)}, with a noise (standard deviation) of {score(found.sd)}, "
        f"and fail under {found.threshold:g}.",
        "",
    )
    _table(
        [
            ["Runs of a healthy commit that fail", percent(found.false_red_rate)],
            ["Attempts until it passes, on average", expected],
            [f"The best of {attempts}, on average", score(found.best_of_mean)],
            [f"Effective threshold with {attempts}", score(found.effective_threshold)],
        ]
    )
    _listing(
        f"A real drop of {found.drop:g}",
        ["Attempts", "Chance that it merges"],
        [[str(number), percent(chance)] for number, chance in enumerate(found.drop_merges, 1)],
    )
    levers = [[each.lever, score(each.sd), f"{each.cost:.2f}x"] for each in found.levers]
    _listing("Ways to less noise", ["Change", "Noise", "Cost"], levers)


def _flip_rate(found: FlipRate) -> None:
    history = f"{count(found.runs, 'run')} of {count(found.commits, 'commit')} in {count(found.days, 'day')}"
    _lines(f"{found.repo}, {found.workflow}: {history}.")
    if found.interval is None:
        _lines("No failed commit was run again, so there is no flip rate.")
    else:
        low, high = found.interval
        _lines(
            f"{found.retried:,} failed and were run again, and {found.flipped:,} of these then passed.",
            f"Flip rate: {found.flip_rate:.0%} (95% interval {low:.0%} to {high:.0%})",
        )
    flipped = set(found.flipped_shas)
    commits = [[sha, "passed" if sha in flipped else "stayed red"] for sha in found.retried_shas]
    _listing("Commits that were run again", ["Commit", "Then"], commits)
    cases = [[each.case, str(each.flips), percent(each.share)] for each in found.cases]
    _listing("Cases behind the flips", ["Case", "Flips", "Share"], cases)
    _notes(found.notes)


def _quarantine(found: QuarantineReport) -> None:
    _lines(f"{count(len(found.entries), 'case')} in quarantine.")
    header = ["Case", "Owner", "Added by", "Age", "Review by", "State", "Reason"]
    _listing("Entries", header, [_entry(entry) for entry in found.entries])
    _listing("Growth", ["Day", "Entries"], [[str(size.day), str(size.entries)] for size in found.growth])
    _listing(
        f"Cases to consider: one run's noise is {score(found.floor_sd)}",
        ["Case", "Share of noise", "Noise without it and those above", "Input"],
        [[each.case, percent(each.share), score(each.sd_without), each.label] for each in found.proposals],
    )
    if found.floor_sd is None:
        _notes(["`fairdraw noise-floor` finds the unstable cases."])
    elif found.proposals:
        _notes(_proposal_notes(found.floor_sd, found.proposals[-1].sd_without))


def _proposal_notes(sd: float, left: float) -> list[str]:
    if left >= sd:
        return ["Quarantine would not lower the noise, since too few cases would be left. Add cases instead."]
    return [
        "To quarantine a case, list it in the file that the suite's `quarantine` key names:",
        "  - {case: ID, owner: NAME, reason: WHY, review_by: YYYY-MM-DD}",
    ]


def _entry(entry: QuarantineEntry) -> list[str]:
    states = [word for word, so in (("overdue", entry.overdue), ("stable again", entry.stable_again)) if so]
    age = "" if entry.age_days is None else count(entry.age_days, "day")
    review = str(entry.review_by)
    return [entry.case, entry.owner, entry.author or "", age, review, ", ".join(states), entry.reason]


def _reference(found: Reference) -> None:
    _lines(
        f"The reference of {found.suite} is {short(found.sha)}.",
        f"Set by {found.by} at {moment(found.at)}: {found.reason}",
    )
    if found.previous_sha:
        offset = "not measured" if found.offset is None else signed(found.offset)
        _lines(f"Its score against the previous one, {short(found.previous_sha)}: {offset}")


def _audit(log: AuditLog) -> None:
    rows = [[moment(d.at), d.by, d.repo or "", words(d.kind), _subject(d), d.reason] for d in log.decisions]
    _table(
        [["When", "By", "Repository", "Decision", "Of", "Reason"], *rows] if rows else [["No decisions yet."]]
    )
    _notes([] if log.next is None else [f"Older decisions: --before {log.next}"])


def _subject(decision: Decision) -> str:
    """An override is filed under its verdict's key, which means nothing to a reader."""
    if decision.kind == "override":
        return f"job {decision.detail['job']}"
    return decision.subject


def _tokens(found: TokenList) -> None:
    header = ["Id", "Name", "Role", "Repository", "Created", "Revoked"]
    rows = [
        [
            t.id,
            t.name,
            t.role,
            t.repo or "(all)",
            *(moment(at) if at else "" for at in (t.created_at, t.revoked_at)),
        ]
        for t in found.tokens
    ]
    _table([header, *rows] if rows else [["No tokens yet."]])


def _lines(*lines: str) -> None:
    click.echo(plain("\n".join(lines)))


def _notes(notes: Sequence[str]) -> None:
    if notes:
        _lines("", *notes)


def _listing(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.secho(f"\n{plain(title)}", bold=True)
        _table([header, *rows], indent="  ")


def _table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    cells = [[one_line(cell, _CELL_LENGTH) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    _lines(*(indent + "  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells))


_PRINTERS: dict[type[BaseModel], Callable[[Any], None]] = {
    AuditLog: _audit,
    CaseDetail: terminal.print_case,
    Decision: lambda epoch: _lines(
        f"{epoch.by} set aside the stored outputs of {epoch.repo}. Its next jobs make all outputs anew."
    ),
    Diff: terminal.print_diff,
    Estimate: _estimate,
    FlipRate: _flip_rate,
    Job: lambda job: _lines(f"Job {job.id} is {words(job.state)}"),
    JobList: terminal.print_jobs,
    NewToken: lambda new: _lines(new.token),
    QuarantineReport: _quarantine,
    Reference: _reference,
    Token: lambda token: _lines(f"Revoked {token.name} ({token.id})"),
    TokenList: _tokens,
    WhatIf: _what_if,
}
