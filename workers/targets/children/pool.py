"""The children of one app. It starts with one, and adds more only while draws are slow."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import orjson

from scorers.output import HardFailure
from workers.errors import Halt
from workers.targets.base import Code, Drawn, Request, TargetContext
from workers.targets.children.child import Answer, AssertionFailed, Child, Program
from workers.targets.children.dependencies import check_installed, install
from workers.targets.children.workspace import Workspace
from workers.targets.gateway import open_gateway
from workers.targets.outputs import output_from
from workers.targets.retries import retrying

_TICK_SECONDS = 0.03
_QUICK_DRAWS = 6  # a child that does this many in a tick is not waiting for anything


class Pool:
    def __init__(self, program: Program, most: int, context: TargetContext) -> None:
        self.concurrency = most
        self._program = program
        self._context = context
        self._children = [Child(program)]
        self._idle = list(self._children)
        self._seats = asyncio.Semaphore()  # one for each idle child
        self._asking = 0
        self._answered = 0
        self._tick: asyncio.TimerHandle | None = None
        self._broken: Halt | None = None

    async def draw(self, request: Request) -> Drawn:
        answer = await self._ask([request["input"]] if self._program.is_function else request["input"])
        output = output_from(answer.value, answer.raw)
        output.latency = answer.latency
        answer.totals.apply(output)
        return Drawn(output, answer.raw, answer.totals.builds)

    async def call(self, *arguments: Any) -> Any:
        """What a scoring function returns."""
        try:
            return (await self._ask(arguments)).value
        except AssertionFailed as failure:
            raise HardFailure(failure.message) from None

    async def close(self) -> None:
        self._broken = Halt("stopped", "the app was closed")
        if self._tick:
            self._tick.cancel()
        await asyncio.gather(*(child.stop() for child in self._children))

    async def _ask(self, value: Any) -> Answer:
        line = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
        return await retrying(lambda: self._attempt(line), self._context)

    async def _attempt(self, line: bytes) -> Answer:
        self._asking += 1
        try:
            self._plan_growth()
            async with self._seats:
                self._context.check_running()
                if self._broken:
                    raise self._broken
                child = self._idle.pop()
                try:
                    return await child.ask(line)
                except Halt as halt:
                    self._broken = self._broken or halt
                    raise
                finally:
                    self._answered += 1
                    self._idle.append(child)
        finally:
            self._asking -= 1

    def _plan_growth(self) -> None:
        if not self._tick and len(self._children) < min(self._asking, self.concurrency):
            self._answered = 0
            self._tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._grow)

    def _grow(self) -> None:
        size = len(self._children)
        if self._answered < _QUICK_DRAWS * size and not any(child.starting for child in self._children):
            for _ in range(min(2 * size, self._asking, self.concurrency) - size):
                self._children.append(Child(self._program))
                self._idle.append(self._children[-1])
                self._seats.release()
        self._tick = None
        self._plan_growth()


@asynccontextmanager
async def open_pool(code: Code, context: TargetContext) -> AsyncIterator[Pool]:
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
        gateway = await stack.enter_async_context(open_gateway(context))
        program = Program(workspace, command, isinstance(code.entry, str), code.timeout, gateway)
        pool = Pool(program, code.concurrency, context)
        stack.push_async_callback(pool.close)
        yield pool


def _check_out(root: Path, code: Code, context: TargetContext) -> Workspace:
    workspace = Workspace(root, context.folder, context.access)
    snapshot, compared = context.snapshot, context.compared
    workspace.fill(context.files(snapshot) if snapshot else ())
    if snapshot and compared and compared != snapshot and not code.setup:
        check_installed(context.files(snapshot), context.files(compared), workspace)
    return workspace
