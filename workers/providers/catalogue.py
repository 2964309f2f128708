"""List prices from genai-prices. Importing this module loads the whole catalogue."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot
from pydantic import PrivateAttr

from workers.providers.prices import Price, Usage

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
_SNAPSHOT_SUFFIX = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$")


class _ListPrice(Price):
    """The fields hold the standard rates for a short prompt."""

    # For each service tier, the prices and the prompt lengths above which they apply, longest first.
    _steps: dict[str | None, list[tuple[int, Price]]] = PrivateAttr()

    def rates(self, usage: Usage) -> Price:
        steps = self._steps
        return next(price for start, price in steps.get(usage.tier, steps[None]) if usage.input > start)


@lru_cache(maxsize=1024)
def list_price(vendor: str | None, base_url: str | None, model: str, day: date) -> Price | None:
    """The price on `day`, by the vendor, else its address, else the model's name. None if in doubt."""
    try:
        _, info = get_snapshot().find_provider_model(model, None, vendor, base_url)
    except LookupError:
        return None
    names = {info.id.lower(), *_names(info.match)}
    if names.isdisjoint({model.lower(), _SNAPSHOT_SUFFIX.sub("", model.lower())}):
        return None
    standard = info.get_prices(datetime(day.year, day.month, day.day, tzinfo=UTC))
    steps: dict[str | None, list[tuple[int, Price]]] = {None: _steps(info, None, day)}
    for variant in info.price_variants or ():
        if tier := variant.when.get("service_tier") or variant.when.get("speed"):
            steps[str(tier)] = _steps(info, variant.when, day)
    short = steps[None][-1][1]
    # A zero often stands for a charge by another unit, and so does a fee for each request.
    if not short.input or not (short.output or "embed" in model) or standard.requests_kcount:
        return None
    price = _ListPrice(**short.model_dump())
    price._steps = steps
    return price


def _names(match: types.MatchLogic) -> Iterator[str]:
    """The whole names in a rule. The rule itself also takes longer names, which may be dearer models."""
    if isinstance(match, types.ClauseEquals):
        yield match.equals.lower()
    elif isinstance(match, types.ClauseStartsWith):
        yield match.starts_with.lower()
    elif isinstance(match, types.ClauseOr | types.ClauseAnd):
        for clause in match.or_ if isinstance(match, types.ClauseOr) else match.and_:
            yield from _names(clause)


def _steps(info: types.ModelInfo, context: Any, day: date) -> list[tuple[int, Price]]:
    # Off-peak discounts are left out: each rate is the day's highest.
    hours = [
        info.get_prices(datetime(day.year, day.month, day.day, h, tzinfo=UTC), context) for h in range(24)
    ]
    listed = {
        field: rates
        for field, key in _KEYS.items()
        if (rates := [rate for hour in hours if (rate := getattr(hour, key)) is not None])
    }
    tiered = [rate for rates in listed.values() for rate in rates if isinstance(rate, types.TieredPrices)]
    steps = []
    for start in sorted({-1, *(step.start for rate in tiered for step in rate.tiers)}, reverse=True):
        highest = {field: max(_above(rate, start) for rate in rates) for field, rates in listed.items()}
        steps.append((start, Price(**{"input": 0.0, "output": 0.0} | highest)))
    return steps


def _above(rate: Decimal | types.TieredPrices, start: int) -> float:
    if isinstance(rate, Decimal):
        return float(rate)
    return float(next((step.price for step in reversed(rate.tiers) if step.start <= start), rate.base))
