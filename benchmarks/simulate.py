"""Measure the gate's error rates on simulated commits. Exits with 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from zlib import crc32

import numpy as np

from benchmarks.simulation import trials
from benchmarks.simulation.suites import Variants, broken, generated, read_variants, spread
from benchmarks.simulation.trials import Attempt
from runner.stats.sequential import Rule

AUTO = Rule(threshold=None, tolerance="auto", max_repeats=24, repeats=3)
SINGLE_LOOK = replace(AUTO, tolerance=None)
NUMBER = replace(AUTO, tolerance=0.1)
CAUGHT = (10, 120, 87), (5, 120, 50), (5, 500, 92)  # the points broken, of so many cases, and the target
LEAST_CHANGE = 0.075  # a `changed` set that lost less is shown with no target


@dataclass(frozen=True)
class Target:
    """In percent of the commits not passed, as a mean over the sets."""

    at_least: float = 0
    at_most: float = 100
    worst_set: float = 100
    repeats: float = 100

    def __str__(self) -> str:
        terms = [
            f"at least {self.at_least:g}%" * (self.at_least > 0),
            f"at most {self.at_most:g}%" * (self.at_most < 100),
            f"no set over {self.worst_set:g}%" * (self.worst_set < 100),
            f"{self.repeats:g} repeats" * (self.repeats < 100),
        ]
        return ", ".join(filter(None, terms))


@dataclass(frozen=True)
class Row:
    name: str
    trial: Callable[[Variants, Rule, np.random.Generator], Attempt]
    sets: Sequence[Variants]
    target: Target = Target()
    rule: Rule = AUTO

    def measure(self, count: int) -> tuple[str, bool]:
        """The row's line of the table, and whether it meets its target."""
        rates, repeats = [], []
        for each in self.sets:
            # Seeded by name, so that a figure does not depend on which other rows run.
            rng = np.random.default_rng(crc32(f"{self.name} {each.name}".encode()))
            attempts = [self.trial(each, self.rule, rng) for _ in range(count)]
            rates.append(100 * fmean(not attempt.passed for attempt in attempts))
            repeats.append(fmean(attempt.repeats for attempt in attempts))
        rate, target = fmean(rates), self.target
        met = target.at_least <= rate <= target.at_most
        met = met and max(rates) <= target.worst_set and fmean(repeats) <= target.repeats
        by_set = f"{min(rates):.1f} to {max(rates):.1f}" if len(rates) > 1 else ""
        missed = "" if met else " **MISSED**"
        return f"| {self.name} | {rate:.1f} | {by_set} | {fmean(repeats):.1f} | {target}{missed} |", met


def rows(sets: Sequence[Variants]) -> Iterator[Row]:
    harmless = [each for each in sets if not each.name.startswith("changed")]
    passes, caught = Target(at_most=3, worst_set=5, repeats=3.5), Target(at_least=95)
    for cases in 30, 120, 500:
        yield Row(f"Harmless edit, {cases} cases", partial(trials.edit, cases=cases), harmless, passes)
    yield Row("Edit that changes no case, 120 cases", trials.exact_drop, harmless, passes)
    for points, cases, least in CAUGHT:
        trial = partial(trials.edit, cases=cases, drop=points / 100)
        yield Row(f"Edit that breaks {points}% of {cases} cases", trial, harmless, Target(least))
    for each in sets:
        if each.name.startswith("changed"):
            loss = float(each.rates[0].mean() - each.rates[1].mean())
            name = f"`{each.name}`, {100 * loss:.0f} points worse"
            yield Row(name, trials.whole, [each], caught if loss >= LEAST_CHANGE else Target())
    for lost, cases in (4, 120), (2, 5):
        steady = Variants("steady", np.array([np.ones(cases), np.arange(cases) >= lost]))
        yield Row(f"{lost} of {cases} steady cases broken", trials.whole, [steady], Target(100))
    for shape in broken, spread:
        trial = partial(trials.exact_drop, drop=0.1, shape=shape)
        yield Row(f"`tolerance: 0.1`, drop of 0.1, {shape.__name__}", trial, harmless, caught, NUMBER)
    trial = partial(trials.exact_drop, drop=0.04)
    yield Row("`tolerance: 0.1`, drop of 0.04", trial, harmless, Target(at_most=0.5), NUMBER)
    yield Row("`tolerance: 0.1`, edit that breaks 10%", partial(trials.edit, drop=0.1), harmless, rule=NUMBER)
    yield Row("No tolerance, harmless edit", trials.edit, harmless, passes, SINGLE_LOOK)
    yield Row(
        "No tolerance, edit that breaks 10%", partial(trials.edit, drop=0.1), harmless, rule=SINGLE_LOOK
    )
    for (name, rule), shape in product([("`auto`", AUTO), ("No tolerance", SINGLE_LOOK)], [broken, spread]):
        trial = partial(trials.named_drop, shape=shape)
        yield Row(f"{name}, the drop that a pass names, {shape.__name__}", trial, harmless, caught, rule)
    trial = partial(trials.named_drop, attempts=4)
    yield Row("Four rewordings of a drop of the tolerance", trial, harmless, Target(97))
    yield Row("Harmless edit after a fail", trials.repair, harmless)
    yield Row("Five rewordings of a critical case at 30%", trials.critical, harmless[:1], Target(98))
    yield from metric_rows(harmless)


def metric_rows(harmless: Sequence[Variants]) -> Iterator[Row]:
    for scorers, cases in (5, 120), (5, 500), (1, 500):
        name = f"20 tags, {scorers} scorer{'s' * (scorers > 1)}, harmless edit, {cases} cases"
        trial = partial(trials.tagged_edit, cases=cases, scorers=scorers)
        yield Row(name, trial, harmless, Target(at_most=3) if scorers > 1 else Target())
    for points, cases, least in CAUGHT:
        trial = partial(trials.tagged_edit, cases=cases, scorers=1, drop=points / 100)
        yield Row(
            f"20 tags, 1 scorer, edit that breaks {points}% of {cases}", trial, harmless, Target(least - 3)
        )
    for tags in 6, 20:
        name = f"One of {tags} tags of 20 cases loses half"
        yield Row(name, partial(trials.collapse, tags=tags), harmless, Target(95))
    for then in "reworded", "repaired":
        yield Row(
            f"One of 6 tags loses half, and is {then}", partial(trials.collapse, tags=6, then=then), harmless
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="for each set in each row")
    parser.add_argument(
        "--variants",
        type=Path,
        help="a folder of CSV files with case_id,variant,successes,draws; "
        "in those named changed*, the second variant is worse than the first",
    )
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    options = parser.parse_args()
    try:
        sets = read_variants(options.variants) if options.variants else generated()
    except ValueError as error:
        parser.error(str(error))
    chosen = [row for row in rows(sets) if options.only in row.name and row.sets]
    if not chosen or options.trials < 1:
        parser.error("there is nothing to run")
    print("| Commit | Not passed, % | By set | Repeats | Target |\n|---|---|---|---|---|")
    missed = 0
    with ProcessPoolExecutor() as pool:
        for line, met in pool.map(partial(Row.measure, count=options.trials), chosen):
            print(line, flush=True)
            missed += not met
    print(f"\n{missed} targets missed")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
