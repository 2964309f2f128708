"""Pull requests on their way through the gate, which draw whatever `decide` asks for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from benchmarks.simulation.suites import Variants, broken
from runner.stats.distributions import Floats, Ints
from runner.stats.gate import Failures, GateResult, decide
from runner.stats.metrics import Gated
from runner.stats.sequential import Rule
from runner.stats.tally import Tally

CASES = 120
Shape = Callable[[Floats, float, Generator], Floats]


class Draws:
    """The stored draws of one commit. `rates` may have a row for each of several scorers."""

    def __init__(self, rates: Floats, repeats: int, rng: Generator) -> None:
        self._rates, self._rng = np.atleast_2d(rates), rng
        self._n = np.zeros(rates.shape[-1], dtype=np.int64)
        self._passes, self._squares = np.zeros_like(self._rates), np.zeros(len(self._n))
        self.add(self._n + repeats)

    def add(self, more: Ints) -> None:
        self._n = self._n + more
        if len(self._rates) == 1:
            self._passes = self._passes + self._rng.binomial(more, self._rates)
            self._squares = self._passes[0]
        else:
            for draw in range(more.max()):
                passed = (self._rng.random(self._rates.shape) < self._rates) & (draw < more)
                self._passes, self._squares = self._passes + passed, self._squares + passed.mean(axis=0) ** 2
        self.tally = self._tally(self._passes.mean(axis=0), self._squares)
        self.scorers = [self._tally(passes, passes) for passes in self._passes if len(self._passes) > 1]

    def _tally(self, sums: Floats, squares: Floats) -> Tally:
        mean = sums / self._n
        return Tally(self._n, mean, squares - sums * mean, np.zeros_like(self._n))


@dataclass(frozen=True)
class Attempt:
    result: GateResult
    repeats: float
    metric: str | None = None  # the one whose verdict counts, if not the commit's

    @property
    def passed(self) -> bool:
        return (self.result.metrics[self.metric] if self.metric else self.result).verdict == "pass"


class PullRequest:
    """A fresh baseline, which all attempts share, and what they have failed."""

    def __init__(
        self, baseline: Floats, rule: Rule, rng: Generator, critical: int = 0, tags: int = 0
    ) -> None:
        self._rule, self._rng = rule, rng
        self._critical = np.arange(baseline.shape[-1]) < critical
        self._tags = np.array_split(np.arange(baseline.shape[-1]), tags) if tags else []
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
                metrics=self._metrics(candidate),
                earlier=self._earlier,
                may_excuse=True,
            )
            if result.verdict:
                old, new = self._earlier, result.failed
                self._earlier = Failures(
                    [*old.drops, *new.drops],
                    critical=[*old.critical, *new.critical],
                    metric_drops={**new.metric_drops, **old.metric_drops},
                )
                return Attempt(result, float(candidate.tally.n.mean()))
            candidate.add(result.more_candidate)
            self._baseline.add(result.more_baseline)

    def _metrics(self, candidate: Draws) -> list[Gated]:
        every, before = np.arange(len(self._critical)), self._baseline
        scorers = enumerate(zip(candidate.scorers, before.scorers, strict=True))
        return [Gated(f"scorer:{at}", every, *sides, part="scorer") for at, sides in scorers] + [
            Gated(f"tag:{at}", cases, candidate.tally.take(cases), before.tally.take(cases), part="tag")
            for at, cases in enumerate(self._tags)
        ]


def edit(suite: Variants, rule: Rule, rng: Generator, cases: int = CASES, drop: float = 0.0) -> Attempt:
    """A rewording that breaks cases worth `drop`. Its reshuffling may add to that or hide some of it."""
    before, after = suite.equal_pair(cases, rng)
    return PullRequest(before, rule, rng).attempt(broken(after, drop, rng))


def tagged_edit(
    suite: Variants, rule: Rule, rng: Generator, cases: int, scorers: int, drop: float = 0.0
) -> Attempt:
    """With 20 tags. Each scorer reshuffles by itself, and a broken case fails them all."""
    before, after = np.stack([suite.equal_pair(cases, rng, in_order=True) for _ in range(scorers)], axis=1)
    scores = after.mean(axis=0)
    after *= np.divide(broken(scores, drop, rng), scores, out=np.ones(cases), where=scores > 0)
    return PullRequest(before, rule, rng, tags=20).attempt(after)


def collapse(suite: Variants, rule: Rule, rng: Generator, tags: int, then: str | None = None) -> Attempt:
    """A rewording that breaks half of a tag of 20 cases, and mends as many others where it can.

    It can `then` be "repaired", or "reworded" three times more.
    """
    before, harmless = suite.equal_pair(20 * tags, rng, in_order=True)
    means = harmless.reshape(tags, -1).mean(axis=1)
    tag = rng.choice(np.flatnonzero(means >= min(0.5, means.max())))  # one that has half to lose
    inside, after = np.arange(len(before)) // 20 == tag, harmless.copy()
    after[inside] = broken(harmless[inside], 0.5, rng)
    after[~inside] = 1 - broken(1 - harmless[~inside], 0.5 / (tags - 1), rng)
    request = PullRequest(before, rule, rng, tags=tags)
    attempt = _until_passed(request, [after] * (4 if then == "reworded" else 1))
    return request.attempt(harmless) if then == "repaired" else replace(attempt, metric=f"tag:{tag}")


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
