"""Rendering: a version's target and scorers become one request and a few checks for each case."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from runner.errors import BadInput, TooLarge
from runner.ledger import blobs
from runner.ledger.database import Database, to_json
from runner.plan import keys
from runner.plan.commits import Revision
from runner.plan.model import Row, ScorerSet, Side
from runner.plan.versions import Version, Versions, values_of
from runner.suites.suite import Case
from runner.suites.templates import renderer
from runner.views.stored import ScorerInfo
from scorers.base import Scorer
from scorers.files import digest_of, named_in
from scorers.python import PythonScorer
from workers.targets.base import Render
from workers.targets.conversation import request_of
from workers.targets.settings import Access

MOST_RENDERED = 1 << 30


class Renderer:
    """Renders the sides of one plan, and holds what workers will need of them."""

    def __init__(self, revision: Revision, epoch: int, environment: tuple[int, ...], access: Access) -> None:
        repo, suite = revision.repo, revision.path
        self.versions = Versions(revision.own)
        self.requests: dict[str, blobs.RenderedRequest] = {}
        self.checks: dict[str, tuple[str, str]] = {}  # key -> scorer's name, JSON
        self.for_trial = False  # its keys are then its own, so no verdict can meet its draws
        self.reads_steps = False  # some check does
        self._repo, self._suite, self._epoch, self._access = repo, suite, epoch, access
        self._environment = environment  # part of the keys of all that runs code
        self._folder = suite.rpartition("/")[0]
        self._scorer_sets: dict[ScorerSet, int] = {}
        self._constant: dict[int, tuple[Scorer, str]] = {}
        self._files: dict[str, str] = {}  # digest -> name
        self._snapshots: set[str] = set()
        self._fields: bytes | None = None
        self._size = 0

    @property
    def scorer_sets(self) -> list[ScorerSet]:
        return list(self._scorer_sets)

    @property
    def run_code(self) -> bool:
        return bool(self._snapshots)

    def own(
        self, version: Version, also: Sequence[Case] = (), *, strict: bool = True
    ) -> tuple[Side, list[Case]]:
        """The version on its own cases, and on those of `also` that it can render."""
        rows, cases = [], []
        shared = self.scorer_set(version.scorers)
        for place, case in enumerate([*version.cases, *also]):
            render = renderer(case.fields)
            scorers = [*version.scorers, *case.scorers] if case.scorers else version.scorers
            try:
                if not scorers:
                    raise ValueError("the case has no scorer")
                key = self._request(version, case.id, render, case.fields)
                check_keys = tuple([self.check(scorer, render, case.fields) for scorer in scorers])
            except ValueError as error:
                if strict and place < len(version.cases):
                    raise BadInput(f"{self._suite}, on the case in {case.where}: {error}") from None
                continue
            rows.append(Row(case.id, key, check_keys, self.scorer_set(scorers) if case.scorers else shared))
            cases.append(case)
        every = [*version.scorers, *(scorer for case in cases for scorer in case.scorers)]
        judges = sorted({model for scorer in every for model in scorer.models()})
        target, models = version.stored_target, version.target.models()
        parts = keys.parts_of(version.scorers, cases, version.target.user)
        return Side(version.sha, target, version.snapshot, models, judges, parts, rows), cases

    def against(self, version: Version, candidate: Side, cases: Sequence[Case]) -> Side:
        """Another commit's target, measured with the candidate's instrument."""
        version = version.with_user_of(candidate.target)
        target, models = version.stored_target, version.target.models()
        side = replace(candidate, sha=version.sha, target=target, snapshot=version.snapshot, models=models)
        side.folder = None if version.folder == self._folder or not version.snapshot else version.folder
        if (target, version.snapshot, side.folder) == (candidate.target, candidate.snapshot, None):
            return side
        side.rows, problem = [], None
        for row, case in zip(candidate.rows, cases, strict=True):
            try:
                side.rows.append(Row(row.case, self._older_request(version, case), row.checks, row.scorers))
            except ValueError as error:
                problem = problem or f"{case.where}: {error}"
        if not side.rows:
            side.problem = problem
        elif not version.target.draws_any_commit:
            side.problem = "its address has no {{ sha }}, so it can be evaluated only while it is deployed"
        return side

    def check(self, scorer: Scorer, render: Render, fields: Mapping[str, Any]) -> str:
        bound = scorer.bind(render, fields)
        if bound is scorer and id(scorer) in self._constant:
            return self._constant[id(scorer)][1]
        if isinstance(bound, PythonScorer):
            self._access.check_code()
            self._snapshots.add(bound.snapshot or "")
        identity = bound.identity()
        environment = self._environment if isinstance(bound, PythonScorer) else ()
        key = keys.check_key(identity, *environment)
        if key not in self.checks:
            self.reads_steps |= bound.reads_steps
            self.checks[key] = (scorer.name or scorer.type, self._counted(identity))
        if bound is scorer:
            self._constant[id(scorer)] = (scorer, key)  # holding it keeps its id from being reused
        return key

    def keep_fields(self, cases: Iterable[Case]) -> str:
        """The name that `store` gives the cases' fields."""
        text = to_json({case.id: case.fields for case in cases})
        try:
            self._note_files(text)
        except ValueError as error:
            raise BadInput(f"{self._suite}: {error}") from None
        self._fields = text.encode()
        return blobs.digest(self._fields)

    def store(self, db: Database, kept: Iterable[str] = ()) -> None:
        """`kept` are the keys whose outputs retention must leave alone."""
        self.versions.store(db, self._snapshots)
        if files := self._files:
            blobs.put_missing(db, set(files), lambda new: ((it, self.versions.read(files[it])) for it in new))
        blobs.put_requests(db, self._repo, self._suite, self.requests, set(kept))
        blobs.put_checks(db, self.checks)
        if self._fields:
            blobs.put_one(db, self._fields)

    def _counted(self, rendered: Mapping[str, Any]) -> str:
        text = to_json(rendered)
        self._note_files(text)
        self._size += len(text)
        if self._size > MOST_RENDERED:
            raise TooLarge(
                f"{self._suite}: once rendered, it exceeds {MOST_RENDERED >> 20} MB. Split the suite."
            )
        return text

    def _note_files(self, text: str) -> None:
        """The ledger holds other repositories' files too, so a name that no case brought is refused."""
        for name in named_in(text):
            if name not in self.versions.attached:
                raise ValueError(f"{name} is none of the files that the suite's cases name as {{file: path}}")
            self._files[digest_of(name)] = name

    def _older_request(self, version: Version, case: Case) -> str:
        fields = case.fields
        old = version.fields.get(case.id) or version.by_values.get(values_of(fields), {})
        if not old.keys() <= fields.keys():
            fields = old | fields  # the commit renamed or dropped a field that the older target may use
        return self._request(version, case.id, renderer(fields), fields)

    def _request(self, version: Version, case: str, render: Render, fields: Mapping[str, Any]) -> str:
        request = request_of(version.target, render, fields)
        if self.versions.attached and (files := named_in(request)):
            request["files"] = files
        version.target.check_allowed(self._access, request)
        folder = self._folder if version.folder is None else version.folder
        environment = self._environment if version.target.runs_code else ()
        code = (version.snapshot, folder, *environment) if version.snapshot else None
        key = keys.draw_key(self._repo, self._epoch, case, request, code)
        if self.for_trial:
            key = keys.variant(key, "trial")
        if key not in self.requests:
            self.requests[key] = blobs.RenderedRequest(case, self._counted(request), to_json(fields))
        if version.snapshot and version.target.runs_code:
            self._snapshots.add(version.snapshot)
        return key

    def scorer_set(self, scorers: Sequence[Scorer]) -> int:
        infos = (ScorerInfo(each.name or each.type, each.weight, bool(each.models())) for each in scorers)
        return self.place_of(tuple(infos))

    def place_of(self, scorers: ScorerSet) -> int:
        return self._scorer_sets.setdefault(scorers, len(self._scorer_sets))
