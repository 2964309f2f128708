"""What a scorer returns."""

from dataclasses import dataclass


@dataclass(slots=True, frozen=True)
class Score:
    value: float | None  # in 0..1, or None for unscored
    reason: str | None = None


class Unscorable(Exception):
    """This output cannot be scored, for the reason given. It is neither a 0 nor a pass."""


class Misshapen(Exception):
    """The output lacks what the check looks at, or fails an assertion. It scores 0, negated or not."""


PASS = Score(1.0)


def fail(reason: str) -> Score:
    return Score(0.0, reason)


def brief(value: object, limit: int = 80) -> str:
    """A value as it is quoted in a reason: short, on one line, with control characters escaped."""
    shown = repr(value[: limit + 1] if isinstance(value, str) else value)
    return shown if len(shown) <= limit + 2 else shown[:limit] + "..."
