"""Turn leased batches into tasks: whatever the ledger lacks at that moment.

Planning only says what a key should have, so a batch can be run twice, or by two jobs, at no cost.
"""

import threading
from collections.abc import Mapping, Sequence
from itertools import compress, islice
from operator import attrgetter
from typing import Any

from cachetools import LRUCache

from runner.ledger import builds, draws
from runner.ledger.batches import Leased
from runner.ledger.database import Transaction
from runner.ledger.draws import MISSING, Stored, Window
from runner.plan import keys
from scorers.base import Scorer
from scorers.output import Output
from scorers.registry import check_from
from workers.ledger import Batch, Order, Task

_Check = tuple[str, Scorer]

# A check that all cases share may hold a large corpus or a compiled schema. Those of one case pass through.
_MOST_NEW = 32
_recent: LRUCache[str, _Check] = LRUCache(256)
_recent_turn = threading.Lock()


def batches_of(tx: Transaction, order: Order, leased: Sequence[Leased]) -> list[Batch]:
    pins = builds.pins(builds.known(tx, order.repo))
    first = leased[0].body
    items = [(key, checks) for batch in leased for key, _, checks in batch.body["items"]]
    stored = iter(
        draws.survey(
            tx,
            items,
            Window(
                pins, first["window"], order.job if first["own"] else None, without=first.get("without", ())
            ),
        )
    )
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
    answered = draws.request_bodies(tx, {batch.body["answered"] for batch in leased} - {None})
    made = []
    for batch, some in zip(leased, tasks, strict=True):
        assert batch.side
        usable = [task for task in some if task.request or task.output]  # unless pruned a moment ago
        usable.sort(key=attrgetter("slot"))  # one draw of every case first
        last_known = {model: pins.get(model, "") for model in order.sides[batch.side].models}
        made.append(Batch(batch.id, batch.side, usable, answered.get(batch.body["answered"]), last_known))
    return made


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
            found.append(Task(key, slot, None, None, lacking, "failed" if None in values else "answered"))
    past: Any = "failed" if stored.errored else "answered" if stored.next_slot else "new"
    return found + [
        Task(key, stored.next_slot + index, {}, None, checks, past)
        for index in range(want - len(stored.slots))
    ]


def _fill_in(tx: Transaction, tasks: Sequence[Task]) -> None:
    requests = draws.request_bodies(tx, {task.key for task in tasks if task.request is not None})
    outputs = draws.outputs(tx, [(task.key, task.slot) for task in tasks if task.request is None])
    for task in tasks:
        if task.request is not None:
            task.request = requests[task.key]
        elif output := outputs.get((task.key, task.slot)):
            task.output = Output(**output)


def _checks(tx: Transaction, names: set[str]) -> dict[str, _Check]:
    with _recent_turn:
        found = {name: _recent[name] for name in names if name in _recent}
    bodies = draws.check_bodies(tx, {keys.first_opinion(name) for name in names - found.keys()})
    new = {name: (name, check_from(bodies[keys.first_opinion(name)])) for name in names - found.keys()}
    with _recent_turn:
        _recent.update(islice(new.items(), _MOST_NEW))
    return found | new
