"""A finished job's cases: a page of its diff, what the broken ones share, and one case in full."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from runner.errors import NotFound
from runner.ledger import blobs, draws, results
from runner.ledger.database import Transaction, chunks, storable
from runner.ledger.draws import MISSING, Window
from runner.ledger.jobs import StoredJob
from runner.queries.listing import Listing
from runner.service import Service
from runner.views.jobs import (
    CaseDetail,
    CaseDiff,
    CaseFilter,
    CaseGroups,
    CasePoint,
    CaseSide,
    Diff,
    DrawView,
    Neighbours,
    ReasonGroup,
    ScorerOptions,
    ScoreView,
    TagGroup,
)
from runner.views.stored import CaseFigures, Outcome, Summary

_EXAMPLE_LENGTH = 2000
_DRAW_LENGTH = 200_000
_INTERNAL = ("version", "snapshot")  # parts of a check that no suite sets
_CASES_A_READ = 100  # outputs can be large
_HISTORY = 50
_READ_FOR_REASONS = 100  # outputs can be large
_PARTICULARS = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|\d+(?:[.,]\d+)*)""")


def job_diff(
    service: Service,
    job: str,
    *,
    against: str | None = None,
    show: CaseFilter = "changed",
    search: str | None = None,
    tag: str | None = None,
    offset: int = 0,
    limit: int = 50,
) -> Diff:
    listing = Listing(service.db, job, against)
    matching, listed = listing.select(show, search, tag), Counter(each.listed for each in listing.cases)
    with service.db.read() as tx:
        page = _diffs(tx, listing, matching[offset : offset + limit])
    return Diff(
        changes=listing.changes,
        note=listing.note,
        added=listed["added"],
        removed=listed["removed"],
        total=len(matching),
        offset=offset,
        next_offset=offset + limit if offset + limit < len(matching) else None,
        cases=page,
    )


def _evidence(tx: Transaction, listing: Listing) -> "tuple[Evidence, Evidence]":
    before = Evidence(tx, listing.other) if listing.other else Evidence(tx, listing.job, before=True)
    return before, Evidence(tx, listing.job)


def _diffs(tx: Transaction, listing: Listing, cases: Sequence[Outcome]) -> list[CaseDiff]:
    before, after = _evidence(tx, listing)
    moves = np.sign([round(each.delta or 0, 9) for each in cases])
    sides = (
        before.sides([each.before for each in cases], -moves),
        after.sides([each.after for each in cases], moves),
    )
    facts = CaseDiff.model_fields.keys() - {"before", "after"}
    return [
        CaseDiff(**{name: getattr(each, name) for name in facts}, before=old, after=new)
        for each, old, new in zip(cases, *sides, strict=True)
    ]


def case_groups(service: Service, job: str, against: str | None) -> CaseGroups:
    listing = Listing(service.db, job, against)
    worse = listing.select("worse")
    with service.db.read() as tx:
        worst = _diffs(tx, listing, worse[:_READ_FOR_REASONS])
    hit = Counter(tag for each in worse for tag in listing.tags(each.case))
    sizes = Counter(tag for each in listing.cases if not each.quarantined for tag in listing.tags(each.case))
    tags = [TagGroup(tag=tag, worse=count, cases=sizes[tag]) for tag, count in hit.most_common() if count > 1]
    return CaseGroups(cases=len(worse), read=len(worst), reasons=_by_reason(worst), tags=tags)


def _by_reason(cases: Sequence[CaseDiff]) -> list[ReasonGroup]:
    """Reasons that differ only in quoted text and numbers are one. The rest are grouped by their scorer."""
    alike: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for case in cases:
        for source, reason in _complaints(case):
            alike[source, _PARTICULARS.sub("…", reason)][case.case] = reason
    groups: dict[str, list[str]] = defaultdict(list)
    for (source, pattern), reasons in alike.items():
        first, *others = set(reasons.values())
        shared = (pattern if others else first) if len(reasons) > 1 else "various reasons"
        groups[f"{source}: {shared}" if shared else source] += reasons
    found = [ReasonGroup(reason=reason, cases=ids) for reason, ids in groups.items() if len(ids) > 1]
    return sorted(found, key=lambda group: -len(group.cases))


def _complaints(case: CaseDiff) -> list[tuple[str, str]]:
    """The error, and each scorer that gives the typical output less than it did before."""
    before, after = (side.example if side else None for side in (case.before, case.after))
    earlier = {each.scorer: each.value for each in before.scores if each.value is not None} if before else {}
    errors = [("error", case.after.error)] if case.after and case.after.error else []
    return errors + [
        (each.scorer, each.reason or "")
        for each in (after.scores if after else ())
        if each.value is not None and each.value < earlier.get(each.scorer, 1)
    ]


def case_detail(
    service: Service,
    job: str,
    case: str,
    *,
    against: str | None = None,
    show: CaseFilter | None = None,
    search: str | None = None,
    tag: str | None = None,
) -> CaseDetail:
    listing, case = Listing(service.db, job, against), storable(case)
    outcome = next((each for each in listing.cases if each.case == case), None)
    if outcome is None:
        why = "; it is older than `retention_days`, and kept only its changed cases"
        raise NotFound(f"job {listing.job.id} has no case {case[:80]!r}{why if listing.job.pruned else ''}")
    tags, fields = list(listing.tags(case)), listing.fields(case)
    neighbours = _neighbours(listing.select(show, search, tag), case) if show else None
    with service.db.read() as tx:
        before, after = _evidence(tx, listing)
        requests = blobs.request_bodies(tx, [side.key for side in (outcome.before, outcome.after) if side])
        return CaseDetail(
            **dict(_diffs(tx, listing, [outcome])[0]),
            job=listing.job.id,
            tags=tags,
            fields=fields,
            scorers=after.scorers(outcome.after),
            neighbours=neighbours,
            request_before=requests.get(outcome.before.key) if outcome.before else None,
            request_after=requests.get(outcome.after.key) if outcome.after else None,
            draws_before=before.draws(outcome.before),
            draws_after=after.draws(outcome.after),
            history=_history(tx, listing.job, case),
        )


def _neighbours(cases: Sequence[Outcome], case: str) -> Neighbours | None:
    ids = [None, *(each.case for each in cases), None]
    if case not in ids:
        return None
    at = ids.index(case)
    return Neighbours(number=at, total=len(cases), previous=ids[at - 1], next=ids[at + 1])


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
            delta=outcome.delta,
        )
        for each in recent
        if (outcome := by_job.get(each.id)) and (after := outcome.after)
    ]


class Draw(NamedTuple):
    slot: int
    errored: bool
    values: Sequence[Any]


class Evidence:
    """The draws behind a finished job's figures, just as that job counted them."""

    def __init__(self, tx: Transaction, job: StoredJob, *, before: bool = False) -> None:
        summary = Summary.model_validate_json(job.summary)
        own = job.id if job.kind == "noise_floor" else None
        self._tx = tx
        self._scorer_sets = summary.scorer_sets
        self._window = Window(
            summary.pins, summary.window, own, summary.pins_before if before else None, summary.without
        )

    def sides(self, sides: Sequence[CaseFigures | None], leans: Iterable[int] = ()) -> list[CaseSide | None]:
        """Each with one typical draw, which with a lean of 1 is not under its mean, and with -1 not over it.

        The two sides of a case that moved lean apart, so that their draws show the move.
        """
        found, lean = {}, dict(zip(map(id, sides), leans, strict=False))
        for part in chunks([side for side in sides if side], _CASES_A_READ):
            counted = zip(part, self._counted(part), strict=True)
            # An error can hide behind a typical draw that has none.
            chosen = [
                self._typical(side, its, lean.get(id(side), 0)) + [d for d in its if d.errored][:1]
                for side, its in counted
            ]
            for side, views in zip(part, self._views(part, chosen, brief=True), strict=True):
                found[id(side)] = CaseSide(
                    mean=side.mean if side.n else None,
                    draws=side.n + side.unscored,
                    errored=side.errored,
                    error=views[-1].error if views else None,
                    example=views[0] if views else None,
                )
        return [found.get(id(side)) for side in sides]

    def draws(self, side: CaseFigures | None) -> list[DrawView]:
        return self._views([side], self._counted([side]), brief=False)[0] if side else []

    def scorers(self, side: CaseFigures | None) -> list[ScorerOptions]:
        """None is left once retention has dropped the checks."""
        bodies = blobs.check_bodies(self._tx, side.checks) if side else {}
        named = zip(self._scorer_sets[side.panel], side.checks, strict=True) if side else ()
        return [
            ScorerOptions(scorer=scorer.name, options={k: v for k, v in body.items() if k not in _INTERNAL})
            for scorer, check in named
            if (body := bodies.get(check))
        ]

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

    def _typical(self, side: CaseFigures, counted: list[Draw], lean: int) -> list[Draw]:
        def distance(draw: Draw) -> tuple[float, ...]:
            if (score := self._score(side, draw)) is None:
                return (2,)
            gap = round(score - side.mean, 9)
            return gap * lean < 0, abs(gap), score - draw.errored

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
            steps=[] if brief else stored.get("steps", []),
            conversation=[] if brief else stored.get("conversation", []),
            finish_reason=stored.get("finish_reason"),
            latency=stored.get("latency"),
            cost_usd=stored.get("cost_usd"),
        )
