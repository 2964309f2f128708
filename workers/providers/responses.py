"""OpenAI's Responses."""

from collections.abc import Iterator, Mapping
from typing import Any

from workers.providers.openai_chat import with_cache
from workers.providers.prices import Usage
from workers.providers.reply import Reply, count, parse_arguments, string

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def write(request: Mapping[str, Any], body: dict[str, Any]) -> None:
    body["input"] = [item for message in request["messages"] for item in _items(message)]
    body.setdefault("store", False)  # or the provider keeps every case
    if tools := request.get("tools"):
        # Strict is the default here, and rejects schemas that the other protocols take.
        body["tools"] = [{"type": "function", "strict": False, "parameters": None, **tool} for tool in tools]
    if (schema := request.get("schema")) is not None:
        shape = {"type": "json_schema", "name": "output", "schema": schema, "strict": False}
        body["text"] = {**body.get("text", {}), "format": shape}


def _items(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    role, content = message["role"], message.get("content") or ""
    if not isinstance(content, str):
        content = [_part(part, role) for part in content]
    calls = message.get("tool_calls") or ()
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    elif content or not calls:
        yield {"role": role, "content": content}
    for call in calls:
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _part(part: Any, role: str) -> Any:
    if part["type"] == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return part


def read(document: Any) -> Reply:
    if document.get("status") in ("failed", "cancelled") or not isinstance(document["output"], list):
        raise ValueError("the response failed")
    reply = Reply()
    for item in document["output"]:
        if item["type"] == "function_call":
            reply.tool_calls.append(
                {"name": string(item["name"]), "arguments": parse_arguments(item["arguments"])}
            )
        elif item["type"] == "message":
            for part in item["content"]:
                reply.refusal |= part["type"] == "refusal"
                reply.text += part.get("text") or part.get("refusal") or ""
    reason = string((document.get("incomplete_details") or {}).get("reason"))
    reply.finish_reason = (
        "length"
        if reason == "max_output_tokens"
        else reason or ("tool_calls" if reply.tool_calls else "stop")
    )
    return reply


def usage(document: Any) -> Usage:
    reported = document["usage"]
    used = Usage(count(reported["input_tokens"]), count(reported["output_tokens"]))
    used.searches = sum(item["type"] == "web_search_call" for item in document.get("output") or ())
    return with_cache(used, reported.get("input_tokens_details"), document)


def fold(events: list[Any]) -> Any:
    """The whole reply, which a stream's last event holds."""
    for event in reversed(events):
        if event.get("type") == "error":
            return {"error": event.get("error") or event}
        if event.get("type") in _ENDINGS:
            return event["response"]
    return {}
