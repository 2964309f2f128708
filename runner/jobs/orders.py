"""The part of a plan that workers need. It is stored with the job, since a whole plan can be large."""

from typing import Any

import orjson

from runner.ledger.database import to_json
from runner.ledger.jobs import JobRow
from runner.plan.model import BASELINE, CANDIDATE, FALLBACK, OLD_INSTRUMENT, REFERENCE, Plan
from workers.errors import Cause
from workers.ledger import JobSpec, SideSpec
from workers.targets.settings import Access

_GONE: list[Cause] = ["gone"]
_ANY_TROUBLE: list[Cause] = ["gone", "account", "outage"]


def work_order(plan: Plan) -> str:
    sides = {}
    for name, side in plan.sides.items():
        # An outage is no reason to drop the comparison, unless the commit leaves the model that has it.
        # What an app calls is not known, so any change to it may be that.
        baseline = name in (BASELINE, FALLBACK)
        left = baseline and set(side.models).isdisjoint(plan.candidate.models)
        draws = _ANY_TROUBLE if left or name == REFERENCE else _GONE if baseline else []
        retired = not set(side.judges) <= set(plan.candidate.judges)
        scores = _ANY_TROUBLE if name == REFERENCE or retired else _GONE if name in OLD_INSTRUMENT else []
        sides[name] = {
            "target": side.target,
            "sha": side.sha,
            "snapshot": side.snapshot,
            "folder": side.folder,
            "models": side.models,
            "spare_draws": draws,
            "spare_scores": scores,
        }
    usable = [
        side
        for name, side in plan.sides.items()
        if name == CANDIDATE or not (side.problem or name == FALLBACK)
    ]
    models = {model for side in usable for model in side.judges + (side.models if plan.repeats else [])}
    return to_json({"sides": sides, "models": sorted(models)})


def spec_of(job: JobRow, access: Access, outage_seconds: float) -> JobSpec:
    stored: dict[str, Any] = orjson.loads(job.work_order)
    folder = job.suite.rpartition("/")[0]
    baseline = BASELINE if BASELINE in stored["sides"] else None
    sides = {
        name: SideSpec(
            target=side["target"],
            sha=side["sha"],
            snapshot=side["snapshot"],
            folder=folder if side.get("folder") is None else side["folder"],
            models=side["models"],
            compared_with=baseline if name == CANDIDATE else CANDIDATE,
            optional_draws=side["spare_draws"],
            optional_scores=side["spare_scores"],
        )
        for name, side in stored["sides"].items()
    }
    urgent = job.kind == "evaluate"
    return JobSpec(job.id, job.run, job.repo, access, urgent, outage_seconds, folder, stored["models"], sides)
