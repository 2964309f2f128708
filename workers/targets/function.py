"""The user's own function outside a draw, as the Python scorer needs it."""

from contextlib import AbstractAsyncContextManager

from workers.targets.base import Code, TargetContext
from workers.targets.children.pool import Pool, open_pool


def open_function(
    function: str, *, setup: str | None, timeout: float, context: TargetContext
) -> AbstractAsyncContextManager[Pool]:
    """`await pool.call(*arguments)` runs it like a Python target. Both may raise `Halt`."""
    return open_pool(Code(function, setup, timeout), context)
