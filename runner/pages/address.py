"""A page's address: reading its query, and making the links that change a part of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, ValidationError

from runner.errors import BadInput

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


def url(path: str, /, **query: str | int | None) -> str:
    """Case ids and suite paths go in the query, where a browser leaves `/` and `..` alone."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{path}?{given}" if given else path


@dataclass(frozen=True, slots=True)
class Slice(Generic[T]):
    """One page of a list. `key` is the query parameter that holds its offset."""

    items: Sequence[T]
    key: str
    offset: int
    size: int
    total: int


@dataclass(frozen=True, slots=True)
class PageAddress:
    path: str
    query: Mapping[str, str]
    service: str | None = None  # its address for commands; None for `fairdraw view`

    def but(self, **changes: str | int | None) -> str:
        return url(self.path, **{**self.query, **changes})

    def parsed(self, model: type[M], **fixed: Any) -> M:
        """Unlike the API, pages ignore unknown and empty parameters: mail and forms add them."""
        given = {name: self.query[name] for name in model.model_fields if self.query.get(name)}
        try:
            return model.model_validate(given | fixed)
        except ValidationError as error:
            problem = error.errors()[0]
            raise BadInput(f"the address has a bad {problem['loc'][0]}: {problem['msg']}") from None

    def offset(self, key: str) -> int:
        given = self.query.get(key) or "0"
        if not (given.isascii() and given.isdigit() and len(given) < 10):
            raise BadInput(f"the address has a bad {key}: it should be a whole number")
        return int(given)

    def slice(self, items: Sequence[T], key: str, size: int) -> Slice[T]:
        """An offset past the end gives the last page, since a list can shrink under a saved link."""
        offset = min(self.offset(key), max(len(items) - 1, 0) // size * size)
        return Slice(items[offset : offset + size], key, offset, size, len(items))
