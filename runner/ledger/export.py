"""A suite's stored outputs and scores, a page at a time. Only what a finished job has counted is shown."""

from collections import defaultdict
from collections.abc import Collection

import orjson
import sqlalchemy as sa

from runner.ledger import builds, schema
from runner.ledger.database import Database, Transaction, storable
from runner.ledger.draws import outputs
from runner.views.base import TRIALS
from runner.views.suites import ExportedDraw, ExportedScore, ExportPage

_KEYS = 200
_DRAWS = 600  # a page ends with the key that passes this

_r, _d, _s = schema.requests.c, schema.draws.c, schema.scores.c
_j, _c = schema.jobs.c, schema.counted.c


def export_page(db: Database, repo: str, suite: str, after: str | None = None) -> ExportPage:
    with db.read() as tx:
        of_trial = sa.exists().where(_d.key == _r.key, _j.id == _d.job, _j.kind.in_(TRIALS))
        page = sa.select(_r.key, _r.case_id, _r.body, _r.fields).where(
            _r.repo == repo, _r.suite == suite, _r.key > storable(after or ""), ~of_trial
        )
        asked = {
            key: (case, orjson.loads(body), orjson.loads(fields or "{}"))
            for key, case, body, fields in tx.execute(page.order_by(_r.key).limit(_KEYS))
        }
        counted = sa.exists().where(_c.key == _d.key, _c.last >= _d.slot)
        # An evaluation passes over the draws of a floor that has not finished.
        shown = (_j.id == _d.job, (_j.state == "done") | (_j.kind != "noise_floor"), counted)
        columns = [_d.key, _d.slot, _d.job, _j.sha, _d.created_at, _d.builds, _d.errored]
        drawn = sorted(tx.bulk(columns, tx.among(_d.key, asked), *shown))
        last = drawn[_DRAWS][0] if drawn[_DRAWS:] else max(asked) if len(asked) == _KEYS else None
        drawn = [row for row in drawn if last is None or row[0] <= last]
        stored = outputs(tx, [(key, slot) for key, slot, *_ in drawn])
        scores = _scores(tx, {row[0] for row in drawn}, _new_builds(tx, repo, suite))
        in_use = _checks_in_use(tx, repo, suite, {case for case, *_ in asked.values()})
    exported = [
        ExportedDraw(
            case=asked[key][0],
            key=key,
            draw=slot,
            job=job,
            sha=sha,
            at=at,
            builds=orjson.loads(its_builds),
            fields=asked[key][2],
            request=asked[key][1],
            steps=stored.get((key, slot), {}).pop("steps", []),
            output=None if errored else stored.get((key, slot)),
            error=stored[key, slot]["error"] if errored else None,
            scores=sorted(scores[key, slot], key=lambda score: score.check in in_use),
        )
        for key, slot, job, sha, at, its_builds, errored in drawn
    ]
    return ExportPage(draws=exported, next=last)


def _checks_in_use(tx: Transaction, repo: str, suite: str, cases: Collection[str]) -> set[str]:
    """The checks of these cases in the suite's latest evaluation."""
    done = (_j.repo == repo, _j.suite == suite, _j.state == "done", _j.kind == "evaluate")
    job = sa.select(_j.id).where(*done).order_by(_j.finished_at.desc()).limit(1).scalar_subquery()
    o = schema.outcomes.c
    sides = tx.values(o.after, o.job == job, tx.among(o.case_id, cases), o.after.is_not(None))
    return {check for side in sides for check in orjson.loads(side)["checks"]}


def _new_builds(tx: Transaction, repo: str, suite: str) -> set[tuple[str, str]]:
    """The models' builds that took over after the suite last finished a job."""
    done = (_j.repo == repo, _j.suite == suite, _j.state == "done", _j.kind.not_in(TRIALS))
    ended = tx.scalar(sa.select(sa.func.max(_j.finished_at)).where(*done)) or 0
    return {(model, build.name) for model, build in builds.known(tx, repo).items() if build.since > ended}


def _scores(
    tx: Transaction, keys: Collection[str], new_builds: set[tuple[str, str]]
) -> dict[tuple[str, int], list[ExportedScore]]:
    check = sa.func.substr(_s.check_key, 1, 32)  # without the mark of a judge's second opinion
    counted = sa.exists().where(_c.key == _s.key, _c.last >= _s.slot, _c.checks.contains(check))
    name = sa.select(schema.checks.c.name).where(schema.checks.c.key == check).scalar_subquery()
    columns = [_s.key, _s.slot, _s.check_key, _s.builds, _s.value, _s.reason, name]
    found = defaultdict(list)
    for key, slot, check_key, text, value, reason, scorer in sorted(
        tx.bulk(columns, tx.among(_s.key, keys), counted)
    ):
        judges, why = orjson.loads(text), reason and orjson.loads(reason)
        if new_builds.isdisjoint(judges.items()):
            score = ExportedScore(scorer=scorer, check=check_key, builds=judges, value=value, reason=why)
            found[key, slot].append(score)
    return found
