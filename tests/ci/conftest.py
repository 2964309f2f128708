import pytest

from runner import http
from tests.support.github import GitHub


@pytest.fixture
def github():
    with GitHub() as server:
        yield server


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(http, "FIRST_WAIT_SECONDS", 0.001)
