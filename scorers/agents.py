"""Scorers of what an application retrieved, cited and called."""

from functools import cached_property
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from scorers.base import Scorer
from scorers.extract import captured, compiled, regex, same
from scorers.options import Template, as_text, data, filled_text, listed, names
from scorers.output import PASS, Output, Score, ToolCall, brief, fail
from scorers.unicode import composed

# One search is linear, but a search for each of very many matches need not be.
MAX_CITATIONS = 500
BRACKETED = r"\[([^\s\[\],]+(?:, ?[^\s\[\],]+)*)\]"


def _id_of(passage: Any) -> str:
    """A passage with no id goes by its text."""
    name = passage.get("id", passage.get("text")) if isinstance(passage, dict) else passage
    return as_text(name).strip()


def _ids(passages: list[Any], verbatim: bool) -> frozenset[str]:
    ids = list(map(_id_of, passages))
    return frozenset(ids if verbatim else composed(ids))


def _is_json_lines(corpus: Any) -> bool:
    return isinstance(corpus, str) and corpus.lstrip().startswith('{"')


def _corpus_ids(corpus: Any) -> list[str]:
    """From ids, documents with an `id` (a list, or JSON lines), or a mapping with ids as its keys."""
    if _is_json_lines(corpus):
        corpus = [data(line) for line in corpus.split("\n") if line.strip()]
    if not isinstance(corpus, list | dict):
        return names(corpus)
    if any(isinstance(each, dict) and "id" not in each for each in corpus):
        raise ValueError("has a document without an `id`")
    return names([each["id"] if isinstance(each, dict) else each for each in corpus])


class Citations(Scorer):
    """The output cites ids, and each of them is in the corpus."""

    version: ClassVar[int] = 2

    type: Literal["citations"]
    corpus: Annotated[Any, Template(_corpus_ids)] = Field(
        default=None, description="The ids that exist. By default, the retrieved ones."
    )
    pattern: str = Field(default=BRACKETED, description="Finds a citation; its first group is the id.")
    min: int = Field(default=1, ge=0, description="The fewest different ids that must be cited.")

    _usable_pattern = field_validator("pattern")(regex)

    @field_validator("corpus", mode="before")
    @classmethod
    def _without_bodies(cls, corpus: Any) -> Any:
        """Braces in a document's text must not make a template of the corpus."""
        return _corpus_ids(corpus) if isinstance(corpus, list | dict) or _is_json_lines(corpus) else corpus

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.corpus)

    def score(self, output: Output) -> Score:
        known = _ids(output.context, self.verbatim) if self.corpus is None else self._known
        matches = list(islice(compiled(self.pattern).finditer(output.text), MAX_CITATIONS + 1))
        if len(matches) > MAX_CITATIONS:
            return fail(f"more than {MAX_CITATIONS} citations")
        cited: set[str] = set()
        for citation in map(captured, matches):
            cited.update([citation] if citation in known else map(str.strip, citation.split(",")))
        if unknown := cited - known:
            return fail(f"cites unknown ids: {brief(sorted(unknown))}")
        return PASS if len(cited) >= self.min else fail(f"cites {len(cited)} ids, fewer than {self.min}")


class RetrievalRecall(Scorer):
    """The share of the expected ids that are in the retrieved context."""

    version: ClassVar[int] = 2

    type: Literal["retrieval_recall"]
    value: Annotated[Any, Template(names)]
    k: int | None = Field(default=None, ge=1, description="Count only the first k passages.")

    def score(self, output: Output) -> Score:
        expected = set(self.value)
        missing = expected - _ids(output.context[: self.k], self.verbatim)
        if not missing:
            return PASS
        return Score(1 - len(missing) / len(expected), f"not retrieved: {brief(sorted(missing))}")


def _tool_names(tools: Any) -> list[str]:
    """From names, or from tool definitions in OpenAI's or Anthropic's form."""
    if isinstance(tools, list):
        tools = [each.get("function", each).get("name") if isinstance(each, dict) else each for each in tools]
    return names(tools)


class ToolExists(Scorer):
    """Every tool call names one of these tools."""

    version: ClassVar[int] = 2
    reads_steps: ClassVar[bool] = True

    type: Literal["tool_exists"]
    value: Annotated[Any, Template(_tool_names)]

    def score(self, output: Output) -> Score:
        for call in output.tool_calls:
            if call["name"] not in self.value and composed(call["name"]) not in self.value:
                return fail(f"calls the unknown tool {brief(call['name'])}")
        return PASS


def _expected_call(call: Any) -> dict[str, Any]:
    if not isinstance(call, dict):
        return {"name": filled_text(call)}
    if "name" not in call or call.keys() - {"name", "arguments"}:
        raise ValueError(f"takes tool names or {{name, arguments}}, not {brief(call)}")
    expected: dict[str, Any] = {"name": filled_text(call["name"])}
    if "arguments" in call:
        expected["arguments"] = data(call["arguments"])
        if not isinstance(expected["arguments"], dict):
            raise ValueError(f"needs a mapping as `arguments`, not {brief(call['arguments'])}")
    return expected


def _expected_calls(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, str):
        value = data(value) if value.lstrip().startswith(("[", "{")) else names(value)
    return [_expected_call(call) for call in listed(value)]


def _assign(wanted: int, fitting: list[list[int]], taken: dict[int, int], tried: set[int]) -> bool:
    """Find a call for one expectation, moving others aside if need be (Kuhn's bipartite matching)."""
    for call in fitting[wanted]:
        if call not in tried:
            tried.add(call)
            if call not in taken or _assign(taken[call], fitting, taken, tried):
                taken[call] = wanted
                return True
    return False


class ToolCalls(Scorer):
    """The output makes each of these calls. An empty list means that it makes none."""

    version: ClassVar[int] = 2
    reads_steps: ClassVar[bool] = True

    type: Literal["tool_calls"]
    value: Annotated[Any, Template(_expected_calls)]
    ordered: bool = Field(default=False, description="The calls must come in this order.")
    extra_calls: bool = Field(default=True, description="Other calls are allowed.")
    extra_arguments: bool = Field(default=True, description="Other arguments are allowed.")

    def score(self, output: Output) -> Score:
        calls = output.tool_calls if self.verbatim else composed(output.tool_calls)
        missing = self._missing_in_order(calls) if self.ordered else self._missing(calls)
        if missing:
            return fail(f"no call {brief(missing, 160)}{' in its turn' if self.ordered else ''}")
        if len(calls) > len(self.value) and not (self.extra_calls and self.value):
            return fail(f"expected {len(self.value)} calls, got {brief([call['name'] for call in calls])}")
        return PASS

    def _missing_in_order(self, calls: list[ToolCall]) -> Any:
        rest = iter(calls)
        return next((each for each in self.value if not any(self._fits(each, call) for call in rest)), None)

    def _missing(self, calls: list[ToolCall]) -> Any:
        fitting: list[list[int]] = []
        taken: dict[int, int] = {}
        for wanted, expected in enumerate(self.value):
            fits = (index for index, call in enumerate(calls) if self._fits(expected, call))
            fitting.append(list(islice(fits, len(self.value))))
            if not _assign(wanted, fitting, taken, set()):
                return expected
        return None

    def _fits(self, expected: dict[str, Any], call: ToolCall) -> bool:
        if call["name"] != expected["name"]:
            return False
        if "arguments" not in expected:
            return True
        given = call["arguments"]
        if self.extra_arguments and isinstance(given, dict):
            given = {key: given[key] for key in expected["arguments"] if key in given}
        return same(expected["arguments"], given)
