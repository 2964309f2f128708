"""Where a revision stands in its repository, and the gate that applies to it."""

import threading
from dataclasses import dataclass
from functools import cached_property

from cachetools import LRUCache, cached

from runner.errors import BadInput
from runner.git import paths
from runner.git.repository import Repository
from runner.git.trees import Tree, WorkingTree
from runner.ledger.blobs import key_of
from runner.service import Service
from runner.suites.load import load_suite
from runner.suites.suite import Suite, SuiteMissing
from runner.views.base import WORKING_TREE
from runner.views.requests import SuiteAt

_MOST_CACHED_CASES = 50_000
_LOOK_BACK = 20  # commits, for a gate that can be read


@dataclass(frozen=True)
class Loaded:
    suite: Suite
    tree: Tree

    @cached_property
    def gate_key(self) -> str:
        """Changes whenever this suite would gate a commit differently."""
        suite = self.suite
        severe = {case.id: case.severity for case in suite.cases if case.severity != "normal"}
        quarantined = sorted(entry.case for entry in suite.quarantine)
        return key_of(suite.gate.model_dump(exclude_defaults=True), suite.least_repeats, severe, quarantined)


@cached(
    LRUCache(_MOST_CACHED_CASES, getsizeof=lambda loaded: len(loaded.suite.cases) + 1000),
    key=lambda repository, sha, path: (repository.root, sha, path),
    lock=threading.Lock(),
)
def _load_commit(repository: Repository, sha: str, path: str) -> Loaded:
    tree = repository.tree(sha)
    return Loaded(load_suite(tree, path), tree)


class Revision:
    """A commit or the working tree, with its suite."""

    def __init__(self, service: Service, at: SuiteAt) -> None:
        self.repo = at.repo
        self.path = paths.join("", at.suite)
        self.repository = service.repository(at.repo)
        self.working_tree = at.sha == WORKING_TREE and at.repo == service.local_name
        self.notes: list[str] = []
        self.sha = self.tip = None
        self._loaded: dict[str, Loaded] = {}
        if self.repository:
            self.repository.refresh()
            self.sha = self._head(self.repository) if self.working_tree else self.repository.resolve(at.sha)
            self.tip = self.sha and self.repository.trusted_tip()
        elif not self.working_tree:
            raise BadInput(f"{service.root} is not in a git repository, so it has no revision {at.sha!r}")
        if self.working_tree:
            tree = WorkingTree(service.root)
            self.own = Loaded(load_suite(tree, self.path), tree)
        else:
            assert self.sha
            self.own = self.load(self.sha)

    def load(self, sha: str) -> Loaded:
        assert self.repository
        if sha not in self._loaded:
            self._loaded[sha] = _load_commit(self.repository, sha, self.path)
        return self._loaded[sha]

    @cached_property
    def on_trusted(self) -> bool:
        if not (self.repository and self.sha and self.tip):
            return True  # there is no other branch to answer to
        if self.working_tree:
            return self.repository.current_branch() == self.repository.trusted_name
        return self.repository.is_trusted(self.sha, self.tip)

    @cached_property
    def policy(self) -> Loaded:
        """The suite that sets the gate: the trusted branch's, so that a commit cannot loosen its own."""
        if self.working_tree or not self.tip:
            return self.own
        assert self.repository
        sha: str | None = self.tip
        for _ in range(_LOOK_BACK):
            if sha is None:
                break
            try:
                return self.load(sha)
            except SuiteMissing:
                break
            except BadInput:
                if sha == self.tip:
                    self.notes.append(
                        "The trusted suite is broken: an earlier gate applies, or else this commit's."
                    )
                sha = self.repository.baseline_of(sha, self.tip)
        return self.own

    @cached_property
    def parent_sha(self) -> str | None:
        """The trusted commit that this one builds on. It tells what this commit itself changes."""
        if not (self.repository and self.sha):
            return None
        if self.working_tree and self.repository.is_trusted(self.sha, self.tip):
            return self.sha  # the edits sit on top of it
        return self.repository.baseline_of(self.sha, self.tip)

    @cached_property
    def baseline_sha(self) -> str | None:
        tags = self.policy.suite.gate.baseline
        if tags and self.repository and self.sha:
            return self.repository.baseline_of(self.sha, self.tip, tags)
        return self.parent_sha

    def earlier(self, sha: str | None) -> Loaded | None:
        """None where that commit has no suite, or a broken one."""
        try:
            return self.load(sha) if sha else None
        except SuiteMissing:
            return None
        except BadInput as error:
            if sha == self.baseline_sha:
                self.notes.append(f"There is no baseline, because its suite cannot be read: {error}")
            return None

    def describe(self, sha: str | None) -> tuple[str, float]:
        """A commit's subject and time."""
        if self.working_tree or not (self.repository and sha):
            return "", 0.0
        when, _, subject = self.repository.git.text(
            "log", "-1", "--no-show-signature", "--format=%ct %s", sha
        ).partition(" ")
        return subject, float(when or 0)

    @staticmethod
    def _head(repository: Repository) -> str | None:
        return repository.git.answer("rev-parse", "--verify", "--quiet", "HEAD^{commit}")
