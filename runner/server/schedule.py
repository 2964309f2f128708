"""Work that is due by the clock: noise floors, their alerts, and retention.

Any number of processes may run this. A tick is part of its job's identity, so all of them post one job.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import orjson
from cronsim import CronSim

from runner.errors import FairdrawError, Unavailable
from runner.jobs.load import floors
from runner.jobs.post import post_job
from runner.ledger import builds, jobs, marks
from runner.ledger.retention import prune
from runner.ledger.spend import DAY
from runner.plan.keys import configuration_of
from runner.plan.kinds import plan_job
from runner.plan.planner import Planner
from runner.server.webhook import deliver
from runner.service import Service
from runner.views.requests import JobRequest

log = logging.getLogger(__name__)

_STALE_SECONDS = 30
_RETRY_SECONDS = 30
_ALERT_RETRY_SECONDS = 300
_ALERT_DAYS = 2

Duties = dict[Callable[[], None], float]  # each with the seconds between its turns


def _repeat(duties: Duties, stop: threading.Event) -> None:
    due = dict.fromkeys(duties, 0.0)
    while not stop.wait(min(due.values()) - time.monotonic()):
        duty = min(due, key=due.__getitem__)
        pause = duties[duty]
        try:
            duty()
        except Exception as error:
            log.error("scheduled work failed: %s", error, exc_info=not isinstance(error, FairdrawError))
            pause += _RETRY_SECONDS
        due[duty] = time.monotonic() + pause


class Scheduler:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._configurations: dict[tuple[str, str], tuple[object, str]] = {}

    async def run(self) -> None:
        """Each repository's floors and each webhook get a thread, so one that hangs holds up nothing else."""
        settings, stop = self._service.settings, threading.Event()
        threads: list[Duties] = [{self._prune: 600}, {partial(self._send_alerts, None): 2}]
        for name, repo in settings.repos.items():
            if repo.webhook:
                threads.append({partial(self._send_alerts, name): 2})
            floors: Duties = {}
            for suite in repo.noise_floor.suites if repo.noise_floor else ():
                request = JobRequest(
                    repo=name, sha=f"refs/heads/{repo.branch}", suite=suite, kind="noise_floor"
                )
                floors |= {
                    partial(self._tick, request): 1,
                    partial(self._redo_stale, request): _STALE_SECONDS,
                }
            threads.append(floors)
        try:
            for duties in filter(None, threads):
                threading.Thread(target=_repeat, args=(duties, stop), daemon=True).start()
            await asyncio.Future()
        finally:
            stop.set()

    def _tick(self, request: JobRequest) -> None:
        """Only the latest tick counts, so those that were missed are made up once."""
        db, name = self._service.db, f"tick {request.repo} {request.suite}"
        schedule = self._service.settings.repos[request.repo].noise_floor
        assert schedule
        with db.read() as tx:
            last, now = marks.get(tx, name), datetime.fromtimestamp(tx.now, UTC)
        due = next(CronSim(schedule.cron, now, reverse=True)).timestamp()
        if last is not None:
            if due <= last or self._busy(request):
                return
            post_job(self._service, request, tick=f"at {due}")
        with db.write() as tx:
            marks.raise_to(tx, name, due)

    def _redo_stale(self, request: JobRequest) -> None:
        service = self._service
        with service.db.read() as tx:
            if not floors(tx, request.repo, request.suite, (), {}) or self._busy(request):
                return
        planner = Planner(service, request)
        which, at = (request.repo, request.suite), (planner.revision.sha, planner.epoch)
        if self._configurations.get(which, (None,))[0] != at:
            self._configurations[which] = (
                at,
                configuration_of(plan_job(planner, request).candidate, planner.epoch),
            )
        configuration = self._configurations[which][1]
        with service.db.read() as tx:
            pins = builds.pins(builds.known(tx, request.repo))
            best = floors(tx, request.repo, request.suite, [configuration], pins)[0]
        if best.stale:
            post_job(service, request, tick=f"{configuration} after {best.job}")

    def _busy(self, request: JobRequest) -> bool:
        with self._service.db.read() as tx:
            return jobs.scheduled_is_active(tx, request.repo, request.suite)

    def _send_alerts(self, owner: str | None) -> None:
        """`owner` is the repository whose webhook it is, or None for the service's."""
        db, settings = self._service.db, self._service.settings
        with db.read() as tx:
            due = jobs.with_alerts_due(tx, tx.now - _ALERT_DAYS * DAY)
        for job in due:
            repo = settings.repos.get(job.repo)
            own = repo and repo.webhook
            if owner != (job.repo if own else None):
                continue
            webhook = own or settings.webhook
            if webhook:
                with db.write() as tx:
                    attempt = 1 + (tx.now - (job.finished_at or 0)) // _ALERT_RETRY_SECONDS
                    if not marks.raise_to(tx, f"alert {job.id}", attempt):
                        continue
                link = settings.public_url and f"{settings.public_url.rstrip('/')}/jobs/{job.id}"
                payload = {"job": job.id, "repo": job.repo, "suite": job.suite, "sha": job.sha, "link": link}
                payload["alerts"] = orjson.loads(job.result)["alerts"]
                try:
                    deliver(webhook.url, os.environ.get(webhook.secret_env, ""), payload)
                except Unavailable as error:
                    log.warning("cannot send alerts: %s", error, extra={"job": job.id})
                    continue
            with db.write() as tx:
                jobs.clear_alerts(tx, job.id)

    def _prune(self) -> None:
        db, days = self._service.db, self._service.settings.retention_days
        if days is not None:
            with db.write() as tx:
                mine = marks.raise_to(tx, "pruned", time.time() // DAY)
            if mine:
                log.info("pruned the text of %d outputs", prune(db, days))
