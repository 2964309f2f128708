"""What all scorers share. A scorer that is bound to one case is called a check."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from scorers.extract import Extract
from scorers.options import Template, is_template
from scorers.output import Output, Score
from scorers.unicode import composed


class UserFunction(NamedTuple):
    name: str  # module:function
    snapshot: str | None  # the id of its source files
    setup: str | None
    timeout: float


class Calls(Protocol):
    """The calls that a worker makes for a scorer. Each raises Unscorable if this one request is refused."""

    async def ask(self, model: str, messages: list[dict[str, Any]], params: dict[str, Any]) -> str | None: ...

    async def files(self, names: Sequence[str]) -> dict[str, str]:
        """The data URL of each of a case's files."""

    async def embed(self, model: str, texts: list[str]) -> list[list[float]]: ...

    async def run_function(self, function: UserFunction, arguments: list[Any]) -> Any: ...


class Scorer(BaseModel):
    """A scorer's fields are its options. It implements `score`, or `score_async` if it calls out."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    # Raise this whenever the same output and options could get another score.
    version: ClassVar[int] = 1
    # Fields that fairdraw fills in, and that a suite cannot set.
    internal: ClassVar[tuple[str, ...]] = ()
    calls_out: ClassVar[bool] = False
    reads_steps: ClassVar[bool] = False  # it looks at tool calls or at earlier turns

    type: str
    name: str | None = Field(default=None, min_length=1, description="Its name in reports.")
    weight: float = Field(default=1.0, gt=0, description="Its share in an output's score.")
    negate: bool = Field(default=False, description="Give 1 minus the score.")
    extract: Extract | None = Field(default=None, description="Score only this part of the output.")
    verbatim: bool = Field(default=False, description="Score the text exactly as it came, thinking included.")

    @field_validator("*")
    @classmethod
    def _read_constant(cls, value: Any, info: ValidationInfo) -> Any:
        read = _readers(cls).get(info.field_name or "")
        if read is None or is_template(value) or (value is None and _defaults(cls)[info.field_name] is None):
            return value
        return read(value) if cls.calls_out or info.data.get("verbatim") else composed(read(value))

    def score(self, output: Output) -> Score:
        raise NotImplementedError

    async def score_async(self, output: Output, calls: Calls) -> Score:
        raise NotImplementedError

    def models(self) -> list[str]:
        """The provider/model names that it calls."""
        return [self.__dict__["model"]] if "model" in self.__dict__ else []

    def from_case(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The options that it takes from a case without a template."""
        return {}

    def check_options(self) -> None:
        """Raise ValueError if a check's options, each of them usable, do not fit together."""

    def bind(self, render: Callable[[Any], Any], fields: Mapping[str, Any]) -> Self:
        """The check for one case: this very object if nothing in it depends on the case."""
        options = self.from_case(fields)
        for option, read in self._varying:
            rendered = render(getattr(self, option))
            try:
                options[option] = (
                    read(rendered) if self.calls_out or self.verbatim else composed(read(rendered))
                )
            except ValueError as error:
                raise ValueError(f"`{option}` of the {self.type} scorer {error}") from None
        check = self.unvalidated(self.__dict__ | options) if options else self
        check.check_options()
        return check

    def identity(self) -> dict[str, Any]:
        """All that determines the score. Defaults are left out, so a new option keeps stored keys."""
        values = self.__dict__
        identity = {"type": self.type, "version": self.version}
        for option, default in _defaults(self.__class__).items():
            if values[option] != default and option != "name" and option != "weight":
                identity[option] = values[option]
        return identity

    @classmethod
    def unvalidated(cls, options: Mapping[str, Any]) -> Self:
        """Build from options that were validated before, in a fraction of `model_construct`'s time."""
        check = cls.__new__(cls)
        check.__setstate__({"__dict__": {**_defaults(cls), **options}, "__pydantic_fields_set__": set()})
        return check

    @cached_property
    def _varying(self) -> list[tuple[str, Callable[[Any], Any]]]:
        return [each for each in _readers(self.__class__).items() if is_template(getattr(self, each[0]))]


@cache
def _readers(scorer: type[Scorer]) -> dict[str, Callable[[Any], Any]]:
    marks = [(option, mark) for option, field in scorer.model_fields.items() for mark in field.metadata]
    return {option: mark.read for option, mark in marks if isinstance(mark, Template)}


@cache
def _defaults(scorer: type[Scorer]) -> dict[Any, Any]:
    return {option: field.default for option, field in scorer.model_fields.items()}
