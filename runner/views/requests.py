"""Request bodies."""

from typing import Any, Literal

from pydantic import Field

from runner.views.base import DEFAULT_SUITE, Dollars, Name, Reason, Repeats, Request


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
