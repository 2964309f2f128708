"""A provider's answer, whatever its protocol, and the readers that the protocols share."""

import json
from dataclasses import dataclass, field
from typing import Any

import orjson

from scorers.options import as_text
from scorers.output import ToolCall

# What reading a body of the wrong shape can raise.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


@dataclass(slots=True)
class Reply:
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None  # in the words of Chat Completions: stop, length, tool_calls
    refusal: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: int | None = None  # nanodollars, for the attempt that answered; None unless it is known
    latency: float = 0.0
    build: str = ""
    raw: bytes = b""
    content_type: str = "application/json"
    call_ids: list[str] = field(default_factory=list)  # the provider's, of `tool_calls`
    native: Any = None  # the turn as its protocol gave it, with signatures and reasoning

    @property
    def message(self) -> dict[str, Any]:
        """The turn for a later request's `messages`. Providers demand it back whole, so `native` is sent."""
        message = {"role": "assistant", "content": self.text or None, "native": self.native}
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call_id,
                    "type": "function",
                    "function": {"name": call["name"], "arguments": as_text(call["arguments"])},
                }
                for call_id, call in zip(self.call_ids, self.tool_calls, strict=True)
            ]
        return message

    def add_call(self, call_id: Any, name: Any, arguments: Any) -> None:
        self.call_ids.append(string(call_id))
        self.tool_calls.append({"name": string(name), "arguments": parse_arguments(arguments)})


def load(raw: bytes) -> Any:
    """Parse JSON into values whose text is valid Unicode."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        # orjson refuses a whole body for one lone surrogate or split character, and it was paid for.
        text = json.dumps(json.loads(raw.decode(errors="replace")), ensure_ascii=False)
        return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def string(value: Any) -> str:
    """Text, where null stands for none."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**31:
        raise ValueError("expected a count of tokens")
    return value


def parse_arguments(arguments: Any) -> Any:
    """A tool call's arguments as a value. Broken JSON is the model's own answer, and stays text."""
    try:
        value = load(arguments.encode()) if isinstance(arguments, str) else arguments
        orjson.dumps([[[[[value]]]]])  # it must still fit when it is stored inside a turn of an output
    except MALFORMED:
        return arguments if isinstance(arguments, str) else json.dumps(arguments)
    return value
