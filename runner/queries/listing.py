"""The list of a finished job's cases, against its baseline or another job, and the filters over it."""

import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import sqrt
from typing import Any

import orjson
from cachetools import LRUCache, cached

from runner.errors import Conflict
from runner.evaluate import outcomes
from runner.ledger import blobs, jobs, results
from runner.ledger.database import Database, to_json
from runner.ledger.jobs import StoredJob
from runner.plan import model as plans
from runner.plan.keys import differences
from runner.plan.model import Plan
from runner.stats.distributions import ROUNDING
from runner.views.base import DEFAULT_SUITE
from runner.views.jobs import CaseFilter
from runner.views.results import Changes, EvaluationResult
from runner.views.stored import CaseFigures, Outcome, Summary

_MOST_CACHED_CASES = 100_000
_MOST_CACHED_BYTES = 64 << 20


def _always_fails(side: CaseFigures | None) -> bool:
    """No score lies further above the mean than this (Samuelson's inequality)."""
    return bool(side and side.n and side.mean + sqrt(side.m2 * (side.n - 1) / side.n) < 0.5 - ROUNDING)


_OF_ALL: dict[CaseFilter, Callable[[Outcome], object]] = {
    "all": lambda _: True,
    "quarantined": lambda case: case.quarantined,
    "added": lambda case: case.listed == "added",
    "removed": lambda case: case.listed == "removed",
}
_OF_GATED: dict[CaseFilter, Callable[[Outcome], object]] = {
    "changed": lambda case: case.change != "unchanged" or case.listed or case.errored,
    "worse": lambda case: case.change in ("degraded", "newly_erroring"),
    "errored": lambda case: case.errored,
    "unstable": lambda case: case.after and case.after.m2 > ROUNDING,
    "always_failing": lambda case: _always_fails(case.after) and _always_fails(case.before or case.after),
}


class Listing:
    def __init__(self, db: Database, job: str, against: str | None) -> None:
        self._db = db
        with db.read() as tx:
            self.job = _finished(jobs.find(tx, job))
            self.other = _finished(jobs.find(tx, against)) if against else None

    @cached_property
    def cases(self) -> Sequence[Outcome]:
        """In the order of the diff."""
        return _between(self._db, self.other, self.job) if self.other else _stored(self._db, self.job)

    @property
    def changes(self) -> Changes:
        if self.other:
            return outcomes.count(self.cases)
        return Changes(**self._result.get("changes", {"unchanged": self._result["cases"]}))

    @property
    def note(self) -> str | None:
        if self.other or self.job.kind != "evaluate":
            return None
        result = EvaluationResult.model_validate(self._result)
        if result.rescored:
            return "Only the scoring set-up changed. `fairdraw rescore` lists the cases whose score moved."
        return "There is no earlier version to compare these cases with." if result.delta is None else None

    @cached_property
    def _result(self) -> Any:
        return orjson.loads(self.job.result)

    @cached_property
    def _plan(self) -> Plan | None:
        return kept_plan(self._db, self.job)

    @cached_property
    def _inputs(self) -> "_Inputs":
        return kept_inputs(self._db, self._plan)

    def tags(self, case: str) -> Sequence[str]:
        return self._plan.cases[case].tags if self._plan else ()

    def fields(self, case: str) -> dict[str, Any] | None:
        return self._inputs.fields.get(case)

    def _behind_verdict(self) -> list[Outcome]:
        """Those of what failed; then, where these may not explain it, those that fell or lose points."""
        result = self._result
        gated = [each for each in self.cases if not each.quarantined]
        means = {each.case: each.after.mean for each in gated if each.after and each.after.n}
        by_id = {each.case: each for each in gated}
        failed = [each for each in result.get("metrics", ()) if each["verdict"] == "fail"]
        own = [each.get("cases") for each in failed if each["unit"] in ("score", "cases")]
        explained = own and all(own)  # the mean and the count of degraded cases name none
        named = chain(result.get("failed_critical", ()), *(own if explained else ()))
        found = [by_id[case] for case in named if case in by_id]
        if not explained:
            found += self.select("worse")
        if not found:
            fell = (each for each in gated if (each.delta or 0) < -ROUNDING)
            found += sorted(fell, key=lambda each: each.delta or 0)
        if not found or result["mean"] < (result.get("threshold") or 0):
            low = (each for each in gated if means.get(each.case, 1) < 1 - ROUNDING)
            found += sorted(low, key=lambda each: means[each.case])
        return list({each.case: each for each in found}.values())

    def select(self, show: CaseFilter, search: str | None = None, tag: str | None = None) -> list[Outcome]:
        if show == "failed":
            found = self._behind_verdict()
        elif show in _OF_ALL:
            found = list(filter(_OF_ALL[show], self.cases))
        else:
            shown = _OF_GATED.get(show, lambda case: case.change == show)
            found = [case for case in self.cases if not case.quarantined and shown(case)]
        if tag:
            found = [case for case in found if tag in self.tags(case.case)]
        if words := set((search or "").casefold().split()):
            texts = self._inputs.texts
            names = {each.case: " ".join([each.case, *self.tags(each.case)]).casefold() for each in found}
            for word in words:
                found = [
                    each
                    for each in found
                    if word in names[each.case] or word in (texts.get(each.case) or each.label.casefold())
                ]
        return found


def _finished(job: StoredJob) -> StoredJob:
    if job.state != "done":
        raise Conflict(f"job {job.id} is {job.state.replace('_', ' ')}, and only a finished job shows scores")
    if job.kind == "calibration":
        raise Conflict(f"job {job.id} is a calibration, which has no cases to compare")
    if job.kind == "comparison":
        raise Conflict(f"job {job.id} is a comparison. Its cases are in its report: fairdraw show {job.id}")
    return job


def kept_plan(db: Database, job: StoredJob) -> Plan | None:
    """None once retention has dropped it."""
    with suppress(Conflict):
        return plans.load(db, job.plan)
    return None


@dataclass(frozen=True)
class _Inputs:
    fields: Mapping[str, dict[str, Any]]  # by case
    size: int

    @cached_property
    def texts(self) -> dict[str, str]:
        def text(value: Any) -> str:
            return value if isinstance(value, str) else to_json(value)

        return {case: "\n".join(map(text, each.values())).casefold() for case, each in self.fields.items()}


def kept_inputs(db: Database, plan: Plan | None) -> _Inputs:
    with suppress(Conflict):  # retention has dropped them
        if plan and plan.case_fields:
            return _inputs(db, plan.case_fields)
    return _Inputs({}, 0)


@cached(LRUCache(_MOST_CACHED_BYTES, lambda inputs: inputs.size), lambda _, name: name, threading.Lock())
def _inputs(db: Database, name: str) -> _Inputs:
    with db.read() as tx:
        stored = blobs.get(tx, name)
    return _Inputs(orjson.loads(stored), len(stored))


# A page reads the list several times, and its reader goes on to the next page. Only retention changes it.
_remembered = cached(
    LRUCache[Any, Any](_MOST_CACHED_CASES, lambda cases: len(cases) + 100),
    lambda _, *read: tuple((job.id, job.pruned) for job in read),
    threading.Lock(),
)


@_remembered
def _stored(db: Database, job: StoredJob) -> list[Outcome]:
    with db.read() as tx:
        return results.outcomes(tx, job.id)


@_remembered
def _between(db: Database, old: StoredJob, new: StoredJob) -> list[Outcome]:
    _require_one_instrument(old, new)
    for job in (old, new):
        if job.pruned:
            raise Conflict(f"job {job.id} is older than `retention_days`, so most of its cases are gone")
    before = {each.case: each.after for each in _stored(db, old)}
    found = [
        Outcome(
            each.case, each.label, each.severity, each.quarantined, None, before.get(each.case), each.after
        )
        for each in _stored(db, new)
    ]
    epochs = {Summary.model_validate_json(job.summary).epoch for job in (old, new)}
    outcomes.classify(found, same_draws=len(epochs) == 1 and "noise_floor" not in (old.kind, new.kind))
    return outcomes.ranked(found)


def _require_one_instrument(old: StoredJob, new: StoredJob) -> None:
    if old.repo != new.repo:
        raise Conflict(f"jobs {old.id} and {new.id} belong to different repositories")
    if parts := differences(*(orjson.loads(job.result)["instrument"]["parts"] for job in (old, new))):
        revision = [new.sha] if new.sha and not new.working_tree else []
        suite = [] if new.suite == DEFAULT_SUITE else ["--suite", new.suite]
        command = shlex.join(["fairdraw", "rescore", *revision, "--outputs-of", old.id, *suite])
        raise Conflict(
            f"jobs {old.id} and {new.id} have different scoring set-ups ({'; '.join(parts)}), so their "
            f"scores cannot be compared. Run `{command}` to score the first one's outputs anew, "
            f"and compare the job that it makes with {new.id}."
        )
