"""The route table. The HTTP server, the OpenAPI document and the CLI's local mode are all made from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_type_hints

from pydantic import BaseModel, ValidationError

from runner.api import handlers as h
from runner.api.handlers import Call
from runner.api.models import InPath
from runner.errors import BadInput, Forbidden
from runner.views.tokens import Principal, TokenRole

M = TypeVar("M", bound=BaseModel)

# Each kind of work has threads of its own, so that a slow git remote cannot hold up a status read.
Work = Literal["status", "poll", "ledger", "remote", "history"]

ANYONE: tuple[TokenRole, ...] = ("ci", "viewer", "admin")
CI: tuple[TokenRole, ...] = ("ci", "admin")
VIEWER: tuple[TokenRole, ...] = ("viewer", "admin")
ADMIN: tuple[TokenRole, ...] = ("admin",)

_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Route:
    """A handler takes the call and one model: the query string of a GET, or the body of a POST."""

    method: Literal["GET", "POST"]
    path: str
    roles: tuple[TokenRole, ...]
    handler: Callable[[Call, Any], BaseModel]
    summary: str
    work: Work = "ledger"
    max_body: int = 64 * 1024

    @cached_property
    def models(self) -> tuple[type[BaseModel], type[BaseModel]]:
        _, request, reply = get_type_hints(self.handler).values()
        return request, reply

    def parse(self, given: Mapping[str, Any] | bytes) -> BaseModel:
        return _validated(self.models[0], given)

    def answer(self, call: Call, request: BaseModel) -> BaseModel:
        check_role(call.caller, self.roles)
        _validated(InPath, {"id": call.id or None})
        call.check_repo(getattr(request, "repo", None))
        return self.handler(call, request)


def check_role(caller: Principal, roles: tuple[TokenRole, ...]) -> None:
    if caller.role not in roles:
        raise Forbidden(f"this needs the role {' or '.join(roles)}, and the token's is {caller.role}")


def _validated(model: type[M], given: Mapping[str, Any] | bytes) -> M:
    try:
        if isinstance(given, bytes):
            return model.model_validate_json(given or b"{}")
        return model.model_validate(given, strict=False)  # a query string holds only text
    except ValidationError as error:
        problems = error.errors()[:_PROBLEMS_SHOWN]
        named = (f"{'.'.join(map(str, p['loc']))[:100] or 'body'}: {p['msg']}" for p in problems)
        raise BadInput("; ".join(named)) from None


ROUTES = (
    Route("POST", "/v1/jobs", CI, h.post_job, "Start a job, or get the equal one that exists", "remote"),
    Route("GET", "/v1/jobs", ANYONE, h.list_jobs, "List jobs, newest first"),
    Route("GET", "/v1/jobs/{id}", ANYONE, h.get_job, "Get a job, at once or when it ends", "status"),
    Route("POST", "/v1/jobs/{id}/cancel", CI, h.cancel, "Stop a job and keep its outputs"),
    Route("GET", "/v1/jobs/{id}/diff", ANYONE, h.diff, "Get a page of the per-case diff"),
    Route("GET", "/v1/jobs/{id}/case", ANYONE, h.case, "Get one case, with all its outputs"),
    Route("GET", "/v1/jobs/{id}/groups", ANYONE, h.groups, "Group the cases that got worse"),
    Route("GET", "/v1/jobs/{id}/edits", ANYONE, h.edits, "Get what the commit changed"),
    Route("POST", "/v1/jobs/{id}/override", ADMIN, h.override, "Let a commit through despite its verdict"),
    Route("POST", "/v1/trials", CI, h.post_trial, "Start a job that never gates", "remote", max_body=1 << 20),
    Route("POST", "/v1/suite-files", ANYONE, h.suite_files, "Find the suites that globs name", "remote"),
    Route("POST", "/v1/check", ANYONE, h.check, "Validate a job and estimate its cost", "remote"),
    Route(
        "POST",
        "/v1/calibrations",
        CI,
        h.post_calibration,
        "Start a job that compares a judge with people's labels",
        "remote",
        max_body=32 * 1024 * 1024,
    ),
    Route("GET", "/v1/suites", VIEWER, h.list_suites, "List the suites that have jobs"),
    Route("GET", "/v1/suite", VIEWER, h.suite, "Get a suite's series, noise floor and spend"),
    Route("GET", "/v1/spend", VIEWER, h.spend_today, "Get today's spend and the daily budgets"),
    Route("GET", "/v1/quarantine", VIEWER, h.quarantine, "Get the quarantine list and proposals", "remote"),
    Route("GET", "/v1/what-if", VIEWER, h.what_if, "Work out a single-run gate's precision"),
    Route("GET", "/v1/flip-rate", VIEWER, h.flip_rate, "Find how often re-runs flipped in CI", "history"),
    Route("GET", "/v1/export", VIEWER, h.export, "Get a page of a suite's outputs and scores"),
    Route("GET", "/v1/reference", VIEWER, h.get_reference, "Get a suite's reference"),
    Route("POST", "/v1/reference", ADMIN, h.set_reference, "Freeze a commit as the reference", "remote"),
    Route(
        "POST", "/v1/epochs", ADMIN, h.start_epoch, "Set the stored outputs aside, so that all are made anew"
    ),
    Route("GET", "/v1/audit", VIEWER, h.audit, "List recorded decisions, newest first"),
    Route("POST", "/v1/tokens", ADMIN, h.create_token, "Make a token"),
    Route("GET", "/v1/tokens", ADMIN, h.list_tokens, "List tokens"),
    Route("POST", "/v1/tokens/{id}/revoke", ADMIN, h.revoke_token, "Revoke a token, by id or name"),
)


def route_of(handler: Callable[[Call, Any], BaseModel]) -> Route:
    return next(route for route in ROUTES if route.handler is handler)
