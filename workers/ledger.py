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
class SideOrder:
    """One commit's part in a job."""

    target: dict[str, Any]
    sha: str | None
    snapshot: str | None
    models: list[str]
    cases: int
    # The job goes on without this side if its draws, or its scores, halt for one of these causes.
    spare_draws: Sequence[Cause] = ()
    spare_scores: Sequence[Cause] = ()


@dataclass(frozen=True, slots=True)
class Order:
    job: str
    run: int
    repo: str
    access: Access
    urgent: bool
    folder: str
    models: list[str]
    sides: dict[str, SideOrder]


@dataclass(slots=True)
class Task:
    """Draw `request` unless `output` is given, then score the output with `checks`."""

    key: str
    slot: int
    request: dict[str, Any] | None
    output: Output | None
    checks: Sequence[tuple[str, Scorer]]
    past: Literal["new", "answered", "failed"] = "new"  # how earlier tries went


@dataclass(frozen=True, slots=True)
class Batch:
    id: str
    side: str
    tasks: list[Task]
    answered: dict[str, Any] | None  # a request that this target has answered before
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
    order: Order
    account: str
    spend: Spend
    builds: dict[str, str]  # what the latest replies reported
    batches: list[BatchWrites]


class Ledger(Protocol):
    def order(self, job: str) -> Order | None:
        """None once the job is over."""

    def lease(self, order: Order, holder: str, draws: int) -> Lease:
        """Lease batches that add up to about `draws`."""

    def record(self, holder: str, writes: Sequence[JobWrites]) -> set[str]:
        """Write in one transaction. Returns the batches whose lease was lost: theirs is not written."""

    def runs(self, jobs: Sequence[str]) -> dict[str, int]:
        """The current run of those jobs that are not over."""

    def grant(self, order: Order, account: str, totals: Spend, need: int, wish: int) -> Grant:
        """Note what the account holds now, and add at least `need` to it, or nothing."""

    def step(self, order: Order, batch: str, holder: str) -> None:
        """Plan the job's next round, or conclude it."""

    def halt(self, order: Order, halt: Halt) -> None:
        """End the job without a result."""

    def spare(self, order: Order, side: str, halt: Halt) -> None:
        """Go on without new work for this side."""

    def files(self, snapshot: str) -> Iterator[SourceFile]: ...
