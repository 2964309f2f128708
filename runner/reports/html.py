"""The report as one self-contained page, and the templates and chart axes that the pages share."""

import base64
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from runner.reports import wording
from runner.reports.model import Report
from runner.reports.text import clip, code_spans, visible
from runner.views.base import Interval
from runner.views.results import EvaluationResult

Z95 = 1.96


def to_html(*reports: Report) -> str:
    return environment("runner.reports").get_template("report.html").render(reports=reports)


def environment(*packages: str) -> Environment:
    """Has the templates of these packages, and their `style.css` in turn. Values are escaped and visible."""
    loaders = [PackageLoader(package) for package in packages]
    made = Environment(
        loader=ChoiceLoader(loaders),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    style = "".join(loader.get_source(made, "style.css")[0] for loader in loaders)
    policy = f"default-src 'none'; style-src {source_hash(style)}; img-src data:; base-uri 'none'"
    made.filters.update(clip=clip, prose=_prose, scoring_part=wording.scoring_part)
    made.globals.update(
        say=wording, Axis=Axis, noise_picture=noise_picture, stylesheet=Markup(style), policy=policy
    )
    return made


def source_hash(source: str) -> str:
    """Names one inline style or script in a content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _prose(text: str) -> Markup:
    parts = enumerate(code_spans(visible(text)))
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in parts)


def _shown(value: Any) -> Any:
    return visible(value) if type(value) is str else value


@dataclass(frozen=True, slots=True)
class Axis:
    """Positions are percentages, so that labels keep their size on a phone."""

    low: float
    high: float
    step: float

    @classmethod
    def covering(cls, values: Sequence[float], least_span: float = 0.01) -> "Axis":
        """The axis with round ends and about five steps that holds all the values."""
        low, high = min(values), max(values)
        if high - low < least_span:
            low, high = (low - least_span, high) if high >= 1 else (low, low + least_span)
        rough = (high - low) / 5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return cls(math.floor(round(low / step, 6)) * step, math.ceil(round(high / step, 6)) * step, step)

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        """From the top, as SVG counts."""
        return round(100 - self.at(value), 2)

    def ticks(self, sign: str = "") -> list[tuple[float, str]]:
        digits = 0 if self.step >= 1 else max(2, -math.floor(math.log10(self.step) + 1e-9))
        values = [self.low + n * self.step for n in range(round((self.high - self.low) / self.step) + 1)]
        return [(self.at(v), f"{v:{sign}z.{digits}f}" if round(v, digits) else "0") for v in values]


@dataclass(frozen=True, slots=True)
class Whisker:
    label: str
    value: float
    interval: Interval


@dataclass(frozen=True, slots=True)
class NoisePicture:
    """Differences and their intervals around zero; with nothing to compare, the mean by the threshold."""

    axis: Axis
    whiskers: list[Whisker]
    relative: bool
    mark: float  # zero, or the threshold
    noise: float | None  # how far one run strays from the mean, 95% of the time
    detectable_drop: float | None
    passed: bool


def noise_picture(result: EvaluationResult) -> NoisePicture | None:
    against = {"baseline": None if result.same_outputs else result.baseline, "reference": result.reference}
    whiskers = [
        Whisker(f"against the {name}", other.delta, other.interval)
        for name, other in against.items()
        if other and other.delta is not None and other.interval
    ]
    if whiskers:
        noise = Z95 * result.noise_floor.sd if result.noise_floor else None
        ends = [end for whisker in whiskers for end in whisker.interval]
        reach = max(noise or 0, 0.005)
        missable = None if result.verdict == "fail" else result.detectable_drop
        axis = Axis.covering([*ends, -reach, reach, -(missable or 0)])
        return NoisePicture(axis, whiskers, True, 0, noise, missable, result.verdict == "pass")
    if result.threshold is None:
        return None
    axis = Axis.covering([*result.interval, result.threshold])
    return NoisePicture(
        axis, [Whisker("mean", result.mean, result.interval)], False, result.threshold, None, None, False
    )
