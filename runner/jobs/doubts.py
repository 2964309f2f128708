"""What turns a would-be pass into `inconclusive`: something that should have been measured was not."""

from typing import NamedTuple

from runner.jobs.measures import Pairing
from runner.jobs.offsets import Offsets
from runner.jobs.stage import Stage
from runner.plan.model import BASELINE, CANDIDATE, CROSS, OLD_INSTRUMENT
from runner.stats.estimate import Difference, exceeds_noise

_TOGETHER = "The target and the scorers changed together"


class Doubt(NamedTuple):
    reason: str
    lasting: bool = True  # if not, posting again may remove it, so the verdict is not final


def doubt(
    stage: Stage, baseline: Pairing | None, compared: Difference | None, offsets: Offsets
) -> Doubt | None:
    if case := stage.unscored_critical(CANDIDATE):
        return Doubt(
            f"Critical case {case} could not be scored: see why with `fairdraw show`.", lasting=False
        )
    if baseline and (absent := _absent_baseline(stage, baseline)):
        return absent
    return _changed_together(stage, compared, offsets) if compared and CROSS in stage.plan.sides else None


def _absent_baseline(stage: Stage, baseline: Pairing) -> Doubt | None:
    plan, halts = stage.plan, stage.memory.spared.get(BASELINE)
    if halts and halts[0][0] != "gone" and not baseline.tally.drawn.all():
        advice = "post again, or if it is gone for good, ask an admin to override"
        return Doubt(f"The baseline did not answer: {advice}.", lasting=False)
    # It may have halted only because of what the commit did to its cases.
    unfit = (
        int((baseline.tally.drawn == 0).sum())
        if halts and not plan.baseline_keeps_inputs
        else baseline.rows.count(None)
    )
    if plan.baseline_runs and unfit > len(baseline.rows) / 2:
        reason = (
            f"The baseline's target cannot be run on {unfit:,} of these {len(baseline.rows):,} cases: "
            "change the cases' fields and the target in separate commits."
        )
        return Doubt(reason, lasting=not halts)
    return None


def _changed_together(stage: Stage, compared: Difference, offsets: Offsets) -> Doubt | None:
    """New scorers could hide what a new target does. A judge's silent move is not the commit's doing."""
    advice = "merge the two changes separately"
    for moved in offsets.on_both_sides():
        if exceeds_noise(moved, compared):
            alone = f"the scorers alone move the mean by {moved.offset:+.3f}, which is beyond noise"
            return Doubt(f"{_TOGETHER}, and {alone}: {advice}.")
    if any(map(stage.problem, OLD_INSTRUMENT)):
        return Doubt(f"{_TOGETHER}, and the old scorers cannot run: {advice}.", lasting=False)
    return None
