from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.stats.contrast import Noise
from runner.stats.gate import MOST_CRITICAL_DRAWS, Failures, decide
from runner.stats.sequential import Rule, cases_needed, detectable_drop
from runner.stats.tally import Floor, Tally
from tests.stats.tallies import mask, tally

RIGHT, WRONG, COIN = [1], [0], [1, 0]


class Job:
    """Plays the gate's rounds. A case is the scores that its draws cycle through; None if a side lacks it."""

    def __init__(self, candidate, baseline=None, *, repeats=3, baseline_repeats=3, **options):
        self.candidate = _Side(candidate, repeats)
        self.baseline = baseline and _Side(baseline, baseline_repeats)
        rule = Rule(
            options.get("threshold"), options.get("tolerance"), options.get("max_repeats", 24), repeats
        )
        for rounds in range(1, 30):
            self.rounds = rounds
            self.decision = decide(
                self.candidate.tally(),
                self.baseline and self.baseline.tally(),
                shared=mask(len(candidate), *options.get("shared", ())),
                critical=mask(len(candidate), *options.get("critical", ())),
                rule=rule,
                floor=options.get("floor"),
                earlier=options.get("earlier", Failures()),
                may_excuse=options.get("may_excuse", False),
                baseline_can_draw=options.get("baseline_can_draw", True),
            )
            asked = self.decision.more_candidate.any() or self.decision.more_baseline.any()
            assert asked == (self.decision.verdict is None)
            if not asked:
                self.outcome = self.decision.verdict, self.decision.cause
                return
            self.candidate.draw(self.decision.more_candidate)
            if self.baseline:
                self.baseline.draw(self.decision.more_baseline)
        raise AssertionError("the gate never concludes")


class _Side:
    def __init__(self, cases, repeats):
        self.sources = [cycle(case or []) for case in cases]
        self.scores = [[] for _ in cases]
        self.draw([repeats if case else 0 for case in cases])

    def draw(self, more):
        for scores, source, extra in zip(self.scores, self.sources, more, strict=True):
            scores.extend(next(source) for _ in range(extra))

    @property
    def drawn(self):
        return [len(scores) for scores in self.scores]

    def tally(self):
        scored = tally(*self.scores)
        return Tally(scored.n, scored.mean, scored.m2, scored.errored, np.array(self.drawn) - scored.n)


@pytest.mark.parametrize("cases", [5, 120, 2000])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_harmless_change_to_a_steady_suite_passes_in_three_repeats(cases, repeats):
    job = Job([RIGHT] * cases, [RIGHT] * cases, repeats=repeats, baseline_repeats=repeats, tolerance="auto")
    assert job.outcome == ("pass", "within_tolerance")
    assert set(job.candidate.drawn) == set(job.baseline.drawn) == {3}


def edit(cases, worse, better=0, **options):
    steady = [RIGHT] * (cases - worse - better)
    return Job(
        [WRONG] * worse + [RIGHT] * better + steady, [RIGHT] * worse + [WRONG] * better + steady, **options
    )


@pytest.mark.parametrize("tolerance", [None, "auto"])
@pytest.mark.parametrize(
    ("cases", "worse", "better", "verdict"),
    [
        (120, 4, 0, "fail"),
        (5, 2, 0, "fail"),
        (5, 1, 0, "fail"),
        (120, 3, 0, "pass"),
        (120, 12, 8, "pass"),
        (120, 20, 8, "fail"),
        (30, 11, 5, "fail"),
    ],
)
def test_losses_must_outweigh_the_reshuffling_that_gains_show(tolerance, cases, worse, better, verdict):
    assert edit(cases, worse, better, tolerance=tolerance).decision.verdict == verdict


@pytest.mark.parametrize(("worse", "better", "verdict"), [(6, 0, "pass"), (9, 0, "pass"), (60, 40, "fail")])
def test_a_drop_of_the_tolerance_fails_and_one_under_half_of_it_passes(worse, better, verdict):
    assert edit(200, worse, better, tolerance=0.1).decision.verdict == verdict


def test_a_small_fall_in_every_graded_score_fails():
    assert Job([[0.75]] * 20, [[0.9]] * 20, tolerance="auto").outcome == ("fail", "drop")


def test_cases_that_fail_one_of_two_scorers_count_as_broken():
    assert Job([[0.5]] * 4 + [RIGHT] * 116, [RIGHT] * 120).outcome == ("fail", "drop")


def test_auto_grows_with_reshuffling_but_not_with_an_improvement_nor_past_a_fifth():
    calm, restless, improved, wild = (
        edit(120, *moved, tolerance="auto").decision.comparison
        for moved in [(0, 0), (9, 9), (0, 40), (60, 60)]
    )
    assert calm.tolerance == improved.tolerance < restless.tolerance < wild.tolerance == 0.2
    assert restless.detectable_drop == restless.tolerance


def test_the_cases_needed_for_a_tolerance_reach_it_and_repeats_do_not():
    cases = cases_needed(Noise(120, 0.02, 0.1), 0.02, 3)
    assert 0.019 < detectable_drop(Noise(cases, 0.02, 0.1), "auto", 3) <= 0.02
    assert detectable_drop(Noise(120, 0.02, 0.1), "auto", 100) > 0.06
    assert cases_needed(Noise(120, 0.02, 0.1, common=0.01), 0.02, 3) is None


def test_a_hair_of_a_graded_score_is_no_drop():
    assert Job([[0.89]] * 10, [[0.9]] * 10).outcome == ("pass", "within_noise")


def test_one_failure_against_many_baseline_draws_is_no_drop():
    job = Job([WRONG] + [RIGHT] * 19, [RIGHT] * 20, repeats=1, baseline_repeats=30)
    assert job.outcome == ("pass", "within_noise")


def test_nothing_to_gate_on_is_ungated():
    assert Job([WRONG]).outcome == Job([WRONG], [None]).outcome == ("ungated", "no_gate")


def test_the_same_draws_pass_and_cost_nothing():
    job = Job([COIN] * 9, [COIN] * 9, shared=range(9), tolerance=0.0, threshold=0.6)
    assert (job.outcome, job.rounds) == (("pass", "unchanged"), 1)


@pytest.mark.parametrize(("threshold", "verdict"), [(0, "pass"), (0.8, "pass"), (0.80001, "fail")])
def test_the_threshold_is_literal(threshold, verdict):
    job = Job([[0.7], [0.7], [1.0]], threshold=threshold, tolerance="auto")
    assert (job.decision.verdict, job.rounds) == (verdict, 1)
    assert job.decision.threshold_in_noise == (threshold > 0)


def test_a_threshold_inside_the_noise_draws_more_only_with_a_tolerance():
    cases = [[1, 0, 0, 1, 1, 1]] * 4
    assert Job(cases, threshold=0.5).outcome == ("fail", "threshold")
    assert Job(cases, threshold=0.5, tolerance=0.1).outcome == ("pass", "above_threshold")


def test_new_cases_count_for_the_threshold_alone():
    sides = [RIGHT] * 5 + [WRONG] * 5, [RIGHT] * 5 + [None] * 5
    assert Job(*sides).decision.verdict == "pass"
    assert Job(*sides, threshold=0.9).outcome == ("fail", "threshold")


def test_only_the_short_side_and_the_changed_cases_are_drawn():
    job = Job([COIN] * 30, [COIN] * 30, repeats=2, baseline_repeats=30, shared=range(10), tolerance=0.1)
    assert job.decision.verdict == "pass"
    assert set(job.baseline.drawn) == {30}
    assert set(job.candidate.drawn[:10]) == {2}
    assert min(job.candidate.drawn[10:]) > 2


def test_a_tolerance_out_of_reach_stops_early_and_names_one_in_reach():
    sides = [COIN] * 30, [COIN] * 30
    job = Job(*sides, tolerance=0.01)
    assert (job.outcome, job.rounds) == (("inconclusive", "out_of_reach"), 1)
    assert Job(*sides, tolerance=job.decision.comparison.reachable).decision.verdict == "pass"


def test_max_repeats_makes_it_inconclusive():
    job = Job([[1, 0, 0, 0]] * 6 + [COIN] * 24, [COIN] * 30, tolerance=0.2, max_repeats=4)
    assert job.outcome == ("inconclusive", "max_repeats")
    assert set(job.candidate.drawn) == {4}


def test_a_noisy_candidate_cannot_widen_its_own_tolerance():
    calm, noisy = (Job([case] * 30, [[0.5]] * 30, tolerance="auto") for case in ([0.5], COIN))
    assert calm.decision.comparison.tolerance == noisy.decision.comparison.tolerance


def test_a_baseline_that_cannot_draw_does_not_block():
    job = Job([COIN] * 30, [COIN] * 30, baseline_repeats=2, tolerance=0.01, baseline_can_draw=False)
    assert job.decision.verdict == "pass"
    assert job.decision.comparison.tolerance > 0.01
    assert set(job.baseline.drawn) == {2}


@pytest.mark.parametrize("tolerance", [None, "auto"])
def test_after_a_fail_reshuffling_no_longer_excuses_the_drop(tolerance):
    assert edit(120, 16, 8, tolerance=tolerance).decision.verdict == "pass"
    assert edit(120, 16, 8, tolerance=tolerance, earlier=Failures([0.1])).outcome == ("fail", "drop_remains")
    for drop in 0.0001, 0.1, 1:
        assert edit(120, 10, 8, tolerance=tolerance, earlier=Failures([drop])).decision.verdict == "pass"
    assert edit(120, 10, tolerance=tolerance, earlier=Failures([1])).outcome == ("fail", "drop")


def test_after_a_fail_the_threshold_must_be_met_beyond_noise():
    assert Job([COIN] * 9, repeats=4, threshold=0.49).decision.verdict == "pass"
    again = Job([COIN] * 9, repeats=4, threshold=0.49, earlier=Failures(threshold=True))
    assert again.outcome == ("inconclusive", "threshold")
    assert Job([RIGHT] * 9, threshold=1, earlier=Failures(threshold=True)).decision.verdict == "pass"


def test_a_floor_with_more_spread_than_the_formula_is_believed():
    assert edit(100, 5).decision.verdict == "fail"
    assert edit(100, 5, floor=Floor(0.04, 9, 30)).decision.verdict == "pass"


def test_a_critical_case_is_drawn_until_it_is_clear_either_way():
    unlucky, lucky = [0, 0, *[1] * 38], [1, 1, 1, *[0] * 37]
    job = Job([unlucky, lucky, WRONG, WRONG, RIGHT], critical=[0, 1, 2, 4])
    assert (job.outcome, job.decision.failed.critical) == (("fail", "critical"), [1, 2])
    assert job.candidate.drawn == [20, 20, 10, 3, 5]
    assert Job([unlucky, [0.5]], critical=[0, 1], threshold=0.5).decision.verdict == "pass"


def test_a_critical_case_that_failed_before_must_be_over_the_line_beyond_noise():
    assert Job([COIN], critical=[0]).decision.verdict == "ungated"
    assert Job([COIN], critical=[0], earlier=Failures(critical=[0])).outcome == ("fail", "critical")
    assert Job([RIGHT], critical=[0], earlier=Failures(critical=[0])).decision.verdict == "ungated"


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (WRONG, WRONG, "pass"),
        ([1, 0, 0], [0, 0, 1], "pass"),
        ([1, 0, 0], WRONG, "fail"),
        (RIGHT, WRONG, "fail"),
    ],
)
def test_a_critical_case_that_the_baseline_fails_too_is_excused_if_no_worse(before, after, verdict):
    sides = [after] + [RIGHT] * 30, [before] + [RIGHT] * 30
    assert Job(*sides, critical=[0], may_excuse=True).decision.verdict == verdict
    assert Job(*sides, critical=[0]).decision.verdict == "fail"


def test_a_threshold_that_the_baseline_misses_too_is_excused_if_no_worse():
    low, options = [WRONG] * 30 + [RIGHT] * 70, {"threshold": 0.9, "tolerance": 0.3, "may_excuse": True}
    assert Job(low, low, **options).decision.excused.threshold
    assert Job([*low[:90], *[WRONG] * 10], low, **options).outcome == ("fail", "threshold")
    assert edit(20, 1, threshold=1, may_excuse=True).outcome == ("fail", "threshold")


scores = st.lists(st.sampled_from([0, 1, 0.3, 0.999, np.nan]), max_size=4)
case = st.builds(lambda first, rest: [first, *rest], st.sampled_from([0, 1, 0.5]), scores)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    pairs=st.lists(st.tuples(case, st.none() | case), min_size=1, max_size=5),
    options=st.fixed_dictionaries(
        {
            "repeats": st.integers(1, 5),
            "baseline_repeats": st.integers(1, 5),
            "max_repeats": st.sampled_from([1, 2, 5, 24]),
            "threshold": st.sampled_from([None, 0, 0.5, 1]),
            "tolerance": st.sampled_from([None, "auto", 0.0, 0.2, 1.0]),
            "earlier": st.sampled_from([Failures(), Failures([0.1], True, [0, 1])]),
            "may_excuse": st.booleans(),
            "baseline_can_draw": st.booleans(),
            "critical": st.sets(st.integers(0, 4)),
            "shared": st.sets(st.integers(0, 4)),
        }
    ),
)
def test_the_gate_always_concludes_within_its_bounds(pairs, options):
    job = Job(*map(list, zip(*pairs, strict=True)), **options)
    most = max(options["max_repeats"], options["repeats"])
    for index, drawn in enumerate(job.candidate.drawn):
        assert drawn <= max(most, MOST_CRITICAL_DRAWS * (index in options["critical"]))
    for index, drawn in enumerate(job.baseline.drawn):
        limit = max(options["max_repeats"], MOST_CRITICAL_DRAWS * (index in options["critical"]))
        assert drawn <= max(limit * options["baseline_can_draw"], options["baseline_repeats"])
