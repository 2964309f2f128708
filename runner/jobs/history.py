"""What earlier jobs of a suite say to this one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from runner.jobs.stage import Stage
from runner.ledger import jobs, results
from runner.ledger.database import Transaction
from runner.plan.model import REFERENCE
from runner.stats.tally import Floor
from runner.views.results import Comparison

_FLOORS_SEARCHED = 30


@dataclass(frozen=True, slots=True)
class StoredFloor:
    job: str
    mean: float
    finished_at: float
    summary: dict[str, Any]
    stale: bool

    @property
    def floor(self) -> Floor:
        return Floor(**self.summary["floor"])

    @property
    def unconfirmed(self) -> bool:
        return bool(self.summary.get("unconfirmed"))


def floors(
    tx: Transaction, repo: str, suite: str, configurations: Collection[str], pins: Mapping[str, str]
) -> list[StoredFloor]:
    """The suite's recent floors: those measured on one of `configurations` first, then by age."""
    found = []
    for job in results.recent(tx, repo, suite, ["noise_floor"], _FLOORS_SEARCHED):
        summary = orjson.loads(job.summary)
        fits = summary["configuration"] in configurations and summary["builds"].items() <= pins.items()
        found.append(StoredFloor(job.id, job.mean, job.finished_at, summary, not fits))
    return sorted(found, key=lambda floor: floor.stale)


def ruling(tx: Transaction, key: str) -> dict[str, Any] | None:
    body = results.verdict(tx, key)
    return None if body is None else dict(orjson.loads(body))


def earlier_rulings(stage: Stage, key: str) -> list[dict[str, Any]]:
    """The other verdicts of the job's pull request, oldest first."""
    job = stage.job
    if job.pr is None:
        return []
    bodies = results.verdicts_of_pr(stage.tx, job.repo, job.suite, job.pr, but=key)
    return sorted(map(orjson.loads, bodies), key=lambda found: found["decided"]["at"])


def replaced_judges(stage: Stage) -> dict[str, str]:
    """The earlier build of each judge that has moved since the series last had a point."""
    moved = {
        model: build
        for model in stage.plan.candidate.judges
        if (build := stage.builds.get(model)) and build.previous
    }
    if not moved:
        return {}
    tx, job = stage.tx, stage.job
    last = jobs.newest(tx, job.repo, job.suite, ["evaluate"], trusted=True) or jobs.newest(
        tx, job.repo, job.suite, ["evaluate"]
    )
    since = min(job.created_at, last.finished_at or 0) if last else 0
    return {
        model: build.previous for model, build in moved.items() if build.previous and build.since >= since
    }


def with_last_figures(stage: Stage, reference: Comparison) -> Comparison:
    """Keep what was last known of a reference that can no longer run."""
    job, sha = stage.job, stage.plan.sides[REFERENCE].sha
    for earlier in results.recent(stage.tx, job.repo, job.suite, jobs.DRAWING, _FLOORS_SEARCHED):
        last, mean = orjson.loads(earlier.summary).get("reference"), earlier.mean
        if last and last["sha"] == sha:
            # Only a floor tries the reference afresh. An evaluation may just have found it stored.
            reference.problem = reference.problem or (last["problem"] if job.kind == "evaluate" else None)
            mean = last["mean"]
        elif earlier.sha != sha:
            continue
        if reference.mean is None:
            reference.mean = mean
        break
    return reference
