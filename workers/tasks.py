"""Carry out one task: make the draw, score it, and hand the rows to its batch."""

import time
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

import orjson

from scorers.base import UserFunction
from scorers.output import Output, Score, Unscorable
from scorers.run import score_now, score_with
from workers.budget import NANO
from workers.equipment import Equipment
from workers.errors import CaseFailed, Halt
from workers.ledger import Batch, BatchWrites, DrawRow, Order, ScoreRow, Task
from workers.probation import Probation, likeness, refused_alike
from workers.providers.caller import Caller
from workers.providers.reply import Reply
from workers.redaction import redact
from workers.targets.base import Drawn, Target

T = TypeVar("T")

NO_BUILDS = "{}"
_JUDGE_REFUSALS = 8  # this many alike, before any answer, mean that the judge cannot run


class SideSpared(Exception):
    """A side that the job can do without has halted."""

    def __init__(self, halt: Halt, *, drawing: bool) -> None:
        self.halt = halt
        self.drawing = drawing  # its stored draws can still be scored


@dataclass(slots=True)
class Held:
    """A leased batch, and what it has yet to write."""

    batch: Batch
    writes: BatchWrites
    left: int


@dataclass(slots=True)
class _Side:
    probation: Probation
    target: Target | None = None
    answered: dict[str, Any] | None = None

    async def control(self) -> None:
        assert self.target and self.answered
        await self.target.draw(self.answered)


@lru_cache(maxsize=256)
def _builds_text(builds: tuple[tuple[str, str], ...]) -> str:
    return orjson.dumps({model: build for model, build in sorted(builds) if build}).decode()


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


class Tasks:
    def __init__(self, order: Order, caller: Caller, equipment: Equipment) -> None:
        self.caller = caller
        self.equipment = equipment
        self.builds: dict[str, str] = {}  # reported since the last write
        self.target_lanes = 0
        self.usual_length = 1  # of recent outputs
        self.judges_heard: set[str] = set()
        self.judge_refusals: Counter[tuple[str, object]] = Counter()
        self._order = order
        self._sides = {name: _Side(Probation(side.cases)) for name, side in order.sides.items()}

    async def run(self, held: Held, task: Task) -> None:
        side = self._order.sides[held.batch.side]
        output = task.output
        try:
            output = output or await self._draw(held, task)
            if output:
                self.usual_length += (len(output.text) - self.usual_length) // 8 + 1
                await self._score(held, task, output)
        except Halt as halt:
            if halt.cause in (side.spare_scores if output else side.spare_draws):
                raise SideSpared(halt, drawing=not output) from None
            raise

    async def _draw(self, held: Held, task: Task) -> Output | None:
        try:
            drawn = await self._ask_target(held.batch, task)
        except CaseFailed as failure:
            builds = {model: self.builds.get(model, build) for model, build in held.batch.builds.items()}
            self._keep(held, task, builds, None, {"error": str(failure)}, failure.raw)
            return None
        self.builds.update(drawn.builds)
        cost = drawn.output.cost_usd
        self._keep(held, task, drawn.builds, cost and round(cost * NANO), drawn.output, drawn.raw)
        return drawn.output

    async def _ask_target(self, batch: Batch, task: Task) -> Drawn:
        assert task.request is not None
        side = self._sides[batch.side]
        if side.target is None:
            side.target = await self.equipment.target(batch.side, self._order.sides[batch.side])
            self.target_lanes = max(self.target_lanes, side.target.lanes)
        number = side.probation.begin()
        try:
            drawn = await side.target.draw(task.request)
        except CaseFailed as failure:
            # A working target may be given cases that are too long. It does not refuse what it once answered.
            works = side.probation.worked or (batch.answered is not None and task.past == "new")
            own = task.past == "failed" or (works and failure.explained)
            side.answered = side.answered or batch.answered
            control, again = side.control if side.answered else None, partial(side.target.draw, task.request)
            await side.probation.failed(task.key, failure, control, again, own=own)
            raise
        except BaseException as error:
            side.probation.halted(error if isinstance(error, Halt) else Halt("stopped", "stopped"))
            raise
        side.answered = task.request
        await side.probation.passed(number, side.control)
        return drawn

    def _keep(self, held: Held, task: Task, builds: dict[str, str], cost: Any, body: Any, raw: bytes) -> None:
        named, errored = _builds_text(tuple(builds.items())), not isinstance(body, Output)
        row = DrawRow(
            task.key, task.slot, self._order.job, named, errored, False, cost, time.time(), _json(body), raw
        )
        held.writes.draws.append(row)

    async def _score(self, held: Held, task: Task, output: Output) -> None:
        for key, check in task.checks:
            if check.calls_out:
                tab = _Tab(self, task.past == "failed")
                score = await score_with(check, output, tab)
                builds, raw = _builds_text(tuple(tab.builds.items())), redact(b"\n".join(tab.replies))
                row = ScoreRow(task.key, key, builds, task.slot, score.value, tab.cost, _reason(score), raw)
            else:
                score = score_now(check, output)
                row = ScoreRow(task.key, key, NO_BUILDS, task.slot, score.value, 0, _reason(score), None)
            held.writes.scores.append(row)


def _reason(score: Score) -> str | None:
    return _json(redact(score.reason)) if score.reason else None


@dataclass(slots=True)
class _Tab:
    """Makes the calls of one score, and keeps their replies, cost and builds."""

    tasks: Tasks
    expected_to_fail: bool
    replies: list[bytes] = field(default_factory=list)
    builds: dict[str, str] = field(default_factory=dict)
    cost: int | None = 0

    async def ask(self, model: str, messages: list[dict[str, Any]], params: dict[str, Any]) -> str | None:
        request = {"messages": messages, "params": params} if params else {"messages": messages}
        try:
            reply = await self.tasks.caller.chat(model, request)
        except CaseFailed as failure:
            raise self._refused(model, failure) from None
        self._note(model, reply)
        return reply.text

    async def embed(self, model: str, texts: list[str]) -> list[list[float]]:
        vectors, reply = await self._call(model, self.tasks.caller.embed(model, texts))
        self._note(model, reply)
        self.replies.pop()  # vectors are bulky, and tell a reader nothing
        return vectors

    async def run_function(self, function: UserFunction, arguments: list[Any]) -> Any:
        return await self._call(function.name, self.tasks.equipment.run_function(function, arguments))

    async def _call(self, judge: str, call: Awaitable[T]) -> T:
        try:
            return await call
        except CaseFailed as failure:
            raise self._refused(judge, failure) from None

    def _refused(self, judge: str, failure: CaseFailed) -> Exception:
        self.replies.append(failure.raw)
        if not (failure.explained or self.expected_to_fail) and judge not in self.tasks.judges_heard:
            refusals = self.tasks.judge_refusals
            refusals[judge, likeness(failure)] += 1
            if refusals[judge, likeness(failure)] >= _JUDGE_REFUSALS:
                return refused_alike(failure)
        return Unscorable(str(failure))

    def _note(self, model: str, reply: Reply) -> None:
        self.replies.append(reply.raw)
        self.cost = None if self.cost is None or reply.cost is None else self.cost + reply.cost
        self.tasks.judges_heard.add(model)
        self.tasks.builds[model] = reply.build
        # Samples from two builds make a score that belongs to neither.
        earlier = self.builds.setdefault(model, reply.build)
        if earlier != reply.build:
            self.builds[model] = f"{earlier} + {reply.build}"
