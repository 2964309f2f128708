"""The sections of a report. Their text is raw: each format escapes it in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from runner.reports.wording import (
    Tone,
    can_miss,
    count,
    moment,
    percent,
    score,
    scoring_part,
    short,
    signed,
    signed_span,
    span,
)
from runner.views.jobs import CaseDiff, DrawView
from runner.views.results import (
    CalibrationResult,
    Comparison,
    EvaluationResult,
    FloorResult,
    FloorSummary,
    InstrumentChange,
    Measured,
    Quarantined,
    UnstableCase,
)

ROWS_SHOWN = 20
UNSTABLE_SHOWN = 10
_MEANINGS = {
    "Baseline": "The baseline is the version before this change.",
    "Reference": "The reference is a fixed older version, and decides nothing.",
}


@dataclass(frozen=True, slots=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[int] = ()  # the columns that hold numbers
    of_cases: bool = False  # the first column holds case ids


@dataclass(frozen=True, slots=True)
class Sample:
    """A case of a trial, with outputs to read."""

    title: str
    tone: Tone
    given: Sequence[tuple[str, str]]  # its inputs and expected values, each with a label
    outputs: Sequence[tuple[str, DrawView]]  # each with a title, unless it is the only one


@dataclass(frozen=True, slots=True)
class Section:
    key: str
    title: str
    table: Table | None = None
    cases: Sequence[CaseDiff] = ()
    lines: Sequence[str] = ()
    whole: "Section | None" = None  # with all its rows, for a format that has pages
    samples: Sequence[Sample] = ()


def listing(
    key: str, title: str, table: Table, total: int = 0, lines: Sequence[str] = (), shown: int = ROWS_SHOWN
) -> Section:
    """A section whose table is cut to its first rows, and says so."""

    def cut(rows: Sequence[Sequence[str]], whole: Section | None = None) -> Section:
        hidden = (total or len(table.rows)) - len(rows)
        more = [f"And {hidden:,} more."] if hidden else []
        return Section(key, title, replace(table, rows=rows) if rows else None, (), [*more, *lines], whole)

    return cut(table.rows[:shown], cut(table.rows))


def scores(
    result: Measured, label: str, against: dict[str, Comparison | None], lines: Sequence[str] = ()
) -> Section:
    others = {name: other for name, other in against.items() if other}
    rows = [[label, score(result.mean), span(result.interval), span(result.wide_interval)]]
    for name, other in others.items():
        own = span(other.mean_interval), span(other.mean_wide_interval)
        rows.append([f"{name} {short(other.sha)}", score(other.mean), *own])
        if other.delta is not None:
            spans = signed_span(other.interval), signed_span(other.wide_interval)
            rows.append([f"Change from the {name.lower()}", signed(other.delta), *spans])
    header = ["", "Mean", "95% interval", "On similar cases"]
    problems = [
        f"The {name.lower()} can no longer run: {o.problem}" for name, o in others.items() if o.problem
    ]
    table = Table(header, rows, figures=range(1, len(header)))
    return Section(
        "scores",
        "Score",
        table,
        lines=[
            " ".join([_evidence(result), *map(_MEANINGS.__getitem__, others)]),
            *_cut_off(result),
            *_discarded(result),
            *lines,
            *problems,
            *result.notes,
        ],
    )


def _discarded(result: Measured) -> Iterator[str]:
    if result.discarded_draws:
        yield f"An outage spoiled {count(result.discarded_draws, 'call')}: repeated, and not scored."


def _cut_off(result: Measured) -> Iterator[str]:
    if result.cut_off_draws:
        yield (
            f"The token limit cut off {count(result.cut_off_draws, 'output')}, scored as far as it got. "
            "A model's reasoning counts against the limit, and can leave no answer at all. "
            "Raise `max_tokens` in `params`, or remove it."
        )


def _evidence(result: Measured) -> str:
    faults = {"error": result.errored_draws, "unscored output": result.unscored_draws}
    runs = "once" if result.repeats == 1 else f"{result.repeats} times"
    found = " and ".join(count(number, noun) for noun, number in faults.items() if number)
    cases = f"{count(result.cases, 'case')}, each run {runs}{found and f', with {found}'}"
    return (
        f"The score goes from 0 to 1, and is the mean of {cases}. "
        "The last column is the range to expect on other cases like these."
    )


def gate_lines(result: EvaluationResult) -> Iterator[str]:
    if result.threshold is not None:
        yield f"A score under {score(result.threshold)} fails (`gate.threshold`)."
    if result.tolerance is not None and not result.same_outputs:
        yield (
            f"The suite is set to catch a drop of {score(result.tolerance)} (`gate.tolerance`), "
            "and to allow one under half of that."
        )
    interval = result.baseline and result.baseline.interval
    if result.verdict == "pass" and interval and interval[1] < 0:
        yield (
            "The drop is more than repeats vary by, but it is allowed: any edit makes some cases "
            "better and others worse, and a drop under the tolerance can pass."
        )
    if any(each.name == "mean" and each.verdict == "inconclusive" for each in result.metrics):
        yield (
            "A pass must show that the true drop is less than that. It needs more certainty than the 95% "
            "interval gives, because the result is looked at again after each round of repeats."
        )
    if result.noise_floor:
        yield _floor_line(result.noise_floor)
    if result.added_cases or result.removed_cases:
        yield f"{count(result.added_cases, 'case')} added, {result.removed_cases:,} removed."
    decided = result.decided
    if (score(decided.mean), decided.repeats) != (score(result.mean), result.repeats):
        evidence = f"a mean of {score(decided.mean)} over {count(decided.repeats, 'repeat')}"
        yield f"The verdict was decided on {evidence}. Later outputs move the mean, never the verdict."


def _floor_line(floor: FloorSummary) -> str:
    dated = " (measured before the suite last changed)" if floor.stale else ""
    line = f"Noise: with nothing changed, one run's score varies by about {score(floor.sd)}{dated}."
    moved = round(abs(floor.movement_in_sds or 0), 1)
    return f"{line} This change moved it {moved} times as far." if moved else line


def instrument(change: InstrumentChange | None) -> Section:
    lines = []
    if change and change.parts:
        lines.append(f"Changed: {', '.join(map(scoring_part, change.parts))}.")
    if change and change.offset is not None and (change.parts or change.offset):
        interval = f" (95% interval {signed_span(change.interval)})" if change.interval else ""
        lines.append(
            f"On the same outputs, this moves the score by {signed(change.offset)}{interval}, and scores "
            f"{count(change.disagreements, 'case')} differently. The outputs are no better or worse."
        )
    return Section("instrument", "Changed scoring set-up", lines=lines)


def override(result: EvaluationResult) -> Section:
    made = result.override
    lines = [f"{made.by} overrode this verdict on {moment(made.at)}: {made.reason}"] if made else []
    return Section("override", "Override", lines=lines)


def earlier_verdicts(result: EvaluationResult) -> Section:
    rows = [
        [short(each.sha), each.verdict, score(each.mean), signed(each.delta), moment(each.at)]
        for each in reversed(result.earlier_verdicts)
    ]
    table = Table(["Commit", "Verdict", "Mean", "Difference", "When"], rows, figures=(2, 3))
    return listing("earlier", "Earlier verdicts of this pull request", table)


def quarantine(entries: Sequence[Quarantined]) -> Section:
    rows = [
        [
            each.case,
            score(each.mean),
            each.owner,
            f"{each.review_by}{' (overdue)' * each.overdue}",
            each.reason,
        ]
        for each in sorted(entries, key=lambda each: each.review_by)
    ]
    table = Table(["Case", "Mean", "Owner", "Review by", "Reason"], rows, figures=(1,), of_cases=True)
    return listing("quarantine", "Quarantined cases, which do not count", table)


def alerts(result: FloorResult) -> Section:
    stale = [
        "The suite, its scorers or its models have changed since. `fairdraw noise-floor` measures again."
    ] * result.stale
    return Section("alerts", "Needs attention", lines=[*(alert.message for alert in result.alerts), *stale])


def sensitivity(result: FloorResult) -> Section:
    rows = [[f"{tolerance:g}", f"{cases:,}"] for tolerance, cases in result.cases_for_tolerance.items()]
    table = Table(["To catch a drop of", "Cases needed"], rows, figures=(0, 1))
    lines = [can_miss(result.detectable_drop)] if result.detectable_drop else []
    return listing("detectable", "What this suite can detect", table, lines=lines)


def unstable(result: FloorResult) -> Section:
    header = ["Case", "Mean", "Share of noise", "Cause", "Input"]
    rows = [_unstable_row(each) for each in result.unstable]
    table = Table(header, rows, figures=(1, 2), of_cases=True)
    return listing(
        "unstable", "Unstable cases", table, result.unstable_cases, [_cause(result)], UNSTABLE_SHOWN
    )


def _cause(result: FloorResult) -> str:
    if not result.unstable_cases:
        return (
            "No case changed its score between repeats. The figure allows for changes too rare to have shown."
        )
    if not result.judge_share:
        return "All of the noise comes from the outputs, and none from a judge."
    return f"The judge causes {result.judge_share:.0%} of the noise, and the outputs the rest."


def _unstable_row(case: UnstableCase) -> list[str]:
    cause = "judge" if case.cause == "judge" else "outputs"
    return [case.case, score(case.mean), percent(case.share), cause, case.label]


def calibration(result: CalibrationResult) -> Section:
    rates = {
        "Agreement with the labels": result.agreement,
        "Agreement beyond chance (Cohen's kappa)": result.kappa,
        "Bad outputs that it passes": result.false_pass,
        "Good outputs that it fails": result.false_fail,
        "Agreement with itself": result.self_agreement,
    }
    rows = [[name, score(rate.value), span(rate.interval)] for name, rate in rates.items()]
    unscored = (
        [f"Left out as unscored: {count(result.unscored_rows, 'row')}."] if result.unscored_rows else []
    )
    table = Table(["", "Value", "95% interval"], rows, figures=(1, 2))
    return Section("calibration", "The judge against the labels", table, lines=unscored)
