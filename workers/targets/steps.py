"""The model and tool calls that an app makes for one draw, as the gateway sees them.

A request repeats the conversation so far. A step keeps only what is new in it, so steps grow in proportion
to the conversation. Their stored form is described in `runner/views/steps.py`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from scorers.options import as_text
from scorers.output import Output, Step, ToolCall
from workers.budget import NANO
from workers.errors import CaseFailed
from workers.providers import transcript
from workers.providers.protocols import Endpoint
from workers.providers.reply import MALFORMED, Reply
from workers.providers.transcript import Item
from workers.redaction import redact

MAX_STEPS = 200
MAX_BYTES = 256 << 10
_LENGTHS = (20_000, 2000, 200)  # of one text: the first at which the steps fit
_RESULT_LENGTH = 4000  # of a tool's result, as scorers get it
_MOST_MESSAGES = 50
_ANSWER_TOOL = "final_result"  # pydantic-ai takes structured output through tools whose names start so


class ModelCall(NamedTuple):
    """One call to a model. Its place among the steps is that of its request."""

    endpoint: Endpoint
    sent: list[Item]
    steps: list[Step]  # the model's, and then one for each tool that it calls


@dataclass(slots=True)
class Steps:
    _calls: list[list[Step]] = field(default_factory=list)
    _seen: set[tuple[int, int]] = field(default_factory=set)
    _waiting: dict[str, list[Step]] = field(default_factory=dict)  # for their results, by the call's id

    def begin(self, model: str, endpoint: Endpoint, body: Mapping[str, Any]) -> ModelCall:
        items, messages = transcript.sent(endpoint, body), []
        for item in self._new(items):
            if item.kind == "call":
                text = f"{item.name}({as_text(item.content)})"
                messages.append({"role": "assistant", "content": text})
            elif item.kind == "message" or not self._answer(item):
                messages.append({"role": item.name, "content": item.content})
        if left_out := len(messages[_MOST_MESSAGES:]):
            messages[1 : left_out + 2] = [{"role": "", "content": f"[{left_out + 1:,} messages left out]"}]
        self._calls.append([{"type": "model", "model": model, "messages": messages}])
        return ModelCall(endpoint, items, self._calls[-1])

    def end(self, call: ModelCall, reply: Reply | CaseFailed) -> None:
        if isinstance(reply, CaseFailed):
            call.steps[0]["error"] = str(reply)
            return
        try:
            items = transcript.answered(call.endpoint, reply)
        except MALFORMED:
            items, call.steps[0]["error"] = [], "the reply could not be read"
        call.steps[0] |= {
            "reply": "\n".join(item.content for item in items if item.kind == "message"),
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cost_usd": None if reply.cost is None else reply.cost / NANO,
            "latency": reply.latency,
        }
        self._new(call.sent + items)  # the next request will repeat the reply
        for item in items:  # some servers count their ids from 0 in each reply
            if item.kind == "call" and item.call_id:
                self._waiting.pop(item.call_id, None)
        for item in items:
            if item.kind == "call":
                call.steps.append({"type": "tool", "name": item.name, "arguments": item.content})
                self._waiting.setdefault(item.call_id, []).append(call.steps[-1])
            elif item.kind == "result":
                self._answer(item)

    def apply(self, output: Output) -> None:
        if self._calls:
            output.steps, output.tool_calls = self.stored(), output.tool_calls or self._tool_calls()

    def _tool_calls(self) -> list[ToolCall]:
        """All of them, with whole arguments: no score depends on what fits in the stored steps."""
        calls = []
        for step in (step for steps in self._calls for step in steps[1:]):
            if not step["name"].startswith(_ANSWER_TOOL):
                call = ToolCall(name=step["name"], arguments=step["arguments"])
                if "result" in step:
                    call["result"] = _cut(redact(step["result"]), _RESULT_LENGTH)
                calls.append(call)
        return calls

    def stored(self) -> list[Step]:
        return _capped([step for steps in self._calls for step in steps])

    def _new(self, items: Iterable[Item]) -> list[Item]:
        """They count as seen from now on. A message that is said a second time in one request is new."""
        times, new = Counter[int](), []
        for item in items:
            call_id = item.call_id if item.kind == "result" else ""
            content = hash((item.kind, item.name, as_text(item.content).strip(), call_id))
            times[content] += 1
            if (content, times[content]) not in self._seen:
                self._seen.add((content, times[content]))
                new.append(item)
        return new

    def _answer(self, result: Item) -> bool:
        # Where a server gives calls no ids, frameworks make some up.
        waiting = self._waiting.get(result.call_id) or self._waiting.get("")
        if waiting:
            waiting.pop(0)["result"] = result.content
            return True
        return False


def chained(turns: Iterable[Sequence[Step]]) -> list[Step]:
    """The steps of a conversation's turns, without the history that each turn sends again."""
    seen: set[tuple[str, str]] = set()
    steps = []
    for step in (step for turn in turns for step in turn):
        if messages := step.get("messages"):
            new = [each for each in messages[:-1] if (each["role"], each["content"]) not in seen]
            seen.update((each["role"], each["content"]) for each in messages)
            step = {**step, "messages": [*new, messages[-1]]}
        seen.add(("assistant", step.get("reply", "")))
        steps.append(step)
    return _capped(steps)


def _capped(steps: Sequence[Step]) -> list[Step]:
    """Without secrets, which go first so that no cut leaves a part of one. What is left out is counted."""
    total = sum(step.get("count", 1) for step in steps)
    kept = redact([step for step in steps if step["type"] != "omitted"][:MAX_STEPS])
    for length in _LENGTHS:
        short = [_shortened(step, length) for step in kept]
        sizes = [len(orjson.dumps(step)) + 1 for step in short]
        if sum(sizes) <= MAX_BYTES:
            break
    while sum(sizes[: len(short)]) > MAX_BYTES:
        short.pop()
    return short + [{"type": "omitted", "count": total - len(short)}] * (total > len(short))


def _shortened(step: Step, length: int) -> Step:
    short = {name: _cut(value, length) for name, value in step.items() if name != "messages"}
    if "messages" in step:
        short["messages"] = [_shortened(message, length) for message in step["messages"]]
    return short


def _cut(value: Any, length: int) -> Any:
    text = as_text(value)
    return value if len(text) <= length else f"{text[:length]}… [cut]"
