"""Which class each output of a classifier names, for the rules on precision, recall and F1."""

from dataclasses import replace
from functools import cache

import numpy as np

from runner.evaluate.scores import Classified, Scores
from runner.ledger import blobs, draws
from runner.ledger.database import Transaction, chunks
from runner.plan.model import Plan
from runner.suites.rules import class_name
from scorers.base import Scorer
from scorers.output import Output
from scorers.registry import check_from
from scorers.run import score_now

_OUTPUTS_A_READ = 300


def with_classes(tx: Transaction, plan: Plan, scores: Scores) -> Scores:
    scorers = {key.scorer for key, _ in plan.rules if key.scorer and key.label}
    if not scorers:
        return scores
    return replace(scores, classified={name: _classify(tx, plan, scores, name) for name in sorted(scorers)})


def _classify(tx: Transaction, plan: Plan, scores: Scores, scorer: str) -> Classified:
    """A wrong output names the first class whose check it would pass, so it is read as the scorer reads."""
    rows = plan.candidate.rows
    places = [{each.name: at for at, each in enumerate(its)}.get(scorer, -1) for its in plan.scorer_sets]
    columns = [places[row.scorers] for row in rows]
    keys = [row.checks[at] if at >= 0 else "" for row, at in zip(rows, columns, strict=True)]
    bodies = blobs.check_bodies(tx, set(keys))
    labels = {key: body["value"] for key, body in bodies.items() if isinstance(body.get("value"), str)}
    checks: dict[str, Scorer] = {}
    for key in sorted(labels, key=lambda key: (class_name(labels[key]), key)):
        checks.setdefault(class_name(labels[key]), check_from(bodies[key]))
    numbers = {name: number for number, name in enumerate(checks)}
    expected = np.array([numbers[class_name(labels[key])] if key in labels else -1 for key in keys])
    expected = expected[scores.case]
    right = scores.values[np.arange(len(expected)), np.array(columns)[scores.case]] == 1
    given = np.where(right, expected, len(checks))

    @cache
    def named_by(text: str) -> int:
        passed = (at for at, check in enumerate(checks.values()) if score_now(check, Output(text)).value == 1)
        return next(passed, len(checks))

    for part in chunks(np.flatnonzero((expected >= 0) & ~right & ~scores.errored).tolist(), _OUTPUTS_A_READ):
        slots = {at: (row.key, int(scores.slot[at])) for at in part if (row := scores.rows[scores.case[at]])}
        outputs = draws.outputs(tx, slots.values())
        for at, slot in slots.items():
            given[at] = named_by(outputs.get(slot, {}).get("text", ""))
    return Classified([vars(check)["value"].strip() for check in checks.values()], expected, given)
