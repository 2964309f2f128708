import asyncio
import contextlib
import sys
import textwrap
from pathlib import Path

import pytest

from runner.suites.templates import renderer
from tests.support.calling import budget_of, caller_on
from tests.support.provider import FakeProvider
from workers.errors import CaseFailed
from workers.providers.pool import Providers
from workers.providers.settings import ProviderSettings
from workers.targets import retries
from workers.targets.base import TargetContext
from workers.targets.registry import target_for
from workers.targets.settings import Access


class Opened:
    def __init__(self, spec, target):
        self.spec, self.target = spec, target

    async def draw(self, **fields):
        return await self.target.draw(self.spec.request(renderer(fields), fields))

    async def text(self, **fields):
        return (await self.draw(**fields)).output.text

    async def failure(self, **fields):
        with pytest.raises(CaseFailed) as caught:
            await self.draw(**fields)
        return str(caught.value)

    async def all(self, cases):
        return await asyncio.gather(*(self.draw(**case) for case in cases), return_exceptions=True)


class Bench:
    """Opens targets as a worker does, on the simulated provider `lab`."""

    def __init__(self, fake, data_dir):
        self.fake, self.data_dir = fake, data_dir
        self.budget = budget_of()
        self.provider = {}
        self.access = Access(run_code=True, sandbox="none", gateway={"openai": "lab", "anthropic": "lab"})

    def allow(self, **keys):
        self.access = Access(**self.access.model_dump() | keys)

    @contextlib.asynccontextmanager
    async def context(self, files=(), *, sha=None, folder="", repo="app", compared=None):
        """`files` maps a path to its text, or to its git mode and text."""
        pairs = {
            path: ("100644", file) if isinstance(file, str) else file for path, file in dict(files).items()
        }
        stored = [(path, mode, textwrap.dedent(text).encode()) for path, (mode, text) in pairs.items()]
        other = [(path, "100644", text.encode()) for path, text in dict(compared or ()).items()]
        lab = ProviderSettings(**self.fake.settings(**self.provider))
        async with Providers({"lab": lab}, redis_url=None, concurrency=None) as pool:
            yield TargetContext(
                caller=caller_on(pool, self.budget),
                providers=pool,
                access=self.access,
                sha=sha,
                snapshot="snapshot",
                folder=folder,
                compared=compared and "other",
                files=lambda name: iter(stored if name == "snapshot" else other),
                data_dir=self.data_dir,
                repo=repo,
            )

    @contextlib.asynccontextmanager
    async def open(self, options, files=(), **where):
        stored = target_for(options).model_dump(mode="json", exclude_defaults=True, by_alias=True)
        spec = target_for(stored)
        async with self.context(files, **where) as context, spec.open(context) as target:
            yield Opened(spec, target)

    def python(self, code, **options):
        return self.open({"python": "app:answer", **options}, {"app.py": code})


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.0005)
    with FakeProvider() as fake:
        yield Bench(fake, tmp_path / "data")
