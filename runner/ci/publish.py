"""Put a report where the CI system shows it."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from runner.ci.context import CiContext
from runner.ci.rest import RestClient
from runner.errors import FairdrawError, Forbidden, NotFound
from runner.http import persist

MAX_CHARACTERS = 65_000  # of a comment; GitHub refuses 65,536
PATIENCE_SECONDS = 15
MAX_SUMMARY_BYTES = 1 << 20  # GitHub drops a step's whole summary above this
_TOKENS = {"github": "GITHUB_TOKEN", "gitlab": "GITLAB_TOKEN"}

Render = Callable[[int], str]


def publish(context: CiContext, render: Render, key: str, environ: Mapping[str, str]) -> list[str]:
    """Write the step summary and the comment for the suites that `key` names, and return warnings.

    `render(limit)` gives Markdown of at most `limit` characters. Nothing is raised: a report that
    cannot be shown must not change the exit code.
    """
    steps: dict[str, Callable[[], None]] = {
        "step summary": lambda: _summarise(render, environ),
        "pull-request comment": lambda: _comment(context, render, key, environ),
    }
    warnings = []
    for name, step in steps.items():
        try:
            step()
        except Forbidden as error:
            warnings.append(f"no {name}: {error} (a fork's token is read-only)")
        except (FairdrawError, OSError) as error:
            warnings.append(f"no {name}: {error}")
        except Exception as error:
            warnings.append(f"no {name}: unexpected {type(error).__name__}")
    return warnings


def _summarise(render: Render, environ: Mapping[str, str]) -> None:
    if not (path := environ.get("GITHUB_STEP_SUMMARY")):
        return
    with Path(path).open("ab") as summary:
        room = (MAX_SUMMARY_BYTES - summary.tell()) // 4 - 1  # a character takes up to four bytes
        if room <= 0:
            raise FairdrawError("this step's summary is full")
        summary.write(f"{render(room)}\n\n".encode(errors="replace"))


@dataclass(frozen=True, slots=True)
class _Thread:
    """Where GitHub and GitLab differ."""

    pull: str
    comments: str
    edit_method: str
    edit_under: str
    author: str


def _comment(context: CiContext, render: Render, key: str, environ: Mapping[str, str]) -> None:
    """One for each key, updated in place."""
    if context.number is None:
        return
    variable = _TOKENS[context.system]
    if not (token := environ.get(variable)):
        raise FairdrawError(f"{variable} is not set")
    name = "GitHub" if context.system == "github" else "GitLab"
    api, thread = RestClient(name, context.api_url, token, patience=0), _thread(context)
    marker = f"<!-- fairdraw {hashlib.sha256(key.encode()).hexdigest()[:16]} -->"
    body = f"{marker}\n{render(MAX_CHARACTERS - len(marker) - 1)}"
    if context.system == "gitlab":
        body = body.replace("\n/", "\n\u200b/")  # GitLab would obey a line such as /merge

    def write() -> None:
        if _is_outdated(api, thread, context):
            return
        if (found := _find(api, thread, marker)) is None:
            api.call("POST", thread.comments, {"body": body})
        else:
            api.call(thread.edit_method, f"{thread.edit_under}/{found}", {"body": body})

    # The search is repeated with the write, so a POST whose reply was lost is not doubled.
    persist(write, PATIENCE_SECONDS)


def _thread(context: CiContext) -> _Thread:
    if context.system == "gitlab":
        pull = f"/projects/{quote(context.project, safe='')}/merge_requests/{context.number}"
        return _Thread(pull, f"{pull}/notes", "PUT", f"{pull}/notes", "author")
    repo = f"/repos/{quote(context.project)}"
    pull, comments = f"{repo}/pulls/{context.number}", f"{repo}/issues/{context.number}/comments"
    return _Thread(pull, comments, "PATCH", f"{repo}/issues/comments", "user")


def _is_outdated(api: RestClient, thread: _Thread, context: CiContext) -> bool:
    """A slow or re-run job of an earlier push must not cover the latest verdict."""
    try:
        pull = api.get(thread.pull)
    except (Forbidden, NotFound):
        return False  # a token may be allowed to comment and yet not to read pull requests
    tip = pull["head"]["sha"] if context.system == "github" else pull["sha"]
    return context.sha not in (None, tip)


def _find(api: RestClient, thread: _Thread, marker: str) -> int | None:
    """Anyone can type the marker, so the author is checked too."""
    marked = [c for c in api.pages(thread.comments) if (c.get("body") or "").startswith(marker)]
    if not marked:
        return None
    is_ours = _own_test(api)
    return next((int(c["id"]) for c in marked if is_ours(c[thread.author] or {})), None)


def _own_test(api: RestClient) -> Callable[[dict[str, Any]], bool]:
    try:
        me = api.get("/user")["id"]
    except (Forbidden, NotFound):
        # The token of a workflow or an app has no user, and writes as a bot.
        return lambda author: author.get("type") == "Bot"
    return lambda author: author.get("id") == me
