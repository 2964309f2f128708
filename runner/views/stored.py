"""What the ledger keeps of a job as JSON. Every release reads older ones, so a new field needs a default."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from runner.stats.contrast import Noise
from runner.stats.sequential import Tolerance
from runner.stats.tally import Floor
from runner.views.base import Change, Severity, Verdict
from runner.views.results import Decided


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True, serialize_by_alias=True, validate_by_name=True)


class ScorerInfo(NamedTuple):
    name: str
    weight: float
    judged: bool  # it calls a model, so its scores can vary on one output


class Build(NamedTuple):
    """The model name that a provider's replies report."""

    name: str
    previous: str | None
    moves: int
    since: float


class RunState(_Record):
    """What one round of a job leaves for the next."""

    rounds: int = 0
    pins: dict[str, str] = {}  # each model's build when the round began
    moves: int = 0  # of builds, during this run
    asked: list[str] = Field([], alias="once")  # work that is not asked for twice while the builds stay
    halts: dict[str, list[tuple[str, str]]] = Field({}, alias="spared")  # side -> causes and messages


class StoredVerdict(_Record):
    """A verdict, with all that must read the same whenever it is repeated."""

    key: str
    decided: Decided
    reason: str
    advice: str | None = None
    drop: float | None = None
    under_threshold: bool = False
    failed_critical: list[str] = []
    metrics: dict[str, Verdict] = {}
    metric_drops: dict[str, float] = {}  # of those that failed by a drop
    beyond_limit: list[str] = []  # those that failed a rule's limit
    tolerance: float | None = None
    detectable_drop: float | None = None
    threshold_in_noise: bool = False
    noise: Noise | None = None


class ReferenceFigures(_Record):
    sha: str | None
    mean: float | None
    delta: float | None
    problem: str | None


class GateSize(_Record):
    cases: int
    tolerance: Tolerance
    repeats: int


class Summary(_Record):
    """What later jobs and queries need of a finished job, without its whole result."""

    builds: dict[str, str]  # those that the result rests on
    afresh: bool = False  # the same post makes a new job
    instrument: str = ""
    configuration: str = ""
    epoch: int = 0
    stderr: float = 0.0
    gate: GateSize | None = None
    reference: ReferenceFigures | None = None
    # With these, the draws that the job counted can be found again.
    pins: dict[str, str] = {}
    pins_before: dict[str, str] | None = None
    window: int = 0
    without: list[str] = []
    scorer_sets: list[list[ScorerInfo]] = Field([], alias="panels")
    # Of an evaluation.
    verdict: StoredVerdict | None = Field(None, alias="ruling")
    outdated_by: list[str] = []  # the keys of the final verdicts that would replace a provisional one
    offset: float | None = None
    changed_parts: list[str] = []
    changed_in: str | None = None  # the commit that changed those parts
    # Of a noise floor.
    floor: Floor | None = None
    unconfirmed: bool = False
    repeat_means: list[float] = []
    cases: int = 0
    draw_cost: float = 0.0
    judge_share: float = 0.0
    # Of a trial: the cases that it shows, with each variant's figures.
    shown: dict[str, list["CaseFigures"]] = {}


@dataclass(slots=True)
class CaseFigures:
    """One side of a case, and where the draws behind it are."""

    key: str
    checks: Sequence[str]
    panel: int  # its place among the summary's scorer sets
    last: int  # slot
    n: int
    mean: float
    m2: float
    errored: int
    unscored: int


@dataclass(slots=True)
class Outcome:
    """A case's line in a job's diff."""

    case: str
    label: str
    severity: Severity
    quarantined: bool
    listed: Literal["added", "removed"] | None
    before: CaseFigures | None
    after: CaseFigures | None
    change: Change = "unchanged"

    @property
    def delta(self) -> float | None:
        before, after = self.before, self.after
        return after.mean - before.mean if before and after and before.n and after.n else None

    @property
    def errored(self) -> bool:
        return bool(self.after and self.after.errored)
