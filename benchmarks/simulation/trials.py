"""Pull requests on their way through the gate, which draw whatever `decide` asks for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from benchmarks.simulation.suites import Variants, broken
from runner.stats.distributions import Floats, Ints
from runner.stats.gate import Failures, GateResult, decide
from runner.stats.sequential import Rule
from runner.stats.tally import Tally

CASES = 120
Shape = Callable[[Floats, float, Generator], Floats]


class Draws:
    """The stored draws of one commit, as each case's count of passes."""

    def __init__(self, rates: Floats, repeats: int, rng: Generator) -> None:
        self._rates, self._rng = rates, rng
        self._n, self._passes = np.zeros((2, len(rates)), dtype=np.int64)
        self.add(self._n + repeats)

    def add(self, more: Ints) -> None:
        self._n = self._n + more
        self._passes = self._passes + self._rng.binomial(more, self._rates)
        mean = self._passes / self._n
        self.tally = Tally(self._n, mean, self._passes * (1 - mean), np.zeros_like(self._n))


@dataclass(frozen=True)
class Attempt:
    result: GateResult
    repeats: float

    @property
    def passed(self) -> bool:
        return self.result.verdict == "pass"


class PullRequest:
    """A fresh baseline, which all attempts share, and what they have failed."""

    def __init__(self, baseline: Floats, rule: Rule, rng: Generator, critical: int = 0) -> None:
        self._rule, self._rng = rule, rng
        self._critical = np.arange(len(baseline)) < critical
        self._baseline = Draws(baseline, rule.repeats, rng)
        self._earlier = Failures()

    def attempt(self, rates: Floats) -> Attempt:
        candidate = Draws(rates, self._rule.repeats, self._rng)
        while True:
            result = decide(
                candidate.tally,
                self._baseline.tally,
                shared=np.zeros_like(self._critical),
                critical=self._critical,
                rule=self._rule,
                earlier=self._earlier,
                may_excuse=True,
            )
            if result.verdict:
                old, new = self._earlier, result.failed
                self._earlier = Failures([*old.drops, *new.drops], False, [*old.critical, *new.critical])
                return Attempt(result, float(candidate.tally.n.mean()))
            candidate.add(result.more_candidate)
            self._baseline.add(result.more_baseline)


def edit(suite: Variants, rule: Rule, rng: Generator, cases: int = CASES, drop: float = 0.0) -> Attempt:
    """A rewording that breaks cases worth `drop`. Its reshuffling may add to that or hide some of it."""
    before, after = suite.equal_pair(cases, rng)
    return PullRequest(before, rule, rng).attempt(broken(after, drop, rng))


def whole(suite: Variants, rule: Rule, rng: Generator) -> Attempt:
    return PullRequest(suite.rates[0], rule, rng).attempt(suite.rates[1])


def exact_drop(
    suite: Variants, rule: Rule, rng: Generator, drop: float = 0.0, shape: Shape = broken
) -> Attempt:
    """A commit whose true mean on these cases is just `drop` lower. With no drop, no case changes."""
    before, after = suite.equal_pair(CASES, rng)
    return PullRequest(before, rule, rng).attempt(
        _lowered(before, after, drop, shape, rng) if drop else before
    )


def named_drop(
    suite: Variants, rule: Rule, rng: Generator, shape: Shape = broken, attempts: int = 1
) -> Attempt:
    """The drop that a harmless edit's result says is caught, reworded until it passes."""
    before, after = suite.equal_pair(CASES, rng)
    drop = PullRequest(before, rule, rng).attempt(after).result.comparison.detectable_drop
    assert drop
    request = PullRequest(before, rule, rng)
    return _until_passed(request, (_lowered(before, after, drop, shape, rng) for _ in range(attempts)))


def repair(suite: Variants, rule: Rule, rng: Generator) -> Attempt:
    before, after = suite.equal_pair(CASES, rng)
    request = PullRequest(before, rule, rng)
    request.attempt(broken(after, 0.1, rng))
    return request.attempt(after)


def critical(_: Variants, rule: Rule, rng: Generator) -> Attempt:
    before = np.ones(CASES)
    return _until_passed(PullRequest(before, rule, rng, critical=1), [np.append(0.3, before[1:])] * 5)


def _lowered(before: Floats, after: Floats, drop: float, shape: Shape, rng: Generator) -> Floats:
    still_to_lose = drop - float(before.mean() - after.mean())
    return shape(after, still_to_lose, rng) if still_to_lose >= 0 else shape(before, drop, rng)


def _until_passed(request: PullRequest, commits: Iterable[Floats]) -> Attempt:
    for commit in commits:
        if (attempt := request.attempt(commit)).passed:
            break
    return attempt
