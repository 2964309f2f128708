"""The files of a commit or of a folder, behind one interface that never leaves the root."""

import hashlib
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runner.errors import BadInput
from runner.git import paths
from runner.git.commands import Git

MAX_FILE_BYTES = 256 << 20
MAX_LINK_HOPS = 20
PLAIN, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_INSTALLED = {"node_modules", "__pycache__", "site-packages"}


class Entry(NamedTuple):
    path: str
    mode: str
    blob: str


class Listed(NamedTuple):
    """A file in a listing. `blob` is None until the content of a new or changed file is hashed."""

    mode: str
    blob: str | None
    size: int
    tracked: bool = True


class Tree(ABC):
    sha: str | None = None

    @cached_property
    @abstractmethod
    def files(self) -> dict[str, Listed]:
        """Every file that could be a source, links and submodules included."""

    @cached_property
    def submodules(self) -> list[str]:
        return [path for path, file in self.files.items() if file.mode == SUBMODULE]

    @abstractmethod
    def real_path(self, path: str) -> str:
        """The path with its symbolic links followed. Raises OutsideTree."""

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def read_all(self, names: Sequence[str]) -> Iterator[bytes]: ...

    @abstractmethod
    def blobs(self, entries: Sequence[Entry]) -> Iterator[bytes]: ...

    @abstractmethod
    def _visible(self, start: str) -> Iterable[str]:
        """The paths at or under `start`, apart from hidden ones."""

    def read(self, path: str) -> bytes:
        [data] = self.read_all([path])
        return data

    def blob_id(self, path: str) -> str:
        blob = self.files[path].blob
        assert blob is not None
        return blob

    def glob(self, pattern: str) -> list[str]:
        """Sorted paths. As in a shell, wildcards pass over hidden names."""
        pattern = paths.join("", pattern)
        self._refuse_submodules(pattern)
        found = paths.matching(pattern, self._visible(paths.fixed_part(pattern)))
        return sorted(path for path in found if self.exists(path))

    def _refuse_submodules(self, pattern: str) -> None:
        for folder in self.submodules:
            if paths.reaches(self.real_path(pattern), folder):
                raise BadInput(
                    f"{pattern} reaches into the submodule {folder}, whose files are not fetched. "
                    "Commit the files in this repository, or name only files outside the submodule."
                )


class GitTree(Tree):
    """A commit. One process lists it, and one more serves each read or group of reads."""

    sha: str

    def __init__(self, git: Git, sha: str) -> None:
        self.sha = sha
        self._git = git

    @cached_property
    def files(self) -> dict[str, Listed]:
        files = {}
        for record in self._git.records("ls-tree", "-r", "-z", "--long", "--full-tree", self.sha):
            facts, _, path = record.partition("\t")
            mode, _, blob, size = facts.split()
            if paths.is_plain(path):  # A tree made by hand can hold a folder named "..".
                files[path] = Listed(mode, blob, int(size) if size.isdigit() else 0)
        return files

    @cached_property
    def _links(self) -> dict[str, str]:
        links = {path: file for path, file in self.files.items() if file.mode == LINK}
        short = [path for path, file in links.items() if file.size <= paths.MAX_PATH_LENGTH]
        targets = self._git.objects(self.blob_id(path) for path in short)
        found = {path: os.fsdecode(target or b"/") for path, target in zip(short, targets, strict=True)}
        return dict.fromkeys(links, "/") | found

    def real_path(self, path: str) -> str:
        real = paths.join("", path)
        for _ in range(MAX_LINK_HOPS):
            names = real.split("/")
            for depth in range(1, len(names) + 1):
                link = "/".join(names[:depth])
                if link in self.files and self.files[link].mode == LINK:
                    break
            else:
                return real
            try:
                real = paths.join("/".join(names[: depth - 1]), "/".join([self._links[link], *names[depth:]]))
            except BadInput:
                break
        raise paths.OutsideTree(path)

    def exists(self, path: str) -> bool:
        file = self.files.get(self.real_path(path))
        return file is not None and file.mode != SUBMODULE

    def read_all(self, names: Sequence[str]) -> Iterator[bytes]:
        return self.blobs([self._entry(path) for path in names])

    def blobs(self, entries: Sequence[Entry]) -> Iterator[bytes]:
        for entry, data in zip(entries, self._git.objects(entry.blob for entry in entries), strict=True):
            if data is None:
                raise BadInput(f"{entry.path}: this clone lacks the file's content. Fetch it in full.")
            yield data

    def _visible(self, start: str) -> Iterable[str]:
        real = self.real_path(start)
        below = [path[len(real) :].lstrip("/") for path in paths.under(real, self.files)]
        return ["/".join(filter(None, [start, path])) for path in below if not paths.is_hidden(path)]

    def _entry(self, path: str) -> Entry:
        if not self.exists(path):
            self._refuse_submodules(path)
            raise BadInput(f"{path}: no such file in commit {self.sha[:12]}. Is it committed?")
        real = self.real_path(path)
        _check_size(path, self.files[real].size)
        return Entry(path, self.files[real].mode, self.blob_id(real))


class WorkingTree(Tree):
    """A folder as it is now, inside or outside git. Its listing is taken once, on first use."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._git = Git(self.root) if (self.root / ".git").exists() else None

    @cached_property
    def files(self) -> dict[str, Listed]:
        if self._git is None:
            return {path: file for path in self._visible("") if (file := self._on_disk(path, tracked=False))}
        files = self._tracked(self._git)
        others = self._git.records("ls-files", "-z", "--others", "--exclude-standard")
        environments = tuple(path.removesuffix("pyvenv.cfg") for path in others if "/pyvenv.cfg" in path)
        for path in others:
            installed = path.startswith(environments) or not _INSTALLED.isdisjoint(path.split("/"))
            if not installed and (file := self._on_disk(path, tracked=False)):
                files[path] = file
        return files

    @property
    def in_git(self) -> bool:
        return self._git is not None

    def real_path(self, path: str) -> str:
        real = os.path.realpath(self.root / paths.join("", path))
        try:
            return paths.join("", os.path.relpath(real, self.root))
        except BadInput:
            raise paths.OutsideTree(path) from None

    def exists(self, path: str) -> bool:
        return os.path.isfile(self.root / self.real_path(path))  # noqa: PTH113 (Path raises on a long name)

    def read(self, path: str) -> bytes:
        if not self.exists(path):
            self._refuse_submodules(path)
            raise BadInput(f"{path}: no such file in {self.root}.")
        file = self.root / self.real_path(path)
        try:
            _check_size(path, file.stat().st_size)
            return file.read_bytes()
        except OSError as error:
            raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None

    def read_all(self, names: Sequence[str]) -> Iterator[bytes]:
        return map(self.read, names)

    def blob_id(self, path: str) -> str:
        return self.files[path].blob or self._hash(self.read(path))

    def blobs(self, entries: Sequence[Entry]) -> Iterator[bytes]:
        # git may have converted a file on checkout. The id names the committed bytes.
        known = {file.blob for file in self.files.values()}
        committed = self._git.objects(e.blob for e in entries if e.blob in known) if self._git else iter(())
        for entry in entries:
            data = next(committed) if entry.blob in known else None
            if data is None:
                data = self.read(entry.path)
                if self._hash(data) != entry.blob:
                    raise BadInput(f"{entry.path} changed while it was being read. Run again.")
            yield data

    def _refuse_submodules(self, pattern: str) -> None:
        if self.exists(".gitmodules"):  # Otherwise a suite loads without listing the whole tree.
            super()._refuse_submodules(pattern)

    @cached_property
    def _algorithm(self) -> str:
        return self._git.text("rev-parse", "--show-object-format") if self._git else "sha1"

    def _hash(self, data: bytes) -> str:
        digest = hashlib.new(self._algorithm, b"blob %d\0" % len(data), usedforsecurity=False)
        digest.update(data)
        return digest.hexdigest()

    def _tracked(self, git: Git) -> dict[str, Listed]:
        changed = set(git.records("ls-files", "-z", "--modified"))
        files = {}
        for record in git.records("ls-files", "-z", "--stage"):
            facts, _, path = record.partition("\t")
            mode, blob, _ = facts.split()
            if mode == SUBMODULE:
                files[path] = Listed(mode, blob, 0)
            elif file := self._on_disk(path, tracked=True):
                files[path] = file if path in changed else Listed(mode, blob, file.size)
        # The committed sizes, which show a Git LFS pointer even where the checkout has replaced it.
        clean = {path: file for path, file in files.items() if file.blob and file.mode != SUBMODULE}
        ids = "".join(f"{file.blob}\n" for file in clean.values())
        sizes = git.text("cat-file", "--batch-check=%(objectsize)", stdin=ids).splitlines()
        for (path, file), size in zip(clean.items(), sizes, strict=True):
            files[path] = file._replace(size=int(size)) if size.isdigit() else file
        return files

    def _on_disk(self, path: str, *, tracked: bool) -> Listed | None:
        try:
            facts = os.lstat(f"{self.root}/{path}")
        except OSError:
            return None
        if stat.S_ISLNK(facts.st_mode):
            return Listed(LINK, None, 0, tracked)
        if stat.S_ISREG(facts.st_mode):
            return Listed(EXECUTABLE if facts.st_mode & stat.S_IXUSR else PLAIN, None, facts.st_size, tracked)
        return None

    def _visible(self, start: str) -> Iterator[str]:
        if self.exists(start):
            yield start
        for folder, folders, names in os.walk(self.root / start):
            if "pyvenv.cfg" in names or "conda-meta" in folders:
                folders.clear()
                continue
            folders[:] = [name for name in folders if name[0] != "." and name not in _INSTALLED]
            here = Path(folder)
            links = [name for name in folders if (here / name).is_symlink()]
            relative = here.relative_to(self.root)
            yield from (str(relative / name) for name in names + links if name[0] != ".")


def _check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadInput(f"{path}: the file is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
