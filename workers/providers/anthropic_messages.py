"""Anthropic's Messages."""

from collections.abc import Mapping
from typing import Any

from workers.providers.prices import Usage
from workers.providers.reply import Reply, count, parse_arguments, string

_FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


def write(request: Mapping[str, Any], body: dict[str, Any]) -> None:
    system, turns = [], []
    for message in request["messages"]:
        if message["role"] in ("system", "developer"):
            system.append(message["content"])
        else:
            turns.append(_turn(message))
    body["messages"] = turns
    if system:
        body["system"] = (
            system[0] if len(system) == 1 else [b for content in system for b in _blocks(content)]
        )
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if isinstance(choice := body.get("tool_choice"), str):
        body["tool_choice"] = {"type": "any" if choice == "required" else choice}
    if tools := request.get("tools"):
        body["tools"] = [_tool(tool) for tool in tools]
    if (schema := request.get("schema")) is not None:
        shape = {"type": "json_schema", "schema": schema}
        body["output_config"] = {**body.get("output_config", {}), "format": shape}


def _turn(message: Mapping[str, Any]) -> dict[str, Any]:
    if "native" in message:
        return {"role": "assistant", "content": message["native"]}
    # The API joins consecutive turns of one role, so each tool result can have a turn of its own.
    content = message.get("content") or ""
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    uses = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": parse_arguments(call["function"].get("arguments") or {}),
        }
        for call in message.get("tool_calls") or ()
    ]
    plain = isinstance(content, str) and not uses
    return {"role": message["role"], "content": content if plain else _blocks(content) + uses}


def _blocks(content: str | list[Any]) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return [_block(part) for part in content]


def _block(part: Any) -> Any:
    if part["type"] == "image_url":
        return _file("image", part["image_url"]["url"])
    return _file("document", part["file"]["file_data"]) if part["type"] == "file" else part


def _file(kind: str, url: str) -> dict[str, Any]:
    if not url.startswith("data:"):
        return {"type": kind, "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in tool.items() if key != "parameters"}
    return {**rest, "input_schema": tool.get("parameters") or {"type": "object"}}


def read(document: Any) -> Reply:
    blocks = document["content"]
    if not isinstance(blocks, list):
        raise TypeError("expected a list of blocks")
    stop = string(document.get("stop_reason"))
    reply = Reply("", [], _FINISH.get(stop, stop or None), stop == "refusal", native=blocks)
    for block in blocks:
        if block["type"] == "text":
            reply.text += block["text"]
        elif block["type"] == "tool_use":
            reply.add_call(block.get("id"), block["name"], block["input"])
    return reply


def usage(document: Any) -> Usage:
    reported = document["usage"]
    cached = count(reported.get("cache_read_input_tokens") or 0)
    written = count(reported.get("cache_creation_input_tokens") or 0)
    return Usage(
        # Unlike OpenAI's, this input count leaves out the cache.
        count(reported["input_tokens"]) + cached + written,
        count(reported["output_tokens"]),
        cached,
        written,
        count((reported.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0),
        "fast" if reported.get("speed") == "fast" else string(reported.get("service_tier")) or None,
        count((reported.get("server_tool_use") or {}).get("web_search_requests") or 0),
    )


def fold(events: list[Any]) -> Any:
    """What metering needs of a stream, in the shape of a whole reply."""
    document: dict[str, Any] = {}
    for event in events:
        if event["type"] == "error":
            return event
        if event["type"] == "message_start":
            document = event["message"]
        elif event["type"] == "message_delta":
            totals = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            document |= {**event["delta"], "usage": (document.get("usage") or {}) | totals}
        elif event["type"] == "message_stop":
            return {**document, "content": []}
    return {}
