"""The plan of a trial: some of a suite's cases, and a side for each variant of its target."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, cast

from runner.errors import BadInput, Forbidden
from runner.git import paths
from runner.plan import keys
from runner.plan.commits import Revision, SuiteInTree
from runner.plan.model import CANDIDATE, CaseInfo, Plan, Role, Side
from runner.plan.planner import Planner, label_of
from runner.plan.versions import Version
from runner.stats.limits import NO_LIMITS
from runner.suites.documents import as_data, parse_yaml, read_document
from runner.suites.places import Place
from runner.suites.suite import Case, Suite
from runner.views.base import Kind
from runner.views.requests import SuiteAt, TrialRequest, VariantRequest
from workers.targets.base import TargetSpec
from workers.targets.model import ModelSpec
from workers.targets.registry import target_for

_TEXT = {"model", "system", "prompt", "setup", "url"}


def plan_trial(planner: Planner, request: TrialRequest) -> Plan:
    suite, render = planner.revision.own.suite, planner.renderer
    render.for_trial = True
    kind: Kind = "comparison" if request.variants[1:] else "trial"
    plan = Plan(kind, request.repeats or suite.repeats, planner.epoch, {}, [], {})
    cases = render.versions.pinned(planner.revision.own, _chosen(suite, request, plan.notes))
    measured = replace(planner.own, cases=cases)
    plan.cases = {case.id: CaseInfo(label_of(case.fields), tuple(case.tags)) for case in cases}
    plan.case_fields = render.keep_fields(cases)
    if kind == "comparison":  # a rule names the classes that matter, but a trial has no limits
        scorers = {each.name for case in cases for each in (*suite.scorers, *case.scorers)}
        ruled = dict.fromkeys(rule.key for rule in suite.gate.rules or ())
        plan.rules = [(key, NO_LIMITS) for key in ruled if key.label and key.scorer in scorers]
    variants = _Variants(planner, request, plan)
    for variant in request.variants or [VariantRequest(name=suite.name)]:
        if variant.name in plan.variants.values():
            raise BadInput(f"the variant {variant.name!r} is named twice")
        role = cast(Role, f"variant {len(plan.sides) + 1:02}") if plan.sides else CANDIDATE
        plan.sides[role], plan.variants[role] = variants.side(variant, measured), variant.name
    plan.notes += variants.suite_names()
    return planner.finish(plan)


def _chosen(suite: Suite, request: TrialRequest, notes: list[str]) -> list[Case]:
    if request.cases:
        by_id = {case.id: case for case in suite.cases}
        missing = [name for name in request.cases if name not in by_id]
        cases = [by_id[name] for name in dict.fromkeys(request.cases) if name in by_id]
        if missing and not (request.skip_missing and cases):
            raise _unknown(suite, "case", missing[0], by_id)
        if missing:
            notes.append(f"The suite no longer has {len(missing):,} of the cases, such as {missing[0]}.")
    else:
        quarantined = {entry.case for entry in suite.quarantine}
        cases = [case for case in suite.cases if case.id not in quarantined]
    if request.tags:
        known, wanted = {tag for case in suite.cases for tag in case.tags}, set(request.tags)
        if unknown := sorted(wanted - known):
            raise _unknown(suite, "tag", unknown[0], known)
        if not (cases := [case for case in cases if not wanted.isdisjoint(case.tags)]):
            raise BadInput(f"none of the cases asked for has the tag {' or '.join(request.tags)}")
    if request.limit and request.limit < len(cases):
        notes.append(f"These are the first {request.limit:,} of {len(cases):,} cases. --limit takes more.")
    return cases[: request.limit]


def _unknown(suite: Suite, kind: str, name: str, known: Iterable[str]) -> BadInput:
    near = get_close_matches(name[:80], list(known)[:2000], n=3, cutoff=0) if known else []
    hint = f"The nearest: {', '.join(near)}." if near else f"Its cases have no {kind}s."
    return BadInput(f"{suite.path} has no {kind} {name[:80]!r}. {hint}")


class _Variants:
    """Renders each variant's target on the trial's cases, with the trial's scorers."""

    def __init__(self, planner: Planner, request: TrialRequest, plan: Plan) -> None:
        self._planner, self._request, self._plan = planner, request, plan
        self._revisions = {(request.sha, request.suite): planner.revision}

    def side(self, variant: VariantRequest, measured: Version) -> Side:
        render, revision = self._planner.renderer, self._revision(variant)
        loaded = revision.own
        if variant.set:
            own_machine = self._planner.settings.own_machine
            target = _changed(loaded, variant, own_machine=own_machine)
            loaded = replace(loaded, suite=replace(loaded.suite, target=target))
        same = loaded is self._planner.revision.own
        version = measured if same else render.versions.of(loaded, revision.sha)
        try:
            side, _ = render.own(replace(version, cases=measured.cases, scorers=measured.scorers))
        except BadInput as error:
            raise BadInput(f"{variant.name}: {error}") if self._request.variants else error from None
        if side.snapshot and version.folder != measured.folder:
            side.folder = version.folder
        if variant.sha not in (None, self._request.sha) and not version.target.draws_any_commit:
            raise BadInput(
                f"{variant.name}: the target's address has no {{{{ sha }}}}, so every commit would be "
                "answered by the one that is deployed. Compare suites with different addresses instead."
            )
        return side

    def suite_names(self) -> list[str]:
        """A file's name may say nothing of its target, as after an import."""
        names = {path: found.own.suite.name for (_, path), found in self._revisions.items()}
        return [f'{path} is "{name}".' for path, name in names.items()] * (len(set(names.values())) > 1)

    def _revision(self, variant: VariantRequest) -> Revision:
        request, planner = self._request, self._planner
        sha, path = variant.sha or request.sha, variant.suite or request.suite
        if (sha, path) not in self._revisions:
            found = Revision(planner.service, SuiteAt(repo=request.repo, sha=sha, suite=path))
            self._revisions[sha, path] = found
            if _parts(found.own.suite) != _parts(planner.revision.own.suite):
                self._plan.notes.append(
                    f"{variant.name} has other cases or scorers. Only its target is used, so that all "
                    "variants are measured alike."
                )
        return self._revisions[sha, path]


def _parts(suite: Suite) -> dict[str, str]:
    return keys.parts_of(suite.scorers, suite.cases)


def _changed(loaded: SuiteInTree, variant: VariantRequest, *, own_machine: bool) -> TargetSpec:
    target, changes = loaded.suite.target, variant.set
    spec = copy.deepcopy(target.model_dump(mode="json", exclude_defaults=True, by_alias=True))
    instead = "Compare commits with --rev, or suites with --suite."
    if "target.model" in changes and not isinstance(target, ModelSpec):
        raise BadInput(f"{loaded.suite.path}: the target is an app, which picks its own model. {instead}")
    for name, text in changes.items():
        root, *steps = name.split(".")
        if root != "target" or not steps or not all(steps):
            raise BadInput(
                f"cannot set {name!r}. Variants share their cases and scorers, so name a setting of the "
                "target, such as target.system or target.params.temperature."
            )
        holder = spec
        for step in steps[:-1]:
            if not isinstance(holder := holder.setdefault(step, {}), dict):
                raise BadInput(f"cannot set {name!r}: `{step}` has no settings inside it")
        if (value := _value(loaded, name, text, own_machine=own_machine)) is None:
            holder.pop(steps[-1], None)
        else:
            holder[steps[-1]] = value
    # Otherwise a token would be enough to run a command of one's choice, with no commit.
    if not own_machine and ModelSpec.kind not in spec:
        raise Forbidden(f"on a service, only the settings of a model target can be changed. {instead}")
    with Place(spec, variant.name, field="target").checking(type(target).model_fields):
        return target_for(spec)


def _value(loaded: SuiteInTree, name: str, text: str, *, own_machine: bool) -> Any:
    """As in a suite file, but text needs no quotes, whatever colons and braces it holds."""
    is_text = name.rpartition(".")[2] in _TEXT
    structured = text.startswith(("[", "{")) and not text.startswith(("{{", "{%"))
    try:
        value = as_data(parse_yaml(text, name))
    except BadInput:
        if structured and not is_text:
            raise
        return text
    match value:
        case {"file": str(file), **rest} if structured and not rest:
            if not own_machine:  # results show the request, and a token gives no right to read the source
                raise Forbidden(f"on a service, {name} cannot name a file. Give the file's text instead.")
            path = paths.join(loaded.folder, file)
            return as_data(read_document(loaded.tree.read(path), path))
        case None if text.strip() in ("", "null"):
            return None
        case bool() | int() | float() if not is_text:
            return value
        case str() if text.startswith('"'):
            return value
    return value if structured and (not is_text or text.startswith("[{")) else text
