"""Request bodies."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from runner.views.base import DEFAULT_SUITE, Dollars, Name, Reason, Repeats, Request

MOST_VARIANTS = 20

CaseId = Annotated[str, StringConstraints(min_length=1, max_length=2000)]


class SuiteAt(Request):
    repo: Name
    sha: Name = Field(description="A commit, or a branch or tag that names one")
    suite: Name = Field(DEFAULT_SUITE, description="The suite file, from the repository's root")


class SuitesAt(Request):
    repo: Name
    sha: Name
    suites: list[Name] = Field(min_length=1, max_length=100, description="Paths and globs, from the root")


class JobRequest(SuiteAt):
    kind: Literal["evaluate", "noise_floor", "rescore"] = "evaluate"
    repeats: Repeats | None = None
    budget_usd: Dollars | None = None
    pr: Name | None = Field(None, description="Names the pull request or branch")
    outputs_of: Name | None = Field(None, description="For a rescore: the job whose outputs to score")


class LabelledToolCall(Request):
    name: str
    arguments: Any = None
    result: str | None = None


class LabelledTurn(Request):
    role: str
    content: str
    tool_calls: list[Any] = Field(default_factory=list)


class LabelledOutput(Request):
    output: str
    context: list[Any] = Field(default_factory=list, description="The passages that were retrieved")
    tool_calls: list[LabelledToolCall] = Field(default_factory=list)
    conversation: list[LabelledTurn] = Field(default_factory=list, description="The turns before the output")
    label: bool = Field(description="True where people found the output acceptable")
    fields: dict[str, Any] = Field(
        default_factory=dict, description="The case's fields, and any others that the rubric's template needs"
    )


class CalibrationRequest(SuiteAt):
    scorer: Name | None = Field(None, description="Needed when the suite has several judges")
    rows: list[LabelledOutput] = Field(min_length=1, max_length=20_000)
    budget_usd: Dollars | None = None


class ReasonRequest(Request):
    reason: Reason


class CancelRequest(Request):
    reason: Reason | None = None


class ReferenceRequest(SuiteAt):
    reason: Reason


class EpochRequest(Request):
    repo: Name
    reason: Reason


class WhatIfRequest(Request):
    """Give `mean` and `sd`, or a `repo` whose suite has a noise floor."""

    repo: Name | None = None
    suite: Name = DEFAULT_SUITE
    mean: float | None = Field(None, ge=0, le=1)
    sd: float | None = Field(None, gt=0, le=1)
    threshold: float = Field(ge=0, le=1)
    drop: float = Field(ge=0, le=1)
    attempts: int = Field(3, ge=1, le=100)


class VariantRequest(Request):
    name: Name
    sha: Name | None = Field(None, description="Default: the trial's")
    suite: Name | None = Field(None, description="Default: the trial's")
    set: dict[Name, str] = Field(
        {}, max_length=50, description='Changes to its target, such as {"target.params.temperature": "0"}'
    )


class TrialRequest(SuiteAt):
    """The suite at `sha` gives the cases, the scorers and the budget. A variant gives only a target."""

    variants: list[VariantRequest] = Field([], max_length=MOST_VARIANTS, description="Default: the suite's")
    cases: list[CaseId] = Field([], description="Only these, in this order")
    skip_missing: bool = Field(False, description="Pass over those of `cases` that the suite lacks")
    tags: list[Name] = Field([], description="Only cases with one of these")
    limit: int | None = Field(None, ge=1, description="Only the first so many")
    repeats: Repeats | None = None
    budget_usd: Dollars | None = None
