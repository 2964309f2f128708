"""Readers of option values. A value is typed when it comes from JSON, and text when from CSV."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import orjson
from pydantic import Field

from scorers.output import brief


@dataclass(frozen=True)
class Template:
    """Marks an option that is rendered for each case. `read` converts the result, or raises ValueError."""

    read: Callable[[Any], Any]


def is_template(value: Any) -> bool:
    if isinstance(value, str):
        return "{{" in value or "{%" in value
    if isinstance(value, dict):
        return any(map(is_template, value.values()))
    return isinstance(value, list) and any(map(is_template, value))


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON writes it: `true`, not `True`."""
    if isinstance(value, str):
        return value
    return str(value) if type(value) is int else orjson.dumps(value).decode()


def filled_text(value: Any) -> str:
    if value is None or not (text := as_text(value)).strip():
        raise ValueError("is empty, so there is nothing to check")
    return text


def texts(value: Any) -> str | list[str]:
    """One text or a list of them, none empty."""
    if isinstance(value, list):
        return [filled_text(item) for item in value or [None]]
    return filled_text(value)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def data(value: Any) -> Any:
    """JSON data, or text that holds it."""
    if not isinstance(value, str):
        return value
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error}") from None


def names(value: Any) -> list[str]:
    """Ids or names: a list, or text with a JSON list, or with lines or commas between them."""
    if isinstance(value, str):
        if value.lstrip().startswith("["):
            value = data(value)
        else:
            value = [part for part in value.split("\n" if "\n" in value else ",") if part.strip()]
    return [name.strip() for name in listed(texts(value))]


def limit(value: Any) -> float:
    try:
        number = float(as_text(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"must be a number, 0 or more, not {brief(value)}")
    return number


Texts = Annotated[Any, Template(texts)]
Limit = Annotated[float | str, Template(limit)]
ModelName = Annotated[str, Field(pattern=r"^[^/\s]+/\S+$", description="provider/model")]
