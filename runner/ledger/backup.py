"""Backup and restore."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from runner.errors import BadInput
from runner.ledger.database import Database, Transaction
from runner.ledger.migrate import migrate, revision_of
from runner.ledger.schema import REVISION, metadata

_ROWS_A_COPY = 500


def backup(db: Database, path: Path) -> None:
    """Copy the ledger, as of one moment, into a SQLite file. The service can keep running."""
    if path.exists():
        raise BadInput(f"{path} exists; a backup never overwrites")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch) / "ledger.db"
            with closing(Database(partial)) as copy:
                migrate(copy)
                _copy(db, copy)
            partial.chmod(0o600)
            partial.rename(path)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def restore(db: Database, path: Path) -> None:
    """Fill an empty ledger, of either kind, from a backup of this or an earlier release."""
    if not path.is_file():
        raise BadInput(f"there is no backup at {path}")
    with tempfile.TemporaryDirectory() as scratch, closing(Database(path)) as source:
        with source.read() as tx:
            revision = revision_of(tx)
        if revision is None:
            raise BadInput(f"{path} is not a fairdraw backup")
        usable = path if revision == REVISION else Path(shutil.copy(path, scratch))
        with closing(Database(usable)) as current:
            migrate(current)
            _copy(current, db)


def _copy(source: Database, target: Database) -> None:
    with source.snapshot() as reading, target.write(patient=True) as writing:
        for table in metadata.sorted_tables:
            if writing.execute(sa.select(table).limit(1)).first():
                raise BadInput(f"the database is not empty (it has {table.name}); restore into a new one")
        for table in metadata.sorted_tables:
            for rows in _pages(reading, table):
                writing.insert_new(table, rows)


def _pages(tx: Transaction, table: sa.Table) -> Iterator[list[sa.Row[Any]]]:
    key = list(table.primary_key)
    page = first = sa.select(table).order_by(*key).limit(_ROWS_A_COPY)
    while rows := list(tx.execute(page)):
        yield rows
        page = first.where(sa.tuple_(*key) > sa.tuple_(*(rows[-1]._mapping[column] for column in key)))
