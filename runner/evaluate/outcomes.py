"""Each case's line in a job's diff, fixed when the job ends."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from runner.evaluate.scores import Scores
from runner.plan.model import Plan
from runner.stats import changes
from runner.stats.distributions import ROUNDING
from runner.stats.tally import Tally
from runner.views.base import Change
from runner.views.results import Changes
from runner.views.stored import CaseFigures, Outcome

_NAMES: dict[int, Change] = {
    changes.UNCHANGED: "unchanged",
    changes.IMPROVED: "improved",
    changes.DEGRADED: "degraded",
    changes.NEWLY_ERRORING: "newly_erroring",
}
_SEVERITY = {"critical": 0, "high": 1, "normal": 2, "low": 3}
_PASSING = 0.5


def outcomes_of(plan: Plan, before: Scores | None, after: Scores) -> list[Outcome]:
    """All are `unchanged` so far."""
    old, new = figures_of(before) if before else {}, figures_of(after)
    return [
        Outcome(case, info.label, info.severity, info.quarantined, info.listed, old.get(case), new.get(case))
        for case, info in plan.cases.items()
    ]


def figures_of(scores: Scores) -> dict[str, CaseFigures]:
    tally = scores.tally
    columns = (scores.last, tally.n, tally.mean, tally.m2, tally.errored, scores.unscored)
    return {
        row.case: CaseFigures(row.key, row.checks, row.scorers, last, n, mean, m2, errored, unscored)
        for row, last, n, mean, m2, errored, unscored in zip(
            scores.rows, *(column.tolist() for column in columns), strict=True
        )
        if row and (n or unscored)
    }


def classify(outcomes: Sequence[Outcome], *, same_draws: bool = True) -> None:
    """Set each change. With `same_draws`, sides that have one key have the very same draws."""
    for quarantined in (False, True):
        pairs = [
            (each, each.before, each.after)
            for each in outcomes
            if each.quarantined == quarantined and each.before and each.after and each.delta is not None
        ]
        if pairs:
            compared, before, after = zip(*pairs, strict=True)
            shared = np.array([same_draws and old.key == new.key for _, old, new in pairs])
            found = changes.classify(tally_of(after), tally_of(before), shared)
            for outcome, change in zip(compared, found.tolist(), strict=True):
                outcome.change = _NAMES[change]


def under_a_drop(outcomes: list[Outcome]) -> list[Outcome]:
    """A drop can be beyond noise in the mean, and within the noise of most cases that share in it.

    Then every case counts by the way that it moved, or a red would have nothing to show.
    """
    gated = [each for each in outcomes if each.delta and not each.quarantined]
    clear = sum(each.delta or 0 for each in gated if each.change != "unchanged")
    if 2 * clear <= sum(each.delta or 0 for each in gated):
        return outcomes
    moved = {
        each.case: replace(each, change="degraded" if delta < 0 else "improved")
        for each in gated
        if each.change == "unchanged" and abs(delta := each.delta or 0) > ROUNDING
    }
    return ranked(moved.get(each.case, each) for each in outcomes)


def ranked(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Changed cases first: by severity, then those that were passing, then by the size of the change."""

    def rank(each: Outcome) -> tuple[float, ...]:
        was_passing = bool(each.before and each.before.mean >= _PASSING)
        lowest = each.after.mean if each.after else 0.0
        rest = (_SEVERITY[each.severity], not was_passing, -abs(each.delta or 0), not each.errored, lowest)
        return each.quarantined, each.change == "unchanged", *rest

    return sorted(outcomes, key=rank)


def count(outcomes: Iterable[Outcome]) -> Changes:
    """Of the gated cases that have a score."""
    scored = (each for each in outcomes if not each.quarantined and each.after and each.after.n)
    return Changes.model_validate(dict(Counter(each.change for each in scored)))


def tally_of(sides: Sequence[CaseFigures]) -> Tally:
    n, mean, m2, errored = np.array([(side.n, side.mean, side.m2, side.errored) for side in sides]).T
    return Tally(n.astype(np.int64), mean, m2, errored.astype(np.int64))
