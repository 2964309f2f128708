"""An admin's decisions about a job: which ones it allows, their commands, and what their forms do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from runner.api import handlers
from runner.api.handlers import Call
from runner.api.routes import route_of
from runner.pages.address import url
from runner.reports.model import Report

Decide = Callable[[Call, Mapping[str, str]], str]  # gives the address to go on to


@dataclass(frozen=True, slots=True)
class Offer:
    name: str  # the last part of its form's address
    command: str


def offers(report: Report) -> list[Offer]:
    job, commands, found = report.job, report.commands, []
    if job.state in ("queued", "running"):
        found.append(Offer("cancel", commands.cancel()))
    if report.red:
        found.append(Offer("override", commands.override()))
    if job.kind == "evaluate" and job.result and job.sha and not job.working_tree:
        found.append(Offer("reference", commands.set_reference()))
    return found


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
