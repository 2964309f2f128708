"""Paths and globs inside a tree: always relative to its root, with forward slashes."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import takewhile

from runner.errors import BadInput

MAX_PATH_LENGTH = 1024
MAX_NAMED = 1000  # Paths or globs in one list.
MAX_WILDCARDS = 16
_WILDCARD = re.compile(r"[*?\[]")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


class OutsideTree(BadInput):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} leads outside the project's files. Use a relative path within them.")


def join(folder: str, path: str) -> str:
    """The normal form of `path` as seen from `folder`. The root itself is the empty text."""
    if len(path) > MAX_PATH_LENGTH or CONTROL_CHARACTER.search(path):
        raise BadInput(f"{path[:80]!r} is not a usable path: it is too long or holds control characters.")
    joined = posixpath.normpath(posixpath.join(folder, path))
    if joined == ".":
        return ""
    if not is_plain(joined):
        raise OutsideTree(path)
    return joined


def is_plain(path: str) -> bool:
    """Whether the path stays under the root, and out of git's own folder with its credentials."""
    return {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))


def is_hidden(path: str) -> bool:
    return path.startswith(".") or "/." in path


def fixed_part(pattern: str) -> str:
    """The leading folders of a glob, up to its first wildcard."""
    return "/".join(takewhile(lambda part: not _WILDCARD.search(part), pattern.split("/")))


def under(folder: str, paths: Iterable[str]) -> list[str]:
    prefix = f"{folder}/" if folder else ""
    return [path for path in paths if path.startswith(prefix) or path == folder]


def matching(pattern: str, paths: Iterable[str]) -> list[str]:
    """The paths that fit a glob, in which only `**` crosses folders."""
    if len(_WILDCARD.findall(pattern)) > MAX_WILDCARDS:
        raise BadInput(f"{pattern[:80]!r} has more than {MAX_WILDCARDS} wildcards.")
    parts = pattern.split("/")
    return [path for path in under(fixed_part(pattern), paths) if _fits(parts, path.split("/"))]


def reaches(pattern: str, folder: str) -> bool:
    """Whether the glob could fit a file under the folder, whatever that holds."""
    parts = pattern.split("/")
    folders = len(parts) if parts[-1] == "**" else len(parts) - 1
    return any(_fits(parts[:depth], folder.split("/")) for depth in range(1, folders + 1))


def _fits(parts: list[str], names: list[str]) -> bool:
    # Every way to match advances at once, so that no pattern can cause backtracking.
    reached = {0}
    for part in parts:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
        if not reached:
            return False
    return len(names) in reached
