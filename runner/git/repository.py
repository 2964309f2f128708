"""A repository's history, in the user's clone or in a mirror: revisions, the trusted branch, baselines."""

import fcntl
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from runner.errors import BadInput, NotFound, Unavailable
from runner.git.commands import Git, GitFailed
from runner.git.trees import GitTree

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
_REFUSED = re.compile("prompts disabled|Authentication failed|error: 403|not found|publickey|Host key")
_LOGIN_ADVICE = (
    " If it is private, give its `url` as https://USER:TOKEN@HOST/PATH, with a token that can read it. "
    "SSH needs a key with no passphrase, and the host in known_hosts."
)
_FULL_SHA = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# No leading dash, which would make an option, and no colon, which would make a search or a refspec.
_REVISION = re.compile(r"[\w@][\w@./^~{}+#=,-]{0,254}")
_TRUSTED_LOCALLY = (
    "refs/remotes/origin/HEAD",
    "refs/remotes/origin/main",
    "refs/remotes/origin/master",
    "refs/heads/main",
    "refs/heads/master",
)


class Mirror:
    """A bare copy of a remote, shared by the threads and processes of one host."""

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
            advice = _LOGIN_ADVICE if _REFUSED.search(problem) else ""
            raise Unavailable(f"The repository cannot be fetched: {problem}{advice}")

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


class ShallowClone(BadInput):
    def __init__(self, hidden: str) -> None:
        super().__init__(
            f"This clone is shallow and lacks {hidden}, so the baseline cannot be found. Run "
            "`git fetch --unshallow --tags origin '+refs/heads/*:refs/remotes/origin/*'`, or check out with "
            "`fetch-depth: 0` on GitHub Actions and `GIT_DEPTH: 0` on GitLab."
        )


class Repository:
    """The user's own clone, or the service's mirror of a remote."""

    def __init__(self, root: Path, git: Git, mirror: Mirror | None = None) -> None:
        self.root = root
        self.git = git
        self._mirror = mirror
        # A job reads the same few commits several times, and each keeps its listing.
        self._trees = lru_cache(maxsize=4)(lambda sha: GitTree(git, sha))

    @classmethod
    def local(cls, folder: Path) -> "Repository | None":
        """The repository around a folder, or None outside git."""
        folder = folder.resolve()
        for root in (folder, *folder.parents):
            if (root / ".git").exists():
                return cls(root, Git(root))
        return None

    @classmethod
    def mirror(cls, url: str, folder: Path, branch: str) -> "Repository":
        """A mirror kept in `folder`. It is empty until the first `refresh`."""
        mirror = Mirror(url, folder, branch)
        return cls(folder, mirror.git, mirror)

    def refresh(self) -> None:
        if self._mirror:
            self._mirror.refresh()

    def resolve(self, rev: str) -> str:
        if not _REVISION.fullmatch(rev):
            raise BadInput(f"{rev[:80]!r} is not a revision. Give a commit's SHA, a branch or a tag.")
        sha = self._commit(rev)
        if sha is None and self._mirror and _FULL_SHA.fullmatch(rev.lower()):
            self._mirror.fetch_commit(rev.lower())
            sha = self._commit(rev)
        if sha is None:
            hint = " Has it been pushed?" if self._mirror else ""
            raise NotFound(f"The repository has no commit {rev!r}.{hint}")
        return sha

    @property
    def trusted_name(self) -> str | None:
        """The trusted branch's name, without `origin/`."""
        if self._mirror:
            return self._mirror.branch
        found = self._trusted()
        return found[0] if found else None

    def trusted_tip(self) -> str | None:
        if found := self._trusted():
            return found[1]
        # In both cases there is a trusted branch, and going on without it would lift the gate.
        if self._mirror:
            raise BadInput(
                f"The repository has no branch {self._mirror.branch!r}. Check `branch` in the settings."
            )
        if self._is_shallow():
            raise ShallowClone("the trusted branch")
        return None

    def is_trusted(self, sha: str, tip: str | None) -> bool:
        return tip is not None and self.merge_base(sha, tip) == sha

    def merge_base(self, sha: str, tip: str) -> str | None:
        """None for an unrelated history."""
        base = sha if sha == tip else self.git.answer("merge-base", checked_sha(sha), checked_sha(tip))
        if base is None and self._is_shallow():
            raise ShallowClone("the point where this commit left the trusted branch")
        return base

    def first_parent(self, sha: str) -> str | None:
        if parent := self._commit(f"{checked_sha(sha)}^"):
            return parent
        # At the edge of a shallow clone, only the raw commit still tells that it has a parent.
        if "\nparent " in self.git.text("cat-file", "commit", sha).partition("\n\n")[0]:
            raise ShallowClone("this commit's parent")
        return None

    def ancestors(self, sha: str, most: int) -> list[str]:
        """Along first parents, newest first."""
        return self.git.text("rev-list", "--first-parent", "--skip=1", f"-{most}", checked_sha(sha)).split()

    def last_change(self, sha: str, path: str) -> str | None:
        """The newest commit up to `sha`, along first parents, that added, changed or removed the file."""
        return self.git.text("rev-list", "--first-parent", "-1", checked_sha(sha), "--", path) or None

    def latest_release(self, sha: str, tip: str, pattern: str) -> str | None:
        """The newest commit of the trusted branch with such a tag that does not contain `sha`."""
        tags = self.git.text(
            "for-each-ref",
            "--format=%(objectname)",
            f"--merged={checked_sha(tip)}",
            f"--no-contains={checked_sha(sha)}",
            f"refs/tags/{pattern}",
        )
        if tags:
            return self.git.text("rev-list", "--date-order", "--max-count=1", "--stdin", stdin=f"{tags}\n")
        if self._is_shallow():
            raise ShallowClone(f"a release tag like {pattern!r}")
        return None

    def tree(self, sha: str) -> GitTree:
        return self._trees(checked_sha(sha))

    def head(self) -> str | None:
        """None before the first commit."""
        return self._commit("HEAD")

    def describe(self, sha: str) -> tuple[str, float]:
        """A commit's subject and time."""
        line = self.git.text("log", "-1", "--no-show-signature", "--format=%ct %s", checked_sha(sha))
        when, _, subject = line.partition(" ")
        return subject, float(when or 0)

    def current_branch(self) -> str | None:
        """None for a detached checkout and for a mirror."""
        ref = None if self._mirror else self.git.answer("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def _commit(self, rev: str) -> str | None:
        try:
            sha = self.git.answer("rev-parse", "--verify", "--quiet", f"{rev}^{{commit}}")
        except GitFailed:
            if "@{" not in rev:  # git dies of a missing upstream or reflog entry.
                raise
            return None
        return sha if sha and _FULL_SHA.fullmatch(sha) else None

    def _trusted(self) -> tuple[str, str] | None:
        # Whole ref names, so that a tag called "main" cannot pose as the branch.
        wanted = (f"refs/heads/{self._mirror.branch}",) if self._mirror else _TRUSTED_LOCALLY
        listing = self.git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *wanted)
        refs = {ref: rest for ref, *rest in map(str.split, listing.splitlines())}
        for ref in wanted:
            if ref in refs:
                sha, *target = refs[ref]
                return re.sub("^refs/(heads|remotes/origin)/", "", target[0] if target else ref), sha
        if not self._mirror and not self.git.text("remote"):
            # Whatever its name, the only branch that there is must be the trusted one.
            listing = self.git.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
            if found := re.fullmatch(r"refs/heads/(\S+) (\w+)", listing):
                return found[1], found[2]
        return None

    def _is_shallow(self) -> bool:
        return self.git.text("rev-parse", "--is-shallow-repository") == "true"


def checked_sha(sha: str) -> str:
    if not _FULL_SHA.fullmatch(sha):
        raise BadInput(f"{sha[:80]!r} is not a full commit SHA.")
    return sha
