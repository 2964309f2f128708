"""From what an application returns, and the model calls behind it, to an `Output`."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from scorers import options
from scorers.output import Output, ToolCall
from workers.budget import NANO
from workers.errors import CaseFailed
from workers.providers.reply import MALFORMED, Reply, count, parse_arguments

MAX_REPLY_BYTES = 4 * 2**20
TOO_LONG = f"the app's reply is over {MAX_REPLY_BYTES >> 20} MiB"
PARTS = ("output", "context", "tool_calls", "usage")  # of an app's reply


def as_text(value: Any) -> str:
    return "" if value is None else options.as_text(value)


def output_from(value: Any, raw: bytes) -> Output:
    """Text; or a mapping of `text`, `context`, `tool_calls` and `usage`; or other data, as JSON text."""
    if isinstance(value, str):
        return Output(value)
    try:
        orjson.dumps([[[value]]])  # it must still be writable inside a stored output
        if isinstance(value, dict) and value and ("text" in value or value.keys() <= set(PARTS[1:])):
            return _from_parts(value)
        return Output(as_text(value))
    except MALFORMED as error:
        raise CaseFailed(f"the app's output cannot be used: {error}", raw=raw) from None


def _from_parts(parts: dict[str, Any]) -> Output:
    usage = parts.get("usage") or {}
    if not isinstance(usage, dict):
        raise ValueError("`usage` must be a mapping of input_tokens and output_tokens")
    return Output(
        text=as_text(parts.get("text")),
        context=_listed(parts.get("context")),
        tool_calls=[_tool_call(call) for call in _listed(parts.get("tool_calls"))],
        input_tokens=_tokens(usage, "input_tokens", "prompt_tokens"),
        output_tokens=_tokens(usage, "output_tokens", "completion_tokens"),
    )


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _tool_call(call: Any) -> ToolCall:
    """Apps pass on what their SDK gave them, so the forms of the usual ones are read too."""
    call = call.get("function", call) if isinstance(call, dict) else call
    if not isinstance(call, dict) or not isinstance(name := call.get("name", call.get("tool_name")), str):
        raise ValueError("each of `tool_calls` must be a mapping with a `name`")
    arguments: Any = next((call[key] for key in ("arguments", "input", "args") if key in call), {})
    return {"name": name, "arguments": parse_arguments(arguments)}


def _tokens(usage: dict[str, Any], name: str, openai_name: str) -> int | None:
    tokens = usage.get(name, usage.get(openai_name))
    return None if tokens is None else count(tokens)


@dataclass(slots=True)
class CallTotals:
    """The model calls of one draw. A total is unknown as soon as one of its parts is."""

    builds: dict[str, str] = field(default_factory=dict)
    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: int | None = 0
    latency: float = 0.0
    cut_off: bool = False  # the last reply ended at the token limit

    def add(self, model: str, reply: Reply) -> None:
        self.calls += 1
        self.input_tokens = _plus(self.input_tokens, reply.input_tokens)
        self.output_tokens = _plus(self.output_tokens, reply.output_tokens)
        self.cost = _plus(self.cost, reply.cost)
        self.latency += reply.latency
        self.cut_off = reply.finish_reason == "length"
        if reply.build:
            self.builds[model] = reply.build

    def apply(self, output: Output) -> None:
        if self.cut_off:
            output.finish_reason = "length"
        if self.calls:
            output.input_tokens = self.input_tokens
            output.output_tokens = self.output_tokens
            output.cost_usd = None if self.cost is None else self.cost / NANO


def _plus(total: int | None, part: int | None) -> int | None:
    return None if total is None or part is None else total + part
