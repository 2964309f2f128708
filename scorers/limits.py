"""Limits on an output's length, latency and cost."""

from typing import Annotated, ClassVar, Literal

from scorers.base import Scorer
from scorers.options import Limit, Template, limit
from scorers.output import PASS, Output, Score, Unscorable, fail


def _within(amount: float | None, unit: str, least: float | str | None, most: float | str | None) -> Score:
    if amount is None:
        raise Unscorable(f"the output's count of {unit} is unknown")
    if least is not None and amount < float(least):
        return fail(f"{amount:.7g} {unit}, under the limit of {least:.7g}")
    if most is not None and amount > float(most):
        return fail(f"{amount:.7g} {unit}, over the limit of {most:.7g}")
    return PASS


class Length(Scorer):
    """The output's length is from `min` to `max`."""

    version: ClassVar[int] = 2

    type: Literal["length"]
    min: Annotated[float | str | None, Template(limit)] = None
    max: Annotated[float | str | None, Template(limit)] = None
    unit: Literal["characters", "words", "tokens"] = "characters"

    def check_options(self) -> None:
        if not self.min and self.max is None:
            raise ValueError("the length scorer needs a `max`, or a `min` above 0")
        if self.min is not None and self.max is not None and float(self.min) > float(self.max):
            raise ValueError("`min` of the length scorer is above its `max`")

    def score(self, output: Output) -> Score:
        if self.unit == "tokens":
            return _within(output.output_tokens, self.unit, self.min, self.max)
        text = output.text if self.verbatim else output.text.strip()
        parts = text.split() if self.unit == "words" else text
        return _within(len(parts), self.unit, self.min, self.max)


class Latency(Scorer):
    """The target answered within this time."""

    type: Literal["latency"]
    max_seconds: Limit

    def score(self, output: Output) -> Score:
        return _within(output.latency, "seconds", None, self.max_seconds)


class Cost(Scorer):
    """The draw cost at most this much."""

    type: Literal["cost"]
    max_usd: Limit

    def score(self, output: Output) -> Score:
        return _within(output.cost_usd, "US dollars", None, self.max_usd)
