"""Where and as whom a child runs: its files, environment, user and sandbox."""

import os
import pwd
import re
import shlex
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from workers import redaction
from workers.errors import Halt
from workers.targets import confine
from workers.targets.base import SourceFile
from workers.targets.settings import CERTIFICATES, Access

_SCRIPTS = Path(__file__).parent
_IGNORES_PYTHONPATH = re.compile(r"\bpython[\d.]*( -[a-zA-Z]+)*? -[a-zA-Z]*[IE]")
_HARMLESS = ("PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", *CERTIFICATES)


class Workspace:
    """A folder that holds a checkout, and a home and a temporary folder for the code."""

    def __init__(self, root: Path, folder: str, access: Access, *, kept: bool = False) -> None:
        self.root = root
        self.checkout = root / "checkout"
        self.cwd = _inside(self.checkout, folder)
        self.installed = root  # where the dependencies are
        self._kept = kept  # also if the worker dies
        self.user = _user(access.run_as)
        for name in access.pass_env:
            redaction.register_variable(name, os.environ.get(name, ""))
        self.env = _environment(root, access)
        self._own_machine = access.own_machine
        if access.own_machine and (venv := _users_venv()):
            self.activate(venv)
        self._wrapper = _wrapper(access.sandbox)
        self._readable = self._landlock(access) if access.uses_landlock else []

    def _landlock(self, access: Access) -> list[str]:
        if confine.version() < confine.LEAST_VERSION:
            raise Halt(
                "account",
                "no code was run, because this worker cannot isolate it: that needs Linux 6.2 or later, with "
                "Landlock enabled. In the service settings, give the repository another `sandbox`, or "
                '`sandbox = "none"` if you trust all who can open a pull request',
            )
        python, *prefixes = self.ask_python("sys.executable, sys.prefix, sys.base_prefix")
        if python != self.python():  # a version manager's shim, which would not work in the sandbox
            self.env["PATH"] = f"{Path(python).parent}{os.pathsep}{self.env['PATH']}"
        return access.readable(*prefixes)

    def guarded(self, command: list[str]) -> list[str]:
        """The arguments with which the guard runs this command here."""
        root, installed = str(self.root), str(self.installed)
        wrapper = [word.replace("{workspace}", root).replace("{setup}", installed) for word in self._wrapper]
        landlock = ["\n".join([*self._readable, installed]), root] if self._readable else ["", ""]
        user = ":".join(map(str, self.user or ()))
        return [user, "" if self._kept else root, *landlock, *wrapper, *command]

    def fill(self, files: Iterable[SourceFile]) -> None:
        for folder in (self.cwd, self.root / "home", self.root / "tmp"):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            _write(files, self.checkout)
        except OSError as error:
            raise Halt("outage", self.clean(f"cannot write the checkout: {error}")) from None

    def activate(self, venv: Path) -> None:
        self.env["VIRTUAL_ENV"] = str(venv)
        self.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{self.env['PATH']}"

    def python(self) -> str:
        return shutil.which("python3", path=self.env["PATH"]) or sys.executable

    def command(self, entry: str | list[str]) -> list[str]:
        """What runs this function or command so that it imports the commit's own modules."""
        # The scripts are copied, because another user or a sandbox may be unable to read fairdraw's files.
        hook = self.root / "python"
        hook.mkdir()
        trees = [str(self.installed / "checkout"), *([str(_working_tree())] if self._own_machine else ())]
        call = f"install({str(self.checkout)!r}, {trees!r})\n"
        (hook / "sitecustomize.py").write_text((_SCRIPTS / "imports.py").read_text() + call, "utf-8")
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(hook), self.env.get("PYTHONPATH")]))
        if isinstance(entry, str):
            shutil.copy(_SCRIPTS / "forks.py", self.root / "fairdraw_forks.py")
            script = shutil.copy(_SCRIPTS / "serve_function.py", self.root)
            return [self.python(), str(script), entry, str(self.checkout)]
        if self._own_machine and self.installed == self.root:
            if _IGNORES_PYTHONPATH.search(" ".join(entry)):
                problem = "with -I or -E, Python could import the working tree in place of the commit"
                raise Halt("gone", f"{problem}. Remove that option from `command`, or add a `setup`")
            self._keep_on_pythonpath(hook)
        return entry

    def _keep_on_pythonpath(self, folder: Path) -> None:
        """Commands often set their own, as in `PYTHONPATH=src python bot.py`."""
        for name in ("python", "python3"):
            if real := shutil.which(name, path=self.env["PATH"]):
                variable = f"PYTHONPATH={shlex.quote(str(folder))}${{PYTHONPATH:+:$PYTHONPATH}}"
                (folder / name).write_text(f'#!/bin/sh\n{variable} exec {shlex.quote(real)} "$@"\n')
                (folder / name).chmod(0o755)
        self.env["PATH"] = f"{folder}{os.pathsep}{self.env['PATH']}"

    def ask_python(self, values: str) -> list[str]:
        """Never after `setup`, whose Python is the commit's code: this runs outside the sandbox."""
        command = [self.python(), "-c", f"import sys; print({values}, sep='\\n')"]
        ran = subprocess.run(command, cwd="/", env=self.env, capture_output=True, text=True, check=False)
        if ran.returncode:
            raise Halt("account", f"{command[0]} does not start on the worker: {ran.stderr}")
        return ran.stdout.splitlines()

    def hand_over(self) -> None:
        """Let the `run_as` user write here."""
        if self.user:
            # Folders last, so that the user cannot swap one for a link while we are inside it.
            for path in reversed(list(_tree(self.root))):
                os.chown(path, *self.user, follow_symlinks=False)

    def take_back(self) -> None:
        """Leave the `run_as` user able to read here, but not to write."""
        if self.user:
            for path in _tree(self.root):
                os.chown(path, os.geteuid(), self.user[1], follow_symlinks=False)
                mode = path.lstat().st_mode
                if not stat.S_ISLNK(mode):
                    path.chmod(mode & 0o700 | (mode & 0o500) >> 3)

    def clean(self, message: str) -> str:
        """A message from the code, with paths as the repository has them, and its middle left out if long."""
        # Secrets go first, since a part of one would not be recognised.
        text = redaction.redact(message.replace(f"{self.checkout}/", ""))
        return text if len(text) <= 8000 else f"{text[:1000]}\n...\n{text[-7000:]}"


def _users_venv() -> Path | None:
    """The active virtualenv or the project's. fairdraw's own counts last, as it may be active by chance."""
    active = os.environ.get("VIRTUAL_ENV")
    nearby = [folder / name for folder in _upwards() for name in (".venv", "venv")]
    candidates = [Path(active), *nearby] if active else nearby
    found = [venv for venv in candidates if (venv / "pyvenv.cfg").is_file()]
    return min(found, key=lambda venv: venv.samefile(sys.prefix), default=None)


def _working_tree() -> Path:
    return next((folder for folder in _upwards() if (folder / ".git").exists()), Path.cwd())


def _upwards() -> list[Path]:
    return [Path.cwd(), *Path.cwd().parents]


def _environment(root: Path, access: Access) -> dict[str, str]:
    env = {"PATH": os.defpath, "HOME": str(root / "home"), "TMPDIR": str(root / "tmp")}
    names = [*_HARMLESS, *access.pass_env, *(("HOME", "USER") if access.own_machine else ())]
    env |= {name: os.environ[name] for name in names if name in os.environ}
    if "LD_LIBRARY_PATH" in env:
        # An empty entry means the checkout, whose libraries would load before the sandbox has closed.
        env["LD_LIBRARY_PATH"] = ":".join(filter(os.path.isabs, re.split("[:;]", env["LD_LIBRARY_PATH"])))
    return env | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


def _user(name: str | None) -> tuple[int, int] | None:
    if name is None:
        return None
    if os.geteuid():
        raise Halt("account", "`run_as` needs a worker that runs as root; use `sandbox` otherwise")
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        raise Halt("account", f"`run_as` names the user {name!r}, who does not exist here") from None
    return entry.pw_uid, entry.pw_gid


def _wrapper(command: str | list[str]) -> list[str]:
    """With its program found on the worker's PATH: the child's starts with what `setup` installed."""
    if isinstance(command, str) or not command:
        return []
    program = shutil.which(command[0])
    if program is None:
        raise Halt("account", f"the `sandbox` program {command[0]} is not installed on the worker")
    return [str(Path(program).absolute()), *command[1:]]


def _tree(root: Path) -> Iterator[Path]:
    yield root
    for folder, folders, files in os.walk(root):
        yield from (Path(folder, name) for name in folders + files)


def _inside(checkout: Path, path: str) -> Path:
    if path.startswith("/") or "\0" in path or {"..", ".git"} & set(path.lower().split("/")):
        raise Halt("gone", f"the source path {path!r} is not allowed in a checkout")
    return checkout / path


def _write(files: Iterable[SourceFile], checkout: Path) -> None:
    links: dict[Path, str] = {}
    for name, git_mode, content in files:
        path = _inside(checkout, name)
        mode = int(git_mode, 8) if isinstance(git_mode, str) else git_mode
        path.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(mode):
            links[path] = os.fsdecode(content)
        elif stat.S_ISREG(mode):
            path.write_bytes(content)
            path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
    # Links come after every file and folder, so that nothing is written through one.
    for path, destination in links.items():
        path.symlink_to(destination)
    # Whether one leads out may depend on another, so all are judged before any is removed.
    for path in [path for path in links if not Path(os.path.realpath(path)).is_relative_to(checkout)]:
        path.unlink()
