"""What a suite can detect, judged by its recent edits or else by its noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt
from statistics import fmean

from runner.stats.contrast import BEYOND_RESHUFFLING, Noise
from runner.stats.sequential import DEFAULT_REPEATS, cases_needed, detectable_drop
from runner.stats.tally import Floor
from runner.views.stored import GateSize

_REPEATS_SHOWN = (1, 2, 3, 5, 8, 12, 24)
_TOLERANCES_SHOWN = (0.2, 0.1, 0.05, 0.02)


@dataclass(frozen=True, slots=True)
class Sensitivity:
    detectable_drop: float
    by_repeats: dict[int, float]  # with no tolerance
    cases_for_tolerance: dict[float, int]
    notes: list[str]


def sensitivity(
    edits: Sequence[Noise], floor: tuple[Floor, int] | None, gate: GateSize
) -> Sensitivity | None:
    """`floor` comes with its number of cases. With neither an edit nor a floor, nothing is known."""
    notes, cases, tolerance = [], gate.cases, gate.tolerance
    repeats = gate.repeats or DEFAULT_REPEATS  # a rescore has no repeats of its own
    if edits:
        repeat, reshuffle = fmean(each.repeat for each in edits), fmean(each.reshuffle for each in edits)
        noise = Noise(cases, repeat, reshuffle, edits[0].common)
    elif floor:
        noise = replace(Noise.of_floor(*floor), cases=cases)
        notes.append(
            "No edit has been compared yet. Edits make some cases better and others worse, "
            "so expect the drop that can be missed, and the cases needed, to be larger."
        )
    else:
        return None
    wanted = {*_TOLERANCES_SHOWN, *([] if tolerance is None or tolerance == "auto" else [tolerance])}
    needed = {
        each: count for each in sorted(wanted, reverse=True) if (count := cases_needed(noise, each, repeats))
    }
    swing = BEYOND_RESHUFFLING * sqrt(noise.reshuffle / cases)
    if tolerance is not None and tolerance != "auto" and tolerance < swing:
        more = f", or grow the suite to about {needed[tolerance]:,} cases" if tolerance in needed else ""
        notes.append(
            f"A tolerance of {tolerance:g} will fail some harmless edits: this suite's edits have made "
            f"enough cases better and worse to move the mean by {swing:.3f}, and more repeats do not help. "
            f"Set `gate.tolerance` to `auto`{more}."
        )
    by_repeats = {k: detectable_drop(noise, None, k) for k in _REPEATS_SHOWN}
    return Sensitivity(detectable_drop(noise, tolerance, repeats), by_repeats, needed, notes)
