"""The quick version of `benchmarks/simulate.py`, with targets widened by the error of few trials."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulate import Target, rows
from benchmarks.simulation.suites import broken, generated, read_variants, spread
from runner.stats import contrast

ROWS = {row.name: row for row in rows(generated())}


def meets(name, trials=60):
    row = ROWS[name]
    target = Target(row.target.at_least - 4, row.target.at_most + 2, repeats=row.target.repeats)
    return replace(row, target=target).measure(trials)[1]


@pytest.mark.parametrize(
    "name",
    [
        "Harmless edit, 120 cases",
        "No tolerance, harmless edit",
        "Edit that breaks 10% of 120 cases",
        "`tolerance: 0.1`, drop of 0.1, spread",
        "`tolerance: 0.1`, drop of 0.04",
        "Four rewordings of a drop of the tolerance",
        "Five rewordings of a critical case at 30%",
        "20 tags, 5 scorers, harmless edit, 120 cases",
        "One of 6 tags of 20 cases loses half",
    ],
)
def test_the_gate_keeps_its_error_rates(name):
    assert meets(name)


def test_the_simulation_notices_a_gate_that_blocks_harmless_edits(monkeypatch):
    monkeypatch.setattr(contrast, "BEYOND_RESHUFFLING", 1.0)
    assert not meets("Harmless edit, 120 cases")


@pytest.mark.parametrize("shape", [broken, spread])
def test_a_simulated_drop_has_its_size(shape):
    rates = generated()[0].rates[0]
    assert shape(rates, 0.1, np.random.default_rng(1)).mean() == pytest.approx(rates.mean() - 0.1)


def test_variants_come_from_a_folder(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("case_id,variant,successes,draws\na,x,1,4\nb,x,4,4\nb,y,0,4\na,y,2,4\n")
    (found,) = read_variants(tmp_path)
    assert (found.name, found.rates.tolist()) == ("mine", [[0.25, 1], [0.5, 0]])
    path.write_text("case_id,variant,successes,draws\na,x,1,0\n")
    with pytest.raises(ValueError, match=r"mine\.csv, line 2"):
        read_variants(tmp_path)
