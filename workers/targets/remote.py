"""Draws from an HTTP endpoint."""

import logging
import re
import time
from contextlib import suppress

import aiohttp
import orjson
from yarl import URL

from scorers.extract import value_at
from scorers.output import Output
from workers.errors import CaseFailed, Halt
from workers.providers.faults import LONGEST_WAIT, Interference
from workers.providers.reply import MALFORMED, load
from workers.redaction import redact
from workers.targets.base import AppSpec, Drawn, Request, TargetContext
from workers.targets.concurrency import ConcurrencyLimit, TimedOut
from workers.targets.outputs import MAX_REPLY_BYTES, PARTS, TOO_LONG, output_from
from workers.targets.retries import retrying
from workers.targets.settings import SHA

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_FIRST_LIMIT = 32  # until its replies show what it can take
_OUTAGES = (429, 502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_COMMIT = re.compile(r"(?<![0-9a-f])[0-9a-f]{7,64}(?![0-9a-f])")


class Deployment:
    def __init__(self, spec: AppSpec, version_path: str | None, context: TargetContext) -> None:
        self._limit = ConcurrencyLimit(spec.concurrency, spec.timeout, _FIRST_LIMIT)
        self.concurrency = self._limit.most
        self._context = context
        self._version_path = version_path
        self._confirmed: set[str] = set()
        self._warned = False
        self._seconds = spec.timeout
        # Connecting has a clock of its own: failing at that is an outage, and not the app's hang.
        self._timeout = aiohttp.ClientTimeout(
            total=spec.timeout, connect=min(_CONNECT_SECONDS, spec.timeout / 2)
        )

    async def draw(self, request: Request) -> Drawn:
        return await self._limit.run(lambda: self._draw(request))

    async def _draw(self, request: Request) -> Drawn:
        url, secrets, external = self._resolve(request["url"])
        version = None if external or SHA in request["url"] else self._version_address(url)
        if version and version not in self._confirmed:
            await self._confirm(version)
        # Asked again after every answer and failure, since another commit can be deployed at any time.
        try:
            drawn = await retrying(lambda: self._attempt(request, url, secrets), self._context)
        except CaseFailed:
            await self._confirm(version)
            raise
        await self._confirm(version)
        return drawn

    def _resolve(self, template: str) -> tuple[URL, dict[str, str], bool]:
        sha = self._context.sha
        if sha is None and SHA in template:
            raise Halt("gone", f"the address holds {SHA}, so it needs a commit, not a working tree")
        try:
            url, entry = self._context.access.admit(template, sha or "")
            return url, entry.secret_headers() if entry else {}, bool(entry and entry.external)
        except ValueError as error:
            raise Halt("account", str(error)) from None

    def _version_address(self, url: URL) -> str | None:
        """Where a fixed address names its commit. None for an app that the user runs on their own files."""
        sha = self._context.sha
        if sha and self._version_path:
            return f"{url.origin()}{self._version_path}"
        if sha and not (self._context.access.own_machine and url.host in _LOOPBACK):
            raise Halt(
                "gone",
                f"nothing shows that {url.origin()} serves commit {sha[:10]}. Put {SHA} in the target's "
                "`url`, or set `version_path` beside it to a path whose reply names the deployed commit",
            )
        if not self._warned:
            self._warned = True
            log.warning("What %s answers counts for the files under test, so it must run them.", url.origin())
        return None

    async def _confirm(self, version: str | None) -> None:
        if version:
            self._require_commit(await retrying(lambda: self._read_version(version), self._context), version)
            self._confirmed.add(version)

    async def _read_version(self, version: str) -> str:
        url, secrets, _ = self._resolve(version)
        request = {"method": "GET", "headers": {"cache-control": "no-cache"}}
        try:
            response, body = await self._exchange(request, url, secrets)
        except CaseFailed as failure:
            raise Interference(f"{version}: {failure}") from None
        said = f"{version} answered HTTP {response.status} when asked for the deployed commit"
        if response.status == 429 or response.status >= 500:
            raise Interference(said)
        if response.status != 200:
            raise Halt("gone", f"{said}; check `version_path`")
        return body.decode(errors="replace")

    def _require_commit(self, text: str, source: str) -> None:
        sha = self._context.sha
        if sha and not any(map(sha.startswith, _COMMIT.findall(text.lower()))):
            raise Halt(
                "gone", f"{source} does not name commit {sha[:10]}. Deploy that commit, then run again"
            )

    async def _attempt(self, request: Request, url: URL, secrets: dict[str, str]) -> Drawn:
        self._context.check_running()
        with self._limit.attempt():
            started = time.monotonic()
            response, body = await self._exchange(request, url, secrets)
            latency = time.monotonic() - started
            if named := response.headers.get("fairdraw-commit"):
                self._require_commit(named, f"the Fairdraw-Commit header of {url.origin()}")
            text = body.decode(errors="replace")
            if not 200 <= response.status < 300:
                raise _fault(response, text)
        raw = text.encode()
        output = _read(request, raw, is_json="json" in response.content_type)
        output.latency = latency
        return Drawn(output, raw, {})

    async def _exchange(
        self, request: Request, url: URL, secrets: dict[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        body = orjson.dumps(request["body"]) if "body" in request else None
        headers = {"content-type": "application/json"} if body else {}
        headers |= {name.lower(): value for name, value in request.get("headers", {}).items()} | secrets
        try:
            async with self._context.providers.session.request(
                request.get("method", "POST"),
                url,
                data=body,
                headers=headers,
                timeout=self._timeout,
                allow_redirects=False,  # a redirect could leave the allowed addresses
            ) as response:
                received = bytearray()
                async for chunk in response.content.iter_any():
                    received += chunk
                    if len(received) > MAX_REPLY_BYTES:
                        raise CaseFailed(TOO_LONG)
                return response, bytes(received)
        except aiohttp.ClientError as error:
            raise Interference(f"no reply from {url.origin()}: {type(error).__name__}") from None
        except TimeoutError:
            raise TimedOut(f"the app did not answer within {self._seconds:g} s") from None


def _fault(response: aiohttp.ClientResponse, text: str) -> Exception:
    status = response.status
    message = f"the app answered HTTP {status}"
    said = f"{message}: {' '.join(redact(text)[:400].split())}"
    if status in _OUTAGES:
        wait = response.headers.get("retry-after", "")
        return Interference(said, wait=min(float(wait), LONGEST_WAIT) if wait.isdecimal() else 0)
    if status == 401:
        return Halt("account", said)
    if status < 400:
        return Halt("gone", f"{message}, and redirects are not followed")
    if status in (403, 404, 405, 410):
        # Often a missing deployment. Its page may differ for each request, and must not hide that.
        return CaseFailed(message, raw=text.encode())
    return CaseFailed(said, raw=text.encode())


def _read(request: Request, raw: bytes, *, is_json: bool) -> Output:
    paths = {part: request[part] for part in PARTS if part in request}
    if not paths and not is_json:
        return Output(raw.decode())
    try:
        document = load(raw)
    except MALFORMED:
        raise CaseFailed("the app's reply is not usable JSON", raw=raw) from None
    if not paths:
        return output_from(document, raw)
    parts = {"output": document} if "output" not in paths else {}
    for part, path in paths.items():
        with suppress(LookupError):
            parts[part] = value_at(path, document)
    if "output" not in parts:
        raise CaseFailed(f"the app's reply has nothing at {paths['output']}", raw=raw)
    return output_from({"text": parts.pop("output"), **parts}, raw)
