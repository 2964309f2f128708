"""A job's next step: the draws and scores that it still needs, or its result."""

from collections.abc import Callable

from runner.evaluate import calibration, evaluation, floor, rescore, trial
from runner.evaluate.state import MOST_UNSCORED, Conclusion, Need, NoResult, State, in_turns
from runner.plan.model import CANDIDATE
from runner.views.base import Kind

_MOST_MOVES = 5
_MOST_ROUNDS = 200
_KINDS: dict[Kind, Callable[[State], list[Need] | Conclusion]] = {
    "evaluate": evaluation.advance,
    "noise_floor": floor.advance,
    "rescore": rescore.advance,
    "calibration": calibration.advance,
    "trial": trial.advance,
    "comparison": trial.advance,
}


def advance(state: State) -> list[Need] | Conclusion:
    """Raises `NoResult` for a job that cannot have one."""
    if state.run.moves > _MOST_MOVES:
        moved = [model for model, build in state.run.pins.items() if state.pins[model] != build]
        raise NoResult(
            f"the replies of {', '.join(moved)} keep naming different model versions, which cannot be "
            "mixed. Name one version in the suite, or set `track_builds = false` for the provider."
        )
    if state.run.rounds > _MOST_ROUNDS:
        raise NoResult(f"the job did not settle in {_MOST_ROUNDS} rounds; run it again to go on")
    if state.missing and state.plan.variants:
        return in_turns(state.missing, state.plan.repeats, len(state.plan.cases))
    if state.missing:
        return floor.repeat_by_repeat(state.missing) if state.plan.kind == "noise_floor" else state.missing
    if not state.plan.variants:  # a trial shows a broken scorer's error beside each output
        _require_scores(state)
    return _KINDS[state.plan.kind](state)


def _require_scores(state: State) -> None:
    # After a second try, the baseline's own outputs must not block the commit that mends them.
    baseline = state.baseline
    for role in [CANDIDATE, baseline] if baseline and not state.has_asked("retry", baseline) else [CANDIDATE]:
        if state.too_many_unscored(role):
            scores, whose = state.scores[role], "commit" if role == CANDIDATE else "baseline"
            unscored, total = scores.unscored[state.counted].sum(), scores.tally.drawn[state.counted].sum()
            raise NoResult(
                f"{unscored} of the {whose}'s {total} outputs could not be scored, which is over "
                f"{MOST_UNSCORED:.0%}. {state.outputs.unscored_examples[role]} Run it again to retry them."
            )
