"""Geometry for a suite's charts, in percentages of the plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import ceil

from runner.reports.html import Z95, Axis
from runner.views.suites import DaySpend, SeriesPoint

MOST_DOTS = 80
_MOST_STRIPS = 30  # each is a stop of the Tab key
_LABEL_GAP = 12  # what an offset's label needs on a phone


@dataclass(frozen=True, slots=True)
class Dot:
    x: float
    y: float
    point: SeriesPoint


@dataclass(frozen=True, slots=True)
class Break:
    x: float
    point: SeriesPoint  # the first after it
    labelled: bool


@dataclass(frozen=True, slots=True)
class Strip:
    """A full-height link that selects one of the commits behind it, so that a finger need not hit a dot."""

    x: float
    width: float
    point: SeriesPoint


@dataclass(frozen=True, slots=True)
class SeriesChart:
    """`line`, `band` and `reference` are SVG paths. None of them crosses a break."""

    axis: Axis
    line: str
    band: str
    reference: str
    dots: list[Dot]
    breaks: list[Break]
    strips: list[Strip]
    selected: Dot
    earlier: SeriesPoint | None  # than the selected one
    later: SeriesPoint | None


@dataclass(frozen=True, slots=True)
class SpendChart:
    axis: Axis
    days: Sequence[DaySpend]
    slot: float  # a day's width
    spent: float
    saved: float


def series_chart(series: Sequence[SeriesPoint], job: str | None) -> SeriesChart | None:
    """The point of `job` is selected, or else the latest."""
    if not series:
        return None
    references = [point.reference_mean for point in series if point.reference_mean is not None]
    axis = Axis.covering([*(end for point in series for end in _noise(point)), *references])
    slot = 100 / len(series)
    dots = [Dot(round((at + 0.5) * slot, 2), axis.down(point.mean), point) for at, point in enumerate(series)]
    restarts = [at for at, point in enumerate(series) if at and point.restart]
    stretches = [dots[start:end] for start, end in pairwise([0, *restarts, len(dots)])]
    # In a long series dots would hide the line, so only the latest that did not pass get one.
    notable = [dot for dot in dots if len(dots) <= MOST_DOTS or dot.point.verdict in ("fail", "inconclusive")]
    selected = next((at for at, point in enumerate(series) if point.job == job), len(series) - 1)
    return SeriesChart(
        axis=axis,
        line="".join(_path([(dot.x, dot.y) for dot in stretch]) for stretch in stretches),
        band="".join(_band(stretch, axis, slot) for stretch in stretches),
        reference="".join(_reference(stretch, axis, slot) for stretch in stretches),
        dots=notable[-MOST_DOTS:],
        breaks=[
            Break(round(at * slot, 2), series[at], following is None or (following - at) * slot >= _LABEL_GAP)
            for at, following in zip(restarts, [*restarts[1:], None], strict=False)
        ],
        strips=_strips(series, slot),
        selected=dots[selected],
        earlier=series[selected - 1] if selected else None,
        later=series[selected + 1] if selected + 1 < len(series) else None,
    )


def _strips(series: Sequence[SeriesPoint], slot: float) -> list[Strip]:
    """Of several commits, a strip selects one that restarts the line or failed, or else the latest."""
    size, strips = ceil(len(series) / _MOST_STRIPS), []
    for at in range(0, len(series), size):
        points = series[at : at + size]
        point = max(reversed(points), key=lambda point: (bool(point.restart), point.verdict == "fail"))
        strips.append(Strip(round(at * slot, 2), round(len(points) * slot, 2), point))
    return strips


def spend_chart(days: Sequence[DaySpend]) -> SpendChart | None:
    spent, saved = sum(day.cost_usd for day in days), sum(day.saved_usd for day in days)
    if not spent + saved:
        return None
    axis = Axis.covering([0, *(day.cost_usd + day.saved_usd for day in days)], least_span=0.0001)
    return SpendChart(axis, days, 100 / len(days), spent, saved)


def _noise(point: SeriesPoint) -> tuple[float, float]:
    return max(0, point.mean - Z95 * point.stderr), min(1, point.mean + Z95 * point.stderr)


def _path(corners: Sequence[tuple[float, float]]) -> str:
    return "M" + "L".join(f"{x:.2f} {y:.1f}" for x, y in corners)


def _band(stretch: Sequence[Dot], axis: Axis, slot: float) -> str:
    first, last = stretch[0], stretch[-1]
    columns = [(first.x - slot / 2, first), *((dot.x, dot) for dot in stretch), (last.x + slot / 2, last)]
    ends = [(x, *map(axis.down, _noise(dot.point))) for x, dot in columns]
    return _path([*((x, low) for x, low, _ in ends), *((x, high) for x, _, high in reversed(ends))]) + "Z"


def _reference(stretch: Sequence[Dot], axis: Axis, slot: float) -> str:
    corners = []
    for mean, level in groupby(stretch, key=lambda dot: dot.point.reference_mean):
        if mean is not None:
            xs = [dot.x for dot in level]
            corners += [(xs[0] - slot / 2, axis.down(mean)), (xs[-1] + slot / 2, axis.down(mean))]
    return _path(corners) if corners else ""
