"""A suite's stored outputs and scores, a page at a time."""

from collections import defaultdict

import orjson
import sqlalchemy as sa

from runner.ledger.database import storable
from runner.ledger.draws import outputs
from runner.ledger.schema import checks, draws, jobs, requests, scores
from runner.plan.keys import first_opinion
from runner.queries.jobs import moment
from runner.service import Service
from runner.views.suites import ExportedDraw, ExportedScore, ExportPage

_KEYS = 200
_DRAWS = 600  # a page ends with the key that passes this


def export_page(service: Service, repo: str, suite: str, after: str | None = None) -> ExportPage:
    r, d, s = requests.c, draws.c, scores.c
    with service.db.read() as tx:
        page = sa.select(r.key, r.case_id, r.body).where(
            r.repo == repo, r.suite == suite, r.key > storable(after or "")
        )
        asked = {
            key: (case, orjson.loads(body))
            for key, case, body in tx.execute(page.order_by(r.key).limit(_KEYS))
        }
        drawn = tx.bulk([d.key, d.slot, d.job, d.created_at, d.builds, d.errored], tx.among(d.key, asked))
        more = len(asked) == _KEYS
        if len(drawn) > _DRAWS:
            last, more = sorted(row[0] for row in drawn)[_DRAWS], True
            asked = {key: its for key, its in asked.items() if key <= last}
            drawn = [row for row in drawn if row[0] <= last]
        stored = outputs(tx, [(row[0], row[1]) for row in drawn])
        scored = tx.bulk([s.key, s.slot, s.check_key, s.builds, s.value, s.reason], tx.among(s.key, asked))
        check_keys = {first_opinion(row[2]) for row in scored}
        names = dict(tx.bulk([checks.c.key, checks.c.name], tx.among(checks.c.key, check_keys)))
        shas = dict(tx.bulk([jobs.c.id, jobs.c.sha], tx.among(jobs.c.id, {row[2] for row in drawn})))
    by_draw = defaultdict(list)
    for key, slot, check, builds, value, reason in sorted(scored, key=lambda row: row[:4]):
        name, why = names[first_opinion(check)], reason and orjson.loads(reason)
        by_draw[key, slot].append(
            ExportedScore(scorer=name, check=check, builds=orjson.loads(builds), value=value, reason=why)
        )
    exported = []
    for key, slot, job, at, builds, errored in sorted(drawn):
        output = stored.get((key, slot), {})
        exported.append(
            ExportedDraw(
                case=asked[key][0],
                key=key,
                draw=slot,
                job=job,
                sha=shas.get(job),
                at=moment(at),
                builds=orjson.loads(builds),
                request=asked[key][1],
                output=None if errored else output or None,
                error=output["error"] if errored else None,
                scores=by_draw[key, slot],
            )
        )
    return ExportPage(draws=exported, next=max(asked) if more else None)
