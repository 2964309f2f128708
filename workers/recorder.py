"""Grouped writes: all that a worker has to store goes into one transaction, a few times a second."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from workers.errors import Halt
from workers.ledger import JobSpec, JobWrites, Ledger, LedgerDown

log = logging.getLogger(__name__)
T = TypeVar("T")

_WRITE_SECONDS = 0.2
_RETRY_SECONDS = 0.25


class Writer(Protocol):
    spec: JobSpec

    def held(self) -> list[str]: ...

    def has_news(self) -> bool: ...

    def collect(self) -> JobWrites: ...

    def written(self, writes: JobWrites, lost: set[str]) -> None: ...

    def stop(self, halt: Halt) -> None: ...


class Recorder:
    def __init__(self, ledger: Ledger, holder: str, lease_seconds: float, patience: float | None) -> None:
        """`patience` is how long the ledger may stay down; None waits for as long as it takes."""
        self.writers: list[Writer] = []
        self.patience = patience
        self.behind = False  # a write has failed, and is being tried again
        self._ledger = ledger
        self._holder = holder
        self._renew_seconds = lease_seconds / 4
        self._renewed = 0.0
        self._turn = asyncio.Lock()
        self._hurry = asyncio.Event()

    def held(self) -> list[str]:
        return [batch for writer in self.writers for batch in writer.held()]

    def hurry(self) -> None:
        self._hurry.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WRITE_SECONDS):
                    await self._hurry.wait()
            self._hurry.clear()
            if time.monotonic() - self._renewed > self._renew_seconds:
                self._renewed = time.monotonic()
                await self.write(lambda _: True)
            else:
                await self.write(lambda writer: writer.has_news())

    async def watch(self) -> None:
        """Stop work on jobs that were cancelled or ended elsewhere. A slow write does not delay this."""
        while True:
            await asyncio.sleep(_WRITE_SECONDS)
            if writers := list(self.writers):
                runs = await self.ask(self._ledger.runs, [writer.spec.job for writer in writers])
                for writer in writers:
                    if runs.get(writer.spec.job) != writer.spec.run:
                        writer.stop(Halt("stopped", "the job is over"))

    async def write(self, chosen: Callable[[Writer], bool]) -> None:
        async with self._turn:
            writers = list(filter(chosen, self.writers))
            writes = [writer.collect() for writer in writers]
            lost = await self.ask(self._record, writes) if writes else set()
            for writer, its in zip(writers, writes, strict=True):
                writer.written(its, lost)

    def _record(self, writes: list[JobWrites]) -> set[str]:
        try:
            lost = self._ledger.record(self._holder, writes)
        except LedgerDown:
            self.behind = True
            raise
        except Exception:
            # Their leases run out, and the job whose rows keep doing this ends. The worker lives on.
            log.exception("the database refused a write")
            lost = {batch.id for job in writes for batch in job.batches}
        self.behind = False
        return lost

    async def ask(self, method: Callable[..., T], *arguments: object) -> T:
        """Call the ledger in a thread, and again for as long as it is down."""
        down_since = None
        while True:
            try:
                return await asyncio.to_thread(method, *arguments)
            except LedgerDown as error:
                if down_since is None:
                    down_since = time.monotonic()
                    log.warning("%s; trying again", error)
                if self.patience is not None and time.monotonic() - down_since > self.patience:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
