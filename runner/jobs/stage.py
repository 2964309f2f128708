"""A job between two rounds: what is stored for it, and what it still needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import orjson

from runner.jobs.readings import Reader, Reading
from runner.ledger import builds, draws, results
from runner.ledger.database import Transaction
from runner.ledger.draws import Window
from runner.ledger.jobs import JobRow
from runner.ledger.results import OutcomeRow
from runner.plan.model import BASELINE, CANDIDATE, Plan, Row
from runner.views.results import Result

MOST_UNSCORED = 0.02


class NoResult(Exception):
    """The job ends in `error`, with this message."""


class Need(NamedTuple):
    """Bring the key up to `want` draws, and score all of them with the checks."""

    side: str
    key: str
    checks: tuple[str, ...]
    want: int
    size: int  # draws that take work
    mode: str = ""  # "retry" also redoes unscored draws; "probe" judges one draw again
    wave: int = 0  # a key's needs are met in this order


@dataclass(slots=True)
class Conclusion:
    result: Result
    summary: dict[str, Any]
    outcomes: Sequence[OutcomeRow] = ()
    verdict_key: str | None = None


@dataclass(slots=True)
class Memory:
    rounds: int = 0
    pins: dict[str, str] = field(default_factory=dict)
    moves: int = 0  # of builds, during this run
    once: list[str] = field(default_factory=list)  # rounds that are not repeated while the builds stay
    spared: dict[str, list[tuple[str, str]]] = field(default_factory=dict)  # side -> causes and messages


class Stage:
    def __init__(self, tx: Transaction, job: JobRow, plan: Plan, *, final: bool = True) -> None:
        self.tx, self.job, self.plan, self.final = tx, job, plan, final
        self.builds = builds.known(tx, job.repo)
        self.pins = builds.pins(self.builds)
        self.memory = Memory(**orjson.loads(job.memory))
        self.moved = [model for model, build in self.memory.pins.items() if self.pins[model] != build]
        if self.moved:
            self.memory.once = []
        own = job.id if plan.kind == "noise_floor" else None
        without = results.unconfirmed_floors(tx, job.repo, job.suite)
        window = Window(self.pins, plan.window, own, without=without, finished_only=plan.kind == "rescore")
        self.reader = Reader(tx, plan.panels, window)
        self._readings: dict[str, dict[str, Reading]] = {}

    def readings(self, side: str) -> dict[str, Reading]:
        if side not in self._readings:
            self._readings[side] = self.reader.read(self.plan.sides[side].rows)
        return self._readings[side]

    def reader_under(self, judge_pins: Mapping[str, str]) -> Reader:
        """For the scores that earlier builds of the judges gave."""
        if judge_pins.items() <= self.pins.items():
            return self.reader
        return Reader(
            self.tx, self.plan.panels, replace(self.reader.window, judge_pins={**self.pins, **judge_pins})
        )

    def problem(self, side: str) -> str | None:
        """Why the side cannot be drawn."""
        known = self.plan.sides.get(side)
        return (known and known.problem) or next((why for _, why in self.memory.spared.get(side, ())), None)

    def first_time(self, name: str) -> bool:
        if name in self.memory.once:
            return False
        self.memory.once.append(name)
        return True

    def needs(self, names: Iterable[str], want: int) -> list[Need]:
        """What it takes for each case of these sides to have `want` draws, with every draw scored."""
        found: dict[tuple[str, tuple[str, ...]], Need] = {}
        for name in names:
            if name not in self.plan.sides or (
                name != BASELINE and len(self.memory.spared.get(name, ())) > 1
            ):
                continue
            # After the first pass, draws that another job is still scoring are left to it.
            thorough = self.first_time(f"score {name}")
            retry = self.memory.rounds == 0 and bool(
                self._too_many_unscored(name) or self.unscored_critical(name)
            )
            if retry:
                self.first_time(f"retry {name}")
            least = 0 if self.problem(name) else want
            readings = self.readings(name)
            for case, key, checks, _ in self.plan.sides[name].rows:
                reading = readings[case]
                size = max(least - reading.complete, reading.lacking * thorough) + reading.unscored * retry
                if size > 0:
                    found.setdefault((key, checks), Need(name, key, checks, least, size, "retry" * retry))
        return list(found.values())

    def more(self, side: str, row: Row, extra: int) -> Need:
        reading = self.readings(side)[row.case]
        want = min(reading.complete + extra, self.plan.window)
        return Need(side, row.key, row.checks, want, max(want - reading.complete, 0))

    def require_scores(self) -> None:
        # After a second try, the baseline's own outputs must not block the commit that mends them.
        for name in [CANDIDATE] if f"retry {BASELINE}" in self.memory.once else [CANDIDATE, BASELINE]:
            if name in self.plan.sides and self._too_many_unscored(name):
                unscored, total = self._unscored(name)
                raise NoResult(
                    f"{unscored} of the {name}'s {total} draws could not be scored, which is over "
                    f"{MOST_UNSCORED:.0%}. {self.unscored_example(name)} Post again to retry them."
                )

    def unscored_critical(self, side: str) -> str | None:
        """A critical case that has draws and no score."""
        for case, reading in self.readings(side).items() if side == CANDIDATE else ():
            info = self.plan.cases[case]
            if (
                reading.unscored
                and not reading.scores
                and info.severity == "critical"
                and not info.quarantined
            ):
                return case
        return None

    def unscored_example(self, side: str) -> str:
        rows, readings = self.plan.sides[side].rows, self.readings(side)
        for row in [row for row in rows if readings[row.case].unscored][:1]:
            for slot, values in draws.survey(self.tx, [(row.key, row.checks)], self.reader.window)[0].draws():
                for member, check, value in zip(self.plan.panels[row.panel], row.checks, values, strict=True):
                    if value is None:
                        reasons = draws.reasons(self.tx, [(row.key, slot)], self.pins)
                        reason = reasons.get((row.key, slot, check)) or "no reason"
                        return f"Case {row.case}, scorer {member.name}: {reason.rstrip('.')}."
        return ""

    def _unscored(self, side: str) -> tuple[int, int]:
        readings = [
            each for case, each in self.readings(side).items() if not self.plan.cases[case].quarantined
        ]
        return sum(each.unscored for each in readings), sum(each.complete for each in readings)

    def _too_many_unscored(self, side: str) -> bool:
        unscored, total = self._unscored(side)
        return unscored > max(1, MOST_UNSCORED * total) or unscored == total > 0
