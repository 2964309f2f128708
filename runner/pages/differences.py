"""Two texts as HTML, with what differs marked."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from markupsafe import Markup
from rapidfuzz.distance import Levenshtein

from runner.reports.text import visible

# Alignment takes time quadratic in the pieces, so long texts are aligned by sentence first.
_MOST_PIECES = 4000
_SENTENCE = re.compile(r"[^.!?\n。]+[.!?\n。]*|[.!?\n。]+")
# Scripts from U+2E80 on put no spaces between words, and are compared by character.
_WORD = re.compile(r"[^\W\u2e80-\U0010ffff]+ ?|\s+|. ?")


def marked(texts: Sequence[str], around: int | None = None) -> list[Markup]:
    """Of two texts, the first gets `<del>` and the second `<ins>`. A text alone is only escaped.

    With `around`, only that many characters are kept on either side of each difference.
    """
    shown = [visible(text) for text in texts]
    if len(shown) != 2:
        return [Markup.escape(text) for text in shown]
    runs = list(_runs(shown[0], shown[1], (_SENTENCE, _WORD)))
    runs = list(_near_differences(runs, around)) if around else runs
    return [
        Markup("".join(_tagged(old, "del" if old != new else None) for old, new in runs)),
        Markup("".join(_tagged(new, "ins" if old != new else None) for old, new in runs)),
    ]


def _near_differences(runs: Sequence[tuple[str, str]], around: int) -> Iterator[tuple[str, str]]:
    groups = [(same, list(group)) for same, group in groupby(runs, key=lambda run: run[0] == run[1])]
    for at, (same, group) in enumerate(groups):
        text = "".join(old for old, _ in group)
        if same and len(text) > 3 * around:
            text = (text[:around] if at else "") + " […] " + (text[-around:] if groups[at + 1 :] else "")
        yield from [(text, text)] if same else group


def _tagged(text: str, tag: str | None) -> str:
    return f"<{tag}>{escape(text)}</{tag}>" if tag and text else escape(text)


def _runs(old: str, new: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[tuple[str, str]]:
    """Pairs that add up to the two texts. Those that differ are split again by the next pattern."""
    if old == new or not (old and new and patterns):
        yield old, new
        return
    left, right = patterns[0].findall(old), patterns[0].findall(new)
    for old_run, new_run in _aligned(left, right):
        yield from _runs(old_run, new_run, patterns[1:])


def _aligned(left: list[str], right: list[str]) -> Iterator[tuple[str, str]]:
    """Equal and differing runs in turn. Past the limit, each window is aligned alone, which marks more."""
    for start in range(0, max(len(left), len(right)), _MOST_PIECES):
        old, new = left[start : start + _MOST_PIECES], right[start : start + _MOST_PIECES]
        i = j = 0
        for a, b, size in Levenshtein.editops(old, new).as_matching_blocks():
            yield "".join(old[i:a]), "".join(new[j:b])
            same = "".join(old[a : a + size])
            yield same, same
            i, j = a + size, b + size
