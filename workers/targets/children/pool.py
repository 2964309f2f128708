"""The children of one app. It starts with one, and adds more only while draws are slow."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import orjson

from scorers.output import HardFailure
from workers.errors import Halt
from workers.targets.base import TargetContext
from workers.targets.children.child import Answer, AssertionFailed, Child, Program
from workers.targets.children.dependencies import install
from workers.targets.children.workspace import Workspace, users_venv
from workers.targets.code import CodeSpec
from workers.targets.gateway import open_gateway
from workers.targets.retries import retrying

_SERVE_FUNCTION = Path(__file__).with_name("serve_function.py")
_TICK_SECONDS = 0.03
_QUICK_DRAWS = 6  # a child that does this many in a tick is not waiting for anything


class Pool:
    def __init__(self, program: Program, most: int, context: TargetContext) -> None:
        self.lanes = most
        self._program = program
        self._context = context
        self._children = [Child(program)]
        self._idle = list(self._children)
        self._seats = asyncio.Semaphore()  # one for each idle child
        self._asking = 0
        self._answered = 0
        self._tick: asyncio.TimerHandle | None = None
        self._broken: Halt | None = None

    async def ask(self, value: Any) -> Answer:
        """Raises `CaseFailed` or `Halt`."""
        line = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
        return await retrying(lambda: self._attempt(line), self._context)

    async def call(self, *arguments: Any) -> Any:
        """What a scoring function returns."""
        try:
            return (await self.ask(arguments)).value
        except AssertionFailed as failure:
            raise HardFailure(failure.message) from None

    async def close(self) -> None:
        self._broken = Halt("stopped", "the app was closed")
        if self._tick:
            self._tick.cancel()
        await asyncio.gather(*(child.stop() for child in self._children))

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
        if not self._tick and len(self._children) < min(self._asking, self.lanes):
            self._answered = 0
            self._tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._grow)

    def _grow(self) -> None:
        size = len(self._children)
        if self._answered < _QUICK_DRAWS * size and not any(child.starting for child in self._children):
            for _ in range(min(2 * size, self._asking, self.lanes) - size):
                self._children.append(Child(self._program))
                self._idle.append(self._children[-1])
                self._seats.release()
        self._tick = None
        self._plan_growth()


@asynccontextmanager
async def open_pool(entry: str | list[str], options: CodeSpec, context: TargetContext) -> AsyncIterator[Pool]:
    """`entry` is a Python function's name, or a command."""
    try:
        context.access.check_code()
        context.access.check_hidden(context.data_dir)
    except ValueError as error:
        raise Halt("account", str(error)) from None
    async with AsyncExitStack() as stack:
        # Not under data_dir, which is often inside the repository: tools look upwards for their files.
        folder = tempfile.TemporaryDirectory(prefix="fairdraw-", ignore_cleanup_errors=True)
        stack.push_async_callback(asyncio.to_thread, folder.cleanup)
        workspace = await asyncio.to_thread(
            Workspace, Path(folder.name).resolve(), context.folder, context.access
        )
        await _furnish(workspace, options, context)
        command = entry if isinstance(entry, list) else _python_command(entry, workspace)
        await asyncio.to_thread(workspace.hand_over)
        gateway = await stack.enter_async_context(open_gateway(context))
        program = Program(workspace, command, isinstance(entry, str), options.timeout, gateway)
        pool = Pool(program, options.concurrency, context)
        stack.push_async_callback(pool.close)
        yield pool


async def _furnish(workspace: Workspace, options: CodeSpec, context: TargetContext) -> None:
    snapshot = context.snapshot
    await asyncio.to_thread(lambda: workspace.fill(context.files(snapshot) if snapshot else ()))
    if context.access.own_machine and (venv := users_venv()):
        workspace.activate(venv)
    if options.setup:
        await install(options.setup, options.lock_files, workspace, context)


def _python_command(function: str, workspace: Workspace) -> list[str]:
    # Copied, because another user or a sandbox may be unable to read fairdraw's own files.
    script = shutil.copy(_SERVE_FUNCTION, workspace.root)
    return [workspace.python(), str(script), function, str(workspace.checkout)]
