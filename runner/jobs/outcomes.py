"""Each case's line in a job's diff, fixed when the job ends."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import orjson

from runner.jobs.readings import Reading
from runner.ledger.database import to_json
from runner.ledger.results import OutcomeRow
from runner.plan.model import Plan, Row
from runner.stats import changes
from runner.stats.tally import Tally
from runner.views.base import Change, Severity
from runner.views.results import Changes

_NAMES: dict[int, Change] = {
    changes.UNCHANGED: "unchanged",
    changes.IMPROVED: "improved",
    changes.DEGRADED: "degraded",
    changes.NEWLY_ERRORING: "newly_erroring",
}
_SEVERITY = {"critical": 0, "high": 1, "normal": 2, "low": 3}
_PASSING = 0.5


@dataclass(slots=True)
class Seen:
    """One side of a case: its figures, and where the draws behind them are."""

    key: str
    checks: Sequence[str]
    panel: int
    last: int  # slot
    n: int
    mean: float
    m2: float
    errored: int
    unscored: int


@dataclass(slots=True)
class Outcome:
    case: str
    label: str
    severity: Severity
    quarantined: bool
    listed: Literal["added", "removed"] | None
    before: Seen | None
    after: Seen | None
    change: Change = "unchanged"

    @property
    def delta(self) -> float | None:
        before, after = self.before, self.after
        return after.mean - before.mean if before and after and before.n and after.n else None

    @property
    def errored(self) -> bool:
        return bool(self.after and self.after.errored)

    def rank(self) -> tuple[Any, ...]:
        """Changed cases first: by severity, then those that were passing, then by the size of the change."""
        was_passing = bool(self.before and self.before.mean >= _PASSING)
        lowest = self.after.mean if self.after else 0.0
        rest = (_SEVERITY[self.severity], not was_passing, -abs(self.delta or 0), not self.errored, lowest)
        return self.quarantined, self.change == "unchanged", *rest

    def to_row(self, job: str, position: int) -> OutcomeRow:
        before, after = (to_json(side) if side else None for side in (self.before, self.after))
        facts = (self.change, self.listed, self.severity, self.quarantined, self.errored, self.label)
        return OutcomeRow(job, self.case, position, *facts, before, after)

    @classmethod
    def from_row(cls, row: OutcomeRow) -> "Outcome":
        _, case, _, change, listed, severity, quarantined, _, label, *sides = row
        before, after = (Seen(**orjson.loads(side)) if side else None for side in sides)
        return cls(case, label, severity, bool(quarantined), listed, before, after, change)


def seen(rows: Iterable[Row], readings: Mapping[str, Reading]) -> dict[str, Seen]:
    found = {}
    for case, key, checks, panel in rows:
        it = readings[case]
        if it.complete:
            found[case] = Seen(
                key, checks, panel, it.last, len(it.scores), it.mean, it.m2, it.errored, it.unscored
            )
    return found


def outcomes_of(plan: Plan, before: Mapping[str, Seen], after: Mapping[str, Seen]) -> list[Outcome]:
    return [
        Outcome(
            case, info.label, info.severity, info.quarantined, info.listed, before.get(case), after.get(case)
        )
        for case, info in plan.cases.items()
    ]


def classify(outcomes: Sequence[Outcome], *, same_draws: bool = True) -> None:
    """Set each change. With `same_draws`, sides that have one key have the very same draws."""
    for lane in (False, True):
        pairs = [
            (outcome, outcome.before, outcome.after)
            for outcome in outcomes
            if outcome.quarantined == lane and outcome.before and outcome.after and outcome.delta is not None
        ]
        if pairs:
            shared = np.array([same_draws and before.key == after.key for _, before, after in pairs])
            found = changes.classify(
                tally_of([pair[2] for pair in pairs]), tally_of([pair[1] for pair in pairs]), shared
            )
            for (outcome, _, _), change in zip(pairs, found.tolist(), strict=True):
                outcome.change = _NAMES[change]


def count(outcomes: Iterable[Outcome]) -> Changes:
    """Of the gated cases that have a score."""
    counted = Counter(
        each.change for each in outcomes if not each.quarantined and each.after and each.after.n
    )
    return Changes.model_validate(dict(counted))


def to_rows(job: str, outcomes: Iterable[Outcome]) -> list[OutcomeRow]:
    return [outcome.to_row(job, place) for place, outcome in enumerate(sorted(outcomes, key=Outcome.rank))]


def tally_of(sides: Sequence[Seen]) -> Tally:
    n, mean, m2, errored = np.array([(side.n, side.mean, side.m2, side.errored) for side in sides]).T
    return Tally(n.astype(np.int64), mean, m2, errored.astype(np.int64))
