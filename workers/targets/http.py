"""An HTTP endpoint."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, Field, field_validator

from scorers.extract import path_steps
from workers.targets.base import AppSpec, Render, Request, Target, TargetContext, TargetSpec
from workers.targets.outputs import PARTS, as_text
from workers.targets.settings import SHA, SHA_SPELLINGS, Access

_ANY_SHA = "0" * 40
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# Host could take a request to another site behind an allowed address; the rest frame the message.
_RESERVED_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade"}


class HttpOptions(BaseModel):
    model_config = TargetSpec.model_config

    url: str = Field(pattern=r"^https?://[^/?#@]+([/?].*)?$")
    method: Literal["POST", "GET", "PUT"] = "POST"
    headers: dict[str, str] = {}
    body: Any = Field(None, description="A JSON template. Default: the case's fields.")
    output: str | None = Field(None, description="A JSON path to the text. Default: the whole reply.")
    context: str | None = Field(None, description="A JSON path to the retrieved passages.")
    tool_calls: str | None = Field(None, description="A JSON path to the tool calls.")
    usage: str | None = Field(None, description="A JSON path to the token counts.")
    version_path: str | None = Field(
        None,
        pattern=r"^/[^#\s]*$",
        description="A path on the same host whose reply names the deployed commit.",
    )

    @field_validator("headers")
    @classmethod
    def _settable(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if not _HEADER_NAME.fullmatch(name) or name.lower() in _RESERVED_HEADERS:
                raise ValueError(f"the header {name!r} cannot be set")
        return headers

    @field_validator(*PARTS)
    @classmethod
    def _is_path(cls, path: str | None) -> str | None:
        if path is not None:
            path_steps(path)
        return path


class HttpSpec(AppSpec):
    kind = "http"

    http: HttpOptions

    @property
    def draws_any_commit(self) -> bool:
        return bool(SHA_SPELLINGS.search(self.http.url))

    def request(self, render: Render, fields: Mapping[str, Any]) -> Request:
        http = self.http
        request: Request = {"url": _url(http.url, render, fields)}
        if http.method != "POST":
            request["method"] = http.method
        if http.headers:
            request["headers"] = {name: _header(name, render(value)) for name, value in http.headers.items()}
        if http.body is not None:
            request["body"] = render(http.body)
        elif http.method != "GET":
            request["body"] = dict(fields)
        return request | {part: path for part in PARTS if (path := getattr(http, part))}

    def check_allowed(self, access: Access, request: Request) -> None:
        access.admit(request["url"], _ANY_SHA)

    @asynccontextmanager
    async def open(self, context: TargetContext) -> AsyncIterator[Target]:
        from workers.targets.remote import Deployment  # aiohttp is slow to import

        yield Deployment(self, self.http.version_path, context)


def _url(template: str, render: Render, fields: Mapping[str, Any]) -> str:
    if "{" not in SHA_SPELLINGS.sub("", template):
        return SHA_SPELLINGS.sub(SHA, template)
    quoted = _quoted(dict(fields))
    return str(render(template, {"case": quoted, **quoted, "sha": SHA}))


def _quoted(value: Any) -> Any:
    """Case text in an address stays text: it cannot add a host, a path or a parameter."""
    if isinstance(value, dict):
        return {key: _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    return quote(value, safe="") if isinstance(value, str) else value


def _header(name: str, value: Any) -> str:
    text = as_text(value)
    if _CONTROL.search(text):
        raise ValueError(f"the header {name} would hold a line break or control character")
    return text
