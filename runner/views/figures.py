"""How a metric's value is written, in a verdict's reason and in reports."""

from math import floor, log10

from runner.views.base import Unit

_SHAPES: dict[Unit, str] = {"usd": "${}", "seconds": "{} s"}


def figure(value: float, unit: Unit) -> str:
    """Scores have three decimals, and amounts at least three digits: an output costs far under a cent."""
    if unit in ("score", "cases"):
        return f"{value:z.3f}" if unit == "score" else f"{value:,.0f}"
    digits = min(max(0, 2 - floor(log10(value))), 9) if value > 0 else 0
    return _SHAPES.get(unit, "{}").format(f"{value:,.{digits}f}")
