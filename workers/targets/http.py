"""An HTTP endpoint."""

import re
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, Field, field_validator

from scorers.extract import path_steps
from workers.targets.base import AppSpec, Render, Request, Target, TargetContext, TargetSpec
from workers.targets.outputs import as_text
from workers.targets.settings import Access

SHA = "{{ sha }}"
_ANY_SHA = "0" * 40
_SHA_SPELLINGS = re.compile(r"\{\{\s*sha\s*\}\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# Host could take a request to another site behind an allowed address; the rest frame the message.
_RESERVED_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade"}
PARTS = ("output", "context", "tool_calls", "usage")


def with_sha(url: str, sha: str) -> str:
    return _SHA_SPELLINGS.sub(sha, url)


class Endpoint(BaseModel):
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

    http: Endpoint

    @property
    def draws_any_commit(self) -> bool:
        return bool(_SHA_SPELLINGS.search(self.http.url))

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
        from workers.targets.addresses import admit

        admit(access, request["url"], _ANY_SHA)

    def open(self, context: TargetContext) -> AbstractAsyncContextManager[Target]:
        from workers.targets.remote import open_endpoint

        return open_endpoint(self, context)


def _url(template: str, render: Render, fields: Mapping[str, Any]) -> str:
    if "{" not in with_sha(template, ""):
        return with_sha(template, SHA)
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
