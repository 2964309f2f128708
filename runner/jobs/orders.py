"""The little of a plan that workers need, stored with the job."""

from typing import Any

import orjson

from runner.ledger.database import to_json
from runner.ledger.jobs import JobRow
from runner.plan.model import BASELINE, CANDIDATE, OLD_INSTRUMENT, REFERENCE, Plan
from workers.errors import Cause
from workers.ledger import Order, SideOrder
from workers.targets.settings import Access

_GONE: list[Cause] = ["gone"]
_ANY_TROUBLE: list[Cause] = ["gone", "account", "outage"]


def work_order(plan: Plan) -> str:
    sides = {}
    for name, side in plan.sides.items():
        # An outage is no reason to drop the comparison, unless the commit leaves the model that has it.
        # What an app calls is not known, so any change to it may be that.
        left = name == BASELINE and set(side.models).isdisjoint(plan.candidate.models)
        draws = _ANY_TROUBLE if left or name == REFERENCE else _GONE if name == BASELINE else []
        retired = not set(side.judges) <= set(plan.candidate.judges)
        scores = _ANY_TROUBLE if name == REFERENCE or retired else _GONE if name in OLD_INSTRUMENT else []
        sides[name] = SideOrder(
            side.target, side.sha, side.snapshot, side.models, len(side.rows), draws, scores
        )
    usable = [side for name, side in plan.sides.items() if name == CANDIDATE or not side.problem]
    models = {model for side in usable for model in side.judges + (side.models if plan.repeats else [])}
    return to_json({"sides": sides, "models": sorted(models)})


def order_of(job: JobRow, access: Access) -> Order:
    stored: dict[str, Any] = orjson.loads(job.work_order)
    sides = {name: SideOrder(**side) for name, side in stored["sides"].items()}
    folder = job.suite.rpartition("/")[0]
    return Order(job.id, job.run, job.repo, access, job.kind == "evaluate", folder, stored["models"], sides)
