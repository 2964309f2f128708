"""Blocking HTTP for commands, CI systems and webhooks: one bounded exchange, and when to try again."""

import asyncio
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, stop_before_delay
from yarl import URL

from runner.errors import Unavailable

T = TypeVar("T")

DEADLINE_SECONDS = 20.0
ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Transient(Unavailable):
    """Worth another try, after `wait` seconds where the server named a time."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class NotSent(Transient):
    """No connection was made, so even a request that must not arrive twice can be sent again."""


@dataclass(frozen=True, slots=True)
class HttpReply:
    status: int
    headers: Mapping[str, str]
    body: bytes


def send(
    peer: str,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    seconds: float | None = None,
    most_mib: int = 32,
) -> HttpReply:
    """Follows no redirect. Errors name `peer`, never the address or a header: either may hold a secret."""

    async def exchange(address: URL) -> HttpReply:
        timeout = aiohttp.ClientTimeout(total=seconds or DEADLINE_SECONDS, connect=DEADLINE_SECONDS)
        sent = {"User-Agent": "fairdraw", "Content-Type": "application/json", **headers}
        async with aiohttp.request(
            method,
            address,
            headers=sent,
            data=body,
            timeout=timeout,
            proxy=_proxy(address),
            allow_redirects=False,
        ) as response:
            received = bytearray()
            async for chunk in response.content.iter_any():
                received += chunk
                if len(received) > most_mib << 20:
                    raise Unavailable(f"the reply from {peer} is over {most_mib} MiB")
            return HttpReply(response.status, response.headers, bytes(received))

    try:
        return asyncio.run(exchange(URL(url, encoded=True)))
    except aiohttp.ClientConnectorError as error:
        cause = error.__cause__
        why = (
            "connection refused"
            if isinstance(cause, ConnectionRefusedError)
            else getattr(cause, "strerror", "")
        )
        raise NotSent(f"cannot reach {peer}: {why or 'no connection'}") from None
    except aiohttp.ClientHttpProxyError as error:
        raise NotSent(f"cannot reach {peer}: the proxy answered {error.status}") from None
    except (ValueError, aiohttp.NonHttpUrlClientError):
        raise Unavailable(f"the address, the proxy or the token for {peer} is malformed") from None
    except (aiohttp.ClientError, OSError):
        raise Transient(f"cannot reach {peer}: no reply") from None


def _proxy(url: URL) -> str | None:
    """Not aiohttp's `trust_env`, which also reads .netrc and then refuses to send a token."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or url.host in _LOOPBACK or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def persist(action: Callable[[], T], patience: float) -> T:
    """Repeat `action` while it raises Transient, but start no wait that ends past `patience` seconds."""
    stop = stop_after_attempt(ATTEMPTS) | stop_before_delay(patience)
    return Retrying(retry=retry_if_exception_type(Transient), stop=stop, wait=_wait, reraise=True)(action)


def _wait(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    if isinstance(error, Transient) and error.wait is not None:
        return error.wait
    return FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)
