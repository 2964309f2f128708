"""Where a commit stands in its repository: the commit to compare it with, and the gate that applies."""

import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import TypeVar

import orjson
from cachetools import LRUCache, cached

from runner.errors import BadInput
from runner.git import paths
from runner.git.repository import Repository
from runner.git.trees import PLAIN, Tree, WorkingTree
from runner.ledger import jobs, results
from runner.ledger.blobs import key_of
from runner.service import Service
from runner.suites.load import load_suite
from runner.suites.suite import Suite, SuiteMissing
from runner.views.base import WORKING_TREE
from runner.views.requests import SuiteAt

T = TypeVar("T")

_MOST_CACHED_CASES = 50_000
_MOST_BROKEN_COMMITS = 50
_MOST_ANCESTORS = 2000
_LARGEST_RENAMED_SUITE = 16 << 20
_SUITE_KEYS = [re.compile(rb'(^|")%b"?\s*:' % key, re.MULTILINE) for key in (b"target", b"cases")]


@dataclass(frozen=True)
class SuiteInTree:
    suite: Suite
    tree: Tree

    @property
    def folder(self) -> str:
        return self.suite.path.rpartition("/")[0]

    @cached_property
    def gate_key(self) -> str:
        """Changes whenever this suite would gate a commit differently."""
        suite = self.suite
        severe = {case.id: case.severity for case in suite.cases if case.severity != "normal"}
        critical = [case.fields for case in suite.cases if case.severity == "critical"]
        quarantined = sorted(entry.case for entry in suite.quarantine)
        gate = suite.gate.model_dump(exclude_defaults=True)
        ruled = {rule.tag for rule in suite.gate.rules or ()}
        tagged = [(case.id, tag) for case in suite.cases for tag in case.tags if tag in ruled]
        return key_of(gate, suite.least_repeats, severe, quarantined, *critical, *tagged)


@cached(
    LRUCache(_MOST_CACHED_CASES, getsizeof=lambda loaded: len(loaded.suite.cases) + 1000),
    key=lambda repository, sha, path: (repository.root, sha, path),
    lock=threading.Lock(),
)
def _load(repository: Repository, sha: str, path: str) -> SuiteInTree:
    tree = repository.tree(sha)
    return SuiteInTree(load_suite(tree, path), tree)


def suites_among(tree: Tree, files: Iterable[str]) -> list[str]:
    """Those that look like a suite, whether or not they load."""
    named = [path for path in files if path.lower().endswith((".yaml", ".yml", ".json"))]
    texts = zip(named, tree.read_all(named), strict=True)
    return [path for path, text in texts if all(key.search(text) for key in _SUITE_KEYS)]


class Revision:
    """A commit or the working tree, with its suite."""

    def __init__(self, service: Service, at: SuiteAt) -> None:
        self.repo = at.repo
        self.path = paths.join("", at.suite)
        self.repository = service.repository(at.repo)
        self.working_tree = at.sha == WORKING_TREE and at.repo == service.local_name
        self.sha = self.tip = None
        self._service = service
        self._loaded: dict[tuple[str, str], SuiteInTree] = {}
        if self.repository:
            self.repository.refresh()
            self.sha = self.repository.head() if self.working_tree else self.repository.resolve(at.sha)
            self.tip = self.sha and self.repository.trusted_tip()
        elif not self.working_tree:
            raise BadInput(f"{service.root} is not in a git repository, so it has no revision {at.sha!r}")
        if self.working_tree:
            tree = WorkingTree(service.root)
            self.own = SuiteInTree(load_suite(tree, self.path), tree)
        else:
            assert self.sha
            self.own = self._load(self.sha, self.path)

    @cached_property
    def on_trusted(self) -> bool:
        if not (self.repository and self.sha and self.tip):
            return True  # there is no other branch to answer to
        if self.working_tree:
            return self.repository.current_branch() == self.repository.trusted_name
        return self._merge_base == self.sha

    @cached_property
    def trusted(self) -> SuiteInTree:
        """The trusted branch's suite, or this one where that branch has none that can be read."""
        if not (self.repository and self.tip):
            return self.own
        try:
            return self._load(self.tip, self.path)
        except BadInput as error:
            at_base = self.last_working(self.parent_sha, lambda found: found)[0]
            if isinstance(error, SuiteMissing) and not at_base:
                return self.own
            return self.last_working(self.tip, lambda found: found)[0] or at_base or self.own

    @property
    def policy(self) -> SuiteInTree:
        """The suite that sets the gate: the trusted branch's, so that a commit cannot loosen its own."""
        return self.own if self.working_tree else self.trusted

    @cached_property
    def parent_sha(self) -> str | None:
        """The trusted commit that this one builds on. It tells what this commit itself changes."""
        if self.working_tree or not self.sha or self._merge_base != self.sha:
            return self._merge_base
        return self.last_accepted(self.sha)

    @cached_property
    def baseline_sha(self) -> str | None:
        """The parent, unless the gate names release tags and one fits."""
        tags = self.policy.suite.gate.baseline
        if tags and self.repository and self.sha and self.tip:
            return self.repository.latest_release(self.sha, self.tip, tags) or self.parent_sha
        return self.parent_sha

    def last_accepted(self, sha: str) -> str | None:
        """The newest ancestor that passed, was ungated or was overridden, so that a red stays red.

        With none, it is the parent of the oldest that failed, or else the first parent.
        """
        assert self.repository
        parent = self.repository.first_parent(sha)
        if parent is None:
            return None
        ancestors = self.repository.ancestors(sha, _MOST_ANCESTORS)
        posts = self._trusted_jobs([sha, *ancestors], parent)
        # Evaluating an ancestor afterwards must not give the commit a new baseline, and so a new verdict.
        posted = min((job.created_at for job in posts if job.sha == sha), default=inf)
        latest = {job.sha: job for job in posts if job.verdict and (job.finished_at or inf) <= posted}
        accepted = {job.sha for job in posts if job.overridden}
        accepted |= {job.sha for job in latest.values() if job.verdict in ("pass", "ungated")}
        failed = [each for each in ancestors if each in latest and latest[each].verdict == "fail"]
        found = next((each for each in ancestors if each in accepted), None)
        found = found or (self.repository.first_parent(failed[-1]) if failed else None) or parent
        return parent if found == parent or self._was_compared(sha, parent) else found

    def last_working(self, sha: str | None, use: Callable[[SuiteInTree], T]) -> tuple[T | None, str | None]:
        """`use` on the suite of the newest commit from `sha` back where it works, and the first error."""
        problem = None
        for _ in range(_MOST_BROKEN_COMMITS):
            if not (self.repository and sha):
                break
            try:
                if found := self._suite_at(sha):
                    return use(found), problem
                sha = self.repository.last_change(sha, self.path)  # the commit that removed it, if any did
            except BadInput as error:
                problem = problem or f"commit {str(sha)[:10]}: {error}"
            sha = sha and self.repository.first_parent(sha)
        return None, problem

    def why_no_baseline(self) -> str | None:
        """For a commit with no suite behind it. None where the trusted branch has never had the suite."""
        if not (self.repository and self.sha):
            return None
        if self.tip is None:
            return self.repository.last_change(self.sha, self.path) and (
                "There is no branch named main or master to compare with. Name your default branch "
                "with `git remote set-head origin BRANCH`, or create `main`, and run again."
            )
        if (self.on_trusted and not self.working_tree) or not self.repository.last_change(
            self.tip, self.path
        ):
            return None
        branch = self.repository.trusted_name
        cause = (
            f"left {branch} before it had this suite"
            if self._merge_base
            else f"shares no history with {branch}"
        )
        return f"This commit {cause}, so there is nothing to compare with. Rebase it onto {branch}."

    @cached_property
    def _merge_base(self) -> str | None:
        if not (self.repository and self.sha and self.tip):
            return None
        return self.repository.merge_base(self.sha, self.tip)

    def _was_compared(self, sha: str, baseline: str) -> bool:
        """The ledger's first format always took the first parent, and its verdicts stand."""
        with self._service.db.read() as tx:
            job = jobs.newest(tx, self.repo, self.path, ["evaluate"], sha=sha, trusted=True)
        return job is not None and (orjson.loads(job.result)["baseline"] or {}).get("sha") == baseline

    def _trusted_jobs(self, shas: list[str], parent: str) -> list[results.TrustedJob]:
        with self._service.db.read() as tx:
            own = results.on_trusted(tx, self.repo, self.path, shas)
            if any(job.verdict in ("pass", "ungated") and job.sha != shas[0] for job in own):
                return own
            every = results.on_trusted(tx, self.repo, None, shas)
        # A renamed suite keeps the verdicts that it had under its old path.
        gone = {job.suite for job in every if not self.own.tree.exists(job.suite)}
        before = self.last_working(parent, lambda found: found.suite)[0] if gone else None
        renamed = {
            job.suite
            for job in every
            if before and job.suite in gone and (job.suite == before.path or job.name == before.name)
        }
        return [job for job in every if job.suite == self.path or job.suite in renamed]

    def _load(self, sha: str, path: str) -> SuiteInTree:
        assert self.repository
        if (sha, path) not in self._loaded:
            self._loaded[sha, path] = _load(self.repository, sha, path)
        return self._loaded[sha, path]

    def _suite_at(self, sha: str) -> SuiteInTree | None:
        """This suite in another commit, where it may have had another path."""
        assert self.repository
        try:
            return self._load(sha, self.path)
        except SuiteMissing:
            tree, own = self.repository.tree(sha), self.own
        gone = [
            path
            for path, file in tree.files.items()
            if file.mode == PLAIN and file.size <= _LARGEST_RENAMED_SUITE and path not in own.tree.files
        ]
        suites = [self._load(sha, path) for path in suites_among(tree, gone)]
        ids = {case.id for case in own.suite.cases}

        def likeness(other: SuiteInTree) -> tuple[bool, int]:
            return other.suite.name == own.suite.name, sum(case.id in ids for case in other.suite.cases)

        return max(suites, key=likeness, default=None)
