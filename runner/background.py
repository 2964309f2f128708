"""The event loop of a process that does work, and its tasks: the reconciler and perhaps a worker."""

import asyncio
import gc
import logging
import secrets
import signal
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import uvloop

from runner.errors import Unavailable
from runner.jobs.work import WorkLedger, reconcile
from runner.service import Service
from workers.job import WorkerContext
from workers.ledger import LedgerDown
from workers.providers.pool import Providers
from workers.queue import LocalQueue, Queue, Ticket
from workers.recorder import Recorder
from workers.worker import Worker

log = logging.getLogger(__name__)

_LOCAL_PATIENCE = 5.0  # a person is waiting, so a ledger that stays down is reported rather than waited for
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(slots=True)
class Background:
    queue: Queue
    parts: list[asyncio.Task[None]] = field(default_factory=list)

    async def failed(self) -> None:
        """Ends only by raising what a part died of."""
        done, _ = await asyncio.wait(self.parts, return_when=asyncio.FIRST_COMPLETED)
        try:
            done.pop().result()
        except LedgerDown as error:
            raise Unavailable(f"{error}. What was stored is kept; run the same command to resume.") from None


@asynccontextmanager
async def background(
    service: Service,
    *,
    work: bool,
    concurrency: int | None = None,
    only_jobs: Collection[str] = (),
) -> AsyncIterator[Background]:
    settings, holder = service.settings, secrets.token_hex(8)
    ledger = WorkLedger(service)
    async with AsyncExitStack() as stack:
        running = Background(_open_queue(settings.redis_url))
        stack.push_async_callback(running.queue.close)
        worker = recorder = None
        if work:
            for repo in () if only_jobs else settings.repos:
                await asyncio.to_thread(service.note_environment, repo)
            limit = concurrency or settings.worker_concurrency
            pool = Providers(service.providers, redis_url=settings.redis_url, concurrency=limit)
            providers = await stack.enter_async_context(pool)
            recorder = Recorder(
                ledger, holder, settings.lease_seconds, _LOCAL_PATIENCE if only_jobs else None
            )
            worker = Worker(
                WorkerContext(holder, ledger, recorder, running.queue, providers, service.data_dir)
            )
            running.parts.append(asyncio.create_task(worker.run()))
        running.parts.append(asyncio.create_task(_reconcile(service, running.queue, recorder, only_jobs)))
        running.parts.append(asyncio.create_task(_enqueue_posts(service, running.queue)))
        stack.push_async_callback(_stop, running.parts)
        if worker:
            stack.push_async_callback(worker.drain)
        yield running


def _open_queue(redis_url: str | None) -> Queue:
    if redis_url is None:
        return LocalQueue()
    from workers.arq_queue import ArqQueue  # redis takes 60 ms to load, and a local run needs none

    return ArqQueue(redis_url)


async def _reconcile(
    service: Service, queue: Queue, recorder: Recorder | None, only_jobs: Collection[str]
) -> None:
    """On a timer of its own, so that it works whatever has become of the queue."""
    while True:
        try:
            held = recorder.held() if recorder else []
            await queue.put(await asyncio.to_thread(reconcile, service, held, only_jobs))
        except Unavailable as error:
            log.warning("cannot reconcile: %s", error)
        await asyncio.sleep(service.settings.lease_seconds / 8)


async def _enqueue_posts(service: Service, queue: Queue) -> None:
    posted: asyncio.Queue[list[Ticket]] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def listener(tickets: list[Ticket]) -> None:
        loop.call_soon_threadsafe(posted.put_nowait, tickets)

    service.work_waiting.append(listener)
    try:
        while True:
            await queue.put(await posted.get())
    finally:
        service.work_waiting.remove(listener)


async def _stop(parts: list[asyncio.Task[None]]) -> None:
    for part in parts:
        part.cancel()
    await asyncio.gather(*parts, return_exceptions=True)


def run_loop(main: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Ctrl-C or SIGTERM sets the event that `main` is given. A second one ends the process."""

    async def stoppable() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def ask_to_stop() -> None:
            stop.set()
            for number in _STOP_SIGNALS:
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)

        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, ask_to_stop)
        await main(stop)

    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    gc.freeze()  # what the imports made stays for good
    try:
        uvloop.run(stoppable())
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


async def first_of(*waits: Coroutine[Any, Any, Any]) -> None:
    """Wait until one ends, raise what it raised, and cancel the others."""
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await _stop(tasks)
