"""A suite at one commit, with the source files of its target and scorers pinned by content."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import orjson

from runner.errors import BadInput
from runner.git import sources
from runner.git.trees import Tree
from runner.ledger import blobs
from runner.ledger.database import Database
from runner.plan.commits import SuiteInTree
from runner.plan.keys import parts_of
from runner.suites.suite import Case
from scorers.base import Scorer
from scorers.files import digest_of
from scorers.python import PythonScorer
from workers.targets.base import SourceFile, TargetSpec
from workers.targets.registry import target_for


def values_of(fields: Mapping[str, Any]) -> tuple[bytes, ...]:
    return tuple(sorted(map(orjson.dumps, fields.values())))


@dataclass
class Version:
    sha: str | None
    target: TargetSpec
    snapshot: str | None
    fields: dict[str, dict[str, Any]]  # of its own cases, which its templates are known to fit
    scorers: list[Scorer] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    folder: str | None = None  # of its suite file; None where that is the job's

    @property
    def stored_target(self) -> dict[str, Any]:
        return self.target.model_dump(mode="json", exclude_defaults=True, by_alias=True)

    @cached_property
    def parts(self) -> dict[str, str]:
        return parts_of(self.scorers, self.cases, self.target.user)

    @cached_property
    def by_values(self) -> dict[tuple[bytes, ...], dict[str, Any]]:
        """Renaming a column changes every derived id, but not what the cases hold."""
        return {values_of(fields): fields for fields in self.fields.values()}

    def with_cases(self, cases: Sequence[Case]) -> "Version":
        """These cases take the place of those with their ids, and the rest are added."""
        merged = list(({case.id: case for case in self.cases} | {case.id: case for case in cases}).values())
        return (
            replace(self, cases=merged, fields={case.id: case.fields for case in merged}) if cases else self
        )

    def with_user_of(self, target: Mapping[str, Any]) -> "Version":
        """A simulated user is part of the instrument: an easier one must not flatter one side."""
        user = target_for(target).user
        if user == self.target.user:
            return self
        return replace(self, target=self.target.model_copy(update={"user": user}))

    def freeze(self) -> bytes:
        """All that drawing it again takes, with no need for git."""
        return orjson.dumps([self.sha, self.stored_target, self.snapshot, self.fields])

    @classmethod
    def thaw(cls, frozen: bytes) -> "Version":
        sha, target, snapshot, fields = orjson.loads(frozen)
        return cls(sha, target_for(target), snapshot, fields)


class Versions:
    """Makes versions, and remembers the source files that they need."""

    def __init__(self, candidate: SuiteInTree) -> None:
        self.attached: dict[str, tuple[Tree, str]] = {}  # where each of the cases' files is
        self._candidate = candidate
        self._snapshots: dict[str, tuple[Tree, sources.Snapshot]] = {}
        self._functions: dict[tuple[str | None, ...], str] = {}

    def of(self, loaded: SuiteInTree, sha: str | None) -> Version:
        suite, snapshot = loaded.suite, None
        if suite.target.uses_sources:
            snapshot = self._snapshot(loaded, suite.target.sources, runs=suite.target.runs_code)
        fields, scorers = {case.id: case.fields for case in suite.cases}, self._pin(loaded, suite.scorers)
        return Version(
            sha, suite.target, snapshot, fields, scorers, self.pinned(loaded, suite.cases), loaded.folder
        )

    def pinned(self, loaded: SuiteInTree, cases: Sequence[Case]) -> list[Case]:
        self.attached |= {name: (loaded.tree, path) for path, name in loaded.suite.files.items()}
        return [
            replace(case, scorers=self._pin(loaded, case.scorers)) if case.scorers else case for case in cases
        ]

    def store(self, db: Database, wanted: Collection[str]) -> None:
        """Copy the wanted snapshots into the ledger, which is all that workers can read."""
        for name in self._snapshots.keys() & set(wanted):
            tree, snapshot = self._snapshots[name]
            blobs.put_snapshot(db, name, snapshot.entries, partial(_contents, tree, snapshot))

    def read(self, name: str) -> bytes:
        """A case's image or PDF."""
        tree, path = self.attached[name]
        if blobs.digest(data := tree.read(path)) != digest_of(name):
            raise BadInput(f"{path} changed while it was being read. Run again.")
        return data

    def paths(self, name: str) -> list[str]:
        return [path for path, _, _ in self._snapshots[name][1].entries]

    def files(self, name: str) -> Iterator[SourceFile]:
        tree, snapshot = self._snapshots[name]
        contents = dict(sources.contents(tree, snapshot.entries))
        return ((path, mode, contents[digest]) for path, mode, digest in snapshot.entries)

    def _pin(self, loaded: SuiteInTree, scorers: Sequence[Scorer]) -> list[Scorer]:
        """Each Python scorer is told the snapshot of its source files."""
        return [
            each.model_copy(update={"snapshot": self._function_snapshot(loaded, each)})
            if isinstance(each, PythonScorer)
            else each
            for each in scorers
        ]

    def _function_snapshot(self, loaded: SuiteInTree, scorer: PythonScorer) -> str:
        tree, folder = loaded.tree, loaded.folder
        named = (tree.sha, folder, scorer.function, *(scorer.sources or ()))
        if named not in self._functions:
            globs = scorer.sources or [
                posixpath.relpath(sources.module_file(tree, folder, scorer.function), folder or ".")
            ]
            self._functions[named] = self._snapshot(loaded, globs, runs=True)
        return self._functions[named]

    def _snapshot(self, loaded: SuiteInTree, globs: Sequence[str] | None, *, runs: bool) -> str:
        suite, tree = loaded.suite, loaded.tree
        later = [] if loaded is self._candidate else self._candidate.suite.source_globs
        snapshot = sources.snapshot(
            tree, globs, folder=loaded.folder, exclude=suite.own_files, runs=runs, later_globs=later
        )
        self._snapshots[snapshot.id] = (tree, snapshot)
        return snapshot.id


def _contents(tree: Tree, snapshot: sources.Snapshot, digests: set[str]) -> Iterable[tuple[str, bytes]]:
    return sources.contents(tree, [entry for entry in snapshot.entries if entry[2] in digests])
