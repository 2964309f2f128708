"""How far an evaluation's instrument reads from the one before it."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from runner.jobs import history
from runner.jobs.readings import NOTHING, Reading, moments
from runner.jobs.stage import Stage
from runner.plan.instrument import differences
from runner.plan.model import BASELINE, BRIDGE, CANDIDATE, CROSS
from runner.stats.estimate import Offset, offset
from runner.stats.tally import Tally
from runner.views.results import InstrumentChange


def offset_between(
    old: Mapping[str, Reading], new: Mapping[str, Reading], cases: Iterable[str]
) -> tuple[Offset | None, list[str]]:
    """New minus old on the draws that both instruments scored, and the cases that they disagree on."""
    compared, figures = [], []
    for case in cases:
        before, after = old.get(case, NOTHING).scores, new.get(case, NOTHING).scores
        if gaps := [score - before[slot] for slot, score in after.items() if slot in before]:
            compared.append(case)
            figures.append((len(gaps), *moments(gaps)))
    if not compared:
        return None, []
    if all(old[case] is new[case] for case in compared):  # the very same scores
        return Offset(0.0, 0.0, (0.0, 0.0), np.zeros(len(compared), dtype=bool)), []
    n, mean, m2 = np.array(figures).T
    found = offset(Tally(n.astype(np.int64), mean, m2, np.zeros(len(n), dtype=np.int64)))
    return found, [compared[index] for index in np.flatnonzero(found.disagree)]


def change_of(parts: list[str], moved: Offset | None, disagreeing: list[str]) -> InstrumentChange:
    figures = {"offset": moved.offset, "interval": moved.interval} if moved else {}
    return InstrumentChange.model_validate({"parts": parts, "disagreements": len(disagreeing), **figures})


class Offsets:
    def __init__(self, stage: Stage, cases: list[str]) -> None:
        self._stage, self._cases = stage, cases
        self._replaced = history.replaced_judges(stage)

    @cached_property
    def change(self) -> InstrumentChange | None:
        plan = self._stage.plan
        parts = differences(plan.baseline_parts, plan.candidate.parts) if plan.baseline_parts else []
        parts += [f"judge build of {model}" for model in self._replaced]
        return change_of(parts, *self._on_baseline) if parts else None

    def on_both_sides(self) -> list[Offset]:
        """A looser scorer can read the baseline's outputs as before, and still forgive the candidate's."""
        stage = self._stage
        crossed, _ = offset_between(stage.readings(CROSS), stage.readings(CANDIDATE), self._cases)
        return [each for each in (self._on_baseline[0], crossed) if each]

    @cached_property
    def _on_baseline(self) -> tuple[Offset | None, list[str]]:
        stage, sides = self._stage, self._stage.plan.sides
        side = BASELINE if BASELINE in sides else CANDIDATE
        if BRIDGE not in sides and not self._replaced:
            return None, []
        old = stage.reader_under(self._replaced).read(sides.get(BRIDGE, sides[side]).rows)
        return offset_between(old, stage.readings(side), self._cases)
