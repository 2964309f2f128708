"""One side's stored scores as arrays, and their tallies for each metric."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.plan.model import Plan, Row
from runner.stats.distributions import Floats, Ints, Mask
from runner.stats.tally import Tally

MEAN = "mean"
USAGE = ("cost", "tokens", "latency")  # of the target, for one draw: dollars, tokens in and out, seconds


@dataclass(frozen=True, eq=False)
class Scores:
    """Every side has its cases in the order of the candidate's rows."""

    # One entry for each case.
    rows: Sequence[Row | None]  # None where this side cannot be run on the case
    weights: Floats  # a column for each of the case's scorers, and 0 past them
    pending: Ints  # draws that a scorer has yet to read
    last: Ints  # the newest draw's slot, or -1
    cost: Ints  # of an average draw, with its scores
    # One entry for each draw that every scorer has read, by case and then by slot.
    case: Ints
    slot: Ints
    errored: Mask
    values: Floats  # the same columns as `weights`; NaN where the scorer broke
    usage: Floats  # a column for each of `USAGE`; NaN where it is not known
    job: Sequence[str]  # that made it

    models: frozenset[str]  # those that the draws called

    @cached_property
    def score(self) -> Floats:
        """Each draw's weighted mean. It is NaN if any of its scorers broke."""
        return self._weighted(self.values)

    @cached_property
    def tally(self) -> Tally:
        return self.tally_of(self.score)

    @cached_property
    def lowest(self) -> Tally:
        """With 0 for every score that a broken scorer left out."""
        return self.tally_of(self._weighted(np.nan_to_num(self.values)))

    @property
    def unscored(self) -> Ints:
        return self.tally.drawn - self.tally.n

    @property
    def draw_cost(self) -> float:
        return float(self.cost @ self.tally.drawn) / max(1, len(self.case))

    def tally_of(self, values: Floats) -> Tally:
        """Of one value for each draw. NaN counts as unscored."""
        cases, scored = len(self.rows), ~np.isnan(values)
        case, values = self.case[scored], values[scored]
        n = np.bincount(case, minlength=cases)
        mean = np.bincount(case, values, cases) / np.maximum(n, 1)
        m2 = np.bincount(case, (values - mean[case]) ** 2, cases).astype(np.float64)
        errored = np.bincount(self.case[scored & self.errored], minlength=cases)
        return Tally(n, mean, m2, errored, np.bincount(self.case[~scored], minlength=cases))

    def shared_with(self, other: "Scores") -> Mask:
        """The cases where both sides have the very same draws."""
        pairs = zip(self.rows, other.rows, strict=True)
        return np.array([bool(mine and theirs and mine.key == theirs.key) for mine, theirs in pairs])

    def minus(self, other: "Scores") -> Tally:
        """Each draw's score less its score in `other`, which has other scorers read the same outputs."""
        ids, other_ids = (side.case << 32 | side.slot for side in (self, other))
        _, mine, theirs = np.intersect1d(ids, other_ids, assume_unique=True, return_indices=True)
        gaps = np.full(len(self.case), np.nan)
        gaps[mine] = self.score[mine] - other.score[theirs]
        return self.tally_of(gaps)

    def table(self, draws: int) -> Floats:
        """Each case's newest scores, as (cases x draws), with NaN past them."""
        scored = ~np.isnan(self.score)
        case, n = self.case[scored], self.tally.n
        place = np.arange(len(case)) - (np.cumsum(n) - np.minimum(n, draws))[case]
        table = np.full((len(self.rows), draws), np.nan)
        table[case[place >= 0], place[place >= 0]] = self.score[scored][place >= 0]
        return table

    def _weighted(self, values: Floats) -> Floats:
        weights = self.weights[self.case]
        weighted: Floats = (values * weights).sum(axis=1) / weights.sum(axis=1)
        return weighted


def tallies(plan: Plan, scores: Scores, cases: Mask) -> dict[str, Tally]:
    """The tally of `mean`, each `scorer:NAME` and each `tag:NAME`, over those of `cases` that it covers.

    `cost`, `tokens` and `latency` are there where they are known of every answered draw.
    Which cases a metric covers follows from the plan alone, so every side's tally of it lines up.
    """
    rows = plan.candidate.rows
    by_set, by_tag = defaultdict(list), defaultdict(list)
    for index in np.flatnonzero(cases).tolist():
        by_set[rows[index].scorers].append(index)
        for tag in plan.cases[rows[index].case].tags:
            by_tag[tag].append(index)
    columns = [scores.tally_of(column) for column in scores.values.T]
    by_scorer = defaultdict(list)
    for scorer_set, indices in by_set.items():
        for scorer, column in zip(plan.scorer_sets[scorer_set], columns, strict=False):
            by_scorer[scorer.name].append(column.take(np.array(indices)))
    known = np.isnan(scores.usage[~scores.errored & cases[scores.case]]).sum(axis=0) == 0
    usage = {name: scores.tally_of(scores.usage[:, at]) for at, name in enumerate(USAGE) if known[at]}
    return {
        MEAN: scores.tally.take(cases),
        **{f"scorer:{name}": Tally.joined(parts) for name, parts in by_scorer.items()},
        **{f"tag:{tag}": scores.tally.take(np.array(indices)) for tag, indices in sorted(by_tag.items())},
        **{name: its.take(cases & (its.n > 0)) for name, its in usage.items() if its.n[cases].any()},
    }
