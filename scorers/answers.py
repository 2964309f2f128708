"""Scorers of the number or the multiple-choice letter that an output settles on."""

import re
from collections import deque
from decimal import MAX_EMAX, MAX_PREC, Context, Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from scorers.base import Scorer
from scorers.options import Limit, Template, as_text
from scorers.output import PASS, Output, Score, brief, fail

NUMBER = re.compile(
    r"""
    (?=[-\u2010-\u2013\u2212\d.])   # lets the search skip other text quickly
    (?P<minus> (?<![\w)%-]) [-\u2010-\u2013\u2212] (?:\\?[$€£¥])? )?   # not the dash of 10-5 or A-5
    (?P<digits>
        (?: (?: \d{1,3} (?:(?:[,\u2009\u202f]|\{,\}|\\,|,\\!)\d{3})+ (?!\d) | \d+ )   # LaTeX too
            (?:\.\d+)?
          | (?<![\w.)]) \.\d+ )
        (?: [eE][-+]?\d{1,3} (?!\d) )?
    )
    """,
    re.VERBOSE,
)
UNGROUPED = str.maketrans("", "", ",\u2009\u202f{}\\!")
# In floats, 1.1 is further than 0.1 from 1, and long integers lose their last digits.
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX)


def _last_number(text: str) -> str | None:
    for match in deque(NUMBER.finditer(text), maxlen=1):
        digits = match["digits"].translate(UNGROUPED)
        return f"-{digits}" if match["minus"] else digits
    return None


def _expected(value: Any) -> str:
    if isinstance(value, list | dict) or (number := _last_number(as_text(value))) is None:
        raise ValueError(f"must be a number or text that holds one, not {brief(value)}")
    return number


class Numeric(Scorer):
    """The last number in the output equals the last number in the value."""

    type: Literal["numeric"]
    value: Annotated[Any, Template(_expected)]
    tolerance: Limit = Field(default=0.0, description="The largest difference that passes.")

    def score(self, output: Output) -> Score:
        number = _last_number(output.text)
        if number is None:
            return fail(f"expected {brief(self.value)}, got no number")
        if EXACT.subtract(Decimal(number), Decimal(self.value)).copy_abs() <= Decimal(str(self.tolerance)):
            return PASS
        return fail(f"expected {brief(self.value)}, got {brief(number)}")


# "A" and "I" before a word are English, unless that word shows them to be options.
LETTER = r"\b(?![AI] (?!(?:is|or|and|because)\b)[a-z])[A-Z](?![\w'\u2019-]|\.\w)"
ALONE = re.compile(r"\W{0,8}([A-Za-z])\W{0,8}")
STATED = re.compile(
    rf"(?:(?i:\banswer(?:\W{{1,4}}(?:is|option|choice)){{0,2}})|\\boxed(?:\{{\\text)?)\W{{1,8}}"
    rf"({LETTER}|[a-z](?=\)|[.*]{{0,3}}$))"
    rf"(?P<hedge>[)*]{{0,3}}(?: or | and |/|, ?(?=[(*]{{0,3}}[A-Z](?:[,.)]|$| or | and )))"
    rf"[(*]{{0,3}}{LETTER})?",
    re.MULTILINE,
)
LABEL = re.compile(r"^[ (*\[]{0,8}([A-Z])\*{0,2}[).:\]](?!\w)", re.MULTILINE)
MENTION = re.compile(LETTER)


def _letter(value: Any) -> str:
    match = ALONE.fullmatch(as_text(value).strip())
    if not match:
        raise ValueError(f"must be one letter, such as B, not {brief(value)}")
    return match[1].upper()


def _chosen(text: str) -> str | None:
    if alone := ALONE.fullmatch(text):
        return alone[1].upper()
    if stated := STATED.findall(text):
        letter, hedge = stated[-1]
        return None if hedge else str(letter).upper()
    letters = set(LABEL.findall(text) or MENTION.findall(text))
    return letters.pop() if len(letters) == 1 else None


class Choice(Scorer):
    """The output picks the option with this letter, and no other."""

    type: Literal["choice"]
    value: Annotated[str, Template(_letter)]

    def score(self, output: Output) -> Score:
        chosen = _chosen(output.text.strip())
        if chosen == self.value:
            return PASS
        return fail(f"expected {self.value}, got {chosen or 'no one choice'}")
