"""The figures that results of every kind share."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import orjson

from runner.jobs.readings import NOTHING, Reading, tally
from runner.jobs.stage import NoResult, Stage
from runner.ledger.database import chunks
from runner.ledger.draws import count_cut_off, outputs
from runner.plan.instrument import configuration_of, instrument_of
from runner.plan.model import BASELINE, CANDIDATE, Row
from runner.stats.distributions import ROUNDING, Mask
from runner.stats.estimate import compare, estimate
from runner.stats.sequential import DEFAULT_REPEATS
from runner.stats.tally import Floor, Tally
from runner.views.results import Comparison, Quarantined

_CASES_A_READ = 100  # outputs can be large


@dataclass(frozen=True)
class Pairing:
    """Another side, aligned with the candidate's cases."""

    rows: list[Row | None]
    readings: list[Reading]
    tally: Tally
    shared: Mask


class Measures:
    """The candidate's gated cases: those outside quarantine that have a score on both sides."""

    def __init__(self, stage: Stage, against: str | None = None) -> None:
        self.stage = stage
        plan, readings = stage.plan, stage.readings(CANDIDATE)
        other = stage.readings(against) if against and against in plan.sides else {}
        # A critical case gates by itself, so it stays whatever became of the other side.
        scoreless = {
            case
            for case, its in other.items()
            if its.unscored and not its.scores and plan.cases[case].severity != "critical"
        }
        self.counted = [row for row in plan.candidate.rows if not plan.cases[row.case].quarantined]
        scored = [row for row in self.counted if readings[row.case].scores]
        self.rows = [row for row in scored if row.case not in scoreless] or scored
        if not self.rows:
            raise NoResult(f"no case has a score. {stage.unscored_example(CANDIDATE)}".strip())
        self.readings = [readings[row.case] for row in self.rows]
        self.tally = tally(self.readings)
        self.gate_repeats = plan.repeats if plan.kind == "evaluate" else DEFAULT_REPEATS
        self.instrument = instrument_of(plan.candidate, stage.pins)

    @cached_property
    def target_builds(self) -> dict[str, str]:
        """Of the candidate's and the baseline's models. An app's are known only from its draws."""
        stage, named = self.stage, set()
        for name in stage.plan.sides.keys() & {CANDIDATE, BASELINE}:
            if models := stage.plan.sides[name].models:
                named.update(models)
            else:
                texts = {text for reading in stage.readings(name).values() for text in reading.builds}
                named.update(*map(orjson.loads, texts))
        return {model: stage.pins[model] for model in sorted(named) if model in stage.pins}

    @cached_property
    def builds(self) -> dict[str, str]:
        pins = self.stage.pins
        return self.target_builds | {
            model: pins[model] for model in self.stage.plan.candidate.judges if model in pins
        }

    @cached_property
    def epoch(self) -> int:
        models = self.stage.plan.candidate.models or self.target_builds
        moves = (self.stage.builds[model].moves for model in models if model in self.stage.builds)
        return 1 + self.stage.plan.epoch + sum(moves)

    def no_whole_output(self) -> bool:
        """Whether all outputs are empty or cut off. Cutting is no fault if some case scores in full."""
        cutting_hurts = self.tally.mean.max() < 1 - ROUNDING
        rows = list(zip(self.rows, self.readings, strict=True))
        # The first case nearly always settles it.
        for part in [rows[:1], *chunks(rows[1:], _CASES_A_READ)]:
            slots = {(row.key, slot) for row, reading in part for slot in reading.scores}
            found = outputs(self.stage.tx, slots)
            for slot in slots:
                output = found.get(slot)
                if output is None or output.get("error") or output.get("tool_calls") or output.get("context"):
                    return False
                cut_off = output.get("finish_reason") == "length"
                if output.get("text", "").strip() and not (cut_off and cutting_hurts):
                    return False
        return True

    def pair(self, side: str) -> Pairing:
        by_case = {row.case: row for row in self.stage.plan.sides[side].rows}
        stored = self.stage.readings(side)
        readings = [stored.get(row.case, NOTHING) for row in self.rows]
        shared = np.array([mine is theirs for mine, theirs in zip(self.readings, readings, strict=True)])
        return Pairing([by_case.get(row.case) for row in self.rows], readings, tally(readings), shared)

    def comparison(self, side: str, pairing: Pairing, floor: Floor | None) -> Comparison:
        view = Comparison(sha=self.stage.plan.sides[side].sha, problem=self.stage.problem(side))
        if pairing.tally.n.any():
            found = compare(self.tally, pairing.tally, pairing.shared, floor)
            view.mean, view.delta, view.stderr = found.baseline_mean, found.delta, found.stderr
            view.interval, view.wide_interval = found.interval, found.wide_interval
            view.repeats = int(pairing.tally.drawn[pairing.tally.n > 0].min())
        return view

    def fields(self, floor: Floor | None, notes: Iterable[str] = ()) -> dict[str, Any]:
        """The fields of `Measured`."""
        whole, readings = estimate(self.tally, floor), self.stage.readings(CANDIDATE)
        slots = [(row.key, slot) for row in self.rows for slot in readings[row.case].scores]
        return {
            "mean": whole.mean,
            "stderr": whole.stderr,
            "interval": whole.interval,
            "wide_interval": whole.wide_interval,
            "repeats": int(self.tally.drawn.min()),
            "cases": len(self.rows),
            "errored_draws": int(self.tally.errored.sum()),
            "unscored_draws": sum(readings[row.case].unscored for row in self.counted),
            "discarded_draws": self.stage.job.discarded,
            "cut_off_draws": count_cut_off(self.stage.tx, slots),
            **self._breakdown(),
            "instrument": self.instrument,
            "epoch": self.epoch,
            "builds": self.builds,
            "quarantine": [
                quarantined(entry, reading.mean if reading.scores else None)
                for entry in self.stage.plan.quarantine
                for reading in [readings.get(entry["case"], NOTHING)]
            ],
            "notes": [*self.stage.plan.notes, *notes, *self._left_out()],
        }

    def summary(self) -> dict[str, Any]:
        """What later jobs and queries need to know, without the whole result."""
        window = self.stage.reader.window
        return {
            "builds": self.builds,
            "pins": window.pins,
            "window": window.size,
            "without": window.without,
            "gate": {
                "cases": len(self.rows),
                "tolerance": self.stage.plan.tolerance,
                "repeats": self.gate_repeats,
            },
            "panels": [list(map(list, panel)) for panel in self.stage.plan.panels],
            "instrument": self.instrument.id,
            "configuration": configuration_of(self.stage.plan.candidate, self.stage.plan.epoch),
            "epoch": self.epoch,
        }

    def _breakdown(self) -> dict[str, dict[str, float]]:
        plan = self.stage.plan
        scorers, tags = defaultdict(list), defaultdict(list)
        for row, reading in zip(self.rows, self.readings, strict=True):
            for member, total in zip(plan.panels[row.panel], reading.sums, strict=True):
                scorers[member.name].append(total / len(reading.scores))
            for tag in plan.cases[row.case].tags:
                tags[tag].append(reading.mean)
        return {
            "scorers": {name: fmean(means) for name, means in scorers.items()},
            "tags": {tag: fmean(means) for tag, means in sorted(tags.items())},
        }

    def _left_out(self) -> list[str]:
        missing = len(self.counted) - len(self.rows)
        return [f"{missing} of {len(self.counted)} cases have no score and are left out."] if missing else []


def quarantined(entry: Mapping[str, Any], mean: float | None = None) -> Quarantined:
    overdue = date.fromisoformat(str(entry["review_by"])) < datetime.now(UTC).date()
    return Quarantined(**{**entry, "overdue": overdue, "mean": mean})
