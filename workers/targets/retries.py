"""Another attempt at a draw whose app reported an outage."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from workers.providers.faults import Interference, persist
from workers.targets.base import TargetContext

ATTEMPTS = 8
FIRST_WAIT = 0.25

T = TypeVar("T")


async def retrying(attempt: Callable[[], Awaitable[T]], context: TargetContext) -> T:
    try:
        return await attempt()
    except Interference as error:
        first = error
    return await persist(
        attempt,
        first,
        backoff=lambda attempts: FIRST_WAIT * (2.0 ** (attempts - 1) + random.random()),
        spent=lambda attempts: attempts >= ATTEMPTS,
        closed=lambda: context.caller.closed,
    )
