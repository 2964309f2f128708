"""The children of one app. It starts with one, and adds more only while draws are slow."""

import asyncio
import logging
import re
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from scorers.output import HardFailure
from workers.errors import CaseFailed, Halt
from workers.targets.base import Code, CodeContext, Drawn, Request, TargetContext
from workers.targets.children import missing
from workers.targets.children.child import START_SECONDS, Answer, AssertionFailed, Child, Program, Starter
from workers.targets.children.dependencies import check_installed, install
from workers.targets.children.process import Guarded
from workers.targets.children.serve_function import FORK
from workers.targets.children.workspace import Workspace
from workers.targets.concurrency import ConcurrencyLimit
from workers.targets.gateway import gateway_env, open_gateway
from workers.targets.outputs import output_from
from workers.targets.retries import retrying

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.03
_QUICK_DRAWS = 6  # a child that does this many in a tick is not waiting for anything
_LONGEST_PAUSE = 2
_ROOM_BYTES = 1500 << 20


class Pool:
    def __init__(self, program: Program, code: Code, context: TargetContext) -> None:
        self._limit = ConcurrencyLimit(code.concurrency, code.timeout)
        self.concurrency = self._limit.most
        self._program = program
        self._context = context
        # On macOS, a fork crashes in system libraries that HTTP clients use.
        fork = program.is_function and code.fork and code.concurrency != 1 and sys.platform == "linux"
        self._starter = Starter(program, fork=fork)
        self._children = [Child(program, self._starter.start)]
        self._idle = list(self._children)
        self._vacant = asyncio.Semaphore()  # one for each idle child
        self._asking = 0
        self._answered = 0
        self._growing: asyncio.Task[None] | None = None
        self._broken: Halt | None = None
        self._read: asyncio.Task[set[str]] | None = None  # the variables that the code reads

    async def draw(self, request: Request) -> Drawn:
        answer = await self._ask([request["input"]] if self._program.is_function else request["input"])
        output = output_from(answer.value, answer.raw)
        output.latency = answer.latency
        answer.totals.apply(output)
        answer.steps.apply(output)
        return Drawn(output, answer.raw, answer.totals.builds)

    async def call(self, *arguments: Any) -> Any:
        """What a scoring function returns."""
        try:
            return (await self._ask(arguments)).value
        except AssertionFailed as failure:
            raise HardFailure(failure.message) from None

    async def close(self) -> None:
        self._broken = Halt("stopped", "the app was closed")
        if self._growing:
            self._growing.cancel()
        await asyncio.gather(self._starter.stop(), *(child.stop() for child in self._children))

    async def _ask(self, value: Any) -> Answer:
        line = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
        try:
            return await self._limit.run(lambda: retrying(lambda: self._attempt(line), self._context))
        except AssertionFailed:
            raise
        except CaseFailed as failure:
            if advice := await self._advice(str(failure)):
                failure.args = (f"{failure}\n{advice}",)
                warn_once(advice)  # a report shows only the first line of an error
            raise
        except Halt as halt:  # shared by all draws, so it is not changed
            if halt.cause in ("gone", "outage") and (advice := await self._advice(str(halt))):
                raise Halt(halt.cause, f"{halt}\n{advice}") from None
            raise

    async def _advice(self, failure: str) -> str:
        context = self._context
        self._read = self._read or asyncio.create_task(asyncio.to_thread(missing.read_by, context))
        read = await asyncio.shield(self._read)
        return missing.advice(failure, read, self._program.workspace.env, context)

    async def _attempt(self, line: bytes) -> Answer:
        self._asking += 1
        try:
            if not self._growing and len(self._children) < self._asking:
                self._growing = asyncio.create_task(self._grow())
            async with self._vacant:
                return await self._ask_child(line)
        finally:
            self._asking -= 1

    async def _ask_child(self, line: bytes) -> Answer:
        self._context.check_running()
        if self._broken:
            raise self._broken
        child = self._idle.pop()
        try:
            with self._limit.attempt():
                return await child.ask(line)
        except Halt as halt:
            self._broken = self._broken or halt
            raise
        finally:
            self._answered += 1
            self._idle.append(child)

    async def _grow(self) -> None:
        pause = _TICK_SECONDS
        while (size := len(self._children)) < self._asking:
            self._answered = 0
            await asyncio.sleep(_TICK_SECONDS)
            if self._answered >= _QUICK_DRAWS * size or any(child.starting for child in self._children):
                continue
            wanted, least = min(2 * size, self._asking), self._limit.least
            if size < least:
                cheap = self._starter.forks and not self._starter.fork_at
                wanted = min(self._asking if cheap else wanted, least)
            elif (wanted := min(wanted, await asyncio.to_thread(_room, self._starter.guarded, size))) <= size:
                await asyncio.sleep(pause)
                pause = min(1.3 * pause, _LONGEST_PAUSE)  # a look at large processes is costly
                continue
            for _ in range(wanted - size):
                self._children.append(Child(self._program, self._starter.start))
                self._idle.append(self._children[-1])
                self._vacant.release()
        self._growing = None


@lru_cache
def warn_once(advice: str) -> None:
    if advice:
        log.warning("%s", advice)


def _room(guarded: list[Guarded], size: int) -> int:
    """How many of the app's processes fit in memory, or 0 unless they mostly wait. Only /proc tells."""
    family = [str(process.pid) for process in guarded]
    running, own_bytes = 0, 0
    for pid in family:
        for thread in Path("/proc", pid).glob("task/*"):
            with suppress(OSError):  # it has just ended
                family += (thread / "children").read_text().split()
                running += (thread / "stat").read_bytes().rpartition(b") ")[2][:1] in b"RD"
    if running > size / 4:
        return 0
    for pid in family:
        with suppress(OSError, IndexError):
            summary = Path("/proc", pid, "smaps_rollup").read_text()
            own_bytes += 1024 * int(re.findall(r"Private_Dirty: +(\d+)", summary)[0])
    return _ROOM_BYTES * size // own_bytes if own_bytes and len(family) > size else 0


@asynccontextmanager
async def open_pool(code: Code, context: TargetContext) -> AsyncIterator[Pool]:
    async with _prepared(code, context) as (workspace, command), open_gateway(context) as gateway:
        program = Program(workspace, command, isinstance(code.entry, str), code.timeout, gateway)
        if context.access.own_machine:  # an app may do without a variable, and only answer worse
            read = await asyncio.to_thread(missing.read_by, context)
            warn_once(missing.withheld(read, workspace.env, context))
        pool = Pool(program, code, context)
        try:
            yield pool
        finally:
            await pool.close()


async def try_import(code: Code, context: CodeContext) -> str:
    """Import the function, up to its first connection. Gives any advice on variables, or raises `Halt`."""
    async with _prepared(code, context) as (workspace, command):
        env = gateway_env("http://127.0.0.1:1", "sk-fairdraw-check") | {"FAIRDRAW_OFFLINE": "1"}
        process = Guarded(workspace, command, env)
        try:
            await asyncio.wait([process.send(FORK)], timeout=START_SECONDS)
            failed = process.exit_code.done() and process.exit_code.result()
        finally:
            await process.stop()
        failure = workspace.clean(f"{code.entry} cannot be imported:\n{process.printed()}") if failed else ""
        read, given = missing.read_by(context), workspace.env
        advice = missing.advice(failure, read, given, context) or missing.withheld(read, given, context)
        if failure:
            raise Halt("gone", f"{failure}\n{advice}".rstrip())
        return advice


@asynccontextmanager
async def _prepared(code: Code, context: CodeContext) -> AsyncIterator[tuple[Workspace, list[str]]]:
    try:
        context.access.check_code()
        context.access.check_hidden(context.data_dir)
    except ValueError as error:
        raise Halt("account", str(error)) from None
    if context.environment not in (None, context.access.environment()):
        raise Halt(
            "account",
            "this worker's values for `pass_env` are not those that the job began with. Restart the workers "
            "if theirs differ, then run it again",
        )
    async with AsyncExitStack() as stack:
        # Not under data_dir, which is often inside the repository: tools look upwards for their files.
        folder = tempfile.TemporaryDirectory(prefix="fairdraw-", ignore_cleanup_errors=True)
        stack.push_async_callback(asyncio.to_thread, folder.cleanup)
        workspace = await asyncio.to_thread(_check_out, Path(folder.name).resolve(), code, context)
        if code.setup:
            await install(code.setup, code.lock_files, workspace, context)
        command = workspace.command(code.entry)
        await asyncio.to_thread(workspace.hand_over)
        yield workspace, command


def _check_out(root: Path, code: Code, context: CodeContext) -> Workspace:
    workspace = Workspace(root, context.folder, context.access)
    snapshot, compared = context.snapshot, context.compared
    workspace.fill(context.files(snapshot) if snapshot else ())
    if snapshot and compared and compared != snapshot and not code.setup:
        check_installed(context.files(snapshot), context.files(compared), workspace)
    return workspace
