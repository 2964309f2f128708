"""Forks a process that has imported an app, so that the import is paid once and its memory is shared.

A fork must behave like a process that did the import itself. Where it might not, forks are made at an
earlier `import` statement, and each runs the rest of the import for itself.
It is copied beside serve_function.py and runs on the repository's Python, 3.8 or later, on Linux.
"""

from __future__ import annotations

import _thread
import array
import builtins
import fcntl
import gc
import os
import random
import select
import signal
import socket
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_HARMLESS_FILES = ("/dev/null", "/dev/random", "/dev/urandom")
_MODULES_APART = 20  # between the places where the import is looked at
_REAP_SECONDS = 0.02
_STDLIB = str(Path(os.__file__).parent)


class _WatchedBuiltin:
    """Stands in for a built-in function. Unlike a closure, it does not become a method inside a class."""

    def __init__(self, function: Callable[..., Any], note: Callable[[Any], None]) -> None:
        self._function, self._note = function, note

    def __call__(self, *arguments: Any) -> Any:
        self._note(sys._getframe(1))
        return self._function(*arguments)


class Parent:
    """Made before the import, to see what the import does."""

    def __init__(self, control: int, checkout: str) -> None:
        with socket.socket(fileno=control) as inherited:
            self._control = inherited.dup()  # with a number that is low enough for `select`
        self._checkout = checkout
        self._key, self._folder = os.environ["OPENAI_API_KEY"], Path(os.environ["TMPDIR"])
        host, port = os.environ["OPENAI_BASE_URL"].split("/")[2].split(":")
        self._gateway = (host, int(port))
        self._files, self._mapped, self._temporary = (
            _open_files(),
            _shared_memory(),
            {*self._folder.iterdir()},
        )
        self._importing, self._made_unique = True, ""
        self._modules = len(sys.modules)
        self.safe_modules = 0  # how many were loaded at the last place where forks could have been made
        self._unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
        for module, name in ((os, "urandom"), (os, "getpid"), (random, "_urandom")):
            setattr(module, name, _WatchedBuiltin(getattr(module, name), self._note_unique))
        seed = random.Random.seed

        def note_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if self._importing:
                (self._unseeded.add if a is None else self._unseeded.discard)(generator)
            seed(generator, a, version)

        random.Random.seed = note_seed  # type: ignore[assignment,method-assign]
        self._default: random.Random = random._inst
        random.seed = self._default.seed
        random.seed()
        self._state = random.getstate()

    def _note_unique(self, caller: Any) -> None:
        """The app's own code may be making what no two processes can share, such as a session's id."""
        if self._importing and not self._made_unique:
            while caller and _is_plumbing(caller.f_code.co_filename):
                caller = caller.f_back
            if caller and caller.f_code.co_filename.startswith(self._checkout):
                self._made_unique = f"{caller.f_code.co_filename}, line {caller.f_lineno}"

    @contextmanager
    def importing(self, modules: int, fork: Callable[[], None]) -> Iterator[None]:
        """Calls `fork` after the app's own `import` statement that loads that many, if it is safe there."""
        original, forked = builtins.__import__, False

        def watched(*arguments: Any, **options: Any) -> Any:
            nonlocal forked
            try:
                module = original(*arguments, **options)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # not the app's
                raise
            if self._importing and not forked and self._is_place(sys._getframe(1)):
                if not self._left_behind():
                    self.safe_modules = self._modules
                if 0 < modules <= self._modules and not self.obstacle():
                    forked = True
                    fork()
            return module

        builtins.__import__ = watched
        try:
            yield
        finally:
            self._importing = False
            if builtins.__import__ is watched:  # the app may have put its own around it
                builtins.__import__ = original

    def _is_place(self, caller: Any) -> bool:
        if len(sys.modules) < self._modules + _MODULES_APART:
            return False
        if own := bool(caller.f_code.co_filename.startswith(self._checkout)):
            self._modules = len(sys.modules)
        return own

    def obstacle(self) -> str | None:
        """What the import has done that forks could not share."""
        if found := self._left_behind():
            return found
        # Threads are counted after a fork, because some libraries, such as numpy's, end theirs for one.
        os.waitpid(_fork() or os._exit(0), 0)
        return "starts a thread" if len(list(Path("/proc/self/task").iterdir())) > 1 else None

    def _left_behind(self) -> str | None:
        if self._made_unique:
            return f"makes a random value or reads its process id ({self._made_unique})"
        if self._default in self._unseeded and random.getstate() != self._state:
            return "makes a random value"
        if opened := _open_files() - self._files:
            return f"opens {'a connection' if min(opened).startswith('socket:') else min(opened)}"
        if {*self._folder.iterdir()} - self._temporary:
            return "makes a temporary file"
        if _shared_memory() > self._mapped:
            return "maps shared memory"
        if "torch" in sys.modules:
            return "loads PyTorch"
        if signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL or _has_children():
            return "starts a process"
        return "starts a thread" if _thread._count() else None

    def serve(self, requests: int, replies: int) -> None:
        """Fork whenever the worker asks. Returns only in a fork, with its own pipes in these places."""
        gc.freeze()  # a collection would write to every object, and so copy its page
        lifelines: dict[int, int] = {}  # by process id
        state = random.getstate()
        while True:
            ready = select.select([self._control.fileno(), *lifelines.values()], [], [], _REAP_SECONDS)[0]
            _reap(lifelines, ready)
            if self._control.fileno() not in ready:
                continue
            address, attached, _, _ = self._control.recvmsg(64, socket.CMSG_SPACE(16))
            if not address:
                os._exit(0)
            lifeline, stdin, stdout, stderr = array.array("i", attached[0][2])
            if pid := _fork():
                lifelines[pid] = lifeline
                for pipe in (stdin, stdout, stderr):
                    os.close(pipe)
                continue
            os.setsid()
            for pipe, place in ((stdin, requests), (stdout, replies), (stderr, 1), (stderr, 2)):
                os.dup2(pipe, place, inheritable=place <= 2)
            for pipe in (self._control.detach(), lifeline, stdin, stdout, stderr, *lifelines.values()):
                os.close(pipe)
            random.setstate(state)  # a fork reseeds it, even if the app chose the seed
            self._reseed()
            return self._call_from(address.decode())

    def _reseed(self) -> None:
        """Otherwise every fork would draw the same numbers."""
        for generator in self._unseeded:
            generator.seed()
        legacy = sys.modules.get("numpy.random.mtrand")
        if legacy and getattr(legacy._rand._bit_generator, "_seed_seq", None):  # `seed` removes it
            legacy.seed()

    def _call_from(self, address: str) -> None:
        """A client made at import holds the parent's key, so the gateway knows a fork by its address."""
        for name in [name for name, value in os.environ.items() if value == self._key]:
            os.environ[name] = f"{self._key}-{address}"
        connect = socket.socket.connect

        def connect_from(link: socket.socket, to: Any) -> None:
            if to == self._gateway:
                with suppress(OSError):
                    link.bind((address, 0))
            connect(link, to)

        socket.socket.connect = connect_from  # type: ignore[assignment,method-assign]


def _is_plumbing(path: str) -> bool:
    """Of the standard library, but for logging, which reads the process id for every line."""
    inside = path.startswith(("<frozen os", _STDLIB)) and "-packages/" not in path
    return inside and "/logging/" not in path


def _open_files() -> set[str]:
    """Those that forks would disturb each other in, by sharing a position, a lock or a conversation."""
    found = set()
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):  # the listing's own
            name = os.readlink(link)  # noqa: PTH115
            if name not in _HARMLESS_FILES and not fcntl.fcntl(int(link.name), fcntl.F_GETFL) & os.O_APPEND:
                found.add(name)
    return found


def _shared_memory() -> int:
    return Path("/proc/self/maps").read_bytes().count(b" rw-s ")


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python 3.12 warns of the threads that the trial fork looks for
        return os.fork()


def _reap(lifelines: dict[int, int], ready: list[int]) -> None:
    """Kill the forks that the worker lets go of, and tell it the exit code of each that has ended."""
    for pid in [pid for pid, lifeline in lifelines.items() if lifeline in ready]:
        os.kill(pid, signal.SIGKILL)
    while lifelines and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        pid, status = ended
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        with suppress(OSError):
            os.write(lifelines[pid], bytes([code]))
        os.close(lifelines.pop(pid))
