"""Verdicts that were given."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from runner.ledger.database import Transaction
from runner.ledger.schema import decisions, jobs
from runner.views.base import Verdict

_j, _d = jobs.c, decisions.c


class TrustedJob(NamedTuple):
    """An evaluation of a commit on the trusted branch."""

    created_at: float
    finished_at: float | None
    sha: str
    suite: str
    name: str
    verdict: Verdict | None
    overridden: bool


def on_trusted(tx: Transaction, repo: str, suite: str | None, shas: Collection[str]) -> list[TrustedJob]:
    """The evaluations of these commits, oldest first. With no `suite`, those of every suite."""
    overridden = sa.exists().where(_d.repo == repo, _d.kind == "override", _d.subject == _j.verdict_key)
    columns = [_j.created_at, _j.finished_at, _j.sha, _j.suite, _j.name, _j.verdict, overridden]
    where = [_j.repo == repo, _j.kind == "evaluate", _j.trusted, tx.among(_j.sha, shas)]
    rows = tx.bulk(columns, *where, *([_j.suite == suite] if suite else []))
    return sorted(map(TrustedJob._make, rows), key=lambda job: job.created_at)
