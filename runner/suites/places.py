"""Where a value stands in its file, for messages that name the file, line and field."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from runner.errors import BadInput

_MOST_PROBLEMS = 5


@dataclass(frozen=True, slots=True)
class Place:
    value: Any
    file: str
    line: int | None = None  # None where `file` already says which row
    field: str = ""

    def __getitem__(self, key: str | int) -> "Place":
        """The place of a key or an item. A missing one keeps its parent's line."""
        step = f"[{key + 1}]" if isinstance(key, int) else f".{key if key.isprintable() else repr(key):.60}"
        inner = replace(self, value=None, field=(self.field + step).removeprefix("."))
        try:
            inner = replace(inner, value=self.value[key])
            return replace(inner, line=self.line and self.value.lines[key])
        except (LookupError, TypeError, AttributeError):
            return inner

    def __str__(self) -> str:
        line = f", line {self.line}" if self.line else ""
        return self.file + line + (f": {self.field}" if self.field else "")

    def problem(self, text: str) -> BadInput:
        return BadInput(f"{self}: {text}" + ("" if text.endswith((".", "?")) else "."))

    @contextmanager
    def checking(self, keys: Iterable[str] = ()) -> Iterator[None]:
        """Report a failed validation here. `keys` are offered in place of a misspelt one."""
        try:
            yield
        except ValidationError as error:
            raise BadInput(self._describe(error, list(keys))) from None
        except ValueError as error:
            raise self.problem(str(error)) from None

    def _describe(self, error: ValidationError, keys: list[str]) -> str:
        problems: dict[str, list[str]] = {}
        # A misspelt key comes first: it is often why another is missing.
        for found in sorted(error.errors(), key=lambda found: found["type"] != "extra_forbidden"):
            place = self
            for step in found["loc"]:  # Steps that are not in the file name the branches of a union.
                is_missing_key = found["type"] == "missing" and step == found["loc"][-1]
                if is_missing_key or place._holds(step):
                    place = place[step]
            text = found["msg"].removeprefix("Value error, ").replace("Input should", "should")
            if found["type"] == "extra_forbidden":
                key = str(found["loc"][-1])
                near = get_close_matches(key[:80].lower(), [name for name in keys if name != key], n=1)
                text = f"unknown key (did you mean {near[0]!r}?)" if near else "unknown key"
                if key in ("temperature", "max_tokens", "top_p", "seed"):
                    text = "belongs under `params`"
                elif ":" in key:
                    text = "needs a space after its colon"
            elif found["type"] == "string_pattern_mismatch" and found["loc"][-1] == "model":
                text = "is written PROVIDER/MODEL, such as openai/gpt-5.4-mini"
            elif found["type"] == "missing":
                text = "this key is required"
            elif found["input"] is None and found["type"].endswith("_type"):
                text = "is empty"
            elif found["type"] in ("int_type", "float_type"):
                text += ", without quotes or units"
            elif found["type"] == "model_type":
                text = "should be a mapping"
            problems.setdefault(str(place), []).append(text.rstrip("."))
        lines = [f"{place}: {', or '.join(dict.fromkeys(texts))}." for place, texts in problems.items()]
        return "\n".join(lines[:_MOST_PROBLEMS])

    def _holds(self, step: str | int) -> bool:
        if isinstance(step, int):
            return isinstance(self.value, list)
        return isinstance(self.value, dict) and step in self.value
