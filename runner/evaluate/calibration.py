"""A calibration: one judge against people's labels."""

import numpy as np

from runner.evaluate.state import Conclusion, State
from runner.plan.keys import instrument_of
from runner.plan.model import CALIBRATION_SAMPLES
from runner.stats.calibration import Figure, calibrate
from runner.views.results import CalibrationResult, Rate
from runner.views.stored import Summary


def advance(state: State) -> Conclusion:
    plan = state.plan
    found = calibrate(np.array(plan.labels), state.candidate.table(CALIBRATION_SAMPLES))
    result = CalibrationResult(
        scorer=plan.scorer_sets[0][0].name,
        rows=found.rows,
        unscored_rows=found.unscored_rows,
        agreement=_rate(found.agreement),
        kappa=_rate(found.kappa),
        false_pass=_rate(found.false_pass),
        false_fail=_rate(found.false_fail),
        self_agreement=_rate(found.self_agreement),
        instrument=instrument_of(plan.candidate, state.pins),
    )
    return Conclusion(result, Summary(builds=state.builds_of(plan.candidate.judges)))


def _rate(measure: Figure | None) -> Rate:
    return Rate(value=measure and measure.value, interval=measure and measure.interval)
