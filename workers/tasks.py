"""Carry out one task: make the draw, score it, and hand the rows to its batch."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import orjson

from scorers.base import Scorer, UserFunction
from scorers.output import HardFailure, Output, Unscorable
from scorers.python import PythonScorer
from scorers.run import score_now, score_with
from workers.budget import NANO
from workers.errors import CaseFailed, Halt
from workers.files import Files, with_files
from workers.ledger import Batch, BatchWrites, DrawRow, JobSpec, ScoreRow, Task
from workers.outages import Attempt, CallResult, Controls, OutageDetector, TaskPool, any_works
from workers.providers.reply import Reply
from workers.redaction import redact
from workers.targets.base import Code, Drawn, Request, Target, TargetContext
from workers.targets.conversation import converse
from workers.targets.registry import target_for

T = TypeVar("T")
App = TypeVar("App", bound=Target)

NO_BUILDS = "{}"
_TARGET = "the target"
_SHORT_PROOF = 1 / 16  # of `outage_seconds`


class SideHalted(Exception):
    """A side that the job can do without has halted."""

    def __init__(self, halt: Halt, *, drawing: bool) -> None:
        self.halt = halt
        self.drawing = drawing  # its stored draws can still be scored


@dataclass(slots=True)
class OpenBatch:
    """A leased batch, and what it has yet to write."""

    batch: Batch
    writes: BatchWrites
    left: int


class Executor:
    """Runs one job's tasks. Its targets and scoring functions are opened when they are first needed."""

    def __init__(
        self,
        spec: JobSpec,
        context: TargetContext,
        pool: TaskPool,
        samples: Callable[[str], Awaitable[list[Task]]],
        files: Files,
    ) -> None:
        self.files = files
        self.caller = context.caller
        self.builds: dict[str, str] = {}  # reported since the last write
        self.usual_length = 1  # of recent outputs
        self._spec, self._context, self._pool, self._samples = spec, context, pool, samples
        self._stack = AsyncExitStack()
        self._opened: dict[Hashable, asyncio.Task[Any]] = {}
        self._targets: dict[str, Target] = {}
        self._detectors: dict[tuple[str, str], OutageDetector] = {}

    async def run(self, leased: OpenBatch, task: Task) -> None:
        side = self._spec.sides[leased.batch.side]
        output = task.output
        try:
            output = output or await self._draw(leased, task)
            if output:
                length = len(output.text) + (len(orjson.dumps(output.steps)) if output.steps else 0)
                self.usual_length += (length - self.usual_length) // 8 + 1
                await self._score(leased, task, output)
        except Halt as halt:
            optional = halt.cause in (side.optional_scores if output else side.optional_draws)
            if optional and (output or await self._fails_alone(leased.batch.side, task, halt)):
                raise SideHalted(halt, drawing=not output) from None
            raise

    async def _fails_alone(self, side: str, task: Task, halt: Halt) -> bool:
        """A side is given up only while the other one works. Otherwise the moment is at fault."""

        async def check() -> bool:
            controls = (await self._controls(side, _TARGET)).other_side
            if controls and not await any_works(controls):
                return False
            # An outage of both sides may have ended just before that call.
            again = partial(_as_control, partial(self._try_draw, side, task.request or {}))
            return not (controls and halt.cause == "outage" and await any_works([again]))

        return await self._once(("fails alone", side), check)

    def take_discarded(self) -> int:
        """How many draws were discarded since this was last asked."""
        total = 0
        for (_, callee), detector in self._detectors.items():
            if callee == _TARGET:
                total, detector.discarded = total + detector.discarded, 0
        return total

    async def _draw(self, leased: OpenBatch, task: Task) -> Output | None:
        assert task.request is not None
        side = leased.batch.side
        attempt = partial(self._try_draw, side, task.request)
        drawn = await self._detector(side, _TARGET).call(task.key, attempt, task.failed_before)
        output = cost = tokens = latency = None
        if isinstance(drawn, CaseFailed):
            builds = {model: self.builds.get(model, build) for model, build in leased.batch.builds.items()}
            so_far = {"steps": drawn.steps, "conversation": drawn.conversation}
            body = _json({"error": str(drawn), **{name: part for name, part in so_far.items() if part}})
        else:
            output, builds, body = drawn.output, drawn.builds, _json(drawn.output)
            cost = None if output.cost_usd is None else round(output.cost_usd * NANO)
            if output.input_tokens is not None and output.output_tokens is not None:
                tokens = output.input_tokens + output.output_tokens
            latency = output.latency
            self.builds.update(builds)
        job, named = self._spec.job, _builds_text(tuple(builds.items()))
        row = task.key, task.slot, job, named, output is None, False, cost, time.time()
        leased.writes.draws.append(DrawRow(*row, body, drawn.raw, tokens, latency))
        return output

    async def _try_draw(self, side: str, request: Request) -> CallResult[Drawn | CaseFailed]:
        target = self._targets.get(side) or await self._open_target(side)
        if "files" in request:
            request = with_files(request, await self.files.urls(request["files"]))
        try:
            drawn = await (
                converse(target, self.caller, request) if "user" in request else target.draw(request)
            )
        except CaseFailed as failure:
            return CallResult(failure, str(failure))
        return CallResult(drawn, "the output was empty" if _is_blank(drawn.output) else None)

    async def _score(self, leased: OpenBatch, task: Task, output: Output) -> None:
        for key, check in task.checks:
            if check.calls_out:
                detector = self._detector(leased.batch.side, _callee(check))
                attempt = partial(self._try_score, task, key, check, output)
                row = await detector.call(task.key, attempt, task.failed_before)
            else:
                score = score_now(check, output)
                row = ScoreRow(
                    task.key, key, NO_BUILDS, task.slot, score.value, 0, _reason(score.reason), None
                )
            leased.writes.scores.append(row)

    async def _try_score(self, task: Task, key: str, check: Scorer, output: Output) -> CallResult[ScoreRow]:
        calls = _ScorerCalls(self)
        score = await score_with(check, output, calls)
        builds, raw = _builds_text(tuple(calls.builds.items())), redact(b"\n".join(calls.replies))
        row = ScoreRow(task.key, key, builds, task.slot, score.value, calls.cost, _reason(score.reason), raw)
        failure = (score.reason or "no score") if score.value is None or calls.asserted else None
        return CallResult(row, failure, calls.made, needs_proof=calls.refused)

    def _detector(self, side: str, callee: str) -> OutageDetector:
        if not (detector := self._detectors.get((side, callee))):
            peers, controls = self._detectors.values(), partial(self._controls, side, callee)
            detector = OutageDetector(callee, self._pool, peers, controls, self._spec.outage_seconds)
            self._detectors[side, callee] = detector
        return detector

    async def _controls(self, name: str, callee: str) -> Controls:
        side, seconds = self._spec.sides[name], self._spec.outage_seconds
        answered, untried = await self._attempts(name, callee)
        worked, others = await self._attempts(side.compared_with, callee) if side.compared_with else ([], [])
        # Another model, or another commit's deployment, can be up while this one is down.
        apart = side.compared_with and (
            side.models != self._spec.sides[side.compared_with].models or "http" in side.target
        )
        return Controls(
            answered,
            untried,
            [partial(_as_control, attempt) for attempt in worked or others],
            other_side_worked=bool(worked),
            proof_seconds=seconds if apart and callee == _TARGET else seconds * _SHORT_PROOF,
            optional=callee == _TARGET and bool(side.optional_draws),
        )

    async def _attempts(self, side: str, callee: str) -> tuple[list[Attempt], list[Attempt]]:
        """Some of the side's calls to `callee`: those that have worked, and others."""
        detector = self._detectors.get((side, callee))
        worked: list[Attempt] = list(detector.working) if detector else []  # perhaps not stored yet
        others: list[Attempt] = []
        for task in await self._samples(side):
            if callee == _TARGET and task.request:
                answered = task.output and not _is_blank(task.output)
                (worked if answered else others).append(partial(self._try_draw, side, task.request))
            elif task.output:
                checks = [each for each in task.checks if each[1].calls_out and _callee(each[1]) == callee]
                worked += [partial(self._try_score, task, *each, task.output) for each in checks[:1]]
        return worked, others

    async def _open_target(self, name: str) -> Target:
        side = self._spec.sides[name]
        compared = side.compared_with and self._spec.sides[side.compared_with].snapshot
        context = replace(
            self._context, sha=side.sha, snapshot=side.snapshot, compared=compared, folder=side.folder
        )
        target = self._targets[name] = await self._open(name, lambda: target_for(side.target).open(context))
        return target

    async def run_function(self, function: UserFunction, arguments: list[Any]) -> Any:
        from workers.targets.children.pool import open_pool  # most jobs start no process, and skip it

        def opener() -> AbstractAsyncContextManager[Any]:
            code = Code(function.name, function.setup, function.timeout)
            return open_pool(code, replace(self._context, snapshot=function.snapshot))

        processes = await self._open(function, opener)
        return await processes.call(*arguments)

    async def _open(self, name: Hashable, opener: Callable[[], AbstractAsyncContextManager[App]]) -> App:
        async def enter() -> App:
            opened = await self._stack.enter_async_context(opener())
            self._pool.widen(opened.concurrency)
            return opened

        return await self._once(name, enter)

    async def _once(self, name: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if name not in self._opened:
            self._opened[name] = asyncio.create_task(work())
        opening = self._opened[name]
        if not opening.done():
            await asyncio.sleep(0)  # a model opens at once, and the sides' first calls then keep their turns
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
        tasks = [
            *self._opened.values(),
            *(each.watching for each in self._detectors.values() if each.watching),
        ]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stack.aclose()


@dataclass(slots=True)
class _ScorerCalls:
    """Makes the calls of one score, and keeps their replies, cost and builds."""

    executor: Executor
    replies: list[bytes] = field(default_factory=list)
    builds: dict[str, str] = field(default_factory=dict)
    cost: int | None = 0
    made: bool = False
    refused: bool = False  # by a provider
    asserted: bool = False  # a function's assertion failed

    async def ask(self, model: str, messages: list[dict[str, Any]], params: dict[str, Any]) -> str | None:
        request = {"messages": messages, "params": params} if params else {"messages": messages}
        reply = await self._call(self.executor.caller.chat(model, request), to_provider=True)
        self.replies.append(reply.raw)
        self._note(model, reply)
        return reply.text

    async def files(self, names: Sequence[str]) -> dict[str, str]:
        return await self.executor.files.urls(names)

    async def embed(self, model: str, texts: list[str]) -> list[list[float]]:
        vectors, reply = await self._call(self.executor.caller.embed(model, texts), to_provider=True)
        self._note(model, reply)  # its body is not kept: vectors are bulky, and tell a reader nothing
        return vectors

    async def run_function(self, function: UserFunction, arguments: list[Any]) -> Any:
        return await self._call(self.executor.run_function(function, arguments), to_provider=False)

    async def _call(self, call: Awaitable[T], *, to_provider: bool) -> T:
        self.made = True
        try:
            return await call
        except HardFailure:
            self.asserted = True
            raise
        except CaseFailed as failure:
            self.replies.append(failure.raw)
            self.refused = to_provider
            raise Unscorable(str(failure)) from None

    def _note(self, model: str, reply: Reply) -> None:
        self.cost = None if self.cost is None or reply.cost is None else self.cost + reply.cost
        self.executor.builds[model] = reply.build
        # Samples from two builds make a score that belongs to neither.
        earlier = self.builds.setdefault(model, reply.build)
        if earlier != reply.build:
            self.builds[model] = f"{earlier} + {reply.build}"


async def _as_control(attempt: Attempt) -> CallResult[Any]:
    """Another side that cannot run is a control that failed, and no reason to halt this one."""
    try:
        return await attempt()
    except Halt as halt:
        if halt.cause in ("budget", "stopped"):
            raise
        return CallResult(None, str(halt))


def _is_blank(output: Output) -> bool:
    """Empty, with no reason given."""
    if output.text and not output.text.isspace():
        return False
    return not (output.tool_calls or output.context or output.refusal or output.finish_reason == "length")


def _callee(check: Scorer) -> str:
    return check.function if isinstance(check, PythonScorer) else ", ".join(check.models())


@lru_cache(maxsize=256)
def _builds_text(builds: tuple[tuple[str, str], ...]) -> str:
    return _json({model: build for model, build in sorted(builds) if build})


def _reason(reason: str | None) -> str | None:
    return _json(redact(reason)) if reason else None


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
