"""A suite's latest noise floor, case by case."""

from dataclasses import dataclass
from typing import Any

import orjson

from runner.jobs.outcomes import Outcome, tally_of
from runner.ledger import jobs
from runner.ledger.schema import jobs as jobs_table
from runner.queries.diff import read_outcomes
from runner.service import Service
from runner.stats.distributions import Floats
from runner.stats.tally import Floor


@dataclass(frozen=True, slots=True)
class FloorCases:
    mean: float
    floor: Floor
    summary: dict[str, Any]
    cases: list[Outcome]  # those with a score, quarantined ones too


def latest_floor(service: Service, repo: str, suite: str) -> FloorCases | None:
    with service.db.read() as tx:
        job = jobs.latest(tx, repo, suite, jobs_table.c.kind == "noise_floor")
        if job is None:
            return None
        cases = [each for each in read_outcomes(tx, job.id) if each.after and each.after.n]
    summary = orjson.loads(job.summary)
    return FloorCases(job.mean, Floor(**summary["floor"]), summary, sorted(cases, key=lambda each: each.case))


def variances(cases: list[Outcome]) -> Floats:
    return tally_of([each.after for each in cases if each.after]).variance
