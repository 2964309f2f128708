"""What each call does. Its role, and the `repo` that it names, have been checked by then."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runner.api.models import (
    Against,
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
from runner.jobs import decisions, post
from runner.ledger import tokens
from runner.ledger.export import export_page
from runner.plan.globs import find_suites
from runner.queries import jobs
from runner.queries import suite as suites
from runner.queries.cases import case_detail, case_groups, job_diff
from runner.queries.check import check_suite
from runner.queries.edits import job_edits
from runner.queries.noise import quarantine_report
from runner.queries.noise import what_if as work_out
from runner.service import Service
from runner.views.jobs import CaseDetail, CaseGroups, Diff, Edits, Job, JobList
from runner.views.requests import (
    CalibrationRequest,
    CancelRequest,
    EpochRequest,
    JobRequest,
    ReasonRequest,
    ReferenceRequest,
    SuiteAt,
    SuitesAt,
    TrialRequest,
    WhatIfRequest,
)
from runner.views.suites import (
    AuditLog,
    Decision,
    Estimate,
    ExportPage,
    QuarantineReport,
    Reference,
    SpendToday,
    SuiteFiles,
    SuiteList,
    SuiteOverview,
    WhatIf,
)
from runner.views.tokens import NewToken, Principal, Token, TokenList, TokenRequest


@dataclass(slots=True)
class Call:
    """One call, and what its caller may see. Another repository looks like one that does not exist."""

    open_service: Callable[[], Service]  # a local command that needs no ledger creates none
    caller: Principal
    id: str = ""  # from the path
    status: int = 200

    @property
    def service(self) -> Service:
        return self.open_service()

    @property
    def admin(self) -> bool:
        return self.caller.role == "admin"

    def check_repo(self, repo: str | None) -> None:
        if repo is not None and not self.caller.sees(repo):
            raise NotFound(f"no repository {repo!r}: this token is for {self.caller.repo!r}")

    def job(self, id: str) -> Job:
        return jobs.get_job(self.service, id, self.caller.repo)


def post_job(call: Call, request: JobRequest) -> Job:
    return _posted(call, post.post_job(call.service, _with_visible_outputs(call, request), admin=call.admin))


def post_calibration(call: Call, request: CalibrationRequest) -> Job:
    return _posted(call, post.post_calibration(call.service, request, admin=call.admin))


def post_trial(call: Call, request: TrialRequest) -> Job:
    return _posted(call, post.post_trial(call.service, request, admin=call.admin))


def suite_files(call: Call, request: SuitesAt) -> SuiteFiles:
    return SuiteFiles(suites=find_suites(call.service, request))


def check(call: Call, request: JobRequest) -> Estimate:
    return check_suite(call.service, _with_visible_outputs(call, request), admin=call.admin)


def _posted(call: Call, posted: post.Posted) -> Job:
    call.status = 202 if posted.created else 200
    return call.job(posted.job)


def _with_visible_outputs(call: Call, request: JobRequest) -> JobRequest:
    if request.outputs_of is None:
        return request
    return request.model_copy(update={"outputs_of": call.job(request.outputs_of).id})


def get_job(call: Call, _: Wait) -> Job:
    return call.job(call.id)


def cancel(call: Call, request: CancelRequest) -> Job:
    job = call.job(call.id).id
    decisions.cancel(call.service, job, call.caller.name, request.reason or "")
    return call.job(job)


def list_jobs(call: Call, query: JobsQuery) -> JobList:
    repo, before = query.repo or call.caller.repo, query.before and call.job(query.before).id
    filters = query.model_dump(exclude={"repo", "before"})
    return jobs.list_jobs(call.service, repo=repo, before=before, **filters)


def diff(call: Call, query: DiffQuery) -> Diff:
    return job_diff(call.service, **query.model_dump() | _jobs(call, query))


def case(call: Call, query: CaseQuery) -> CaseDetail:
    return case_detail(
        call.service, **query.model_dump(include=set(CaseQuery.model_fields)) | _jobs(call, query)
    )


def groups(call: Call, query: Against) -> CaseGroups:
    return case_groups(call.service, **_jobs(call, query))


def edits(call: Call, query: Against) -> Edits:
    return job_edits(call.service, **_jobs(call, query))


def _jobs(call: Call, query: Against) -> dict[str, Any]:
    """The full ids of the jobs to compare, both of which the caller may see."""
    return {"job": call.job(call.id).id, "against": query.against and call.job(query.against).id}


def spend_today(call: Call, query: RepoQuery) -> SpendToday:
    return suites.spend_today(call.service, query.repo or call.caller.repo)


def list_suites(call: Call, query: RepoQuery) -> SuiteList:
    return suites.list_suites(call.service, query.repo or call.caller.repo)


def suite(call: Call, query: SuiteQuery) -> SuiteOverview:
    return suites.suite_overview(call.service, query.repo, query.suite)


def quarantine(call: Call, query: SuiteAt) -> QuarantineReport:
    return quarantine_report(call.service, query)


def what_if(call: Call, query: WhatIfRequest) -> WhatIf:
    return work_out(call.service, query)


def flip_rate(call: Call, query: FlipRateQuery) -> FlipRate:
    from runner.ci.flip_rate import flip_rate  # 130 ms, which no other local command needs

    settings = call.service.settings
    repo = settings.repos.get(query.repo)
    if repo is None or repo.github is None:
        raise NotFound(f"the settings have no `repos.{query.repo}.github`, which names its OWNER/REPO")
    api_url, token = settings.github.api_url, os.environ.get(settings.github.token_env)
    return flip_rate(repo.github, api_url=api_url, token=token, **query.model_dump(exclude={"repo"}))


def export(call: Call, query: ExportQuery) -> ExportPage:
    return export_page(call.service.db, query.repo, query.suite, query.after)


def override(call: Call, request: ReasonRequest) -> Job:
    decisions.override(call.service, call.job(call.id).id, call.caller.name, request.reason)
    return call.job(call.id)


def set_reference(call: Call, request: ReferenceRequest) -> Reference:
    suite = decisions.set_reference(call.service, request, call.caller.name)
    return get_reference(call, SuiteQuery(repo=request.repo, suite=suite))


def get_reference(call: Call, query: SuiteQuery) -> Reference:
    if (found := suites.get_reference(call.service, query.repo, query.suite)) is None:
        raise NotFound(f"{query.suite} has no reference; `fairdraw reference set` freezes one")
    return found


def start_epoch(call: Call, request: EpochRequest) -> Decision:
    return suites.decision_view(decisions.start_epoch(call.service, request, call.caller.name))


def audit(call: Call, query: AuditQuery) -> AuditLog:
    return suites.audit_log(call.service, query.repo or call.caller.repo, query.before, query.limit)


def create_token(call: Call, request: TokenRequest) -> NewToken:
    if not call.caller.sees(request.repo):
        raise Forbidden(f"this token makes tokens for {call.caller.repo!r} only; name it as `repo`")
    if request.repo is not None and request.repo not in call.service.settings.repos:
        raise NotFound(f"no repository {request.repo!r} in the service settings")
    return tokens.create_token(call.service.db, request, call.caller)


def list_tokens(call: Call, _: Nothing) -> TokenList:
    return TokenList(tokens=tokens.list_tokens(call.service.db, call.caller))


def revoke_token(call: Call, _: Nothing) -> Token:
    return tokens.revoke_token(call.service.db, call.id, call.caller)
