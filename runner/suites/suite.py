"""What a suite is, once loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from runner.errors import BadInput
from runner.views.base import MAX_REPEATS, MetricKey, Severity
from scorers.base import Scorer
from workers.targets.base import TargetSpec

MAX_CASES = 200_000
MAX_RULES = 500

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


class SuiteMissing(BadInput):
    """There is no suite file at this path."""


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


BY_CLASS = ("precision", "recall", "f1")
# What a rule can ask of each metric.
LIMITS = {
    **dict.fromkeys(("mean", *BY_CLASS), ("min", "max", "tolerance")),
    **dict.fromkeys(("cost", "tokens", "latency", "latency_p95"), ("max", "max_increase")),
    "degraded": ("max",),
}


class GateRule(_Section):
    metric: str = Field(
        default="mean", description="What is measured.", json_schema_extra={"enum": [*LIMITS]}
    )
    scorer: Name | None = Field(default=None, description="Only this scorer's scores.")
    tag: Name | None = Field(default=None, description="Only the cases with this tag.")
    label: Name | None = Field(default=None, alias="class", description="For precision, recall and f1.")
    min: float | None = Field(default=None, ge=0, description="A value under this fails.")
    max: float | None = Field(default=None, ge=0, description="A value over this fails.")
    tolerance: Annotated[float, Field(gt=0)] | Literal["auto"] | None = Field(
        default=None, description="The drop from the baseline that must be caught."
    )
    max_increase: float | None = Field(
        default=None, ge=0, description="The rise allowed, as a share of the baseline's value: 0.25 is 25%."
    )

    @field_validator("metric")
    @classmethod
    def _know_metric(cls, name: str) -> str:
        if name not in LIMITS:
            raise ValueError(f"{name[:40]!r} is not one of {', '.join(LIMITS)}")
        return name

    @property
    def key(self) -> MetricKey:
        return MetricKey(self.metric, self.scorer, self.tag, self.label)

    @property
    def limits(self) -> dict[str, Any]:
        return self.model_dump(exclude={"metric", "scorer", "tag", "label"}, exclude_none=True)


class Gate(_Section):
    threshold: float | None = Field(default=None, ge=0, le=1, description="A mean under this fails.")
    tolerance: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] | None = Field(
        default=None,
        description="The drop that must be caught. `auto` is the least that the suite can tell from noise.",
    )
    max_repeats: int = Field(
        default=24, ge=1, le=MAX_REPEATS, description="The most repeats used to reach a clear verdict."
    )
    baseline: Name | None = Field(
        default=None, description="Compare with the latest release tag that fits this pattern, such as v*."
    )
    rules: list[GateRule] | None = Field(default=None, max_length=MAX_RULES, description="All must hold.")


class QuarantinedCase(_Section):
    case: Text
    owner: Text
    reason: Text
    review_by: date

    @field_validator("review_by", mode="before")
    @classmethod
    def _read_date(cls, value: Any) -> Any:
        try:
            return date.fromisoformat(str(value))
        except ValueError:
            raise ValueError(f"{str(value)[:40]!r} is not a date in the form 2030-01-31") from None


class SuiteFile(_Section):
    """The keys of the file. Cases, target and scorers are validated by their own readers."""

    name: Name | None = Field(default=None, description="Default: the file's name.")
    cases: Any = Field(description="A path, a glob, a list of them, or inline rows.")
    encoding: str = Field(default="utf-8", description="The encoding of the case files, such as cp1252.")
    target: Any = Field(description="What is under test.")
    scorers: Any = Field(default=None, description="Applied to every case.")
    repeats: int = Field(
        default=3, ge=1, le=MAX_REPEATS, description="The least number of times that each case is run."
    )
    gate: Gate | None = None
    budget_usd: float | None = Field(
        default=None, ge=0, le=1e9, description="The most that one job may spend."
    )
    quarantine: str | None = Field(default=None, description="A YAML file of cases that never gate.")


@dataclass(slots=True)
class Case:
    id: str
    fields: dict[str, Any]
    tags: tuple[str, ...] = ()
    severity: Severity = "normal"
    scorers: Sequence[Scorer] = ()
    where: str = ""


@dataclass(frozen=True, slots=True)
class Suite:
    """All paths start at the tree's root."""

    name: str
    path: str
    target: TargetSpec
    scorers: list[Scorer]
    cases: list[Case]
    repeats: int
    least_repeats: int  # 1 unless the file sets `repeats`
    gate: Gate
    budget_usd: float | None
    quarantine: list[QuarantinedCase]
    quarantine_path: str | None
    own_files: set[str]
    files: dict[str, str]  # the cases' images and PDFs: the name of each path's content

    @property
    def source_globs(self) -> list[str]:
        """The `sources` of the target and of the shared scorers."""
        return [
            glob for spec in (self.target, *self.scorers) for glob in getattr(spec, "sources", None) or ()
        ]
