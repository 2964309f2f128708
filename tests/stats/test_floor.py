from math import sqrt

import numpy as np
import pytest

from runner.stats.floor import noise_floor, propose_quarantine, sd_without
from tests.stats.tallies import draw, mask

pytestmark = pytest.mark.filterwarnings("error")


def test_a_floor_recovers_the_worked_example():
    floor = noise_floor(draw(np.random.default_rng(1), 200))
    assert (floor.mean, floor.sd) == pytest.approx((0.856, 0.018), abs=0.002)
    assert sum(floor.histogram.counts) == 200
    assert floor.variance_shares.sum() == pytest.approx(1)
    assert not floor.variance_shares[:98].any()


def test_a_common_shock_inflates_the_floor_and_chance_rarely_does():
    rng = np.random.default_rng(2)
    assert noise_floor(draw(rng, 400, 0.1)).sd == pytest.approx(0.0257, rel=0.1)
    inflated = [noise_floor(draw(rng, 5)).floor.inflation > 1 for _ in range(300)]
    assert np.mean(inflated) < 0.08


def test_earlier_floors_show_the_spread_between_days():
    scores = draw(np.random.default_rng(3), 5)
    assert noise_floor(scores).floor.inflation == 1
    assert noise_floor(scores, earlier_means=[0.78] * 5).sd > 0.035


def test_unscored_draws_are_no_noise():
    scores = np.array([[1, 1, 1], [0, np.nan, 0], [np.nan] * 3])
    floor = noise_floor(scores)
    assert (floor.mean, floor.repeat_means, floor.histogram.counts) == (0.5, [0.5] * 3, [3])
    assert floor.sd > 0
    assert not len(propose_quarantine(floor.case_variances))


def test_one_repeat_gives_a_floor_without_an_observed_sd():
    floor = noise_floor(np.array([[1.0], [0.0]]))
    assert floor.sd == floor.formula_sd
    assert floor.sd > 0


def test_the_judge_is_named_where_a_fixed_output_scores_unevenly():
    scores = np.array([[1, 0, 1, 0], [1, 0, 1, 0], [1, 0, 1, 0], [1, 1, 1, 1]], dtype=float)
    floor = noise_floor(scores, np.array([1 / 3, 0, np.nan, 0]))
    assert floor.judge_share == pytest.approx(0.5)
    assert floor.judge_is_cause.tolist() == [True, False, False, False]
    assert noise_floor(scores).judge_share is None


def test_quarantine_takes_the_worst_cases_and_leaves_less_noise():
    scores = np.ones((20, 4))
    scores[[3, 7, 9]] = [[1, 1, 1, 0], [1, 0, 1, 0], [1, 1, 1, 0]]
    floor = noise_floor(scores)
    assert propose_quarantine(floor.case_variances).tolist() == [7, 3]
    assert sd_without(floor.case_variances, mask(20, 7), floor.floor) == pytest.approx(sqrt(0.5) / 19)
