"""The protocols side by side: a request becomes bytes and a bound on usage, and a body becomes a reply."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import orjson

from workers.errors import CaseFailed
from workers.providers import anthropic_messages, inline_files, openai_chat, responses, schemas
from workers.providers.prices import Usage
from workers.providers.reply import MALFORMED, Reply, load, string
from workers.providers.settings import ProviderSettings, price_of

Endpoint = Literal[
    "chat", "messages", "responses", "embeddings", "count_tokens", "input_tokens", "moderations"
]
ANTHROPIC = ("messages", "count_tokens")
UNBILLED = ("count_tokens", "input_tokens", "moderations")  # they cost nothing, and no model writes

# Nearly every model takes this cap, and $10 covers 64 calls of this length to a dear one.
FIRST_CAP = 4096

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# A server may ignore another protocol's name, so that is no cap.
_CAPS_OF: dict[Endpoint, tuple[str, ...]] = {
    "chat": ("max_tokens", "max_completion_tokens"),
    "messages": ("max_tokens",),
    "responses": ("max_output_tokens",),
}
# These would change what is asked, how many answers are billed, or the shape of the reply.
_RESERVED = frozenset(
    {
        "model",
        "messages",
        "input",
        "system",
        "instructions",
        "n",
        "best_of",
        "stream",
        "stream_options",
        "background",
    }
)
# Tokens that a server adds around the prompt: its chat template, and its instructions for tools.
_TEMPLATE_TOKENS = 64
_TOOL_TOKENS = 600
# Tools that the provider runs itself, whose results join the prompt.
_HOSTED_TOOL = re.compile(
    rb'"type":"(?:web_search|web_fetch|file_search|x_search|code_interpreter|code_exec|mcp)'
)
_HOSTED_TOKENS = 128_000
_HOSTED_SEARCHES = 10
_AFTER_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


@dataclass(frozen=True, slots=True)
class Codec:
    read: Callable[[Any], Reply]
    usage: Callable[[Any], Usage]
    fold: Callable[[list[Any]], Any] | None = None

    def parse(self, raw: bytes, streamed: bool) -> Any:
        """The body as one document, or None if it is unreadable."""
        try:
            return self.fold(events_of(raw)) if streamed and self.fold else load(raw)
        except MALFORMED:
            return None

    def meter(self, document: Any) -> Usage | None:
        try:
            usage = self.usage(document)
        except MALFORMED:
            return None
        return usage if usage.input else None  # no prompt is empty: servers that do not count send zeros

    def answer(self, document: Any) -> Reply | None:
        try:
            reply = self.read(document)
            reply.build = string(document.get("model"))
        except MALFORMED:
            return None
        return None if document.get("error") else reply


PATHS: dict[Endpoint, str] = {
    "chat": "chat/completions",
    "messages": "messages",
    "responses": "responses",
    "embeddings": "embeddings",
    "count_tokens": "messages/count_tokens",
    "input_tokens": "responses/input_tokens",
    "moderations": "moderations",
}
CODECS: dict[Endpoint, Codec] = {
    "chat": Codec(openai_chat.read, openai_chat.usage, openai_chat.fold),
    "messages": Codec(anthropic_messages.read, anthropic_messages.usage, anthropic_messages.fold),
    "responses": Codec(responses.read, responses.usage, responses.fold),
    "embeddings": Codec(openai_chat.read_embeddings, openai_chat.embeddings_usage),
}
_WRITERS: dict[str, tuple[Endpoint, Callable[[Mapping[str, Any], dict[str, Any]], None]]] = {
    "openai": ("chat", openai_chat.write),
    "responses": ("responses", responses.write),
    "anthropic": ("messages", anthropic_messages.write),
}


@dataclass(slots=True)
class ModelRequest:
    endpoint: Endpoint
    body: dict[str, Any]
    headers: Mapping[str, str] | None = None  # the app's own
    history: int = 0  # tokens of earlier turns, which the provider has stored and adds to the prompt
    size: int = 0  # once it is encoded: its bytes, with each file as long as the text that it costs like
    token_refused: bool = False  # at the last attempt

    @property
    def generates(self) -> bool:
        return self.endpoint in _CAPS_OF

    @property
    def own_cap(self) -> int:
        """The cap on output that the suite or the app has set, or 0."""
        given = self.body.keys() & _CAPS_OF.get(self.endpoint, ())
        return max(_positive(self.body[name]) for name in given) if given else 0

    def first_cap(self, provider: ProviderSettings) -> int:
        thinking = self.body.get("thinking")  # Anthropic demands a cap above its budget
        extra = _positive(thinking.get("budget_tokens")) if isinstance(thinking, dict) else 0
        return min(FIRST_CAP + extra, provider.max_output_tokens)

    def encode(self, provider: ProviderSettings, cap: int | None) -> tuple[bytes, Usage]:
        """The bytes to send, with `cap` added if it is given, and the most that they can use."""
        body = self.body if cap is None else {**self.body, _cap_name(provider, self.endpoint): cap}
        if self.endpoint in ANTHROPIC and provider.claude_on_vertex:
            body = {**body, "anthropic_version": provider.anthropic_version}
            if self.endpoint == "messages":
                del body["model"]
        try:
            payload = orjson.dumps(body)
        except orjson.JSONEncodeError as error:
            raise CaseFailed(f"the request cannot be written as JSON: {error}") from None
        if self.endpoint in UNBILLED:
            return payload, Usage(0, 0)
        several = "n" in body or "best_of" in body
        answers = max(_positive(body.get("n")), _positive(body.get("best_of")), 1) if several else 1
        tokens, self.size = inline_files.measure(payload)
        most = Usage(tokens + _TEMPLATE_TOKENS + self.history, 0)
        if self.generates:
            most.output = ((cap or self.own_cap) + provider.uncapped_tokens) * answers
        if "tools" in body:
            most.input += _TOOL_TOKENS
            if _HOSTED_TOOL.search(payload):
                most.input, most.searches = most.input + _HOSTED_TOKENS, _HOSTED_SEARCHES
        tier = "fast" if body.get("speed") == "fast" else body.get("service_tier")
        most.tier = tier if isinstance(tier, str) else None
        return payload, most


def translate(
    provider: ProviderSettings, model: str, request: Mapping[str, Any], protocol: str | None = None
) -> ModelRequest:
    """A suite's request in the provider's protocol, or in this one."""
    protocol = protocol or provider.protocol
    endpoint, write = _WRITERS[protocol]
    body: dict[str, Any] = {"model": model}
    for key, value in (request.get("params") or {}).items():
        if key in _CAPS:
            if value is not None:
                body[_cap_name(provider, endpoint)] = value
        elif key not in _RESERVED:
            body[key] = value
    try:
        write(request, body)
    except MALFORMED as error:
        raise CaseFailed(f"the messages do not fit the {protocol} protocol: {error!r}") from None
    return ModelRequest(endpoint, body)


def worst_case(
    providers: Mapping[str, ProviderSettings],
    model: str,
    request: Mapping[str, Any],
    *,
    longest: bool = False,
) -> int:
    """The nanodollars that a request reserves at first, or under the `longest` cap that it may get."""
    name, _, rest = model.partition("/")
    provider = providers[name]
    sent = translate(provider, rest, request)
    cap = provider.max_output_tokens if longest else sent.first_cap(provider)
    _, most = sent.encode(provider, None if sent.own_cap else cap)
    return (price_of(providers, model) or provider.fallback_price).ceiling(most)


def schema_note(
    providers: Mapping[str, ProviderSettings], model: str, request: Mapping[str, Any]
) -> str | None:
    """What a user should know if the provider will refuse the request's `schema`, or not enforce it."""
    if not (schema := request.get("schema")):
        return None
    if providers[model.partition("/")[0]].protocol == "anthropic":
        why = schemas.why_not_anthropic(schema)
        return why and f"{model} will refuse the target's `schema`, because {why}. Change that before a run."
    why = schemas.why_not_strict(schema)
    return why and f"{model} may not keep to the target's `schema`, because {why}. Change that to enforce it."


def _cap_name(provider: ProviderSettings, endpoint: Endpoint) -> str:
    if endpoint == "chat":
        return provider.output_cap
    return "max_output_tokens" if endpoint == "responses" else "max_tokens"


def _positive(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 1 <= value < 2**63 else 0


# Server-sent events are read once the whole stream has arrived.


def events_of(raw: bytes) -> list[Any]:
    return [event for block in _AFTER_EVENT.split(raw) if (event := _data(block)) is not None]


def without_usage(raw: bytes) -> bytes:
    """A Chat Completions stream without the chunk that holds only usage, which trips up `choices[0]`."""
    return b"".join(block for block in _AFTER_EVENT.split(raw) if not _only_usage(_data(block)))


def _only_usage(event: Any) -> bool:
    return bool(event and event.get("usage") and not event.get("choices"))


def _data(block: bytes) -> Any:
    data = b"\n".join(line[5:].strip() for line in block.splitlines() if line.startswith(b"data:"))
    return load(data) if data and data != b"[DONE]" else None
