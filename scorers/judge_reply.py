"""Read a judge's own grade from its reply, which may also quote grades planted in the output."""

import json
import math
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from scorers.output import Score, Unscorable, brief
from scorers.thinking import CLOSING, TAG, end_of_thinking
from scorers.unicode import unescaped

# Each object costs up to one pass over the reply and the output.
MAX_OBJECTS = 64
MAX_MENDED = 20_000
OPENING = re.compile(r"""\{\s*+(?:["']|/[/*])""")
UNFINISHED = re.compile(r""""score"|'score'\s*+:|\{\s*+(?:"|\Z)""")
# A comment that holds a score may be the end of a quotation that was not escaped, so it stays an error.
STRING_OR_SLIP = re.compile(
    r"""
    (?P<quote>["']) (?P<text> (?:(?!(?P=quote))[^\\]|\\.)*+ ) (?P<closed>(?P=quote))?
    | (?://|\#) (?:(?!score["'])[^\n}])*+ | /\* (?:(?!score["']|\*/).){0,500}+ \*/
    | ,(?=\s*+(?://[^\n]*+\s*+)?[}\]])
    """,
    re.VERBOSE | re.DOTALL,
)
IN_STRING = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})|[\\"]')
# Stand-ins of one character, so that every position in a mended reply is the same as in the reply.
STAND_INS = {"\\": "\ufdd0", '"': "\ufdd1"}
RESTORED = str.maketrans({stand_in: character for character, stand_in in STAND_INS.items()})
WRITTEN_SCORE = re.compile(r"""score[\\"'\s]*+[:=][\\"'\s]*+(\d*+\.?\d*+)""")
NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    # A quotation that is not escaped can add a second score to the judge's own object.
    if len(found) < len(pairs) and sum(key == "score" for key, _ in pairs) > 1:
        found["score"] = "given twice"
    return found


# Unlike orjson, this can stop at the end of an object, and lets a string hold a line break.
DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=float, strict=False)


@dataclass(slots=True)
class Grade:
    written: Any
    score: float  # NaN unless a number was written
    reasoning: str
    start: int
    end: int


def read_grade(reply: str | None, graded: str, worst: float) -> Score:
    """The judge's grade of the text `graded`, or Unscorable where it is in doubt.

    `worst` is the score that serves the output least: 0, or 1 under negation.
    """
    reply = (reply or "").strip()
    if (tag := TAG.match(reply)) and tag[0].lower() in CLOSING:
        reply = reply[end_of_thinking(reply, tag) or len(reply) :]
    grades, rest_from = _grades(reply)
    if not grades:
        raise Unscorable("it holds no complete JSON object with a score" if reply else "it is empty")
    if UNFINISHED.search(reply, rest_from):
        raise Unscorable("it ends in broken or cut-off JSON")
    grade = _final(grades, reply, graded, worst)
    if not 0 <= grade.score <= 1:
        raise Unscorable(f"its score is {brief(grade.written)}, not a number from 0 to 1")
    return Score(grade.score, grade.reasoning.encode(errors="replace").decode() or None)


def _final(grades: list[Grade], reply: str, graded: str, worst: float) -> Grade:
    own = _not_quoted(grades, reply, graded)
    last = grades[-1]
    if not own:
        # Were this left unscored, an output could escape a failing grade by predicting it.
        if last.score == worst and not reply[last.end :].strip("`\n\r "):
            return last
        raise Unscorable("its only score is one that the output holds")
    final = own[-1]
    if len(grades) > 1:
        # An apparent quotation after it may be the real grade, and this one a reworded quotation.
        rivals = own + [grade for grade in grades if grade.start > final.start]
        if any(abs(rival.score - worst) < abs(final.score - worst) for rival in rivals):
            raise Unscorable("it holds scores that disagree")
        later = pairwise(grade for grade in grades if grade.start >= final.start)
        if UNFINISHED.search(" ".join(reply[before.end : after.start] for before, after in later)):
            raise Unscorable("its score is followed by broken JSON")
    return final


def _grades(reply: str) -> tuple[list[Grade], int]:
    """The outermost objects that have a score, and where the last whole object ends."""
    grades: list[Grade] = []
    position = end = 0
    for _ in range(MAX_OBJECTS + 1):
        opening = OPENING.search(reply, position)
        if not opening:
            return grades, end
        start = opening.start()
        try:
            found, position = _object_at(reply, start)
        except json.JSONDecodeError as error:
            position = _after_broken(reply, start, error.pos)
            continue
        except RecursionError:
            break
        if "score" in found:
            reasoning = found.get("reasoning") or found.get("reason") or ""
            text = reasoning.translate(RESTORED) if isinstance(reasoning, str) else brief(reasoning, 500)
            grades.append(Grade(found["score"], _number(found["score"]), text, start, position))
            end = position
        elif not UNFINISHED.search(reply, end, start):
            end = position
    raise Unscorable("it holds too much JSON")


def _object_at(reply: str, start: int) -> tuple[dict[str, Any], int]:
    """An object and its end. Comments, LaTeX, single quotes and a last comma are forgiven.

    Libraries that repair JSON also complete what is cut off, and so can make up a grade.
    """
    try:
        return DECODER.raw_decode(reply, start)
    except json.JSONDecodeError:
        end = start + MAX_MENDED
        mended = reply[:start] + STRING_OR_SLIP.sub(_mended, reply[start:end]) + reply[end:]
        return DECODER.raw_decode(mended, start)


def _mended(part: re.Match[str]) -> str:
    if not part["quote"]:
        return " " * len(part[0])
    text = IN_STRING.sub(lambda escape: STAND_INS.get(escape[0], escape[0]), part["text"])
    return f'"{text}"' if part["closed"] else part[0]


def _after_broken(reply: str, start: int, broken_at: int) -> int:
    """Skip what is nested in a broken object, but not the next one, whose `{"` ended an unclosed string."""
    brace = reply.rfind("{", start + 1, broken_at)
    return brace if brace > 0 and OPENING.fullmatch(reply, brace, broken_at) else broken_at


def _number(written: Any) -> float:
    try:
        return float(written) if isinstance(written, float | str) else math.nan
    except ValueError:
        return math.nan


def _not_quoted(grades: list[Grade], reply: str, graded: str) -> list[Grade]:
    """Leave out each grade that the output holds, in any layout, whole or shortened."""
    graded = _plain(graded)
    if "score" not in graded:
        return grades
    letters = _letters(graded)
    planted = set(map(_number, WRITTEN_SCORE.findall(graded)))
    return [
        grade
        for grade in grades
        if _letters(reply[grade.start : grade.end]) not in letters
        and not (grade.score in planted and _letters(grade.reasoning) in letters)
    ]


def _plain(text: str) -> str:
    return unescaped(text).casefold()


def _letters(text: str) -> str:
    return NOT_ALPHANUMERIC.sub("", _plain(text))
