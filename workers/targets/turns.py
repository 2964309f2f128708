"""Several replies as one output."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from scorers.output import Output, ToolCall
from workers.targets.base import Drawn
from workers.targets.outputs import as_text
from workers.targets.steps import chained


def turn_of(text: str, calls: Sequence[ToolCall]) -> dict[str, Any]:
    return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})


def said(text: str, calls: Sequence[ToolCall]) -> str:
    """Providers refuse an unanswered tool call and an empty message, so both go back as text."""
    return text or (as_text(calls) if calls else "(no reply)")


def joined(replies: Sequence[Drawn], earlier: list[dict[str, Any]]) -> Drawn:
    """The last reply's text, the `earlier` turns, and the calls, passages, usage and time of all replies."""
    outputs = [reply.output for reply in replies]
    metered = [output for output in outputs if output.steps] or outputs  # an app may answer without a model
    whole = replace(
        outputs[-1],
        conversation=earlier,
        context=[passage for output in outputs for passage in output.context],
        tool_calls=[call for output in outputs for call in output.tool_calls],
        steps=chained(output.steps for output in outputs),
        latency=sum(output.latency for output in outputs),
        **{name: _total(metered, name) for name in ("input_tokens", "output_tokens", "cost_usd")},
    )
    builds = {model: build for reply in replies for model, build in reply.builds.items()}
    return Drawn(whole, b"[%b]" % b",".join(reply.raw for reply in replies), builds)


def _total(outputs: Sequence[Output], name: str) -> Any:
    parts = [getattr(output, name) for output in outputs]
    return None if None in parts else sum(parts)
