"""What each call does. Its role, and the `repo` that it names, have been checked by then.

Imports are inside the functions, so that a command loads only what it uses.
"""

import os

from runner.api.access import Call
from runner.api.models import (
    AuditQuery,
    CaseQuery,
    DiffQuery,
    ExportQuery,
    FlipRateQuery,
    JobsQuery,
    Nothing,
    RepoQuery,
    SuiteQuery,
    Wait,
)
from runner.ci.views import FlipRate
from runner.errors import Forbidden, NotFound
from runner.views.jobs import CaseDetail, Diff, Job, JobList
from runner.views.requests import (
    CalibrationRequest,
    EpochRequest,
    JobRequest,
    ReasonRequest,
    ReferenceRequest,
    SuiteAt,
    WhatIfRequest,
)
from runner.views.suites import (
    AuditLog,
    Decision,
    Estimate,
    ExportPage,
    QuarantineReport,
    Reference,
    SuiteList,
    SuiteOverview,
    WhatIf,
)
from runner.views.tokens import NewToken, Token, TokenList, TokenRequest


def post_job(call: Call, request: JobRequest) -> Job:
    from runner.jobs.post import post_job

    return _posted(
        call, *post_job(call.service, _with_visible_outputs(call, request), admin=call.caller.role == "admin")
    )


def post_calibration(call: Call, request: CalibrationRequest) -> Job:
    from runner.jobs.calibrate import post_calibration

    return _posted(call, *post_calibration(call.service, request, admin=call.caller.role == "admin"))


def check(call: Call, request: JobRequest) -> Estimate:
    from runner.queries.check import check_suite

    return check_suite(call.service, _with_visible_outputs(call, request), admin=call.caller.role == "admin")


def _posted(call: Call, job: Job, created: bool) -> Job:
    call.status = 202 if created else 200
    return job


def _with_visible_outputs(call: Call, request: JobRequest) -> JobRequest:
    if request.outputs_of is None:
        return request
    return request.model_copy(update={"outputs_of": call.job(request.outputs_of).id})


def get_job(call: Call, _: Wait) -> Job:
    return call.job(call.id)


def cancel(call: Call, _: Nothing) -> Job:
    from runner.jobs.post import cancel_job

    return cancel_job(call.service, call.job(call.id).id)


def list_jobs(call: Call, query: JobsQuery) -> JobList:
    from runner.queries.jobs import list_jobs

    repo = query.repo or call.caller.repo
    before = query.before and call.job(query.before).id
    return list_jobs(
        call.service, repo=repo, suite=query.suite, pr=query.pr, before=before, limit=query.limit
    )


def diff(call: Call, query: DiffQuery) -> Diff:
    from runner.queries.diff import job_diff

    job = call.job(call.id)
    against = query.against and call.job(query.against).id
    return job_diff(call.service, job.id, against=against, **query.model_dump(exclude={"against"}))


def case(call: Call, query: CaseQuery) -> CaseDetail:
    from runner.queries.case import case_detail

    return case_detail(call.service, call.job(call.id).id, query.case)


def list_suites(call: Call, query: RepoQuery) -> SuiteList:
    from runner.queries.suite import list_suites

    return list_suites(call.service, query.repo or call.caller.repo)


def suite(call: Call, query: SuiteQuery) -> SuiteOverview:
    from runner.queries.suite import suite_overview

    return suite_overview(call.service, query.repo, query.suite)


def quarantine(call: Call, query: SuiteAt) -> QuarantineReport:
    from runner.queries.quarantine import quarantine_report

    return quarantine_report(call.service, query)


def what_if(call: Call, query: WhatIfRequest) -> WhatIf:
    from runner.queries.what_if import what_if

    return what_if(call.service if query.repo else None, query)


def flip_rate(call: Call, query: FlipRateQuery) -> FlipRate:
    from runner.ci.flip_rate import flip_rate

    settings = call.service.settings
    repo = settings.repos.get(query.repo)
    if repo is None or repo.github is None:
        raise NotFound(f"the settings have no `repos.{query.repo}.github`, which names its OWNER/REPO")
    api_url, token = settings.github.api_url, os.environ.get(settings.github.token_env)
    return flip_rate(repo.github, api_url=api_url, token=token, **query.model_dump(exclude={"repo"}))


def export(call: Call, query: ExportQuery) -> ExportPage:
    from runner.ledger.export import export_page

    return export_page(call.service.db, query.repo, query.suite, query.after)


def override(call: Call, request: ReasonRequest) -> Job:
    from runner.decisions import override

    return override(call.service, call.job(call.id).id, call.caller.name, request.reason)


def set_reference(call: Call, request: ReferenceRequest) -> Reference:
    from runner.decisions import set_reference

    return set_reference(call.service, request, call.caller.name)


def get_reference(call: Call, query: SuiteQuery) -> Reference:
    from runner.queries.reference import get_reference

    reference = get_reference(call.service, query.repo, query.suite)
    if reference is None:
        raise NotFound(f"{query.suite} has no reference; `fairdraw reference set` freezes one")
    return reference


def start_epoch(call: Call, request: EpochRequest) -> Decision:
    from runner.decisions import start_epoch

    return start_epoch(call.service, request, call.caller.name)


def audit(call: Call, query: AuditQuery) -> AuditLog:
    from runner.decisions import audit_log

    return audit_log(call.service, query.repo or call.caller.repo, query.before, query.limit)


def create_token(call: Call, request: TokenRequest) -> NewToken:
    from runner.ledger.tokens import create_token

    if not call.caller.sees(request.repo):
        raise Forbidden(f"this token makes tokens for {call.caller.repo!r} only; name it as `repo`")
    if request.repo is not None and request.repo not in call.service.settings.repos:
        raise NotFound(f"no repository {request.repo!r} in the service settings")
    return create_token(call.service.db, request, call.caller)


def list_tokens(call: Call, _: Nothing) -> TokenList:
    from runner.ledger.tokens import list_tokens

    return TokenList(tokens=list_tokens(call.service.db, call.caller))


def revoke_token(call: Call, _: Nothing) -> Token:
    from runner.ledger.tokens import revoke_token

    return revoke_token(call.service.db, call.id, call.caller)
