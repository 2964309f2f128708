"""What each page shows, and to whom. These functions block, so they run in a thread."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ValidationError

from runner.api import handlers
from runner.api.handlers import Call
from runner.api.models import CaseQuery, DiffQuery, JobsQuery, Position, RepoQuery, SuiteQuery, Wait
from runner.api.routes import ROUTES, VIEWER
from runner.errors import BadInput
from runner.pages import history
from runner.pages.differences import marked
from runner.pages.render import Page, url
from runner.reports import sections
from runner.reports.model import build_report, diff_filter
from runner.reports.wording import shown_output
from runner.views.jobs import CaseSide, DrawView, Job

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=BaseModel)
Query = Mapping[str, str]

CASES_SHOWN = 25
JOBS_SHOWN = 25
JOBS_OF_SUITE = 10


class _CasePageQuery(CaseQuery):
    """`before` and `after` number the draws to compare, from 1."""

    before: Position = 0
    after: Position = 0


def _parsed(model: type[M], given: Query) -> M:
    """Unlike the API, pages ignore unknown and empty parameters: mail and forms add them."""
    try:
        return model.model_validate({name: given[name] for name in model.model_fields if given.get(name)})
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"the address has a bad {problem['loc'][0]}: {problem['msg']}") from None


def _ask(call: Call, handler: Callable[[Call, M], R], query: M) -> R:
    """Through the API's route, so that a page shows a token just what the API would."""
    return cast(R, next(route for route in ROUTES if route.handler is handler).answer(call, query))


def home(call: Call, given: Query) -> Page:
    query = _parsed(JobsQuery, {**given, "limit": str(JOBS_SHOWN)})
    jobs = _ask(call, handlers.list_jobs, query)
    with_suites = call.caller.role in VIEWER and not (query.before or query.suite or query.pr)
    suites = _ask(call, handlers.list_suites, RepoQuery(repo=query.repo)).suites if with_suites else []
    return Page("home.html", {"suites": suites, "jobs": jobs, "query": query})


def job(call: Call, given: Query) -> Page:
    job = _ask(call, handlers.get_job, Wait())
    usual = diff_filter(job)
    fixed = {"show": given.get("show") or usual or "", "against": "", "limit": str(CASES_SHOWN)}
    query = _parsed(DiffQuery, {**given, **fixed})
    diff = _ask(call, handlers.diff, query) if usual else None
    values = {"diff": diff, "show": query.show, "search": query.search, "page_size": CASES_SHOWN}
    return Page("job.html", {**_about(call, job), "report": build_report(job, None), **values})


def case(call: Call, given: Query) -> Page:
    job, query = _ask(call, handlers.get_job, Wait()), _parsed(_CasePageQuery, given)
    detail = _ask(call, handlers.case, query)
    sides = [
        _side("before", detail.before, detail.draws_before, query.before),
        _side("after", detail.after, detail.draws_after, query.after),
    ]
    requests = [
        _outline(each).lstrip() for each in (detail.request_before, detail.request_after) if each is not None
    ]
    drawn = [side for side in sides if side]
    values = {
        "case": detail,
        "sides": drawn,
        "outputs": marked([shown_output(side.draw) for side in drawn]),
        "requests": marked(list(dict.fromkeys(requests))),
        "chosen": {side.key: side.number for side in drawn},
        "readable": _readable,
    }
    return Page("case.html", {**_about(call, job), **values})


def suite(call: Call, given: Query) -> Page:
    query = _parsed(SuiteQuery, given)
    overview = _ask(call, handlers.suite, query)
    jobs = _ask(call, handlers.list_jobs, JobsQuery(repo=query.repo, suite=query.suite, limit=JOBS_OF_SUITE))
    values = {
        "suite": overview,
        "jobs": jobs,
        "series": history.series_chart(overview.series),
        "spend": history.spend_chart(overview.spend),
        "sections": sections,
        "floor_case_url": _case_url(overview.floor_job) if overview.floor_job else None,
    }
    return Page("suite.html", values)


def _about(call: Call, job: Job) -> dict[str, Any]:
    suite_url = url("/suite", repo=job.repo, suite=job.suite) if call.caller.role in VIEWER else None
    return {"job": job, "suite_url": suite_url, "case_url": _case_url(job.id)}


def _case_url(job_id: str) -> Callable[..., str]:
    return lambda case, **draws: url(f"/jobs/{job_id}/case", case=case, **draws)


@dataclass(frozen=True, slots=True)
class _Column:
    key: str
    draws: Sequence[DrawView]
    number: int  # of the draw that is shown in full

    @property
    def draw(self) -> DrawView:
        return self.draws[self.number - 1]


def _side(key: str, side: CaseSide | None, draws: Sequence[DrawView], asked: int) -> _Column | None:
    """With no draw asked for, shows the one whose score is nearest to the mean."""
    if side is None or not draws:
        return None
    gaps = [2 if draw.score is None else abs(draw.score - (side.mean or 0)) for draw in draws]
    return _Column(key, draws, asked if 1 <= asked <= len(draws) else gaps.index(min(gaps)) + 1)


def _readable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _outline(value: Any, indent: str = "") -> str:
    """Not JSON, which would put a whole prompt on one line. Most regressions start in a prompt."""
    if isinstance(value, dict) and value:
        return "".join(f"\n{indent}{key}:{_outline(item, indent + '  ')}" for key, item in value.items())
    if isinstance(value, list) and value:
        return "".join(f"\n{indent}- {_outline(item, indent + '  ').lstrip()}" for item in value)
    return " " + _readable(value).replace("\n", f"\n{indent}")


PAGES = {"/": home, "/jobs/{id}": job, "/jobs/{id}/case": case, "/suite": suite}
