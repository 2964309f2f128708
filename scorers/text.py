"""Scorers that compare the output with an expected text, exactly or by similarity."""

import math
import re
from collections import Counter
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from scorers.base import Calls, Scorer
from scorers.extract import compiled, regex
from scorers.options import ModelName, Template, Texts, listed, texts
from scorers.output import PASS, Output, Score, Unscorable, brief, fail


class Equals(Scorer):
    """The output is the value, or one of a list, apart from white space around it."""

    type: Literal["equals"]
    value: Texts
    ignore_case: bool = False

    def score(self, output: Output) -> Score:
        fold = str.casefold if self.ignore_case else str
        text = fold(output.text.strip())
        for answer in listed(self.value):
            if fold(answer.strip()) == text:
                return PASS
        return fail(f"expected {brief(self.value)}, got {brief(output.text)}")


class Contains(Scorer):
    """The output contains the value, or all or any of a list."""

    type: Literal["contains"]
    value: Texts
    match: Literal["all", "any"] = Field(default="all", description="How many of a list must be found.")
    ignore_case: bool = False

    def score(self, output: Output) -> Score:
        fold = str.casefold if self.ignore_case else str
        text, parts = fold(output.text), listed(self.value)
        missing = [part for part in parts if fold(part) not in text]
        if not missing or (self.match == "any" and len(missing) < len(parts)):
            return PASS
        return fail(f"lacks {brief(missing[0] if len(missing) == 1 else missing)}")


class Regex(Scorer):
    """The regular expression matches somewhere in the output."""

    type: Literal["regex"]
    value: Annotated[Any, Template(regex)]
    ignore_case: bool = False

    def score(self, output: Output) -> Score:
        if compiled(self.value, self.ignore_case).search(output.text):
            return PASS
        return fail(f"does not match {brief(self.value)}")


# Edit distance takes time in proportion to the product of the two lengths.
MAX_EDIT_LENGTH = 20_000
# Chinese and Japanese put no spaces between words, so each of their characters is a token.
UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
TOKEN = re.compile(rf"[^\W{UNSPACED}]+|[{UNSPACED}]")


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

    type: Literal["edit_similarity"]
    value: Annotated[Any, Template(_short_texts)]
    ignore_case: bool = False

    def score(self, output: Output) -> Score:
        from rapidfuzz.distance.Levenshtein import normalized_similarity  # only suites that use it wait

        fold = str.casefold if self.ignore_case else str
        text = fold(output.text.strip())
        return self.graded(
            max(normalized_similarity(fold(each.strip()), text) for each in listed(self.value))
        )


def _worded_texts(value: Any) -> str | list[str]:
    answers = texts(value)
    if not all(map(TOKEN.search, listed(answers))):
        raise ValueError(f"has no words: {brief(value)}")
    return answers


def _tokens(text: str) -> Counter[str]:
    return Counter(TOKEN.findall(text.casefold()))


class TokenF1(Similarity):
    """The harmonic mean of precision and recall over words, whatever their case and order."""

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
