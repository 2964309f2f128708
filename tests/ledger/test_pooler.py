"""PostgreSQL, directly and behind a pooler in transaction mode."""

from contextlib import closing, nullcontext

import pytest
import sqlalchemy as sa

from runner.ledger import marks
from runner.ledger.database import Database
from runner.ledger.migrate import migrate
from tests.support.servers import find_program

IDLE = sa.text("SHOW idle_in_transaction_session_timeout")
JIT = sa.text("SHOW jit")


@pytest.mark.parametrize("pooled", [False, True])
def test_processes_share_a_ledger_and_leave_nothing_in_a_shared_session(
    postgres_server, postgres_url, pooled
):
    if pooled and not find_program("pgbouncer"):
        pytest.skip("PgBouncer is not installed")
    way = postgres_server.pooled if pooled else nullcontext
    with way(postgres_url) as url, closing(Database(url)) as one, closing(Database(url)) as other:
        migrate(one)
        for db in [one, other] * 10:  # psycopg prepares a statement once it has run five times
            with db.write() as tx:
                marks.add(tx, "count", 1)
                assert (tx.scalar(IDLE), tx.scalar(JIT)) == ("6s", "off")
        with other.snapshot() as tx:
            assert tx.scalar(IDLE) == "0"
        with one.read() as tx:
            assert tx.scalar(sa.text("SELECT value FROM marks WHERE name = 'count'")) == 20
            assert (tx.scalar(IDLE), tx.scalar(JIT)) == ("0", "on" if pooled else "off")
