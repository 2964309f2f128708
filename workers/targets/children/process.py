"""One process of an app, guarded or forked, and the lines that go in and out of it."""

import asyncio
import fcntl
import os
import secrets
import socket
import subprocess
import sys
import termios
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from workers.errors import CaseFailed
from workers.redaction import redact
from workers.targets.children.serve_function import INTERFERENCE
from workers.targets.children.workspace import Workspace
from workers.targets.outputs import MAX_REPLY_BYTES, TOO_LONG

_GUARD = str(Path(__file__).with_name("guard.py"))
_TAIL_BYTES = 16000  # twice what is shown, so that a secret at the edge is still whole
_CHUNK_BYTES = 65536
_EXIT_SECONDS = 10


class Process(ABC):
    """Works on raw pipes: asyncio's subprocess streams cannot tell whether a line was ever read."""

    def __init__(self, marker: str, key: str) -> None:
        self.marker = marker
        self.key = key  # to the gateway
        self._loop = asyncio.get_running_loop()
        self.exit_code: asyncio.Future[int] = self._loop.create_future()
        self.usable = True
        self.unread = False  # it exited without touching its last line
        self._reply: asyncio.Future[bytes | None] | None = None
        self._line_bytes = 0
        self._unsent = memoryview(b"")
        self._out = b""
        self._err = b""
        self._marker = f"{marker} ".encode()
        self._lifeline, far_end = socket.socketpair()
        self._input, self._stdin = os.pipe()
        self._stdout, stdout = os.pipe()
        self._stderr, stderr = os.pipe()
        try:
            self._launch(far_end.fileno(), self._input, stdout, stderr)
        except BaseException:
            self._close_pipes()
            raise
        finally:
            far_end.close()
            os.close(stdout)
            os.close(stderr)
        for pipe in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(pipe, False)
        self._loop.add_reader(self._stdout, self._read_out)
        self._loop.add_reader(self._stderr, self._read_err)
        self._loop.add_reader(self._lifeline.fileno(), self._exited)

    @abstractmethod
    def _launch(self, lifeline: int, stdin: int, stdout: int, stderr: int) -> None: ...

    @abstractmethod
    def _wait(self) -> int:
        """The exit code, once the lifeline has closed."""

    def send(self, line: bytes) -> "asyncio.Future[bytes | None]":
        """The reply to this line, or None if the process exits first."""
        self._reply = self._loop.create_future()
        self._out = self._err = b""
        self._line_bytes = len(line)
        self._unsent = memoryview(line)
        self._write()
        if self._unsent:
            self._loop.add_writer(self._stdin, self._write_rest)
        return self._reply

    def has_read(self) -> bool:
        """Whether it has begun to read the last line."""
        if self.exit_code.done():
            return not self.unread
        piped = int.from_bytes(fcntl.ioctl(self._input, termios.FIONREAD, bytes(4)), sys.byteorder)
        return piped + len(self._unsent) < self._line_bytes

    def fail(self, error: Exception) -> None:
        """End the wait for a reply."""
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)

    def time_out(self, error: Exception) -> None:
        """Like `fail`, unless the reply is there and a busy worker had not come round to it."""
        if not self.exit_code.done():
            self._read_out()
        self.fail(error)

    def printed(self) -> str:
        tails = (redact(tail[-_TAIL_BYTES:])[-_TAIL_BYTES // 2 :] for tail in (self._out, self._err))
        return b"".join(tails).decode(errors="replace").strip()

    def kill(self) -> None:
        self.usable = False
        if self._reply:
            self._reply.cancel()
        with suppress(OSError):
            self._lifeline.send(b"x")

    async def stop(self) -> None:
        self.kill()
        # Bounded, since a process stuck in the kernel cannot be killed.
        await asyncio.wait([self.exit_code], timeout=_EXIT_SECONDS)

    def _write(self) -> None:
        with suppress(BlockingIOError):
            self._unsent = self._unsent[os.write(self._stdin, self._unsent) :]

    def _write_rest(self) -> None:
        self._write()
        if not self._unsent:
            self._loop.remove_writer(self._stdin)

    def _read(self, pipe: int) -> bytes:
        try:
            chunk = os.read(pipe, _CHUNK_BYTES)
        except BlockingIOError:
            return b""
        if not chunk:
            self._loop.remove_reader(pipe)
        return chunk

    def _read_err(self) -> None:
        self._err = (self._err + self._read(self._stderr))[-_TAIL_BYTES:]

    def _read_out(self) -> None:
        out = self._out + self._read(self._stdout)
        start = out.find(self._marker)
        if start < 0:
            self._out = out[-_TAIL_BYTES:]
            return
        reply, newline, _ = out[start + len(self._marker) :].partition(b"\n")
        self._out = b""
        if len(reply) > MAX_REPLY_BYTES:
            self.fail(CaseFailed(TOO_LONG))
        elif not newline:
            self._out = out[start:]
        elif self._reply and not self._reply.done():
            self._reply.set_result(reply)

    def _exited(self) -> None:
        self.usable = False
        self._read_out()
        self._read_err()
        self.unread = not self.has_read()
        for pipe in (self._stdout, self._stderr, self._lifeline.fileno()):
            self._loop.remove_reader(pipe)
        self._loop.remove_writer(self._stdin)
        self.exit_code.set_result(self._wait())
        self._close_pipes()
        if self._reply and not self._reply.done():
            self._reply.set_result(None)

    def _close_pipes(self) -> None:
        self._lifeline.close()
        for pipe in (self._input, self._stdin, self._stdout, self._stderr):
            os.close(pipe)


class Guarded(Process):
    """With `control`, a socket, it is a Python function's process that may be asked for forks there."""

    def __init__(
        self, workspace: Workspace, command: list[str], env: dict[str, str], key: str = "", control: int = 0
    ) -> None:
        marker = f"fairdraw-{secrets.token_hex(8)}"
        self._workspace, self._command, self._passed = workspace, command, [control] if control else []
        self._env = workspace.env | env | {"FAIRDRAW_REPLY": marker}
        super().__init__(marker, key)

    def _launch(self, lifeline: int, stdin: int, stdout: int, stderr: int) -> None:
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", _GUARD, str(lifeline), *self._workspace.guarded(self._command)],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self._workspace.cwd,
            env=self._env,
            pass_fds=[lifeline, *self._passed],
            start_new_session=True,  # Ctrl-C is for the worker, and must not look like a crash
        )
        self.pid = self._guard.pid

    def _wait(self) -> int:
        return self._guard.wait()


class Fork(Process):
    """Its parent holds its lifeline, and its parent's sandbox and guard hold for it too."""

    def __init__(self, parent: Process, control: socket.socket, address: str) -> None:
        self.parent, self._control, self._address = parent, control, address
        super().__init__(parent.marker, f"{parent.key}-{address}")

    def _launch(self, lifeline: int, stdin: int, stdout: int, stderr: int) -> None:
        socket.send_fds(self._control, [self._address.encode()], [lifeline, stdin, stdout, stderr])

    def _wait(self) -> int:
        try:
            return self._lifeline.recv(1)[0]
        except (OSError, IndexError):  # the parent has died, through no fault of this draw
            return INTERFERENCE
