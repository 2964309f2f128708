from contextlib import closing

import pytest

from runner.ledger.database import Database
from runner.ledger.migrate import migrate


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def db(url):
    with closing(Database(url)) as db:
        migrate(db)
        yield db
