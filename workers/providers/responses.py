"""OpenAI's Responses."""

from collections.abc import Iterator, Mapping
from typing import Any

from workers.providers.openai_chat import with_cache
from workers.providers.prices import Usage
from workers.providers.reply import Reply, count, string
from workers.providers.schemas import why_not_strict

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def write(request: Mapping[str, Any], body: dict[str, Any]) -> None:
    body["input"] = [item for message in request["messages"] for item in _items(message)]
    body.setdefault("store", False)  # or the provider keeps every case
    _move_chat_params(body)
    if tools := request.get("tools"):
        body["tools"] = [_function(tool) for tool in tools]
    if (schema := request.get("schema")) is not None:
        strict = not why_not_strict(schema)
        shape = {"type": "json_schema", "name": "output", "schema": schema, "strict": strict}
        body["text"] = {**body.get("text", {}), "format": shape}


def _move_chat_params(body: dict[str, Any]) -> None:
    """A suite that was written for Chat Completions means the same here."""
    body.pop("seed", None)  # only ever a hint, and unknown here
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}
    if verbosity := body.pop("verbosity", None):
        body["text"] = {**body.get("text", {}), "verbosity": verbosity}
    if shape := body.pop("response_format", None):
        flat = {"type": shape["type"], **shape.get("json_schema", {})}
        body["text"] = {**body.get("text", {}), "format": flat}
    if isinstance(choice := body.get("tool_choice"), dict) and "function" in choice:
        body["tool_choice"] = {"type": "function", **choice["function"]}
    if tools := body.get("tools"):
        body["tools"] = [_function(tool["function"]) if "function" in tool else tool for tool in tools]


def _function(tool: Mapping[str, Any]) -> dict[str, Any]:
    # Strict is the default here, and rejects schemas that the other protocols take.
    return {"type": "function", "strict": False, "parameters": None, **tool}


def _items(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if "native" in message:
        yield from message["native"]
        return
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
    return {"type": "input_file", **part["file"]} if part["type"] == "file" else part


def read(document: Any) -> Reply:
    if document.get("status") in ("failed", "cancelled") or not isinstance(document["output"], list):
        raise ValueError("the response failed")
    reply = Reply(native=document["output"])
    for item in document["output"]:
        if item["type"] == "function_call":
            reply.add_call(item.get("call_id"), item["name"], item["arguments"])
        elif item["type"] == "message" and item.get("phase") != "commentary":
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
