"""Cut a round's needs into batches."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil

from runner.jobs.stage import Need, Stage
from runner.ledger.batches import NewBatch
from runner.plan.model import CANDIDATE

_DRAWS = 48  # small, so that a job spreads over workers; a fast worker leases many at once
_FREE_DRAWS = 200  # where only mechanical scorers read stored outputs
_LEAST_CASES = 3  # so that the repeats of one case are not all made at one moment


def batches_for(stage: Stage, needs: Sequence[Need]) -> list[NewBatch]:
    groups: dict[tuple[int, bool, str, str], list[Need]] = defaultdict(list)
    for need in needs:
        groups[need.wave, need.side != CANDIDATE, need.side, need.mode].append(need)
    made = []
    for (_, _, side, mode), group in sorted(groups.items()):
        # By key: a random order of cases, and the order in which the ledger's index is written.
        group.sort(key=lambda need: need.key)
        free = not any(need.want for need in group) and not stage.plan.sides[side].judges
        count = ceil(sum(need.size for need in group) / (_FREE_DRAWS if free else _DRAWS))
        count = max(1, min(count, len(group) // _LEAST_CASES))
        shared = {"mode": mode, "window": stage.plan.window}
        for index in range(count):
            part = group[index * len(group) // count : (index + 1) * len(group) // count]
            items = [(need.key, need.want, need.checks) for need in part]
            body = shared | {
                "own": bool(stage.reader.window.job),
                "without": stage.reader.window.without,
                "items": items,
            }
            made.append(NewBatch(side, sum(need.size for need in part), body))
    return made
