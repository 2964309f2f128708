import numpy as np
import pytest

from runner.stats.gate import Failures, decide
from runner.stats.limits import Limits
from runner.stats.metrics import Gated
from runner.stats.sequential import Rule
from tests.stats.tallies import mask, steady, tally

RULE = Rule(None, None, 24)


def cost(after, before, earlier=(), **limits):
    """The finding on a cost of four cases, each with these draws, and the draws that it asks of each side."""
    metric = Gated("cost", np.arange(4), tally(*[after] * 4), tally(*[before] * 4), Limits(**limits))
    result = decide(
        steady(4, repeats=len(after)),
        steady(4, repeats=len(before)),
        shared=mask(4),
        critical=mask(4),
        rule=RULE,
        metrics=[metric],
        earlier=Failures(limits=earlier),
        may_excuse=True,
    )
    return result.verdict, result.more_candidate.max(), result.more_baseline.max()


def test_a_limit_is_literal():
    assert cost([1, 2, 3], [1] * 3, max=2) == ("pass", 0, 0)
    assert cost([1, 2, 3.01], [1] * 3, max=2) == ("fail", 0, 0)


def test_what_the_baseline_is_beyond_too_fails_only_if_it_got_worse():
    assert cost([3, 4, 5], [5, 4, 3], max=2)[0] == "pass"
    assert cost([8, 9, 10], [5, 4, 3], max=2)[0] == "fail"


def test_an_increase_within_noise_takes_more_draws_and_never_fails():
    assert cost([2] * 3, [1] * 3, max_increase=0.25) == ("fail", 0, 0)
    assert cost([0, 0, 6], [1] * 3, max_increase=0.25) == (None, 3, 3)
    assert cost([0] * 23 + [48], [1] * 24, max_increase=0.25) == ("inconclusive", 0, 0)


def test_after_a_fail_a_limit_must_be_met_beyond_noise():
    assert cost([1, 2, 2.9], [1] * 3, ["cost"], max=2)[0] is None
    assert cost([1, 2, 2.9] * 8, [1] * 24, ["cost"], max=2)[0] == "inconclusive"
    assert cost([0.9, 1, 1.1], [1] * 3, ["cost"], max=2)[0] == "pass"


def test_an_increase_on_a_baseline_with_no_figure_is_not_passed():
    assert cost([1] * 3, [np.nan] * 3, max_increase=0.25)[0] == "inconclusive"


def test_a_rules_tolerance_takes_the_place_of_the_search_for_a_collapse():
    after, before, cases = steady(110, 10).take(np.arange(120)[::-1]), steady(110, 10), np.arange(24)
    verdicts = []
    for limits in Limits(), Limits(tolerance=1):
        tag = Gated("tag:refunds", cases, after.take(cases), before.take(cases), limits, "tag")
        verdicts += [
            decide(after, before, shared=mask(120), critical=mask(120), rule=RULE, metrics=[tag]).verdict
        ]
    assert verdicts == ["fail", "pass"]


@pytest.mark.parametrize(("tolerance", "verdict"), [(None, "fail"), (0.1, "fail"), (0.4, "pass")])
def test_a_tag_that_drops_by_less_than_the_tolerance_has_not_collapsed(tolerance, verdict):
    """Four of its twelve cases break, and four others mend."""
    after, before, cases = steady(116, 4).take(np.arange(120)[::-1]), steady(116, 4), np.arange(12)
    tag = Gated("tag:refunds", cases, after.take(cases), before.take(cases), part="tag")
    rule = Rule(None, tolerance, 24)
    result = decide(after, before, shared=mask(120), critical=mask(120), rule=rule, metrics=[tag])
    assert (result.verdict, result.metrics["mean"].verdict) == (verdict, "pass")
