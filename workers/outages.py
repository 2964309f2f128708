"""Tell a failure that belongs to a case or a commit from one that belongs to a bad moment.

A failed call is held back. It is kept, as it came, once a later call has worked, unless failures
bunched in time around it and their requests no longer fail. Only then is it made again. Controls
and replays are never stored, so a steady failure rate stays what it is.
"""

import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count, cycle, islice, takewhile
from math import log
from operator import attrgetter
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from workers.errors import Halt

T = TypeVar("T")

_SIGNIFICANT = 10.0  # a log-likelihood ratio that chance gives to under 1% of steady failures
_EDGE_ALLOWANCE = 5.0  # off that for a worker's first or last calls, where it sees only an outage's edge
_RARITY_ALLOWANCE = 2.0  # or off it where nothing else has failed, so that a mistake barely moves the mean
_STREAK = 24  # failures in a row at which new calls pause
_NEIGHBOURS = 64  # later calls that a failure waits for, in case a bunch forms around it
_WAVE = 8  # replays or controls at a time
_MOST_REPLAYS = 32
_MISSED_CONTROLS = 4  # in a row, they show an outage by themselves
_MOST_DISCARDS = 3  # of one call
_MOST_REVIEWS = 10  # of one bunch
_TICK_SECONDS = 0.02
_QUIET_SECONDS = 2.0
_MARGIN_SECONDS = 0.25  # around an outage that another detector found
_IDS = re.compile(r"\w*\d\w*")


class CallResult(NamedTuple, Generic[T]):
    value: T
    failure: str | None = None
    called: bool = True  # False if it was settled without a call, and so says nothing of the moment
    needs_proof: bool = True  # a failure that must not be stored while no call has ever worked


Attempt = Callable[[], Awaitable[CallResult[Any]]]


@dataclass(frozen=True, slots=True)
class Controls:
    """Requests to compare with, for a side on which nothing has worked on this worker."""

    answered: Sequence[Attempt]  # its own, which have worked before
    untried: Sequence[Attempt]  # its own
    other_side: Sequence[Attempt]
    other_side_worked: bool
    proof_seconds: float  # how long it must fail beside a working other side to be at fault
    optional: bool  # if it is at fault, the side is given up instead of being scored


class TaskPool(Protocol):
    """What a detector needs from the job that makes the calls."""

    @property
    def halt(self) -> Halt | None: ...

    @property
    def idle(self) -> bool:
        """Every task that has started is waiting for a detector."""

    def aside(self) -> AbstractContextManager[None]:
        """Let another task run while this one waits."""

    def widen(self, concurrency: int) -> None:
        """Run at least this many tasks at once."""


@dataclass(eq=False, slots=True)
class _Failure:
    number: int  # calls are numbered as they start, which is a random order of cases
    ended: int  # the latest number when it ended
    case: object
    known: bool  # its case has failed for good before, so it is no sign of a bad moment
    attempt: Attempt
    result: CallResult[Any]
    keep: asyncio.Future[bool] | None = None  # None for a control
    at: float = field(default_factory=time.monotonic)

    @property
    def kind(self) -> str:
        return _IDS.sub("", (self.result.failure or "")[:2000])


class _Outage(NamedTuple):
    start: float
    end: float
    kinds: set[str]


class _Rate(NamedTuple):
    failures: int
    calls: int

    @property
    def log_likelihood(self) -> float:
        return sum(n * log(n / self.calls) for n in (self.failures, self.calls - self.failures) if n > 0)

    def plus(self, failures: int, calls: int) -> "_Rate":
        return _Rate(self.failures + failures, self.calls + calls)


class _Bunch(NamedTuple):
    members: list[_Failure]
    requests: list[Attempt]  # of its cases, but for those that always fail
    inside: _Rate
    outside: _Rate
    penalty: float  # for the number of places in which chance could have put such a bunch

    def evidence(self, failures: int = 0, calls: int = 0) -> float:
        """That calls failed more often inside than outside, given some more calls outside.

        This is the Bernoulli scan statistic of Kulldorff (1997), "A spatial scan statistic".
        """
        inside, outside = self.inside, self.outside.plus(failures, calls)
        if inside.failures * outside.calls <= outside.failures * inside.calls:
            return 0.0
        apart, together = inside.log_likelihood + outside.log_likelihood, inside.plus(*outside).log_likelihood
        return apart - together - self.penalty

    @property
    def suspicion(self) -> float:
        """The evidence that there would be if every replay worked."""
        return self.evidence(0, _MOST_REPLAYS)


class OutageDetector:
    """Watches one side's calls to its target, or to one judge or scoring function."""

    def __init__(
        self,
        name: str,
        pool: TaskPool,
        peers: Iterable["OutageDetector"],
        controls: Callable[[], Awaitable[Controls]],
        patience: float,
    ) -> None:
        """`peers` are the job's detectors, and `patience` is how many seconds an outage may last."""
        self._peers = peers
        self._outages: deque[_Outage] = deque(maxlen=_WAVE)
        self.discarded = 0
        self.watching: asyncio.Task[None] | None = None
        self._name, self._pool, self._controls, self._patience = name, pool, controls, patience
        self._begun = self._newest_pass = self._streak = 0
        self._ignored_calls = 0  # discarded, or of cases that always fail
        self._last = 0  # the number of the last call, while there is no more to do
        self._pending: set[int] = set()
        self.working: deque[Attempt] = deque(maxlen=_WAVE)
        self._held: list[_Failure] = []
        self._kept: Counter[object] = Counter()  # failures, by case
        self._kept_telling = 0  # those of cases that do not always fail
        self._passing_cases: set[object] = set()
        self._kept_kinds: set[str] = set()
        self._open = asyncio.Event()
        self._open.set()
        self._always_fails = False
        self._error: Exception | None = None

    async def call(
        self, case: str, attempt: Callable[[], Awaitable[CallResult[T]]], failed_before: bool
    ) -> T:
        """The first result that no bad moment spoiled. Raises `Halt` if the moment does not pass."""
        for _ in range(_MOST_DISCARDS + 1):
            while not self._open.is_set():
                await self._open.wait()
            if self._error:
                raise self._error
            number = self._begun = self._begun + 1
            self._pending.add(number)
            try:
                result = await attempt()
            finally:
                self._pending.discard(number)
            if not result.called or (result.failure and self._always_fails):
                return result.value
            if not result.failure:
                self._passed(number, attempt)
                self._passing_cases.add(case)
                return result.value
            known = failed_before or case in self._kept
            if await self._hold(_Failure(number, self._begun, case, known, attempt, result)):
                return result.value
            self.discarded += 1
        raise self._outage(result)

    def _passed(self, number: int, attempt: Attempt) -> None:
        self._streak, self._always_fails = 0, False
        self._newest_pass = max(self._newest_pass, number)
        self.working.append(attempt)

    async def _hold(self, failure: _Failure) -> bool:
        failure.keep = asyncio.get_running_loop().create_future()
        self._held.append(failure)
        self._streak += 1
        if self._streak >= _STREAK:
            self._open.clear()
        if not self.watching or self.watching.done():
            self.watching = asyncio.create_task(self._watch())
        with self._pool.aside():
            return await failure.keep

    async def _watch(self) -> None:
        seen, since = self._begun, time.monotonic()
        while self._held:
            await asyncio.sleep(_TICK_SECONDS)
            if self._pending or seen != self._begun:
                seen, since = self._begun, time.monotonic()
            quiet = self._pool.idle or time.monotonic() - since > _QUIET_SECONDS
            if quiet or self._pool.halt or not self._open.is_set() or not self._keep_scattered():
                await self._pause_and_review()

    def _keep_scattered(self) -> bool:
        """Keep the failures whose neighbours have all ended, at no cost. False if there may be a bunch."""
        horizon = min(self._pending, default=self._begun) - _NEIGHBOURS
        ripe = [each for each in self._held if each.number < horizon and each.ended < self._newest_pass]
        if ripe and self._densest().suspicion >= _SIGNIFICANT:
            return False
        self._keep(ripe)
        return True

    async def _pause_and_review(self) -> None:
        self._open.clear()
        self._last = self._begun if self._pool.idle else 0
        while self._pending:
            await asyncio.sleep(_TICK_SECONDS)
        try:
            if error := self._error or self._pool.halt:
                raise error
            await self._review()
        except Exception as error:
            self._abandon(error)
        self._held = [each for each in self._held if each.keep]
        self._streak = self._last = 0
        self._open.set()

    async def _review(self) -> None:
        controls = cycle(list(self.working) or await self._find_controls())
        if self._always_fails:
            return self._settle(self._held, keep=True)
        cleared = all(each.ended < self._newest_pass for each in self._held)
        missed = 0 if cleared else await self._wait_for(controls, 1)
        for _ in range(_MOST_REVIEWS):
            bunch = self._densest()
            if missed >= _MISSED_CONTROLS and all(await self._probe(islice(controls, _WAVE))):
                return self._discard(bunch)
            if bunch.suspicion < _SIGNIFICANT:
                await self._await_peers()
                return self._keep(self._held)
            if await self._stopped_failing(bunch):
                return self._discard(bunch)
            # They fail again, but the moment may not be over. A run that is usual here shows that it is.
            run = min(bunch.outside.calls // (3 * bunch.outside.failures + _WAVE), _WAVE)
            missed = await self._wait_for(controls, run)
            if missed < (1 if run > 1 else _MISSED_CONTROLS):
                return self._settle(bunch.members, keep=True)
        raise self._outage(self._held[-1].result)

    async def _await_peers(self) -> None:
        """This side may have caught only the edge of an outage that the other side is looking into."""
        while any(peer._held and peer._densest().suspicion >= _SIGNIFICANT for peer in self._peers):
            await asyncio.sleep(_TICK_SECONDS)

    async def _find_controls(self) -> Sequence[Attempt]:
        """Requests of this side that work. There are none if the commit itself is at fault."""
        found, first, began = await self._controls(), self._held[0].result, time.monotonic()
        if found.answered:
            return found.answered
        own = [*found.untried, *{each.case: each.attempt for each in self._held}.values()][:_WAVE]
        if any(await self._probe(own)):
            return list(self.working)
        compared = found.other_side_worked or await any_works(found.other_side)
        if not compared and all(each.result.needs_proof for each in self._held):
            raise Halt("outage", f"every call to {self._name} failed, so none was stored: {first.failure}")
        for tries, attempt in enumerate(cycle(own)):
            await _back_off(tries)
            waited = time.monotonic() - began
            due = waited >= found.proof_seconds and (not compared or await any_works(found.other_side))
            if any(await self._probe(own if due else [attempt])):
                return list(self.working)
            # The other side works before and after, so the moment in between was a good one.
            if due and (not compared or await any_works(found.other_side)):
                break
            if waited > max(self._patience, found.proof_seconds):
                raise self._outage(first)
        if found.optional:
            raise Halt("gone", f"every call to {self._name} failed: {first.failure}")
        self._always_fails = True
        return []

    async def _wait_for(self, controls: Iterator[Attempt], run: int) -> int:
        """Return once `run` controls in a row have worked, with the number of tries that failed."""
        deadline = time.monotonic() + self._patience
        for missed in count():
            rest = islice(controls, max(run - 1, 0))
            if all(await self._probe([next(controls)])) and all(await self._probe(rest)):
                break
            if missed > 1 and time.monotonic() > deadline:
                raise self._outage(self._held[-1].result)
            await _back_off(missed)
        return missed

    async def _probe(self, attempts: Iterable[Attempt]) -> list[bool]:
        """Make calls that are not stored, and count them like any others. Says which of them worked."""
        made = list(attempts)
        results = await _together(made)
        for attempt, result in zip(made, results, strict=True):
            self._begun += 1
            if result.failure:
                self._held.append(_Failure(self._begun, self._begun, object(), False, attempt, result))
            else:
                self._passed(self._begun, attempt)
        return [not result.failure for result in results]

    async def _stopped_failing(self, bunch: _Bunch) -> bool:
        """Replay its requests, since cases that fail often can also come together."""
        attempts = cycle(bunch.requests)
        failures = 0
        for calls in range(_WAVE, _MOST_REPLAYS + 1, _WAVE):
            failures += sum(bool(each.failure) for each in await _together(islice(attempts, _WAVE)))
            halved = 2 * failures * bunch.inside.calls <= bunch.inside.failures * calls
            if halved and bunch.evidence(failures, calls) >= _SIGNIFICANT:
                return True
            if failures == calls:
                break
        return False

    def _densest(self) -> _Bunch:
        """The stretch of calls that is least like the rest."""
        self._held.sort(key=attrgetter("number"))
        choices = [[_heaviest_stretch(self._held, rate)] for rate in (0.9, 0.6, 0.3, 0.1)]
        numbered = {each.number: each for each in self._held}
        for edge, step in ((1, 1), (self._last, -1)):
            if run := [numbered[n] for n in takewhile(numbered.__contains__, count(edge, step))]:
                choices.append([run[::step]])
        stretches = max(choices, key=lambda choice: self._bunch(choice).suspicion)
        best = self._bunch(stretches)
        # Calls in flight together may arrive in another order, which cuts one stretch into several.
        while near := sorted(set(self._during(best)).difference(best.members), key=attrgetter("number")):
            stretches.append(_heaviest_stretch(near, 0.9))
            if (joined := self._bunch(stretches)).suspicion <= best.suspicion:
                break
            best = joined
        return best

    def _bunch(self, stretches: list[list[_Failure]]) -> _Bunch:
        members = [each for stretch in stretches for each in stretch]
        calls = sum(stretch[-1].number - stretch[0].number + 1 for stretch in stretches)
        passes = calls - len(members)
        elsewhere = Counter(each.case for each in set(self._held).difference(members))
        telling = [each for each in members if not self._is_broken(each.case, elsewhere[each.case])]
        cases = [each.case for each in telling if not each.known]
        # One unreliable case must not pass for many.
        signs = len(set(cases)) if passes or len(stretches) > 1 else len(cases)
        ignored = sum(n for case, n in elsewhere.items() if self._is_broken(case, n))
        failures = self._kept_telling + elsewhere.total() - ignored
        outside = _Rate(failures, self._begun - self._ignored_calls - calls - ignored)
        requests = list({each.case: each.attempt for each in telling}.values())
        at_edge = not passes and any(each.number in (1, self._last) for each in stretches[0])
        allowance = _EDGE_ALLOWANCE if at_edge else 0 if failures else _RARITY_ALLOWANCE
        penalty = (len(stretches) - 1) * log(_NEIGHBOURS) - allowance
        return _Bunch(members, requests, _Rate(signs, signs + passes), outside, penalty)

    def _is_broken(self, case: object, held: int = 0) -> bool:
        """A case that always fails says nothing of the moment, and would hide a short outage."""
        return self._kept[case] + held > 1 and case not in self._passing_cases

    def _during(self, bunch: _Bunch) -> list[_Failure]:
        first, last = min(each.number for each in bunch.members), max(each.ended for each in bunch.members)
        return [each for each in self._held if each.ended >= first - 1 and each.number <= last]

    def _discard(self, bunch: _Bunch) -> None:
        """With it go the failures of its time that are like its own, unless such come at other times too."""
        during = set(self._during(bunch))
        usual = self._kept_kinds | {each.kind for each in self._held if each not in during}
        kinds = {each.kind for each in bunch.members} - usual
        spoiled = {each for each in during if each.kind in kinds}.union(bunch.members)
        times = [each.at for each in spoiled]
        self._outages.append(_Outage(min(times) - _MARGIN_SECONDS, max(times) + _MARGIN_SECONDS, kinds))
        self._settle(spoiled, keep=False)

    def _keep(self, failures: list[_Failure]) -> None:
        """Keep failures that form no bunch, but for those that belong to an outage found elsewhere."""
        spoiled = {
            each
            for peer in self._peers
            if peer is not self
            for outage in peer._outages
            for each in failures
            if outage.start <= each.at <= outage.end and each.kind in outage.kinds
        }
        usual = self._kept_kinds | {each.kind for each in failures if each not in spoiled}
        spoiled = {each for each in spoiled if each.kind not in usual}
        self._settle(set(failures) - spoiled, keep=True)
        self._settle(spoiled, keep=False)

    def _abandon(self, error: Exception) -> None:
        """Keep what needs no further call. Otherwise stopping a job would be a way to lose its failures."""
        self._error = error
        bunch = self._densest()
        doubtful = bunch.members if bunch.suspicion >= _SIGNIFICANT else []
        followed = [each for each in self._held if each.number < self._newest_pass]
        self._settle(set(followed).difference(doubtful), keep=True)
        for each in self._held:
            if each.keep and not each.keep.done():
                self.discarded += isinstance(error, Halt) and error.cause == "outage"
                each.keep.set_exception(error)
        self._held = []

    def _settle(self, failures: Iterable[_Failure], *, keep: bool) -> None:
        settled = set(failures)
        self._held = [each for each in self._held if each not in settled]
        if keep:
            self._kept_kinds.update(each.kind for each in settled)
            self._kept.update(each.case for each in settled)
            ignored = sum(self._is_broken(each.case) for each in settled)
            self._ignored_calls += ignored
            self._kept_telling += len(settled) - ignored
        else:
            self._ignored_calls += len(settled)
        for each in settled:
            if each.keep and not each.keep.done():
                each.keep.set_result(keep)

    def _outage(self, result: CallResult[Any]) -> Halt:
        return Halt(
            "outage",
            f"calls to {self._name} keep failing although they worked before, so these failures were not "
            f"stored. Run again once it is back. One said: {result.failure}",
        )


def _heaviest_stretch(failures: list[_Failure], rate: float) -> list[_Failure]:
    """The neighbours that most exceed this failure rate, by Kadane's algorithm."""
    best, start, excess = (0.0, 0, 0), 0, 0.0
    for index, each in enumerate(failures):
        excess -= rate * (each.number - failures[index - 1].number - 1) if index else 0
        if excess <= 0:
            start, excess = index, 0.0
        excess += 1 - rate
        best = max(best, (excess, start, index))
    return failures[best[1] : best[2] + 1]


async def _together(attempts: Iterable[Attempt]) -> list[CallResult[Any]]:
    """All of them end before an error is raised, so that no call outlives its job."""
    results = []
    for result in await asyncio.gather(*(attempt() for attempt in attempts), return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def any_works(attempts: Sequence[Attempt]) -> bool:
    for part in (attempts[:1], attempts[1:]):
        if any(not result.failure for result in await _together(part)):
            return True
    return False


async def _back_off(tries: int) -> None:
    await asyncio.sleep(min(0.05 * 1.5 ** min(tries, 10), 2.0))
