"""Trials: outputs drawn for a person to look at, by `try` and `compare`. They never reach a verdict."""

from typing import Annotated

from pydantic import Field, StringConstraints

from runner.views.base import Dollars, Name, Repeats, Request
from runner.views.requests import SuiteAt

MOST_VARIANTS = 20

CaseId = Annotated[str, StringConstraints(min_length=1, max_length=2000)]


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
