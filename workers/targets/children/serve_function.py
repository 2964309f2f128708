"""Calls one Python function for each line of standard input, which holds its arguments.

A script that runs on the repository's Python, 3.8 or later, so it uses the standard library alone.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

INTERFERENCE = 75
FORK = b"null\n"  # answered with why it cannot be forked, if anything, and where it could have been
_OWN_PACKAGES = ("runner", "workers", "scorers")
# By name, since the libraries cannot be imported here: OpenAI, Anthropic, LiteLLM, Google, httpx,
# requests, aiohttp and botocore.
_OUTAGES = {
    "APIConnectionError",
    "ClientConnectionError",
    "ConnectionError",
    "ConnectTimeout",
    "EndpointConnectionError",
    "InternalServerError",
    "NetworkError",
    "OverloadedError",
    "PoolTimeout",
    "RateLimitError",
    "ReadTimeout",
    "RemoteProtocolError",
    "ResourceExhausted",
    "ServiceUnavailable",
    "ServiceUnavailableError",
    "ThrottlingException",
    "WriteTimeout",
}


def _load(name: str, root: str) -> Callable[..., Any]:
    module, _, attribute = name.partition(":")
    roots = [Path.cwd(), Path.cwd() / "src", Path(root), Path(root) / "src"]
    if module.endswith(".py"):
        roots.insert(0, Path(module).resolve().parent)
        module = Path(module).stem
    sys.path[:1] = [str(path) for path in dict.fromkeys(roots) if path.is_dir()]
    _prefer_own_folders([str(path) for path in roots])
    function: Callable[..., Any] = reduce(getattr, attribute.split("."), importlib.import_module(module))  # type: ignore[assignment]
    if not callable(function):
        raise TypeError(f"{name} is not a function")
    return function


def _prefer_own_folders(roots: list[str]) -> None:
    """A folder without __init__.py loses to any installed package of its name, such as fairdraw's."""
    for name in _OWN_PACKAGES:
        spec = importlib.machinery.PathFinder.find_spec(name, roots)
        if spec and spec.origin is None:
            spec.submodule_search_locations = [str(Path(root, name)) for root in roots]
            sys.modules[name] = importlib.util.module_from_spec(spec)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and what it was explicitly raised from."""
    for _ in range(16):
        if error is None:
            return
        yield error
        members = getattr(error, "exceptions", None)
        reason = getattr(error, "reason", None)  # where urllib keeps the cause
        cause = reason if isinstance(reason, BaseException) else error.__cause__
        error = members[0] if members and isinstance(members, tuple) else cause


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code == INTERFERENCE
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    status = status or getattr(getattr(error, "response", None), "status_code", None)
    names = {kind.__name__ for kind in type(error).__mro__}
    if "HTTPException" in names:  # a web framework's: the app's own answer, read as an HTTP target's is
        return status in (429, 502, 503, 504)
    if isinstance(status, int) and (status in (408, 409, 429) or 500 <= status < 600):
        return True
    return not names.isdisjoint(_OUTAGES)


def _describe(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and (
        frames.tb_frame.f_code.co_filename == __file__
        or frames.tb_frame.f_globals.get("__name__", "").startswith(
            ("importlib", "asyncio.", "contextlib", "fairdraw_")
        )
    ):
        frames = frames.tb_next
    summary = traceback.format_exception_only(type(error), error)[-1].strip()
    return (
        f"{summary[:200_000]}\n" + "".join(traceback.format_exception(type(error), error, frames))[-200_000:]
    )


def _assertion(error: BaseException) -> str | None:
    """What a failed `assert` or `pytest.fail` says: its message, or else its line."""
    for each in _chain(error):
        if isinstance(each, AssertionError) or type(each).__qualname__ == "Failed":
            frames = traceback.extract_tb(each.__traceback__)
            return str(each) or (frames and frames[-1].line) or "an assertion failed"
    return None


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"the function returned a {type(value).__name__}, which is not text or JSON data")


@lru_cache(maxsize=None)  # noqa: UP033
def _loop() -> Any:
    """One loop for all calls, because async clients keep connections between them."""
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


_encode = json.JSONEncoder(default=_plain).encode


def _answer(function: Callable[..., Any], line: bytes) -> str:
    try:
        returned = function(*json.loads(line))
        if isinstance(returned, Awaitable):
            returned = _loop().run_until_complete(returned)
        return _encode({"output": returned})
    except BaseException as error:
        kind = "outage" if any(map(_is_outage, _chain(error))) else "error"
        return _encode({kind: _describe(error), "assertion": _assertion(error)})


def _parent(root: str) -> Any:
    """None unless the worker wants forks, and its socket and /proc have come through the sandbox."""
    control = os.environ.pop("FAIRDRAW_FORKS", None)
    try:
        return control and importlib.import_module("fairdraw_forks").Parent(int(control), root)
    except OSError:
        return None


def _stay_offline(event: str, _: object) -> None:
    """For `check`, which imports the function only as far as it can without calling anything."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(0)


def main() -> None:
    name, root = sys.argv[1:]
    del sys.argv[1:]
    marker = os.environ.pop("FAIRDRAW_REPLY")
    # The function gets standard streams of its own, so nothing that it reads or prints is protocol.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    parent, modules = _parent(root), int(os.environ.pop("FAIRDRAW_FORK_AT", 0))

    def reply(answer: str) -> None:
        replies.write(f"{marker} {answer}\n".encode())
        replies.flush()

    def fork(obstacle: str | None = None) -> None:
        reply(_encode({"output": [obstacle, parent.safe_modules if parent else 0]}))
        if not obstacle:
            parent.serve(requests.fileno(), replies.fileno())

    def fork_early() -> None:
        requests.readline()
        fork()

    if os.environ.pop("FAIRDRAW_OFFLINE", None):
        sys.addaudithook(_stay_offline)
    try:
        with parent.importing(modules, fork_early) if parent else nullcontext():
            function = _load(name, root)
    except BaseException as error:
        os.write(2, _describe(error).encode(errors="replace"))
        os._exit(INTERFERENCE if any(map(_is_outage, _chain(error))) else 1)
    for line in requests:
        if line == FORK:
            fork(parent.obstacle() if parent else "runs in a sandbox that does not let it be forked")
        else:
            reply(_answer(function, line))


if __name__ == "__main__":
    main()
