"""What finished jobs leave: summaries, verdicts and each case's outcome."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from runner.ledger import schema
from runner.ledger.database import Transaction, to_json
from runner.views.base import Kind, Verdict
from runner.views.stored import CaseFigures, Outcome, StoredVerdict

_j, _d, _o, _v = schema.jobs.c, schema.decisions.c, schema.outcomes.c, schema.verdicts.c
_FLOORS_SEARCHED = 100  # older floors' draws have left every window


class Finished(NamedTuple):
    id: str
    sha: str | None
    subject: str
    pr: str | None
    committed_at: float
    created_at: float
    finished_at: float
    verdict: Verdict | None
    mean: float
    summary: str


class TrustedJob(NamedTuple):
    """An evaluation of a commit on the trusted branch."""

    created_at: float
    finished_at: float | None
    sha: str
    suite: str
    name: str
    verdict: Verdict | None
    overridden: bool


def recent(tx: Transaction, repo: str, suite: str, kinds: Sequence[Kind], limit: int) -> list[Finished]:
    """Newest first."""
    return list(map(Finished._make, tx.execute(_finished(repo, suite, kinds).limit(limit))))


def unconfirmed_floors(tx: Transaction, repo: str, suite: str) -> list[str]:
    """The recent noise floors that have not finished, or that jumped with no other to confirm them."""
    doubtful = sa.or_(_j.state != "done", _j.summary.contains('"unconfirmed":true'))
    floors = sa.select(_j.id, doubtful).where(_j.repo == repo, _j.suite == suite, _j.kind == "noise_floor")
    rows = tx.execute(floors.order_by(_j.created_at.desc()).limit(_FLOORS_SEARCHED))
    return [job for job, unconfirmed in rows if unconfirmed]


def series(tx: Transaction, repo: str, suite: str, limit: int) -> list[Finished]:
    """The trusted branch's latest evaluations, in the order of their commits."""
    newest = _finished(repo, suite, ["evaluate"]).where(_j.trusted).limit(limit).subquery()
    found = sorted(map(Finished._make, tx.bulk(list(newest.c))), key=lambda job: job.created_at)
    # A rebase dates its commits alike. Measuring one of them again must not move it past the others.
    first = {job.sha: job.created_at for job in reversed(found)}
    return sorted(found, key=lambda job: (job.committed_at, first[job.sha]))


def instrument_parts(tx: Transaction, jobs: Collection[str]) -> dict[str, dict[str, str]]:
    rows = tx.bulk([_j.id, _j.result], tx.among(_j.id, jobs)) if jobs else []
    return {job: orjson.loads(result)["instrument"]["parts"] for job, result in rows}


def _finished(repo: str, suite: str, kinds: Sequence[Kind]) -> sa.Select[Any]:
    where = (_j.repo == repo, _j.suite == suite, _j.state == "done", _j.kind.in_(kinds))
    return sa.select(*(_j[name] for name in Finished._fields)).where(*where).order_by(_j.created_at.desc())


def on_trusted(tx: Transaction, repo: str, suite: str | None, shas: Collection[str]) -> list[TrustedJob]:
    """The evaluations of these commits, oldest first. With no `suite`, those of every suite."""
    overridden = sa.exists().where(_d.repo == repo, _d.kind == "override", _d.subject == _j.verdict_key)
    columns = [_j.created_at, _j.finished_at, _j.sha, _j.suite, _j.name, _j.verdict, overridden]
    where = [_j.repo == repo, _j.kind == "evaluate", _j.trusted, tx.among(_j.sha, shas)]
    rows = tx.bulk(columns, *where, *([_j.suite == suite] if suite else []))
    return sorted(map(TrustedJob._make, rows), key=lambda job: job.created_at)


def verdicts(tx: Transaction, keys: Collection[str]) -> dict[str, StoredVerdict]:
    return {each.key: each for each in _verdicts(tx, _v.key.in_(keys))}


def verdicts_of_pr(tx: Transaction, repo: str, suite: str, pr: str) -> list[StoredVerdict]:
    """Oldest first."""
    keys = sa.select(_j.verdict_key).where(_j.repo == repo, _j.suite == suite, _j.pr == pr)
    return sorted(_verdicts(tx, _v.key.in_(keys)), key=lambda each: each.decided.at)


def _verdicts(tx: Transaction, where: sa.ColumnElement[bool]) -> Iterable[StoredVerdict]:
    return map(StoredVerdict.model_validate_json, tx.execute(sa.select(_v.body).where(where)).scalars())


def add_verdict(tx: Transaction, verdict: StoredVerdict) -> None:
    """A key's first verdict stays."""
    tx.insert_new(schema.verdicts, [(verdict.key, verdict.model_dump_json())])


def add_outcomes(tx: Transaction, job: str, outcomes: Sequence[Outcome]) -> None:
    """In the order of the diff."""
    rows = [
        (
            job,
            each.case,
            place,
            each.change,
            each.listed,
            each.severity,
            each.quarantined,
            each.errored,
            each.label,
            each.before and to_json(each.before),
            each.after and to_json(each.after),
        )
        for place, each in enumerate(outcomes)
    ]
    tx.insert_new(schema.outcomes, rows)


def outcomes(tx: Transaction, job: str) -> list[Outcome]:
    """In the order of the diff."""
    return [outcome for _, outcome in _outcomes(tx, _o.job == job)]


def outcomes_of_case(tx: Transaction, jobs: Collection[str], case: str) -> dict[str, Outcome]:
    """By job."""
    return dict(_outcomes(tx, tx.among(_o.job, jobs), _o.case_id == case))


def _outcomes(tx: Transaction, *where: sa.ColumnElement[bool]) -> Iterable[tuple[str, Outcome]]:
    columns = [_o.job, _o.case_id, _o.label, _o.severity, _o.quarantined, _o.listed, _o.change]
    rows = tx.bulk([*columns, _o.before, _o.after, _o.position], *where)
    rows.sort(key=list.pop)
    for job, case, label, severity, quarantined, listed, change, old, new in rows:
        after = new and CaseFigures(**orjson.loads(new))
        before = after if old == new else old and CaseFigures(**orjson.loads(old))
        yield job, Outcome(case, label, severity, bool(quarantined), listed, before, after, change)
