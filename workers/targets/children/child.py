"""One lane of an app: a process that answers one line at a time, and is replaced when it dies.

With one draw to a process, a crash, a hang or a model call always belongs to exactly one draw.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass
from typing import Any

from workers.errors import CaseFailed, Halt
from workers.providers.faults import Interference
from workers.providers.reply import MALFORMED, load
from workers.targets.children.process import Process
from workers.targets.children.serve_function import INTERFERENCE
from workers.targets.children.workspace import Workspace
from workers.targets.gateway import Gateway, Meter
from workers.targets.outputs import CallTotals

START_SECONDS = 300
_POLL_SECONDS = 0.01
_PROTOCOL = 'one line of $FAIRDRAW_REPLY, a space, and JSON such as {"output": "text"}'


@dataclass(frozen=True, slots=True)
class Program:
    workspace: Workspace
    command: list[str]
    is_function: bool
    timeout: float
    gateway: Gateway


@dataclass(slots=True)
class Answer:
    value: Any
    raw: bytes
    latency: float
    totals: CallTotals


class AssertionFailed(CaseFailed):
    """For a target this is an error like any other. For a scoring function it is its answer."""

    def __init__(self, described: str, message: str) -> None:
        super().__init__(described)
        self.message = message


class _NeverRead(Exception):
    """The process had answered before, and exited without looking at this line."""


class Child:
    def __init__(self, program: Program) -> None:
        self.starting = False
        self._program = program
        self._process: Process | None = None
        self._key = ""
        self._timer: asyncio.TimerHandle

    async def ask(self, line: bytes) -> Answer:
        """Raises `CaseFailed`, `Interference` or `Halt`."""
        try:
            return await self._attempt(line)
        except _NeverRead:
            return await self._attempt(line)

    async def stop(self) -> None:
        if self._process:
            self._process.fail(Halt("stopped", "the app was stopped"))
            await self._process.stop()

    async def _attempt(self, line: bytes) -> Answer:
        old = self._process
        process = old if old and old.usable else await self._replace()
        meter = self._program.gateway.meters[self._key] = Meter(process.has_read, process.fail)
        try:
            raw, seconds = await self._exchange(process, line, meter, fresh=process is not old)
        except BaseException as error:
            process.kill()
            if isinstance(error, Exception):
                await self._settle(process, meter)
            raise
        finally:
            self._program.gateway.meters.pop(self._key, None)
        await self._settle(process, meter)
        return Answer(self._unwrap(raw), raw, seconds, meter.totals)

    async def _replace(self) -> Process:
        await self.stop()
        self._key = f"sk-fairdraw-{secrets.token_hex(16)}"
        program = self._program
        try:
            self._process = Process(program.workspace, program.command, program.gateway.env(self._key))
        except OSError as error:
            raise Interference(f"cannot start a process: {error}") from None
        return self._process

    async def _exchange(
        self, process: Process, line: bytes, meter: Meter, *, fresh: bool
    ) -> tuple[bytes, float]:
        reply = process.send(line)
        if fresh:
            await self._await_start(process, reply)
        began = time.monotonic()
        self._timer = reply.get_loop().call_later(self._program.timeout, self._watch, process, meter, began)
        try:
            raw = await reply
        finally:
            self._timer.cancel()
        if raw is None:
            raise self._exit(process, fresh=fresh)
        return raw, meter.elapsed(began)

    async def _await_start(self, process: Process, reply: asyncio.Future[Any]) -> None:
        """Imports do not count against the first draw's time: its clock starts when the line is read."""
        self.starting = True
        deadline = time.monotonic() + START_SECONDS
        try:
            while not reply.done() and not process.has_read():
                if time.monotonic() > deadline:
                    raise Halt("gone", self._said(f"the app read no input in {START_SECONDS} s", process))
                await asyncio.wait([reply], timeout=_POLL_SECONDS)
        finally:
            self.starting = False

    def _watch(self, process: Process, meter: Meter, began: float) -> None:
        limit = self._program.timeout
        left = limit - meter.elapsed(began)
        if left > 0:
            wait = max(left, _POLL_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(wait, self._watch, process, meter, began)
        else:
            process.time_out(
                CaseFailed(self._unanswered(f"the app did not answer within {limit:g} s", process))
            )

    async def _settle(self, process: Process, meter: Meter) -> None:
        """Whatever the app made of it, a draw that met interference in the gateway is no draw."""
        self._program.gateway.meters.pop(self._key, None)
        if meter.calls:
            await asyncio.wait(meter.calls)
        if meter.halt:
            process.kill()
            raise meter.halt
        if meter.disturbed:
            raise Interference("the app gave up on a model call that was held up by limits or retries")

    def _exit(self, process: Process, *, fresh: bool) -> Exception:
        code = process.exit_code.result()
        if process.unread and not fresh:
            return _NeverRead()
        if code == INTERFERENCE:
            return Interference(self._said(f"the app exited with code {code}", process))
        if process.unread:
            return Halt("gone", self._said(f"the app could not start (exit code {code})", process))
        return CaseFailed(self._unanswered(f"the app exited with code {code} and no reply", process))

    def _unanswered(self, problem: str, process: Process) -> str:
        hint = "" if self._program.is_function else f" (a reply is {_PROTOCOL})"
        return self._said(problem + hint, process)

    def _said(self, problem: str, process: Process) -> str:
        printed = self._tidy(process.printed())
        return f"{problem}:\n{printed}" if printed else problem

    def _tidy(self, message: str) -> str:
        return self._program.workspace.tidy(message.replace(self._key, "[key]"))

    def _unwrap(self, raw: bytes) -> Any:
        try:
            reply = load(raw)
        except MALFORMED:
            reply = None
        if isinstance(reply, dict):
            if reply.get("outage"):
                raise Interference(self._tidy(str(reply["outage"])))
            if reply.get("error"):
                described = self._tidy(str(reply["error"]))
                if reply.get("assertion"):
                    raise AssertionFailed(described, self._tidy(str(reply["assertion"])))
                raise CaseFailed(described)
            if "output" in reply:
                return reply["output"]
        raise CaseFailed(f"the app's reply must be {_PROTOCOL}", raw=raw)
