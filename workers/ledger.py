"""What workers need from the ledger. Every method blocks, and may raise `LedgerDown`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from scorers.base import Scorer
from scorers.output import Output
from workers.budget import Grant, Spend
from workers.errors import Cause, Halt
from workers.queue import Ticket
from workers.targets.base import SourceFile
from workers.targets.settings import Access


class LedgerDown(Exception):
    """The ledger cannot be reached or written. The same request may work later."""


@dataclass(frozen=True, slots=True)
class SideSpec:
    """One commit's part in a job."""

    target: dict[str, Any]
    sha: str | None
    snapshot: str | None
    folder: str  # the suite's, inside the snapshot
    models: list[str]
    compared_with: str | None  # the side whose requests serve as controls
    # The job goes on without this side if its draws, or its scores, halt for one of these causes.
    optional_draws: Sequence[Cause]
    optional_scores: Sequence[Cause]


@dataclass(frozen=True, slots=True)
class JobSpec:
    """What a worker needs to know of a job."""

    job: str
    run: int
    repo: str
    access: Access
    urgent: bool
    outage_seconds: float
    folder: str
    models: list[str]
    sides: dict[str, SideSpec]
    environment: float | None = None  # `Access.environment()` as it was when the job was planned


@dataclass(slots=True)
class Task:
    """Draw `request` unless `output` is given, then score the output with `checks`."""

    key: str
    slot: int
    request: dict[str, Any] | None
    output: Output | None
    checks: Sequence[tuple[str, Scorer]]
    failed_before: bool = False  # a failure of this case is stored


@dataclass(frozen=True, slots=True)
class Batch:
    id: str
    side: str
    tasks: list[Task]
    builds: dict[str, str]  # of its models, as last known


@dataclass(frozen=True, slots=True)
class Lease:
    batches: Sequence[Batch] = ()
    step: str | None = None  # the round is over, and this worker is to take the next step
    next: Ticket | None = None  # work is left, though it may be held up by another job's
    left: int = 0  # about how many draws nobody holds
    over: bool = False


class DrawRow(NamedTuple):
    key: str
    slot: int
    job: str
    builds: str
    errored: bool
    pruned: bool
    cost: int | None
    created_at: float
    output: str
    raw: bytes
    tokens: int | None = None
    latency: float | None = None  # seconds


class ScoreRow(NamedTuple):
    key: str
    check_key: str
    builds: str
    slot: int
    value: float | None
    cost: int | None
    reason: str | None
    raw: bytes | None


@dataclass(slots=True)
class BatchWrites:
    id: str
    draws: list[DrawRow] = field(default_factory=list)
    scores: list[ScoreRow] = field(default_factory=list)
    finished: int = 0
    lease: Literal["renew", "done", "release"] = "renew"


@dataclass(frozen=True, slots=True)
class JobWrites:
    spec: JobSpec
    account: str
    spend: Spend
    builds: dict[str, str]  # what the latest replies reported
    discarded: int  # draws, since the last write
    batches: list[BatchWrites]


class Ledger(Protocol):
    def spec(self, job: str) -> JobSpec | None:
        """None once the job is over."""

    def lease(self, spec: JobSpec, holder: str, draws: int) -> Lease:
        """Lease batches that add up to about `draws`."""

    def samples(self, spec: JobSpec, side: str) -> list[Task]:
        """A few of the side's cases, answered ones first, with an output and the checks that it passed."""

    def record(self, holder: str, writes: Sequence[JobWrites]) -> set[str]:
        """Write in one transaction. Returns the batches whose lease was lost: theirs is not written."""

    def runs(self, ids: Sequence[str]) -> dict[str, int]:
        """The current run of those jobs that are not over."""

    def grant(self, spec: JobSpec, account: str, totals: Spend, need: int, wish: int) -> Grant:
        """Note what the account holds now, and add at least `need` to it, or nothing."""

    def step(self, spec: JobSpec, batch: str, holder: str) -> None:
        """Plan the job's next round, or conclude it."""

    def halt(self, spec: JobSpec, halt: Halt) -> None:
        """End the job without a result."""

    def drop_side(self, spec: JobSpec, side: str, halt: Halt) -> None:
        """Go on without new work for this side."""

    def file(self, digest: str) -> bytes:
        """A case's image or PDF."""

    def files(self, snapshot: str) -> Iterator[SourceFile]: ...
