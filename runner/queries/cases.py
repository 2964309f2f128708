"""A finished job's cases: its diff against the baseline or another job, and one case in full."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import orjson

from runner.errors import Conflict, NotFound
from runner.evaluate import outcomes
from runner.ledger import blobs, draws, jobs, results
from runner.ledger.database import Transaction, chunks, storable
from runner.ledger.draws import MISSING, Window
from runner.ledger.jobs import StoredJob
from runner.ledger.results import OutcomeHead
from runner.plan.keys import differences
from runner.service import Service
from runner.views.base import DEFAULT_SUITE
from runner.views.jobs import CaseDetail, CaseDiff, CaseFilter, CasePoint, CaseSide, Diff, DrawView, ScoreView
from runner.views.results import Changes
from runner.views.stored import CaseFigures, Outcome, Summary

_EXAMPLE_LENGTH = 2000
_DRAW_LENGTH = 200_000
_CASES_A_READ = 100  # outputs can be large
_HISTORY = 50


def job_diff(
    service: Service,
    job: str,
    *,
    against: str | None = None,
    show: CaseFilter = "changed",
    search: str | None = None,
    offset: int = 0,
    limit: int = 50,
) -> Diff:
    with service.db.read() as tx:
        row = _finished(jobs.find(tx, job))
        if against:
            other = _finished(jobs.find(tx, against))
            every = {each.case: each for each in _between(tx, other, row)}
            facts = [
                OutcomeHead(o.case, o.change, o.listed, o.quarantined, o.errored, o.label)
                for o in every.values()
            ]
            changes, before = outcomes.count(every.values()), _Evidence(tx, other)
        else:
            facts = results.outcome_heads(tx, row.id, labels=bool(search))
            stored = orjson.loads(row.result)
            changes, before = (
                Changes(**stored.get("changes", {"unchanged": stored["cases"]})),
                _Evidence(tx, row, before=True),
            )
        matching = [each.case_id for each in facts if _shown(each, show) and _found(each, search)]
        names = matching[offset : offset + limit]
        if not against:
            every = {each.case: each for each in results.outcomes(tx, row.id, names)}
        page = [every[name] for name in names]
        sides = (
            before.sides([each.before for each in page]),
            _Evidence(tx, row).sides([each.after for each in page]),
        )
    listed = [each.listed for each in facts]
    return Diff(
        changes=changes,
        added=listed.count("added"),
        removed=listed.count("removed"),
        total=len(matching),
        offset=offset,
        next_offset=offset + limit if offset + limit < len(matching) else None,
        cases=[_case_diff(*each) for each in zip(page, *sides, strict=True)],
    )


def _case_diff(outcome: Outcome, before: CaseSide | None, after: CaseSide | None) -> CaseDiff:
    facts = {
        name: getattr(outcome, name)
        for name in ("case", "label", "change", "listed", "severity", "quarantined", "delta")
    }
    return CaseDiff(**facts, before=before, after=after)


def _shown(facts: OutcomeHead, show: CaseFilter) -> bool:
    _, change, listed, quarantined, errored, _ = facts
    if show in ("all", "quarantined"):
        return show == "all" or bool(quarantined)
    if show in ("added", "removed"):
        return bool(listed == show)
    if quarantined:
        return False
    if show == "changed":
        return bool(change != "unchanged" or listed or errored)
    return bool(errored if show == "errored" else change == show)


def _found(facts: OutcomeHead, search: str | None) -> bool:
    return not search or search.casefold() in f"{facts.case_id} {facts.label}".casefold()


def _between(tx: Transaction, old: StoredJob, new: StoredJob) -> list[Outcome]:
    _require_one_instrument(old, new)
    for job in (old, new):
        if job.pruned:
            raise Conflict(f"job {job.id} is older than `retention_days`, so most of its cases are gone")
    before = {each.case: each.after for each in results.outcomes(tx, old.id)}
    found = [
        replace(each, before=before.get(each.case), change="unchanged", listed=None)
        for each in results.outcomes(tx, new.id)
    ]
    epochs = {Summary.model_validate_json(job.summary).epoch for job in (old, new)}
    outcomes.classify(found, same_draws=len(epochs) == 1 and "noise_floor" not in (old.kind, new.kind))
    return outcomes.ranked(found)


def _require_one_instrument(old: StoredJob, new: StoredJob) -> None:
    if old.repo != new.repo:
        raise Conflict(f"jobs {old.id} and {new.id} belong to different repositories")
    if parts := differences(*(orjson.loads(job.result)["instrument"]["parts"] for job in (old, new))):
        words = [
            "fairdraw",
            "rescore",
            *([new.sha] if new.sha and not new.working_tree else []),
            "--outputs-of",
            old.id,
        ]
        words += [] if new.suite == DEFAULT_SUITE else ["--suite", new.suite]
        raise Conflict(
            f"jobs {old.id} and {new.id} were measured with different instruments, so their scores cannot be "
            f"compared. These parts differ: {'; '.join(parts)}. To bridge them, run `{shlex.join(words)}` "
            f"and compare the job that it makes with {new.id}."
        )


def case_detail(service: Service, job: str, case: str) -> CaseDetail:
    with service.db.read() as tx:
        row = _finished(jobs.find(tx, job))
        found = results.outcomes(tx, row.id, [storable(case)])
        if not found:
            why = "; it is older than `retention_days`, and kept only its changed cases" if row.pruned else ""
            raise NotFound(f"job {row.id} has no case {case[:80]!r}{why}")
        outcome = found[0]
        before, after = _Evidence(tx, row, before=True), _Evidence(tx, row)
        requests = blobs.request_bodies(tx, [side.key for side in (outcome.before, outcome.after) if side])
        return CaseDetail(
            **dict(_case_diff(outcome, *before.sides([outcome.before]), *after.sides([outcome.after]))),
            job=row.id,
            request_before=requests.get(outcome.before.key) if outcome.before else None,
            request_after=requests.get(outcome.after.key) if outcome.after else None,
            draws_before=before.draws(outcome.before),
            draws_after=after.draws(outcome.after),
            history=_history(tx, row, outcome.case),
        )


def _history(tx: Transaction, job: StoredJob, case: str) -> list[CasePoint]:
    recent = results.recent(tx, job.repo, job.suite, ["evaluate"], _HISTORY)
    by_job = results.outcomes_of_case(tx, [each.id for each in recent], case)
    return [
        CasePoint(
            job=each.id,
            sha=each.sha,
            pr=each.pr,
            at=each.created_at,
            mean=after.mean if after.n else None,
            change=outcome.change,
        )
        for each in recent
        if (outcome := by_job.get(each.id)) and (after := outcome.after)
    ]


class Draw(NamedTuple):
    slot: int
    errored: bool
    values: Sequence[Any]


def _finished(job: StoredJob) -> StoredJob:
    if job.state != "done":
        raise Conflict(f"job {job.id} is {job.state.replace('_', ' ')}, and only a finished job shows scores")
    if job.kind == "calibration":
        raise Conflict(f"job {job.id} is a calibration, which has no cases to compare")
    return job


class _Evidence:
    """The draws behind a finished job's figures, just as that job counted them."""

    def __init__(self, tx: Transaction, job: StoredJob, *, before: bool = False) -> None:
        summary = Summary.model_validate_json(job.summary)
        own = job.id if job.kind == "noise_floor" else None
        self._tx = tx
        self._scorer_sets = summary.scorer_sets
        self._window = Window(
            summary.pins, summary.window, own, summary.pins_before if before else None, summary.without
        )

    def sides(self, sides: Sequence[CaseFigures | None]) -> list[CaseSide | None]:
        """Each with one typical draw: never the best, which would flatter the case."""
        found = {}
        for part in chunks([side for side in sides if side], _CASES_A_READ):
            typical = [self._typical(*each) for each in zip(part, self._counted(part), strict=True)]
            for side, views in zip(part, self._views(part, typical, brief=True), strict=True):
                mean, example = side.mean if side.n else None, views[0] if views else None
                found[id(side)] = CaseSide(
                    mean=mean, draws=side.n + side.unscored, errored=side.errored, example=example
                )
        return [found.get(id(side)) for side in sides]

    def draws(self, side: CaseFigures | None) -> list[DrawView]:
        return self._views([side], self._counted([side]), brief=False)[0] if side else []

    def _counted(self, sides: Sequence[CaseFigures]) -> list[list[Draw]]:
        upto = {side.key: side.last for side in sides}
        stored = draws.survey(self._tx, [(side.key, side.checks) for side in sides], self._window, upto)
        return [
            [
                Draw(slot, slot in each.errored, values)
                for slot, values in each.draws()
                if MISSING not in values
            ]
            for each in stored
        ]

    def _score(self, side: CaseFigures, draw: Draw) -> float | None:
        weights = [scorer.weight for scorer in self._scorer_sets[side.panel]]
        return None if None in draw.values else float(np.average(draw.values, weights=weights))

    def _typical(self, side: CaseFigures, counted: list[Draw]) -> list[Draw]:
        def distance(draw: Draw) -> tuple[float, float]:
            score = self._score(side, draw)
            return (2.0, 0.0) if score is None else (round(abs(score - side.mean), 9), score - draw.errored)

        return sorted(counted, key=distance)[:1]

    def _views(
        self, sides: Sequence[CaseFigures], chosen: Sequence[list[Draw]], *, brief: bool
    ) -> list[list[DrawView]]:
        slots = {(side.key, draw.slot) for side, its in zip(sides, chosen, strict=True) for draw in its}
        outputs = draws.outputs(self._tx, slots)
        reasons = draws.reasons(self._tx, slots, self._window.judge_pins or self._window.pins)
        return [
            [self._view(side, draw, outputs.get((side.key, draw.slot)), reasons, brief) for draw in its]
            for side, its in zip(sides, chosen, strict=True)
        ]

    def _view(
        self,
        side: CaseFigures,
        draw: Draw,
        output: Any,
        reasons: dict[tuple[str, int, str], str],
        brief: bool,
    ) -> DrawView:
        stored, length = output or {}, _EXAMPLE_LENGTH if brief else _DRAW_LENGTH
        text, named = (
            stored.get("text", ""),
            zip(self._scorer_sets[side.panel], side.checks, draw.values, strict=True),
        )
        scores = [
            ScoreView(scorer=scorer.name, value=value, reason=reasons.get((side.key, draw.slot, check)))
            for scorer, check, value in named
        ]
        calls = stored.get("tool_calls", [])
        return DrawView(
            text=text[:length],
            cut=len(text) > length,
            pruned=output is None,
            error=stored.get("error"),
            score=self._score(side, draw),
            scores=[] if draw.errored else scores,
            context=[] if brief else stored.get("context", []),
            tool_calls=calls if not brief or len(orjson.dumps(calls)) < length else [],
            finish_reason=stored.get("finish_reason"),
            latency=stored.get("latency"),
            cost_usd=stored.get("cost_usd"),
        )
