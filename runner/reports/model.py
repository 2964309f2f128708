"""The one model behind every report format, for every kind and state of job."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.reports import sections, trials, wording
from runner.reports.sections import Section
from runner.reports.wording import count, dollars, score
from runner.views.jobs import CaseDiff, CaseFilter, Diff, Job
from runner.views.results import (
    CalibrationResult,
    Changes,
    Counted,
    EvaluationResult,
    FloorResult,
    RescoreResult,
    TrialResult,
)

DIFF_LIMIT = 100
WORST_SHOWN = 10
_RAISING_A_BUDGET = (
    "To go on, raise budget_usd in the suite on the trusted branch, or run again with a higher "
    "--budget-usd, which needs an admin's token on a service. The settings' job_budget_usd and "
    "daily_budget_usd cap both."
)
_ESTIMATED = (
    "The cost is an estimate: a model has no known price, or the usage of some calls was never reported. "
    "To give a model its price, set `prices` for its provider in the settings."
)


@dataclass(frozen=True, slots=True)
class Report:
    job: Job
    title: str
    status: str
    tone: wording.Tone
    reason: str
    changes: Changes | None
    sections: Sequence[Section]
    red: bool  # the verdict stops a merge
    link: str | None


def diff_filter(job: Job) -> CaseFilter | None:
    """The `show` of the diff page, of `DIFF_LIMIT` cases, that a job's report needs. None: fetch no diff."""
    result = job.result
    if isinstance(result, EvaluationResult):
        return "changed" if result.baseline and result.baseline.delta is not None else "all"
    return "changed" if isinstance(result, RescoreResult) else None


def build_report(job: Job, diff: Diff | None, link: str | None = None) -> Report:
    """`diff` is the page that `diff_filter` names, and `link` the address of the job's page."""
    result = job.result
    status, tone = _status(job)
    parts = [*_sections(job, diff), _cost(job)]
    return Report(
        job=job,
        title=f"{job.name} at {wording.revision(job)}",
        status=status,
        tone=tone,
        reason=_reason(job),
        changes=_changes(job),
        sections=[part for part in parts if part.table or part.cases or part.samples or part.lines],
        red=isinstance(result, EvaluationResult)
        and result.verdict in ("fail", "inconclusive")
        and not result.override,
        link=link,
    )


def _changes(job: Job) -> Changes | None:
    """With no baseline, every case counts as unchanged, and saying so would mislead."""
    if not isinstance(job.result, Counted):
        return None
    changes = job.result.changes
    return None if diff_filter(job) == "all" and not changes.newly_erroring else changes


def _status(job: Job) -> tuple[str, wording.Tone]:
    result = job.result
    if result is None:
        return wording.words(job.state).capitalize(), wording.tone(job.state)
    if not isinstance(result, EvaluationResult):
        return wording.KINDS[job.kind], "neutral"
    status = result.verdict.capitalize() + ("" if result.final else " (not final)")
    return (f"{status}, overridden", "warn") if result.override else (status, wording.tone(result.verdict))


def _reason(job: Job) -> str:
    match job.result:
        case EvaluationResult(reason=reason):
            return reason
        case FloorResult(mean=mean, sd=sd):
            return f"With nothing changed, a single run scores {score(mean)} with an sd of {score(sd)}."
        case RescoreResult(instrument_offset=None):
            return "The stored outputs were scored; they have no earlier scores to compare with."
        case RescoreResult(instrument_offset=offset):
            return f"The new scoring set-up moves the same outputs' mean by {wording.signed(offset)}."
        case CalibrationResult(scorer=scorer, rows=rows):
            return f"The judge {scorer} was compared with {count(rows, 'labelled output')}."
        case TrialResult() as trial:
            return trials.reason(trial)
    progress = f"{job.progress.done:,} of {count(job.progress.total, 'output')} done"
    if job.state in ("queued", "running"):
        return f"{progress}. Scores appear when the job ends."
    return job.error or f"The job stopped with {progress}, and has no score."


def _sections(job: Job, diff: Diff | None) -> Iterator[Section]:
    match result := job.result:
        case EvaluationResult():
            against = {"Baseline": result.baseline, "Reference": result.reference}
            label = "Working tree" if job.working_tree else "This commit"
            yield sections.scores(result, label, against, [*sections.gate_lines(result)])
            yield sections.instrument(result.instrument_change)
            yield sections.override(result)
            yield _worst(job, diff)
            yield sections.earlier_verdicts(result)
        case FloorResult():
            yield sections.alerts(result)
            yield sections.scores(result, "Noise floor", {"Reference": result.reference})
            yield sections.sensitivity(result)
            yield sections.unstable(result)
        case RescoreResult():
            old = (
                [] if result.old_mean is None else [f"The old scoring set-up gave {score(result.old_mean)}."]
            )
            yield sections.scores(result, "New scoring set-up", {}, old)
            yield sections.instrument(result.instrument_change)
            yield _worst(job, diff)
        case CalibrationResult():
            yield sections.calibration(result)
        case TrialResult():
            yield from trials.sections(job, result)
    if isinstance(result, EvaluationResult | FloorResult | RescoreResult):
        yield sections.breakdown(result)
        yield sections.quarantine(result.quarantine)


def _worst(job: Job, diff: Diff | None) -> Section:
    gated = [case for case in diff.cases if not case.quarantined] if diff else []
    if diff_filter(job) == "all":
        lowest = sorted((case for case in gated if _mean(case) < 1), key=_mean)
        return Section("cases", "Cases that lost points", cases=lowest[:WORST_SHOWN])
    changed = [case for case in gated if _changed(case)]
    worst = sorted(changed, key=lambda case: wording.tone(case.change) != "bad")[:WORST_SHOWN]
    more = (
        [f"And more: fairdraw diff {job.id}"] if diff and (diff.next_offset or changed[WORST_SHOWN:]) else []
    )
    return Section("cases", "Changed cases, worst first", cases=worst, lines=more)


def _mean(case: CaseDiff) -> float:
    return case.after.mean if case.after and case.after.mean is not None else 1


def _changed(case: CaseDiff) -> bool:
    return case.change != "unchanged" or bool(case.listed or (case.after and case.after.errored))


def _cost(job: Job) -> Section:
    budget = "" if job.budget_usd is None else f" of a {dollars(job.budget_usd)} budget"
    calls = count(job.calls, "call")
    spent = f"{dollars(job.cost_usd)}{budget}, for {calls}."
    line = f"{calls}; the cost is unknown, as a model has no price." if job.cost_usd is None else spent
    if job.reused_draws:
        saved = f", which saved {dollars(job.saved_usd)}" if job.saved_usd else ""
        line += f" Reused {count(job.reused_draws, 'stored output')}{saved}."
    estimated = [_ESTIMATED] if job.cost_estimated and job.cost_usd is not None else []
    advice = [_RAISING_A_BUDGET] if job.state == "over_budget" else []
    return Section("cost", "Cost", lines=[line, *estimated, *advice])
