"""Scorers that compare the output with an expected text, exactly or by similarity."""

import ast
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from scorers.base import Calls, Scorer
from scorers.extract import compiled, regex
from scorers.options import ModelName, Template, Texts, as_text, data, listed, texts
from scorers.output import PASS, Output, Score, Unscorable, brief, fail
from scorers.unicode import composed, plain


def _fold(check: "Equals | Contains | EditSimilarity") -> Callable[[str], str]:
    if not check.ignore_case:
        return str
    return str.lower if check.verbatim else str.casefold


class Equals(Scorer):
    """The output is the value, or one of a list, apart from white space around it."""

    version: ClassVar[int] = 2

    type: Literal["equals"]
    value: Texts
    ignore_case: bool = False

    def score(self, output: Output) -> Score:
        fold, trim = _fold(self), str if self.verbatim else str.strip
        text = fold(trim(output.text))
        for answer in listed(self.value):
            if fold(trim(answer)) == text:
                return PASS
        return fail(f"expected {brief(self.value)}, got {brief(output.text)}")


class Contains(Scorer):
    """The output contains the value, or all or any of a list."""

    version: ClassVar[int] = 2

    type: Literal["contains"]
    value: Texts
    match: Literal["all", "any"] = Field(default="all", description="How many of a list must be found.")
    ignore_case: bool = False

    def check_options(self) -> None:
        if self.match == "any" and not (self._parts and all(part.strip() for part in self._parts)):
            raise ValueError("`value` of the contains scorer is an empty list, or has an empty item")

    @cached_property
    def _parts(self) -> list[str]:
        """A spreadsheet's cell can hold a list only as text, and `any` of one text would mean nothing."""
        if self.match == "any" and isinstance(self.value, str) and self.value.lstrip().startswith("["):
            for read in (data, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return list(map(as_text, composed(read(self.value.strip()))))
        return listed(self.value)

    def score(self, output: Output) -> Score:
        fold = _fold(self)
        text, parts = fold(output.text), self._parts if self.match == "any" else listed(self.value)
        missing = [part for part in parts if fold(part) not in text]
        if not missing or (self.match == "any" and len(missing) < len(parts)):
            return PASS
        return fail(f"lacks {brief(missing[0] if len(missing) == 1 else missing)}")


class Regex(Scorer):
    """The regular expression matches somewhere in the output."""

    version: ClassVar[int] = 2

    type: Literal["regex"]
    value: Annotated[Any, Template(regex)]
    ignore_case: bool = False

    def score(self, output: Output) -> Score:
        search, text = compiled(self.value, self.ignore_case).search, output.text
        # RE2's `$`, unlike Python's, does not match before the line break with which many outputs end.
        if search(text) or (text.endswith("\n") and not self.verbatim and search(text.rstrip("\r\n"))):
            return PASS
        return fail(f"does not match {brief(self.value)}")


# Edit distance takes time in proportion to the product of the two lengths.
MAX_EDIT_LENGTH = 20_000
# Chinese and Japanese put no spaces between words, so each of their characters is a token.
UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
# `\w` leaves out combining marks, such as the vowels of Hindi, so they are told from punctuation by hand.
MARK_OR_PUNCTUATION = re.compile(r"[^\w\x00-\x7f]")
IN_WORD = rf"[^\x00-/:-@\[-^`{{-\x7f{UNSPACED}]"
TOKEN = re.compile(rf"(?:-(?<![0-9a-z)-]-)(?=\d))?{IN_WORD}++(?:(?<=\d)[./:]\d{IN_WORD}*+)*+|[{UNSPACED}]")
NEEDLESS_IN_NUMBER = re.compile(r",\d{3}|\.\d{0,20}0\b")
GROUPED = re.compile(r"(?<![\d,])\d{1,3}(?:,\d\d){0,8}(?:,\d{3})++(?!\d)")
TRAILING_ZEROS = re.compile(r"(?<![\d.])(\d++)(?:\.0++|(\.\d{0,20}[1-9])0++)(?!\.?\d)")


class Similarity(Scorer):
    value: Texts
    threshold: float | None = Field(
        default=None, gt=0, le=1, description="Give 1 from this similarity up and 0 below it."
    )

    def graded(self, similarity: float) -> Score:
        # Rounding keeps floating-point error from failing a similarity that equals the threshold.
        similarity = round(similarity, 9)
        value = similarity if self.threshold is None else float(similarity >= self.threshold)
        return PASS if value == 1 else Score(value, f"similarity {similarity:.2f} to {brief(self.value)}")


def _short_texts(value: Any) -> str | list[str]:
    answers = texts(value)
    if sum(map(len, listed(answers))) > MAX_EDIT_LENGTH:
        raise ValueError(f"is longer than {MAX_EDIT_LENGTH:,} characters; token_f1 takes any length")
    return answers


class EditSimilarity(Similarity):
    """1 minus the Levenshtein distance over the longer text's length."""

    version: ClassVar[int] = 2

    type: Literal["edit_similarity"]
    value: Annotated[Any, Template(_short_texts)]
    ignore_case: bool = False

    def score(self, output: Output) -> Score:
        from rapidfuzz.distance.Levenshtein import normalized_similarity  # only suites that use it wait

        fold, trim = _fold(self), str if self.verbatim else str.strip
        text = fold(trim(output.text))
        return self.graded(max(normalized_similarity(fold(trim(each)), text) for each in listed(self.value)))


def _worded_texts(value: Any) -> str | list[str]:
    answers = texts(value)
    if not all(map(_tokens, listed(answers))):
        raise ValueError(f"has no words: {brief(value)}")
    return answers


def _tokens(text: str) -> Counter[str]:
    text = plain(text).casefold()
    if not text.isascii():
        text = MARK_OR_PUNCTUATION.sub(
            lambda it: it[0] if unicodedata.category(it[0])[0] == "M" else " ", text
        )
    if NEEDLESS_IN_NUMBER.search(text):
        text = TRAILING_ZEROS.sub(r"\1\2", GROUPED.sub(lambda number: number[0].replace(",", ""), text))
    return Counter(TOKEN.findall(text))


class TokenF1(Similarity):
    """The harmonic mean of precision and recall over words, whatever their case and order."""

    version: ClassVar[int] = 2

    type: Literal["token_f1"]
    value: Annotated[Any, Template(_worded_texts)]

    def score(self, output: Output) -> Score:
        given = _tokens(output.text)
        count = given.total()
        answers = map(_tokens, listed(self.value))
        return self.graded(max(2 * (each & given).total() / (each.total() + count) for each in answers))


def _cosine(left: list[float], right: list[float]) -> float:
    lengths = math.hypot(*left) * math.hypot(*right)
    if not 0 < lengths < math.inf or len(left) != len(right):
        raise Unscorable("the embeddings are zero, not finite or of different sizes")
    return sum(a * b for a, b in zip(left, right, strict=True)) / lengths


class EmbeddingSimilarity(Similarity):
    """The cosine of the two embeddings, or 0 where it is negative."""

    calls_out: ClassVar[bool] = True

    type: Literal["embedding_similarity"]
    model: ModelName

    async def score_async(self, output: Output, calls: Calls) -> Score:
        # Providers refuse to embed empty text, which would leave the worst output unscored.
        if not output.text.strip():
            return self.graded(0.0)
        given, *answers = await calls.embed(self.model, [output.text, *listed(self.value)])
        return self.graded(max(0.0, *(_cosine(given, answer) for answer in answers)))
