"""Connections and transactions. All that differs between SQLite and PostgreSQL is in this file."""

import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import orjson
import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError

from runner.errors import BadInput, Unavailable

T = TypeVar("T")
Column = sa.ColumnElement[Any]
Rows = Sequence[Sequence[Any]]

_ROWS_A_STATEMENT = (512, 128, 32)
_BUSY_SECONDS = 60
_SQLITE_PRAGMAS = ("synchronous=FULL", "cache_size=-4000", "wal_autocheckpoint=4000")
_IDLE_MILLISECONDS = 6000  # a frozen process must not keep its row locks for longer than a lease lasts
_POSTGRES_CLOCK: Column = sa.literal_column("extract(epoch FROM clock_timestamp())")
# For each transaction, because behind a pooler such as PgBouncer the session is shared with others.
_SET_LOCAL = "SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = "


def to_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def storable(text: str) -> str:
    """Text as both databases take it in a plain column."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _usual_sizes(rows: Rows) -> Iterator[Rows]:
    """A long statement is slow to prepare and large to keep, so there are only a few of them."""
    start = 0
    while start < len(rows):
        size = next((size for size in _ROWS_A_STATEMENT if size <= len(rows) - start), len(rows) - start)
        yield rows[start : start + size]
        start += size


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.scalar = connection.scalar
        self._sqlite = connection.dialect.name == "sqlite"
        self._now: float | None = None

    @property
    def clock(self) -> Column:
        """The ledger's time, since hosts disagree. SQLite serves one host."""
        return sa.literal(time.time()) if self._sqlite else _POSTGRES_CLOCK

    @property
    def now(self) -> float:
        if self._now is None:
            self._now = time.time() if self._sqlite else float(self.scalar(sa.select(_POSTGRES_CLOCK)))
        return self._now

    def count(self, *where: sa.ColumnElement[bool]) -> int:
        return self.execute(sa.select(sa.func.count()).where(*where)).scalar_one()

    def lock(self, name: str) -> None:
        """Take turns with others who name this lock. SQLite's writers take turns anyway."""
        if not self._sqlite:
            self.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))

    def each(self, values: Iterable[str]) -> Column:
        """The values as a table's one column, with one parameter however many there are."""
        packed = sa.literal(to_json(list(values)))
        if self._sqlite:
            return sa.func.json_each(packed).table_valued("value").c.value
        return sa.func.json_array_elements_text(sa.cast(packed, sa.JSON)).table_valued("value").c.value

    def among(self, column: Column, values: Iterable[str]) -> sa.ColumnElement[bool]:
        unpacked = sa.select(self.each(values))
        if self._sqlite or not isinstance(column, sa.Column):
            return column.in_(unpacked)  # hashed; an array serves an index, and is otherwise searched in full
        return column == sa.any_(sa.func.array(unpacked.scalar_subquery()))

    def array(self, *columns: Column) -> Column:
        return (sa.func.json_array if self._sqlite else sa.func.json_build_array)(*columns)

    def number(self, column: Column) -> Column:
        """For JSON. SQLite is slow to print a float, and most scores are whole."""
        whole = sa.cast(column, sa.Integer)
        return sa.case((column == whole, whole), else_=column) if self._sqlite else column

    def gather(self, column: Column, only: sa.ColumnElement[bool] | None = None) -> Column:
        """A group's values as a list, which is null on PostgreSQL where it would be empty."""
        gathered = (sa.func.json_group_array if self._sqlite else sa.func.json_agg)(column)
        return gathered if only is None else gathered.filter(only)

    def bulk(
        self, columns: Sequence[Column], *where: sa.ColumnElement[bool], by: Sequence[Column] = ()
    ) -> list[Any]:
        """Many rows as lists, in no order, grouped `by` some columns if any are given.

        They come back as one JSON value, because sqlite3 gives up the GIL for every row, and beside a
        busy event loop each row then waits for its turn.
        """
        rows = sa.select(self.array(*columns).label("row")).where(*where).group_by(*by)
        return self.documents(rows)

    def values(self, column: Column, *where: sa.ColumnElement[bool]) -> set[str]:
        return {value for (value,) in self.bulk([column], *where)}

    def documents(self, select: sa.Select[Any]) -> list[Any]:
        """The JSON texts that a query gives, parsed."""
        texts = sa.func.aggregate_strings(sa.cast(select.subquery().c[0], sa.Text), ",")
        found: list[Any] = orjson.loads(f"[{self.scalar(sa.select(texts)) or ''}]")
        return found

    def insert_new(self, table: sa.Table, rows: Rows, on_conflict: str = "DO NOTHING") -> None:
        """Insert rows, given in the table's column order, in few statements. Existing rows stay."""
        if not rows:
            return
        quote = self.connection.dialect.identifier_preparer.quote
        head = f"INSERT INTO {table.name} ({', '.join(quote(column.name) for column in table.columns)})"
        tail = f"ON CONFLICT ({', '.join(quote(column.name) for column in table.primary_key)}) {on_conflict}"
        if self._sqlite:
            row_marks = f"({','.join('?' * len(table.columns))})"
            for part in _usual_sizes(rows):
                statement = f"{head} VALUES {','.join([row_marks] * len(part))} {tail}"
                self.connection.exec_driver_sql(statement, tuple(chain.from_iterable(part)))
        else:
            arrays = ", ".join(
                f"%b::{column.type.compile(self.connection.dialect)}[]" for column in table.columns
            )
            for part in chunks(rows, 5000):
                columns = tuple(map(list, zip(*part, strict=True)))
                self.connection.exec_driver_sql(f"{head} SELECT * FROM unnest({arrays}) {tail}", columns)


class Database:
    def __init__(self, url: str | Path) -> None:
        """A path names a SQLite file."""
        try:
            self.url = (
                sa.URL.create("sqlite", database=str(url)) if isinstance(url, Path) else sa.make_url(url)
            )
        except sa.exc.ArgumentError:
            raise BadInput("database_url is not a URL such as postgresql://user@host/name") from None
        backend = self.url.get_backend_name()
        self.sqlite = backend == "sqlite"
        if not self.sqlite and backend not in ("postgresql", "postgres"):
            raise BadInput(f"database_url names {backend}; fairdraw runs on SQLite or PostgreSQL")
        self.engine = _sqlite_engine(self.url) if self.sqlite else _postgres_engine(self.url)
        # Threads queue here rather than in SQLite's busy handler, which polls.
        self._writer = threading.Lock() if self.sqlite else nullcontext()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Each statement stands alone, so a slow reader holds nothing up."""
        with _reported(), self.engine.connect() as connection:
            yield Transaction(connection)

    @contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        """Every statement sees the ledger as it was at the first, for as long as it takes."""
        with self.read() as tx:
            tx.connection.exec_driver_sql(
                "BEGIN" if self.sqlite else f"BEGIN ISOLATION LEVEL REPEATABLE READ; {_SET_LOCAL}0"
            )
            yield tx

    @contextmanager
    def write(self, *, patient: bool = False) -> Iterator[Transaction]:
        with _reported(), self._writer, self.engine.begin() as connection:
            idle = 0 if patient else _IDLE_MILLISECONDS
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.sqlite else f"BEGIN; {_SET_LOCAL}{idle}")
            yield Transaction(connection)

    def ping(self) -> None:
        with self.read() as tx:
            tx.connection.exec_driver_sql("SELECT 1 FROM marks LIMIT 1")

    def close(self) -> None:
        self.engine.dispose()


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        broken = type(error.orig) is sqlite3.DatabaseError  # not a database, or a damaged one
        if broken or isinstance(error, OperationalError | InterfaceError | InternalError):
            raise Unavailable(f"the database is unavailable: {error.orig}".splitlines()[0]) from error
        raise


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url,
        connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
        max_overflow=-1,
        pool_use_lifo=True,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": 10, "client_encoding": "utf8", "autocommit": True},
        pool_pre_ping=True,
        pool_size=15,  # opened only as needed; one past the pool would be opened anew for every use
        pool_use_lifo=True,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # A pooler makes up the process id that it announces.
        if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
            connection.execute("SET jit = off")  # for reads too, which have no transaction
        else:
            connection.prepare_threshold = None

    return engine
