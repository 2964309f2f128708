"""Draws and their scores."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from runner.ledger import schema
from runner.ledger.blobs import check_bodies as check_bodies
from runner.ledger.blobs import request_bodies as request_bodies
from runner.ledger.builds import Current
from runner.ledger.database import Transaction
from runner.ledger.schema import draws, replies, scores
from workers.ledger import DrawRow, ScoreRow

_d, _s, _o = draws.c, scores.c, schema.outputs.c

LastSlots = Mapping[tuple[str, tuple[str, ...]], int]  # by draw key and check keys

MISSING: Any = object()  # no score yet; an unscored draw has None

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


class _Scores(NamedTuple):
    values: dict[int, float | None]  # by slot
    cost: int


_NO_DRAWS = Stored((), (), (), (), 0, 0)
_NO_SCORES = _Scores({}, 0)


def store(tx: Transaction, drawn: Sequence[DrawRow], scored: Sequence[ScoreRow] = ()) -> None:
    tx.insert_new(draws, [row[:-2] for row in drawn])
    tx.insert_new(schema.outputs, [(row.key, row.slot, row.output, row.raw) for row in drawn])
    tx.insert_new(scores, [row[:-1] for row in scored], _UNLESS_SCORED)
    tx.insert_new(replies, [(*row[:4], row.value is not None, row.raw) for row in scored if row.raw])


def mark_counted(tx: Transaction, last_slots: LastSlots) -> None:
    """A finished job has counted each key's draws up to this slot, so they may now be shown."""
    rows = [(key, " ".join(checks), last) for (key, checks), last in sorted(last_slots.items())]
    tx.insert_new(
        schema.counted, rows, "DO UPDATE SET last = excluded.last WHERE counted.last < excluded.last"
    )


def survey(
    tx: Transaction,
    wanted: Sequence[tuple[str, Sequence[str]]],
    window: Window,
    upto: Mapping[str, int] | None = None,
) -> list[Stored]:
    """For each draw key and its check keys, the draws in the window with their scores.

    The database does the grouping, so that Python's work grows with the cases rather than the draws.
    """
    others = _d.job.not_in(window.without) if window.without else None
    counted = _d.job == window.job if window.job else others
    slots = [tx.gather(_d.slot, only) for only in (counted, _d.errored, _d.pruned)]
    columns = [_d.key, _d.builds, sa.func.max(_d.slot), _average(_d.cost), *slots]
    by_key = defaultdict(list)
    for key, *group in tx.bulk(columns, tx.among(_d.key, [key for key, _ in wanted]), by=[_d.key, _d.builds]):
        by_key[key].append(group)
    if not by_key:
        return [_NO_DRAWS] * len(wanted)
    current = Current(window.pins)
    # A year of nightly floors leaves a key many times the window, and only the window's scores are read.
    oldest = 0 if upto else min(_oldest(groups, current, window.size) for groups in by_key.values())
    found = _scores(tx, by_key, {check for _, its in wanted for check in its}, window, oldest)
    return [
        _stored(
            by_key[key],
            [found.get((key, check), _NO_SCORES) for check in its],
            current,
            window.size,
            upto and upto[key],
        )
        if key in by_key
        else _NO_DRAWS
        for key, its in wanted
    ]


def _average(cost: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    return sa.cast(sa.func.avg(cost), sa.BigInteger)


def _oldest(groups: list[Any], current: Current, size: int) -> int:
    """No draw in the window has a lower slot."""
    builds, *_, slots, _, pruned = max(groups, key=lambda group: current[group[0]])
    return int(sorted(slots)[-size]) if current[builds] and not pruned and len(slots or ()) >= size else 0


def _stored(groups: list[Any], scored: list[_Scores], current: Current, size: int, last: Any) -> Stored:
    slots: list[int] = []
    errored: set[int] = set()
    builds, cost, next_slot = [], 0, 0
    for its_builds, newest, its_cost, its_slots, its_errored, pruned in groups:
        next_slot = max(next_slot, newest + 1)
        if its_slots and current[its_builds]:
            # A pruned draw keeps its scores, but has no text for a new scorer to read.
            unusable = {slot for slot in pruned or () if any(slot not in each.values for each in scored)}
            slots += set(its_slots) - unusable if unusable else its_slots
            errored.update(its_errored or ())
            builds.append(its_builds)
            cost = its_cost or cost
    slots = sorted(slots if last is None else [slot for slot in slots if slot <= last])[-size:]
    zeros = dict.fromkeys(errored, 0.0)
    columns = [
        list(map((each.values | zeros if zeros else each.values).get, slots, repeat(MISSING)))
        for each in scored
    ]
    return Stored(slots, columns, errored, builds, cost + sum([each.cost for each in scored]), next_slot)


def _scores(
    tx: Transaction, keys: Iterable[str], check_keys: Collection[str], window: Window, oldest: int
) -> dict[tuple[str, str], _Scores]:
    current, by = Current(window.judge_pins or window.pins), [_s.key, _s.check_key, _s.builds]
    columns = [*by, tx.gather(_s.slot), tx.gather(tx.number(_s.value)), _average(_s.cost)]
    # The `|| ''` keeps the planner from probing the index once for every pair of key and check.
    groups = tx.bulk(
        columns, tx.among(_s.key, keys), tx.among(_s.check_key + "", check_keys), _s.slot >= oldest, by=by
    )
    found: dict[tuple[str, str], _Scores] = {}
    for key, check, builds, slots, values, cost in groups:
        if current[builds]:
            these = dict(zip(slots, values, strict=True))
            # A judge that never answered named no build. A later score takes that failure's place.
            if other := found.get((key, check)):
                these = (
                    other.values
                    | these
                    | {slot: value for slot, value in other.values.items() if value is not None}
                )
            found[key, check] = _Scores(these, cost or 0)
    return found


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
