"""The files that decide what code does, as a snapshot named by their content."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from runner.errors import BadInput
from runner.git import paths
from runner.git.trees import LFS_POINTER, LINK, SUBMODULE, Entry, Tree, WorkingTree

MAX_SOURCE_BYTES = 256 << 20
MAX_SOURCE_FILES = 200_000
_POINTER_SIZES = range(120, 400)  # A Git LFS pointer has about 130 bytes, and more with extensions.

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
    """A symbolic link appears as a copy of what it leads to."""

    id: str
    entries: list[Entry]


def snapshot(
    tree: Tree,
    globs: Sequence[str] | None,
    *,
    folder: str,
    exclude: Collection[str],
    runs: bool = True,
    later_globs: Sequence[str] = (),
) -> Snapshot:
    """The files that `globs` name from `folder`, or if they name none, all but `exclude`.

    A glob that starts with "!" leaves files out. Code that `runs` needs its files' content, so submodules
    and Git LFS files are refused. Those that a later commit's globs leave out are left out here too, so
    that the commit which adds the "!" has a baseline.
    """
    if len(globs := globs or ()) > paths.MAX_NAMED:
        raise BadInput(f"sources: more than the limit of {paths.MAX_NAMED:,} globs.")
    if named := [glob for glob in globs if not glob.startswith("!")]:
        chosen = {path for glob in named for path in _named_by(tree, glob, folder)}
    else:
        chosen = {path for path in tree.files if path not in exclude and _counts_by_default(tree, path)}
    origins = _origins(tree, _kept(chosen, globs, folder))
    entries = [
        Entry(path, tree.files[origins[path]].mode, tree.blob_id(origins[path]))
        for path in sorted(_kept(origins, globs, folder))
    ]
    if runs:
        small = [entry for entry in entries if tree.files[origins[entry.path]].size in _POINTER_SIZES]
        pointers = {blob for blob, data in contents(tree, small) if data.startswith(LFS_POINTER)}
        unfetched = {path for path, mode, blob in entries if mode == SUBMODULE or blob in pointers}
        if needed := _kept(unfetched, later_globs, folder):
            raise _unfetched_problem(sorted(needed), folder)
        entries = [entry for entry in entries if entry.path not in unfetched]
    listing = "".join(f"{mode} {blob} {path}\0" for path, mode, blob in entries)
    return Snapshot(hashlib.sha256(listing.encode()).hexdigest(), entries)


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


def _unfetched_problem(unfetched: list[str], folder: str) -> BadInput:
    shown = ", ".join(unfetched[:3]) + (f" and {len(unfetched) - 3} more" if len(unfetched) > 3 else "")
    glob = "!" + posixpath.relpath(unfetched[0], folder or ".")
    return BadInput(
        f"Submodules and Git LFS files are not fetched, so the code would run without {shown}. "
        f'Leave out what it does not need by adding "{glob}", or a folder or glob after the "!", to '
        "`sources`. Commit what it does need as ordinary files."
    )


def _fitting(pattern: str, names: Collection[str]) -> list[str]:
    """A pattern names a file or a folder, literally or as a glob."""
    return paths.under(pattern, names) or paths.matching(f"{pattern}/**", names)


def _kept(names: Iterable[str], globs: Sequence[str], folder: str) -> set[str]:
    kept = set(names)
    for glob in globs:
        if glob.startswith("!"):
            kept.difference_update(_fitting(paths.join(folder, glob[1:]), kept))
    return kept


def _named_by(tree: Tree, glob: str, folder: str) -> list[str]:
    pattern = paths.join(folder, glob)
    found = [
        path
        for path in _fitting(pattern, tree.files)
        if tree.files[path].tracked or path == pattern or not paths.is_hidden(path)
    ]
    found += [path for path in tree.submodules if paths.reaches(pattern, path)]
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
    if paths.CONTROL_CHARACTER.search(path):  # Such as the "Icon\r" files of macOS.
        return []
    if tree.files[path].mode != LINK:
        return [(path, path)]
    try:
        real = tree.real_path(path)
    except paths.OutsideTree:
        return []
    if inside := [(path, folder) for folder in tree.submodules if paths.reaches(real, folder)]:
        return inside
    targets = [real] if real in tree.files else paths.under(real, tree.files) if real else []
    return [
        (path + target[len(real) :], target)
        for target in targets
        if tree.files[target].mode != LINK and _counts_by_default(tree, target)
    ]
