"""Values that are stored once, by content: requests, checks, plans, references and source files.

Storing one that is there already marks it as used, which is what keeps retention away from it.
"""

import hashlib
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from runner.errors import Conflict
from runner.ledger.database import Column, Database, Transaction, chunks
from runner.ledger.schema import blobs, checks, last_used, requests

PRUNED = "null"  # the body of a request or a check that retention has dropped
MARK_SECONDS = 3600  # a newer mark is not written again, so that most posts only read

_GROUP_BYTES = 8 << 20
_ROWS_A_WRITE = 2000


class RenderedRequest(NamedTuple):
    case: str
    body: str  # JSON
    fields: str  # the case's, as JSON


def digest(data: bytes) -> str:
    """Every stored key is made by this. Changing it would orphan the draws that were paid for."""
    return hashlib.sha256(data).hexdigest()[:32]


def key_of(*parts: Any) -> str:
    return digest(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS))


def mark_used(tx: Transaction, keys: Iterable[str]) -> None:
    tx.lock("last used")
    tx.insert_new(last_used, [(key, tx.now) for key in keys], "DO UPDATE SET at = excluded.at")


def _just_used(tx: Transaction, key: Column) -> sa.ColumnElement[bool]:
    return sa.exists().where(last_used.c.key == key, last_used.c.at > tx.clock - MARK_SECONDS)


def put_requests(
    db: Database, repo: str, suite: str, rendered: Mapping[str, RenderedRequest], kept: Collection[str]
) -> None:
    """The outputs of `kept` keys stay while they are used."""
    r = requests.c
    for part in chunks(sorted(rendered), _ROWS_A_WRITE):
        with db.read() as tx:
            stored = (r.suite == suite, tx.among(r.key, part), _just_used(tx, r.key))
            rows = tx.bulk([r.key, r.kept, r.fields], *stored)
        known = {key: is_kept for key, is_kept, fields in rows if fields == rendered[key].fields}
        if new := [key for key in part if key not in known or (key in kept and not known[key])]:
            rows = [(key, suite, repo, rendered[key].case, key in kept, *rendered[key][1:]) for key in new]
            with db.write() as tx:
                mark_used(tx, new)
                again = (
                    "DO UPDATE SET kept = requests.kept OR excluded.kept, "
                    "body = excluded.body, fields = excluded.fields"
                )
                tx.insert_new(requests, rows, again)


def put_checks(db: Database, rendered: Mapping[str, tuple[str, str]]) -> None:
    """`rendered` gives each key's scorer name and JSON."""
    for part in chunks(sorted(rendered), _ROWS_A_WRITE):
        with db.read() as tx:
            known = tx.values(checks.c.key, tx.among(checks.c.key, part), _just_used(tx, checks.c.key))
        if new := [key for key in part if key not in known]:
            with db.write() as tx:
                mark_used(tx, new)
                rows = [(key, *rendered[key]) for key in new]
                tx.insert_new(checks, rows, "DO UPDATE SET body = excluded.body")


def request_bodies(tx: Transaction, keys: Collection[str]) -> dict[str, Any]:
    return _bodies(tx, requests, keys)


def check_bodies(tx: Transaction, keys: Collection[str]) -> dict[str, Any]:
    return _bodies(tx, checks, keys)


def _bodies(tx: Transaction, table: sa.Table, keys: Collection[str]) -> dict[str, Any]:
    t = table.c
    rows = tx.bulk([t.key, t.body], tx.among(t.key, keys), t.body != PRUNED) if keys else []
    return {key: orjson.loads(body) for key, body in rows}


def put_one(db: Database, data: bytes) -> str:
    name = digest(data)
    with db.read() as tx:
        stored = tx.count(blobs.c.id == name, _just_used(tx, blobs.c.id))
    if not stored:
        _put(db, [(name, data)])
    return name


def get(tx: Transaction, name: str) -> bytes:
    body = tx.scalar(sa.select(blobs.c.body).where(blobs.c.id == name))
    if body is None:
        raise Conflict("that job is older than `retention_days`, and its details are gone; use a newer one")
    return zlib.decompress(body)


def put_missing(
    db: Database, wanted: set[str], read: Callable[[set[str]], Iterable[tuple[str, bytes]]]
) -> None:
    """`read` gives the contents of the digests that are not stored yet."""
    with db.write() as tx:
        mark_used(tx, wanted)
        stored = tx.values(blobs.c.id, tx.among(blobs.c.id, wanted))
    _put(db, read(wanted - stored))


def put_snapshot(
    db: Database,
    name: str,
    entries: Sequence[tuple[str, str, str]],
    read: Callable[[set[str]], Iterable[tuple[str, bytes]]],
) -> None:
    """`entries` are each file's path, mode and digest. `read` gives the contents of some digests."""
    with db.read() as tx:
        if tx.count(blobs.c.id == name, _just_used(tx, blobs.c.id)):
            return
    put_missing(db, {entry[2] for entry in entries}, read)
    _put(db, [(name, orjson.dumps(entries, default=tuple))])


def files(db: Database, snapshot: str) -> Iterator[tuple[str, str, bytes]]:
    """The path, mode and content of each file in a snapshot of sources."""
    with db.read() as tx:
        entries = orjson.loads(get(tx, snapshot))
    for part in chunks(entries, 200):
        with db.read() as tx:
            found = tx.execute(sa.select(blobs).where(tx.among(blobs.c.id, [entry[2] for entry in part])))
            bodies: dict[str, bytes] = dict(found.all())
        for path, mode, name in part:
            yield path, mode, zlib.decompress(bodies[name])


def _put(db: Database, contents: Iterable[tuple[str, bytes]]) -> None:
    """In several transactions, so that a large snapshot holds up no worker."""
    group, size = {}, 0
    for name, data in contents:
        group[name] = zlib.compress(data, 1)
        size += len(data)
        if size > _GROUP_BYTES:
            _insert(db, group)
            group, size = {}, 0
    _insert(db, group)


def _insert(db: Database, group: dict[str, bytes]) -> None:
    if group:
        with db.write() as tx:
            mark_used(tx, group)
            tx.insert_new(blobs, list(group.items()))
