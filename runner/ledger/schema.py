"""The ledger's tables. A change here needs a migration, and `REVISION` must name it.

Text from users and models is stored inside JSON text, where NUL is escaped, because PostgreSQL
refuses NUL in text. Times are seconds since 1970 and money is whole nanodollars.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

REVISION = "0002"

metadata = MetaData()


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _counter(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default="0")


jobs = Table(
    "jobs",
    metadata,
    _key("id"),
    Column("identity", Text, nullable=False, unique=True),  # equal posts share it
    _required("kind"),
    _required("repo"),
    _required("suite"),
    _required("name"),
    Column("sha", Text),
    _required("subject"),
    _required("committed_at", Double),
    _required("working_tree", Boolean),
    _required("trusted", Boolean),
    _required("scheduled", Boolean),
    Column("pr", Text),
    _required("repeats", Integer),
    _required("state"),
    Column("error", Text),
    _counter("run"),  # a re-post of a stopped job starts the next run
    _counter("done"),
    _counter("total"),
    _counter("reused"),
    _counter("saved"),
    _counter("discarded"),  # draws that a bad moment spoiled, over all runs
    Column("budget", BigInteger),
    _required("created_at", Double),
    Column("finished_at", Double),
    _required("alerts_due", Boolean),
    Column("verdict_key", Text),
    Column("verdict", Text),
    Column("mean", Double),
    Column("delta", Double),
    _required("plan"),  # a blob's id
    Column("summary", Text),  # the few figures that other jobs and the series read
    _required("memory"),  # what one round of this run leaves for the next
    _required("work_order"),
    Column("result", Text),
    Column("pruned", Boolean, nullable=False, server_default=false()),  # its unchanged cases are gone
    Index("jobs_by_suite", "repo", "suite", "created_at"),
    Index("jobs_by_pr", "repo", "pr"),
    Index("jobs_by_state", "state"),
    Index("jobs_by_age", "created_at"),
)

batches = Table(
    "batches",
    metadata,
    _key("id"),
    _required("job"),
    _required("run", Integer),
    _required("position", Integer),
    Column("side", Text),  # null for the step that follows a round
    _required("size", Integer),
    Column("holder", Text),
    _required("until", Double),  # the end of the lease; unheld, the earliest next one
    _counter("deaths"),  # leases that ran out with nothing stored
    _required("body"),
    Index("batches_by_job", "job", "position"),
    Index("batches_by_holder", "holder"),
)

# While a batch is leased its draw keys are its own, so two jobs never pay for the same draw.
claims = Table("claims", metadata, _key("key"), _required("batch"), Index("claims_by_batch", "batch"))

requests = Table(
    "requests",
    metadata,
    _key("key"),
    _key("suite"),
    _required("repo"),
    _required("case_id"),
    _required("kept", Boolean),  # of a baseline or a reference: its outputs stay while it is used
    _required("body"),
    Column("fields", Text),  # the case's, as last posted
)

checks = Table("checks", metadata, _key("key"), _required("name"), _required("body"))

# Every job reads all its draws and scores, so these rows are narrow and lie together by key.
draws = Table(
    "draws",
    metadata,
    _key("key"),
    _key("slot", Integer),
    _required("job"),
    _required("builds"),
    _required("errored", Boolean),
    _required("pruned", Boolean),
    Column("cost", BigInteger),
    _required("created_at", Double),
    Column("tokens", BigInteger),  # input and output
    Column("latency", BigInteger),  # microseconds; of a timeout, its limit
    Column("before_steps", Boolean),  # true if release 0.1.0 may have lost its tool calls or its turns
    sqlite_with_rowid=False,
)

scores = Table(
    "scores",
    metadata,
    _key("key"),
    _key("check_key"),
    _key("builds"),
    _key("slot", Integer),
    Column("value", Double),  # null: unscored
    Column("cost", BigInteger),
    Column("reason", Text),
    sqlite_with_rowid=False,
)

# What finished jobs have counted: a key's draws up to slot `last`, with these checks. The rest is not shown.
counted = Table(
    "counted", metadata, _key("key"), _key("checks"), _required("last", Integer), sqlite_with_rowid=False
)

outputs = Table(
    "outputs",
    metadata,
    _key("key"),
    _key("slot", Integer),
    _required("output"),  # for an errored draw, {"error": ...}
    _required("raw", LargeBinary),
)

# What judges answered, one reply a line.
replies = Table(
    "replies",
    metadata,
    _key("key"),
    _key("check_key"),
    _key("builds"),
    _key("slot", Integer),
    _key("scored", Boolean),
    _required("raw", LargeBinary),
)

# Plans, references and source files, compressed and stored once by content.
blobs = Table("blobs", metadata, _key("id"), _required("body", LargeBinary))

# When a job last needed a request, a check or a blob. Retention counts from then.
last_used = Table("last_used", metadata, _key("key"), _required("at", Double), sqlite_with_rowid=False)

builds = Table(
    "builds",
    metadata,
    _key("repo"),
    _key("model"),
    _required("build"),
    Column("previous", Text),
    _counter("moves"),
    _required("since", Double),
)

# One row for each worker of a job. `granted` and `used` count against the budget; `cost` is shown.
spend = Table(
    "spend",
    metadata,
    _key("id"),
    _required("job"),
    _required("repo"),
    _required("day"),
    _counter("granted"),
    _counter("used"),
    _counter("calls"),
    _counter("retries"),
    _counter("estimated_calls"),
    _required("until", Double),
    Column("cost", BigInteger),  # null where format 0001 knew no price
    Index("spend_by_job", "job"),
    Index("spend_by_time", "repo", "until"),
)

verdicts = Table("verdicts", metadata, _key("key"), _required("body"))

outcomes = Table(
    "outcomes",
    metadata,
    _key("job"),
    _key("case_id"),
    _required("position", Integer),
    _required("change"),
    Column("listed", Text),
    _required("severity"),
    _required("quarantined", Boolean),
    _required("errored", Boolean),
    _required("label"),
    Column("before", Text),
    Column("after", Text),
)

# The audit log. References, epochs and overrides are read from it and nowhere else.
decisions = Table(
    "decisions",
    metadata,
    _key("id", Integer),
    Column("repo", Text),
    _required("kind"),
    _required("subject"),
    _required("actor"),
    _required("reason"),
    _required("at", Double),
    _required("detail"),
    Index("decisions_by_subject", "repo", "kind", "subject"),
)

tokens = Table(
    "tokens",
    metadata,
    _key("hash"),
    _required("name"),
    _required("role"),
    Column("repo", Text),
    _required("created_at", Double),
    Column("revoked_at", Double),
)

# Browsers that have signed in. `token` is sealed with the cookie, of which only the hash is kept.
sessions = Table("sessions", metadata, _key("hash"), _required("token"), _required("until", Double))

# Small named numbers: the last tick of each schedule, and counts for the metrics.
marks = Table("marks", metadata, _key("name"), _required("value", Double))
