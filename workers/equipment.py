"""The targets and scoring functions of one job, each opened when it is first needed."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from typing import Any, TypeVar

from scorers.base import UserFunction
from workers.errors import Halt
from workers.ledger import SideOrder
from workers.targets.base import Target, TargetContext
from workers.targets.registry import target_for

T = TypeVar("T")


class Equipment:
    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._stack = AsyncExitStack()
        self._opened: dict[Hashable, asyncio.Task[Any]] = {}

    async def target(self, name: str, side: SideOrder) -> Target:
        context = replace(self._context, sha=side.sha, snapshot=side.snapshot)
        return await self._open(name, lambda: target_for(side.target).open(context))

    async def run_function(self, function: UserFunction, arguments: list[Any]) -> Any:
        from workers.targets.function import open_function

        def opener() -> AbstractAsyncContextManager[Any]:
            context = replace(self._context, snapshot=function.snapshot)
            return open_function(
                function.name, setup=function.setup, timeout=function.timeout, context=context
            )

        pool = await self._open(function, opener)
        return await pool.call(*arguments)

    async def _open(self, name: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        if name not in self._opened:
            self._opened[name] = asyncio.create_task(self._stack.enter_async_context(opener()))
        opening = self._opened[name]
        if not opening.done():
            await asyncio.wait([opening])
        if opening.cancelled():
            raise Halt("stopped", "stopped while setting up")
        opened: T = opening.result()
        return opened

    def stop_opening(self) -> None:
        for opening in self._opened.values():
            opening.cancel()

    async def close(self) -> None:
        self.stop_opening()
        await asyncio.gather(*self._opened.values(), return_exceptions=True)
        await self._stack.aclose()
