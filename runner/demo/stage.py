"""A real service on loopback, with a scratch repository and the simulated model."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvloop

from runner.api.app import api_app
from runner.background import background, first_of
from runner.cli.remote import Remote
from runner.demo import provider, shop
from runner.errors import FairdrawError
from runner.ledger.tokens import create_token
from runner.server.listening import listening
from runner.service import Service
from runner.settings import Settings
from runner.views.tokens import Caller, TokenRequest

REPO = "shop"


@dataclass(frozen=True)
class Stage:
    client: Remote
    model: shop.SimulatedModel
    folder: Path

    def commit(self, branch: str, subject: str, files: dict[str, str]) -> str:
        """On a branch that starts at main, or on main itself. Gives the SHA."""
        self._git("checkout", "--quiet", "-B", branch, *([] if branch == "main" else ["main"]))
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text, "utf-8")
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message", subject)
        return self._git("rev-parse", "HEAD")

    def start_repository(self) -> None:
        self._git("init", "--quiet", "--template=")

    def _git(self, *arguments: str) -> str:
        # The user's own settings could sign commits or run hooks, and GIT_DIR could name their repository.
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.com", *arguments]
        ran = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if ran.returncode:
            raise FairdrawError(f"git {arguments[0]} failed: {ran.stderr.strip()}")
        return ran.stdout.strip()


@contextmanager
def open_stage() -> Iterator[Stage]:
    """The service gets a thread, so that Ctrl-C reaches the story and the service then stops in order."""
    opened: Future[Stage] = Future()
    closing: Future[None] = Future()
    with tempfile.TemporaryDirectory(prefix="fairdraw-demo-") as scratch, ThreadPoolExecutor(1) as thread:
        serving = thread.submit(lambda: uvloop.run(_serve(Path(scratch, REPO), opened, closing)))
        try:
            either: list[Future[Any]] = [opened, serving]
            wait(either, return_when=FIRST_COMPLETED)
            if opened.done():
                yield opened.result()
        finally:
            closing.cancel()
            serving.result()


async def _serve(folder: Path, opened: Future[Stage], closing: Future[None]) -> None:
    model = shop.SimulatedModel()
    folder.mkdir()
    async with provider.serve(provider.make_app(model.answer)) as model_url:
        with Service(_settings(folder, model_url)) as service:
            token = create_token(service.db, TokenRequest(name="demo", role="admin"), Caller("demo", "admin"))
            parts = background(service, work=True)
            async with parts as running, listening(api_app(service), "127.0.0.1", 0) as url:
                opened.set_result(Stage(Remote(url, token.token, REPO), model, folder))
                await first_of(asyncio.wait([asyncio.wrap_future(closing)]), running.failed())


def _settings(folder: Path, model_url: str) -> Settings:
    prices = {model: {"input": 1.0, "output": 2.0} for model in ("bot", "judge")}
    return Settings.model_validate(
        {
            "data_dir": folder.with_name("ledger"),
            "providers": {"simulated": {"base_url": model_url, "prices": prices}},
            "repos": {REPO: {"url": str(folder)}},
        }
    )
