import numpy as np
import pytest

from runner.stats.calibration import calibrate
from runner.stats.distributions import wilson

pytestmark = pytest.mark.filterwarnings("error")


def test_wilson_intervals():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert wilson(20, 20)[1] == 1
    assert wilson(0, 0) == (0, 1)


def test_a_confusion_table_gives_its_rates():
    counts = [20, 5, 10, 15]
    result = calibrate(
        np.repeat([True, True, False, False], counts), np.repeat([0.5, 0, 1, 0.4], counts)[:, None]
    )
    assert (result.agreement.value, result.kappa.value) == pytest.approx((0.7, 0.4))
    assert (result.false_pass.value, result.false_fail.value) == pytest.approx((0.4, 0.2))
    assert result.false_pass.interval == wilson(10, 25)
    assert result.kappa.interval[0] < 0.4 < result.kappa.interval[1]
    assert result.self_agreement is None


def test_samples_of_a_row_count_once_and_unscored_rows_not_at_all():
    scores = np.array([[1, 1, 1], [1, 1, 0], [1, np.nan, np.nan], [np.nan] * 3])
    result = calibrate(np.ones(4, dtype=bool), scores)
    assert (result.rows, result.unscored_rows) == (3, 1)
    assert result.agreement.value == pytest.approx(8 / 9)
    assert (result.self_agreement.value, result.self_agreement.rows) == (pytest.approx(2 / 3), 2)
    assert result.false_pass is None


def test_what_the_rows_cannot_show_is_none():
    assert calibrate(np.array([True]), np.array([[1.0]])).kappa is None
    assert calibrate(np.array([True]), np.array([[np.nan]])).agreement is None
