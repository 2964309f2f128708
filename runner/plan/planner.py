"""What planning any kind of job starts from: the commit's versions, its cases and its limits."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson

from runner.errors import BadInput
from runner.ledger import audit, blobs, builds, draws
from runner.ledger.database import storable, to_json
from runner.ledger.spend import nanos
from runner.plan.commits import Revision, SuiteInTree
from runner.plan.model import CANDIDATE, OLD_SCORERS, REFERENCE, CaseInfo, Plan, Row, Side
from runner.plan.render import Renderer
from runner.plan.timeouts import apply_timeouts
from runner.plan.versions import Version
from runner.service import Service
from runner.stats.limits import NO_LIMITS, Limits
from runner.suites.suite import Case, GateRule
from runner.views.base import Kind, MetricKey
from runner.views.requests import SuiteAt
from scorers.files import in_words
from scorers.judges import INPUT_FIELDS
from workers.providers.settings import NotSetUp, check_model, price_of

DEFAULT_BUDGET_USD = 10.0
_LABEL_LENGTH = 120


class Planner:
    def __init__(self, service: Service, at: SuiteAt) -> None:
        self.service = service
        self.revision = revision = Revision(service, at)
        self.settings = service.repo_settings(revision.repo)
        if self.settings.own_machine or not service.settings.redis_url:  # this process is also the worker
            service.note_environment(revision.repo)
        with service.db.read() as tx:
            self.environments = builds.environments(tx, revision.repo)
            self.epoch = audit.epochs_started(tx, revision.repo)
            self.reference = audit.latest(tx, revision.repo, "reference", revision.path)
        self.renderer = Renderer(revision, self.epoch, self.environments.in_keys, self.settings)
        self._working: dict[str | None, tuple[Version | None, str | None]] = {}

    @cached_property
    def own(self) -> Version:
        return self.renderer.versions.of(self.revision.own, self.revision.sha)

    @property
    def parent(self) -> Version | None:
        return self.last_working(self.revision.parent_sha)[0]

    @property
    def baseline(self) -> Version | None:
        """The parent, unless the gate names release tags."""
        return self.last_working(self.revision.baseline_sha)[0]

    def last_working(self, sha: str | None) -> tuple[Version | None, str | None]:
        """The newest version from `sha` back that can be rendered, and what is wrong with a newer one."""

        def version_of(found: SuiteInTree) -> Version:
            version = self.renderer.versions.of(found, found.tree.sha)
            # A mistyped template shows on any one case.
            self.renderer.own(replace(version, cases=version.cases[:1]))
            return version

        if sha not in self._working:
            self._working[sha] = self.revision.last_working(sha, version_of)
        return self._working[sha]

    def start(self, kind: Kind, repeats: int, side: Side, cases: list[Case]) -> Plan:
        """A plan with this candidate, under the trusted gate."""
        policy = self.revision.policy.suite
        severity = {case.id: case.severity for case in policy.cases}
        trusted = {case.id: case.tags for case in policy.cases if kind == "evaluate"}
        watched = {tag for tags in trusted.values() for tag in tags}

        def tags_of(case: Case) -> tuple[str, ...]:
            """A commit cannot take a case out of a tag, nor dilute a tag with other cases."""
            known = trusted.get(case.id, case.tags)
            return (*known, *(tag for tag in case.tags if tag not in known and tag not in watched))

        quarantined = {entry.case for entry in policy.quarantine}
        infos = {
            case.id: CaseInfo(
                label_of(case.fields),
                tags_of(case),
                severity.get(case.id, case.severity),
                case.id in quarantined,
            )
            for case in cases
        }
        if all(info.quarantined for info in infos.values()):
            raise BadInput(f"{self.revision.path}: the trusted branch quarantines every case of this commit")
        return Plan(
            kind,
            repeats,
            self.epoch,
            {CANDIDATE: side},
            [],
            infos,
            quarantine=[entry.model_dump(mode="json") for entry in policy.quarantine],
            threshold=policy.gate.threshold,
            tolerance=policy.gate.tolerance,
            max_repeats=policy.gate.max_repeats,
            rules=_by_metric(policy.gate.rules or ()) if kind == "evaluate" else [],
            on_trusted=self.revision.on_trusted,
            case_fields=self.renderer.keep_fields(cases),
        )

    def add_reference(self, plan: Plan, cases: list[Case]) -> None:
        if self.reference:
            with self.service.db.read() as tx:
                frozen = Version.thaw(blobs.get(tx, orjson.loads(self.reference.detail)["version"]))
            plan.sides[REFERENCE] = self.renderer.against(frozen, plan.candidate, cases)

    def finish(self, plan: Plan) -> Plan:
        """Add what is known only once every side is rendered."""
        with self.service.db.read() as tx:
            renamed = apply_timeouts(tx, plan)
            drawn = {
                row.key for side in plan.sides.values() for row in side.rows if self.renderer.reads_steps
            }
            plan.before_steps = bool(drawn) and draws.any_before_steps(tx, drawn)
        self.renderer.requests |= {new: self.renderer.requests[old] for new, old in renamed.items()}
        plan.scorer_sets = self.renderer.scorer_sets
        plan.environment = self.environments.latest if self.renderer.run_code else None
        return plan

    def was_drawn(self, rows: list[Row]) -> bool:
        with self.service.db.read() as tx:
            window = draws.Window(builds.pins(builds.known(tx, self.revision.repo)), 1)
            return any(each.slots for each in draws.survey(tx, [(row.key, ()) for row in rows], window))

    def budget(self, asked: float | None, *, admin: bool) -> int:
        """In nanodollars. Anyone may go below the trusted branch's budget, and only an admin above it."""
        revision, most = self.revision, self.settings.job_budget_usd
        # A suite that the trusted branch lacks is its own policy, and must not set its own limit.
        is_trusted = revision.working_tree or revision.on_trusted or revision.policy is not revision.own
        trusted = revision.policy.suite.budget_usd if is_trusted else None
        limit = next(usd for usd in (trusted, most, DEFAULT_BUDGET_USD) if usd is not None)
        if admin and asked is not None:
            limit = asked
        wanted = revision.own.suite.budget_usd if asked is None else asked
        return nanos(min(usd for usd in (wanted, limit, most) if usd is not None))

    def check_models(self, plan: Plan, *, calls: bool = True) -> None:
        """Refuse what the candidate cannot call. Any other side then falls back on its stored draws."""
        for role, side in plan.sides.items():
            drawing = side.models + ([user["model"]] if (user := side.target.get("user")) else [])
            for model in side.judges if role in OLD_SCORERS or not plan.repeats else drawing + side.judges:
                try:
                    check_model(self.service.providers, model)
                except ValueError as error:
                    if isinstance(error, NotSetUp) and not calls:
                        note = f"A run would stop, because {error}."
                        plan.notes += [] if note in plan.notes else [note]
                    elif role == CANDIDATE or plan.variants:
                        raise BadInput(str(error)) from None
                    else:
                        side.problem = side.problem or str(error)
        for model in plan.candidate.models if any(key.measure == "cost" for key, _ in plan.rules) else ():
            if price_of(self.service.providers, model) is None:
                raise BadInput(
                    f"{self.revision.path} has a rule on cost, but {model} has no known price. "
                    "Set `prices` for its provider in the settings, or put the rule on `tokens`."
                )


def _by_metric(rules: Iterable[GateRule]) -> list[tuple[MetricKey, Limits]]:
    found: dict[MetricKey, Limits] = {}
    for rule in rules:
        found[rule.key] = replace(found.get(rule.key, NO_LIMITS), **rule.limits)
    return list(found.items())


def label_of(fields: dict[str, Any]) -> str:
    """The start of a case's input, since a derived id tells a reader nothing."""
    named = (value for name, value in fields.items() if name.lower() in INPUT_FIELDS)
    value = next(named, None) or next((value for name, value in fields.items() if name != "id"), "")
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        value = value[-1].get("content", value)
    text = in_words(value if isinstance(value, str) else to_json(value))
    return storable(" ".join(text[:_LABEL_LENGTH].split()) + "…" * (len(text) > _LABEL_LENGTH))
