"""The API inside this process, on a ledger that this user can open."""

import asyncio
import getpass
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from runner.api.handlers import Call
from runner.api.routes import ROUTES, Route
from runner.api.watcher import Watcher
from runner.ci.context import detect
from runner.cli.client import Client, Json, ShowProgress, unfinished
from runner.cli.output import say
from runner.errors import BadInput, FairdrawError
from runner.git.trees import WorkingTree
from runner.service import Service
from runner.settings import Settings
from runner.suites.load import load_suite
from runner.suites.suite import SuiteMissing
from runner.views.base import DEFAULT_SUITE, LOCAL_REPO, WORKING_TREE
from runner.views.tokens import Principal

_ROUTES: dict[tuple[str, str], Route] = {(route.method, route.path): route for route in ROUTES}
_PROGRESS_SECONDS = 0.5


class LocalClient(Client):
    """Works on the checkout, or on a repository from the settings, which it reads as the service does."""

    def __init__(self, settings: Settings, repo: str | None, ephemeral: bool, closing: ExitStack) -> None:
        self._repo = repo or LOCAL_REPO
        self._in_checkout = self._repo == LOCAL_REPO
        if ephemeral or self._in_checkout:  # a fleet's workers know neither that ledger nor this repository
            settings = settings.model_copy(update={"redis_url": None})
        self._settings = settings
        self._ephemeral = ephemeral
        self.service = cache(
            lambda: closing.enter_context(Service(settings, folder=Path.cwd(), ephemeral=ephemeral))
        )

    def call(self, method: str, path: str, id: str, values: Json) -> Json:
        if method == "POST":
            if path == "/v1/jobs":
                self._check_ledger_lasts()
            if context := detect(os.environ):
                context.check_local_run()
        route = _ROUTES[method, path]
        call = Call(self.service, local_admin(), id)
        try:
            return route.answer(call, route.parse(values)).model_dump(mode="json")
        except SuiteMissing:
            if above := self._suite_above(values.get("suite")):
                raise BadInput(
                    f"there is no {DEFAULT_SUITE} in this folder. Run from {above.parent}, "
                    f"or pass --suite {os.path.relpath(above)}"
                ) from None
            raise

    def wait(self, jobs: Sequence[Json], progress: ShowProgress) -> Sequence[Json]:
        if not unfinished(jobs):
            return jobs
        from runner.background import background, first_of, run_loop  # 130 ms, which only a job needs

        service = self.service()
        watcher = Watcher(service, tick=1)  # progress is read anyway, and a job that ends here says so

        async def follow() -> None:
            nonlocal jobs
            while ids := unfinished(jobs):
                progress(jobs)
                await watcher.wait(ids[0], _PROGRESS_SECONDS)
                jobs = await asyncio.to_thread(self.refreshed, jobs)

        async def work(stop: asyncio.Event) -> None:
            parts = background(service, work=not service.settings.redis_url, only_jobs=unfinished(jobs))
            async with watcher.watching(), parts as running:
                await first_of(follow(), stop.wait(), running.failed())
                if stop.is_set():
                    say("Storing the calls in flight. Press Ctrl-C again to stop at once.")

        run_loop(work)
        if unfinished(jobs):
            resume = "What was paid for is kept: run the same command to resume"
            raise FairdrawError("interrupted" if self._ephemeral else f"interrupted. {resume}")
        return jobs

    def repo(self) -> str:
        return self._repo

    def suite(self, typed: str | None) -> str:
        path = typed or DEFAULT_SUITE
        return self.service().suite_path(path) if self._in_checkout else path

    def revision(self, typed: str | None) -> str:
        if typed:
            return typed
        if context := detect(os.environ):
            return context.sha or "HEAD"  # the working tree would bring its own gate
        if self._in_checkout:
            return WORKING_TREE
        raise BadInput(f"name a commit or a branch of {self._repo!r}")

    def link(self, job: str) -> str | None:
        public = self._settings.public_url
        return f"{public.rstrip('/')}/jobs/{job}" if public else None

    def project_files(self, suite: str) -> set[Path]:
        """All that the suite's outputs can depend on. Git may ignore the suite's own files."""
        tree, names = WorkingTree(self.service().root), {suite}
        with suppress(BadInput):
            names |= load_suite(tree, suite).own_files
        return {tree.root / name for name in names | tree.files.keys()}

    def _suite_above(self, missing: str | None) -> Path | None:
        """Named and never used: a commit that removes one suite must not be gated by another."""
        here = Path.cwd()
        if not self._in_checkout or missing != self.suite(None) or (here / DEFAULT_SUITE).exists():
            return None
        above = (f / DEFAULT_SUITE for f in here.parents if f.is_relative_to(self.service().root))
        return next(filter(Path.is_file, above), None)

    def _check_ledger_lasts(self) -> None:
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        if in_ci and not (self._ephemeral or self._settings.data_dir or self._settings.database_url):
            raise BadInput(
                "CI is set, and results that vanish with the runner let a re-run change the verdict. Keep "
                "them between runs with --data-dir (data_dir), use a service with --url, or pass --ephemeral"
            )


@cache
def local_admin() -> Principal:
    """Whoever can open the ledger can do anything to it, so they need no token."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = f"uid {os.getuid()}"
    return Principal(user, "admin")
