"""The processes that run until they are stopped."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import structlog
import tenacity

from runner.api.app import api_app
from runner.background import background, first_of, run_loop
from runner.errors import Unavailable
from runner.pages.app import add_pages, local_pages
from runner.server.listening import listening
from runner.server.schedule import Scheduler
from runner.service import Service
from runner.settings import Settings
from workers.redaction import redact

log = logging.getLogger(__name__)

_LEDGER_SECONDS = 30


def serve(settings: Settings, host: str, port: int) -> None:
    async def until(stop: asyncio.Event) -> None:
        async with (
            background(service, work=not settings.redis_url) as tasks,
            listening(app, host, port) as url,
        ):
            log.info("listening", extra={"url": url, "data_dir": str(service.data_dir)})
            await first_of(stop.wait(), tasks.failed(), Scheduler(service).run())
            log.info("draining")

    with _service(settings) as service:
        app = api_app(service)
        add_pages(app, service)
        run_loop(until)


def work(settings: Settings, concurrency: int | None) -> None:
    async def until(stop: asyncio.Event) -> None:
        async with background(service, work=True, concurrency=concurrency) as tasks:
            log.info("worker started")
            await first_of(stop.wait(), tasks.failed())
            log.info("draining")

    with _service(settings) as service:
        run_loop(until)


def view(settings: Settings, port: int, show_link: Callable[[str], None]) -> None:
    async def until(stop: asyncio.Event) -> None:
        async with listening(app, "127.0.0.1", port) as url:
            show_link(url + entrance)
            await stop.wait()

    with Service(settings, folder=Path.cwd()) as service:
        with service.db.read():  # a ledger that cannot be opened is reported here, not on a page
            app, entrance = local_pages(service)
        run_loop(until)


def _service(settings: Settings) -> Service:
    """On the ledger that other commands find from this folder, but with no access to the checkout."""
    log_as_json()
    data_dir = settings.data_dir or Service(settings, folder=Path.cwd()).data_dir
    service = Service(settings.model_copy(update={"data_dir": data_dir}))
    for name, repo in settings.repos.items():
        if repo.run_code and repo.sandbox == "none" and not repo.run_as:
            log.warning("%s runs code with no sandbox: it can read this process's keys", name)
    # A process that starts while its database restarts should not need a supervisor.
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=tenacity.wait_fixed(1),
        stop=tenacity.stop_after_delay(_LEDGER_SECONDS),
        before_sleep=tenacity.before_sleep_log(log, logging.WARNING),
        reraise=True,
    )
    retrying(lambda: service.db)
    return service


def log_as_json() -> None:
    """One object a line on standard error, with each record's `extra`."""
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[
            structlog.processors.TimeStamper(fmt="iso", key="at"),
            structlog.stdlib.add_log_level,
            structlog.stdlib.add_logger_name,
            structlog.stdlib.ExtraAdder(),
            structlog.processors.format_exc_info,  # as text, with no local variables: these can hold keys
        ],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.JSONRenderer(),
            lambda _logger, _level, line: redact(line),
        ],
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in ("runner", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)
