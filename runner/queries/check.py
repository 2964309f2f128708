"""Validate a suite and estimate a run, without making a call."""

import asyncio
import posixpath
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from runner.errors import BadInput
from runner.evaluate.sensitivity import sensitivity
from runner.jobs import load
from runner.ledger import builds, results
from runner.ledger.draws import BEFORE_STEPS, Window
from runner.ledger.spend import dollars, money
from runner.plan.keys import configuration_of
from runner.plan.kinds import plan_job
from runner.plan.model import BASELINE, CANDIDATE, REFERENCE, Row
from runner.plan.planner import Planner
from runner.service import Service
from runner.views.requests import JobRequest
from runner.views.stored import GateSize
from runner.views.suites import Estimate
from scorers.files import as_parts, named_in
from scorers.python import PythonScorer
from workers.errors import Halt
from workers.files import data_url, with_files
from workers.providers.protocols import schema_note, worst_case
from workers.providers.settings import price_of
from workers.targets.base import Code, CodeContext
from workers.targets.code import PythonSpec

_PRICED_CASES = 200  # the worst case is worked out on this many, and scaled
_NOTHING_MEASURED = "Run `fairdraw noise-floor` to learn what drop this suite can miss."


def check_suite(service: Service, request: JobRequest, *, admin: bool) -> Estimate:
    planner = Planner(service, request)
    plan, path = plan_job(planner, request), planner.revision.path
    budget = planner.budget(request.budget_usd, admin=admin)
    planner.check_models(plan, calls=False)
    sides = [side for role, side in plan.sides.items() if role in (CANDIDATE, BASELINE, REFERENCE)]
    rows = list({row.key: row for side in sides if not side.problem for row in side.rows}.values())
    configurations = [
        configuration_of(plan.sides[role], plan.epoch) for role in plan.sides.keys() & {CANDIDATE, BASELINE}
    ]
    with service.db.read() as tx:
        pins = builds.pins(builds.known(tx, request.repo))
        without = results.unconfirmed_floors(tx, request.repo, path) + [BEFORE_STEPS] * plan.before_steps
        window = Window(pins, plan.window, without=without)
        scores = load.read_scores(tx, plan, rows, window)
        floors = load.floors(tx, request.repo, path, configurations, pins)
        edits = load.recent_edits(tx, request.repo, path)
    floor = next((each for each in floors if not each.summary.unconfirmed), None)
    gate = GateSize(
        cases=len(plan.gated_keys(plan.candidate)), tolerance=plan.tolerance, repeats=plan.repeats
    )
    detects = sensitivity(edits, (floor.floor, floor.summary.cases) if floor else None, gate)
    missing = np.maximum(plan.repeats - scores.tally.drawn - scores.pending, 0)
    if plan.times_baseline and BASELINE in plan.sides:  # it is drawn again beside what the commit lacks
        lacks = {row.case: count for row, count in zip(plan.candidate.rows, missing.tolist(), strict=False)}
        timed = {row.key: lacks[row.case] for row in plan.sides[BASELINE].rows}
        missing = np.maximum(missing, [timed.get(row.key, 0) for row in rows])
    draws_missing, to_score = int(missing.sum()), int(missing.sum() + scores.pending.sum())
    sample = [rows[index] for index in np.flatnonzero(missing + scores.pending)[:_PRICED_CASES]]
    calls = [call for row in sample for call in _calls(planner, row)]
    worst = sum(worst_case(service.providers, *call, longest=True) for call in calls)
    dearest = max((worst_case(service.providers, *call) for call in calls), default=0)
    unpriced = sorted({model for model, _ in calls if price_of(service.providers, model) is None})
    scale = to_score / len(sample) if sample else 0
    each_costs = scores.draw_cost or (floor and floor.summary.draw_cost)
    used = sorted({row.scorers for row in plan.candidate.rows})
    return Estimate(
        name=planner.revision.own.suite.name,
        cases=len(plan.candidate.rows),
        quarantined=sum(info.quarantined for info in plan.cases.values()),
        repeats=plan.repeats,
        scorers=list({scorer.name: None for place in used for scorer in plan.scorer_sets[place]}),
        baseline_sha=plan.sides[BASELINE].sha if BASELINE in plan.sides else None,
        draws_stored=len(rows) * plan.repeats - draws_missing,
        draws_missing=draws_missing,
        calls=round(len(calls) * scale),
        cost_usd=dollars(each_costs * to_score) if each_costs else None if to_score else 0.0,
        worst_cost_usd=None if unpriced or not plan.candidate.models else dollars(worst * scale),
        budget_usd=dollars(budget),
        detectable_drop=detects.detectable_drop if detects else None,
        detectable_drop_by_repeats=detects.by_repeats if detects else {},
        cases_for_tolerance=detects.cases_for_tolerance if detects else {},
        floor_stale=bool(floor and floor.stale),
        notes=[
            *plan.notes,
            *_check_imports(planner),
            *sorted({note for call in calls if (note := schema_note(service.providers, *call))}),
            *(_unpriced(service, model) for model in unpriced),
            *_advice(plan.tolerance is not None and BASELINE in plan.sides, dearest, budget),
            *(detects.notes if detects else [_NOTHING_MEASURED]),
        ],
    )


def _calls(planner: Planner, row: Row) -> list[tuple[str, dict[str, Any]]]:
    """The model calls of one draw. A judge's prompt is stood in for by its options."""

    def urls(value: object) -> dict[str, str]:
        return {name: data_url(name, planner.renderer.versions.read(name)) for name in named_in(value)}

    request = orjson.loads(planner.renderer.requests[row.key][1])
    request, user = with_files(request, urls(request)), request.get("user")
    turns = user["max_turns"] if user else 1 + len(request.get("turns", ()))
    calls = [(request["model"], request)] * turns if "model" in request else []
    if user:
        calls += [(user["model"], _asking(user["goal"], user))] * turns
    for key in row.checks:
        text = planner.renderer.checks[key][1]
        check = orjson.loads(text)
        if "model" in check:
            calls += [(check["model"], _asking(as_parts(text, urls(text)), check))] * check.get("samples", 1)
    return calls


def _asking(content: object, options: dict[str, Any]) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": content}], "params": options.get("params", {})}


def _unpriced(service: Service, model: str) -> str:
    provider, _, name = model.partition("/")
    price = service.providers[provider].fallback_price
    return (
        f"{model} has no known price. Unless its replies name a known model, its cost is estimated at "
        f"${price.input:g} a million input tokens and ${price.output:g} a million output tokens. "
        f'Set `prices."{name}"` under [providers.{provider}] in the settings.'
    )


def _advice(sequential: bool, dearest: int, budget: int) -> list[str]:
    notes = []
    if sequential:
        notes.append("Where the result is close, a run adds repeats, and so costs more than this.")
    if dearest > budget / 20:
        room = f"lets only {budget // dearest} run at once" if budget >= dearest else "is too small for one"
        notes.append(
            f"One call could cost {money(dearest)}, so the budget {room}. Raise it, or set a lower "
            "`max_tokens` in `params`."
        )
    return notes


def _check_imports(planner: Planner) -> list[str]:
    """Locally it imports them, and raises `BadInput`. A server runs no code, so it only gives notes."""
    own, service, versions = planner.own, planner.service, planner.renderer.versions
    scorers = [*own.scorers, *(scorer for case in own.cases for scorer in case.scorers)]
    functions = {
        (each.function, each.snapshot): Code(each.function, each.setup, each.timeout)
        for each in scorers
        if isinstance(each, PythonScorer)
    }
    if isinstance(own.target, PythonSpec):
        functions[own.target.python, own.snapshot] = own.target.code()
    if not functions or planner.revision.repo != service.local_name:
        return [
            f"The module of {name} is not in `sources`. Unless it is installed, a run will stop."
            for name, snapshot in functions
            if not _holds(versions.paths(snapshot or ""), name)
        ]
    from workers.targets.children.pool import try_import  # aiohttp is slow to import

    context = CodeContext(
        access=planner.settings,
        snapshot=None,
        folder=own.folder or "",
        files=versions.files,
        data_dir=service.data_dir,
        repo=planner.revision.repo,
    )
    try:
        notes = {
            asyncio.run(try_import(code, replace(context, snapshot=snapshot)))
            for (_, snapshot), code in functions.items()
        }
    except Halt as halt:
        raise BadInput(str(halt)) from None
    return sorted(notes - {""})


def _holds(paths: list[str], function: str) -> bool:
    module = posixpath.normpath(function.partition(":")[0]).removesuffix(".py").replace(".", "/").lstrip("/")
    return any(f"/{path}".endswith((f"/{module}.py", f"/{module}/__init__.py")) for path in paths)
