from itertools import combinations
from math import sqrt

import numpy as np
import pytest

from runner.stats.distributions import Z95, student_quantile, variance_ratio_quantile
from runner.stats.estimate import compare, estimate, exceeds_noise, offset
from runner.stats.tally import Floor, Tally, pooled_noise
from tests.stats.tallies import RATES, draw, mask, steady, tally


def test_the_mean_is_over_cases_however_many_draws_each_has():
    assert estimate(tally([1, 1, 1, 1, 1, 1], [0, 1])).mean == 0.75


def test_the_stderr_is_what_repeats_show():
    result = estimate(tally([1, 0, 1, 0], [1, 1, 1, 0], [1, 1, 1, 1], [0, 0, 0, 0]))
    assert result.run_sd == pytest.approx(sqrt(1 / 3 + 1 / 4) / 4)
    assert result.stderr == pytest.approx(result.run_sd / 2)


@pytest.mark.parametrize(
    "draws", [steady(5), steady(0, 5), steady(1, repeats=1), steady(120, repeats=1), tally([0.7] * 30)]
)
def test_too_little_data_never_gives_zero_uncertainty(draws):
    result = estimate(draws)
    assert result.stderr > 0
    assert 0 <= result.wide_interval[0] <= result.interval[0] < result.interval[1] <= 1
    difference = compare(draws, draws, mask(len(draws)))
    assert difference.interval[0] < 0 < difference.interval[1]


def test_five_passing_cases_leave_room_for_a_fifth_to_fail():
    assert estimate(steady(5)).interval == pytest.approx((0.8, 1))


@pytest.mark.parametrize(
    ("rates", "graded"),
    [
        (RATES, False),
        (np.array([*[1] * 10, 0, 0.4, 0.6, 0.8, 0.9]), False),
        (np.linspace(0.55, 0.95, 120), True),
    ],
)
@pytest.mark.parametrize("repeats", [1, 3])
def test_intervals_cover_the_truth(rates, graded, repeats):
    def side(repeats):
        grades = rng.beta(8 * rates, 8 - 8 * rates, (repeats, len(rates))).T if graded else None
        return Tally.of(grades if graded else draw(rng, repeats, rates=rates))

    rng, trials = np.random.default_rng(1), 400
    means = deltas = 0
    for _ in range(trials):
        candidate, baseline = side(repeats), side(3)
        low, high = estimate(candidate).interval
        means += low <= rates.mean() <= high
        low, high = compare(candidate, baseline, mask(len(candidate))).interval
        deltas += low <= 0 <= high
    assert min(means, deltas) / trials > 0.91


def test_a_floor_stands_in_for_a_single_repeat_and_widens_a_formula_that_falls_short():
    assert estimate(steady(100, 20, repeats=1), Floor(0.018, 1, 5)).stderr == pytest.approx(0.018)
    draws = Tally.of(draw(np.random.default_rng(2), 30))
    formula = estimate(draws).run_sd
    assert estimate(draws, Floor(2 * formula, 4, 30)).run_sd == pytest.approx(2 * formula)


def test_shared_draws_cancel_and_cases_without_a_baseline_are_left_out():
    noisy = [[1, 0, 1]] * 8
    candidate, baseline = tally(*noisy, [0, 1, 0], [0, 0, 0]), tally(*noisy, [1, 1, 0], [])
    result = compare(candidate, baseline, mask(10, *range(8)))
    assert result.baseline_mean == pytest.approx(2 / 3)
    assert result.delta == pytest.approx(-1 / 27)
    assert result.stderr == pytest.approx(sqrt(2 / 9) / 9)
    assert compare(baseline, baseline, np.ones(10, dtype=bool)).interval == (0, 0)


def test_the_wide_interval_holds_the_differences_between_cases():
    result = compare(steady(60, 60), tally(*[[0] * 3] * 60, *[[1] * 3] * 60), mask(120))
    assert result.delta == 0
    assert result.wide_interval[1] == pytest.approx(1.98 / sqrt(119), abs=1e-4)
    assert result.interval[1] < 0.01


def test_the_pooled_variance_is_that_of_every_way_to_deal_the_draws():
    scores = np.array([0.2, 1.0, 0.9, 0.4, 0.7, 1.0, 0.0])
    drops = [np.delete(scores, hand).mean() - scores[list(hand)].mean() for hand in combinations(range(7), 2)]
    variance, _ = pooled_noise(tally(scores[:2]), tally(scores[2:]))
    assert variance[0] == pytest.approx(np.var(drops))


def test_quantiles_match_the_tables():
    assert student_quantile(Z95, 10.0) == pytest.approx(2.228, abs=0.001)
    assert student_quantile(Z95, 3.0) == pytest.approx(3.182, rel=0.01)
    assert variance_ratio_quantile(1.645, 4) == pytest.approx(9.488 / 4, rel=0.005)


def test_a_stricter_judge_gives_its_offset_and_the_cases_it_moved():
    moved = offset(tally(*[[-0.1] * 3] * 30, *[[0, 0, 0]] * 9, [1, -1, 0]))
    assert moved.offset == pytest.approx(-0.075)
    assert moved.interval[0] < -0.075 < moved.interval[1] < 0
    assert moved.disagree.tolist() == [True] * 30 + [False] * 10
    assert exceeds_noise(moved, estimate(steady(40)))
    assert not exceeds_noise(moved, estimate(tally(*[[0, 1]] * 40)))
    assert not exceeds_noise(offset(steady(0, 40)), estimate(steady(40)))
