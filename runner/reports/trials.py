"""The sections of a trial's report: the variants' table, and their outputs."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from runner.reports.metrics import METRICS_SHOWN
from runner.reports.sections import Sample, Section, Table
from runner.reports.text import clip
from runner.reports.wording import (
    MISSING,
    Tone,
    count,
    is_expected,
    score,
    shown_output,
    signed,
    signed_span,
)
from runner.views.base import Unit, figure
from runner.views.jobs import CaseOutputs, DrawView, Job
from runner.views.results import TrialResult, Variant
from scorers.files import in_words

_DISAGREEMENTS_PRINTED = 3
_GIVEN_LENGTH = 2000
_USAGE: dict[str, Unit] = {"cost": "usd", "tokens": "tokens", "latency": "seconds", "latency_p95": "seconds"}
_DIFFERENCES = {"better": "better", "worse": "worse", "unclear": "could be noise", None: ""}


def reason(result: TrialResult) -> str:
    first, *others = result.variants
    size = f"{count(result.cases, 'case')}, {count(result.repeats, 'output')} each"
    if not others:
        mean = "No output could be scored" if first.mean is None else f"The mean is {score(first.mean)}"
        return f"{mean} on {size}. A trial's outputs never count towards a verdict."
    found = [
        f"{word.capitalize()} than {first.name}: {'; '.join(names)}."
        for word in ("better", "worse")
        if (names := [each.name for each in others if each.difference == word])
    ]
    clear = " ".join(found) or f"None is clearly better or worse than {first.name}."
    return f"{len(result.variants)} variants on {size}. {clear}"


def sections(job: Job, result: TrialResult) -> Iterator[Section]:
    shown = len(job.outputs)
    if result.variants[1:]:
        yield Section("variants", "Variants", _table(result.variants), lines=[*_cautions(result)])
        yield _breakdown(result.variants)
        title = f"The variants disagree on {count(result.disagreements, 'case')}"
        more = [f"These are the {shown:,} where they differ most."] * (shown < result.disagreements)
        yield Section("disagreements", title, samples=list(map(_side_by_side, job.outputs)), lines=more)
    else:
        more = [f"These are the {shown:,} lowest. For all: `fairdraw diff {job.id} --show all`"]
        samples = list(map(_in_full, job.outputs))
        yield Section("outputs", "Outputs", samples=samples, lines=more * (shown < result.cases))
        yield _breakdown(result.variants)
    yield Section("notes", "Notes", lines=[*_caveats(result), *result.notes])


def for_terminal(job: Job, link: str | None, sections: Sequence[Section]) -> list[Section]:
    """A comparison's cases go first, and only a few, or they would push its table off the screen."""
    found = list(sections)
    for section in sections:
        if section.key == "disagreements":
            found.remove(section)
            if section.samples[_DISAGREEMENTS_PRINTED:]:
                more = [f"For more, side by side: {link or f'`fairdraw show {job.id} --html compare.html`'}"]
                section = replace(section, samples=section.samples[:_DISAGREEMENTS_PRINTED], lines=more)
            found.insert(0, section)
    return found


def _in_full(case: CaseOutputs) -> Sample:
    mean, draws = case.variants[0].mean, case.variants[0].draws
    tone: Tone = "good" if mean == 1 else "bad" if mean == 0 else "warn"
    titles = [f"Repeat {number}: {score(draw.score)}" for number, draw in enumerate(draws, 1)]
    outputs = list(zip(titles if draws[1:] else [""], draws, strict=False))
    return Sample(f"{case.case}: {score(mean)}", tone, _given(case), outputs)


def _side_by_side(case: CaseOutputs) -> Sample:
    """Variants with the same output and mean share a place."""
    alike: dict[tuple[str, str], list[tuple[int, DrawView]]] = defaultdict(list)
    for number, variant in enumerate(case.variants, 1):
        for draw in variant.draws:
            alike[shown_output(draw), score(variant.mean)].append((number, draw))
    outputs = []
    for (_, mean), ((first, draw), *others) in alike.items():
        also = f" (also {', '.join(str(number) for number, _ in others)})" if others else ""
        lost = draw.model_copy(update={"scores": [each for each in draw.scores if each.value != 1]})
        outputs.append((f"{first}. {clip(case.variants[first - 1].name, 60)}{also}: mean {mean}", lost))
    return Sample(case.case, "neutral", _given(case), outputs)


def _given(case: CaseOutputs) -> list[tuple[str, str]]:
    """The case's fields, and any further value that a scorer expects."""
    fields = {name: _text(value) for name, value in case.fields.items() if name != "id"}
    expected = {name: text for name, text in fields.items() if is_expected(name)}
    inputs = {name: text for name, text in fields.items() if name not in expected}
    for scorer, value in case.expected.items():
        if _text(value) not in expected.values():
            expected[f"for {scorer}"] = _text(value)
    return [
        (label, clip(in_words(f"{name}: {text}" if len(found) > 1 else text), _GIVEN_LENGTH))
        for label, found in (("Input", inputs), ("Expected", expected))
        for name, text in found.items()
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _table(variants: Sequence[Variant]) -> Table:
    header = ["Variant", "Mean", "Difference", "95% interval", "Real?", "Cost", "Tokens", "Latency", "p95"]
    rows = [
        [
            f"{number}. {each.name}",
            score(each.mean),
            signed(each.delta) if number > 1 else "",
            signed_span(each.delta_interval) if number > 1 else "",
            "same requests" if each.delta_interval == (0, 0) else _DIFFERENCES[each.difference],
            *(_usage(each, name) for name in _USAGE),
        ]
        for number, each in enumerate(variants, 1)
    ]
    return Table(header, rows, figures=(1, 2, 3, 5, 6, 7, 8))


def _usage(variant: Variant, metric: str) -> str:
    value = variant.value_of(metric)
    return MISSING if value is None else figure(value * (1000 if metric == "cost" else 1), _USAGE[metric])


def _cautions(result: TrialResult) -> Iterator[str]:
    others = len(result.variants) - 1
    widened = f", and allow for there being {others} comparisons" if others > 1 else ""
    yield "Cost is for 1,000 outputs, without judges. Tokens and latency are for one output."
    yield f"Differences are from the first variant. The intervals hold for similar cases too{widened}."
    luck = f": by about {score(result.luck_of_best)}, if all are equally good" if result.luck_of_best else ""
    yield (
        f"The best of {others + 1} tends to look better than it is{luck}. `fairdraw run` measures the one "
        "that you pick afresh, since these outputs never count towards a verdict."
    )


def _breakdown(variants: Sequence[Variant]) -> Section:
    """A row for each class with a rule, scorer and tag, and a column for each variant."""
    every = list(dict.fromkeys(metric.name for each in variants for metric in each.metrics))
    scorers, tags = ([name for name in every if name.startswith(kind)] for kind in ("scorer:", "tag:"))
    classes = [name for name in every if ":" in name and not name.startswith(("scorer:", "tag:"))]
    names = [*classes, *(scorers if scorers[1:] else []), *tags]
    rows = [[name, *(score(each.value_of(name)) for each in variants)] for name in names[:METRICS_SHOWN]]
    columns = range(1, len(variants) + 1)
    header = ["Metric", *(map(str, columns) if variants[1:] else ["Value"])]
    more = [f"And {len(names) - len(rows):,} more, in --json."] if names[METRICS_SHOWN:] else []
    return Section("breakdown", "Metrics", Table(header, rows, columns) if rows else None, lines=more)


def _caveats(result: TrialResult) -> Iterator[str]:
    for each in result.variants:
        whose = f"{each.name}: " if result.variants[1:] else ""
        if whose and each.mean is not None and each.value_of("cost") is None:
            yield f"{whose}its cost is not known. A model needs `prices` in the settings to get one."
        if each.errored_draws:
            yield f"{whose}{count(each.errored_draws, 'output')} ended in an error, which scores 0."
        if each.unscored_draws:
            yield f"{whose}{count(each.unscored_draws, 'output')} could not be scored. Run again to retry."
        if each.cut_off_draws:
            cut = count(each.cut_off_draws, "output")
            yield f"{whose}{cut} ended at the token limit. Raise `max_tokens` in `params`, or remove it."
