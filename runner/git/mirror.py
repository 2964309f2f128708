"""A bare copy of a remote, shared by the threads and processes of one host."""

import fcntl
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from runner.errors import Unavailable
from runner.git.commands import Git, GitFailed

_REFSPECS = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "pull", "merge-requests")]
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_SETTINGS = {
    # A commit that a force-push left behind may be a reference or a baseline, so nothing is pruned.
    "gc.pruneExpire": "never",
    "gc.cruftPacks": "true",
    "gc.autoDetach": "false",
    "http.lowSpeedLimit": "1000",
    "http.lowSpeedTime": "60",
}
# The password is a setting too, so that it stands in no command line.
_PASSWORD_HELPER = "!f() { printf password=; git config fairdraw.password; }; f"


class Mirror:
    def __init__(self, url: str, folder: Path, branch: str) -> None:
        self.branch = branch
        self._url = url
        self._folder = folder.absolute()
        self.git = Git(self._folder, bare=True)
        self._fetcher = Git(self._folder, bare=True, settings=_SETTINGS | _remote_settings(url))
        if not (self._folder / "objects").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._lock():
                self.git.text("init", "--quiet", "--bare", "--template=", f"--initial-branch={branch}")

    def refresh(self) -> None:
        """Fetch, or take the outcome of a fetch that began after this call did."""
        asked = time.time_ns()
        note = self._folder / "last-fetch"  # When it began and how it failed. Empty unless it ended.
        with self._lock():
            note.touch()
            began, _, problem = note.read_text("utf-8").partition(" ")
            if not began:
                self._clear_ref_locks()
            now = time.time_ns()
            if not asked <= int(began or 0) <= now:
                note.write_text("")
                problem = self._fetch_all()
                note.write_text(f"{now} {problem}", "utf-8")
        if problem:
            raise Unavailable(f"The repository cannot be fetched: {problem}")

    def fetch_commit(self, sha: str) -> None:
        """Ask for a commit that no ref leads to. Hosts may refuse, and then it stays unknown."""
        with self._lock(), suppress(GitFailed):
            self._fetcher.text(*_FETCH, "origin", f"{sha}:refs/kept/{sha}")

    def _fetch_all(self) -> str:
        try:
            if not self.git.text("for-each-ref", "--count=1"):
                self._match_object_format()
            self._fetcher.text(*_FETCH, "--prune", "origin", *_REFSPECS)
        except GitFailed as failure:
            return _without_credentials(failure.complaint, self._url)
        return ""

    def _match_object_format(self) -> None:
        """A mirror starts as SHA-1, and can change to the remote's SHA-256 while it is empty."""
        if re.match(r"[0-9a-f]{64}\t", self._fetcher.text("ls-remote", "--heads", "origin")):
            self.git.text("config", "core.repositoryFormatVersion", "1")
            self.git.text("config", "extensions.objectFormat", "sha256")

    def _clear_ref_locks(self) -> None:
        """A fetch that was killed leaves lock files, which would fail every later one."""
        for leftover in [*self._folder.glob("refs/**/*.lock"), *self._folder.glob("*.lock")]:
            leftover.unlink(missing_ok=True)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with (self._folder / "fetch-turn").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _remote_settings(url: str) -> dict[str, str]:
    """The address without its login, because git passes it to a program as an argument that all can see.

    A credential helper gives the login to that host alone. An extra header would follow a redirect.
    """
    address = urlsplit(url)
    if address.scheme not in ("http", "https") or address.username is None:
        return {"remote.origin.url": url}
    host = address.netloc.rpartition("@")[2]
    return {
        "remote.origin.url": address._replace(netloc=host).geturl(),
        # The empty value turns off the machine's own helpers, which would save the password.
        **({"credential.helper": ""} if address.password else {}),
        # git sends no login without a name. Hosts that take `:token@` ignore the name.
        f"credential.{address.scheme}://{host}.username": unquote(address.username) or "git",
        f"credential.{address.scheme}://{host}.helper": _PASSWORD_HELPER,
        "fairdraw.password": unquote(address.password or ""),
    }


def _without_credentials(message: str, url: str) -> str:
    """A token can be the user name, the password or in the query, and git echoes some of each."""
    login = re.search(r"://(.*)@", url)
    secrets = [*(login[1].split(":", 1) if login else []), url.partition("?")[2]]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, "***").replace(unquote(secret), "***")
    return message
