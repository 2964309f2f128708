"""The files that decide what code does, as a snapshot named by their content."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from runner.errors import BadInput
from runner.git import paths
from runner.git.trees import LINK, SUBMODULE, Entry, Tree, WorkingTree

MAX_SOURCE_BYTES = 256 << 20
MAX_SOURCE_FILES = 200_000

_PROGRAM = re.compile(
    r"""\.(py|pyi|[cm]?[jt]sx?|sh|bash|rb|go|rs|java|kt|scala|cs|php|pl|lua|r|jl|exs?|swift|c|cc|cpp|h|hpp
          |sql|j2|jinja2?|prompt|prompty|toml|ya?ml|ini|cfg|lock|mod|sum)$
      | (^|/)(requirements[^/]*\.txt|package(-lock)?\.json|tsconfig\.json|Makefile|Gemfile)$
      | (^|/)prompts?/""",
    re.VERBOSE | re.IGNORECASE,
)
_REPORT = re.compile(
    r"""\.(log|out|err)$
      | (^|[/_.-])(results?|reports?|summary|junit|out|outputs?|export|comment|run|job)
        ([/_.\d-].*)?\.(jsonl?|xml|html|md|csv|txt)$""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`entries` are plain files. A symbolic link appears as a copy of what it leads to."""

    id: str
    entries: list[Entry]


def snapshot(tree: Tree, globs: Sequence[str] | None, *, folder: str, exclude: Collection[str]) -> Snapshot:
    """The files that `globs` name from `folder`, or without globs, all but `exclude`."""
    if globs is None:
        chosen = {path for path in tree.files if path not in exclude and _counts_by_default(tree, path)}
    elif len(globs) > paths.MAX_NAMED:
        raise BadInput(f"sources: more than the limit of {paths.MAX_NAMED:,} globs.")
    else:
        chosen = {path for glob in globs for path in _named_by(tree, glob, folder)}
    origins = _origins(tree, chosen)
    entries = [
        Entry(path, tree.files[real].mode, tree.blob_id(real)) for path, real in sorted(origins.items())
    ]
    listing = "".join(f"{mode} {blob} {path}\0" for path, mode, blob in entries)
    # A submodule's files are not in this repository, but moving it is still a change.
    files = [entry for entry in entries if entry.mode != SUBMODULE]
    return Snapshot(hashlib.sha256(listing.encode()).hexdigest(), files)


def contents(tree: Tree, entries: Sequence[Entry]) -> Iterator[tuple[str, bytes]]:
    """Each distinct blob's id and bytes, one at a time."""
    distinct = {entry[2]: Entry(*entry) for entry in entries}
    return zip(distinct, tree.blobs(list(distinct.values())), strict=True)


def module_file(tree: Tree, folder: str, function: str) -> str:
    """The file that holds `package.module:function`, as a path from the tree's root."""
    module = function.partition(":")[0].removesuffix(".py").replace(".", "/").lstrip("/")
    bases = dict.fromkeys([folder, posixpath.join(folder, "src"), "", "src"])
    candidates = [paths.join(base, module + ending) for base in bases for ending in (".py", "/__init__.py")]
    for path in candidates:
        if tree.exists(path):
            return path
    raise BadInput(f"{function}: there is no {candidates[0]}. Name the function's files in `sources`.")


def _counts_by_default(tree: Tree, path: str) -> bool:
    """Writing a result next to the suite must not look like a change to the program."""
    file = tree.files[path]
    if file.tracked:
        return True
    if paths.is_hidden(path):
        return False
    if _PROGRAM.search(path):
        return True
    # Outside git there is no way to add a data file, so all count that do not look like reports.
    return isinstance(tree, WorkingTree) and not tree.in_git and file.size > 0 and not _REPORT.search(path)


def _named_by(tree: Tree, glob: str, folder: str) -> list[str]:
    pattern = paths.join(folder, glob)
    found = paths.under(pattern, tree.files) or paths.matching(f"{pattern}/**", tree.files)
    found = [
        path for path in found if tree.files[path].tracked or path == pattern or not paths.is_hidden(path)
    ]
    if not found:
        raise BadInput(f"sources: {glob!r} matches no file. Files that git ignores do not count.")
    return found


def _origins(tree: Tree, chosen: set[str]) -> dict[str, str]:
    """For each path in the snapshot, the listed file that has its content."""
    origins: dict[str, str] = {}
    size = 0
    for chosen_path in chosen:
        for path, real in _behind(tree, chosen_path):
            origins[paths.join("", path)] = real
            size += tree.files[real].size
        if size > MAX_SOURCE_BYTES or len(origins) > MAX_SOURCE_FILES:
            raise BadInput(
                f"The code's files exceed {MAX_SOURCE_BYTES >> 20} MB or {MAX_SOURCE_FILES:,} files. "
                "List the ones it needs in `sources`, such as `sources: [app/, requirements.txt]`."
            )
    return origins


def _behind(tree: Tree, path: str) -> list[tuple[str, str]]:
    if not path.isprintable():  # Such as the "Icon\r" files of macOS.
        return []
    if tree.files[path].mode != LINK:
        return [(path, path)]
    try:
        real = tree.real_path(path)
    except paths.OutsideTree:
        return []
    targets = [real] if real in tree.files else paths.under(real, tree.files) if real else []
    return [
        (path + target[len(real) :], target)
        for target in targets
        if tree.files[target].mode != LINK and _counts_by_default(tree, target)
    ]
