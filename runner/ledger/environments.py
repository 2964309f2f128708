"""The values of `pass_env` that a repository's workers have had, each set of them known by one number."""

from typing import NamedTuple

from runner.ledger import audit, marks
from runner.ledger.database import Database, Transaction


class Environments(NamedTuple):
    first: float | None
    latest: float | None

    @property
    def in_keys(self) -> tuple[int, ...]:
        """Outputs from before any was noted belong to the first, so keys name only a later one."""
        return (int(self.latest),) if self.latest is not None and self.latest != self.first else ()


def known(tx: Transaction, repo: str) -> Environments:
    return Environments(marks.get(tx, f"first environment {repo}"), marks.get(tx, f"environment {repo}"))


def note(db: Database, repo: str, environment: int) -> None:
    with db.read() as tx:
        before = known(tx, repo).latest
    if before != environment:
        with db.write() as tx:
            marks.put(tx, f"first environment {repo}", environment, replace=False)
            marks.put(tx, f"environment {repo}", environment, replace=True)
            if before is not None:
                reason = "a value in pass_env changed, so code is run again for both commits"
                audit.record(tx, repo=repo, kind="build", subject="pass_env", actor="worker", reason=reason)
