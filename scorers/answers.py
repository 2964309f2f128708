"""Scorers of the number or the multiple-choice letter that an output settles on."""

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from scorers.base import Scorer
from scorers.options import Limit, Template, as_text
from scorers.output import PASS, Output, Score, brief, fail
from scorers.unicode import plain

# The words with which an output states its answer. "A common answer is 9" states somebody else's.
ANSWERS = ("answer", "答案", "答え", "正解", "정답", "respuesta", "réponse", "antwort", "ответ")
ANSWER = rf"(?<!wrong\ )(?<!incorrect\ )(?<!common\ )(?<!tempting\ )(?<!if\ the\ )(?:{'|'.join(ANSWERS)})"
IS = r"(?:\ (?:is|(?:would|should|must)\ be|es|est|ist)\b|(?:应该)?[是为為]|[は은])"
MARKUP = re.compile(r"\\(?:text|math)[a-z]{0,6}|\\[()\[\]]|</?(?:b|i|em|strong)>|\*|_|`|\$")

SEPARATOR = r"(?:[,']|\{,\}|\\,|,\\!)"  # LaTeX too
GROUPED = rf"\d{{1,3}} (?: (?:,\d\d){{1,8}},\d{{3}} | (?:{SEPARATOR}\d{{3}})+ ) (?!\d)"  # Indian too
DECIMAL = rf"(?> (?:{GROUPED}|\d++) (?:\.\d++)? | (?<![\w.)]) \.\d++ )"
NUMBER = re.compile(
    rf"""
    (?=[-\d.\\^\[])   # lets the search skip other text quickly
    (?: \^ [{{(]? [-+]? \d++   # the power of a unit, as in m^2
      | (?P<aside> (?<=[A-Za-z])(?<!\dx)(?<!Rs)(?<!USD|EUR|GBP|INR)
                 | (?<=[^\W_]_) | (?<=_\{{) | \[(?=\d\d?\]) )?
        (?P<minus> (?<![\w)%-]) - (?:\\?[$€£¥₹])? )?   # not the dash of 10-5 or A-5
        (?: (?P<whole> \d{{1,9}} (?=\ {{1,2}}\d\d?/\d{{1,3}}(?![\d/]) | \ ?\\[dt]?frac) )? \ {{0,2}}?
            (?: \\[dt]?frac (?: \{{(?P<top>-?{DECIMAL})\}} \{{(?P<bottom>{DECIMAL})\}} | (?P<pair>\d\d) )
              | (?<!\d/) (?P<over>{DECIMAL}) \ ?/\ ? (?P<under>{DECIMAL}) (?!/\d) )   # not a date
          | (?P<digits>{DECIMAL})
            (?: (?: [eE] | \ ?(?:[x*\xd7\xb7]|\\times|\\cdot)\ ?10\^[{{(]? ) (?P<tens>[-+]?\d{{1,3}}) (?!\d)
              | (?<![\d.]{{10}}) \^[{{(]? (?P<power>-?\d\d?) (?![\d/]|\.\d) )?
        )
    )
    """,
    re.VERBOSE | re.ASCII,
)
THIN_SPACE = re.compile(r"[\xa0\u2009\u202f](?<=\d.)(?=\d{3}(?!\d))")
UNGROUPED = str.maketrans("", "", ",'{}\\!")
NO_LIST = r"(?![\ :*_]{0,4}\n[\s*_]{0,8}\d\.\ )"
# Matched against lower-case text. Each alternative captures the words that hold the answer.
STATED_NUMBER = re.compile(
    rf"""
    (?=[\\<\#far答正정о])
    (?: \\boxed\{{ ((?:[^{{}}]|\{{[^{{}}]{{0,80}}\}}){{1,80}}+)
      | <answer> ([^<]{{1,200}})
      | (?: (?<![a-z]\ )final\ answer(?!{IS}) | {ANSWER}{IS} ) {NO_LIST} [\s:*_]{{0,8}}+
        (?! step\b | found\b | given\b | \w{{1,20}}ed\ by\b ) (?=([^\n]{{1,200}}))
        # A bare "Answer:" or "####" can also head the working, so little may follow its number.
      | (?: {ANSWER}[*_"]{{0,2}}\ ?: {NO_LIST} | \#\#\#\# (?![\ *]{{0,3}}\d\.\ ) ) [\s*_]{{0,8}}+
        ( (?:[a-z]\ =\ )? [^\s\w]{{0,4}} (?:\\[a-z]{{0,5}}\{{)? -?\d\S{{0,40}}
          (?:\ [^\s\d=(]{{1,20}}){{0,2}}? )
        (?= \ *+(?:$|\() | (?<=[.,;。])\s )
    )
    """,  # noqa: RUF001
    re.VERBOSE | re.MULTILINE,
)
NUMBER_WORDS = (*ANSWERS, "\\boxed", "####")
ONE_NUMBER = re.compile(r"[^0-9]*+[0-9]*+[^0-9]*+")
TO_LAST_DIGIT = re.compile(r".*[0-9]\W?", re.DOTALL)
CLAUSE_END = re.compile(r"[.,;!]\s|。| \((?!-?\d)| (?:because|since|which|as) ")
UNFINISHED_SUM = re.compile(r"\d [-+*x] \$?\d[^=^]*$")
CORRECTION = re.compile(r"\b(?:wait(?! (?!no\b|i\b|that\b)\w)|actually|or rather|correction|i mean)\b")
# In floats, 1.1 is further than 0.1 from 1, and long integers lose their last digits.
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def _first_of(words: tuple[str, ...], lowered: str) -> int:
    """Where a statement with one of these words can start. Finding words is far faster than a pattern."""
    start = len(lowered)
    for word in words:
        if word in lowered:
            start = min(start, lowered.find(word) - len("I would "))
    return max(start, 0)


def _written(match: re.Match[str]) -> str:
    """The number as a decimal, or as two with a slash between them."""
    sign = "-" if match["minus"] else ""
    if match["digits"]:
        digits = match["digits"].translate(UNGROUPED)
        if match["power"]:
            power = EXACT.power(Decimal(digits), abs(int(match["power"]))) if Decimal(digits) else 0
            return f"{sign}1/{power}" if match["power"].startswith("-") else f"{sign}{power}"
        return f"{sign}{digits}e{match['tens']}" if match["tens"] else sign + digits
    parts = match["pair"] or (match["top"] or match["over"], match["bottom"] or match["under"])
    top, bottom = (Decimal(part.translate(UNGROUPED)) for part in parts)
    top = EXACT.fma(Decimal(match["whole"] or 0), bottom, top)
    return f"{EXACT.minus(top) if sign else top}/{bottom}"


def _numbers(text: str, *, asides: bool = False) -> list[re.Match[str]]:
    """An aside is part of a name, a subscript or a footnote, as in CO2, x_1 and [3]."""
    found = (match for match in NUMBER.finditer(text) if match.lastgroup)
    return [match for match in found if asides or match["aside"] is None]


def _stated_number(text: str) -> re.Match[str] | None:
    text = text.lower()
    for stated in reversed(list(STATED_NUMBER.finditer(text, _first_of(NUMBER_WORDS, text)))):
        clause = CLAUSE_END.split(stated[stated.lastindex or 0], maxsplit=1)[0]
        if numbers := _numbers(clause):
            if CORRECTION.search(text, stated.start()) or UNFINISHED_SUM.search(clause):
                return None
            leads = len(clause[: numbers[0].start()].split()) < 2 and not re.search(r"=| or |\bnot ", clause)
            return numbers[0 if leads else -1]
    return None


def _number_in(text: str) -> str | None:
    """The number that the text states as its answer, or else its last."""
    if not text.isascii():
        text = plain(THIN_SPACE.sub(",", text))
    if not ONE_NUMBER.fullmatch(text) and (stated := _stated_number(text)):
        return _written(stated)
    for asides in (False, True):
        for line in reversed(text.split("\n")):
            if (digits := TO_LAST_DIGIT.match(line)) and (numbers := _numbers(digits[0], asides=asides)):
                return _written(numbers[-1])
    return None


def _expected(value: Any) -> str:
    if isinstance(value, list | dict) or (number := _number_in(as_text(value))) is None:
        raise ValueError(f"must be a number or text that holds one, not {brief(value)}")
    return number


def _within(tolerance: Decimal, left: str, right: str) -> bool:
    (a, b), (c, d) = (map(Decimal, f"{number}/1".split("/")[:2]) for number in (left, right))
    gap = EXACT.subtract(EXACT.multiply(a, d), EXACT.multiply(c, b)).copy_abs()
    return bool(b and d) and gap <= EXACT.multiply(tolerance, EXACT.multiply(b, d))


class Numeric(Scorer):
    """The number that the output states as its answer, or else its last, equals the value's."""

    version: ClassVar[int] = 2

    type: Literal["numeric"]
    value: Annotated[Any, Template(_expected)]
    tolerance: Limit = Field(default=0.0, description="The largest difference that passes.")

    def score(self, output: Output) -> Score:
        number = _number_in(output.text)
        if number is None:
            return fail(f"expected {brief(self.value)}, got no number")
        if number == self.value or _within(Decimal(str(self.tolerance)), number, self.value):
            return PASS
        return fail(f"expected {brief(self.value)}, got {brief(number)}")


# Chinese, Japanese and Korean put no space around a letter, so only these characters join it to a word.
LATIN = r"A-Za-z0-9\xc0-\u024f\u1e00-\u1eff"
CAPITAL = rf"[A-Z](?<![{LATIN}].)(?![{LATIN}'-]|\.[{LATIN}])"
# "A" and "I" before a word are English, unless that word shows them to be options.
LETTER = rf"{CAPITAL}(?!(?<=[AI])\ (?!(?:is|or|and|because|since|as|but|fails|seems)\b)[a-z])"
OPTION = r"\W{0,8}(?:(?i:option|choice|letter|选项|選項)\W{0,4})?"
PICKED = rf"""
    {OPTION} ( {LETTER} | (?<=is\ )A(?=\ ) | (?<![{LATIN}])[a-z](?=[)}}<]|\.?$) )
    ( [)}}]{{0,2}} (?: \ or\ |\ and\ | [/、或和] | ,\ ?(?=\(?[A-Z](?:[,.)]|$|\ or\ |\ and\ )) )
      [({{]{{0,2}}{LETTER} )?"""
ALONE = re.compile(r"\W{0,8}([A-Za-z])\W{0,8}")
# The surest way to state a choice comes first. Within one way, the last statement counts.
STATED_CHOICE = [
    re.compile(rf"(?i:{words}){PICKED}", re.VERBOSE | re.MULTILINE)
    for words in (
        rf"""(?=[\\<facrb答正정о]) (?: \\boxed | <answer> | final\ answer | {ANSWER} (?:{IS}|"?\ ?[:=\n]|\ -)
            | (?<!in)(?:correct|right|best)\ (?:option|choice|one|letter) (?:{IS}|:) )""",  # noqa: RUF001
        r"""(?=[i选選]) (?: \bI(?:'d|'ll|\ would|\ will)?\ (?:choose|pick|select|go\ with)
            | (?<!不)[选選][择擇]?(?![项項]) )""",
    )
]
CHOICE_WORDS = (
    *ANSWERS,
    "\\boxed",
    "correct ",
    "right ",
    "best ",
    "choose",
    "pick",
    "select",
    "go with",
    "选",
    "選",
)
APPROVED = re.compile(
    rf"({CAPITAL}) \)?\ is\ (?:the\ )? (?:correct|right|best|answer)\b (?!\ (?:only|if|when)\b)",
    re.VERBOSE,
)
REJECTED = re.compile(
    rf"""{CAPITAL} (?: (?<=\b[Nn]ot\ .) | (?<=\bnot\ \(.) | (?<=\bnot\ option\ .) | (?<=不[是选].)
                     | [).]?\ ?(?:is\ (?:wrong|incorrect|not|too)\b | fails\b | 不对 | 错误) )""",
    re.VERBOSE,
)
LABEL = re.compile(
    rf"^[ (\[]{{0,8}}(?:(?i:answer|option) \(?)?([A-Z])(?:[).:\]](?![{LATIN}])|$)", re.MULTILINE
)
MENTION = re.compile(LETTER, re.VERBOSE)


def _letter(value: Any) -> str:
    match = ALONE.fullmatch(plain(as_text(value)).strip())
    if not match:
        raise ValueError(f"must be one letter, such as B, not {brief(value)}")
    return match[1].upper()


def _chosen(text: str) -> str | None:
    text = MARKUP.sub("", plain(text)).strip()
    if alone := ALONE.fullmatch(text):
        return alone[1].upper()
    start = _first_of(CHOICE_WORDS, text.lower()) if text.isascii() else 0
    for pattern in STATED_CHOICE if start < len(text) else ():
        if stated := pattern.findall(text, start):
            letter, hedge = stated[-1]
            return None if hedge else str(letter).upper()
    text = REJECTED.sub(" ", text)
    letters = set(APPROVED.findall(text) or LABEL.findall(text) or MENTION.findall(text))
    return letters.pop() if len(letters) == 1 else None


class Choice(Scorer):
    """The output picks the option with this letter, and no other."""

    version: ClassVar[int] = 2

    type: Literal["choice"]
    value: Annotated[str, Template(_letter)]

    def score(self, output: Output) -> Score:
        chosen = _chosen(output.text)
        if chosen == self.value:
            return PASS
        return fail(f"expected {self.value}, got {chosen or 'no one choice'}")
