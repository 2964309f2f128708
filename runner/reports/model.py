"""The one model behind every report format, for every kind and state of job."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.reports import metrics, sections, trials, wording
from runner.reports.advice import Advice, Commands, advise
from runner.reports.sections import Section
from runner.reports.wording import count, dollars, score
from runner.views.base import DAILY_BUDGET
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
    reason: str  # what happened
    advice: Sequence[Advice]  # what to do
    commands: Commands
    changes: Changes | None
    sections: Sequence[Section]
    red: bool  # the verdict stops a merge
    link: str | None
    overview: bool = False  # of several jobs, of which `job` is the worst


def diff_filter(job: Job) -> CaseFilter | None:
    """The `show` of the diff page, of `DIFF_LIMIT` cases, that a job's report needs. None: fetch no diff."""
    result = job.result
    if isinstance(result, EvaluationResult):
        if result.verdict in ("fail", "inconclusive") and not result.fails_on_usage_alone:
            return "failed"
        return "all" if result.delta is None else "changed"
    return "changed" if isinstance(result, RescoreResult) else None


def build_report(job: Job, diff: Diff | None, link: str | None = None, *, in_ci: bool = False) -> Report:
    """`diff` is the page that `diff_filter` names, and `link` the address of the job's page."""
    result = job.result
    status, tone = _status(job)
    parts = [*_sections(job, diff), _cost(job)]
    worse = [case.case for part in parts for case in part.cases if case.change != "improved"]
    service = link and link.removesuffix(f"/jobs/{job.id}")
    commands = Commands(job, service, worse if in_ci and not service else ())
    return Report(
        job=job,
        title=f"{job.name} at {wording.revision(job)}",
        status=status,
        tone=tone,
        reason=_reason(job),
        advice=advise(commands),
        commands=commands,
        changes=_changes(job),
        sections=[part for part in parts if part.table or part.cases or part.samples or part.lines],
        red=isinstance(result, EvaluationResult) and result.blocks,
        link=link,
    )


def _changes(job: Job) -> Changes | None:
    """With nothing before it, every case counts as unchanged, and saying so would mislead."""
    result = job.result
    if isinstance(result, EvaluationResult) and result.delta is None:
        return None
    return result.changes if isinstance(result, Counted) else None


def _status(job: Job) -> tuple[str, wording.Tone]:
    result = job.result
    if result is None:
        status = "No result" if job.state == "error" else wording.words(job.state).capitalize()
        return status, wording.tone(job.state)
    if not isinstance(result, EvaluationResult):
        return wording.KINDS[job.kind], "neutral"
    status = result.verdict.capitalize() + ("" if result.final else " (not final)")
    return (f"{status}, overridden", "warn") if result.override else (status, wording.tone(result.verdict))


def _reason(job: Job) -> str:
    match job.result:
        case EvaluationResult(reason=reason):
            return reason
        case FloorResult(mean=mean, sd=sd):
            spread = f"give or take {score(sd)} (one standard deviation)"
            return f"With nothing changed, a single run scores {score(mean)}, {spread}."
        case RescoreResult(instrument_offset=None):
            return "The stored outputs were scored; they have no earlier scores to compare with."
        case RescoreResult(mean=mean, old_mean=old):
            return (
                f"The same outputs, scored anew, get {score(mean)}. The old scoring set-up gave {score(old)}."
            )
        case CalibrationResult(scorer=scorer, rows=rows, agreement=agreement):
            share = wording.percent(agreement.value)
            return f"The judge {scorer} agrees with {share} of the labels on {count(rows, 'output')}."
        case TrialResult() as trial:
            return trials.reason(trial)
    progress = f"{job.progress.done:,} of {count(job.progress.total, 'output')} done"
    if job.state in ("queued", "running"):
        return f"{progress}. Scores appear when the job ends."
    stopped = f"with {progress}, so nothing is known yet about the quality of this change."
    if job.state == "over_budget":
        budget = (
            DAILY_BUDGET if DAILY_BUDGET in (job.error or "") else f"its {dollars(job.budget_usd)} budget"
        )
        blocks = " Until it ends, the check blocks the merge." * (job.kind == "evaluate")
        return f"The job stopped rather than spend more than {budget}, {stopped}{blocks}"
    if job.state == "cancelled":
        return f"The job was cancelled {stopped}"
    return f"The job could not finish, and gives no verdict. {wording.sentence(job.error or progress)}"


def _sections(job: Job, diff: Diff | None) -> Iterator[Section]:
    match result := job.result:
        case EvaluationResult():
            against = {
                "Baseline": None if result.same_outputs else result.baseline,
                "Reference": result.reference,
            }
            label = "Working tree" if job.working_tree else "This commit"
            yield sections.scores(result, label, against, [*sections.gate_lines(result)])
            yield sections.instrument(result.instrument_change)
            yield sections.override(result)
            cases, figures = [_worst(job, diff)], [*metrics.sections(result)]
            yield from figures + cases if metrics.come_first(result) else cases + figures
            yield sections.earlier_verdicts(result)
        case FloorResult():
            yield sections.alerts(result)
            yield sections.scores(result, "Noise floor", {"Reference": result.reference})
            yield sections.sensitivity(result)
            yield sections.unstable(result)
            yield from metrics.sections(result)
        case RescoreResult():
            yield sections.scores(result, "New scoring set-up", {})
            yield sections.instrument(result.instrument_change)
            yield _worst(job, diff)
            yield from metrics.sections(result)
        case CalibrationResult():
            yield sections.calibration(result)
        case TrialResult():
            yield from trials.sections(job, result)
    if isinstance(result, EvaluationResult | FloorResult | RescoreResult):
        yield sections.quarantine(result.quarantine)


def _worst(job: Job, diff: Diff | None) -> Section:
    gated = [case for case in diff.cases if not case.quarantined] if diff else []
    if diff_filter(job) == "all":
        lowest = sorted((case for case in gated if _mean(case) < 1), key=_mean)
        return Section("cases", "Cases that lost points", cases=lowest[:WORST_SHOWN])
    if diff_filter(job) == "failed":
        failed = isinstance(job.result, EvaluationResult) and job.result.verdict == "fail"
        title = "The cases behind this verdict" if failed else "The cases that fell or lose points"
        command = f"fairdraw diff {job.id} --show failed"
    else:
        title, command = "Changed cases, worst first", f"fairdraw diff {job.id}"
        gated.sort(key=lambda case: wording.tone(case.change) != "bad")
    hidden = diff.total - WORST_SHOWN if diff else 0
    more = [f"And {hidden:,} more: `{command}`"] if hidden > 0 else []
    return Section("cases", title, cases=gated[:WORST_SHOWN], lines=more)


def _mean(case: CaseDiff) -> float:
    return case.after.mean if case.after and case.after.mean is not None else 1


def _cost(job: Job) -> Section:
    budget = "" if job.budget_usd is None else f" of a {dollars(job.budget_usd)} budget"
    calls = count(job.calls, "model call")
    spent = f"{dollars(job.cost_usd)}{budget}, for {calls}."
    line = f"{calls}; the cost is unknown, as a model has no price." if job.cost_usd is None else spent
    if job.reused_draws:
        saved = f", which saved {dollars(job.saved_usd)}" if job.saved_usd else ""
        line += f" Reused {count(job.reused_draws, 'stored output')}{saved}."
    estimated = [_ESTIMATED] if job.cost_estimated and job.cost_usd is not None else []
    refusal = [wording.sentence(job.error)] if job.error and job.state == "over_budget" else []
    return Section("cost", "Cost", lines=[line, *estimated, *refusal])
