"""A simulated user: a model with a goal, which talks to any kind of target.

Templates are rendered before any call, so a request holds placeholders, which are filled in for each turn.
"""

import re
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from scorers.files import named_in
from scorers.thinking import without_thinking
from workers.errors import CaseFailed
from workers.providers.transcript import text_of
from workers.redaction import redact
from workers.targets.base import Drawn, Render, Request, Target, TargetSpec
from workers.targets.outputs import as_text
from workers.targets.steps import chained
from workers.targets.turns import joined, said, turn_of

if TYPE_CHECKING:
    from workers.providers.client import ModelClient

_MESSAGE, _MESSAGES, _ID = "__user_message__", "__all_messages__", "__conversation_id__"
_PLACEHOLDER = re.compile(f"{_MESSAGE}|{_MESSAGES}|{_ID}")
_DONE = "[DONE]"
_ATTEMPTS = 3
# Stored outputs are not keyed by this wording, so a change to it would mix two kinds of user.
_PROMPT = f"""You play a user who is talking to an AI assistant. Never play the assistant.

Your goal: {{goal}}

Write only your next message, as briefly as a real user would. Give details when they are needed.
Once the goal is reached, or it is clear that it will not be, write only {_DONE}"""
_BEGIN = "Hello. What can I do for you?"  # some providers refuse a conversation that the model begins


def request_of(target: TargetSpec, render: Render, fields: Mapping[str, Any]) -> Request:
    """The target's request for one case, with its simulated user if it has one. Raises `ValueError`."""
    if not (user := target.user):
        return target.request(render, fields)
    of_model = target.kind == "model"
    if "messages" in fields and not of_model:
        raise ValueError("with a `user`, the field `messages` is the conversation. Rename the case's own")
    filled = {"message": _MESSAGE} | ({} if of_model else {"messages": _MESSAGES, "conversation_id": _ID})
    request = target.request(
        lambda value, more=None: render(value, filled | dict(more or ())), {**fields, **filled}
    )
    opening = as_text(fields.get("message") if user.opening is None else render(user.opening)).strip()
    given = {"goal": as_text(render(user.goal)).strip(), "opening": opening, "params": user.params}
    if not given["goal"]:
        raise ValueError("the user's `goal` is empty")
    if named_in(given):
        raise ValueError("the user's `goal` and `opening` cannot hold a file. Give it to the target instead")
    _check_placeholders(request, of_model=of_model, opens=user.opening is not None)
    return request | {"user": {"model": user.model, "max_turns": user.max_turns, **given}}


def _check_placeholders(request: Request, *, of_model: bool, opens: bool) -> None:
    headers, sent = as_text(request.get("headers")), as_text(request)
    if "turns" in request:
        raise ValueError("a target has either `turns` or a `user`")
    if _MESSAGE in headers or _MESSAGES in headers:
        raise ValueError("a header cannot hold the user's messages. Put them in `body`")
    if (opens or not of_model) and _MESSAGE not in sent and _MESSAGES not in sent:
        where = "`prompt`" if of_model else "`body`, or {{ messages }} for the whole conversation"
        raise ValueError(f"the target never gets the user's message. Put {{{{ message }}}} in its {where}")


async def converse(target: Target, caller: "ModelClient", request: Request) -> Drawn:
    """Cost, tokens and time are the target's alone. The user's calls count only for the job's budget."""
    request = request.copy()
    user = _User(caller, request.pop("user"))
    # A prompt with no place for a message opens the conversation itself. Judges never see a prompt.
    scripted = "model" in request and _MESSAGE not in as_text(request)
    message = (
        text_of(request["messages"][-1].get("content")) if scripted else user.opening or await user.say([])
    )
    messages, name = [{"role": "user", "content": message}], str(uuid.uuid4())
    turns: list[dict[str, Any]] = [] if scripted else messages.copy()
    replies: list[Drawn] = []
    try:
        while True:
            replies.append(await target.draw(_for_turn(request, messages, name)))
            output = replies[-1].output
            messages.append({"role": "assistant", "content": said(output.text, output.tool_calls)})
            turns.append(turn_of(output.text, output.tool_calls))
            if len(replies) == user.max_turns or not (message := await user.say(messages)):
                break
            messages.append({"role": "user", "content": message})
            turns.append(messages[-1])
    except CaseFailed as failure:
        failure.steps = chained([*(each.output.steps for each in replies), failure.steps])
        failure.conversation = redact(turns)
        raise
    whole = joined(replies, turns[:-1])
    whole.builds |= user.builds
    return whole


def _for_turn(request: Request, messages: list[dict[str, str]], name: str) -> Request:
    if "model" in request:
        opened = _filled(request, {_MESSAGE: messages[0]["content"]})
        return {**opened, "messages": opened["messages"] + messages[1:]}
    values = {_MESSAGE: messages[-1]["content"], _MESSAGES: messages, _ID: name}
    filled: Request = _filled(request, values)
    if "url" in request:
        filled["url"] = _filled(
            request["url"], {key: quote(as_text(it), safe="") for key, it in values.items()}
        )
    return filled


def _filled(value: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    if not isinstance(value, str):
        return value
    return values.get(value) or _PLACEHOLDER.sub(lambda found: as_text(values.get(found[0], found[0])), value)


class _User:
    def __init__(self, caller: "ModelClient", options: Mapping[str, Any]) -> None:
        self.opening: str = options["opening"]
        self.max_turns: int = options["max_turns"]
        self.builds: dict[str, str] = {}
        self._caller, self._options = caller, options

    async def say(self, messages: list[dict[str, str]]) -> str:
        """Its next message, or none once it is done. It takes the assistant's place in its own requests."""
        model = self._options["model"]
        seen = [
            {"role": "system", "content": _PROMPT.format(goal=self._options["goal"])},
            {"role": "user", "content": _BEGIN},
        ]
        for each in messages:
            role = "assistant" if each["role"] == "user" else "user"
            seen.append({"role": role, "content": without_thinking(each["content"]).strip() or "(no reply)"})
        for _ in range(_ATTEMPTS):
            try:
                reply = await self._caller.chat(model, {"messages": seen, "params": self._options["params"]})
            except CaseFailed as failure:
                raise CaseFailed(f"the simulated user failed: {failure}", raw=failure.raw) from None
            if reply.build:
                self.builds[model] = reply.build
            text = without_thinking(reply.text).strip()
            if _DONE in text and messages:
                return ""
            if message := text.replace(_DONE, "").strip():
                return message
        raise CaseFailed(f"the simulated user, {model}, wrote no message in {_ATTEMPTS} attempts")
