"""What an app's request and its reply say, in one form for every protocol."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from scorers.options import as_text, listed
from workers.providers.protocols import Endpoint, events_of
from workers.providers.reply import MALFORMED, Reply, load, parse_arguments
from workers.providers.responses import fold

_THINKING = ("thinking", "redacted_thinking", "reasoning")


class Item(NamedTuple):
    """A message and its role, a tool call and its tool, or a call's result."""

    kind: Literal["message", "call", "result"]
    name: str
    content: Any  # text, or a call's arguments
    call_id: str = ""


def sent(endpoint: Endpoint, body: Mapping[str, Any]) -> list[Item]:
    """Nothing, if the body has a shape that no provider takes."""
    try:
        system = body.get("system") or body.get("instructions")
        messages = [{"role": "system", "content": system}] if system else []
        for each in listed(body.get("messages") or body.get("input") or []):
            plain = {"role": "input" if endpoint == "embeddings" else "user", "content": as_text(each)}
            messages.append(each if isinstance(each, dict) else plain)
        return [item for message in messages for item in _items(message)]
    except MALFORMED:
        return []


def answered(endpoint: Endpoint, reply: Reply) -> list[Item]:
    """Of the first choice, where there are several."""
    if endpoint == "embeddings":
        return []
    events = events_of(reply.raw) if reply.content_type.startswith("text/event-stream") else None
    if endpoint == "responses":
        messages = (load(reply.raw) if events is None else fold(events))["output"]
    elif endpoint == "messages":
        messages = [{"content": load(reply.raw)["content"] if events is None else _joined_blocks(events)}]
    else:
        messages = [
            load(reply.raw)["choices"][0].get("message") if events is None else _joined_chunks(events)
        ]
    return [item for message in messages if message for item in _items(message)]


def _items(message: Mapping[str, Any], role: str = "assistant") -> Iterator[Item]:
    """Of a message in any protocol, an item of Responses, or a block of Anthropic's."""
    kind, role = message.get("type") or "message", message.get("role") or role
    call_id = str(next(filter(None, map(message.get, ("tool_call_id", "tool_use_id", "call_id", "id"))), ""))
    if role in ("tool", "function") or kind.endswith(("tool_result", "_call_output")):
        yield Item("result", "tool", text_of(message.get("content", message.get("output"))), call_id)
    elif kind.endswith(("tool_use", "_call")):
        yield _call({"name": kind.removesuffix("_call"), **message}, call_id)
        if message.get("output") is not None:  # the provider ran the tool itself
            yield Item("result", "tool", text_of(message["output"]), call_id)
    elif kind == "message":
        parts = listed(message.get("content") or message.get("refusal") or [])
        if text := text_of([part for part in parts if not _is_tool(part)]):
            yield Item("message", str(role), text)
        for part in filter(_is_tool, parts):
            yield from _items(part, role)
        for call in message.get("tool_calls") or ():
            yield _call(call.get("function") or call["custom"], str(call.get("id") or ""))
        if call := message.get("function_call"):
            yield _call(call, "")


def _is_tool(part: Any) -> bool:
    return isinstance(part, dict) and str(part.get("type")).endswith(("tool_use", "tool_result"))


def _call(call: Mapping[str, Any], call_id: str) -> Item:
    arguments: Any = next(filter(None, map(call.get, ("arguments", "input", "action"))), {})
    return Item("call", str(call["name"]), parse_arguments(arguments), call_id)


def text_of(content: Any) -> str:
    """Pictures and files are only named, and thinking is left out."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if not isinstance(content, dict) or "type" not in content:
        return "" if content is None else as_text(content)
    text = content.get("text", content.get("refusal"))
    return "" if content["type"] in _THINKING else f"[{content['type']}]" if text is None else as_text(text)


def _joined_chunks(events: list[Any]) -> dict[str, Any]:
    texts: list[str] = []
    calls: list[dict[str, Any]] = []
    latest: dict[Any, dict[str, Any]] = {}
    for choice in (choice for event in events for choice in event.get("choices") or ()):
        delta = {} if choice.get("index") else choice.get("delta") or {}
        texts.append(text_of(delta.get("content") or delta.get("refusal")))
        older = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for piece in delta.get("tool_calls") or older:
            tool, call = piece.get("function") or piece.get("custom") or {}, latest.get(piece.get("index"))
            # Gemini gives every call the same index, so a name with no id or a new one starts a call too.
            if call is None or (tool.get("name") and (piece.get("id") or None) != call["id"]):
                call = latest[piece.get("index")] = {"id": piece.get("id") or "", "name": "", "pieces": []}
                calls.append(call)
            call["name"] = call["name"] or tool.get("name") or ""
            call["pieces"].append(as_text(tool.get("arguments") or tool.get("input") or ""))
    whole = [{"id": call["id"], "function": {**call, "arguments": "".join(call["pieces"])}} for call in calls]
    return {"content": "".join(texts), "tool_calls": whole}


def _joined_blocks(events: list[Any]) -> list[dict[str, Any]]:
    blocks: dict[int, tuple[dict[str, Any], list[str]]] = {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"], []
        elif event["type"] == "content_block_delta":
            delta = event["delta"]
            blocks[event["index"]][1].append(delta.get("text") or delta.get("partial_json") or "")
    return [
        block | {"text" if block["type"] == "text" else "input": "".join(pieces)} if any(pieces) else block
        for block, pieces in blocks.values()
    ]
