"""Jobs: finding, listing and changing them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypedDict, Unpack

import sqlalchemy as sa

from runner.errors import BadInput, NotFound
from runner.ledger import batches
from runner.ledger.batches import ACTIVE
from runner.ledger.database import Transaction, storable
from runner.ledger.schema import jobs
from runner.views.base import JobState, Kind, Verdict

DRAWING: tuple[Kind, ...] = ("evaluate", "noise_floor")  # the kinds that call the target


@dataclass(slots=True)
class JobHead:
    """A job without its large columns."""

    id: str
    kind: Kind
    repo: str
    suite: str
    name: str
    sha: str | None
    subject: str
    committed_at: float
    working_tree: bool
    trusted: bool
    scheduled: bool
    pr: str | None
    repeats: int
    state: JobState
    error: str | None
    run: int
    done: int
    total: int
    reused: int
    saved: int
    discarded: int
    budget: int
    created_at: float
    finished_at: float | None
    verdict_key: str | None
    verdict: Verdict | None
    mean: float | None
    delta: float | None
    pruned: bool


@dataclass(slots=True)
class StoredJob(JobHead):
    """`summary` and `result` are empty until the job is done."""

    plan: str
    memory: str
    work_order: str
    summary: str
    result: str


class NewJob(TypedDict):
    id: str
    identity: str
    kind: Kind
    repo: str
    suite: str
    name: str
    sha: str | None
    subject: str
    committed_at: float
    working_tree: bool
    trusted: bool
    scheduled: bool
    pr: str | None
    repeats: int


class NewRun(TypedDict):
    budget: int
    plan: str
    work_order: str


class JobChanges(TypedDict, total=False):
    state: JobState
    error: str | None
    budget: int
    memory: str
    done: int
    total: int
    reused: int
    saved: int
    finished_at: float
    alerts_due: bool
    verdict_key: str | None
    verdict: Verdict
    mean: float | None
    delta: float | None
    summary: str
    result: str


class SuiteRow(NamedTuple):
    repo: str
    suite: str
    jobs: int
    last_job_at: float
    name: str


_j = jobs.c
_ID_LENGTH = 16
_MATCHES_NAMED = 3
_HEAD = [_j[field.name] for field in fields(JobHead)]
_ROW = [
    *_HEAD,
    _j.plan,
    _j.memory,
    _j.work_order,
    *(sa.func.coalesce(c, "") for c in (_j.summary, _j.result)),
]
_SPAN = sa.select(*_ROW).where(_j.id.between(sa.bindparam("low"), sa.bindparam("high"))).limit(_MATCHES_NAMED)


def find(tx: Transaction, job: str, repo: str | None = None) -> StoredJob:
    """By its id, or any unique start of it. With `repo`, the jobs of other repositories do not exist."""
    start, rows = job.lower(), []
    if start.isascii() and start.isalnum() and len(start) <= _ID_LENGTH:
        span = {"low": start.ljust(_ID_LENGTH, "0"), "high": start.ljust(_ID_LENGTH, "f")}
        found = tx.execute(_SPAN if repo is None else _SPAN.where(_j.repo == repo), span)
        rows = [row for row in found if row.id.startswith(start)]
    if not rows:
        where = "" if repo is None else f" in {repo!r}"
        raise NotFound(f"there is no job {job[:40]!r}{where}; `fairdraw jobs` lists them")
    if rows[1:]:
        ids = ", ".join(row.id for row in rows)
        raise BadInput(f"several jobs start with {job!r}, such as {ids}; give more of the id")
    return StoredJob(*rows[0])


def with_identity(tx: Transaction, identity: str) -> StoredJob | None:
    return _first(tx, _j.identity == identity)


def active(tx: Transaction, job: str, run: int) -> JobHead | None:
    """None if that run is over."""
    row = tx.execute(sa.select(*_HEAD).where(_j.id == job, _j.run == run, _j.state.in_(ACTIVE))).first()
    return JobHead(*row) if row else None


def newest(
    tx: Transaction,
    repo: str,
    suite: str,
    kinds: Sequence[Kind],
    *,
    trusted: bool = False,
    sha: str | None = None,
    after: JobHead | None = None,
) -> StoredJob | None:
    """The suite's newest finished job. One `after` another was posted later, for a commit no older."""
    where = [_j.repo == repo, _j.suite == suite, _j.state == "done", _j.kind.in_(kinds)]
    where += [_j.trusted] if trusted else []
    where += [_j.sha == sha] if sha else []
    where += [_j.created_at > after.created_at, _j.committed_at >= after.committed_at] if after else []
    return _first(tx, *where)


def _first(tx: Transaction, *where: sa.ColumnElement[bool]) -> StoredJob | None:
    row = tx.execute(sa.select(*_ROW).where(*where).order_by(_j.created_at.desc()).limit(1)).first()
    return StoredJob(*row) if row else None


def page(
    tx: Transaction,
    limit: int,
    *,
    repo: str | None = None,
    suite: str | None = None,
    pr: str | None = None,
    verdict: Verdict | None = None,
    before: JobHead | None = None,
) -> list[JobHead]:
    """Newest first."""
    wanted = ((_j.repo, repo), (_j.suite, suite), (_j.pr, pr), (_j.verdict, verdict))
    where = [column == value for column, value in wanted if value]
    if before:
        where.append(sa.tuple_(_j.created_at, _j.id) < (before.created_at, before.id))
    found = sa.select(*_HEAD).where(*where).order_by(_j.created_at.desc(), _j.id.desc())
    return [JobHead(*row) for row in tx.execute(found.limit(limit))]


def suites(tx: Transaction, repo: str | None) -> list[SuiteRow]:
    counted = sa.select(_j.repo, _j.suite, sa.func.count(), sa.func.max(_j.created_at).label("at"))
    each = counted.where(*([_j.repo == repo] if repo else [])).group_by(_j.repo, _j.suite).subquery()
    newest = (_j.repo == each.c.repo, _j.suite == each.c.suite, _j.created_at == each.c.at)
    name = sa.select(_j.name).where(*newest).limit(1).scalar_subquery()
    return [SuiteRow(*row) for row in tx.execute(sa.select(each, name).order_by(each.c.repo, each.c.suite))]


def states(tx: Transaction, ids: Collection[str]) -> dict[str, JobState]:
    return dict(tx.bulk([_j.id, _j.state], tx.among(_j.id, ids)))


def active_runs(tx: Transaction, ids: Collection[str]) -> dict[str, int]:
    return dict(tx.bulk([_j.id, _j.run], tx.among(_j.id, ids), _j.state.in_(ACTIVE)))


def count_active(tx: Transaction, repo: str) -> int:
    return tx.count(_j.state.in_(ACTIVE), _j.repo == repo)


def scheduled_is_active(tx: Transaction, repo: str, suite: str) -> bool:
    return tx.count(_j.state.in_(ACTIVE), _j.scheduled, _j.repo == repo, _j.suite == suite) > 0


def with_alerts_due(tx: Transaction, since: float) -> list[StoredJob]:
    return [
        StoredJob(*row) for row in tx.execute(sa.select(*_ROW).where(_j.created_at > since, _j.alerts_due))
    ]


def start(tx: Transaction, job: NewJob, run: NewRun) -> tuple[StoredJob, bool]:
    """Add the job, or give an equal one that has stopped its next run. Says whether a run began."""
    batches.take_turn(tx)
    before = with_identity(tx, job["identity"])
    if before and before.state in (*ACTIVE, "done"):
        return before, False
    queued: dict[str, Any] = {**run, "state": "queued", "error": None, "finished_at": None, "memory": "{}"}
    if before:
        tx.execute(jobs.update().where(_j.id == before.id).values(**queued, run=before.run + 1))
    else:
        tx.execute(jobs.insert().values(**job, **queued, alerts_due=False, created_at=tx.now))
    return find(tx, before.id if before else job["id"]), True


def update_active(tx: Transaction, job: str, run: int, **values: Unpack[JobChanges]) -> bool:
    """False if that run is over."""
    running = jobs.update().where(_j.id == job, _j.run == run, _j.state.in_(ACTIVE))
    return bool(tx.execute(running.values(**values)).rowcount)


def add_progress(tx: Transaction, job: str, run: int, draws: int, discarded: int) -> None:
    totals = {"done": _j.done + draws, "discarded": _j.discarded + discarded}
    tx.execute(jobs.update().where(_j.id == job, _j.run == run).values(totals))


def stop(tx: Transaction, job: str, run: int, state: JobState, error: str | None) -> bool:
    """End a run without a result."""
    batches.take_turn(tx)
    message = error and storable(error[:4000])
    stopped = update_active(tx, job, run, state=state, error=message, finished_at=tx.now)
    if stopped:
        batches.discard(tx, job)
    return stopped


def release_identity(tx: Transaction, job: str) -> None:
    """An equal post then makes a new job."""
    tx.execute(jobs.update().where(_j.id == job).values(identity=job))


def clear_alerts(tx: Transaction, job: str) -> None:
    tx.execute(jobs.update().where(_j.id == job).values(alerts_due=False))
