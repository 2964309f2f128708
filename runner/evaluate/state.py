"""What `advance` is given, and what it gives back."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from runner.evaluate.scores import Scores
from runner.plan.model import BASELINE, CANDIDATE, FALLBACK, REFERENCE, Plan, Role
from runner.stats.contrast import Noise
from runner.stats.distributions import Ints, Mask
from runner.stats.tally import Floor
from runner.views.results import Result
from runner.views.stored import Build, Outcome, ReferenceFigures, RunState, StoredVerdict, Summary

MOST_UNSCORED = 0.02
_DRAWS_A_TURN = 48
_LEAST_TURNS = 16  # or a server that queues its calls would make the first variant look the fastest

# "retry" also redoes unscored draws, "probe" has one draw judged again, and "again" is a second opinion.
# "fresh" counts only the job's own draws.
Mode = Literal["score", "retry", "probe", "again", "fresh"]


class NoResult(Exception):
    """The job ends in `error`, with this message."""


class Need(NamedTuple):
    """Bring the key up to `want` draws, and score all of them with the checks."""

    side: Role
    key: str
    checks: tuple[str, ...]
    want: int
    size: int  # draws that take work
    mode: Mode = "score"
    wave: int = 0  # a key's needs are met in this order


def in_turns(needs: Sequence[Need], repeats: int, cases: int) -> list[Need]:
    """Sides take turns, so that they meet the same load and a broken one shows before much is spent."""
    seen, ordered = Counter[Role](), []
    cases_a_turn = min(ceil(cases / _LEAST_TURNS), max(3, _DRAWS_A_TURN // repeats))
    sides = list(dict.fromkeys(need.side for need in needs))
    for need in needs:
        turn = seen[need.side] // cases_a_turn
        order = sides[::-1] if turn % 2 else sides  # whoever goes second waits in a server's queue
        ordered.append(need._replace(wave=turn * len(sides) + order.index(need.side)))
        seen[need.side] += 1
    return ordered


class Conclusion(NamedTuple):
    result: Result
    summary: Summary
    outcomes: Sequence[Outcome] = ()  # in the order of the diff


class StoredFloor(NamedTuple):
    job: str
    mean: float
    finished_at: float
    floor: Floor
    summary: Summary
    stale: bool  # the target's settings, the cases, the scorers or a build have changed since


@dataclass(frozen=True, slots=True)
class History:
    """What the suite's earlier jobs say to this one."""

    floors: Sequence[StoredFloor] = ()  # newest first, with the stale ones last
    edits: Sequence[Noise] = ()  # the noise that recent evaluations showed
    verdicts: Mapping[str, StoredVerdict] = field(default_factory=dict)  # those given on the same draws
    of_pr: Sequence[StoredVerdict] = ()  # oldest first
    old_judges: Mapping[str, str] = field(default_factory=dict)  # the builds that judges had before
    reference: ReferenceFigures | None = None  # as last measured


@dataclass(frozen=True, slots=True)
class OutputFacts:
    """What is known of the outputs apart from their scores."""

    cut_off: Mapping[Role, int] = field(default_factory=dict)  # of the candidate, or of each variant
    any_text: bool = True
    any_whole: bool = True  # neither empty nor cut off
    unscored_examples: Mapping[Role, str] = field(default_factory=dict)
    # For a floor's unstable cases: the scores that each distinct output got.
    scores_by_output: Mapping[int, list[list[float]]] = field(default_factory=dict)


@dataclass(frozen=True)
class State:
    """A job between two rounds. The last three fields are filled in once nothing is `missing`."""

    job: str
    sha: str | None
    now: datetime
    ledger_lasts: bool
    discarded: int
    plan: Plan
    run: RunState
    builds: Mapping[str, Build]
    without: list[str]  # floors whose draws do not count
    scores: Mapping[Role, Scores]
    old_scores: Scores | None = None  # the baseline's outputs under the instrument before this one
    history: History = field(default_factory=History)
    outputs: OutputFacts = field(default_factory=OutputFacts)

    @property
    def candidate(self) -> Scores:
        return self.scores[CANDIDATE]

    @cached_property
    def pins(self) -> dict[str, str]:
        return {model: build.name for model, build in self.builds.items()}

    @cached_property
    def counted(self) -> Mask:
        """The cases outside quarantine."""
        return np.array([not self.plan.cases[row.case].quarantined for row in self.plan.candidate.rows])

    @cached_property
    def critical(self) -> Mask:
        return np.array(
            [self.plan.cases[row.case].severity == "critical" for row in self.plan.candidate.rows]
        )

    @cached_property
    def baseline(self) -> Role | None:
        """The side to compare with. An older commit stands in for a baseline that has never run."""
        if BASELINE not in self.plan.sides:
            return None
        may_return = any(cause != "gone" for cause, _ in self.run.halts.get(BASELINE, ()))
        broken = self.problem(BASELINE) and not may_return and self.scores[BASELINE].last.max() < 0
        return FALLBACK if broken and FALLBACK in self.plan.sides else BASELINE

    @property
    def drawn_sides(self) -> list[Role]:
        roles = self.plan.variants or (CANDIDATE, self.baseline, REFERENCE)
        return [role for role in roles if role and role in self.plan.sides]

    @property
    def own_cases(self) -> dict[Role, Mask]:
        """For each drawn side, the cases whose draws no side before it brings."""
        found: dict[Role, Mask] = {}
        for role in self.drawn_sides:
            own = np.array([row is not None for row in self.scores[role].rows])
            for earlier in found:
                own &= ~self.scores[role].shared_with(self.scores[earlier])
            found[role] = own
        return found

    @cached_property
    def missing(self) -> list[Need]:
        """What every kind of job needs first: its repeats of each case, with every draw scored."""
        if (timed := self.timed).any() and not self.has_asked("fresh", CANDIDATE):
            lacking = self.plan.repeats - self.candidate.tally.drawn - self.candidate.pending
            if needs := self.side_by_side(lacking * timed):
                return needs
        return self.needs(self.drawn_sides, self.plan.repeats)

    @cached_property
    def timed(self) -> Mask:
        """The cases that a rule on latency needs drawn side by side."""
        if self.plan.times_baseline and self.baseline and not self.problem(self.baseline):
            return self.own_cases[self.baseline] & self.counted
        return np.zeros_like(self.counted)

    def side_by_side(self, more: Ints) -> list[Need]:
        """So many more draws of each case, and for a timed one as many of the baseline, in turns."""
        needs = []
        for role, sizes in ((CANDIDATE, more), (self.baseline, more * self.timed)):
            if role:
                scores = self.scores[role]
                own = np.bincount(scores.case[[job == self.job for job in scores.job]], minlength=len(more))
                wants = np.minimum(own + sizes, self.plan.window)
                needs += self.needs_of(role, wants - own, wants, "fresh")
        return in_turns(needs, max(1, int(more.max())), len(more))

    @cached_property
    def target_builds(self) -> dict[str, str]:
        """Of the candidate's and the baseline's models. An app's are known only from its draws."""
        roles, sides = filter(None, (CANDIDATE, self.baseline)), self.plan.sides
        return self.builds_of(
            {model for role in roles for model in sides[role].models or self.scores[role].models}
        )

    def builds_of(self, models: Iterable[str]) -> dict[str, str]:
        return {model: self.pins[model] for model in sorted(models) if model in self.pins}

    def problem(self, role: Role) -> str | None:
        """Why the side cannot be drawn."""
        side = self.plan.sides.get(role)
        return (side and side.problem) or next((why for _, why in self.run.halts.get(role, ())), None)

    def has_asked(self, mode: Mode, role: Role) -> bool:
        return f"{mode} {role}" in self.run.asked

    def too_many_unscored(self, role: Role) -> bool:
        scores = self.scores[role]
        unscored, total = scores.unscored[self.counted].sum(), scores.tally.drawn[self.counted].sum()
        allowed = 0 if self.plan.variants else max(1, MOST_UNSCORED * total)
        return bool(unscored > allowed or unscored == total > 0)

    def needs(self, roles: Iterable[Role], want: int) -> list[Need]:
        found: dict[tuple[str, tuple[str, ...]], Need] = {}
        for role in roles:
            # A side halts once for its draws and once for its scores. Only the baseline's are tried on.
            if role not in self.scores or (role != self.baseline and len(self.run.halts.get(role, ())) > 1):
                continue
            scores, least = self.scores[role], 0 if self.problem(role) else want
            # After the first pass, draws that another job is still scoring are left to it.
            sizes = np.maximum(
                least - scores.tally.drawn, scores.pending * (not self.has_asked("score", role))
            )
            retry = self.run.rounds == 0 and self.too_many_unscored(role)
            sizes += scores.unscored * retry
            for need in self.needs_of(role, sizes, np.full_like(sizes, least), "retry" if retry else "score"):
                found.setdefault((need.key, need.checks), need)
        return list(found.values())

    def needs_of(self, role: Role, sizes: Ints, wants: Ints, mode: Mode = "score") -> list[Need]:
        """One need for each case that takes work."""
        cases = zip(self.scores[role].rows, wants.tolist(), sizes.tolist(), strict=True)
        return [
            Need(role, row.key, row.checks, want, size, mode) for row, want, size in cases if size > 0 and row
        ]
