"""From a revision to a plan, for each kind of job. Nothing here writes or spends."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson

from runner.errors import BadInput
from runner.ledger import audit, blobs, builds, draws, jobs
from runner.ledger.database import to_json
from runner.ledger.jobs import JobRow, storable
from runner.ledger.schema import jobs as jobs_table
from runner.plan import model as plans
from runner.plan.commits import Revision
from runner.plan.model import BASELINE, BRIDGE, CANDIDATE, CROSS, REFERENCE, CaseInfo, Plan, Side
from runner.plan.render import Sides
from runner.plan.versions import Version
from runner.service import Service
from runner.settings import FLOOR_REPEATS
from runner.suites.suite import Case
from runner.views.base import Kind
from runner.views.requests import JobRequest
from scorers.judges import INPUT_FIELDS
from workers.targets.registry import target_for

_LABEL_LENGTH = 120


class Planner:
    def __init__(self, service: Service, revision: Revision) -> None:
        self.service, self.revision = service, revision
        self.settings = service.repo_settings(revision.repo)
        with service.db.read() as tx:
            self.epoch = audit.epochs_started(tx, revision.repo)
            self.reference = audit.latest(tx, revision.repo, "reference", revision.path)
        self.sides = Sides(revision.repo, revision.path, self.epoch, self.settings)

    def repeats(self, request: JobRequest) -> int:
        if request.kind == "rescore":
            return 0
        if request.kind == "noise_floor":
            schedule = self.settings.noise_floor
            if request.repeats == 1:
                raise BadInput("repeats: a noise floor needs at least 2")
            return request.repeats or (schedule.repeats if schedule else FLOOR_REPEATS)
        asked = request.repeats or self.revision.own.suite.repeats
        return asked if self.revision.working_tree else max(asked, self.revision.policy.suite.least_repeats)

    def plan(self, request: JobRequest) -> Plan:
        if request.kind == "evaluate":
            return self._evaluation(request)
        if request.kind == "noise_floor":
            return self._noise_floor(self.repeats(request))
        return self._rescore(request.outputs_of)

    def _evaluation(self, request: JobRequest) -> Plan:
        plan, cases = self._candidate("evaluate", self.repeats(request))
        if plan.repeats > (request.repeats or self.revision.own.suite.repeats):
            plan.notes.append(f"The trusted branch asks for at least {plan.repeats} repeats.")
        baseline, parent, candidate = self._baseline, self._parent, plan.candidate
        same_target = same_instrument = False
        if parent:
            before = self.sides.against(parent, candidate, cases)
            same_target = plan.gated_keys(before) == plan.gated_keys(candidate)
            same_instrument = parent.parts == candidate.parts
        plan.exempt = same_target and same_instrument and not self.revision.on_trusted
        if baseline:
            side = before if baseline is parent else self.sides.against(baseline, candidate, cases)
            plan.sides[BASELINE], plan.baseline_parts = side, baseline.parts
            if baseline.parts != candidate.parts and (old := self._try_own(baseline)):
                same = _same_questions(baseline, old, side, cases)
                plan.baseline_runs, plan.sides[BRIDGE] = True, _bridge(old, same, side)
                plan.baseline_keeps_inputs = 2 * len(
                    {row.key for row in old.rows} & {row.key for row in side.rows}
                ) > len(old.rows)
                if not (same_target or same_instrument):
                    plan.sides[CROSS] = _bridge(old, same, candidate)
        self._add_reference(plan, cases)
        return plan

    def _noise_floor(self, repeats: int) -> Plan:
        revision = self.revision
        # Fresh draws of a candidate would show its scores before its verdict.
        of_baseline = not (revision.on_trusted or revision.working_tree)
        version = self._baseline if of_baseline else self.sides.versions.of(revision.own, revision.sha)
        if version is None:
            raise BadInput(f"{revision.path} is not on the trusted branch yet, so it has no floor to measure")
        side, cases = self.sides.own(version)
        plan = self._plan("noise_floor", repeats, side, cases)
        if of_baseline:
            plan.notes.append(f"This is the floor of the commit's baseline, {str(version.sha)[:10]}.")
        self._add_reference(plan, cases)
        return plan

    def _rescore(self, outputs_of: str | None) -> Plan:
        plan, cases = self._candidate("rescore", 0)
        current, baseline = plan.candidate, self._baseline
        old = self._try_own(baseline) if baseline and not outputs_of else None
        with self.service.db.read() as tx:
            plan.old_builds = builds.pins(builds.known(tx, self.revision.repo))
            window = draws.Window(plan.old_builds, 1)
            stored = old and any(
                each.slots for each in draws.survey(tx, [(row.key, ()) for row in old.rows], window)
            )
        job = None
        if not (baseline and old and stored and old.parts != current.parts):
            job = self._job_to_rescore(outputs_of, baseline.sha if baseline and stored else None)
            baseline, old = self._outputs_of(job, plan) if job else (baseline, old)
        if not (baseline and old and (stored or job)):
            raise BadInput("there are no stored outputs of this suite to score; run it first")
        plan.sides[CANDIDATE] = replace(self.sides.against(baseline, current, cases), problem=None)
        plan.sides[BRIDGE] = _bridge(old, _same_questions(baseline, old, plan.candidate, ()), plan.candidate)
        plan.panels = self.sides.panels
        return plan

    def _job_to_rescore(self, named: str | None, sha: str | None) -> JobRow | None:
        repo, path, j = self.revision.repo, self.revision.path, jobs_table.c
        with self.service.db.read() as tx:
            if not named:
                drew = j.kind.in_(("evaluate", "noise_floor"))
                return jobs.latest(tx, repo, path, drew, *([j.sha == sha] if sha else []))
            job = jobs.find(tx, named)
        if (job.repo, job.suite, job.state) != (repo, path, "done") or job.kind == "calibration":
            raise BadInput(f"outputs_of: job {named} is not a finished job of this suite")
        return job

    def _outputs_of(self, job: JobRow, plan: Plan) -> tuple[Version, Side]:
        earlier = plans.load(self.service.db, job.plan)
        side = earlier.candidate
        panels = [self.sides.adopt(panel) for panel in earlier.panels]
        old = replace(side, rows=[row._replace(panel=panels[row.panel]) for row in side.rows])
        plan.old_builds = orjson.loads(job.summary)["builds"]
        return Version(side.sha, target_for(side.target), side.snapshot, {}), old

    def _candidate(self, kind: Kind, repeats: int) -> tuple[Plan, list[Case]]:
        revision, parent = self.revision, self._parent
        own = self.sides.versions.of(revision.own, revision.sha)
        deleted = [case for case in parent.cases if case.id not in own.fields] if parent else []
        side, cases = self.sides.own(own, [] if revision.working_tree else deleted)
        plan = self._plan(kind, repeats, side, cases)
        if parent:
            for case in own.fields.keys() - parent.fields.keys():
                plan.cases[case] = plan.cases[case]._replace(listed="added")
            for gone in deleted:
                info = plan.cases.get(gone.id) or CaseInfo(label_of(gone.fields))
                plan.cases[gone.id] = info._replace(listed="removed")
        return plan, cases

    def _plan(self, kind: Kind, repeats: int, side: Side, cases: list[Case]) -> Plan:
        revision, policy = self.revision, self.revision.policy.suite
        severity = {case.id: case.severity for case in policy.cases}
        quarantined = {entry.case for entry in policy.quarantine}
        infos = {
            case.id: CaseInfo(
                label_of(case.fields),
                tuple(case.tags),
                severity.get(case.id, case.severity),
                case.id in quarantined,
            )
            for case in cases
        }
        if all(info.quarantined for info in infos.values()):
            raise BadInput(f"{revision.path}: the trusted branch quarantines every case of this commit")
        entries = [entry.model_dump(mode="json") for entry in policy.quarantine]
        plan = Plan(kind, repeats, self.epoch, {CANDIDATE: side}, self.sides.panels, infos, entries)
        gate = policy.gate
        plan.threshold, plan.tolerance, plan.max_repeats = gate.threshold, gate.tolerance, gate.max_repeats
        plan.on_trusted, plan.notes = revision.on_trusted, revision.notes
        return plan

    def _add_reference(self, plan: Plan, cases: list[Case]) -> None:
        if self.reference:
            with self.service.db.read() as tx:
                frozen = Version.thaw(blobs.get(tx, orjson.loads(self.reference.detail)["version"]))
            plan.sides[REFERENCE] = self.sides.against(frozen, plan.candidate, cases)
        plan.panels = self.sides.panels

    @cached_property
    def _baseline(self) -> Version | None:
        return self._try_version(self.revision.baseline_sha)

    @cached_property
    def _parent(self) -> Version | None:
        """The baseline too, unless that is a release tag."""
        sha = self.revision.parent_sha
        return self._baseline if sha == self.revision.baseline_sha else self._try_version(sha)

    def _try_version(self, sha: str | None) -> Version | None:
        loaded = self.revision.earlier(sha)
        try:
            return self.sides.versions.of(loaded, sha, self.revision.own) if loaded else None
        except BadInput as error:
            self.revision.notes.append(
                f"Commit {str(sha)[:10]} cannot run, so it is not compared with: {error}"
            )
            return None

    def _try_own(self, version: Version) -> Side | None:
        try:
            return self.sides.own(version)[0]
        except BadInput:
            return None


def _same_questions(version: Version, old: Side, new: Side, cases: Sequence[Case]) -> set[str]:
    """The cases whose old expectations still apply. `new` is the version's target on the new `cases`."""
    keys = {row.case: row.key for row in new.rows}
    same = {row.case for row in old.rows if keys.get(row.case) == row.key}
    # Code is handed the whole case, so an edited expectation changes its key but not its question.
    read = to_json([scorer.identity() for scorer in version.scorers]).lower()
    for case in cases if old.snapshot else ():
        before = version.fields.get(case.id)
        if before is not None and case.id in keys:
            edited = [name.lower() for name in before if case.fields.get(name) != before[name]]
            if all(name in read and name not in INPUT_FIELDS for name in edited):
                same.add(case.id)
    return same


def _bridge(old: Side, cases: set[str], outputs: Side) -> Side:
    """The old checks on a side's outputs."""
    keys = {row.case: row.key for row in outputs.rows}
    return replace(old, rows=[row._replace(key=keys[row.case]) for row in old.rows if row.case in cases])


def label_of(fields: dict[str, Any]) -> str:
    """The start of a case's input, since a derived id tells a reader nothing."""
    named = (value for name, value in fields.items() if name.lower() in INPUT_FIELDS)
    value = next(named, None) or next((value for name, value in fields.items() if name != "id"), "")
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        value = value[-1].get("content", value)
    text = value if isinstance(value, str) else to_json(value)
    return storable(" ".join(text[:_LABEL_LENGTH].split()))
