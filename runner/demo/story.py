"""What the demo does and says. Every figure comes from the service."""

import asyncio
import os
import shutil
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
from aiohttp import web

from runner.api import handlers
from runner.api.handlers import Call
from runner.api.models import DiffQuery
from runner.api.watcher import Watcher
from runner.background import background, first_of, run_loop
from runner.demo import shop
from runner.errors import FairdrawError
from runner.reports import wording
from runner.reports.html import to_html
from runner.reports.model import DIFF_LIMIT, build_report
from runner.server.listening import listening
from runner.service import Service
from runner.settings import Settings
from runner.views.jobs import Job
from runner.views.requests import JobRequest, WhatIfRequest
from runner.views.results import EvaluationResult, FloorResult
from runner.views.tokens import Principal

_REPO = "shop"
_FLOOR_REPEATS = 10
_ATTEMPTS = 3
_COLOURS = {"PASS": "green", "FAIL": "red"}


def run_demo() -> None:
    with tempfile.TemporaryDirectory(prefix="fairdraw-demo-") as scratch:
        run_loop(lambda stop: _run(Path(scratch, _REPO), stop))


async def _run(folder: Path, stop: asyncio.Event) -> None:
    folder.mkdir()
    model, app = shop.SimulatedModel(), web.Application()
    app.router.add_post("/chat/completions", model.chat_completion)
    prices = {name: {"input": 1.0, "output": 2.0} for name in ("bot", "judge")}
    async with listening(app, "127.0.0.1", 0) as url:
        settings = {
            "data_dir": folder.with_name("ledger"),
            "providers": {"simulated": {"base_url": url, "prices": prices}},
            "repos": {_REPO: {"url": str(folder)}},
        }
        with Service(Settings.model_validate(settings)) as service:
            demo = _Demo(Call(lambda: service, Principal("demo", "admin")), Watcher(service), folder)
            async with demo.watcher.watching(), background(service, work=True) as tasks:
                await first_of(_tell(demo, model), stop.wait(), tasks.failed())
    if stop.is_set():
        raise FairdrawError("interrupted")


@dataclass(frozen=True)
class _Demo:
    call: Call
    watcher: Watcher
    folder: Path

    async def finish(self, **request: Any) -> Job:
        job = await asyncio.to_thread(handlers.post_job, self.call, JobRequest(repo=_REPO, **request))
        await self.watcher.wait(job.id, 600)
        job = self.call.job(job.id)
        if job.state != "done":
            raise FairdrawError(f"the demo's job is {job.state}: {job.error}")
        return job

    def commit(self, branch: str, subject: str, files: dict[str, str]) -> str:
        """On a branch that starts at main, or on main itself. Gives the SHA."""
        self.git("checkout", "--quiet", "-B", branch, *([] if branch == "main" else ["main"]))
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text, "utf-8")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments: str) -> str:
        # The user's own settings could sign commits or run hooks, and GIT_DIR could name their repository.
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.com", *arguments]
        ran = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if ran.returncode:
            raise FairdrawError(f"git {arguments[0]} failed: {ran.stderr.strip()}")
        return ran.stdout.strip()


async def _tell(demo: _Demo, model: shop.SimulatedModel) -> None:
    _say("The model here is simulated, and so is its cost. The repository and the gate are real.", indent="")
    _heading(f"1. The noise: {_FLOOR_REPEATS} runs of main, with nothing changed")
    demo.git("init", "--quiet", "--template=")
    main = demo.commit("main", "Add the support bot", shop.FILES)
    floor = (await demo.finish(sha=main, kind="noise_floor", repeats=_FLOOR_REPEATS)).result
    assert isinstance(floor, FloorResult)
    _say(
        f"A single run of the {floor.cases} cases scores {wording.score(floor.mean)}, give or take "
        f"{wording.score(floor.sd)}. The noise comes from {floor.unstable_cases} unstable cases."
    )

    _heading("2. A healthy commit: the prompt gets a warmer tone")
    healthy = demo.commit("warmer", "Warm up the tone", {shop.PROMPT_FILE: shop.FRIENDLY_PROMPT})
    _verdict(await demo.finish(sha=healthy, pr="warmer"))

    _heading("3. A regression: the prompt no longer asks for the exact figure")
    regression = demo.commit("briefer", "Keep answers brief", {shop.PROMPT_FILE: shop.HASTY_PROMPT})
    red = await demo.finish(sha=regression, pr="briefer")
    _verdict(red)

    _heading("4. Someone re-runs the red check")
    calls = model.calls
    again = (await demo.finish(sha=regression, pr="briefer")).result
    assert isinstance(again, EvaluationResult) and again.baseline and again.baseline.delta
    _say(
        f"{again.verdict.upper()} again, with the score still {wording.score(again.mean)}. "
        f"The model got {wording.count(model.calls - calls, 'call')}."
    )
    drop = -again.baseline.delta
    threshold = round(floor.mean - drop / 2, 3)
    odds = handlers.what_if(
        demo.call, WhatIfRequest(repo=_REPO, threshold=threshold, drop=drop, attempts=_ATTEMPTS)
    )
    _say(
        f"A check that can be re-run, set halfway at {threshold}, would fail {odds.false_red_rate:.0%} of "
        f"healthy commits, and pass this regression {odds.drop_merges[-1]:.0%} of the time within "
        f"{_ATTEMPTS} attempts."
    )

    diff = handlers.diff(replace(demo.call, id=red.id), DiffQuery(limit=DIFF_LIMIT))
    page = Path(tempfile.mkdtemp(prefix="fairdraw-report-"), "report.html")
    page.write_text(to_html(build_report(red, diff)), "utf-8")
    click.echo(f"\nThe regression's report: {page}")


def _verdict(job: Job) -> None:
    assert isinstance(job.result, EvaluationResult) and job.result.changes
    _say(f"{job.result.verdict.upper()}  {job.result.reason}")
    _say(f"Cases: {wording.counts(job.result.changes)}.")
    _say(f"{wording.count(job.calls, 'call')}, {wording.dollars(job.cost_usd)}.")


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _say(text: str, indent: str = "   ") -> None:
    width = min(shutil.get_terminal_size((100, 24)).columns, 100)
    text = textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent)
    for verdict, colour in _COLOURS.items():
        text = text.replace(verdict, click.style(verdict, fg=colour, bold=True))
    click.echo(text)
