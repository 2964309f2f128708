"""Suites whose true per-case scores are known under several wordings, and ways to make them worse."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.stats.distributions import Floats

Pair = tuple[Floats, Floats]  # each case's chance of passing, before and after an edit


@dataclass(frozen=True)
class Variants:
    name: str
    rates: Floats  # variants x cases

    def equal_pair(self, cases: int, rng: np.random.Generator, *, in_order: bool = False) -> Pair:
        """Two variants, with each case's sides swapped at random, so that neither side is the better.

        Real ids start with their topic, so `in_order` keeps a topic's cases together, as a tag does.
        """
        known = self.rates.shape[1]
        two = self.rates[rng.choice(len(self.rates), 2, replace=False)]
        chosen = rng.choice(known, cases, replace=cases > known)
        first, second = two[:, np.sort(chosen) if in_order else chosen]
        swapped = rng.random(cases) < 0.5
        return np.where(swapped, second, first), np.where(swapped, first, second)


def broken(rates: Floats, drop: float, rng: np.random.Generator) -> Floats:
    """Random cases always fail, and one more does so often enough to make up the drop."""
    order = rng.permutation(len(rates))
    still_to_lose = drop * len(rates) - (np.cumsum(rates[order]) - rates[order])
    after = rates.copy()
    after[order] -= np.clip(still_to_lose, 0, rates[order])
    return after


def spread(rates: Floats, drop: float, _: np.random.Generator) -> Floats:
    """Every draw of every case gets the same chance of failing."""
    return rates * max(0.0, 1 - drop / float(rates.mean()))


def generate(name: str, mean: float, unstable: float, redrawn: float, loss: float = 0.0) -> Variants:
    """Each variant gives a share `redrawn` of the cases a fresh rate. The second is `loss` worse."""
    rng = np.random.default_rng(list(name.encode()))
    shape = 4, 800
    steady = rng.random(shape) < (mean - unstable / 2) / (1 - unstable)
    fresh = np.where(rng.random(shape) < unstable, rng.integers(1, 10, shape) / 10, steady)
    rates = np.where(rng.random(shape) < redrawn, fresh, fresh[0])[1:]
    if loss:
        rates[1] = broken(rates[1], loss + float(rates[1].mean() - rates[0].mean()), rng)
    return Variants(name, rates)


def generated() -> list[Variants]:
    """Sets with about the means, unstable cases and reshuffling that real models have shown."""
    return [
        generate("harmless-noisy", 0.76, 0.28, 0.045),
        generate("harmless-hard", 0.51, 0.25, 0.04),
        generate("harmless-calm", 0.85, 0.12, 0.04),
        generate("harmless-restless", 0.69, 0.0, 0.22),
        generate("harmless-steady", 0.63, 0.0, 0.07),
        generate("harmless-easy", 0.97, 0.0, 0.09),
        generate("changed-noisy", 0.64, 0.5, 0.3, loss=0.18),
        generate("changed-calm", 0.42, 0.15, 0.2, loss=0.08),
    ]


def read_variants(folder: Path) -> list[Variants]:
    """One set for each CSV file with the columns `case_id`, `variant`, `successes` and `draws`."""
    paths = sorted(folder.glob("*.csv"))
    if not paths:
        raise ValueError(f"{folder} holds no CSV file")
    return [_read(path) for path in paths]


def _read(path: Path) -> Variants:
    by_variant: dict[str, dict[str, float]] = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        try:
            for row in reader:
                by_variant[row["variant"]][row["case_id"]] = int(row["successes"]) / int(row["draws"])
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            raise ValueError(
                f"{path}, line {reader.line_num}: expected case_id,variant,successes,draws"
            ) from None
    cases = sorted(set.intersection(*map(set, by_variant.values()))) if len(by_variant) > 1 else []
    if not cases:
        raise ValueError(f"{path}: it needs two variants with the same cases")
    return Variants(path.stem, np.array([[rates[case] for case in cases] for rates in by_variant.values()]))
