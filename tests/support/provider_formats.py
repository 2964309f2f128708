"""What the simulated provider reads and writes, in each protocol."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scorers.output import ToolCall


@dataclass(slots=True)
class Call:
    endpoint: str  # the last part of the path: completions, messages
    body: dict[str, Any]
    headers: Mapping[str, str]

    @property
    def model(self) -> str:
        return str(self.body.get("model"))

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The conversation, with the system prompt first in every protocol."""
        system = self.body.get("system")
        return [*([{"role": "system", "content": system}] if system else []), *self.body["messages"]]

    @property
    def prompt(self) -> str:
        """The text of all messages, each on a line of its own."""
        return "\n".join(_text(message.get("content")) for message in self.messages)


@dataclass(slots=True)
class Answer:
    text: str | None = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None  # in the words of Chat Completions
    build: str | None = None  # by default the model that was asked for
    usage: tuple[int, int] | None = None  # input and output tokens; by default a quarter of the characters
    cached_tokens: int = 0  # part of the input tokens

    def fill_in(self, call: Call) -> "Answer":
        finish = self.finish_reason or ("tool_calls" if self.tool_calls else "stop")
        usage = self.usage or (len(call.prompt) // 4 + 1, len(self.text or "") // 4 + 1)
        build = call.model if self.build is None else self.build
        return Answer(self.text, self.tool_calls, finish, build, usage, self.cached_tokens)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text") or part.get("content")) for part in content)
    return str(content or "")


def chat_completion(answer: Answer) -> dict[str, Any]:
    read, written = answer.usage or (0, 0)
    message: dict[str, Any] = {"role": "assistant", "content": answer.text}
    if answer.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.get("id", f"call_{place}"),
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])},
            }
            for place, call in enumerate(answer.tool_calls)
        ]
    return {
        "id": "chatcmpl-simulated",
        "object": "chat.completion",
        "created": 0,
        "model": answer.build,
        "choices": [{"index": 0, "message": message, "finish_reason": answer.finish_reason}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        },
    }


def anthropic_message(answer: Answer) -> dict[str, Any]:
    read, written = answer.usage or (0, 0)
    stops = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
    blocks: list[dict[str, Any]] = [{"type": "text", "text": answer.text}] if answer.text else []
    blocks += [
        {
            "type": "tool_use",
            "id": call.get("id", f"toolu_{place}"),
            "name": call["name"],
            "input": call["arguments"],
        }
        for place, call in enumerate(answer.tool_calls)
    ]
    return {
        "id": "msg_simulated",
        "type": "message",
        "role": "assistant",
        "model": answer.build,
        "content": blocks,
        "stop_reason": stops.get(answer.finish_reason or "stop", answer.finish_reason),
        "stop_sequence": None,
        "usage": {
            "input_tokens": read - answer.cached_tokens,
            "cache_read_input_tokens": answer.cached_tokens,
            "output_tokens": written,
        },
    }


def response(answer):
    read, written = answer.usage
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    message = {
        "type": "message",
        "id": "msg_0",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    calls = [
        {
            "type": "function_call",
            "call_id": c.get("id", f"call_{n}"),
            "name": c["name"],
            "arguments": json.dumps(c["arguments"]),
        }
        for n, c in enumerate(answer.tool_calls)
    ]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.finish_reason)
    return {
        "id": "resp_simulated",
        "object": "response",
        "created_at": 0,
        "model": answer.build,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": ([message] if answer.text else []) + calls,
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": answer.cached_tokens},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        },
    }


def embeddings(answer, vectors):
    return {
        "object": "list",
        "model": answer.build,
        "data": [
            {"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": answer.usage[0], "total_tokens": answer.usage[0]},
    }


WRITERS = {"completions": chat_completion, "messages": anthropic_message, "responses": response}
UNBILLED = {
    "count_tokens": {"input_tokens": 8},
    "input_tokens": {"object": "response.input_tokens", "input_tokens": 8},
    "moderations": {"id": "modr-0", "model": "omni-moderation-latest", "results": [{"flagged": False}]},
}


def stream(call, document):
    if call.endpoint == "completions":
        chunks = _chunks(document, (call.body.get("stream_options") or {}).get("include_usage"))
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode() + b"data: [DONE]\n\n"
    events = _message_events(document) if call.endpoint == "messages" else _response_events(document)
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _chunks(document, include_usage):
    head = {"id": document["id"], "object": "chat.completion.chunk", "created": 0, "model": document["model"]}
    choice = document["choices"][0]
    deltas = [
        {"role": "assistant"},
        *({"content": half} for half in _halves(choice["message"]["content"] or "")),
    ]
    deltas += [
        {"tool_calls": [{"index": n, **c}]} for n, c in enumerate(choice["message"].get("tool_calls", []))
    ]
    for delta in deltas:
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if include_usage:
        yield {**head, "choices": [], "usage": document["usage"]}


def _message_events(document):
    usage = document["usage"]
    opening = {**document, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(document["content"]):
        if block["type"] == "text":
            empty, deltas = (
                {"text": ""},
                [{"type": "text_delta", "text": half} for half in _halves(block["text"])],
            )
        else:
            empty, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": document["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}


def _response_events(document):
    yield {
        "type": "response.created",
        "response": {**document, "status": "in_progress", "output": [], "usage": None},
    }
    for index, item in enumerate(document["output"]):
        opening = {**item, "content": []} if item["type"] == "message" else item
        yield {"type": "response.output_item.added", "output_index": index, "item": opening}
        for part in item.get("content", []):
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
            for half in _halves(part["text"]):
                yield {"type": "response.output_text.delta", **place, "delta": half, "logprobs": []}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{document['status']}", "response": document}
