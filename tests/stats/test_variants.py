import numpy as np
import pytest

from runner.stats.tally import Tally
from runner.stats.variants import difference, luck_of_best


def variants(rng, count, cases, repeats, drop=0.0):
    """Equally good on average, but each is better on some cases and worse on others."""
    chances = np.clip(rng.uniform(0.3, 0.8, cases) + rng.uniform(-0.2, 0.2, (count, cases)), 0, 1)
    chances[-1] -= drop
    return [Tally.of(1.0 * (rng.random((cases, repeats)) < each[:, None])) for each in chances], chances


def called_real(tallies):
    first, *others = tallies
    found = [difference(each, first, np.zeros(len(first), bool), len(others))[1] for each in others]
    return [low > 0 or high < 0 for low, high in found]


@pytest.mark.parametrize(("cases", "repeats"), [(5, 3), (60, 1), (60, 3)])
def test_twenty_equal_variants_rarely_show_any_real_difference(cases, repeats):
    rng = np.random.default_rng(1)
    assert np.mean([any(called_real(variants(rng, 20, cases, repeats)[0])) for _ in range(100)]) <= 0.07


def test_a_real_drop_is_found_among_them():
    rng = np.random.default_rng(2)
    assert np.mean([called_real(variants(rng, 20, 200, 3, 0.15)[0])[-1] for _ in range(30)]) >= 0.9


def test_the_stated_luck_is_how_much_the_best_overstates():
    rng = np.random.default_rng(3)
    runs = [variants(rng, 20, 50, 3) for _ in range(100)]
    overstated = [max(each.mean.mean() for each in tallies) - chances.mean() for tallies, chances in runs]
    stated = [luck_of_best(tallies) for tallies, _ in runs]
    assert np.mean(stated) == pytest.approx(np.mean(overstated), rel=0.1)
