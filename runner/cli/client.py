"""What commands are written against: the API, over HTTP or inside this process, and the checkout."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from runner.ci.context import detect

Json = dict[str, Any]
ShowProgress = Callable[[Sequence[Json]], None]

_CASES_A_PAGE = 500


class Client(ABC):
    def get(self, path: str, id: str = "", **query: Any) -> Json:
        return self.call("GET", path, id, given(query))

    def post(self, path: str, id: str = "", **body: Any) -> Json:
        return self.call("POST", path, id, given(body))

    def suite_of(self, suite: str | None) -> Json:
        return {"repo": self.repo(), "suite": self.suite(suite)}

    def at(self, revision: str | None, suite: str | None) -> Json:
        """The fields that name a suite at a commit."""
        return {**self.suite_of(suite), "sha": self.revision(revision)}

    def expanded(self, revision: str | None, suites: Sequence[str]) -> list[str]:
        """The suites that these paths and globs name, all from the repository's root."""
        at = {"repo": self.repo(), "sha": self.revision(revision)}
        return list(self.post("/v1/suite-files", **at, suites=suites)["suites"])

    def refreshed(self, jobs: Sequence[Json], wait: float = 0) -> list[Json]:
        """The first unfinished job gets `wait` seconds to end."""
        ids = unfinished(jobs)
        now = {id: self.get("/v1/jobs/{id}", id, wait=wait if id == ids[0] else 0) for id in ids}
        return [now.get(job["id"], job) for job in jobs]

    @abstractmethod
    def call(self, method: str, path: str, id: str, values: Json) -> Json:
        """`path` is the route's, with `{id}` left in."""

    @abstractmethod
    def wait(self, jobs: Sequence[Json], progress: ShowProgress) -> Sequence[Json]:
        """The jobs, once all are over."""

    @abstractmethod
    def repo(self) -> str: ...

    @abstractmethod
    def suite(self, typed: str | None) -> str:
        """The suite's path from the repository's root."""

    @abstractmethod
    def revision(self, typed: str | None) -> str: ...

    @abstractmethod
    def link(self, job: str) -> str | None:
        """The address of the job's page."""


def any_glob(paths: Sequence[str]) -> bool:
    return any(wildcard in path for path in paths for wildcard in "*?[")


def given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def unfinished(jobs: Sequence[Json]) -> list[str]:
    return [job["id"] for job in jobs if job["state"] in ("queued", "running")]


def every_case(client: Client, job: str, show: str = "all") -> Iterator[Json]:
    """In the order of the job's diff."""
    offset = 0
    while offset is not None:
        page = client.get("/v1/jobs/{id}/diff", job, show=show, offset=offset, limit=_CASES_A_PAGE)
        yield from page["cases"]
        offset = page["next_offset"]


def git_says(*arguments: str) -> str | None:
    """None outside a repository or without git: a service can be asked from anywhere."""
    try:
        ran = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        return None
    return os.fsdecode(ran.stdout).removesuffix("\n") if ran.returncode == 0 else None


def resolved(revision: str, *options: str) -> str | None:
    return git_says("rev-parse", "--verify", "--quiet", *options, "--end-of-options", revision)


def pull_request(revision: str | None) -> str | None:
    if context := detect(os.environ):
        return context.pr
    name = resolved(revision or "HEAD", "--symbolic-full-name") or ""
    return name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None
