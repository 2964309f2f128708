"""Run one check on one output."""

from dataclasses import dataclass, replace
from typing import Any

from scorers.base import Calls, Scorer
from scorers.extract import extracted
from scorers.output import HardFailure, Output, Score, Unscorable, brief, fail
from scorers.thinking import TAG, without_thinking
from scorers.unicode import composed

MAX_REASON = 2000


def score_now(check: Scorer, output: Output) -> Score:
    """Score with a check that does not call out."""
    try:
        return _settled(check, check.score(_seen(check, output)))
    except Exception as error:
        return _after(error)


async def score_with(check: Scorer, output: Output, calls: Calls) -> Score:
    """Score with any check. What `calls` raises passes through, except Unscorable and HardFailure."""
    if not check.calls_out:
        return score_now(check, output)
    watched = _Watched(calls)
    try:
        return _settled(check, await check.score_async(_seen(check, output), watched))
    except Exception as error:
        if error is watched.raised and not isinstance(error, Unscorable | HardFailure):
            raise
        return _after(error)


def _seen(check: Scorer, output: Output) -> Output:
    text = output.text
    if not check.verbatim:
        if output.conversation:
            turns = [{**turn, "content": without_thinking(turn["content"])} for turn in output.conversation]
            output = replace(output, conversation=turns)
        answer = without_thinking(text)
        # A check that names a thinking tag is about the thinking.
        if answer is not text and not TAG.search(f"{getattr(check, 'value', '')} {check.extract}"):
            text = answer
        if not text.isascii() and (check.extract or not check.calls_out):
            text = composed(text)
    if check.extract:
        part = extracted(check.extract if check.verbatim else composed(check.extract), text, check.verbatim)
        if part is None:
            raise HardFailure("`extract` found nothing in the output")
        text = part
    return output if text is output.text else replace(output, text=text)


def _settled(check: Scorer, score: Score) -> Score:
    value, reason = score.value, score.reason
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise Unscorable(f"the score is {brief(value)}, not a number from 0 to 1")
    if check.negate:
        reason = f"negated: {reason or f'the {check.type} check holds'}"
        return Score(1.0 - value, reason[:MAX_REASON] if value else None)
    if type(value) is float and (reason is None or len(reason) <= MAX_REASON):
        return score
    return Score(float(value), reason and reason[:MAX_REASON])


def _after(error: Exception) -> Score:
    if isinstance(error, HardFailure):
        return fail(str(error)[:MAX_REASON])
    known = isinstance(error, Unscorable)
    reason = str(error) if known else f"the scorer raised {type(error).__name__}: {error}"
    return Score(None, reason[:MAX_REASON])


@dataclass(slots=True)
class _Watched:
    """Tells the worker's exceptions, such as an outage, from a scorer's own."""

    calls: Calls
    raised: Exception | None = None

    def __getattr__(self, name: str) -> Any:
        async def call(*arguments: Any) -> Any:
            try:
                return await getattr(self.calls, name)(*arguments)
            except Exception as error:
                self.raised = error
                raise

        return call
