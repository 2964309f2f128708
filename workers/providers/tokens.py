"""A provider's short-lived token, which a command prints and which is renewed while jobs run."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

from workers import redaction
from workers.errors import Halt
from workers.providers.faults import Interference
from workers.providers.settings import ProviderSettings

_RENEW_SECONDS = 180  # the clouds' own tools hand out a cached token until it has about four minutes left
_COMMAND_SECONDS = 60
_PATIENCE_SECONDS = 45
_ERROR_CHARS = 600

log = logging.getLogger(__name__)


class AccessToken:
    def __init__(self, name: str, provider: ProviderSettings) -> None:
        self.value = ""
        self._name = name
        # A library runs in a process too, where a hang can be ended and its imports cost the worker nothing.
        script = str(Path(__file__).with_name("cloud_token.py"))
        library = [sys.executable, "-P", script, provider.token_from or "", provider.base_url or ""]
        self._command = provider.token_command or library
        self._source = "token_command" if provider.token_command else "token_from"
        self._due = 0.0
        self._usable = False
        self._failing_since: float | None = None
        self._renewal: asyncio.Task[None] | None = None

    async def keep_fresh(self) -> None:
        """Calls that find the token due share one renewal. Raises `Interference` or `Halt`."""
        if time.monotonic() >= self._due:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)

    def refused(self, value: str) -> None:
        if value == self.value:  # and not one that has been replaced meanwhile
            self._due, self._usable = 0.0, False

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.gather(self._renewal, return_exceptions=True)

    async def _renew(self) -> None:
        try:
            self.value = await _printed_by(self._command)
            self._usable, self._failing_since = True, None
        except ValueError as error:
            message = f"provider {self._name} got no token from its `{self._source}`: {error}"
            if not self._usable:
                self._failing_since = self._failing_since or time.monotonic()
                # A source that has worked before may only be having a bad moment.
                if self.value and time.monotonic() - self._failing_since < _PATIENCE_SECONDS:
                    raise Interference(message) from None
                raise Halt("account", message) from None
            log.warning("%s; going on with the last one", message)
        redaction.register_token(self.value)
        self._due = time.monotonic() + _RENEW_SECONDS


async def _printed_by(command: list[str]) -> str:
    """Raises `ValueError`, which never quotes what the command printed as its answer."""
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    except OSError as error:
        raise ValueError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        printed, errors = await asyncio.wait_for(process.communicate(), _COMMAND_SECONDS)
    except (TimeoutError, asyncio.CancelledError) as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if isinstance(error, TimeoutError):
            raise ValueError(f"it did not finish within {_COMMAND_SECONDS:g} s") from None
        raise
    if process.returncode:
        said = redaction.without_secrets(" ".join(errors.decode(errors="replace").split()))
        raise ValueError(said[-_ERROR_CHARS:] or f"it exited with code {process.returncode}")
    token = printed.decode("utf-8-sig", errors="replace").strip()
    if not (token.isascii() and token.isprintable()) or len(token.split()) != 1 or token[0] in '{"':
        raise ValueError("it must print the token alone, on one line and without quotes")
    return token
