"""Draws and their scores. A key's draws are numbered by slot, in the order in which they were made."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from runner.ledger import schema
from runner.ledger.builds import Current
from runner.ledger.database import Column, Transaction
from workers.ledger import DrawRow, ScoreRow

LastSlots = Mapping[tuple[str, tuple[str, ...]], int]  # by draw key and check keys

_KEY_LENGTH = 32
_TIMED_OUT = re.compile(r'\{"error":"the app did not answer within ([\d.e-]+) s')

BEFORE_STEPS = "before steps"  # among a window's `without`: nor the draws that are so marked
MISSING = -1.0  # no score yet; a draw that could not be scored has None

_d, _s, _o, _c = schema.draws.c, schema.scores.c, schema.outputs.c, schema.counted.c
_all = schema.draws.alias().c

# A score is never replaced. A failure to score is.
_UNLESS_SCORED = (
    "DO UPDATE SET value = excluded.value, cost = excluded.cost, reason = excluded.reason "
    "WHERE scores.value IS NULL"
)


@dataclass(frozen=True, slots=True)
class Window:
    """Which of a key's draws count: the newest `size` from the pinned builds."""

    pins: Mapping[str, str]
    size: int
    job: str | None = None  # only this job's own
    judge_pins: Mapping[str, str] | None = None  # where scores come from other builds than `pins`
    without: Sequence[str] = ()  # not these jobs' draws
    finished_only: bool = False  # only what a finished job has counted
    also: str | None = None  # this job's own draws count even after newer ones have filled the window


class Stored(NamedTuple):
    slots: Sequence[int]  # of the draws that count, oldest first
    columns: Sequence[Sequence[Any]]  # for each check, a value for each slot; zero for an errored draw
    errored: Collection[int]
    builds: Sequence[str]
    cost: int  # of an average draw, with its scores
    next_slot: int

    def draws(self) -> Iterable[tuple[int, tuple[Any, ...]]]:
        """Each slot with its checks' values."""
        return zip(self.slots, zip(*self.columns, strict=True), strict=True)


@dataclass(slots=True)
class _Draws:
    """A key's recent draws that fit the window, which may be more than it holds."""

    slots: Sequence[int] = ()  # oldest first
    errored: Sequence[int] = ()
    pruned: Sequence[int] = ()
    builds: Sequence[str] = ()
    cost: int = 0
    next_slot: int = 0  # after all the key's draws, whether or not they fit

    def oldest_needed(self, size: int) -> int | None:
        """The slot at which the window is sure to be full. A pruned draw may turn out not to count."""
        enough = size + len(self.pruned)
        return self.slots[-enough] if len(self.slots) >= enough else None


class _Scores(NamedTuple):
    values: dict[int, float | None]  # by slot
    cost: int


_NO_DRAWS = Stored((), (), (), (), 0, 0)
_NO_SCORES = _Scores({}, 0)


def store(tx: Transaction, drawn: Sequence[DrawRow], scored: Sequence[ScoreRow] = ()) -> None:
    tx.insert_new(schema.draws, [(*row[:-4], row.tokens, _microseconds(row), None) for row in drawn])
    tx.insert_new(schema.outputs, [(row.key, row.slot, row.output, row.raw) for row in drawn])
    tx.insert_new(schema.scores, [row[:-1] for row in scored], _UNLESS_SCORED)
    tx.insert_new(schema.replies, [(*row[:4], row.value is not None, row.raw) for row in scored if row.raw])


def _microseconds(row: DrawRow) -> int | None:
    """A timeout took at least its limit, and leaving it out would make a slow app look fast."""
    timeout = row.errored and _TIMED_OUT.match(row.output)
    seconds = float(timeout[1]) if timeout else row.latency
    return None if seconds is None else round(seconds * 1e6)


def mark_counted(tx: Transaction, last_slots: LastSlots) -> None:
    """A finished job has counted each key's draws up to this slot, so they may now be shown."""
    rows = [(key, " ".join(checks), last) for (key, checks), last in sorted(last_slots.items())]
    if_later = "DO UPDATE SET last = excluded.last WHERE counted.last < excluded.last"
    tx.insert_new(schema.counted, rows, if_later)


def survey(
    tx: Transaction,
    wanted: Sequence[tuple[str, Sequence[str]]],
    window: Window,
    upto: Mapping[str, int] | None = None,
) -> list[Stored]:
    """For each draw key and its check keys, the window's draws and their scores. It can end at slots `upto`.

    Nightly floors leave a key thousands of draws, so only the newest are read. The database groups them,
    so that Python's work grows with the cases rather than the draws.
    """
    if window.also:
        parts = (replace(window, also=None, job=job) for job in (None, window.also))
        return list(map(_joined, *(survey(tx, wanted, part, upto) for part in parts)))
    drawn = _recent_draws(tx, {key for key, _ in wanted}, window, upto)
    scores = _recent_scores(tx, wanted, drawn, window)
    return [
        _combine(drawn[key], [scores.get((key, check), _NO_SCORES) for check in checks], window.size)
        if key in drawn
        else _NO_DRAWS
        for key, checks in wanted
    ]


def _joined(one: Stored, other: Stored) -> Stored:
    by_slot = dict(sorted((dict(other.draws()) | dict(one.draws())).items()))
    columns = list(zip(*by_slot.values(), strict=True))
    return one._replace(slots=list(by_slot), columns=columns, errored={*one.errored, *other.errored})


def _recent_draws(
    tx: Transaction, keys: Collection[str], window: Window, upto: Mapping[str, int] | None
) -> dict[str, _Draws]:
    """Read back from each key's newest slot, and further only where that does not fill the window."""
    if window.job:
        # A job's own draws never fill the window. Only jobs that ran beside it have drawn after them.
        return _last_draws(tx, keys, 4 * window.size, window, upto)
    found, depth = {}, window.size
    while keys:
        read = _last_draws(tx, keys, depth, window, upto)
        found.update(read)
        keys = [
            k for k, its in read.items() if its.next_slot > depth and its.oldest_needed(window.size) is None
        ]
        depth *= 8
    return found


def _last_draws(
    tx: Transaction, keys: Collection[str], depth: int, window: Window, upto: Mapping[str, int] | None
) -> dict[str, _Draws]:
    """Those among each key's last `depth` slots."""
    if upto:
        key, slot = _split(tx.each(f"{key}{upto[key]}" for key in keys))
        end: Column = sa.cast(slot, sa.Integer)
    else:
        key, (of, slot) = tx.each(keys), (_c.key, _c.last) if window.finished_only else (_all.key, _all.slot)
        end = sa.select(sa.func.max(slot)).where(of == key).scalar_subquery()
    span = [_d.key == key, _d.slot > end - depth, *([_d.slot <= end] if upto or window.finished_only else [])]
    fits = _d.job == window.job if window.job else _d.job.not_in(window.without) if window.without else None
    if fits is not None and BEFORE_STEPS in window.without:
        fits &= _d.before_steps.is_(None)
    by, lists = [_d.key, _d.builds], [tx.gather(_d.slot, only) for only in (fits, _d.errored, _d.pruned)]
    groups = tx.bulk([*by, *lists, _average(_d.cost), sa.func.max(_d.slot)], *span, by=by)
    found, current = defaultdict[str, _Draws](_Draws), Current(window.pins)
    for name, builds, slots, errored, pruned, cost, newest in groups:
        its = found[name]
        its.next_slot = max(its.next_slot, newest + 1)
        if slots and current[builds]:
            its.slots = sorted([*its.slots, *slots])
            its.errored = [*its.errored, *errored] if errored else its.errored
            its.pruned = [*its.pruned, *pruned] if pruned else its.pruned
            its.builds = [*its.builds, builds]
            its.cost = cost or its.cost
    return found


def _recent_scores(
    tx: Transaction, wanted: Sequence[tuple[str, Sequence[str]]], drawn: Mapping[str, _Draws], window: Window
) -> dict[tuple[str, str], _Scores]:
    # Keys are drawn together, so most start at the same slot and share a query.
    by_start = defaultdict(list)
    for key, checks in wanted:
        if (its := drawn.get(key)) and its.slots and checks:
            long = its.next_slot > 2 * window.size
            by_start[(its.oldest_needed(window.size) or its.slots[0]) if long else 0].append((key, checks))
    found: dict[tuple[str, str], _Scores] = {}
    by, current = [_s.key, _s.check_key, _s.builds], Current(window.judge_pins or window.pins)
    for start, some in by_start.items():
        columns = [*by, tx.gather(_s.slot), tx.gather(tx.number(_s.value)), _average(_s.cost)]
        where = _scores_from(tx, some, start, current) if start else _all_scores(tx, some)
        for key, check, builds, slots, values, cost in tx.bulk(columns, *where, by=by):
            if current[builds]:
                these = dict(zip(slots, values, strict=True))
                if other := found.get((key, check)):
                    these = _merged(other.values, these)
                found[key, check] = _Scores(these, cost or 0)
    return found


def _all_scores(tx: Transaction, wanted: Sequence[tuple[str, Sequence[str]]]) -> list[Column]:
    # The `|| ''` keeps the planner from probing the index once for every pair of key and check.
    checks = {check for _, its in wanted for check in its}
    return [tx.among(_s.key, {key for key, _ in wanted}), tx.among(_s.check_key + "", checks)]


def _scores_from(
    tx: Transaction, wanted: Sequence[tuple[str, Sequence[str]]], start: int, current: Current
) -> list[Column]:
    """The index reaches a slot only through the judge's builds, so those are first listed, one at a time."""
    pair = tx.each({key + check for key, checks in wanted for check in checks})
    key, check = _split(pair)
    of_pair, seen = [_s.key == key, _s.check_key == check], [""]
    while True:
        following = sa.select(sa.func.min(_s.builds)).where(*of_pair, _s.builds > seen[-1]).scalar_subquery()
        builds = tx.scalar(sa.select(sa.func.min(following)).where(pair.is_not(None)))
        if builds is None:
            return [
                *of_pair,
                tx.among(_s.builds, [each for each in seen[1:] if current[each]]),
                _s.slot >= start,
            ]
        seen.append(builds)


def _split(joined: Column) -> tuple[Column, Column]:
    """A draw key, and what follows it."""
    return sa.func.substr(joined, 1, _KEY_LENGTH), sa.func.substr(joined, _KEY_LENGTH + 1)


def _merged(one: dict[int, float | None], other: dict[int, float | None]) -> dict[int, float | None]:
    """A judge that never answered named no build. A score under a build takes that failure's place."""
    return one | other | {slot: value for slot, value in one.items() if value is not None}


def _combine(drawn: _Draws, scores: list[_Scores], size: int) -> Stored:
    slots = drawn.slots
    if drawn.pruned:
        # A pruned draw keeps its scores, but has no text for a new scorer to read.
        unusable = {slot for slot in drawn.pruned if any(slot not in each.values for each in scores)}
        slots = [slot for slot in slots if slot not in unusable]
    if drawn.errored:
        scores = [_Scores(values | dict.fromkeys(drawn.errored, 0.0), cost) for values, cost in scores]
    slots = slots[-size:]
    columns = [list(map(each.values.get, slots, repeat(MISSING))) for each in scores]
    cost = drawn.cost + sum([each.cost for each in scores])
    return Stored(slots, columns, drawn.errored, drawn.builds, cost, drawn.next_slot)


def _average(cost: Column) -> Column:
    return sa.cast(sa.func.avg(cost), sa.BigInteger)


def usage(tx: Transaction, first_slots: Mapping[str, int]) -> list[list[Any]]:
    """Each key with lists of its draws from that slot on: slot, nanodollars, tokens, microseconds and job."""
    key, slot = _split(tx.each(f"{key}{slot}" for key, slot in first_slots.items()))
    lists = [tx.gather(column) for column in (_d.slot, _d.cost, _d.tokens, _d.latency, _d.job)]
    return tx.bulk([_d.key, *lists], _d.key == key, _d.slot >= sa.cast(slot, sa.Integer), by=[_d.key])


def outputs(tx: Transaction, slots: Collection[tuple[str, int]]) -> dict[tuple[str, int], Any]:
    """The stored output of each draw, unless it was pruned."""
    if not slots:
        return {}
    # An output is JSON already, so it is spliced in rather than quoted and parsed twice.
    row = '["' + _o.key + '",' + sa.cast(_o.slot, sa.Text) + "," + _o.output + "]"
    return {
        (key, slot): body for key, slot, body in tx.documents(sa.select(row).where(_these(tx, _o, slots)))
    }


def count_cut_off(tx: Transaction, slots: Collection[tuple[str, int]]) -> int:
    """How many of these outputs ended at the token limit."""
    # Quotes inside an output's text are escaped, so only the field itself can match.
    cut = _o.output.contains('"finish_reason":"length"')
    return len({*map(tuple, tx.bulk([_o.key, _o.slot], _these(tx, _o, slots), cut))} & set(slots))


def any_drawn(tx: Transaction, keys: Collection[str]) -> bool:
    return tx.scalar(sa.select(_d.key).where(tx.among(_d.key, keys)).limit(1)) is not None


def any_before_steps(tx: Transaction, keys: Collection[str]) -> bool:
    return tx.scalar(sa.select(_d.key).where(tx.among(_d.key, keys), _d.before_steps).limit(1)) is not None


def timeouts(tx: Transaction, keys: Collection[str]) -> set[float]:
    """The limits, in seconds, at which draws of these keys timed out."""
    errors = sa.select(sa.func.substr(_o.output, 1, 64)).where(
        tx.among(_d.key, keys), _d.errored, _o.key == _d.key, _o.slot == _d.slot
    )
    found = map(_TIMED_OUT.match, tx.execute(errors.distinct()).scalars())
    return {float(match[1]) for match in found if match}


def reasons(
    tx: Transaction, slots: Collection[tuple[str, int]], pins: Mapping[str, str]
) -> dict[tuple[str, int, str], str]:
    current = Current(pins)
    columns = [_s.key, _s.slot, _s.check_key, _s.builds, _s.reason, _s.value.is_not(None)]
    rows = sorted(tx.bulk(columns, _these(tx, _s, slots)), key=lambda row: row[5])
    return {
        (key, slot, check): reason and orjson.loads(reason)
        for key, slot, check, builds, reason, _ in rows
        if current[builds]
    }


def _these(tx: Transaction, columns: Any, slots: Collection[tuple[str, int]]) -> sa.ColumnElement[bool]:
    """These draws, and at most as many others."""
    keys, numbers = {key for key, _ in slots}, [slot for _, slot in slots] or [0]
    if len(keys) * (max(numbers) - min(numbers) + 1) <= 2 * len(slots):
        narrowed = columns.slot.between(min(numbers), max(numbers))
    else:
        narrowed = tx.among(
            columns.key + sa.cast(columns.slot, sa.Text), [f"{key}{slot}" for key, slot in slots]
        )
    return sa.and_(tx.among(columns.key, keys), narrowed)
