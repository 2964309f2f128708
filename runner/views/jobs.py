"""Jobs, their per-case diff, and one case in full."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from runner.views.base import Change, JobState, Kind, Severity, Verdict, View
from runner.views.results import Changes, Result
from runner.views.steps import Step

# `changed` is all but `unchanged`, with added and removed cases and those that have an errored draw.
# `worse` is degraded or newly erroring. `always_failing` has every score under 0.5, on both sides.
# `failed` are the cases behind the verdict.
CaseFilter = (
    Literal[
        "changed",
        "all",
        "added",
        "removed",
        "quarantined",
        "errored",
        "worse",
        "unstable",
        "always_failing",
        "failed",
    ]
    | Change
)


class Progress(View):
    """Counted in draws. The total grows when the gate asks for more."""

    done: int
    total: int


class JobSummary(View):
    id: str
    kind: Kind
    repo: str
    suite: str
    name: str
    sha: str | None
    subject: str = Field(description="The commit's subject line")
    working_tree: bool
    pr: str | None
    repeats: int
    state: JobState
    error: str | None
    progress: Progress
    cost_usd: float | None = Field(description="Null only for an unpriced job of release 0.1.0")
    cost_estimated: bool = Field(False, description="Some call's price or usage is not known")
    budget_usd: float | None
    calls: int
    reused_draws: int
    saved_usd: float
    created_at: datetime
    finished_at: datetime | None


class ListedJob(JobSummary):
    verdict: Verdict | None
    overridden: bool
    mean: float | None
    delta: float | None


class JobList(View):
    jobs: list[ListedJob] = Field(description="Newest first")
    next: str | None = Field(description="Pass as `before` for the next page")


class ScoreView(View):
    scorer: str
    value: float | None
    reason: str | None


class DrawView(View):
    text: str
    cut: bool = Field(False, description="The text is longer than this reply shows")
    pruned: bool = False
    error: str | None = None
    score: float | None
    scores: list[ScoreView]
    context: list[Any] = Field(default_factory=list)
    tool_calls: list[Any] = Field(default_factory=list)
    steps: list[Step] = Field(default_factory=list, description="The app's model and tool calls, in order")
    conversation: list[dict[str, Any]] = Field(default_factory=list, description="The turns before `text`")
    finish_reason: str | None = None
    latency: float | None = None
    cost_usd: float | None = None


class VariantOutputs(View):
    name: str
    mean: float | None
    draws: list[DrawView] = Field(description="All of a lone variant's; else the one nearest to the mean")


class CaseOutputs(View):
    case: str
    fields: dict[str, Any]
    expected: dict[str, Any] = Field(description="The `value` of each scorer that has one")
    variants: list[VariantOutputs]


class Job(JobSummary):
    result: Result | None
    outputs: list[CaseOutputs] = Field([], description="A trial's cases, or those where variants differ most")


class CaseSide(View):
    mean: float | None
    draws: int
    errored: int
    error: str | None = Field(None, description="That of the first draw that errored")
    example: DrawView | None = Field(
        description="The draw nearest to the mean, in the way that the case moved"
    )


class CaseDiff(View):
    case: str
    label: str = Field(description="The start of the case's input")
    change: Change
    listed: Literal["added", "removed"] | None
    severity: Severity
    quarantined: bool
    delta: float | None
    before: CaseSide | None
    after: CaseSide | None


class Diff(View):
    changes: Changes = Field(description="Of all gated cases, whatever the page or filter")
    note: str | None = Field(None, description="Why no case is compared, and all count as unchanged")
    added: int
    removed: int
    total: int = Field(description="Cases that match the filter")
    offset: int
    next_offset: int | None
    cases: list[CaseDiff]


class ReasonGroup(View):
    reason: str
    cases: list[str]


class TagGroup(View):
    tag: str
    worse: int
    cases: int


class CaseGroups(View):
    """What two or more of the cases that got worse have in common, the largest groups first."""

    cases: int
    read: int = Field(description="Reasons are those of this many of the worst cases")
    reasons: list[ReasonGroup]
    tags: list[TagGroup]


class Edit(View):
    """`before` and `after` are equal where the difference cannot be shown."""

    part: str
    before: str | None
    after: str | None
    case: str | None = Field(None, description="The case that a scorer's option was rendered for")


class Edits(View):
    comparable: bool = Field(description="False with no baseline, or once retention has dropped the details")
    before_sha: str | None = None
    edits: list[Edit] = Field([], description="Of the target, the cases and the scorers")
    files: list[str] = Field([], description="The target's source files that differ")


class ScorerOptions(View):
    scorer: str
    options: dict[str, Any] = Field(description="As rendered for the case")


class Neighbours(View):
    number: int = Field(description="The case's own, from 1")
    total: int
    previous: str | None
    next: str | None


class CasePoint(View):
    job: str
    sha: str | None
    pr: str | None
    at: datetime
    mean: float | None
    change: Change
    delta: float | None = None


class CaseDetail(CaseDiff):
    job: str
    tags: list[str] = Field(default_factory=list)
    fields: dict[str, Any] | None = Field(None, description="Null once pruned, or for a job of release 0.1.0")
    scorers: list[ScorerOptions] = Field(default_factory=list)
    neighbours: Neighbours | None = Field(None, description="Among the cases of `show`, if it is one of them")
    request_before: Any
    request_after: Any
    draws_before: list[DrawView]
    draws_after: list[DrawView]
    history: list[CasePoint] = Field(description="Newest first")
