"""An app's steps in words, and where two outputs' steps part."""

import json
from collections.abc import Callable, Sequence
from itertools import takewhile, zip_longest
from operator import eq
from typing import NamedTuple

from runner.reports.wording import count, dollars
from runner.views.jobs import DrawView
from runner.views.steps import ModelStep, Step, ToolStep

_LEAD = 60
_FIRST = "first difference"


class Told(NamedTuple):
    title: str
    figures: str = ""  # these vary by chance, so they make no difference between two steps
    texts: Sequence[tuple[str, str]] = ()  # each with its label


def told(step: Step) -> Told:
    if isinstance(step, ToolStep):
        result = [] if step.result is None else [("result", step.result)]
        arguments = json.dumps(step.arguments, ensure_ascii=False, sort_keys=True)
        return Told(f"Tool {step.name}", "", [("arguments", arguments), *result])
    if not isinstance(step, ModelStep):
        return Told(f"{count(step.count, 'more step')}, not stored")
    texts = [(message.role, message.content) for message in step.messages]
    texts += [(label, text) for label, text in (("reply", step.reply), ("error", step.error)) if text]
    figures = [
        step.input_tokens and f"{step.input_tokens:,} tokens in, {step.output_tokens or 0:,} out",
        step.cost_usd and dollars(step.cost_usd),
        step.latency and f"{step.latency * 1000:,.0f} ms",
    ]
    return Told(f"Model {step.model}", ", ".join(each for each in figures if each), texts)


class Beside(NamedTuple):
    """One place in the order of steps, with each output's step there."""

    number: int
    steps: Sequence[Told | None]
    mark: str

    @property
    def first_difference(self) -> bool:
        return self.mark == _FIRST


def beside(draws: Sequence[DrawView]) -> list[Beside]:
    rows = list(zip_longest(*(map(told, draw.steps) for draw in draws)))
    marks = {}
    if all(draw.steps for draw in draws):  # an output with none may only predate them
        # A new prompt shows in the first step, long before the app does anything else.
        marks[_first(rows, lambda step: step.title)] = "first different call"
        marks[_first(rows, lambda step: (step.title, step.texts))] = _FIRST
    return [Beside(at + 1, row, marks.get(at, "")) for at, row in enumerate(rows)]


def _first(rows: Sequence[Sequence[Told | None]], part: Callable[[Told], object]) -> int | None:
    parts = ([step and part(step) for step in row] for row in rows)
    return next((at for at, row in enumerate(parts) if row[0] != row[-1]), None)


def apart_from(step: Told | None, other: Told | None) -> Told | None:
    """The step's texts that the other lacks, each from a little before the place where they part."""
    if not (step and other):
        return step
    texts, others = [], {label: text for label, text in other.texts if (label, text) not in step.texts}
    for label, text in step.texts:
        if (label, text) not in other.texts:
            start = sum(takewhile(bool, map(eq, text, others.get(label, "")))) - _LEAD
            texts.append((label, f"…{text[start:]}" if start > 0 else text))
    return step._replace(texts=texts)


def typical(draws: Sequence[DrawView], mean: float | None) -> int:
    """The place of the output whose score is nearest to the mean."""
    gaps = [2 if draw.score is None else abs(draw.score - (mean or 0)) for draw in draws]
    return gaps.index(min(gaps))


def own_calls(draw: DrawView) -> list[object]:
    """The tool calls that its steps do not show already."""
    shown = [(step.name, step.arguments) for step in draw.steps if isinstance(step, ToolStep)]
    return [call for call in draw.tool_calls if (call["name"], call["arguments"]) not in shown]


def turns(draw: DrawView) -> list[tuple[str, str]]:
    """Who said what."""
    said = []
    for turn in draw.conversation:
        calls = [json.dumps(call, ensure_ascii=False) for call in turn.get("tool_calls", ())]
        said.append((turn["role"], "\n".join(filter(None, [turn["content"], *calls]))))
    return said
