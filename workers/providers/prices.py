"""What tokens cost. Rates are dollars per million tokens; costs are whole nanodollars."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Rate = Annotated[float, Field(ge=0, le=1e9)]

_SEARCH_FEE = 10_000_000  # OpenAI and Anthropic both charge a cent


@dataclass(slots=True)
class Usage:
    input: int  # with the cached and written tokens
    output: int  # with the reasoning tokens
    cached: int = 0
    written: int = 0  # put into the cache
    written_1h: int = 0  # the part of `written` that is kept for an hour
    tier: str | None = None  # the service tier, or Anthropic's `speed`
    searches: int = 0  # of the web, made by the provider


class Price(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    input: Rate
    output: Rate
    cached: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None

    def rates(self, usage: Usage) -> "Price":
        """The price that applies to a call of this length and service tier."""
        return self

    def cost(self, usage: Usage) -> int:
        price = self.rates(usage)
        micro = usage.output * price.output
        micro += max(usage.input - usage.cached - usage.written, 0) * price.input
        if usage.cached or usage.written:
            write = price.input if price.cache_write is None else price.cache_write
            micro += usage.cached * (price.input if price.cached is None else price.cached)
            micro += max(usage.written - usage.written_1h, 0) * write
            micro += usage.written_1h * (write if price.cache_write_1h is None else price.cache_write_1h)
        return _nanodollars(micro) + usage.searches * _SEARCH_FEE

    def ceiling(self, most: Usage) -> int:
        """The cost of `most` with every input token at the dearest rate."""
        price = self.rates(most)
        dearest = max(price.input, price.cached or 0, price.cache_write or 0, price.cache_write_1h or 0)
        return _nanodollars(most.input * dearest + most.output * price.output) + most.searches * _SEARCH_FEE


def _nanodollars(micro: float) -> int:
    # Rounds up, but not for the error of a float.
    return math.ceil(micro * 1000 - 1e-3)
