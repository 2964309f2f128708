"""A calibration: one judge against people's labels. The labelled outputs are stored as draws."""

from collections.abc import Sequence

import numpy as np

from runner.errors import BadInput
from runner.jobs.budgets import budget_for
from runner.jobs.post import Posting, submit
from runner.jobs.stage import Conclusion, Need, Stage
from runner.ledger import draws
from runner.ledger.blobs import key_of
from runner.ledger.database import to_json
from runner.plan.commits import Revision
from runner.plan.instrument import instrument_of, parts_of
from runner.plan.model import CANDIDATE, CaseInfo, Plan, Row, Side
from runner.plan.planner import Planner
from runner.service import Service
from runner.stats.calibration import Measure, calibrate
from runner.suites.templates import renderer
from runner.views.jobs import Job
from runner.views.requests import CalibrationRequest
from runner.views.results import CalibrationResult, Rate
from scorers.base import Scorer
from scorers.output import Output
from workers.ledger import DrawRow

_SAMPLES = 2  # of each output, to see whether the judge agrees with itself


def post_calibration(service: Service, request: CalibrationRequest, *, admin: bool) -> tuple[Job, bool]:
    planner = Planner(service, Revision(service, request))
    revision, sides = planner.revision, planner.sides
    version = sides.versions.of(revision.own, revision.sha)
    judge = _choose(version.scorers, request.scorer)
    rows, panel = [], sides.panel([judge])
    for number, row in enumerate(request.rows, 1):
        try:
            check = sides.check(judge, renderer(row.fields), row.fields)
            key = key_of("labelled", request.repo, number, row.output)
        except (ValueError, TypeError) as error:
            raise BadInput(f"labelled row {number}: {error}") from None
        rows.append(Row(str(number), key, (check,), panel))
    side = Side(revision.sha, version.stored_target, None, [], judge.models(), parts_of([judge], ()), rows)
    del side.parts["cases"]
    cases = {row.case: CaseInfo("") for row in rows}
    labels = [row.label for row in request.rows]

    def make_plan() -> Plan:
        with service.db.write() as tx:
            stored = [
                DrawRow(row.key, slot, "", "{}", False, False, 0, tx.now, to_json(Output(given.output)), b"")
                for row, given in zip(rows, request.rows, strict=True)
                for slot in range(_SAMPLES)
            ]
            draws.store(tx, stored)
        return Plan("calibration", 0, 0, {CANDIDATE: side}, sides.panels, cases, labels=labels)

    identity = key_of("calibration", request.repo, revision.path, [tuple(row) for row in rows], labels)
    budget = budget_for(planner.settings, revision, request.budget_usd, admin=admin)
    return submit(Posting(planner, identity, budget, make_plan))


def _choose(scorers: Sequence[Scorer], name: str | None) -> Scorer:
    fitting = [scorer for scorer in scorers if (scorer.name == name if name else scorer.models())]
    if len(fitting) != 1:
        names = ", ".join(str(scorer.name) for scorer in scorers)
        raise BadInput(f"scorer: name the one to calibrate; the suite has {names or 'none'}")
    return fitting[0]


def advance(stage: Stage) -> list[Need] | Conclusion:
    if needs := stage.needs([CANDIDATE], 0):
        return needs
    stage.require_scores()
    plan, readings = stage.plan, stage.readings(CANDIDATE)
    rows = plan.candidate.rows
    scores = [[readings[row.case].scores.get(slot, np.nan) for slot in range(_SAMPLES)] for row in rows]
    found = calibrate(np.array(plan.labels), np.array(scores))
    result = CalibrationResult(
        scorer=plan.panels[0][0].name,
        rows=found.rows,
        unscored_rows=found.unscored_rows,
        agreement=_rate(found.agreement),
        kappa=_rate(found.kappa),
        false_pass=_rate(found.false_pass),
        false_fail=_rate(found.false_fail),
        self_agreement=_rate(found.self_agreement),
        instrument=instrument_of(plan.candidate, stage.pins),
    )
    builds = {model: stage.pins[model] for model in plan.candidate.judges if model in stage.pins}
    return Conclusion(result, {"builds": builds})


def _rate(measure: Measure | None) -> Rate:
    return (
        Rate(value=measure.value, interval=measure.interval) if measure else Rate(value=None, interval=None)
    )
