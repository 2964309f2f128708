"""What earlier jobs of a suite say to this one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import orjson
import sqlalchemy as sa

from runner.jobs.stage import Stage
from runner.ledger import jobs
from runner.ledger.database import Transaction
from runner.ledger.schema import jobs as jobs_table
from runner.ledger.schema import verdicts
from runner.plan.model import REFERENCE
from runner.stats.tally import Floor
from runner.views.results import Comparison

_j = jobs_table.c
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
    recent = jobs.done(repo, suite, _j.kind == "noise_floor").with_only_columns(
        _j.id, _j.mean, _j.finished_at, _j.summary
    )
    found = []
    for job, mean, finished_at, text in tx.execute(recent.limit(_FLOORS_SEARCHED)):
        summary = orjson.loads(text)
        fits = summary["configuration"] in configurations and summary["builds"].items() <= pins.items()
        found.append(StoredFloor(job, mean, finished_at, summary, not fits))
    return sorted(found, key=lambda floor: floor.stale)


def ruling(tx: Transaction, key: str) -> dict[str, Any] | None:
    body = tx.scalar(sa.select(verdicts.c.body).where(verdicts.c.key == key))
    return None if body is None else dict(orjson.loads(body))


def earlier_rulings(stage: Stage, key: str) -> list[dict[str, Any]]:
    """The other verdicts of the job's pull request, oldest first."""
    job = stage.job
    if job.pr is None:
        return []
    of_pr = jobs.done(job.repo, job.suite, _j.pr == job.pr, _j.verdict_key != key)
    keys = of_pr.with_only_columns(_j.verdict_key).order_by(None)
    bodies = stage.tx.execute(sa.select(verdicts.c.body).where(verdicts.c.key.in_(keys))).scalars()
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
    tx, job, evaluated = stage.tx, stage.job, _j.kind == "evaluate"
    last = jobs.latest(tx, job.repo, job.suite, evaluated, _j.trusted) or jobs.latest(
        tx, job.repo, job.suite, evaluated
    )
    since = min(job.created_at, last.finished_at) if last else 0
    return {
        model: build.previous for model, build in moved.items() if build.previous and build.since >= since
    }


def with_last_figures(stage: Stage, reference: Comparison) -> Comparison:
    """Keep what was last known of a reference that can no longer run."""
    job, sha = stage.job, stage.plan.sides[REFERENCE].sha
    recent = jobs.done(job.repo, job.suite, _j.kind.in_(("evaluate", "noise_floor")))
    for its_sha, mean, text in stage.tx.execute(
        recent.with_only_columns(_j.sha, _j.mean, _j.summary).limit(_FLOORS_SEARCHED)
    ):
        last = orjson.loads(text).get("reference")
        if last and last["sha"] == sha:
            # Only a floor tries the reference afresh. An evaluation may just have found it stored.
            reference.problem = reference.problem or (last["problem"] if job.kind == "evaluate" else None)
            mean = last["mean"]
        elif its_sha != sha:
            continue
        if reference.mean is None:
            reference.mean = mean
        break
    return reference
