"""A suite at one commit, with the source files of its target and scorers pinned by content."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import orjson

from runner.git import sources
from runner.git.trees import Tree
from runner.ledger import blobs
from runner.ledger.database import Database
from runner.plan.commits import Loaded
from runner.plan.instrument import parts_of
from runner.suites.suite import Case
from scorers.base import Scorer
from scorers.python import PythonScorer
from workers.targets.base import TargetSpec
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

    @property
    def stored_target(self) -> dict[str, Any]:
        return self.target.model_dump(mode="json", exclude_defaults=True, by_alias=True)

    @cached_property
    def parts(self) -> dict[str, str]:
        return parts_of(self.scorers, self.cases)

    @cached_property
    def by_values(self) -> dict[tuple[bytes, ...], dict[str, Any]]:
        """Renaming a column changes every derived id, but not what the cases hold."""
        return {values_of(fields): fields for fields in self.fields.values()}

    def freeze(self) -> bytes:
        """All that drawing it again takes, with no need for git."""
        return orjson.dumps([self.sha, self.stored_target, self.snapshot, self.fields])

    @classmethod
    def thaw(cls, frozen: bytes) -> "Version":
        sha, target, snapshot, fields = orjson.loads(frozen)
        return cls(sha, target_for(target), snapshot, fields)


class Versions:
    """Makes versions, and remembers the source files that they need."""

    def __init__(self) -> None:
        self._snapshots: dict[str, tuple[Tree, sources.Snapshot]] = {}

    def of(self, loaded: Loaded, sha: str | None, candidate: Loaded | None = None) -> Version:
        """`candidate` is the later commit that this one is to be compared with."""
        suite = loaded.suite
        folder = posixpath.dirname(suite.path)
        pinned: dict[tuple[str, ...], str] = {}
        later_globs = candidate.suite.source_globs if candidate else []

        def take(globs: Sequence[str] | None, *, runs: bool) -> str:
            snapshot = sources.snapshot(
                loaded.tree, globs, folder=folder, exclude=suite.own_files, runs=runs, later_globs=later_globs
            )
            self._snapshots[snapshot.id] = (loaded.tree, snapshot)
            return snapshot.id

        def pin(scorers: Sequence[Scorer]) -> list[Scorer]:
            return [pin_one(scorer) if isinstance(scorer, PythonScorer) else scorer for scorer in scorers]

        def pin_one(scorer: PythonScorer) -> Scorer:
            named = (scorer.function, *(scorer.sources or ()))
            if named not in pinned:
                module = None if scorer.sources else sources.module_file(loaded.tree, folder, scorer.function)
                globs = scorer.sources or [posixpath.relpath(module or "", folder or ".")]
                pinned[named] = take(globs, runs=True)
            return scorer.model_copy(update={"snapshot": pinned[named]})

        scorers = pin(suite.scorers)
        cases = [replace(case, scorers=pin(case.scorers)) if case.scorers else case for case in suite.cases]
        snapshot = None
        if suite.target.uses_sources:
            snapshot = take(suite.target.sources, runs=suite.target.runs_code)
        return Version(sha, suite.target, snapshot, {case.id: case.fields for case in cases}, scorers, cases)

    def store(self, db: Database, wanted: Collection[str]) -> None:
        """Copy the wanted snapshots into the ledger, which is all that workers can read."""
        with db.read() as tx:
            absent = blobs.absent(tx, self._snapshots.keys() & set(wanted))
        for name in absent:
            tree, snapshot = self._snapshots[name]
            with db.read() as tx:
                new = blobs.absent(tx, (entry[2] for entry in snapshot.entries))
            blobs.put(db, sources.contents(tree, [entry for entry in snapshot.entries if entry[2] in new]))
            blobs.put(db, [(name, orjson.dumps(snapshot.entries, default=tuple))])
