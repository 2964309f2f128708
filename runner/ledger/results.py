"""What finished jobs leave: summaries, verdicts and each case's outcome."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from runner.ledger import schema
from runner.ledger.database import Transaction
from runner.views.base import Change, Kind, Severity, Verdict

_j, _o, _v = schema.jobs.c, schema.outcomes.c, schema.verdicts.c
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


class OutcomeRow(NamedTuple):
    job: str
    case_id: str
    position: int
    change: Change
    listed: Literal["added", "removed"] | None
    severity: Severity
    quarantined: bool
    errored: bool
    label: str
    before: str | None
    after: str | None


class OutcomeHead(NamedTuple):
    """The few columns that a diff filters on."""

    case_id: str
    change: Change
    listed: str | None
    quarantined: bool
    errored: bool
    label: str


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
    found = map(Finished._make, tx.bulk(list(newest.c)))
    return sorted(found, key=lambda job: (job.committed_at, job.created_at))


def _finished(repo: str, suite: str, kinds: Sequence[Kind]) -> sa.Select[Any]:
    where = (_j.repo == repo, _j.suite == suite, _j.state == "done", _j.kind.in_(kinds))
    return sa.select(*(_j[name] for name in Finished._fields)).where(*where).order_by(_j.created_at.desc())


def verdict(tx: Transaction, key: str) -> str | None:
    return tx.execute(sa.select(_v.body).where(_v.key == key)).scalar()


def verdicts_of_pr(tx: Transaction, repo: str, suite: str, pr: str, *, but: str) -> list[str]:
    keys = sa.select(_j.verdict_key).where(_j.repo == repo, _j.suite == suite, _j.pr == pr)
    return list(tx.execute(sa.select(_v.body).where(_v.key.in_(keys), _v.key != but)).scalars())


def add_verdict(tx: Transaction, key: str, body: str) -> None:
    """A key's first verdict stays."""
    tx.insert_new(schema.verdicts, [(key, body)])


def add_outcomes(tx: Transaction, rows: Sequence[OutcomeRow]) -> None:
    tx.insert_new(schema.outcomes, rows)


def outcomes(
    tx: Transaction, jobs: Collection[str], cases: Collection[str] | None = None
) -> list[OutcomeRow]:
    only = [] if cases is None else [tx.among(_o.case_id, cases)]
    return list(map(OutcomeRow._make, tx.bulk(list(_o), tx.among(_o.job, jobs), *only)))


def outcome_heads(tx: Transaction, job: str, *, labels: bool) -> list[OutcomeHead]:
    """In the diff's order. Labels are long, so they are left empty unless asked for."""
    columns = [_o.case_id, _o.change, _o.listed, _o.quarantined, _o.errored]
    rows = tx.bulk([*columns, _o.label if labels else sa.literal(""), _o.position], _o.job == job)
    rows.sort(key=list.pop)
    return list(map(OutcomeHead._make, rows))
