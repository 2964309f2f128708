"""Stored data opens, whole, in every later release."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from runner.errors import BadInput
from runner.ledger.database import Database
from runner.ledger.migrate import migrate, revision_of, upgrade
from runner.ledger.schema import REVISION, metadata
from tests.ledger.sample import SUITES, run_suite
from tests.support.project import steered
from tests.support.provider import FakeProvider
from tests.support.service import cli

FORMATS = sorted((Path(__file__).parent / "formats").glob("*.sql"))


def test_the_migrations_make_the_schema(url):
    with closing(Database(url)) as db, db.write() as tx:
        upgrade(tx, "head")
        assert revision_of(tx) == REVISION
        assert compare_metadata(MigrationContext.configure(tx.connection), metadata) == []


def test_many_can_start_at_once(url):
    def start(_):
        with closing(Database(url)) as db:
            migrate(db)
            with db.read() as tx:
                return revision_of(tx)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(start, range(8))) == [REVISION] * 8


def test_a_newer_format_is_refused(url):
    with closing(Database(url)) as db:
        migrate(db)
        with db.write() as tx:
            tx.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
        with pytest.raises(BadInput, match="newer fairdraw"):
            migrate(db)


def test_the_current_format_has_a_sample():
    assert FORMATS[-1].stem == REVISION


@pytest.mark.parametrize("dump", FORMATS, ids=lambda dump: dump.stem)
def test_paid_draws_and_verdicts_of_every_format_are_found(dump, tmp_path):
    (tmp_path / "data").mkdir()
    with closing(sqlite3.connect(tmp_path / "data" / "ledger.db")) as db:
        db.executescript(dump.read_text())
        stored = [job for (job,) in db.execute("SELECT id FROM jobs ORDER BY created_at")]
    with FakeProvider(steered) as fake:
        for name, earlier in zip(SUITES, stored, strict=True):
            job = run_suite(tmp_path, name, fake, "-k", 1)
            assert (job["calls"], job["result"]["decided"]["job"]) == (0, earlier)
    shown = cli("show", stored[0], "c0", "--json", "--data-dir", "data", cwd=tmp_path).json
    assert [draw["text"] for draw in shown["draws_after"]] == ["wrong", "wrong"]
