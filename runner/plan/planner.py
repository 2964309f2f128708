"""From a revision to a plan, for each kind of job. Nothing here writes or spends."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson

from runner.errors import BadInput
from runner.ledger import audit, blobs, builds, draws, environments, jobs
from runner.ledger.database import storable, to_json
from runner.ledger.jobs import JobRow
from runner.plan import model as plans
from runner.plan.commits import Revision, SuiteInTree
from runner.plan.model import BASELINE, BRIDGE, CANDIDATE, CROSS, FALLBACK, REFERENCE, CaseInfo, Plan, Side
from runner.plan.render import Sides
from runner.plan.versions import Version
from runner.service import Service
from runner.settings import FLOOR_REPEATS
from runner.suites.suite import Case
from runner.suites.templates import renderer
from runner.views.base import Kind
from runner.views.requests import JobRequest
from scorers.judges import INPUT_FIELDS
from workers.targets.registry import target_for

_LABEL_LENGTH = 120
_SAMPLED_CASES = 50  # enough to see whether a side has ever been drawn


class Planner:
    def __init__(self, service: Service, revision: Revision) -> None:
        self.service, self.revision = service, revision
        self.settings = service.repo_settings(revision.repo)
        if self.settings.own_machine or not service.settings.redis_url:  # this process is also the worker
            service.note_environment(revision.repo)
        with service.db.read() as tx:
            self.environments = environments.known(tx, revision.repo)
            self.epoch = audit.epochs_started(tx, revision.repo)
            self.reference = audit.latest(tx, revision.repo, "reference", revision.path)
        self.sides = Sides(revision, self.epoch, self.environments.in_keys, self.settings)
        self._working: dict[str | None, tuple[Version | None, str | None]] = {}

    def repeats(self, request: JobRequest) -> int:
        if request.kind == "rescore":
            return 0
        if request.kind == "noise_floor":
            schedule = self.settings.noise_floor
            if request.repeats == 1:
                raise BadInput("repeats: a noise floor needs at least 2")
            return request.repeats or (schedule.repeats if schedule else FLOOR_REPEATS)
        asked = request.repeats or self.revision.own.suite.repeats
        return max(asked, self.revision.policy.suite.least_repeats)

    def plan(self, request: JobRequest) -> Plan:
        if request.kind == "evaluate":
            plan = self._evaluation(request)
        elif request.kind == "noise_floor":
            plan = self._noise_floor(self.repeats(request))
        else:
            plan = self._rescore(request.outputs_of)
        plan.environment = self.environments.latest if self.sides.run_code else None
        return plan

    def _evaluation(self, request: JobRequest) -> Plan:
        plan, cases = self._candidate("evaluate", self.repeats(request))
        if plan.repeats > (request.repeats or self.revision.own.suite.repeats):
            plan.notes.append(f"The suite asks for at least {plan.repeats} repeats, so that many are used.")
        plan.final_repeats = self.revision.trusted.suite.repeats
        candidate = plan.candidate
        baseline, problem = self._last_working(self.revision.baseline_sha)
        parent, _ = self._last_working(self.revision.parent_sha)
        same_target = same_instrument = False
        if parent:
            before = self.sides.against(parent, candidate, cases)
            same_target = plan.gated_keys(before) == plan.gated_keys(candidate)
            same_instrument = parent.with_cases(self._new_critical).parts == candidate.parts
        plan.exempt = same_target and same_instrument and not self.revision.on_trusted
        if baseline:
            side = before if baseline is parent else self.sides.against(baseline, candidate, cases)
            baseline = baseline.with_cases(self._new_critical)
            plan.sides[BASELINE], plan.baseline_parts = side, baseline.parts
            if baseline.parts != candidate.parts:
                old = self._own(baseline)
                same = _same_questions(baseline, old, side, cases)
                plan.sides[BRIDGE] = _bridge(old, same, side)
                if not (same_target or same_instrument):
                    plan.sides[CROSS] = _bridge(old, same, candidate)
            if problem:
                instead = f"{str(baseline.sha)[:10]}, the last commit that worked"
                plan.notes.append(f"This is compared with {instead}. The suite is broken in {problem}")
        elif problem:
            plan.gap = (
                f"There is nothing to compare with, because the suite is broken in {problem.rstrip('.')}. "
                "No earlier commit works either. If this commit is the repair, ask an admin to override."
            )
        else:
            plan.gap = self.revision.why_no_baseline()
        if lacking := sorted({case.id for case in self._new_critical} - {row.case for row in candidate.rows}):
            plan.gap = (
                f"The trusted branch has a new critical case, {lacking[0]}, that does not fit this commit's "
                "prompt or scorers. Rebase onto that branch."
            )
        self._add_reference(plan, cases)
        return plan

    def _add_fallback(self, plan: Plan, cases: list[Case]) -> None:
        """Only a call can show that a baseline's model or code does not run, and by then there is no git."""
        baseline = plan.sides[BASELINE]
        if baseline.rows is plan.candidate.rows or self._was_drawn(baseline) or not baseline.sha:
            return
        older, _ = self._last_working(self.revision.last_accepted(baseline.sha))
        if older and (older.stored_target, older.snapshot) != (baseline.target, baseline.snapshot):
            plan.sides[FALLBACK] = self.sides.against(older, plan.candidate, cases)

    def _noise_floor(self, repeats: int) -> Plan:
        revision = self.revision
        # Fresh draws of a candidate would show its scores before its verdict.
        of_baseline = not (revision.on_trusted or revision.working_tree)
        version = self._last_working(revision.baseline_sha)[0] if of_baseline else self._own_version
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
        current, (baseline, _) = plan.candidate, self._last_working(self.revision.baseline_sha)
        old = self._own(baseline) if baseline and not outputs_of else None
        stored = old and self._was_drawn(old, len(old.rows))
        with self.service.db.read() as tx:
            plan.old_builds = builds.pins(builds.known(tx, self.revision.repo))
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
        repo, path = self.revision.repo, self.revision.path
        with self.service.db.read() as tx:
            if not named:
                return jobs.newest(tx, repo, path, jobs.DRAWING, sha=sha)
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
        revision, own = self.revision, self._own_version
        parent, _ = self._last_working(revision.parent_sha)
        deleted = [case for case in parent.cases if case.id not in own.fields] if parent else []
        critical = self._new_critical if kind == "evaluate" else []
        replaced = {case.id for case in critical}
        if replaced:
            own = replace(own, cases=[case for case in own.cases if case.id not in replaced])
        side, cases = self.sides.own(own, [] if revision.working_tree else [*deleted, *critical])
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
        plan.on_trusted = revision.on_trusted
        return plan

    def _add_reference(self, plan: Plan, cases: list[Case]) -> None:
        if self.reference:
            with self.service.db.read() as tx:
                frozen = Version.thaw(blobs.get(tx, orjson.loads(self.reference.detail)["version"]))
            plan.sides[REFERENCE] = self.sides.against(frozen, plan.candidate, cases)
        plan.panels = self.sides.panels

    @cached_property
    def _own_version(self) -> Version:
        return self.sides.versions.of(self.revision.own, self.revision.sha)

    @cached_property
    def _new_critical(self) -> list[Case]:
        """The critical cases that the trusted branch has added or edited since this commit left it."""
        revision = self.revision
        if revision.on_trusted or revision.policy is revision.own:
            return []
        parent, own = self._last_working(revision.parent_sha)[0], self._own_version
        before = parent.fields if parent else {}
        new = [
            case
            for case in revision.policy.suite.cases
            if case.severity == "critical" and own.fields.get(case.id) == before.get(case.id) != case.fields
        ]
        return self.sides.versions.pinned(revision.policy, new)

    def _last_working(self, sha: str | None) -> tuple[Version | None, str | None]:
        def version_of(found: SuiteInTree) -> Version:
            version = self.sides.versions.of(found, found.tree.sha)
            self.sides.own(replace(version, cases=version.cases[:1]))  # a mistyped template shows on any case
            return version

        if sha not in self._working:
            self._working[sha] = self.revision.last_working(sha, version_of)
        return self._working[sha]

    def _own(self, version: Version) -> Side:
        return self.sides.own(version, strict=False)[0]

    def _was_drawn(self, side: Side, cases: int = _SAMPLED_CASES) -> bool:
        with self.service.db.read() as tx:
            window = draws.Window(builds.pins(builds.known(tx, self.revision.repo)), 1)
            stored = draws.survey(tx, [(row.key, ()) for row in side.rows[:cases]], window)
        return any(each.slots for each in stored)


def _same_questions(version: Version, old: Side, new: Side, cases: Sequence[Case]) -> set[str]:
    """The cases whose old expectations still apply. `new` is the version's target on the new `cases`."""
    keys = {row.case: row.key for row in new.rows}
    same = {row.case for row in old.rows if keys.get(row.case) == row.key}
    # Code is handed the whole case, so an edited expectation changes its key but not its question.
    earlier = {case.id: case for case in version.cases} if old.snapshot else {}
    for case in cases:
        if case.id not in same and case.id in keys and (before := earlier.get(case.id)):
            edited = [name for name, value in before.fields.items() if case.fields.get(name) != value]
            if all(_is_expectation(version, before, name, case.fields.get(name)) for name in edited):
                same.add(case.id)
    return same


def _is_expectation(version: Version, case: Case, name: str, value: Any) -> bool:
    """Whether the field is no input, and giving it this value changes one of the case's checks."""

    def checks(fields: dict[str, Any]) -> list[dict[str, Any]]:
        return [each.bind(renderer(fields), fields).identity() for each in (*version.scorers, *case.scorers)]

    try:
        return name.lower() not in INPUT_FIELDS and checks(case.fields) != checks(case.fields | {name: value})
    except ValueError:  # a scorer reads it, and cannot use the new value
        return True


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
