"""What follows a provider's error: another attempt, the end of the job, or one failed case."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from workers.errors import CaseFailed, Halt
from workers.providers.reply import MALFORMED, load

T = TypeVar("T")

LONGEST_WAIT = 120.0
_WAKE_SECONDS = 0.1
_READ_BYTES = 65536
_MESSAGE_CHARS = 400
# Groq's 498 is a lack of capacity, and 499 is a call that was cancelled on the provider's side.
_PASSING = (402, 408, 409, 429, 498, 499)

_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(organization|project)_(usage|spend)_limit_exceeded"
    r"|(enforced|contract)_spend_limit_reached|billing_hard_limit_reached|credit balance is too low"
    r"|reached your specified .{0,20}usage limit|organization has been disabled"
)
_DAILY_QUOTA = re.compile(r"'quotaid': '[^']*perday")  # Gemini asks for a wait of seconds even then
_BAD_KEY = re.compile(r"invalid_api_key|api key (not valid|expired)|(pass a valid|incorrect) api key")
_NO_MODEL = re.compile(
    r"model_not_found|model_decommissioned|invalid_model|not a valid model|model not exist"
)
_THIS_CASE = re.compile(
    r"context[ _](length|size|window)|(prompt|input) is too long|string_above_max_length"
    r"|input token count.{0,40}exceeds|maximum (model|prompt) length"
    r"|content[ _](filter|policy|management policy)|invalid_prompt|moderation|was flagged"
    r"|violates usage guidelines"
)
# Ollama, llama.cpp and Groq report what the model wrote wrongly as an error, even as a 500.
_BAD_OUTPUT = re.compile(r"(error parsing|failed to parse) tool call|tool_use_failed|json_validate_failed")
# Groq's 413 and OpenAI's 429: this one request is above the account's tokens a minute, so no wait helps.
_OVER_PLAN = re.compile(r"request too large.{0,200}tokens per min")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Gemini's, in the body
_USE_RESPONSES = re.compile(r"(use|only supported in) /?v1/responses", re.I)
_CAP_TOO_HIGH = re.compile(r"max_?(completion|output|new)?_?tokens|in the (completion|output)", re.I)
# The headers by which Portkey, Helicone, Cloudflare, OpenRouter and Kong mark a replayed reply.
_CACHE_STATUS = (
    "x-portkey-cache-status",
    "helicone-cache",
    "cf-aig-cache-status",
    "x-openrouter-cache-status",
    "x-cache-status",
)
LITELLM_HIT = "x-litellm-cache-key"


class Interference(Exception):
    """A failure that says nothing of the request, so another attempt is fair."""

    def __init__(
        self, message: str, *, wait: float = 0.0, throttled: bool = False, free: bool = False
    ) -> None:
        super().__init__(message)
        self.wait = wait  # seconds, as the provider asked
        self.throttled = throttled
        self.free = free  # the request never reached the model


class OverPlan(Halt):
    """The request is larger than the account may send. That says nothing of the case."""


def classify(model: str, status: int, headers: Mapping[str, str], raw: bytes) -> Exception:
    """The exception for a reply that holds no answer. Status 200 is one of those too."""
    body = raw[:_READ_BYTES].decode(errors="replace")
    said, codes = _describe(body)
    message = f"{model} answered HTTP {status}: {' '.join(said.split())[:_MESSAGE_CHARS]}"
    # A success that is no error object may hold the model's own words, which prove nothing.
    signs = f"{codes} {said}".lower() if codes or status >= 300 else ""
    wait = _retry_after(headers, body)
    if _BAD_OUTPUT.search(signs):  # first, because such an error quotes the model
        return CaseFailed(message, raw=body.encode(), status=max(status, 400))
    if _OVER_PLAN.search(signs):
        return OverPlan("account", f"{message} (lower `max_tokens`, or have the account's limit raised)")
    if _DAILY_QUOTA.search(signs):
        return Halt("account", f"{message} (the day's quota is used up: run again tomorrow, or raise it)")
    if _QUOTA.search(signs) or _BAD_KEY.search(signs) or status in (401, 407) or (status == 402 and not wait):
        return Halt("account", message)
    advice = headers.get("x-should-retry")
    if status < 300 or status in _PASSING or status >= 500 or advice == "true":
        if wait > LONGEST_WAIT:
            return Halt("outage", f"{message} (it asks for a wait of {wait:.0f} seconds)")
        if advice == "false":
            return Halt("outage", message)
        return Interference(message, wait=wait, throttled=status == 429)
    if status < 400 or status in (404, 405, 410) or _NO_MODEL.search(signs):
        return Halt("gone", f"{message} (check the model's name and the provider's base_url)")
    if status == 403 and not _THIS_CASE.search(signs):
        return Halt("account", message)
    return CaseFailed(message, raw=body.encode(), status=status)


def refuses_key(status: int, raw: bytes) -> bool:
    """Whether a new token might help. Bedrock answers 403 to one that has expired."""
    return status in (401, 403) and isinstance(classify("", status, {}, raw), Halt)


def refuses_cap(failure: CaseFailed | OverPlan) -> bool:
    """Whether the same request might be taken with a lower cap on its output."""
    return isinstance(failure, OverPlan) or bool(_CAP_TOO_HIGH.search(str(failure)))


def demands_responses(failure: CaseFailed | Halt) -> bool:
    """Whether the provider takes this request only in the Responses protocol."""
    return bool(_USE_RESPONSES.search(str(failure)))


def is_replay(headers: Mapping[str, str]) -> bool:
    for name in _CACHE_STATUS:
        if name in headers and "HIT" in headers[name].upper():
            return True
    return LITELLM_HIT in headers


async def persist(
    attempt: Callable[[], Awaitable[T]],
    first: Interference,
    *,
    backoff: Callable[[int], float],
    spent: Callable[[int], bool],
    closed: Callable[[], Halt | None],
) -> T:
    """Go on after a first attempt, which callers make themselves because tenacity is slow to set up.

    Given the attempts so far, `backoff` is the wait and `spent` says to give up. `closed` ends a wait.
    """
    import tenacity  # a run with no fault is spared loading it

    latest = first

    async def sleep(seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if halt := closed():
                raise halt
            await asyncio.sleep(min(left, _WAKE_SECONDS))

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(Interference),
        stop=lambda state: spent(state.attempt_number),
        wait=lambda state: max(backoff(state.attempt_number), latest.wait),
        sleep=sleep,
        retry_error_callback=lambda _: None,
    )
    async for turn in retrying:
        with turn:
            if turn.retry_state.attempt_number > 1:
                try:
                    return await attempt()
                except Interference as error:
                    latest = error
            raise latest
    raise Halt("outage", f"{latest} (gave up after {turn.retry_state.attempt_number} attempts)")


def _describe(body: str) -> tuple[str, str]:
    """An error's message and its codes, apart from any echo of the request beside them."""
    try:
        document = load(body.encode())
        error: Any = document[0] if isinstance(document, list) else document  # Gemini sends a list
        error = error.get("error") or error
        if isinstance(error, str):
            return error, ""
        return str(error["message"]), " ".join(str(error.get(name)) for name in ("type", "code", "details"))
    except MALFORMED:
        return body or "(empty body)", ""


def _retry_after(headers: Mapping[str, str], body: str) -> float:
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return float(delay[1]) if (delay := _RETRY_DELAY.search(body)) else 0.0
