"""What can change under a commit: the build behind each model name, and the variables that code is given."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from runner.ledger import audit, marks
from runner.ledger.database import Database, Transaction
from runner.ledger.schema import builds
from runner.views.stored import Build


class Current(dict[str, bool]):
    """Says of a row's `builds` text whether it belongs to the pinned builds."""

    def __init__(self, pins: Mapping[str, str]) -> None:
        self.pins = pins

    def __missing__(self, text: str) -> bool:
        named = orjson.loads(text).items()
        self[text] = all(self.pins.get(model, build) == build for model, build in named)
        return self[text]


def known(tx: Transaction, repo: str) -> dict[str, Build]:
    b = builds.c
    rows = tx.execute(sa.select(b.model, b.build, b.previous, b.moves, b.since).where(b.repo == repo))
    return {model: Build(*rest) for model, *rest in rows}


def pins(found: Mapping[str, Build]) -> dict[str, str]:
    return {model: build.name for model, build in found.items()}


def moved(tx: Transaction, repo: str, since: Mapping[str, str]) -> bool:
    now = pins(known(tx, repo))
    return any(now.get(model, build) != build for model, build in since.items())


def note(tx: Transaction, repo: str, reported: Mapping[str, str]) -> None:
    before = known(tx, repo) if reported else {}
    for model, name in sorted(reported.items()):
        if not name:
            continue
        if model not in before:
            tx.insert_new(builds, [(repo, model, name, None, 0, tx.now)])
        elif before[model].name != name:
            moved = {"build": name, "previous": builds.c.build, "moves": builds.c.moves + 1, "since": tx.now}
            row = (builds.c.repo == repo, builds.c.model == model, builds.c.build != name)
            if tx.execute(builds.update().where(*row).values(moved)).rowcount:
                reason = f"replies name {name}, no longer {before[model].name}"
                audit.record(tx, repo=repo, kind="build", subject=model, actor="provider", reason=reason)


class Environments(NamedTuple):
    """The values of `pass_env` that a repository's workers have had, each set of them known by one number."""

    first: float | None
    latest: float | None

    @property
    def in_keys(self) -> tuple[int, ...]:
        """Outputs from before any was noted belong to the first, so keys name only a later one."""
        return (int(self.latest),) if self.latest is not None and self.latest != self.first else ()


def environments(tx: Transaction, repo: str) -> Environments:
    return Environments(marks.get(tx, f"first environment {repo}"), marks.get(tx, f"environment {repo}"))


def note_environment(db: Database, repo: str, environment: int) -> None:
    with db.read() as tx:
        before = environments(tx, repo).latest
    if before != environment:
        with db.write() as tx:
            marks.put(tx, f"first environment {repo}", environment, replace=False)
            marks.put(tx, f"environment {repo}", environment, replace=True)
            if before is not None:
                reason = "a value in pass_env changed, so code is run again for both commits"
                audit.record(tx, repo=repo, kind="build", subject="pass_env", actor="worker", reason=reason)
