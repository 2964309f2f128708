"""A process of an app that answers one line at a time, and is replaced when it dies.

With one draw to a process, a crash, a hang or a model call always belongs to exactly one draw.
"""

import asyncio
import logging
import re
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any

from workers.errors import CaseFailed, Halt
from workers.providers.faults import Interference
from workers.providers.reply import MALFORMED, load
from workers.targets.children.process import Fork, Guarded, Process
from workers.targets.children.serve_function import FORK, INTERFERENCE
from workers.targets.children.workspace import Workspace
from workers.targets.concurrency import TimedOut
from workers.targets.gateway import Gateway, Meter, gateway_env
from workers.targets.outputs import CallTotals
from workers.targets.steps import Steps

log = logging.getLogger(__name__)

START_SECONDS = 300
_KEY = re.compile(r"sk-fairdraw-\w+(-127(\.\d+){3})?")
_NO_FORKS = "On import the code %s, so each process must repeat that part. Leave it to first use for speed."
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
    steps: Steps


class AssertionFailed(CaseFailed):
    """For a target this is an error like any other. For a scoring function it is its answer."""

    def __init__(self, described: str, message: str) -> None:
        super().__init__(described)
        self.message = message


class _NeverRead(Exception):
    """The process had answered before, and exited without looking at this line."""


class Child:
    def __init__(self, program: Program, start: Callable[[], Awaitable[Process]]) -> None:
        self.starting = False
        self.process: Process | None = None
        self._program, self._start = program, start
        self._timer: asyncio.TimerHandle

    async def ask(self, line: bytes) -> Answer:
        """Raises `CaseFailed`, `Interference` or `Halt`."""
        try:
            return await self._attempt(line)
        except _NeverRead:
            return await self._attempt(line)

    async def stop(self) -> None:
        if self.process:
            self.process.fail(Halt("stopped", "the app was stopped"))
            await self.process.stop()

    async def _attempt(self, line: bytes) -> Answer:
        old = self.process
        process = old if old and old.usable and not self._is_untraceable(old) else await self._replace()
        meter = self._program.gateway.meters[process.key] = Meter(process.has_read, process.fail)
        try:
            raw, seconds = await self._settled(process, line, meter, fresh=process is not old)
            return Answer(self._unwrap(raw), raw, seconds, meter.totals, meter.steps)
        except CaseFailed as failure:
            failure.steps = meter.steps.stored()
            raise

    async def _settled(
        self, process: Process, line: bytes, meter: Meter, *, fresh: bool
    ) -> tuple[bytes, float]:
        try:
            exchanged = await self._exchange(process, line, meter, fresh=fresh)
        except BaseException as error:
            process.kill()
            if isinstance(error, Exception):
                await self._settle(process, meter)
            raise
        finally:
            self._program.gateway.meters.pop(process.key, None)
        await self._settle(process, meter)
        return exchanged

    async def _replace(self) -> Process:
        self.starting = True
        try:
            await self.stop()
            self.process = await self._start()
        except OSError as error:
            raise Interference(f"cannot start a process: {error}") from None
        finally:
            self.starting = False
        return self.process

    def _is_untraceable(self, process: Process) -> bool:
        return self._program.gateway.untraced and isinstance(process, Fork)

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
                TimedOut(self._unanswered(f"the app did not answer within {limit:g} s", process))
            )

    async def _settle(self, process: Process, meter: Meter) -> None:
        """Whatever the app made of it, a draw that met interference in the gateway is no draw."""
        self._program.gateway.meters.pop(process.key, None)
        if meter.calls:
            await asyncio.wait(meter.calls)
        if meter.halt:
            process.kill()
            raise meter.halt
        if self._is_untraceable(process):
            raise Interference("a model call could not be traced to the output that it was made for")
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
        return self._program.workspace.clean(_KEY.sub("[key]", message))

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


class Starter:
    """Starts an app's processes: as forks of one that has imported it where that is safe, or else afresh."""

    def __init__(self, program: Program, *, fork: bool) -> None:
        self.guarded: list[Guarded] = []
        self._program, self.forks = program, fork
        self._parent = Child(program, self._start_parent)
        self._control: socket.socket | None = None
        self._turn = asyncio.Lock()
        self._address = IPv4Address("127.1.0.0")  # Linux gives loopback all of 127/8
        self._obstacle = ""  # until it is logged
        self.fork_at = 0  # if not at the end of the import, then at this count of loaded modules

    async def start(self) -> Process:
        async with self._turn:
            if self.forks and self._program.gateway.untraced:
                self.forks, self._obstacle = False, "makes a model client that bypasses Python's sockets"
            if self._obstacle:
                log.warning(_NO_FORKS, self._obstacle)
                self._obstacle = ""
            if not self.forks:
                return self._start_afresh()
            parent = self._parent.process
            if not (parent and parent.usable):
                (obstacle, safe), parent = (await self._parent.ask(FORK)).value, self._parent.process
                assert parent
                if obstacle:
                    self._obstacle = "" if self.fork_at else self._program.workspace.clean(str(obstacle))
                    self.forks, self.fork_at = bool(safe and not self.fork_at), safe
                    self._parent.process = None  # it serves draws from now on
                    return parent
            assert self._control
            self._address += 1
            self._program.gateway.shared_key = parent.key
            return Fork(parent, self._control, str(self._address))

    async def stop(self) -> None:
        await self._parent.stop()
        if self._control:
            self._control.close()

    async def _start_parent(self) -> Process:
        await self.stop()
        self._control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        with far_end:
            return self._start_afresh(far_end.fileno())

    def _start_afresh(self, control: int = 0) -> Process:
        program, key = self._program, f"sk-fairdraw-{secrets.token_hex(16)}"
        env = gateway_env(program.gateway.url, key)
        if control:
            env |= {"FAIRDRAW_FORKS": str(control), "FAIRDRAW_FORK_AT": str(self.fork_at)}
        process = Guarded(program.workspace, program.command, env, key, control)
        self.guarded = [*(each for each in self.guarded if each.usable), process]
        return process
