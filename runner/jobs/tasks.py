"""Turn leased batches into tasks: whatever the ledger lacks at that moment.

Planning only says what a key should have, so a batch can be run twice, or by two jobs, at no cost.
"""

import threading
from collections.abc import Mapping, Sequence
from itertools import compress, islice
from operator import attrgetter
from typing import Any

from cachetools import LRUCache

from runner.ledger import blobs, builds, draws
from runner.ledger.batches import Leased
from runner.ledger.database import Transaction, chunks
from runner.ledger.draws import MISSING, Stored, Window
from runner.plan import keys
from runner.plan.model import Side
from scorers.base import Scorer
from scorers.output import Output
from scorers.registry import check_from
from workers.ledger import Batch, JobSpec, Task

_Check = tuple[str, Scorer]

_SAMPLES = 8
_CASES_A_READ = 2000

# A check that all cases share may hold a large corpus or a compiled schema. Those of one case pass through.
_MOST_NEW = 32
_recent: LRUCache[str, _Check] = LRUCache(256)
_recent_turn = threading.Lock()


def batches_of(tx: Transaction, spec: JobSpec, leased: Sequence[Leased]) -> list[Batch]:
    pins = builds.pins(builds.known(tx, spec.repo))
    first = leased[0].body
    items = [(key, checks) for batch in leased for key, _, checks in batch.body["items"]]
    window = Window(
        pins, first["window"], spec.job if first["own"] else None, without=first.get("without", ())
    )
    stored = iter(draws.survey(tx, items, window))
    checks = _checks(tx, {check for _, its in items for check in its})
    tasks = [
        [
            task
            for item in batch.body["items"]
            for task in _missing(item, next(stored), batch.body["mode"], checks)
        ]
        for batch in leased
    ]
    _fill_in(tx, [task for some in tasks for task in some])
    made = []
    for batch, some in zip(leased, tasks, strict=True):
        assert batch.side
        usable = [task for task in some if task.request or task.output]  # unless pruned a moment ago
        usable.sort(key=attrgetter("slot"))  # one draw of every case first
        last_known = {model: pins.get(model, "") for model in spec.sides[batch.side].models}
        made.append(Batch(batch.id, batch.side, usable, last_known))
    return made


def samples_of(tx: Transaction, side: Side, window: Window) -> list[Task]:
    """A few cases to use as controls. Those that have never failed come first."""
    found: list[tuple[str, Sequence[str], Stored]] = []
    for part in chunks(side.rows, _CASES_A_READ):
        stored = draws.survey(tx, [(row.key, row.checks) for row in part], window)
        found += [(row.key, row.checks, its) for row, its in zip(part, stored, strict=True)]
        found.sort(key=lambda each: (bool(each[2].errored), not _best(each[2])[1]))
        del found[_SAMPLES:]
    checks = _checks(tx, {name for _, names, _ in found for name in names})
    requests = {} if side.problem else blobs.request_bodies(tx, [key for key, *_ in found])
    tasks = []
    for key, names, its in found:
        slot, values = _best(its)
        output = draws.outputs(tx, [(key, slot)]).get((key, slot)) if values else None
        passed = [checks[name] for name, value in zip(names, values, strict=False) if _passes(value)]
        tasks.append(Task(key, slot, requests.get(key), output and Output(**output), passed))
    return tasks


def _best(stored: Stored) -> tuple[int, Sequence[Any]]:
    """The answered draw that passes most checks: its slot and its values."""
    answered = [draw for draw in stored.draws() if draw[0] not in stored.errored]
    return max(answered, key=lambda draw: sum(map(_passes, draw[1])), default=(0, ()))


def _passes(value: Any) -> bool:
    return value not in (0, None, MISSING)


def _missing(item: Sequence[Any], stored: Stored, mode: str, by_key: Mapping[str, _Check]) -> list[Task]:
    """A task that is to draw has an empty request so far, and one that is only to score has none."""
    key, want, names = item
    # Two scorers can render to one check, which has one score.
    distinct = [name not in names[:place] for place, name in enumerate(names)]
    checks = [by_key[name] for name in compress(names, distinct)]
    if mode == "probe":
        return [Task(key, slot, None, None, checks) for slot in stored.slots if slot not in stored.errored][
            -1:
        ]
    redo = (MISSING, None) if mode == "retry" else (MISSING,)
    found = []
    for slot, values in stored.draws():
        if lacking := list(compress(checks, map(redo.__contains__, compress(values, distinct)))):
            found.append(Task(key, slot, None, None, lacking, None in values))
    return found + [
        Task(key, stored.next_slot + index, {}, None, checks, bool(stored.errored))
        for index in range(want - len(stored.slots))
    ]


def _fill_in(tx: Transaction, tasks: Sequence[Task]) -> None:
    requests = blobs.request_bodies(tx, {task.key for task in tasks if task.request is not None})
    outputs = draws.outputs(tx, [(task.key, task.slot) for task in tasks if task.request is None])
    for task in tasks:
        if task.request is not None:
            task.request = requests[task.key]
        elif output := outputs.get((task.key, task.slot)):
            task.output = Output(**output)


def _checks(tx: Transaction, names: set[str]) -> dict[str, _Check]:
    with _recent_turn:
        found = {name: _recent[name] for name in names if name in _recent}
    bodies = blobs.check_bodies(tx, {keys.first_opinion(name) for name in names - found.keys()})
    new = {name: (name, check_from(bodies[keys.first_opinion(name)])) for name in names - found.keys()}
    with _recent_turn:
        _recent.update(islice(new.items(), _MOST_NEW))
    return found | new
