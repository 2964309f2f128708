"""What the ledger holds for each case of a side, reduced to the figures that statistics need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from math import dist, fsum
from operator import mul, truediv

import numpy as np

from runner.ledger.database import Transaction, chunks
from runner.ledger.draws import MISSING, Stored, Window, survey
from runner.plan.model import Panel, Row
from runner.stats.tally import Tally

_CASES_A_READ = 2000


@dataclass(slots=True)
class Reading:
    scores: dict[int, float] = field(default_factory=dict)  # of each scored draw, by slot
    sums: Sequence[float] = ()  # of each scorer, over those draws
    errored: int = 0
    unscored: int = 0
    lacking: int = 0  # draws that a check has yet to score
    last: int = -1
    builds: Sequence[str] = ()
    cost: int = 0  # of the draws that lack nothing
    mean: float = 0.0
    m2: float = 0.0

    @property
    def complete(self) -> int:
        return len(self.scores) + self.unscored


NOTHING = Reading()


def draw_scores(columns: Sequence[Sequence[float]], weights: Sequence[float]) -> Iterable[float]:
    """The weighted mean of each draw, from one column of values for each scorer."""
    weighted = [map(mul, column, repeat(weight)) for column, weight in zip(columns, weights, strict=True)]
    return map(truediv, map(sum, zip(*weighted, strict=True)), repeat(sum(weights)))


class Reader:
    """Reads each draw key once, however many sides share it."""

    def __init__(self, tx: Transaction, panels: Sequence[Panel], window: Window) -> None:
        self.window = window
        self._tx = tx
        self._weights = [[member.weight for member in panel] for panel in panels]
        self._read: dict[tuple[str, tuple[str, ...], int], Reading] = {}

    def read(self, rows: Sequence[Row]) -> dict[str, Reading]:
        new = sorted({row[1:] for row in rows} - self._read.keys())
        for part in chunks(new, _CASES_A_READ):
            stored = survey(self._tx, [(key, checks) for key, checks, _ in part], self.window)
            for which, its in zip(part, stored, strict=True):
                self._read[which] = _reduce(its, self._weights[which[2]]) if its.slots else NOTHING
        return {row.case: self._read[row[1:]] for row in rows}


def _reduce(stored: Stored, weights: list[float]) -> Reading:
    reading, slots, columns = (
        Reading(last=stored.slots[-1], builds=stored.builds),
        stored.slots,
        stored.columns,
    )
    if any(MISSING in column or None in column for column in columns):
        scored = [MISSING not in values and None not in values for _, values in stored.draws()]
        reading.lacking = sum([MISSING in values for _, values in stored.draws()])
        reading.unscored = len(slots) - sum(scored) - reading.lacking
        slots, columns = list(compress(slots, scored)), [list(compress(column, scored)) for column in columns]
    if slots:
        reading.scores = dict(zip(slots, draw_scores(columns, weights), strict=True))
        reading.errored = len(reading.scores.keys() & stored.errored) if stored.errored else 0
        reading.sums = list(map(sum, columns))
        reading.mean, reading.m2 = moments(reading.scores.values())
    reading.cost = stored.cost * reading.complete
    return reading


def moments(scores: Iterable[float]) -> tuple[float, float]:
    """The mean, and the sum of squared deviations from it."""
    values = list(scores)
    mean = fsum(values) / len(values)
    return mean, dist(values, [mean] * len(values)) ** 2


def cost_of_a_draw(readings: Sequence[Reading]) -> float:
    return sum(each.cost for each in readings) / max(1, sum(each.complete for each in readings))


def tally(readings: Sequence[Reading]) -> Tally:
    return Tally(
        np.array([len(each.scores) for each in readings], dtype=np.int64),
        np.array([each.mean for each in readings], dtype=np.float64),
        np.array([each.m2 for each in readings], dtype=np.float64),
        np.array([each.errored for each in readings], dtype=np.int64),
        np.array([each.unscored for each in readings], dtype=np.int64),
    )
