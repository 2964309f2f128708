"""The cases' files on their way to a target or a judge."""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from cachetools import LRUCache

from scorers import files

_CACHED_BYTES = 64 << 20


def data_url(name: str, data: bytes) -> str:
    return f"data:{files.media_type(name)};base64,{b64encode(data).decode()}"


def with_files(request: Mapping[str, Any], urls: Mapping[str, str]) -> dict[str, Any]:
    """A model gets parts of its messages, and an app gets data URLs."""
    request = {name: value for name, value in request.items() if name != "files"}
    for option in ("messages", "turns"):
        if option in request:
            request[option] = [
                {**each, "content": _content(each.get("content"), urls)} for each in request[option]
            ]
    return dict(files.with_urls(request, urls))


def _content(content: Any, urls: Mapping[str, str]) -> Any:
    if not isinstance(content, list):
        return content and files.as_parts(content, urls)
    split = [(part, files.as_parts(part.get("text") or "", urls)) for part in content]
    return [each for part, parts in split for each in ([part] if isinstance(parts, str) else parts)]


class Files:
    """Reads each file from the ledger once for all its repeats."""

    def __init__(self, read: Callable[[str], Awaitable[bytes]]) -> None:
        self._read = read
        self._urls: LRUCache[str, str] = LRUCache(_CACHED_BYTES, getsizeof=len)
        self._turn = asyncio.Lock()

    async def urls(self, names: Iterable[str]) -> dict[str, str]:
        found = {}
        for name in names:
            async with self._turn:
                if name not in self._urls:
                    self._urls[name] = data_url(name, await self._read(files.digest_of(name)))
                found[name] = self._urls[name]
        return found
