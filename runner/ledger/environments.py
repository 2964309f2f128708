"""The variables that a repository's code is given, each set of values known by one number."""

from runner.ledger import audit, marks
from runner.ledger.database import Database, Transaction


def first_and_latest(tx: Transaction, repo: str) -> tuple[float | None, float | None]:
    """Outputs from before any was noted belong to the first, so its keys do not name it."""
    return marks.get(tx, f"first environment {repo}"), marks.get(tx, f"environment {repo}")


def note(db: Database, repo: str, environment: int) -> None:
    with db.read() as tx:
        first, latest = first_and_latest(tx, repo)
    if latest != environment:
        with db.write() as tx:
            marks.put(tx, f"first environment {repo}", environment, replace=False)
            marks.put(tx, f"environment {repo}", environment, replace=True)
            if first is not None:
                reason = "a value in pass_env changed, so code is run again for both commits"
                audit.record(tx, repo=repo, kind="build", subject="pass_env", actor="worker", reason=reason)
