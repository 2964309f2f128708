"""A client for the REST APIs of GitHub and GitLab, which page and fail alike."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from runner.errors import BadInput, Forbidden, NotFound, Unavailable
from runner.http import HttpReply, Transient, persist, send

PAGE = 100
MAX_PAGES = 100


@dataclass(frozen=True, slots=True)
class RestClient:
    name: str
    url: str
    token: str | None = field(repr=False)
    patience: float  # seconds for which one read waits out outages and rate limits

    def get(self, path: str, **query: str | int) -> Any:
        address = f"{path}?{urlencode(query)}" if query else path
        return persist(lambda: self.call("GET", address), self.patience)

    def pages(self, path: str, under: str | None = None, start: int = 1, **query: str) -> Iterator[Any]:
        """Every item of a list. Pages go by number, so no Link header can lead the token elsewhere."""
        for number in range(start, MAX_PAGES + 1):
            page = self.get(path, **query, per_page=PAGE, page=number)
            items = page[under] if under else page
            yield from items
            if len(items) < PAGE:
                return
        raise Unavailable(f"{self.name} lists more than {PAGE * MAX_PAGES:,} items under {path}")

    def call(self, method: str, path: str, document: Any = None) -> Any:
        """One try: a write whose reply was lost may have happened."""
        headers = {"Accept": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token.strip()}"
        body = None if document is None else json.dumps(document).encode()
        reply = send(self.name, method, self.url.rstrip("/") + path, headers, body)
        self._check(reply, f"{self.name} answered {reply.status} to {method} {path.partition('?')[0]}")
        try:
            return json.loads(reply.body)
        except ValueError:
            raise Transient(f"{self.name} did not answer with JSON; check the API's address") from None

    def _check(self, reply: HttpReply, what: str) -> None:
        if (wait := _rate_limit_wait(reply)) is not None:
            advice = "" if self.token else ", or set a token for a higher limit"
            raise Transient(f"{what}: over the rate limit; try again in {wait:.0f} s{advice}", wait)
        if reply.status >= 500:
            raise Transient(what)
        if reply.status in (401, 403):
            raise Forbidden(f"{what}: the token is wrong or lacks the permission")
        if reply.status == 404:
            raise NotFound(f"{what}: check the name, and that the token may see it")
        if reply.status >= 400:
            raise BadInput(what)
        if reply.status >= 300:
            raise BadInput(f"{what}: redirects are not followed; use the repository's current name")


def _rate_limit_wait(reply: HttpReply) -> float | None:
    """GitHub uses 403 both for a missing permission and for its rate limits."""
    if reply.status not in (403, 429):
        return None
    after, reset = reply.headers.get("retry-after", ""), reply.headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        return float(after)
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 0) + 1
    return 60 if reply.status == 429 or b"rate limit" in reply.body.lower() else None
