"""Bring a ledger to the current format. Safe when several processes start at once."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random

from runner.errors import BadInput, Unavailable
from runner.ledger.database import Database, Transaction
from runner.ledger.schema import REVISION, metadata

MIGRATIONS = Path(__file__).parent / "migrations"

_version = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def migrate(db: Database) -> None:
    with db.read() as tx:
        if revision_of(tx) == REVISION:
            return
    if db.sqlite:
        _use_wal(db)
    with db.write(patient=True) as tx:
        tx.lock("migrate")
        found = revision_of(tx)
        if found is None:
            # Importing Alembic takes longer than a small job. A test holds this equal to the migrations.
            metadata.create_all(tx.connection, checkfirst=False)
            _version.create(tx.connection)
            tx.execute(_version.insert().values(version_num=REVISION))
        elif found > REVISION:
            raise BadInput(
                f"the database has format {found}, from a newer fairdraw; this one reads {REVISION}"
            )
        elif found != REVISION:
            upgrade(tx)


def revision_of(tx: Transaction) -> str | None:
    if not sa.inspect(tx.connection).has_table(_version.name):
        return None
    revision: str | None = tx.scalar(sa.select(_version.c.version_num))
    return revision


def upgrade(tx: Transaction, revision: str = REVISION) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": tx.connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)


def _use_wal(db: Database) -> None:
    def busy(error: BaseException) -> bool:
        cause = getattr(error.__cause__, "orig", None)
        return isinstance(error, Unavailable) and getattr(cause, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY

    # SQLite answers "busy" to this pragma at once, without its usual wait.
    wait = wait_random(0.01, 0.1)
    for attempt in Retrying(
        retry=retry_if_exception(busy), wait=wait, stop=stop_after_delay(30), reraise=True
    ):
        with attempt, db.read() as tx:
            tx.connection.exec_driver_sql("PRAGMA journal_mode=WAL")
