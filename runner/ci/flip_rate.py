"""How often a red check turned green with no change to the commit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

from runner.ci import junit
from runner.ci.context import GITHUB_API
from runner.ci.rest import PAGE, RestClient
from runner.ci.views import FlippingCase, FlipRate
from runner.errors import BadInput, NotFound, Unavailable
from runner.stats.distributions import wilson

DEFAULT_DAYS = 60
MAX_DAYS = 400
PATIENCE_SECONDS = 180
QUERY_CAP = 1000  # a filtered list silently ends here
_SECOND = timedelta(seconds=1)
_READERS = 4  # well under GitHub's limits on concurrent requests

UPPER_BOUND = (
    "The flip rate bounds the share of noise from above: a re-run also passes after an outage or an "
    "outside fix, and people mostly re-run the failures that they doubt. Failures that nobody re-ran "
    "are not observed."
)
WHOLE_RUNS = "Any job's failure counted. Name the eval job to leave out the workflow's other jobs."


@dataclass(frozen=True, slots=True)
class _WorkflowRun:
    id: int
    sha: str
    event: str | None
    branch: str | None
    created_at: str
    attempts: int
    conclusion: str | None  # of the latest attempt


class _Workflows:
    """A workflow's runs on GitHub Actions, with the attempts that its list of runs hides."""

    def __init__(self, api: RestClient, project: str) -> None:
        if not re.fullmatch(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", project, re.ASCII):
            raise BadInput(f"the GitHub repository must be written OWNER/NAME, not {project!r}")
        self._api = api
        self._root = f"/repos/{project}/actions"

    def runs(self, workflow: str, since: datetime, until: datetime) -> list[_WorkflowRun]:
        """Oldest first. `workflow` is a file name, an id or a display name."""
        path = f"{self._root}/workflows/{quote(self._workflow_id(workflow), safe='')}/runs"
        rows = self._rows(path, since.replace(microsecond=0), until.replace(microsecond=0))
        # By id, since a run that starts while we page pushes another onto two pages.
        runs = {run.id: run for run in map(_run, rows)}
        return sorted(runs.values(), key=lambda run: (run.created_at, run.id))

    def run_conclusion(self, run: _WorkflowRun, attempt: int) -> str | None:
        if attempt == run.attempts:
            return run.conclusion
        conclusion: str | None = self._api.get(self._attempt(run, attempt))["conclusion"]
        return conclusion

    def job_conclusions(self, run: _WorkflowRun, attempt: int) -> list[tuple[str, str | None]]:
        jobs = self._api.pages(f"{self._attempt(run, attempt)}/jobs", "jobs")
        return [(job["name"], job["conclusion"]) for job in jobs]

    def _attempt(self, run: _WorkflowRun, attempt: int) -> str:
        return f"{self._root}/runs/{run.id}/attempts/{attempt}"

    def _workflow_id(self, workflow: str) -> str:
        if workflow.isdecimal() or workflow.endswith((".yml", ".yaml")):
            return workflow.rpartition("/")[2]
        known = list(self._api.pages(f"{self._root}/workflows", "workflows"))
        named = [row["id"] for row in known if row["name"] == workflow]
        if len(named) != 1:
            files = ", ".join(row["path"].rpartition("/")[2] for row in known) or "none"
            raise NotFound(f"{len(named)} workflows are named {workflow!r}; give one's file name: {files}")
        return str(named[0])

    def _rows(self, path: str, first: datetime, last: datetime) -> Iterator[dict[str, Any]]:
        created = f"{first:%Y-%m-%dT%H:%M:%SZ}..{last:%Y-%m-%dT%H:%M:%SZ}"
        page = self._api.get(path, created=created, per_page=PAGE, page=1)
        if page["total_count"] < QUERY_CAP:
            more = page["total_count"] > len(page["workflow_runs"])
            rest = self._api.pages(path, "workflow_runs", start=2, created=created) if more else ()
            return chain(page["workflow_runs"], rest)
        if first == last:
            raise Unavailable(f"GitHub cannot list the {page['total_count']:,} runs created at {first}")
        middle = (first + (last - first) / 2).replace(microsecond=0)
        return chain(self._rows(path, first, middle), self._rows(path, middle + _SECOND, last))


def _run(row: dict[str, Any]) -> _WorkflowRun:
    return _WorkflowRun(
        int(row["id"]),
        row["head_sha"],
        row.get("event"),
        row.get("head_branch"),
        row["created_at"],
        int(row.get("run_attempt", 1)),
        row["conclusion"],
    )


def flip_rate(
    repo: str,
    workflow: str,
    *,
    days: int = DEFAULT_DAYS,
    job: str | None = None,
    api_url: str = GITHUB_API,
    token: str | None = None,
    junit_dir: Path | None = None,
) -> FlipRate:
    """Blocks. `repo` is OWNER/NAME; `job` names the eval job within the workflow."""
    if not 1 <= days <= MAX_DAYS:
        raise BadInput(f"days must be from 1 to {MAX_DAYS}")
    files = junit.files_in(junit_dir) if junit_dir else []
    history = _Workflows(RestClient("GitHub", api_url, token, PATIENCE_SECONDS), repo)
    now = datetime.now(UTC)
    try:
        runs = history.runs(workflow, now - timedelta(days=days), now)
        retried = _retried(history, runs, job)
    except (LookupError, TypeError, ValueError):
        raise Unavailable("the reply is not GitHub's list of runs; check the API's address") from None
    flipped = [sha for sha, passed in retried.items() if passed]
    notes = [UPPER_BOUND] if job else [UPPER_BOUND, WHOLE_RUNS]
    cases: list[FlippingCase] = []
    if junit_dir:
        reports = junit.by_commit(junit_dir, files, {run.id: run.sha for run in runs})
        covered = [reports[sha] for sha in flipped if sha in reports]
        cases = _cases(covered)
        notes.append(
            f"JUnit files cover {len(covered)} of {len(flipped)} flipped commits. "
            "A file's path must hold its commit's SHA or its run's id."
        )
    return FlipRate(
        repo=repo,
        workflow=workflow,
        job=job,
        days=days,
        runs=len(runs),
        commits=len({run.sha for run in runs}),
        retried=len(retried),
        flipped=len(flipped),
        flip_rate=len(flipped) / len(retried) if retried else None,
        interval=wilson(len(flipped), len(retried)) if retried else None,
        retried_shas=list(retried),
        flipped_shas=flipped,
        cases=cases,
        notes=notes,
    )


def _retried(history: _Workflows, runs: list[_WorkflowRun], job: str | None) -> dict[str, bool]:
    """Each commit that failed first and was run again, and whether it ever passed."""
    repeated = [series for series in _series(runs) if sum(run.attempts for run in series) > 1]
    job_names: set[str] = set()

    def conclusions(run: _WorkflowRun, attempt: int) -> set[str | None]:
        if job is None:
            return {history.run_conclusion(run, attempt)}
        jobs = history.job_conclusions(run, attempt)
        job_names.update(name for name, _ in jobs)
        return {conclusion for name, conclusion in jobs if _is_job(name, job)}

    def verdicts(series: list[_WorkflowRun]) -> list[bool]:
        attempts = (conclusions(run, n) for run in series for n in range(1, run.attempts + 1))
        return [passed for passed in map(_passed, attempts) if passed is not None]

    retried: dict[str, bool] = {}
    with ThreadPoolExecutor(_READERS) as pool:
        for series, passes in zip(repeated, pool.map(verdicts, repeated), strict=True):
            if len(passes) > 1 and not passes[0]:
                retried[series[0].sha] = any(passes) or retried.get(series[0].sha, False)
    if job and job_names and not any(_is_job(name, job) for name in job_names):
        raise NotFound(f"no job is named {job!r}; the workflow has: {', '.join(sorted(job_names))}")
    return retried


def _series(runs: list[_WorkflowRun]) -> Iterable[list[_WorkflowRun]]:
    """Runs that ask the same question again, such as after closing and reopening a pull request.

    A push and its pull request run side by side, and a timer is nobody's retry.
    """
    series = defaultdict(list)
    for run in runs:
        series[run.sha, run.event, run.id if run.event == "schedule" else run.branch].append(run)
    return series.values()


def _is_job(name: str, job: str) -> bool:
    """A matrix adds ` (values)` to a job's name, and a reusable workflow ` / inner`."""
    return name == job or name.startswith((f"{job} (", f"{job} / "))


def _passed(conclusions: set[str | None]) -> bool | None:
    """None for an attempt with no verdict: cancelled, timed out, skipped or still running."""
    if "failure" in conclusions:
        return False
    return True if conclusions - {"skipped"} == {"success"} else None


def _cases(reports: list[list[Path]]) -> list[FlippingCase]:
    flips = Counter(case for files in reports for case in junit.flipped_cases(files))
    ranked = sorted(flips.items(), key=lambda item: (-item[1], item[0]))
    return [FlippingCase(case=case, flips=count, share=count / len(reports)) for case, count in ranked]
