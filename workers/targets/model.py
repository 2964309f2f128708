"""A model with a prompt."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import orjson
from pydantic import Field

from scorers.files import named_in
from scorers.options import ModelName
from scorers.output import Output
from workers.budget import NANO
from workers.providers.reply import Reply
from workers.providers.transcript import text_of
from workers.targets.base import Drawn, Render, Request, Target, TargetContext, TargetSpec
from workers.targets.outputs import as_text
from workers.targets.turns import joined, said, turn_of

if TYPE_CHECKING:
    from workers.providers.client import ModelClient

Message = dict[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool")


class ModelSpec(TargetSpec):
    kind = "model"

    model: ModelName
    system: str | None = None
    prompt: str | list[Message] = Field(description="Text, or a list of chat messages.")
    params: dict[str, Any] = Field({}, description="Sent to the provider as they are.")
    tools: str | list[dict[str, Any]] = Field([], description="Each {name, description, parameters}.")
    output_schema: str | dict[str, Any] | None = Field(
        None, alias="schema", description="A JSON Schema for structured output."
    )
    turns: str | list[str | Message] = Field([], description="Sent one by one, each after a reply.")

    def models(self) -> list[str]:
        return [self.model]

    def request(self, render: Render, fields: Mapping[str, Any]) -> Request:
        messages = _messages(render(self.prompt))
        if self.system and (system := as_text(render(self.system))):
            messages.insert(0, {"role": "system", "content": system})
        request: Request = {"model": self.model, "messages": messages}
        if self.params:
            request["params"] = self.params
        if self.tools and (tools := _parsed(render(self.tools), list, "tools")):
            request["tools"] = [_tool(tool) for tool in tools]
        if self.output_schema and (schema := _parsed(render(self.output_schema), dict, "schema")):
            request["schema"] = schema
        if self.turns and (turns := _parsed(render(self.turns), list, "turns")):
            request["turns"] = [_turn(turn) for turn in turns]
        for message in messages + request.get("turns", []):
            if message["role"] != "user" and named_in(message.get("content")):
                raise ValueError(f"a file can stand only in a user's message, not in a {message['role']}'s")
        return request

    @asynccontextmanager
    async def open(self, context: TargetContext) -> AsyncIterator[Target]:
        yield _Model(context.caller, context.providers.concurrency_for([self.model]))


def _messages(prompt: Any) -> list[Message]:
    if isinstance(prompt, list) and any(isinstance(item, dict) and "role" in item for item in prompt):
        return [_message(item) for item in prompt]
    text = as_text(prompt)
    if not text.strip():
        raise ValueError("the prompt is empty")
    return [{"role": "user", "content": text}]


def _message(message: Any) -> Message:
    if not isinstance(message, dict) or message.get("role") not in _ROLES:
        raise ValueError(f"a chat message needs a role, one of {', '.join(_ROLES)}: {message!r:.80}")
    content = message.get("content")
    if isinstance(content, str) or _is_parts(content) or (content is None and "tool_calls" in message):
        return message
    if content is None:
        raise ValueError(f"a chat message needs content: {message!r:.80}")
    return {**message, "content": as_text(content)}


def _is_parts(content: Any) -> bool:
    return (
        isinstance(content, list)
        and bool(content)
        and all(isinstance(part, dict) and "type" in part for part in content)
    )


def _turn(turn: Any) -> Message:
    message = _message(turn if isinstance(turn, dict) else {"role": "user", "content": turn})
    if message["role"] not in ("user", "tool"):
        raise ValueError(f"a turn's role is user or tool, not {message['role']}")
    return message


def _tool(tool: Any) -> dict[str, Any]:
    # Teams keep their tools in OpenAI's wrapper, too.
    plain = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(plain, dict) or not isinstance(plain.get("name"), str):
        raise ValueError(f"a tool needs a name: {tool!r:.80}")
    if unknown := plain.keys() - {"name", "description", "parameters", "strict", "type"}:
        raise ValueError(f"tool {plain['name']} has unknown keys: {', '.join(sorted(unknown))}")
    return {key: value for key, value in plain.items() if key != "type"}


def _parsed(value: Any, shape: type, option: str) -> Any:
    """A list or mapping, which a file or a CSV cell gives as JSON text. An empty cell gives None."""
    if isinstance(value, str):
        try:
            value = orjson.loads(value or "null")
        except orjson.JSONDecodeError as error:
            raise ValueError(f"`{option}` is text but not JSON: {error}") from None
    if value is not None and not isinstance(value, shape):
        raise ValueError(f"`{option}` must be a {'list' if shape is list else 'mapping'}: {value!r:.80}")
    return value


@dataclass(slots=True)
class _Model:
    caller: "ModelClient"
    concurrency: int

    async def draw(self, request: Request) -> Drawn:
        chat = request.copy()
        model = chat.pop("model")
        turns = chat.pop("turns", None)
        reply = await self.caller.chat(model, chat)
        if turns:
            return await self._converse(model, chat, reply, turns)
        return _drawn(model, reply)

    async def _converse(self, model: str, chat: Request, first: Reply, turns: list[Message]) -> Drawn:
        replies, earlier = [first], []
        for turn in turns:
            if more := _continuation(replies[-1], turn):
                chat = {**chat, "messages": chat["messages"] + more}
                earlier.append(turn_of(replies[-1].text, replies[-1].tool_calls))
                earlier.append({"role": turn["role"], "content": text_of(turn["content"])})
                replies.append(await self.caller.chat(model, chat))
        return joined([_drawn(model, reply) for reply in replies], earlier)


def _continuation(reply: Reply, turn: Message) -> list[Message]:
    """The reply and the scripted turn as history. Empty for a tool result that no call asked for."""
    if turn["role"] == "tool":
        results = [{**turn, "tool_call_id": call_id} for call_id in reply.call_ids]
        return results and [reply.message, *results]
    if reply.text and not reply.tool_calls:
        return [reply.message, turn]
    return [{"role": "assistant", "content": said(reply.text, reply.tool_calls)}, turn]


def _drawn(model: str, reply: Reply) -> Drawn:
    output = Output(
        text=reply.text,
        tool_calls=reply.tool_calls,
        finish_reason=reply.finish_reason,
        refusal=reply.refusal,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        latency=reply.latency,
        cost_usd=None if reply.cost is None else reply.cost / NANO,
    )
    return Drawn(output, reply.raw, {model: reply.build} if reply.build else {})
