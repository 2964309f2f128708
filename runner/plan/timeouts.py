"""A time-out says only that an app was slower than that limit, so it is no result under a higher one."""

from runner.ledger import draws
from runner.ledger.database import Transaction
from runner.plan import keys
from runner.plan.model import CANDIDATE, OLD_ON_CANDIDATE, Plan
from workers.targets.base import AppSpec
from workers.targets.registry import target_for

_SAMPLED_CASES = 50


def apply_timeouts(tx: Transaction, plan: Plan) -> dict[str, str]:
    """Give new keys to the sides that timed out under a lower limit. Returns the old key of each.

    All of such a side's cases are drawn again. Redrawing only the time-outs would be a best of two.
    """
    targets = {name: target_for(side.target) for name, side in plan.sides.items()}
    targets[OLD_ON_CANDIDATE] = targets[CANDIDATE]  # it reads the candidate's draws
    own = {name: target.timeout for name, target in targets.items() if isinstance(target, AppSpec)}
    # No side gets less time than the candidate, or its time-outs could hide a regression.
    limits = {name: max(own[name], own.get(CANDIDATE, 0)) for name in own.keys() & plan.sides.keys()}
    renamed: dict[tuple[str, float], str] = {}
    for name, limit in limits.items():
        old = [row.key for row in plan.sides[name].rows]
        # Keys that are in use stay in use, even when the time-outs that led to them have been pruned.
        sample = [keys.variant(key, limit) for key in old[:_SAMPLED_CASES]]
        shown = float(f"{limit:g}")  # as a stored error gives it
        if draws.any_drawn(tx, sample) or any(seconds < shown for seconds in draws.timeouts(tx, old)):
            renamed |= {(key, limit): keys.variant(key, limit) for key in old}
    for name, limit in limits.items():
        side = plan.sides[name]
        if limit > own[name]:
            side.target = side.target | {"timeout": limit}
        if renamed:
            side.rows = [row._replace(key=renamed.get((row.key, limit), row.key)) for row in side.rows]
    return {new: old for (old, _), new in renamed.items()}
