"""What the reader of a report should do next."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.reports.wording import dollars
from runner.views.base import DAILY_BUDGET, DEFAULT_SUITE, LOCAL_REPO
from runner.views.jobs import Job
from runner.views.results import CalibrationResult, EvaluationResult, FloorResult, RescoreResult

_KEPT = "It goes on from where it stopped, and pays for no output twice."


@dataclass(frozen=True, slots=True)
class Advice:
    text: str
    command: str | None = None


@dataclass(frozen=True, slots=True)
class Commands:
    """The commands about one job, as its reader must type them."""

    job: Job
    service: str | None = None  # its address, unless the job ran locally
    cases: Sequence[str] = ()  # to name in place of a job that only its CI runner knows

    def try_failed(self) -> str:
        if self.cases:
            return _typed("try", *(f"--case={case}" for case in self.cases), *self._suite)
        return _typed("try", "--failed", self.job.id, *self._suite, *self._url)

    def override(self) -> str:
        return _typed("override", self.job.id, "--reason", "WHY", *self._url)

    def cancel(self) -> str:
        return _typed("cancel", self.job.id, *self._url)

    def rescore(self) -> str:
        return _typed("rescore", *self._at, *self._url)

    def set_reference(self) -> str:
        return _typed("reference", "set", *self._at, "--reason", "WHY", *self._url)

    @property
    def _at(self) -> list[str]:
        job = self.job
        revision = [job.sha] if job.sha and not job.working_tree else []
        return [*revision, *([] if job.repo == LOCAL_REPO else ["--repo", job.repo]), *self._suite]

    @property
    def _suite(self) -> list[str]:
        return [] if self.job.suite == DEFAULT_SUITE else ["--suite", self.job.suite]

    @property
    def _url(self) -> list[str]:
        return ["--url", self.service] if self.service else []


def _typed(*words: str) -> str:
    return shlex.join(["fairdraw", *words])


def advise(commands: Commands) -> list[Advice]:
    """Empty while a job runs, and where its result calls for nothing."""
    job = commands.job
    match job.result:
        case EvaluationResult() as result:
            return list(_after_verdict(result, commands))
        case FloorResult(unstable_cases=unstable) if unstable:
            return [
                Advice("To catch smaller drops, add cases, or reword or quarantine the unstable ones below.")
            ]
        case RescoreResult(instrument_change=change) if change.disagreements:
            return [Advice("Read the cases below, and keep the new scorers if they judge these better.")]
        case CalibrationResult():
            return [
                Advice("If it errs too often to rely on, reword its rubric or change its model, and repeat.")
            ]
    match job.state:
        case "over_budget" if DAILY_BUDGET in (job.error or ""):
            raise_it = "ask an admin to raise `daily_budget_usd` in the settings"
            return [Advice(f"Run the check again tomorrow (UTC), or {raise_it} and run it today. {_KEPT}")]
        case "over_budget":
            where = "" if job.working_tree else " on the main branch, rebase this change onto that"
            return [
                Advice(f"Raise `budget_usd` in {job.suite}{where}, and run the check again. {_KEPT}"),
                Advice(
                    f"{_enough(job)} For one run, an admin or a local run can pass `--budget-usd` instead."
                ),
            ]
        case "error":
            fix = "If a provider or the app is down, wait until it is back; otherwise fix the cause above."
            return [Advice(f"{fix} Then run the check again. {_KEPT}")]
        case "cancelled":
            return [Advice(f"To get a result, run the check again. {_KEPT}")]
    return []


def _enough(job: Job) -> str:
    made, left = job.progress.done - job.reused_draws, job.progress.total - job.progress.done
    if not (made > 0 and job.cost_usd and job.budget_usd):
        return "`fairdraw check` estimates the cost."
    return (
        f"Going by the cost so far, it needs at least {dollars(job.budget_usd + job.cost_usd * left / made)}."
    )


def _after_verdict(result: EvaluationResult, commands: Commands) -> Iterator[Advice]:
    changes, job = result.changes, commands.job
    broke = changes.degraded or changes.newly_erroring
    if result.override:
        yield Advice(
            f"Nothing, since {result.override.by} let this change through. The check passes when run again."
        )
    elif result.blocks:
        yield from _to_unblock(result, commands)
    elif result.rescored:
        yield Advice(
            "Nothing blocks the merge. Make sure that the new scores are the ones you want: later commits "
            "are measured against them. This changes nothing, and lists the cases whose score moved:",
            commands.rescore(),
        )
    elif broke:
        yield Advice(
            "Nothing blocks the merge. To look into the cases that got worse:", commands.try_failed()
        )
    elif result.verdict == "ungated":
        trusted = "Once the suite is committed" if job.working_tree else "Once the suite is"
        yield Advice(f"Nothing. {trusted} on the main branch, later changes are compared with it.")
    else:
        yield Advice("Nothing. This check does not block the merge.")


def _to_unblock(result: EvaluationResult, commands: Commands) -> Iterator[Advice]:
    again = "run this again" if commands.job.working_tree else "push again"
    tries = "This runs them on your working copy, and shows each output"
    if result.fails_on_usage_alone:
        slow = any(metric.unit == "seconds" for metric in result.blocking_metrics)
        yield Advice(f"Make the outputs {'faster' if slow else 'cheaper'}, and {again}.")
    elif result.verdict == "fail":
        yield Advice(f"Fix the cases below, and {again}. {tries}:", commands.try_failed())
    elif result.advice:
        yield Advice(result.advice)
        if any(each.unit == "score" and each.value is not None for each in result.blocking_metrics):
            yield Advice("This runs the cases below on your working copy:", commands.try_failed())
    futile = "This blocks the merge, and a re-run with no fix gives the same result. " if result.final else ""
    where = " in a CI job, where the results are kept" if commands.cases else ""
    yield Advice(
        f"{futile}To merge the change as it is, ask an admin to override{where}, "
        "with a reason in place of WHY:",
        commands.override(),
    )
