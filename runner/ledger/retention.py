"""Retention: drop what is large and old, and keep what a verdict could rest on.

Verdicts stay, and so does every score that a later job could count. Posting old content again therefore
meets the same scores.
"""

import re
import zlib
from collections.abc import Iterator

import orjson
import sqlalchemy as sa

from runner.ledger import schema
from runner.ledger.batches import ACTIVE
from runner.ledger.blobs import MARK_SECONDS, PRUNED, mark_used
from runner.ledger.database import Column, Database, Transaction, chunks, to_json
from runner.ledger.spend import DAY
from runner.views.base import MAX_REPEATS

_KEYS_A_WRITE = 500
_JOBS_KEPT_WHOLE = 50  # of each kind in each suite, however old: a case's history shows that many
_DIGEST = re.compile("[0-9a-f]{32,}")  # keys have 32 digits, files 40 or 64, and snapshots 64

_j, _r, _d, _u = schema.jobs.c, schema.requests.c, schema.draws.c, schema.last_used.c


def prune(db: Database, days: float) -> int:
    """Returns how many draws lost their text."""
    with db.read() as tx:
        now, needed = tx.now, _still_needed(tx)
    for part in chunks(sorted(needed), _KEYS_A_WRITE):
        with db.write() as tx:
            mark_used(tx, part)
    old = now - days * DAY
    # A mark can be older than the post that relies on it, and a file's older than its snapshot's.
    _drop_unused(db, min(old, now - 3 * MARK_SECONDS))
    _drop_unchanged_cases(db, old)
    pruned = 0
    for keys in _pages(db, _r.key):
        with db.write() as tx:
            pruned += _drop_surplus_draws(tx, keys, old) + _drop_text(tx, keys, old)
    return pruned


def _pages(db: Database, key: Column, *where: sa.ColumnElement[bool]) -> Iterator[list[str]]:
    """A write for each page, so that workers get their turn."""
    after = ""
    while True:
        with db.read() as tx:
            page = sa.select(key).distinct().where(key > after, *where).order_by(key).limit(_KEYS_A_WRITE)
            keys = list(tx.execute(page).scalars())
        if not keys:
            return
        yield keys
        after = keys[-1]


def _still_needed(tx: Transaction) -> set[str]:
    """The keys and blobs of unfinished jobs, of each suite's latest jobs, and of the references.

    Stored values name each other by digest, so this finds them without knowing their formats.
    """
    suite, newest = [_j.repo, _j.suite, _j.kind, _j.trusted], [_j.committed_at.desc(), _j.created_at.desc()]
    place = sa.func.row_number().over(partition_by=suite, order_by=newest).label("place")
    done = sa.select(_j.plan, place).where(_j.state == "done").subquery()
    names = tx.values(done.c.plan, done.c.place == 1) | tx.values(_j.plan, _j.state.in_(ACTIVE))
    made = schema.decisions.c
    standing = (
        sa.select(sa.func.max(made.id)).where(made.kind == "reference").group_by(made.repo, made.subject)
    )
    names.update(*map(_DIGEST.findall, tx.values(made.detail, made.id.in_(standing))))
    names |= _named_by_blobs(tx, names)  # requests, checks and the targets' snapshots
    checks = schema.checks.c
    for part in chunks(list(names), _KEYS_A_WRITE):
        names.update(*map(_DIGEST.findall, tx.values(checks.body, tx.among(checks.key, part))))
    return names | _named_by_blobs(tx, names)  # source files


def _named_by_blobs(tx: Transaction, names: set[str]) -> set[str]:
    blobs, found = schema.blobs.c, set()
    for body in tx.execute(sa.select(blobs.body).where(tx.among(blobs.id, names))).scalars():
        found.update(_DIGEST.findall(zlib.decompress(body).decode(errors="replace")))
    return found


def _drop_unused(db: Database, old: float) -> None:
    """A post stores these again when it needs them. Requests and checks keep the names that export shows."""
    for page in _pages(db, _u.key, _u.at < old):
        with db.write() as tx:
            tx.lock("last used")
            unused = schema.last_used.delete().where(tx.among(_u.key, page), _u.at < old)
            keys = list(tx.execute(unused.returning(_u.key)).scalars())
            tx.execute(schema.blobs.delete().where(tx.among(schema.blobs.c.id, keys)))
            # Deleted and added again, since SQLite does not free the pages of rows that only shrink.
            for table, emptied in ((schema.checks, [PRUNED]), (schema.requests, [False, PRUNED, None])):
                gone = table.delete().where(tx.among(table.c.key, keys)).returning(*table.c[: -len(emptied)])
                tx.insert_new(table, [(*row, *emptied) for row in tx.execute(gone)])


def _drop_unchanged_cases(db: Database, old: float) -> None:
    """An old job keeps its result, and the cases that its diff lists by default."""
    place = sa.func.row_number().over(
        partition_by=[_j.repo, _j.suite, _j.kind], order_by=_j.created_at.desc()
    )
    done = (
        sa.select(_j.id, _j.finished_at, _j.pruned, place.label("place"))
        .where(_j.state == "done")
        .subquery()
        .c
    )
    with db.read() as tx:
        jobs = tx.values(done.id, done.place > _JOBS_KEPT_WHOLE, done.finished_at < old, ~done.pruned)
    o = schema.outcomes.c
    for job in jobs:
        with db.write() as tx:
            unchanged = (o.change == "unchanged", o.listed.is_(None), ~o.errored)
            tx.execute(schema.outcomes.delete().where(o.job == job, *unchanged))
            tx.execute(schema.jobs.update().where(_j.id == job).values(pruned=True, work_order="", memory=""))


def _drop_surplus_draws(tx: Transaction, keys: list[str], old: float) -> int:
    """Noise floors add draws to the same keys every night. No job counts more than `MAX_REPEATS` of them."""
    place = (
        sa.func.row_number().over(partition_by=[_d.key, _d.builds], order_by=_d.slot.desc()).label("place")
    )
    aged = sa.select(_d.key, _d.slot, place).where(tx.among(_d.key, keys), _d.created_at < old).subquery().c
    surplus = sa.select(aged.key, aged.slot).where(aged.place > MAX_REPEATS)
    if count := tx.count(aged.place > MAX_REPEATS):
        for table in (schema.outputs, schema.replies, schema.scores, schema.draws):
            tx.execute(table.delete().where(sa.tuple_(table.c.key, table.c.slot).in_(surplus)))
    return count


def _keep_only_errors(tx: Transaction, *aged: sa.ColumnElement[bool]) -> None:
    """An errored draw keeps its message, and loses the steps and turns that led to it."""
    o = schema.outputs.c
    more = o.output.contains('","steps":[') | o.output.contains('","conversation":[')
    found = sa.select(o.key, o.slot, o.output).where(
        *aged, _d.errored, o.key == _d.key, o.slot == _d.slot, more
    )
    for key, slot, output in tx.execute(found).all():
        error = to_json({"error": orjson.loads(output)["error"]})
        tx.execute(schema.outputs.update().where(o.key == key, o.slot == slot).values(output=error))


def _drop_text(tx: Transaction, keys: list[str], old: float) -> int:
    keys = list(set(keys) - tx.values(_r.key, tx.among(_r.key, keys), _r.kept))
    unfinished = sa.select(_j.id).where(_j.state.in_(ACTIVE))
    aged = (tx.among(_d.key, keys), _d.created_at < old, ~_d.pruned, _d.job.not_in(unfinished))
    _keep_only_errors(tx, *aged)
    count = tx.execute(schema.draws.update().where(*aged, ~_d.errored).values(pruned=True)).rowcount
    if count:
        reasons = schema.scores.update().where(schema.scores.c.reason.is_not(None)).values(reason=None)
        for change in (schema.outputs.delete(), schema.replies.delete(), reasons):
            its = change.table.c
            gone = sa.exists().where(_d.key == its.key, _d.slot == its.slot, _d.pruned)
            tx.execute(change.where(tx.among(its.key, keys), gone))
    return count
