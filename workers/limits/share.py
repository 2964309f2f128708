"""One worker's share of one provider, agreed with the others through the board.

A worker claims slots in its note and, in the same atomic step, reads the other claims. It then uses only
what those leave. Whoever writes later sees its claim, so the slots in use never exceed the limit.
"""

import math
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import orjson

from workers.limits.pace import Pace
from workers.limits.store import NOTE_SECONDS, Store

Demand = Sequence[tuple[str, bool, int]]  # job, urgent, calls wanted at once

_LEASE_SECONDS = NOTE_SECONDS - 1  # a worker lets go of its slots before the others take them
_URGENCY_SECONDS = 0.5  # a worker silent for longer no longer holds others back


@dataclass(frozen=True, slots=True)
class ProviderLimits:
    concurrency: int
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    pause: float = 1.0  # seconds of pause when the provider rejects all that it gets


@dataclass(slots=True)
class Note:
    claim: int = 0
    demand: Demand = ()
    urgent_waiting: bool = False  # an urgent call has a slot, and waits for the timeline
    paused_until: float = 0.0
    booked_until: float = 0.0
    pace: Pace = field(default_factory=Pace)
    sent: int = 0  # this worker's calls in the current window
    rejected: int = 0


class Share:
    def __init__(self, provider: str, concurrency: int, store: Store) -> None:
        self.note = Note()
        self.slots = 0
        self.short = False  # more slots are due than were claimed
        self.good_until = 0.0  # by this process's clock, like `paused_until`
        self.paused_until = 0.0
        self.outranked = False  # another worker's urgent calls wait for the timeline
        self.weight = 1.0  # the part of the waiting work that is this worker's
        self._provider = provider
        self._concurrency = concurrency
        self._store = store
        self._holder = uuid.uuid4().hex
        self._others: dict[str, tuple[float, Note]] = {}
        self._offset = 0.0  # the store's clock minus ours
        self._paused = 0.0  # seconds of the current window
        self._seen = 0.0

    async def renew(self, demand: Demand, in_flight: int, urgent_waiting: bool) -> None:
        began, note = time.monotonic(), self.note
        if began > self.good_until:
            self.slots = 0
        due = self._due(demand, began + self._offset)
        self.slots = min(self.slots, due)  # let go first, then say so
        note.claim, note.demand, note.urgent_waiting = max(due, in_flight), demand, urgent_waiting
        if self.paused_until > began:
            note.paused_until = max(note.paused_until, self.paused_until + self._offset)
        board = await self._store.post(self._provider, self._holder, orjson.dumps(note))
        self._offset = board.now - time.monotonic()
        # Notes are remembered until they expire, so a store that lost them frees nobody's slots.
        self._others |= {h: (at, _parse(text)) for h, (at, text) in board.notes.items() if h != self._holder}
        self._others = {h: entry for h, entry in self._others.items() if entry[0] + NOTE_SECONDS > board.now}
        others = [other for _, other in self._others.values()]
        now_due = self._due(demand, board.now)
        unclaimed = self._concurrency - sum(other.claim for other in others)
        self.slots = min(due, now_due, max(self.slots, unclaimed))
        self.short = now_due > due
        self._follow(others, board.now)
        self.good_until = began + _LEASE_SECONDS if demand else 0.0

    async def book(self, seconds: float, grace: float) -> float:
        """Take a stretch of the timeline, and give its start by this process's clock."""
        note = self.note
        not_before = max(note.booked_until, self.paused_until + self._offset)
        now, start = await self._store.book(self._provider, seconds, not_before, grace)
        note.booked_until = start + seconds
        return time.monotonic() + start - now

    def _due(self, demand: Demand, now: float) -> int:
        demands = {holder: other.demand for holder, (_, other) in self._others.items()}
        return _divide(self._concurrency, {**demands, self._holder: demand}, math.floor(now))[self._holder]

    def _follow(self, others: list[Note], now: float) -> None:
        note = self.note
        for other in others:
            note.booked_until = max(note.booked_until, other.booked_until)
            if other.paused_until > max(now, note.paused_until):
                self.paused_until = max(self.paused_until, other.paused_until - self._offset)
        self.outranked = any(
            o.urgent_waiting and now - at < _URGENCY_SECONDS for at, o in self._others.values()
        )
        self.weight = _weight(note.demand, [other.demand for other in others])
        self._update_pace(others, now)

    def _update_pace(self, others: list[Note], now: float) -> None:
        """Join the fleet's latest window, or end it. Any worker may, since all read the same counts."""
        note = self.note
        self._paused += max(0.0, min(now, self.paused_until + self._offset) - self._seen)
        self._seen = now
        pace = max((each.pace for each in (note, *others)), key=lambda pace: (pace.window, -pace.since))
        if not self.good_until and not any(other.demand for other in others):
            pace = pace.restart(now)  # an idle spell is no measure of the provider
        elif pace.window == note.pace.window:
            peers = [each for each in (note, *others) if each.pace.window == pace.window]
            pace = pace.after(now, self._paused, sum(p.sent for p in peers), sum(p.rejected for p in peers))
        if pace.window != note.pace.window:
            note.sent, note.rejected, self._paused = 0, 0, 0.0
        note.pace = pace


def _divide(slots: int, demands: Mapping[str, Demand], turn: int) -> Counter[str]:
    """Slots for each holder: urgent jobs first, then evenly by job, then evenly among a job's holders."""
    shares: Counter[str] = Counter()
    for urgent in (True, False):
        jobs: dict[str, Counter[str]] = defaultdict(Counter)
        for holder, demand in demands.items():
            for job, is_urgent, wanted in demand:
                if is_urgent == urgent:
                    jobs[job][holder] += wanted
        by_job = _fill(slots - shares.total(), {job: wants.total() for job, wants in jobs.items()}, turn)
        for job, share in by_job.items():
            shares.update(_fill(share, jobs[job], turn // len(jobs)))
    # What nobody wants is handed out too, so that a rise in demand need not wait for the store.
    busy = {holder: slots for holder, demand in demands.items() if demand}
    shares.update(_fill(slots - shares.total(), busy, 0))
    return shares


def _fill(total: int, wants: Mapping[str, int], turn: int) -> dict[str, int]:
    """Max-min fair shares. `turn` moves the remainder around, so that nobody waits for ever."""
    shares = {}
    names = sorted(wants, key=wants.__getitem__, reverse=True)
    while names and wants[names[-1]] * len(names) <= total:
        name = names.pop()
        shares[name] = wants[name]
        total -= wants[name]
    for place, name in enumerate(sorted(names)):
        each, remainder = divmod(total, len(names))
        shares[name] = each + ((place + turn) % len(names) < remainder)
    return shares


def _parse(text: bytes) -> Note:
    fields = orjson.loads(text)
    return Note(**fields | {"pace": Pace(**fields["pace"])})


def _weight(mine: Demand, others: list[Demand]) -> float:
    """Each job counts once, split among the workers that run it."""
    holders = Counter(job for demand in (mine, *others) for job, _, _ in demand)
    return sum(1 / holders[job] for job, _, _ in mine) / max(len(holders), 1)
