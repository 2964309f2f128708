"""Tallies for tests, written as each case's scores."""

import numpy as np

from runner.stats.tally import Tally

RATES = np.concatenate([np.ones(90), np.zeros(8), np.linspace(0.286, 0.87, 22)])  # mean 0.856, sd 0.018


def draw(rng, repeats, shock=0.0, rates=RATES):
    """A shock moves all the unstable cases of a repeat together. One of 0.1 doubles the variance."""
    if shock:
        rates = rates + np.outer(rng.normal(0, shock, repeats), rates % 1 > 0)
    return (rng.random((repeats, rates.shape[-1])) < rates).T.astype(float)


def tally(*cases):
    width = max(1, *(len(case) for case in cases))
    scores = np.array([[*case, *[np.nan] * (width - len(case))] for case in cases], dtype=float)
    whole = Tally.of(scores)
    return Tally(whole.n, whole.mean, whole.m2, whole.errored)


def steady(right, wrong=0, repeats=3):
    return tally(*[[1] * repeats] * right, *[[0] * repeats] * wrong)


def mask(cases, *chosen):
    return np.isin(np.arange(cases), chosen)
