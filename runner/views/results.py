"""What a finished job says, one shape for each kind. Scores are in 0..1; intervals are 95%."""

from datetime import date, datetime
from typing import Literal

from pydantic import Field

from runner.stats.limits import Limits
from runner.views.base import Interval, Unit, Verdict, View


class Changes(View):
    improved: int = 0
    degraded: int = 0
    unchanged: int = 0
    newly_erroring: int = 0


class Comparison(View):
    """The job against its baseline or its reference. Figures are null where nothing can be compared."""

    sha: str | None
    mean: float | None = None
    delta: float | None = Field(None, description="The job's mean minus this one, on the cases both have")
    stderr: float | None = None
    interval: Interval | None = None
    wide_interval: Interval | None = Field(None, description="The interval for cases like these")
    mean_interval: Interval | None = Field(None, description="Of `mean`; the two above are of `delta`")
    mean_wide_interval: Interval | None = None
    repeats: int = 0
    problem: str | None = Field(None, description="Why this commit can no longer run")


class Instrument(View):
    id: str
    parts: dict[str, str]


class InstrumentChange(View):
    parts: list[str] = Field(description="The parts that differ from the earlier instrument")
    offset: float | None = Field(None, description="New minus old, on the same outputs")
    interval: Interval | None = None
    disagreements: int = 0


class Override(View):
    by: str
    reason: str
    at: datetime


class Decided(View):
    """The evidence that a verdict was given on. Later draws can move the mean, never the verdict."""

    job: str
    sha: str | None
    verdict: Verdict
    mean: float
    delta: float | None
    repeats: int
    at: datetime


class FloorSummary(View):
    job: str
    mean: float
    sd: float
    stale: bool
    movement_in_sds: float | None = Field(description="The delta, in single-run sds of the floor")


class Quarantined(View):
    case: str
    owner: str
    reason: str
    review_by: date
    overdue: bool
    mean: float | None = None


class Metric(View):
    name: str = Field(description="`mean`, `scorer:NAME`, `tag:NAME`, `cost`, `tokens`, `latency` and so on")
    unit: Unit = Field(description="Dollars, tokens and seconds are the target's, for one output")
    value: float | None
    baseline: float | None = None
    delta: float | None = Field(None, description="Null for latency that was not measured side by side")
    verdict: Verdict | None = Field(None, description="Null for a figure that does not gate")
    rule: Limits | None = None
    cases: list[str] = Field([], description="Of a score that failed: up to 100 behind it, worst first")


class Confusion(View):
    scorer: str
    classes: list[str]
    counts: list[list[int]] = Field(
        description="Of outputs: a row for each expected class, a column for each given one, and one for none"
    )


class Measured(View):
    mean: float
    stderr: float
    interval: Interval
    wide_interval: Interval = Field(description="The interval for cases like these")
    repeats: int
    cases: int
    errored_draws: int
    unscored_draws: int
    discarded_draws: int = Field(0, description="Spoiled by an outage, on any side, and drawn again")
    cut_off_draws: int = Field(0, description="Outputs that ended at the token limit")
    scorers: dict[str, float]
    tags: dict[str, float]
    metrics: list[Metric] = Field([], description="The mean, every scorer and tag, cost, tokens and latency")
    confusion: list[Confusion] = Field([], description="For each scorer that a rule on a class names")
    instrument: Instrument
    epoch: int
    builds: dict[str, str] = Field(description="The model names that replies reported")
    quarantine: list[Quarantined]
    notes: list[str]


class Counted(View):
    changes: Changes


class Alert(View):
    kind: Literal["drift", "new_build", "overdue_quarantine"]
    message: str


class EvaluationResult(Measured, Counted):
    verdict: Verdict
    reason: str
    advice: str | None = Field(None, description="The way out of an `inconclusive`")
    final: bool = Field(description="False on a throwaway ledger, or while a passing fault leaves a doubt")
    decided: Decided
    detectable_drop: float | None
    threshold: float | None
    tolerance: float | None
    baseline: Comparison | None
    reference: Comparison | None
    noise_floor: FloorSummary | None
    instrument_offset: float | None
    instrument_change: InstrumentChange | None
    failed_critical: list[str] = Field([], description="The critical cases that failed")
    added_cases: int
    removed_cases: int
    earlier_verdicts: list[Decided] = Field(description="Of the same `pr`, oldest first")
    override: Override | None = None
    alerts: list[Alert] = Field([], description="On the trusted branch: drift from the reference")

    @property
    def blocks(self) -> bool:
        """The verdict stops a merge."""
        return self.verdict in ("fail", "inconclusive") and not self.override

    @property
    def blocking_metrics(self) -> list[Metric]:
        return [each for each in self.metrics if each.verdict in ("fail", "inconclusive")]

    @property
    def fails_on_usage_alone(self) -> bool:
        """On cost, tokens or latency, which no case's score explains."""
        failed = {each.unit for each in self.metrics if each.verdict == "fail"}
        return bool(failed) and failed.isdisjoint({"score", "cases"}) and not self.failed_critical

    @property
    def same_outputs(self) -> bool:
        """The baseline has the very same outputs. Only that leaves a difference with no uncertainty."""
        return self.baseline is not None and self.baseline.stderr == 0

    @property
    def rescored(self) -> bool:
        """All that moved the mean is a change of scoring."""
        return self.same_outputs and bool(self.instrument_change and self.instrument_change.disagreements)

    @property
    def delta(self) -> float | None:
        """From the baseline. Outputs that were only scored anew have none to compare with."""
        return self.baseline.delta if self.baseline and not self.rescored else None


class Bin(View):
    low: float
    high: float
    count: int


class UnstableCase(View):
    case: str
    label: str
    mean: float
    share: float = Field(description="Of the suite's variance")
    cause: Literal["judge", "target"]


class FloorResult(Measured):
    sd: float = Field(description="Of one repeat")
    histogram: list[Bin]
    detectable_drop: float | None = Field(None, description="Smaller drops can be missed")
    detectable_drop_by_repeats: dict[int, float] = Field(description="With no tolerance")
    cases_for_tolerance: dict[float, int] = Field({}, description="The cases that each tolerance needs")
    unstable: list[UnstableCase] = Field(description="The 100 with the largest share")
    unstable_cases: int
    judge_share: float = Field(description="Of the variance; the rest is the target's")
    stale: bool = False
    reference: Comparison | None
    alerts: list[Alert]


class Disagreement(View):
    case: str
    label: str
    old: float
    new: float


class RescoreResult(Measured, Counted):
    outputs_sha: str | None
    old_mean: float | None
    old_instrument: Instrument
    instrument_offset: float | None
    instrument_change: InstrumentChange
    disagreements: list[Disagreement] = Field(description="The 100 largest; the job's diff has all")


class Rate(View):
    value: float | None
    interval: Interval | None


class CalibrationResult(View):
    scorer: str
    rows: int
    unscored_rows: int
    agreement: Rate
    kappa: Rate
    false_pass: Rate
    false_fail: Rate
    self_agreement: Rate
    instrument: Instrument


class Variant(View):
    name: str
    mean: float | None = Field(None, description="Null where no output could be scored")
    interval: Interval | None = Field(None, description="For cases like these")
    delta: float | None = Field(None, description="This mean minus the first variant's, on the same cases")
    delta_interval: Interval | None = Field(None, description="Those of all variants hold together")
    difference: Literal["better", "worse", "unclear"] | None = None
    metrics: list[Metric] = Field([], description="With the first variant as their baseline")
    cost_usd: float | None = Field(None, description="Of its outputs, without judges; null if not known")
    errored_draws: int
    unscored_draws: int
    cut_off_draws: int

    def value_of(self, metric: str) -> float | None:
        return next((each.value for each in self.metrics if each.name == metric), None)


class TrialResult(View):
    variants: list[Variant]
    cases: int
    repeats: int
    disagreements: int = Field(description="Cases on which the variants' means differ")
    luck_of_best: float | None = Field(description="How much too high the best of equal variants would score")
    instrument: Instrument
    notes: list[str]


Result = EvaluationResult | FloorResult | RescoreResult | CalibrationResult | TrialResult
