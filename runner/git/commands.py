"""Running the git program, within limits of time and output."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from runner.errors import BadInput, Unavailable

TIME_LIMIT = 600
MAX_OUTPUT_BYTES = 64 << 20

# A git hook exports these, and they would point every command at the hook's repository.
_LOCATION = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_FIXED = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}


class GitFailed(Unavailable):
    def __init__(self, command: str, code: int, complaint: str) -> None:
        self.code = code
        self.complaint = complaint or f"it ended with status {code}"
        super().__init__(f"git {command} failed: {self.complaint}")


class Git:
    """Commands on one repository."""

    def __init__(self, folder: Path, *, bare: bool = False, settings: Mapping[str, str] = {}) -> None:
        self._where = [f"--git-dir={folder}"] if bare else ["-C", str(folder)]
        self._settings = settings

    def text(self, *args: str, stdin: str = "") -> str:
        with self._output(args, stdin) as output:
            data = output.read(MAX_OUTPUT_BYTES + 1)
            if len(data) > MAX_OUTPUT_BYTES:
                raise BadInput(f"The repository is too large: git {args[0]} printed over 64 MB.")
        return data.decode(errors="surrogateescape").removesuffix("\n")

    def records(self, *args: str) -> list[str]:
        """The output of a command that was given `-z`."""
        return self.text(*args).split("\0")[:-1]

    def answer(self, *args: str) -> str | None:
        """None where the command says "no" by exiting with 1."""
        try:
            return self.text(*args)
        except GitFailed as failure:
            if failure.code == 1:
                return None
            raise

    def objects(self, names: Iterable[str]) -> Iterator[bytes | None]:
        """Each object's content, or None for a missing one, from a single process."""
        if not (request := "".join(f"{name}\n" for name in names)):
            return
        with self._output(("cat-file", "--batch"), request) as output:
            for header in output:
                size = header.split()[-1]
                if size.isdigit():
                    yield output.read(int(size))
                    output.readline()
                else:
                    yield None

    @contextmanager
    def _output(self, args: tuple[str, ...], stdin: str) -> Iterator[IO[bytes]]:
        # Files for the two other streams, so that no pipe can fill up while this one is read.
        with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as complaints:
            request.write(stdin.encode(errors="surrogateescape"))
            request.seek(0)
            with self._start(args, request, complaints) as process:
                assert process.stdout is not None
                deadline = threading.Timer(TIME_LIMIT, _kill, [process])
                deadline.daemon = True
                deadline.start()
                try:
                    yield process.stdout
                    process.wait()
                finally:
                    deadline.cancel()
                    _kill(process)
            if process.returncode:
                complaints.seek(0)
                complaint = " ".join(complaints.read(4000).decode(errors="replace").split())
                raise GitFailed(args[0], process.returncode, complaint)

    def _start(self, args: tuple[str, ...], stdin: IO[bytes], stderr: IO[bytes]) -> subprocess.Popen[bytes]:
        env = {name: value for name, value in os.environ.items() if name not in _LOCATION} | _FIXED
        # Settings travel in the environment, so a password in an address is not written to disk.
        options = []
        for number, (name, value) in enumerate(self._settings.items()):
            env[f"FAIRDRAW_GIT_{number}"] = value
            options.append(f"--config-env={name}=FAIRDRAW_GIT_{number}")
        try:
            return subprocess.Popen(
                ["git", *self._where, *options, *args],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=env,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise Unavailable("git is not installed, or not on the PATH.") from None


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
