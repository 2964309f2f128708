"""Each test gets a fresh repository on a service that the whole session shares."""

from contextlib import ExitStack

import pytest

from tests.support.project import Project, steered
from tests.support.provider import FakeProvider
from tests.support.servers import Redis
from tests.support.service import Deployment

REPOS = 250
CAPPED = {"job_budget_usd": 0.001, "daily_budget_usd": 0.0015}


class Lab:
    def __init__(self, stack, folder, postgres):
        self.fake = stack.enter_context(FakeProvider())
        self.folder = folder
        self.names = iter(f"r{n}" for n in range(REPOS))
        repos = {f"r{n}": {"url": folder / f"r{n}", "run_code": True} for n in range(REPOS)}
        for repo in repos.values():
            repo["sandbox"] = "none"  # so that a test can steer its app through files
        repos |= {"capped": {"url": folder / "capped", **CAPPED}, "locked": {"url": folder / "locked"}}
        lab = self.fake.settings("small", "judge", "other", max_concurrency=50, attempts=4)
        providers = {
            "lab": lab,
            "claude": lab | {"protocol": "anthropic"},
            "keyed": lab | {"api_key_env": "UNSET"},
        }
        for repo in repos.values():
            repo["gateway"] = {"openai": "lab", "anthropic": "claude"}
            repo["http"] = [{"url": self.fake.url, "external": True}]  # it can stand in for an app
        settings, stores = {"providers": providers, "repos": repos, "outage_seconds": 2}, {}
        if postgres:
            redis = stack.enter_context(Redis())
            stores = {"redis_url": redis.url, "database_url": postgres.new_database(), "workers": 2}
        deployment = Deployment(folder / "service", settings, **stores)
        self.service = stack.enter_context(deployment)

    def project(self, name=None):
        name = name or next(self.names)
        self.fake.answer, self.fake.latency, self.fake.usage, self.fake.builds = steered, 0, None, {}
        self.fake.clear()
        return Project(self.folder / name, name, self.service, self.fake)


@pytest.fixture(scope="session")
def labs(request, tmp_path_factory):
    started = {}

    def lab(mode):
        if mode not in started:
            postgres = request.getfixturevalue("postgres_server") if mode == "fleet" else None
            stack = ExitStack()
            request.addfinalizer(stack.close)
            started[mode] = Lab(stack, tmp_path_factory.mktemp(mode), postgres)
        return started[mode]

    return lab


@pytest.fixture(params=["embedded", "fleet"])
def lab(request, labs):
    lab = labs(request.param)
    yield lab
    assert "Traceback" not in lab.service.logs.replace(
        'Traceback (most recent call last):\\n  File \\"app', ""
    )


@pytest.fixture
def app(lab):
    return lab.project()
