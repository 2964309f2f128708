"""A case's images and PDFs. Text names one by its content, and it takes that name's place when it is sent."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

PREFIX = "fairdraw-file:"
MEDIA_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "pdf": "application/pdf",
}
NAME = re.compile(rf"({PREFIX}[0-9a-f]{{32}}\.(?:{'|'.join(MEDIA_TYPES)}))")


def named_in(value: Any) -> list[str]:
    """The files that text or JSON data names, in order."""
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    return list(dict.fromkeys(NAME.findall(text))) if PREFIX in text else []


def digest_of(name: str) -> str:
    return name.removeprefix(PREFIX).partition(".")[0]


def media_type(name: str) -> str:
    return MEDIA_TYPES[name.rpartition(".")[2]]


def in_words(text: str) -> str:
    return NAME.sub(lambda found: "[PDF]" if found[0].endswith("pdf") else "[image]", text)


def with_urls(value: Any, urls: Mapping[str, str]) -> Any:
    """JSON data with each file's data URL in place of its name."""
    if not urls:
        return value
    return orjson.loads(NAME.sub(lambda found: urls.get(found[0], found[0]), orjson.dumps(value).decode()))


def as_parts(text: str, urls: Mapping[str, str]) -> str | list[dict[str, Any]]:
    """A message's content in the form of Chat Completions. Each file stands where it is first named."""
    parts: list[dict[str, Any]] = []
    left, start = dict(urls), 0
    for found in NAME.finditer(text) if urls else ():
        if url := left.pop(found[0], None):
            parts += [*_text_part(text[start : found.start()]), _file_part(found[0], url)]
            start = found.end()
    return parts + _text_part(text[start:]) if parts else text


def _text_part(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": in_words(text)}] if text.strip() else []  # Anthropic refuses a blank one


def _file_part(name: str, url: str) -> dict[str, Any]:
    if name.endswith("pdf"):
        # Its own name could give the answer away, and is no part of the key.
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
