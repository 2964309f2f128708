"""An admin's decisions about a job: which ones it allows, their commands, and what their forms do."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from runner.api import handlers
from runner.api.handlers import Call
from runner.api.routes import route_of
from runner.pages.address import url
from runner.reports.model import Report
from runner.views.base import DEFAULT_SUITE

Decide = Callable[[Call, Mapping[str, str]], str]  # gives the address to go on to


@dataclass(frozen=True, slots=True)
class Offer:
    name: str  # the last part of its form's address
    command: str


def offers(call: Call, report: Report) -> list[Offer]:
    job, reason = report.job, ["--reason", "WHY"]
    commands = {}
    if job.state in ("queued", "running"):
        commands["cancel"] = ["cancel", job.id]
    if report.red:
        commands["override"] = ["override", job.id, *reason]
    if job.kind == "evaluate" and job.result and job.sha and not job.working_tree:
        repo = [] if job.repo == call.service.local_name else ["--repo", job.repo]
        suite = [] if job.suite == DEFAULT_SUITE else ["--suite", job.suite]
        commands["reference"] = ["reference", "set", job.sha, *repo, *suite, *reason]
    service = ["--url", public] if (public := call.service.settings.public_url) else []
    return [Offer(name, shlex.join(["fairdraw", *words, *service])) for name, words in commands.items()]


def _post(call: Call, handler: Callable[[Call, Any], BaseModel], **fields: str | None) -> None:
    """Through the API's route, which checks the role and the fields, and puts the decision on record."""
    route = route_of(handler)
    route.answer(call, route.parse(fields))


def _override(call: Call, form: Mapping[str, str]) -> str:
    _post(call, handlers.override, reason=form.get("reason", ""))
    return f"/jobs/{call.id}"


def _cancel(call: Call, form: Mapping[str, str]) -> str:
    _post(call, handlers.cancel, reason=form.get("reason", "").strip() or None)
    return f"/jobs/{call.id}"


def _set_reference(call: Call, form: Mapping[str, str]) -> str:
    job = call.job(call.id)
    sha = None if job.working_tree else job.sha
    _post(
        call, handlers.set_reference, repo=job.repo, sha=sha, suite=job.suite, reason=form.get("reason", "")
    )
    return url("/suite", repo=job.repo, suite=job.suite)


FORMS: dict[str, Decide] = {
    "/jobs/{id}/override": _override,
    "/jobs/{id}/cancel": _cancel,
    "/jobs/{id}/reference": _set_reference,
}
