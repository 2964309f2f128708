"""The API over HTTP."""

import json
import os
import posixpath
import re
import time
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from runner.ci.context import detect
from runner.cli.client import Client, Json, ShowProgress, git_says, resolved, unfinished
from runner.cli.output import refresh_seconds, say
from runner.errors import BadInput, FairdrawError, Unavailable
from runner.http import NotSent, Transient, send

_FIRST_CONTACT_SECONDS = 10  # a wrong address should not take minutes to show
_OUTAGE_SECONDS = 120
_REPLY_SECONDS = 600  # a first post clones the repository
_REPEATABLE = (
    "/v1/jobs",
    "/v1/trials",
    "/v1/check",
    "/v1/suite-files",
    "/v1/calibrations",
    "/v1/jobs/{id}/cancel",
)


class RemoteClient(Client):
    def __init__(self, url: str, token: str | None, repo: str | None) -> None:
        if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?", url, re.ASCII):
            raise BadInput("--url must look like https://fairdraw.example.com, with no password or query")
        if url.rstrip("/").endswith("/v1"):
            raise BadInput("--url is a fairdraw service's address, without /v1. A model's goes in --config")
        if not token:
            raise BadInput("a service needs a token: set FAIRDRAW_TOKEN (`fairdraw token create` makes one)")
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise BadInput("FAIRDRAW_TOKEN holds characters that no token has")
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token.strip()}"}
        self._repo = repo
        self._patience = _FIRST_CONTACT_SECONDS

    def wait(self, jobs: Sequence[Json], progress: ShowProgress) -> Sequence[Json]:
        try:
            while unfinished(jobs):
                progress(jobs)
                jobs = self.refreshed(jobs, refresh_seconds())
        except KeyboardInterrupt:
            cancel = " and ".join(f"`fairdraw cancel {job}`" for job in unfinished(jobs))
            raise FairdrawError(
                "interrupted, but the job goes on at the service. Run the same command to resume waiting, "
                f"or {cancel} to stop it"
            ) from None
        return jobs

    def repo(self) -> str:
        if self._repo:
            return self._repo
        if context := detect(os.environ):
            return context.repo
        raise BadInput("pass --repo NAME or set FAIRDRAW_REPO; NAME is from the service's [repos.NAME]")

    def suite(self, typed: str | None) -> str:
        path = typed or "fairdraw.yaml"
        # Also where the file is missing: a commit that deletes it must not fall to the root's suite.
        folder = git_says("rev-parse", "--show-prefix")
        return path if folder is None else posixpath.normpath(folder + os.path.relpath(path))

    def revision(self, typed: str | None) -> str:
        if typed and not typed.startswith(("HEAD", "@")):
            return typed  # the service's branches are the ones that count
        if not typed and (context := detect(os.environ)) and context.sha:
            return context.sha
        if sha := resolved(typed or "HEAD"):
            return sha
        raise BadInput(f"{typed or 'HEAD'} is not a commit in this folder; name a pushed commit or branch")

    def link(self, job: str) -> str | None:
        return f"{self._url}/jobs/{job}"

    def call(self, method: str, path: str, id: str, values: Json) -> Json:
        """Rides out a restart of the service. A decision is sent again only if it cannot have arrived."""
        url = self._url + path.format(id=quote(id, safe=""))
        url, body = (
            (f"{url}?{urlencode(values)}", None) if method == "GET" else (url, json.dumps(values).encode())
        )
        deadline, pause = None, 0.1
        while True:
            try:
                reply = self._attempt(method, url, body)
            except Transient as error:
                repeatable = method == "GET" or path in _REPEATABLE or isinstance(error, NotSent)
                if not repeatable or (deadline and time.monotonic() > deadline):
                    raise Unavailable(f"{error}. Check --url and that `fairdraw serve` is up") from None
                if deadline is None:
                    deadline = time.monotonic() + self._patience
                    say(f"{error}; trying again for {self._patience} s")
                time.sleep(pause)
                pause = min(pause * 2, 2)
            else:
                self._patience = _OUTAGE_SECONDS
                return reply

    def _attempt(self, method: str, url: str, body: bytes | None) -> Json:
        seconds = _REPLY_SECONDS if body else _OUTAGE_SECONDS
        response = send(self._url, method, url, self._headers, body, seconds=seconds, most_mib=1024)
        status, reply = response.status, _object(response.body)
        if 300 <= status < 400:
            raise BadInput(f"{self._url} redirects, and the token is not sent on; give the final address")
        if status in (502, 503, 504):
            raise Transient(f"{self._url} is unavailable: {reply.get('error', status)}")
        if status >= 400 or not reply:
            stranger = f"{self._url} answered HTTP {status}, but not as fairdraw does; check --url"
            raise FairdrawError(reply.get("error", stranger))
        return reply


def _object(body: bytes) -> Json:
    """Empty for a proxy's error page and the like."""
    try:
        value = json.loads(body)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
