import numpy as np
import pytest

from runner.stats.tally import Floor
from runner.stats.what_if import levers, what_if


def test_the_worked_example():
    gate = what_if(0.856, 0.018, threshold=0.85, drop=0.026, attempts=4)
    assert round(gate.false_red_rate, 2) == 0.37
    assert [round(chance, 2) for chance in gate.merge_chances] == [0.13, 0.25, 0.35, 0.44]
    assert round(gate.best_of_mean, 3) == 0.875
    raised = what_if(0.856, 0.018, threshold=0.88, drop=0.026, attempts=4)
    assert round(raised.false_red_rate, 2) == 0.91
    assert round(raised.expected_attempts) == 11
    (three_runs,) = (lever for lever in levers(0.022) if (lever.name, lever.amount) == ("more_repeats", 3))
    assert (round(three_runs.sd, 3), three_runs.relative_cost) == (0.013, 3)


@pytest.mark.parametrize("attempts", [1, 4, 50])
def test_a_commit_at_the_effective_threshold_merges_half_the_time(attempts):
    effective = what_if(0.856, 0.018, 0.85, 0, attempts).effective_threshold
    assert what_if(effective, 0.018, 0.85, 0, attempts).merge_chances[-1] == pytest.approx(0.5, abs=1e-4)


def test_without_noise_attempts_buy_nothing():
    gate = what_if(0.8, 0, 0.9, 0.1, 3)
    assert (gate.false_red_rate, gate.merge_chances, gate.expected_attempts) == (1, [0, 0, 0], None)


def test_levers_need_a_floor_to_speak_of_cases_and_judges():
    assert {lever.name for lever in levers(0.02)} == {"more_repeats", "more_cases"}
    variances = np.array([0.27] + [0.01] * 9)
    sds = {lever.name: lever.sd for lever in levers(0.06, (variances, Floor(0.06, 1, 30)), judge_share=0.75)}
    assert (sds["repair_unstable"], sds["checks_off_judge"]) == pytest.approx((0.03, 0.03))
    assert sds["quarantine_unstable"] == pytest.approx(0.3 / 9)
    assert sds["judge_samples"] == pytest.approx(0.06 * 0.5**0.5)
