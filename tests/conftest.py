import os

import pytest

from tests.support.servers import Postgres, Redis

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, and must not be there at a fork


@pytest.fixture
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()
