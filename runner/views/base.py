"""What all views share."""

from math import floor, log10
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

WORKING_TREE = "working-tree"  # stands for a revision in local runs
LOCAL_REPO = "local"
DEFAULT_SUITE = "fairdraw.yaml"
MAX_REPEATS = 100
DAILY_BUDGET = "the repository's daily budget"  # as the error of a job that it stops names it

Kind = Literal["evaluate", "noise_floor", "rescore", "calibration", "trial", "comparison"]
TRIALS: tuple[Kind, ...] = ("trial", "comparison")  # their outputs never reach a verdict
JobState = Literal["queued", "running", "done", "error", "cancelled", "over_budget"]
Verdict = Literal["pass", "fail", "inconclusive", "ungated"]
Change = Literal["improved", "degraded", "unchanged", "newly_erroring"]
Severity = Literal["critical", "high", "normal", "low"]
Unit = Literal["score", "usd", "tokens", "seconds", "cases"]
Interval = tuple[float, float]

Name = Annotated[str, StringConstraints(min_length=1, max_length=300, pattern=r"^[^\x00-\x1f\x7f]+$")]
Reason = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000, pattern=r"^[^\x00]+$")
]
Repeats = Annotated[int, Field(ge=1, le=MAX_REPEATS, strict=True)]
Dollars = Annotated[float, Field(ge=0, le=1_000_000_000, allow_inf_nan=False, strict=True)]


class MetricKey(NamedTuple):
    """What a metric measures, and on which scorer, tag and class."""

    measure: str = "mean"
    scorer: str | None = None
    tag: str | None = None
    label: str | None = None  # the class

    @property
    def name(self) -> str:
        """As in `mean`, `tag:refunds`, `cost` and `recall:fraud scorer:intent`."""
        measure = f"{self.measure}:{self.label}" if self.label else self.measure
        scope = [f"{kind}:{name}" for kind, name in (("scorer", self.scorer), ("tag", self.tag)) if name]
        return " ".join(scope if scope and measure == "mean" else [measure, *scope])


class View(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Request(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="forbid")


def figure(value: float, unit: Unit) -> str:
    """Scores have three decimals, and amounts at least three digits: an output costs far under a cent."""
    if unit in ("score", "cases"):
        return f"{value:z.3f}" if unit == "score" else f"{value:,.0f}"
    digits = min(max(0, 2 - floor(log10(value))), 9) if value > 0 else 0
    return {"usd": "${}", "seconds": "{} s"}.get(unit, "{}").format(f"{value:,.{digits}f}")
