"""What a scorer takes, and what it gives."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

Step = dict[str, Any]


class ToolCall(TypedDict):
    name: str
    arguments: Any
    result: NotRequired[str]  # where the gateway saw it


@dataclass(slots=True)
class Output:
    """Stored as JSON under these field names. All text is valid Unicode, and may hold NUL."""

    text: str
    context: list[Any] = field(default_factory=list)  # retrieved passages: text, or {"id", "text"}
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None
    refusal: bool = False  # the provider marked the reply as a refusal
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency: float = 0.0  # seconds, without waits for limits and retries
    cost_usd: float | None = None
    steps: list[Step] = field(default_factory=list)  # the app's calls through the gateway
    conversation: list[dict[str, Any]] = field(default_factory=list)  # the turns before the last reply


@dataclass(slots=True, frozen=True)
class Score:
    value: float | None  # in 0..1, or None for unscored
    reason: str | None = None


class Unscorable(Exception):
    """This output cannot be scored, for the reason given. It is neither a 0 nor a pass."""


class HardFailure(Exception):
    """The output lacks what the check looks at, or fails an assertion. It scores 0, negated or not."""


PASS = Score(1.0)


def fail(reason: str) -> Score:
    return Score(0.0, reason)


def brief(value: object, limit: int = 80) -> str:
    """A value as it is quoted in a reason: short, on one line, with control characters escaped."""
    shown = repr(value[: limit + 1] if isinstance(value, str) else value)
    return shown if len(shown) <= limit + 2 else shown[:limit] + "..."
