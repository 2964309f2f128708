"""What a commit changed, of all that is measured. It is read from plans, so it needs no git."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from runner.errors import Conflict
from runner.ledger import blobs, jobs
from runner.ledger.database import Transaction
from runner.plan.keys import differences
from runner.plan.model import BASELINE, FALLBACK, OLD_ON_BASELINE, Plan, Side
from runner.queries.listing import kept_plan
from runner.service import Service
from runner.views.jobs import Edit, Edits

_SAMPLED_CASES = 50


class _Scoring(NamedTuple):
    plan: Plan
    parts: Mapping[str, str]
    side: Side | None  # whose checks are these scorers, rendered


def job_edits(service: Service, job: str, against: str | None) -> Edits:
    with service.db.read() as tx:
        row, other = jobs.find(tx, job), jobs.find(tx, against) if against else None
    plan = kept_plan(service.db, row)
    earlier = kept_plan(service.db, other) if other else plan
    if not (plan and earlier and (other or BASELINE in plan.sides)):
        return Edits(comparable=False)
    after = plan.candidate
    if other:
        before = earlier.candidate
        scoring = _Scoring(earlier, before.parts, before)
    else:
        compared = (orjson.loads(row.result or "{}").get("baseline") or {}).get("sha")
        fallback = plan.sides.get(FALLBACK)
        before = fallback if fallback and fallback.sha == compared else plan.sides[BASELINE]
        scoring = _Scoring(plan, plan.baseline_parts or after.parts, plan.sides.get(OLD_ON_BASELINE))
    with service.db.read() as tx:
        edits = [
            *_of_target(before.target, after.target),
            *_of_scoring(tx, scoring, _Scoring(plan, after.parts, after)),
        ]
        files = _files(tx, before, after)
    if before.snapshot != after.snapshot and not files:
        edits.append(Edit(part="source files", before=None, after=None))
    return Edits(comparable=True, before_sha=before.sha, edits=edits, files=files)


def _of_target(before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = "") -> Iterator[Edit]:
    for name in {**after, **before}:
        old, new = before.get(name), after.get(name)
        if not prefix and name != "schema" and all(isinstance(each or {}, dict) for each in (old, new)):
            yield from _of_target(old or {}, new or {}, f"{name}.")
        elif _text(old) != _text(new):
            yield Edit(part=prefix + name, before=_text(old), after=_text(new))


def _of_scoring(tx: Transaction, before: _Scoring, after: _Scoring) -> Iterator[Edit]:
    """Plans keep only a hash of a long option, such as a rubric, so it is read from one case's check."""
    parts = differences(before.parts, after.parts)
    old, new = (_rendered(tx, each) if set(parts) - {"cases"} else {} for each in (before, after))
    for part in parts:
        values = [each.parts.get(part) or each.parts.get(f"{part}: type") for each in (before, after)]
        if part == "cases":
            counts = [value and value.partition(" ")[0] for value in values]
            yield Edit(part=part, before=counts[0], after=counts[1])
        elif not any(value and value.startswith("(") for value in values):
            yield Edit(part=part, before=values[0], after=values[1])
        else:
            shown = (case for case in new if case in old and old[case].get(part) != new[case].get(part))
            case = next(shown, None)
            texts = [_text(each[case].get(part)) if case else None for each in (old, new)]
            yield Edit(part=part, before=texts[0], after=texts[1], case=case)


def _rendered(tx: Transaction, scoring: _Scoring) -> dict[str, dict[str, Any]]:
    """For the first cases, each scorer's options under the names of the instrument's parts."""
    rows = scoring.side.rows[:_SAMPLED_CASES] if scoring.side else []
    bodies = blobs.check_bodies(tx, {check for row in rows for check in row.checks})
    return {
        row.case: {
            f"scorer {scorer.name}: {option}": value
            for scorer, check in zip(scoring.plan.scorer_sets[row.scorers], row.checks, strict=True)
            for option, value in bodies.get(check, {}).items()
        }
        for row in rows
    }


def _files(tx: Transaction, before: Side, after: Side) -> list[str]:
    """Names only: a token that may read results may not therefore read the source."""
    if before.snapshot and after.snapshot and before.snapshot != after.snapshot:
        with suppress(Conflict):  # files are stored only for a target that runs them
            old, new = (
                set(map(tuple, orjson.loads(blobs.get(tx, name))))
                for name in (before.snapshot, after.snapshot)
            )
            return sorted({entry[0] for entry in old ^ new})
    return []


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
