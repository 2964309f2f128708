"""A commit's dependencies: installed by its `setup` command or, without one, checked.

The command runs once for each content of the lock files.
It sees those and nothing else. So the cache key covers all that it can read, and no
commit's code can be installed where the next commit would import it.
"""

import asyncio
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import time
import tomllib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import orjson
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from workers import redaction
from workers.errors import Halt
from workers.targets.base import CodeContext, SourceFile
from workers.targets.children.process import Guarded
from workers.targets.children.serve_function import INTERFERENCE
from workers.targets.children.workspace import Workspace

SETUP_SECONDS = 1800
_LISTS = ("requirements*.txt", "requirements/*.txt", "constraints*.txt")
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml")
LOCK_FILES = (
    *(*_LISTS, *_LOCKS, "pyproject.toml"),
    *("*.lock", "Pipfile", ".python-version", "Gemfile", "Cargo.toml", "go.mod", "go.sum"),
    *("package.json", "package-lock.json", "pnpm-lock.yaml", "pnpm-workspace.yaml", ".npmrc"),
)
_UNUSED_SECONDS = 30 * 86400
_NO_NETWORK = re.compile(
    r"could not resolve|name resolution|dns error|connection (refused|reset|timed out)|network is unreachable"
    r"|read timed out|EAI_AGAIN|ENOTFOUND|ECONNRESET|ETIMEDOUT",
    re.IGNORECASE,
)
_INSTALLER_VARIABLE = re.compile(r"(PIP|UV|NPM_CONFIG)_.*|(HTTPS?|NO|GO)_?PROXY", re.IGNORECASE)


async def install(setup: str, lock_files: Iterable[str], app: Workspace, context: CodeContext) -> None:
    """Make what `setup` creates appear in the app's checkout, and activate its virtualenv."""
    patterns = [*LOCK_FILES, *lock_files]
    locks, key = await asyncio.to_thread(_inputs, setup, patterns, app, context)
    cache = context.data_dir.resolve() / "setups" / hashlib.sha256(context.repo.encode()).hexdigest()[:16]
    cache.mkdir(parents=True, exist_ok=True)
    built = await asyncio.to_thread(Workspace, cache / key, context.folder, context.access, kept=True)
    done = built.root.with_suffix(".done")
    async with _locked(built.root.with_suffix(".lock")):
        if not (done.exists() and built.root.exists()):
            done.unlink(missing_ok=True)
            await asyncio.to_thread(_prepare, built, locks)
            await _run(setup, app.python(), built, context)
            await asyncio.to_thread(built.take_back)
        done.touch()
    await asyncio.to_thread(_link, built.checkout, app.checkout)
    await asyncio.to_thread(_prune, cache)
    app.installed = built.root
    app.activate(built.cwd / ".venv")


def _inputs(
    setup: str, patterns: list[str], app: Workspace, context: CodeContext
) -> tuple[list[tuple[str, int, bytes]], str]:
    locks = [
        (str(path.relative_to(app.checkout)), path.stat().st_mode, path.read_bytes())
        for path in sorted(app.checkout.rglob("*"))
        if any(map(PurePosixPath(path.relative_to(app.checkout)).match, patterns)) and path.is_file()
    ]
    inputs = (
        setup,
        context.folder,
        os.path.realpath(app.python()),
        app.user,
        context.access.environment(),
        locks,
    )
    return locks, hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    with path.open("w") as lock:  # truncating it also records when it was last used
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.1)
        yield


def _prepare(built: Workspace, locks: list[tuple[str, int, bytes]]) -> None:
    shutil.rmtree(built.root, ignore_errors=True)  # what a failed or killed attempt left
    built.fill(locks)
    built.hand_over()


async def _run(setup: str, python: str, built: Workspace, context: CodeContext) -> None:
    # Putting pip into a virtualenv takes seconds, so a setup that does not name it goes without.
    options = "" if re.search(r"\bpip", setup) else "--without-pip"
    script = f"exec </dev/null; {shlex.quote(python)} -m venv {options} .venv\n{setup}"
    built.activate(built.cwd / ".venv")
    env = {"PIP_PYTHON": str(built.cwd / ".venv/bin/python")}
    for name in filter(_INSTALLER_VARIABLE.fullmatch, os.environ if context.access.own_machine else ()):
        env[name] = os.environ[name]
        redaction.register_variable(name, env[name])
    process = Guarded(built, ["sh", "-ec", script], env)
    try:
        in_time, _ = await asyncio.wait([process.exit_code], timeout=SETUP_SECONDS)
    finally:
        await process.stop()
    if not in_time:
        raise Halt("outage", built.clean(f"`setup` took over {SETUP_SECONDS} s:\n{process.printed()}"))
    if code := process.exit_code.result():
        problem = f"`setup` exited with code {code} (it sees only the lock files and `lock_files`)"
        passing = code == INTERFERENCE or _NO_NETWORK.search(process.printed())
        raise Halt("outage" if passing else "gone", built.clean(f"{problem}:\n{process.printed()}"))


def _link(built: Path, checkout: Path) -> None:
    for made in built.iterdir():
        path = checkout / made.name
        if not os.path.lexists(path):
            path.symlink_to(made)
        elif all(each.is_dir() and not each.is_symlink() for each in (made, path)):
            _link(made, path)


def _prune(cache: Path) -> None:
    for lock in cache.glob("*.lock"):
        if lock.stat().st_mtime < time.time() - _UNUSED_SECONDS:
            shutil.rmtree(lock.with_suffix(""), ignore_errors=True)


class _Wanted(NamedTuple):
    choices: tuple[str, ...]  # a lock file has one version for each kind of system
    needed: bool  # otherwise it may be absent, as a tool or another system's package is


def check_installed(own: Iterable[SourceFile], other: Iterable[SourceFile], workspace: Workspace) -> None:
    """Without `setup`, raise `Halt` unless each Python package that only `own` asks for is installed."""
    changed = _declared(own)
    for wanted in _declared(other) if changed else ():
        changed.pop(wanted, None)
    if not changed:
        return
    release, *paths = workspace.ask_python("sys.version.split()[0], *sys.path")
    python = {"python_full_version": release, "python_version": release.rpartition(".")[0]}
    found = reversed(list(distributions(path=list(filter(None, paths)))))
    installed: dict[str, str] = {canonicalize_name(each.name or ""): each.version for each in found}
    for wanted, path in changed.items():
        if not any(_is_met(choice, wanted.needed, installed, python) for choice in wanted.choices):
            raise Halt(
                "gone",
                f"{path} asks for {wanted.choices[0]}, unlike the other commit, and {workspace.python()} is "
                "not known to have it. Give the target a `setup`, such as `pip install -r requirements.txt`, "
                "so that each commit runs on its own dependencies",
            )


def _is_met(line: str, needed: bool, installed: dict[str, str], python: dict[str, str]) -> bool:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:  # a bare address or archive
        return False
    if requirement.marker and not requirement.marker.evaluate(python):
        return True
    version = installed.get(canonicalize_name(requirement.name))
    if version is None:
        return not needed
    return not requirement.url and requirement.specifier.contains(version, prereleases=True)


def _declared(files: Iterable[SourceFile]) -> dict[_Wanted, str]:
    declared: dict[_Wanted, str] = {}
    for path, _, content in files:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # such as a template of one
            declared |= dict.fromkeys(_wanted(PurePosixPath(path), content), path)
    return declared


def _wanted(path: PurePosixPath, content: bytes) -> Iterator[_Wanted]:
    if any(map(path.match, _LISTS)):
        needed = not re.search("constraint|dev|test|doc|lint", "/".join(path.parts[-2:]))
        for line in re.sub(r"\\\r?\n", " ", content.decode("utf-8-sig", "replace")).splitlines():
            line = re.sub(r"(^|\s)(#|--).*|^-e\s+", "", line).strip()
            if line and not line.startswith(("-", ".")):  # options, and the repository's own folders
                yield _Wanted((line,), needed)
    elif path.name == "pyproject.toml":
        project = tomllib.loads(content.decode("utf-8-sig"))["project"]
        yield from (_Wanted((line,), True) for line in project.get("dependencies", ()))
        for extra in project.get("optional-dependencies", {}).values():
            yield from (_Wanted((line,), False) for line in extra)
    elif path.name == "Pipfile.lock":
        for name, package in orjson.loads(content)["default"].items():
            yield _Wanted((name + package.get("version", ""),), False)
    elif any(map(path.match, _LOCKS)):
        lock, choices = tomllib.loads(content.decode("utf-8-sig")), defaultdict(list)
        for package in lock.get("package") or lock["packages"]:
            name, source = package["name"], package.get("source", {})
            if commit := source.get("git") or source.get("resolved_reference"):
                choices[name].append(f"{name} @ {commit}")
            elif "version" in package and not source.keys() & {"editable", "virtual"}:
                choices[name].append(f"{name}=={package['version']}")
        yield from (_Wanted(tuple(versions), False) for versions in choices.values())
