"""A suite over time, and the decisions recorded about it."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import Field

from runner.views.base import Verdict, View
from runner.views.results import Alert, FloorResult, Quarantined
from runner.views.steps import Step


class SuiteName(View):
    repo: str
    suite: str
    name: str
    jobs: int
    last_job_at: datetime


class SuiteList(View):
    suites: list[SuiteName]


class SeriesPoint(View):
    job: str
    sha: str | None
    subject: str
    at: datetime
    verdict: Verdict
    mean: float
    stderr: float
    reference_mean: float | None
    restart: str | None = Field(description="Why the series breaks before this point")
    restart_cause: Literal["commit", "judge", "epoch"] | None = None
    restart_sha: str | None = Field(None, description="The commit that caused it, where that is known")
    offset: float | None


class RepoSpend(View):
    repo: str
    cost_usd: float
    budget_usd: float | None


class SpendToday(View):
    repos: list[RepoSpend] = Field(description="Those with a daily budget, or with spend since 00:00 UTC")


class DaySpend(View):
    day: date
    cost_usd: float
    saved_usd: float


class Reference(View):
    repo: str
    suite: str
    sha: str
    by: str
    reason: str
    at: datetime
    previous_sha: str | None
    job: str | None = Field(description="Measures the offset from the previous reference")
    offset: float | None


class SuiteOverview(View):
    repo: str
    suite: str
    name: str
    series: list[SeriesPoint] = Field(description="The trusted branch's last 1,000 commits, oldest first")
    latest_job: str | None = Field(None, description="That of the series' last point")
    reference: Reference | None
    drift: float | None = Field(None, description="The latest commit minus the reference that stands now")
    drifted: bool = Field(False, description="The drift is a drop beyond noise")
    alerts: list[Alert] = Field([], description="What needs attention now")
    floor_job: str | None
    floor: FloorResult | None
    detectable_drop: float | None = Field(None, description="Smaller drops can be missed")
    quarantine: list[Quarantined]
    spend: list[DaySpend] = Field(description="The last 60 days that had jobs, oldest first")


class QuarantineEntry(Quarantined):
    author: str | None
    age_days: int | None
    stable_again: bool


class Proposal(View):
    case: str
    label: str
    share: float
    sd_without: float = Field(description="The sd left once this case and those above it are out")


class ListSize(View):
    day: date
    entries: int


class QuarantineReport(View):
    entries: list[QuarantineEntry]
    growth: list[ListSize]
    floor_sd: float | None
    proposals: list[Proposal]


class Estimate(View):
    """What `check` finds. It makes no call."""

    name: str
    cases: int
    quarantined: int
    repeats: int
    scorers: list[str]
    baseline_sha: str | None
    draws_stored: int
    draws_missing: int
    calls: int = Field(description="Model calls that a run would make at least, where they can be known")
    cost_usd: float | None = Field(description="Expected, from the cost of stored draws")
    worst_cost_usd: float | None
    budget_usd: float | None
    detectable_drop: float | None = Field(None, description="Smaller drops can be missed")
    detectable_drop_by_repeats: dict[int, float] = Field(description="With no tolerance")
    cases_for_tolerance: dict[float, int] = Field({}, description="The cases that each tolerance needs")
    floor_stale: bool
    notes: list[str]


class Lever(View):
    lever: str
    sd: float
    cost: float = Field(description="Relative to one run today")


class WhatIf(View):
    mean: float
    sd: float
    threshold: float
    drop: float
    attempts: int
    false_red_rate: float
    expected_attempts: float | None = Field(description="Until a healthy commit passes; null for never")
    drop_merges: list[float] = Field(description="The chance within 1, 2, ... attempts")
    best_of_mean: float
    effective_threshold: float
    levers: list[Lever]


class Decision(View):
    id: int
    repo: str | None
    kind: str
    subject: str
    by: str
    reason: str
    at: datetime
    detail: dict[str, Any]


class AuditLog(View):
    decisions: list[Decision] = Field(description="Newest first")
    next: int | None = Field(description="Pass as `before` for the next page")


class ExportedScore(View):
    scorer: str
    check: str = Field(description="Differs between versions of the scorer")
    builds: dict[str, str]
    value: float | None
    reason: str | None


class ExportedDraw(View):
    case: str
    key: str
    draw: int
    job: str
    sha: str | None
    at: datetime
    builds: dict[str, str]
    fields: dict[str, Any] = Field(description="The case's, as last posted; empty where pruned")
    request: Any
    output: dict[str, Any] | None = Field(description="Null where errored or pruned")
    error: str | None
    steps: list[Step] = Field(default_factory=list, description="The app's model and tool calls, in order")
    scores: list[ExportedScore] = Field(description="Of one scorer's scores, the one in use comes last")


class ExportPage(View):
    draws: list[ExportedDraw]
    next: str | None = Field(description="Pass as `after` for the next page")


class SuiteFiles(View):
    suites: list[str]
