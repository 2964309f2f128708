"""OpenAI's Chat Completions and embeddings, which most other providers and servers speak too."""

from collections.abc import Mapping
from typing import Any

from workers.providers.prices import Usage
from workers.providers.reply import Reply, count, string
from workers.providers.schemas import why_not_strict

# The server, and not the model, ended the text: OpenRouter, vLLM, DeepSeek and Z.ai each have their words.
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource", "network_error")
# The model's output was held back. The last two are Gemini's and Vertex's words for a broken tool call.
WITHHELD = ("content_filter", "schema_enforcement_failed", "function_call_filter", "malformed_function_call")


def write(request: Mapping[str, Any], body: dict[str, Any]) -> None:
    body["messages"] = [_message(message) for message in request["messages"]]
    if tools := request.get("tools"):
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
    if (schema := request.get("schema")) is not None:
        strict = {} if why_not_strict(schema) else {"strict": True}
        shape = {"name": "output", "schema": schema, **strict}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}


def _message(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if "native" not in message:
        return message
    # Servers send empty fields, such as `tool_calls: []`, that they refuse to take back.
    filled = {key: value for key, value in message["native"].items() if value}
    return {"role": "assistant", "content": None, **filled}


def read(document: Any) -> Reply:
    choice = document["choices"][0]
    # Gemini adds the filter's name after a colon, and may send no message when it has no text.
    finish = string(choice.get("finish_reason")).partition(":")[0] or None
    if finish in _BROKEN_OFF or choice.get("error"):
        raise ValueError("the choice holds an error")
    message = (choice.get("message") or {}) if finish in WITHHELD or finish == "length" else choice["message"]
    content, refusal = message.get("content"), message.get("refusal")
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    reply = Reply(string(content or refusal), [], finish, bool(refusal), native=message)
    for index, call in enumerate(message.get("tool_calls") or ()):
        tool = call.get("function") or call["custom"]
        call["id"] = call.get("id") or f"call_{index}"  # some servers give none, and yet demand one back
        reply.add_call(call["id"], tool["name"], tool.get("arguments", tool.get("input")))
    return reply


def usage(document: Any) -> Usage:
    reported = document["usage"]
    prompt = count(reported["prompt_tokens"])
    # Gemini bills thinking, and shows it only in the total.
    output = max(count(reported["completion_tokens"]), count(reported.get("total_tokens") or 0) - prompt)
    return with_cache(Usage(prompt, output), reported.get("prompt_tokens_details"), document)


def with_cache(used: Usage, details: Any, document: Any) -> Usage:
    """Add the cache counts and the service tier, which Responses reports in the same way."""
    if details:
        used.cached = count(details.get("cached_tokens") or 0)
        used.written = count(details.get("cache_write_tokens") or 0)
    used.tier = string(document.get("service_tier")) or None
    return used


def fold(events: list[Any]) -> Any:
    """What metering needs of a stream, in the shape of a whole reply."""
    document: dict[str, Any] = {}
    for event in events:
        document |= {key: event[key] for key in ("model", "usage", "service_tier", "error") if event.get(key)}
        for choice in event.get("choices") or ():
            if choice.get("finish_reason"):
                document["choices"] = [{**choice, "message": {}}]
    return document


def read_embeddings(document: Any) -> Reply:
    if not document["data"][0]["embedding"]:
        raise ValueError("expected an embedding")
    return Reply()


def embeddings_usage(document: Any) -> Usage:
    return Usage(count(document["usage"]["prompt_tokens"]), 0)


def vectors(document: Any) -> list[list[float]]:
    """In the order of the texts, which a reply need not keep."""
    rows = sorted(document["data"], key=lambda row: row.get("index", 0))
    return [[float(value) for value in row["embedding"]] for row in rows]
