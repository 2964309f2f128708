"""One side's stored scores as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from runner.plan.model import Row
from runner.stats.distributions import Floats, Ints, Mask
from runner.stats.tally import Tally

COST, TOKENS, LATENCY = range(3)  # of the target, for one draw: dollars, tokens in and out, seconds


class Classified(NamedTuple):
    """A classifier's draws, each with its places among the classes."""

    classes: list[str]
    expected: Ints  # -1 where the case lacks the scorer
    given: Ints  # one past the classes where the output names none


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
    usage: Floats  # columns `COST`, `TOKENS` and `LATENCY`; NaN where it is not known
    job: Sequence[str]  # that made it

    models: frozenset[str]  # those that the draws called
    classified: Mapping[str, Classified] = field(default_factory=dict)  # by scorer, where a rule needs it

    @cached_property
    def score(self) -> Floats:
        """Each draw's weighted mean. It is NaN if any of its scorers broke."""
        weights = self.weights[self.case]
        weighted: Floats = (self.values * weights).sum(axis=1) / weights.sum(axis=1)
        return weighted

    @cached_property
    def tally(self) -> Tally:
        return self.tally_of(self.score)

    @cached_property
    def by_scorer(self) -> Tally:
        """Every case on its first scorer, then every case on its second, and so on."""
        return Tally.joined([self.tally_of(column) for column in self.values.T])

    @cached_property
    def lowest(self) -> "Scores":
        """With 0 for every score that a broken scorer left out."""
        return replace(self, values=np.nan_to_num(self.values))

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

    def used(self, column: int) -> Floats:
        """Each draw's cost, tokens or latency. It is unknown of all if it is of a whole answered case."""
        values = self.usage[:, column]
        # An app can answer some cases without calling a model.
        free = ~self.errored & np.isnan(self.usage[:, [COST, TOKENS]]).all(axis=1)
        if column != LATENCY and not np.isnan(values).all():
            values = np.where(free, 0.0, values)
        known = np.isin(self.case[~self.errored], self.case[~np.isnan(values)]).all()
        return values if known else np.full_like(values, np.nan)

    def side_by_side(self, other: "Scores") -> tuple["Scores", "Scores"]:
        """Both, with the draws of each case that one job made on both, or all where `other` has none."""
        jobs = {job: number for number, job in enumerate({*self.job, *other.job})}
        mine, theirs = (side.case << 32 | np.fromiter(map(jobs.get, side.job), int) for side in (self, other))
        alone = other.tally.drawn[self.case] == 0
        return self._only(np.isin(mine, theirs) | alone), other._only(np.isin(theirs, mine))

    def _only(self, draws: Mask) -> "Scores":
        if draws.all():
            return self
        names = ("case", "slot", "errored", "values", "usage")
        job = list(compress(self.job, draws.tolist()))
        return replace(self, job=job, classified={}, **{name: getattr(self, name)[draws] for name in names})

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
