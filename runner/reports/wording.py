"""How figures and states are written, the same in every format."""

import json
import math
from datetime import UTC, datetime
from typing import Literal

from runner.reports.text import clip
from runner.views.base import Interval
from runner.views.jobs import CaseDiff, CasePoint, DrawView, JobSummary, ListedJob
from runner.views.results import Changes

Tone = Literal["good", "bad", "warn", "neutral"]

MISSING = "-"
EXCERPT_LENGTH = 400
REASONS_SHOWN = 3
KINDS = {
    "evaluate": "Evaluation",
    "noise_floor": "Noise floor",
    "rescore": "Rescore",
    "calibration": "Judge calibration",
    "trial": "Trial",
    "comparison": "Comparison",
}
_CASES = {"unchanged": "unchanged or within noise", "failed": "behind the verdict"}
_TONES: dict[str, Tone] = {
    "pass": "good",
    "improved": "good",
    "fail": "bad",
    "degraded": "bad",
    "newly_erroring": "bad",
    "inconclusive": "warn",
    "error": "warn",
    "over_budget": "warn",
}


def tone(name: str) -> Tone:
    """Of a verdict, a state or a change."""
    return _TONES.get(name, "neutral")


def words(name: str) -> str:
    return name.replace("_", " ")


def score(value: float | None) -> str:
    return MISSING if value is None else f"{value:.3f}"


def signed(value: float | None) -> str:
    return MISSING if value is None else f"{value:+z.3f}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def span(interval: Interval | None) -> str:
    return MISSING if interval is None else " to ".join(map(score, interval))


def signed_span(interval: Interval | None) -> str:
    return MISSING if interval is None else " to ".join(map(signed, interval))


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unpriced"
    digits = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.01 else 2  # a draw costs far under a cent
    return f"${amount:,.{digits}f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def can_miss(drop: float) -> str:
    return f"Drops smaller than {score(drop)} can be missed."


def short(sha: str | None) -> str:
    return sha[:8] if sha else "working tree"


def revision(job: JobSummary) -> str:
    return short(None if job.working_tree else job.sha)


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def sentence(text: str) -> str:
    """An error's message, which starts in lower case and may end in a traceback."""
    first = text.partition(" ")[0]
    text = text[0].upper() + text[1:] if first.isalpha() else text
    return text if "\n" in text or text.endswith(".") else f"{text}."


def cases_of(name: str) -> str:
    """A count or a filter of cases."""
    return _CASES.get(name) or words(name)


def counts(changes: Changes) -> str:
    return ", ".join(f"{number:,} {cases_of(change)}" for change, number in changes)


def change_of(case: CaseDiff | CasePoint) -> str:
    """A case counts as unchanged until it moves beyond its own noise, but its figures show any move."""
    if case.change != "unchanged":
        return words(case.change)
    if case.delta is None:
        return "not compared"
    moved = round(case.delta, 3)
    return f"{'lower' if moved < 0 else 'higher'} but within its noise" if moved else "unchanged"


def scoring_part(part: str) -> str:
    """`scorer helpful: rubric` as `the rubric of the scorer helpful`."""
    scorer, _, option = part.rpartition(": ")
    if part.startswith("judge build of "):
        return f"the provider's version of the judge {part.removeprefix('judge build of ')}"
    return f"the `{option}` of the {scorer}" if scorer else f"the {part}"


def marks(case: CaseDiff) -> list[str]:
    """What sets a case apart, besides its change."""
    severity = None if case.severity == "normal" else f"{case.severity} severity"
    return [mark for mark in (severity, case.listed, "quarantined" if case.quarantined else None) if mark]


def compared(case: CaseDiff) -> bool:
    """A case with nothing before it counts as unchanged, but calling it so would mislead."""
    return case.before is not None or case.change != "unchanged"


def standing(case: CaseDiff) -> str:
    """As in `1.000 → 0.333, degraded, high severity`."""
    return ", ".join([movement(case), *([change_of(case)] if compared(case) else []), *marks(case)])


def movement(case: CaseDiff) -> str:
    return " → ".join(score(side.mean) for side in (case.before, case.after) if side)


def is_expected(field: str) -> bool:
    """Whether a case's field, going by its name, holds the right answer."""
    return field.lower().startswith(("expected", "answer", "reference", "ideal", "gold", "label"))


def shown_output(draw: DrawView) -> str:
    if draw.error is not None:
        return f"(error) {draw.error}"
    if draw.pruned:
        return "(the text was pruned)"
    if draw.text.strip():
        return draw.text + ("…" if draw.cut else "")
    return f"(tool calls) {json.dumps(draw.tool_calls, ensure_ascii=False)}" if draw.tool_calls else "(empty)"


def excerpts(case: CaseDiff) -> list[tuple[str, str]]:
    """A typical output of each side, then why the newer one lost points, each with its label."""
    before, after = (side.example if side else None for side in (case.before, case.after))
    outputs = [("Before", before), ("After" if before else "Output", after)]
    found = [(label, shown_output(draw)) for label, draw in outputs if draw]
    lost = [each for each in after.scores if each.reason and each.value != 1] if after else []
    found += [("Why", f"{each.scorer}: {each.reason}") for each in lost[:REASONS_SHOWN]]
    if (side := case.after) and side.error is not None and side.errored < side.draws:
        found.append(("Error", f"In {side.errored} of {count(side.draws, 'repeat')}: {side.error}"))
    return [(label, clip(text, EXCERPT_LENGTH)) for label, text in found]


def outcome(job: ListedJob) -> str:
    """A listed job's verdict, else its state, with its kind where that is not an evaluation."""
    if job.verdict:
        return job.verdict + (", overridden" if job.overridden else "")
    if job.kind == "evaluate":
        return words(job.state)
    return words(job.kind) + ("" if job.state == "done" else f", {words(job.state)}")
