"""What each page shows, and to whom. These functions block, so they run in a thread."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from runner.api import handlers
from runner.api.handlers import Call
from runner.api.models import (
    Against,
    CaseQuery,
    DiffQuery,
    JobsQuery,
    Position,
    RepoQuery,
    SuiteQuery,
    Text,
    Wait,
)
from runner.api.routes import VIEWER, route_of
from runner.errors import BadInput, Conflict, NotFound
from runner.ledger import blobs
from runner.pages import forms, history
from runner.pages.address import PageAddress, Slice, url
from runner.pages.differences import marked
from runner.pages.render import File, Page
from runner.reports import metrics, sections, steps
from runner.reports.model import build_report, diff_filter
from runner.reports.wording import is_expected, shown_output
from runner.views.jobs import CaseDiff, CaseSide, Diff, DrawView, Job
from runner.views.results import EvaluationResult
from scorers import files

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=BaseModel)
Build = Callable[[Call, PageAddress], Page | File | str]  # or the address to go on to

CASES_SHOWN = 25
JOBS_SHOWN = 25
RELATED_SHOWN = 10  # in a list that is not the page's subject


class _CasePageQuery(CaseQuery):
    """`before` and `after` number the outputs to compare, from 1."""

    before: Position = 0
    after: Position = 0


class _FileQuery(CaseQuery):
    file: Text


def _ask(call: Call, handler: Callable[[Call, M], R], query: M) -> R:
    """Through the API's route, so that a page shows a token just what the API would."""
    return cast(R, route_of(handler).answer(call, query))


def home(call: Call, here: PageAddress) -> Page:
    query = here.parsed(JobsQuery, limit=JOBS_SHOWN)
    values: dict[str, Any] = {"jobs": _ask(call, handlers.list_jobs, query), "suites": [], "spend": []}
    if call.caller.role in VIEWER:
        values["suites"] = _ask(call, handlers.list_suites, RepoQuery()).suites
        values["spend"] = _ask(call, handlers.spend_today, RepoQuery(repo=query.repo)).repos
    return Page("home.html", {**values, "query": query})


def choose(call: Call, here: PageAddress) -> str:
    """Where the boxes of a list of jobs lead. Each box is named by its job."""
    if len(here.query) != 2:
        raise BadInput(f"tick two jobs to compare them, not {len(here.query)}")
    jobs = [_ask(replace(call, id=id), handlers.get_job, Wait()) for id in here.query]
    older, newer = sorted(jobs, key=lambda job: job.created_at)
    return url(f"/jobs/{newer.id}", against=older.id)


def job(call: Call, here: PageAddress) -> Page:
    job, against = _ask(call, handlers.get_job, Wait()), here.parsed(Against)
    values = _about(call, job)
    if against.against:
        values["other"] = _ask(replace(call, id=against.against), handlers.get_job, Wait())
    else:
        values["report"] = report = build_report(job, None, here.service and f"{here.service}/jobs/{job.id}")
        values["metrics_first"] = isinstance(job.result, EvaluationResult) and metrics.come_first(job.result)
        values["offers"] = forms.offers(report)
        of_pr = JobsQuery(repo=job.repo, pr=job.pr, limit=RELATED_SHOWN)
        values["of_pr"] = _ask(call, handlers.list_jobs, of_pr) if job.pr else None
    edits = _ask(call, handlers.edits, against)
    values |= {"edits": edits, "marked": marked, "diff": None, "groups": None, "refusal": None}
    usual = "changed" if against.against else diff_filter(job)
    query = here.parsed(DiffQuery, show=here.query.get("show") or usual or "all", limit=CASES_SHOWN)
    if usual or (job.result and job.kind == "noise_floor"):
        try:
            diff = _ask(call, handlers.diff, query)
        except Conflict as error:
            values["refusal"] = str(error)
        else:
            values |= {"diff": diff, "cases": _slice(diff, "offset", CASES_SHOWN)}
            if diff.changes.degraded + diff.changes.newly_erroring > 1:
                values["groups"] = _ask(call, handlers.groups, against)
    return Page("against.html" if against.against else "job.html", {**values, "query": query})


def case(call: Call, here: PageAddress) -> Page:
    job = _ask(call, handlers.get_job, Wait())
    query = here.parsed(_CasePageQuery, show=here.query.get("show") or "all")
    detail = _ask(call, handlers.case, query)
    sides = [
        _side("before", detail.before, detail.draws_before, query.before),
        _side("after", detail.after, detail.draws_after, query.after),
    ]
    requests = [_outline(each) for each in (detail.request_before, detail.request_after) if each is not None]
    drawn = [side for side in sides if side]
    fields = {name: value for name, value in (detail.fields or {}).items() if name != "id"}
    values = {
        "case": detail,
        "query": query,
        "fields": fields,
        "expected": list(filter(is_expected, fields)),
        "sides": drawn,
        "outputs": marked([shown_output(side.draw) for side in drawn]),
        "requests": marked(list(dict.fromkeys(requests))),
        "steps": steps,
        "files": files,
        "marked": marked,
        "outline": _outline,
        "page_size": CASES_SHOWN,
    }
    return Page("case.html", {**_about(call, job), **values})


def case_file(call: Call, here: PageAddress) -> File:
    """Only a file of the case, so that it is shown to those who may see the job."""
    query = here.parsed(_FileQuery)
    detail = _ask(call, handlers.case, query)
    if query.file not in files.named_in([detail.fields, detail.request_before, detail.request_after]):
        raise NotFound("the case has no such file")
    with call.service.db.read() as tx:
        return File(blobs.get(tx, files.digest_of(query.file)), files.media_type(query.file))


def suite(call: Call, here: PageAddress) -> Page:
    query = here.parsed(SuiteQuery)
    overview = _ask(call, handlers.suite, query)
    of_suite = here.parsed(JobsQuery, suite=query.suite, limit=RELATED_SHOWN)
    values: dict[str, Any] = {
        "suite": overview,
        "jobs": _ask(call, handlers.list_jobs, of_suite),
        "series": history.series_chart(overview.series, here.query.get("at")),
        "spend": history.spend_chart(overview.spend),
        "today": _ask(call, handlers.spend_today, RepoQuery(repo=query.repo)).repos,
        "sections": sections,
        "failing": None,
    }
    if overview.latest_job:
        failing = DiffQuery(show="always_failing", offset=here.offset("failing"), limit=RELATED_SHOWN)
        diff = _ask(replace(call, id=overview.latest_job), handlers.diff, failing)
        values["failing"] = _slice(diff, "failing", RELATED_SHOWN)
    return Page("suite.html", values)


def _about(call: Call, job: Job) -> dict[str, Any]:
    suite_url = url("/suite", repo=job.repo, suite=job.suite) if call.caller.role in VIEWER else None
    return {"job": job, "suite_url": suite_url, "admin": call.admin}


def _slice(diff: Diff, key: str, size: int) -> Slice[CaseDiff]:
    return Slice(diff.cases, key, diff.offset, size, diff.total)


@dataclass(frozen=True, slots=True)
class _Column:
    key: str
    draws: Sequence[DrawView]
    number: int  # of the draw that is shown in full

    @property
    def draw(self) -> DrawView:
        return self.draws[self.number - 1]

    @property
    def errors(self) -> Counter[str]:
        return Counter(draw.error for draw in self.draws if draw.error is not None)


def _side(key: str, side: CaseSide | None, draws: Sequence[DrawView], asked: int) -> _Column | None:
    """With no draw asked for, shows the one whose score is nearest to the mean."""
    if side is None or not draws:
        return None
    return _Column(key, draws, asked if 1 <= asked <= len(draws) else steps.typical(draws, side.mean) + 1)


def _outline(value: Any) -> str:
    """Not JSON, which would put a whole prompt on one line. Most regressions start in a prompt."""
    return value if isinstance(value, str) else _indented(value, "").lstrip()


def _indented(value: Any, indent: str) -> str:
    if isinstance(value, dict) and value:
        return "".join(f"\n{indent}{key}:{_indented(item, indent + '  ')}" for key, item in value.items())
    if isinstance(value, list) and value:
        return "".join(f"\n{indent}- {_indented(item, indent + '  ').lstrip()}" for item in value)
    return " " + (value if isinstance(value, str) else json.dumps(value)).replace("\n", f"\n{indent}")


PAGES: dict[str, Build] = {
    "/": home,
    "/chosen": choose,
    "/jobs/{id}": job,
    "/jobs/{id}/case": case,
    "/jobs/{id}/file": case_file,
    "/suite": suite,
}
