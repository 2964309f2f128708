"""The draws behind a finished job's figures, just as that job counted them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from runner.errors import Conflict
from runner.ledger import draws
from runner.ledger.database import Transaction, chunks
from runner.ledger.draws import MISSING, Window
from runner.ledger.jobs import StoredJob
from runner.views.jobs import CaseSide, DrawView, ScoreView
from runner.views.stored import CaseFigures, Summary

_EXAMPLE_LENGTH = 2000
_DRAW_LENGTH = 200_000
_CASES_A_READ = 100  # outputs can be large


class Draw(NamedTuple):
    slot: int
    errored: bool
    values: Sequence[Any]


def finished(job: StoredJob) -> StoredJob:
    if job.state != "done":
        raise Conflict(f"job {job.id} is {job.state.replace('_', ' ')}, and only a finished job shows scores")
    if job.kind == "calibration":
        raise Conflict(f"job {job.id} is a calibration, which has no cases to compare")
    return job


class Evidence:
    def __init__(self, tx: Transaction, job: StoredJob, *, before: bool = False) -> None:
        summary = Summary.model_validate_json(job.summary)
        own = job.id if job.kind == "noise_floor" else None
        self._tx = tx
        self._scorer_sets = summary.scorer_sets
        self._window = Window(
            summary.pins, summary.window, own, summary.pins_before if before else None, summary.without
        )

    def sides(self, sides: Sequence[CaseFigures | None]) -> list[CaseSide | None]:
        """Each with one typical draw: never the best, which would flatter the case."""
        found = {}
        for part in chunks([side for side in sides if side], _CASES_A_READ):
            typical = [self._typical(*each) for each in zip(part, self._counted(part), strict=True)]
            for side, views in zip(part, self._views(part, typical, brief=True), strict=True):
                mean, example = side.mean if side.n else None, views[0] if views else None
                found[id(side)] = CaseSide(
                    mean=mean, draws=side.n + side.unscored, errored=side.errored, example=example
                )
        return [found.get(id(side)) for side in sides]

    def draws(self, side: CaseFigures | None) -> list[DrawView]:
        return self._views([side], self._counted([side]), brief=False)[0] if side else []

    def _counted(self, sides: Sequence[CaseFigures]) -> list[list[Draw]]:
        upto = {side.key: side.last for side in sides}
        stored = draws.survey(self._tx, [(side.key, side.checks) for side in sides], self._window, upto)
        return [
            [
                Draw(slot, slot in each.errored, values)
                for slot, values in each.draws()
                if MISSING not in values
            ]
            for each in stored
        ]

    def _score(self, side: CaseFigures, draw: Draw) -> float | None:
        weights = [scorer.weight for scorer in self._scorer_sets[side.panel]]
        return None if None in draw.values else float(np.average(draw.values, weights=weights))

    def _typical(self, side: CaseFigures, counted: list[Draw]) -> list[Draw]:
        def distance(draw: Draw) -> tuple[float, float]:
            score = self._score(side, draw)
            return (2.0, 0.0) if score is None else (round(abs(score - side.mean), 9), score - draw.errored)

        return sorted(counted, key=distance)[:1]

    def _views(
        self, sides: Sequence[CaseFigures], chosen: Sequence[list[Draw]], *, brief: bool
    ) -> list[list[DrawView]]:
        slots = {(side.key, draw.slot) for side, its in zip(sides, chosen, strict=True) for draw in its}
        outputs = draws.outputs(self._tx, slots)
        reasons = draws.reasons(self._tx, slots, self._window.judge_pins or self._window.pins)
        return [
            [self._view(side, draw, outputs.get((side.key, draw.slot)), reasons, brief) for draw in its]
            for side, its in zip(sides, chosen, strict=True)
        ]

    def _view(
        self,
        side: CaseFigures,
        draw: Draw,
        output: Any,
        reasons: dict[tuple[str, int, str], str],
        brief: bool,
    ) -> DrawView:
        stored, length = output or {}, _EXAMPLE_LENGTH if brief else _DRAW_LENGTH
        text, named = (
            stored.get("text", ""),
            zip(self._scorer_sets[side.panel], side.checks, draw.values, strict=True),
        )
        scores = [
            ScoreView(scorer=scorer.name, value=value, reason=reasons.get((side.key, draw.slot, check)))
            for scorer, check, value in named
        ]
        calls = stored.get("tool_calls", [])
        return DrawView(
            text=text[:length],
            cut=len(text) > length,
            pruned=output is None,
            error=stored.get("error"),
            score=self._score(side, draw),
            scores=[] if draw.errored else scores,
            context=[] if brief else stored.get("context", []),
            tool_calls=calls if not brief or len(orjson.dumps(calls)) < length else [],
            finish_reason=stored.get("finish_reason"),
            latency=stored.get("latency"),
            cost_usd=stored.get("cost_usd"),
        )
