"""Query strings, and the replies that only a server gives."""

from typing import Annotated

from pydantic import Field, StringConstraints

from runner.views.base import DEFAULT_SUITE, Name, Request, Verdict, View
from runner.views.jobs import CaseFilter

Text = Annotated[str, StringConstraints(max_length=2000, pattern=r"^[^\x00]*$")]
Limit = Annotated[int, Field(ge=1, le=500)]
Position = Annotated[int, Field(ge=0, le=2**31 - 1)]


class Nothing(Request):
    pass


class InPath(Request):
    id: Name | None = None


class Wait(Request):
    wait: float = Field(0, ge=0, le=300, description="Seconds to hold the reply while the job is not over")


class RepoQuery(Request):
    repo: Name | None = None


class SuiteQuery(Request):
    repo: Name
    suite: Name = DEFAULT_SUITE


class JobsQuery(RepoQuery):
    suite: Name | None = None
    pr: Name | None = None
    verdict: Verdict | None = None
    before: Name | None = None
    limit: Limit = 50


class Against(Request):
    against: Name | None = Field(None, description="An earlier job, in place of the baseline")


class _Selection(Against):
    search: Text | None = Field(None, description="Words that must all be in a case's id, tags or fields")
    tag: Text | None = None


class DiffQuery(_Selection):
    show: CaseFilter = "changed"
    offset: Position = 0
    limit: Limit = 50


class CaseQuery(_Selection):
    case: Text
    show: CaseFilter | None = Field(None, description="With `search` and `tag`, the list for `neighbours`")


class ExportQuery(SuiteQuery):
    after: Text | None = None


class FlipRateQuery(Request):
    repo: Name
    workflow: Name = Field(description="The workflow's file name or id")
    job: Name | None = Field(None, description="The eval job, where the workflow has others")
    days: int = Field(60, ge=1)


class AuditQuery(RepoQuery):
    before: Position | None = None
    limit: Limit = 50


class Health(View):
    version: str


class Readiness(View):
    redis: bool | None = Field(description="Whether Redis answers; null in embedded mode")


class Problem(View):
    error: str
