"""Validate a suite and estimate a run, without making a call."""

from typing import Any

import orjson

from runner.jobs import history
from runner.jobs.budgets import budget_for, vet_models
from runner.jobs.readings import Reader, cost_of_a_draw
from runner.jobs.sensitivity import recent_edits, sensitivity
from runner.ledger import builds, results
from runner.ledger.draws import Window
from runner.ledger.spend import dollars, money
from runner.plan.commits import Revision
from runner.plan.instrument import configuration_of
from runner.plan.model import BASELINE, CANDIDATE, OLD_INSTRUMENT, Row
from runner.plan.planner import Planner
from runner.service import Service
from runner.views.requests import JobRequest
from runner.views.suites import Estimate
from workers.providers.protocols import worst_case
from workers.providers.settings import price_of

_PRICED_CASES = 200  # the worst case is worked out on this many, and scaled
_NOTHING_MEASURED = "Run `fairdraw noise-floor` to learn what drop this suite can miss."


def check_suite(service: Service, request: JobRequest, *, admin: bool) -> Estimate:
    revision = Revision(service, request)
    planner, suite = Planner(service, revision), revision.own.suite
    plan = planner.plan(request)
    budget = budget_for(planner.settings, revision, request.budget_usd, admin=admin)
    vet_models(service, plan)
    drawn = [side for name, side in plan.sides.items() if name not in OLD_INSTRUMENT and not side.problem]
    rows = list({row.key: row._replace(case=row.key) for side in drawn for row in side.rows}.values())
    configurations = [
        configuration_of(plan.sides[name], plan.epoch) for name in (CANDIDATE, BASELINE) if name in plan.sides
    ]
    with service.db.read() as tx:
        pins = builds.pins(builds.known(tx, request.repo))
        window = Window(
            pins, plan.window, without=results.unconfirmed_floors(tx, request.repo, revision.path)
        )
        readings = Reader(tx, plan.panels, window).read(rows)
        floors = history.floors(tx, request.repo, revision.path, configurations, pins)
        edits = recent_edits(tx, request.repo, revision.path)
    floor = next((each for each in floors if not each.unconfirmed), None)
    gated = len(plan.gated_keys(plan.candidate))
    detects = sensitivity(
        edits, (floor.floor, floor.summary["cases"]) if floor else None, gated, plan.tolerance, plan.repeats
    )
    missing = [
        (row, max(0, plan.repeats - readings[row.key].complete - readings[row.key].lacking)) for row in rows
    ]
    draws_missing = sum(count for _, count in missing)
    to_score = draws_missing + sum(each.lacking for each in readings.values())
    sample = [row for row, count in missing if count or readings[row.key].lacking][:_PRICED_CASES]
    calls = [call for row in sample for call in _calls(planner, row)]
    worst = sum(worst_case(service.providers, *call, longest=True) for call in calls)
    dearest = max((worst_case(service.providers, *call) for call in calls), default=0)
    unpriced = sorted({model for model, _ in calls if price_of(service.providers, model) is None})
    scale = to_score / len(sample) if sample else 0
    each_costs = cost_of_a_draw(list(readings.values())) or (floor and floor.summary["draw_cost"])
    return Estimate(
        name=suite.name,
        cases=len(plan.candidate.rows),
        quarantined=sum(info.quarantined for info in plan.cases.values()),
        repeats=plan.repeats,
        scorers=list(
            dict.fromkeys(
                member.name
                for panel in {plan.panels[row.panel] for row in plan.candidate.rows}
                for member in panel
            )
        ),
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
            *(_unpriced(service, model) for model in unpriced),
            *_advice(plan.tolerance is not None and BASELINE in plan.sides, dearest, budget),
            *(detects.notes if detects else [_NOTHING_MEASURED]),
        ],
    )


def _calls(planner: Planner, row: Row) -> list[tuple[str, dict[str, Any]]]:
    """The model calls of one draw. A judge's prompt is stood in for by its options."""
    request = orjson.loads(planner.sides.requests[row.key][1])
    calls = [(request["model"], request)] * (1 + len(request.get("turns", ()))) if "model" in request else []
    for key in row.checks:
        text = planner.sides.checks[key][1]
        check = orjson.loads(text)
        if "model" in check:
            body = {"messages": [{"role": "user", "content": text}], "params": check.get("params", {})}
            calls += [(check["model"], body)] * check.get("samples", 1)
    return calls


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
        notes.append("With a tolerance, the gate may draw more repeats than these.")
    if dearest > budget / 20:
        room = f"lets only {budget // dearest} run at once" if budget >= dearest else "is too small for one"
        notes.append(
            f"One call could cost {money(dearest)}, so the budget {room}. Raise it, or set a lower "
            "`max_tokens` in `params`."
        )
    return notes
