"""The plan for each kind of job: which sides it has, on which cases."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from runner.errors import BadInput
from runner.ledger import builds, jobs
from runner.plan import keys
from runner.plan import model as plans
from runner.plan.model import (
    BASELINE,
    CANDIDATE,
    FALLBACK,
    OLD_ON_BASELINE,
    OLD_ON_CANDIDATE,
    CaseInfo,
    Plan,
    Row,
    Side,
)
from runner.plan.planner import Planner, label_of
from runner.plan.versions import Version
from runner.settings import FLOOR_REPEATS
from runner.suites.suite import Case
from runner.suites.templates import renderer
from runner.views.base import TRIALS, Kind
from runner.views.requests import CalibrationRequest, JobRequest, LabelledOutput
from runner.views.stored import Summary
from scorers.judges import INPUT_FIELDS
from scorers.options import data
from scorers.output import Output, ToolCall
from workers.targets.registry import target_for

_MOST_SKIPPED_COMMITS = 200
_SAMPLED_CASES = 50  # enough to see whether a side has ever been drawn


def plan_job(planner: Planner, request: JobRequest) -> Plan:
    make = {"evaluate": _evaluation, "noise_floor": _noise_floor, "rescore": _rescore}[request.kind]
    return planner.finish(make(planner, request))


def repeats_of(planner: Planner, request: JobRequest) -> int:
    if request.kind == "rescore":
        return 0
    if request.kind == "noise_floor":
        if request.repeats == 1:
            raise BadInput("repeats: a noise floor needs at least 2")
        schedule = planner.settings.noise_floor
        return request.repeats or (schedule.repeats if schedule else FLOOR_REPEATS)
    own, trusted = planner.revision.own.suite, planner.revision.policy.suite
    return (
        max(request.repeats, trusted.least_repeats) if request.repeats else max(own.repeats, trusted.repeats)
    )


def _evaluation(planner: Planner, request: JobRequest) -> Plan:
    revision, critical = planner.revision, _new_critical_cases(planner)
    plan, cases = _candidate(planner, "evaluate", repeats_of(planner, request), critical)
    if plan.repeats > (request.repeats or revision.own.suite.repeats):
        plan.notes.append(f"The suite asks for at least {plan.repeats} repeats, so that many are used.")
    plan.final_repeats = revision.trusted.suite.repeats
    baseline, problem = planner.last_working(revision.baseline_sha)
    if baseline:
        _add_baseline(planner, plan, cases, baseline, critical)
        if problem:
            instead = f"{str(baseline.sha)[:10]}, the last commit that worked"
            plan.notes.append(f"This is compared with {instead}. The suite is broken in {problem}")
    elif problem:
        plan.gap = (
            f"There is nothing to compare with, because the suite is broken in {problem.rstrip('.')}. "
            "No earlier commit works either. If this commit is the repair, ask an admin to override."
        )
    else:
        plan.gap = revision.why_no_baseline()
    if lacking := sorted({case.id for case in critical} - {case.id for case in cases}):
        plan.gap = (
            f"The trusted branch has a new critical case, {lacking[0]}, that does not fit this commit's "
            "prompt or scorers. Rebase onto that branch."
        )
    planner.add_reference(plan, cases)
    return plan


def _candidate(
    planner: Planner, kind: Kind, repeats: int, critical: Sequence[Case] = ()
) -> tuple[Plan, list[Case]]:
    """The commit on its own cases, on those that it deletes, and on the trusted branch's `critical` ones."""
    own, parent, replaced = planner.own, planner.parent, {case.id for case in critical}
    deleted = [case for case in parent.cases if case.id not in own.fields] if parent else []
    if replaced:
        own = replace(own, cases=[case for case in own.cases if case.id not in replaced])
    side, cases = planner.renderer.own(own, [] if planner.revision.working_tree else [*deleted, *critical])
    plan = planner.start(kind, repeats, side, cases)
    for case in own.fields.keys() - parent.fields.keys() if parent else ():
        plan.cases[case] = plan.cases[case]._replace(listed="added")
    for gone in deleted:
        plan.cases[gone.id] = plan.cases.get(gone.id, CaseInfo(label_of(gone.fields)))._replace(
            listed="removed"
        )
    return plan, cases


def _new_critical_cases(planner: Planner) -> list[Case]:
    """Those that the trusted branch has added or edited since this commit left it."""
    revision = planner.revision
    if revision.on_trusted or revision.policy is revision.own:
        return []
    own, before = planner.own.fields, planner.parent.fields if planner.parent else {}
    new = [
        case
        for case in revision.policy.suite.cases
        if case.severity == "critical" and own.get(case.id) == before.get(case.id) != case.fields
    ]
    return planner.renderer.versions.pinned(revision.policy, new)


def _add_baseline(
    planner: Planner, plan: Plan, cases: list[Case], baseline: Version, critical: Sequence[Case]
) -> None:
    render, candidate, parent = planner.renderer, plan.candidate, planner.parent
    side = plan.sides[BASELINE] = render.against(baseline, candidate, cases)
    # A commit answers only for what it changes itself, also where the baseline is an older release.
    same_target = same_scorers = False
    if parent:
        before = side if parent is baseline else render.against(parent, candidate, cases)
        same_target = plan.gated_keys(before) == plan.gated_keys(candidate)
        same_scorers = parent.with_cases(critical).parts == candidate.parts
    plan.exempt = same_target and same_scorers and not plan.on_trusted
    proposes_target = parent and not (same_target or plan.on_trusted or planner.revision.working_tree)
    if proposes_target:
        plan.gap = _cases_lost(planner, plan, {case.id for case in cases})
    if parent and plan.on_trusted and not same_scorers:
        plan.changed_in = _commit_that_changed_scoring(planner, parent)

    baseline = baseline.with_cases(critical)
    plan.baseline_parts = baseline.parts
    if baseline.parts != candidate.parts:
        old, _ = render.own(baseline.with_user_of(candidate.target), strict=False)
        same = _same_questions(baseline, old, side, cases)
        plan.sides[OLD_ON_BASELINE] = _old_checks_on(old, same, side)
        if proposes_target:
            plan.gap = plan.gap or _critical_reworded(planner, plan, {row.case for row in old.rows} - same)
        if not (same_target or same_scorers):
            plan.sides[OLD_ON_CANDIDATE] = _old_checks_on(old, same, candidate)

    # Only a call can show that the baseline's model or code does not run, and by then there is no git.
    if side.sha and side.rows is not candidate.rows and not planner.was_drawn(side.rows[:_SAMPLED_CASES]):
        older, _ = planner.last_working(planner.revision.last_accepted(side.sha))
        if older and (older.stored_target, older.snapshot) != (side.target, side.snapshot):
            plan.sides[FALLBACK] = render.against(older, candidate, cases)


def _cases_lost(planner: Planner, plan: Plan, run: set[str]) -> str | None:
    """Deleted cases still count, so those that no longer fit the commit could hide a drop.

    Cases are counted and not matched, because a new column changes every derived id.
    """
    gated = {case: info for case, info in plan.cases.items() if not info.quarantined}
    trusted = planner.revision.policy.suite
    quarantined = {entry.case for entry in trusted.quarantine}
    lost = sorted(gated.keys() - run - quarantined)
    critical = {case.id for case in trusted.cases if case.severity == "critical"} - quarantined
    if len(critical) > sum(info.severity == "critical" for info in gated.values()):
        lost = sorted(critical - run)
    elif len(lost) <= sum(info.listed == "added" for info in gated.values()):
        return None
    return (
        f"This commit deletes cases, such as {lost[0]}, that no longer fit its prompt or scorers, so a drop "
        "in them could not show. Keep them, or delete them in a pull request of their own first."
    )


def _critical_reworded(planner: Planner, plan: Plan, reworded: set[str]) -> str | None:
    """An easier question under the same id would hide that the trusted branch's own now fails."""
    own, before = planner.own.fields, planner.parent.fields if planner.parent else {}
    for case in sorted(reworded & own.keys() & before.keys()):
        info = plan.cases[case]
        if info.severity == "critical" and not info.quarantined and own[case] != before[case]:
            return (
                f"This commit changes both the target and the input of the critical case {case}, so a "
                "failure on the old input could not show. Edit that case in a pull request of its own first."
            )
    return None


def _commit_that_changed_scoring(planner: Planner, parent: Version) -> str | None:
    """Commits that were never evaluated may lie between this one and its parent."""
    revision, own = planner.revision, planner.own.parts
    if not (revision.repository and revision.sha) or revision.working_tree:
        return None
    ancestors = revision.repository.ancestors(revision.sha, _MOST_SKIPPED_COMMITS)
    if parent.sha not in ancestors:
        return None
    # Cases change often, so where the scorers have changed too, it is they that are looked for.
    ignored = {"cases"} if set(keys.differences(parent.parts, own)) - {"cases"} else set()

    def differs(sha: str) -> bool:
        version = planner.last_working(sha)[0]
        return version is None or bool(set(keys.differences(version.parts, own)) - ignored)

    skipped = ancestors[: ancestors.index(parent.sha)]
    return [revision.sha, *skipped][bisect_left(skipped, True, key=differs)]


def _noise_floor(planner: Planner, request: JobRequest) -> Plan:
    revision, repeats = planner.revision, repeats_of(planner, request)
    # Fresh draws of a candidate would show its scores before its verdict.
    of_baseline = not (revision.on_trusted or revision.working_tree)
    version = planner.baseline if of_baseline else planner.own
    if version is None:
        raise BadInput(f"{revision.path} is not on the main branch yet: merge it, then measure its noise")
    side, cases = planner.renderer.own(version)
    plan = planner.start("noise_floor", repeats, side, cases)
    if of_baseline:
        plan.notes.append(f"This is the noise of the version before this change, {str(version.sha)[:10]}.")
    planner.add_reference(plan, cases)
    return plan


def _rescore(planner: Planner, request: JobRequest) -> Plan:
    plan, cases = _candidate(planner, "rescore", 0)
    version, old, plan.old_builds = _outputs_to_rescore(planner, plan.candidate, request.outputs_of)
    side = plan.sides[CANDIDATE] = replace(
        planner.renderer.against(version, plan.candidate, cases), problem=None
    )
    plan.sides[OLD_ON_BASELINE] = _old_checks_on(old, _same_questions(version, old, side, ()), side)
    return plan


def _outputs_to_rescore(
    planner: Planner, current: Side, named: str | None
) -> tuple[Version, Side, dict[str, str]]:
    """Their version, their side as it was scored, and its judges' builds.

    They are the named job's, or the baseline's if its scorers differ, or else the newest job's.
    """
    db, repo, path = planner.service.db, planner.revision.repo, planner.revision.path
    baseline = None if named else planner.baseline
    old = planner.renderer.own(baseline, strict=False)[0] if baseline else None
    old = old if old and planner.was_drawn(old.rows) else None
    with db.read() as tx:
        job = (
            jobs.find(tx, named)
            if named
            else jobs.newest(tx, repo, path, jobs.DRAWING, sha=old.sha if old else None)
        )
        if baseline and old and (old.parts != current.parts or job is None):
            return baseline, old, builds.pins(builds.known(tx, repo))
    if job is None:
        raise BadInput("there are no stored outputs of this suite to score; run it first")
    if (job.repo, job.suite, job.state) != (repo, path, "done") or job.kind in ("calibration", *TRIALS):
        raise BadInput(f"outputs_of: job {named} is not a finished run of this suite")
    earlier = plans.load(db, job.plan)
    side, places = earlier.candidate, list(map(planner.renderer.place_of, earlier.scorer_sets))
    old = replace(side, rows=[row._replace(scorers=places[row.scorers]) for row in side.rows])
    version = Version(side.sha, target_for(side.target), side.snapshot, {})
    return version, old, Summary.model_validate_json(job.summary).builds


def plan_calibration(planner: Planner, request: CalibrationRequest) -> Plan:
    """Each labelled output stands as a case, whose draws are that output."""
    version, render = planner.own, planner.renderer
    fitting = [
        each for each in version.scorers if (each.name == request.scorer if request.scorer else each.models())
    ]
    if len(fitting) != 1:
        names = ", ".join(str(scorer.name) for scorer in version.scorers)
        raise BadInput(f"scorer: name the one to calibrate; the suite has {names or 'none'}")
    rows, judge, scorers = [], fitting[0], render.scorer_set(fitting)
    examples = {name: value for case in version.cases for name, value in case.fields.items()}
    for number, row in enumerate(request.rows, 1):
        fields = _as_in_a_run(row.fields, examples)
        try:
            check = render.check(judge, renderer(row.fields | fields), fields)
            key = keys.labelled_key(request.repo, number, output_of(row))
            rows.append(Row(str(number), key, (check,), scorers))
        except (ValueError, TypeError) as error:
            raise BadInput(f"labelled row {number}: {error}") from None
    parts = {name: part for name, part in keys.parts_of(fitting, ()).items() if name != "cases"}
    side = Side(version.sha, version.stored_target, None, [], judge.models(), parts, rows)
    cases, labels = {row.case: CaseInfo("") for row in rows}, [row.label for row in request.rows]
    return planner.finish(Plan("calibration", 0, 0, {CANDIDATE: side}, [], cases, labels=labels))


def output_of(row: LabelledOutput) -> Output:
    calls = [ToolCall(name=call.name, arguments=call.arguments) for call in row.tool_calls]
    for call, given in zip(calls, row.tool_calls, strict=True):
        if given.result is not None:
            call["result"] = given.result
    turns = [turn.model_dump(exclude_defaults=True) for turn in row.conversation]
    return Output(row.output, row.context, calls, conversation=turns)


def _as_in_a_run(columns: Mapping[str, Any], examples: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that are fields of the suite's cases. Any other may be a reviewer's note on the label."""
    names = {name.lower(): name for name in examples}
    fields = {}
    for column, value in columns.items():
        name = column if column in examples else names.get(column.lower())
        if name is None or (name != column and name in columns):
            continue
        fields[name] = value
        if not isinstance(examples[name], str | None):  # a spreadsheet holds lists and numbers as text
            with suppress(ValueError):
                fields[name] = data(value)
    if fields.keys() - {"id"}:
        return fields
    return fields | {name: value for name, value in columns.items() if name.lower() in INPUT_FIELDS}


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


def _old_checks_on(old: Side, cases: set[str], outputs: Side) -> Side:
    keys = {row.case: row.key for row in outputs.rows}
    return replace(old, rows=[row._replace(key=keys[row.case]) for row in old.rows if row.case in cases])
