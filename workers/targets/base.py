"""What every kind of target provides: a spec that renders requests, and a target that draws them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict, Field

from scorers.options import ModelName
from scorers.output import Output
from workers.redaction import redact
from workers.targets.settings import Access

if TYPE_CHECKING:
    from workers.providers.client import ModelClient
    from workers.providers.pool import Providers

Request = dict[str, Any]
SourceFile = tuple[str, str | int, bytes]  # path, git mode ("100644" or 0o100644), content


class Render(Protocol):
    """Renders every string inside a JSON value with one case's fields, which `extra` overrides."""

    def __call__(self, value: Any, extra: Mapping[str, Any] | None = None, /) -> Any: ...


@dataclass(slots=True)
class Drawn:
    output: Output
    raw: bytes
    builds: dict[str, str]  # provider/model -> the name that its replies reported

    def __post_init__(self) -> None:
        # Before scoring, so that no judge is sent a secret and a stored output scores the same again.
        output = self.output
        output.text, self.raw = redact(output.text), redact(self.raw)
        if output.context or output.tool_calls or output.conversation:
            output.context, output.tool_calls = redact(output.context), redact(output.tool_calls)
            output.conversation = redact(output.conversation)


@dataclass(frozen=True, slots=True, kw_only=True)
class CodeContext:
    """What it takes to check out a commit's code."""

    access: Access
    snapshot: str | None
    compared: str | None = None  # the snapshot of the commit that this one is compared with
    environment: float | None = None  # what `access.environment()` must be, if the job's keys rest on it
    folder: str  # the suite's folder inside the snapshot
    files: Callable[[str], Iterator[SourceFile]]  # blocks
    data_dir: Path
    repo: str


@dataclass(frozen=True, slots=True, kw_only=True)
class TargetContext(CodeContext):
    caller: "ModelClient"
    providers: "Providers"
    sha: str | None

    def check_running(self) -> None:
        """Raise `Halt` once the job may start no more work."""
        if halt := self.caller.closed:
            raise halt


class Code(NamedTuple):
    """How to run a target's or a scorer's own code."""

    entry: str | list[str]  # a Python function's name, or a command
    setup: str | None
    timeout: float
    lock_files: Sequence[str] = ()
    concurrency: int | None = None
    fork: bool = True


class Target(Protocol):
    @property
    def concurrency(self) -> int:
        """How many draws are worth having in flight."""

    async def draw(self, request: Request) -> Drawn:
        """Raises `CaseFailed` or `Halt`."""


class SimulatedUser(BaseModel):
    """A model that talks to the target until it has reached its goal."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    model: ModelName
    goal: str = Field(min_length=1, description="Who the user is, and what they want.")
    opening: str | None = Field(None, description="The first message. Default: the case's `message`, if any.")
    max_turns: int = Field(5, ge=1, le=50, description="The most replies of the target.")
    params: dict[str, Any] = Field({}, description="Sent to the user's model as they are.")


class TargetSpec(BaseModel):
    """The `target` of a suite. Its fields are its options."""

    model_config = SimulatedUser.model_config

    kind: ClassVar[str]  # the key that selects this class
    runs_code: ClassVar[bool] = False
    uses_sources: ClassVar[bool] = False

    user: SimulatedUser | None = None

    @property
    def sources(self) -> list[str] | None:
        return None

    @property
    def draws_any_commit(self) -> bool:
        return True

    def models(self) -> list[str]:
        return []

    @abstractmethod
    def request(self, render: Render, fields: Mapping[str, Any]) -> Request:
        """All that determines this case's output, apart from source files. Raises `ValueError`.

        It is hashed into the draw key and stored, so it holds no secret, SHA, time limit or default.
        """

    def check_allowed(self, access: Access, request: Request) -> None:
        """Raise `ValueError` if the settings forbid this request."""
        if self.runs_code:
            access.check_code()

    @abstractmethod
    def open(self, context: TargetContext) -> AbstractAsyncContextManager[Target]: ...


class AppSpec(TargetSpec):
    """A target that is the user's own application, whose draws belong to its source files."""

    uses_sources = True

    source_patterns: list[str] | None = Field(
        None, alias="sources", min_length=1, description="Globs of the files that determine the output."
    )
    timeout: float = Field(120, gt=0, le=3600, description="Seconds for one output.")
    concurrency: int | None = Field(
        None, ge=1, le=256, description="The most outputs in flight on one worker. Default: 16 to 64."
    )

    @property
    def sources(self) -> list[str] | None:
        return self.source_patterns
