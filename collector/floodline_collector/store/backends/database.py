"""What a back end offers. Everything above it is SQL that both SQLite and PostgreSQL take, with `?` for values."""

import re
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from floodline_common.errors import FloodlineError

Row = tuple[Any, ...]
T = TypeVar("T")

BATCH_ROWS = 1000
LARGEST_ID = 2**63 - 1
FUSION_LEASE = "fusion"
"""Every running collector holds it, and of the first release one did."""
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class StoreUnavailable(FloodlineError):
    """The database is away, locked or full. Count nothing as stored; the same call may work later."""


class StoreDamaged(StoreUnavailable):
    """The database cannot read what it wrote. Other parts of it may still work."""


@dataclass(frozen=True)
class Table:
    name: str
    # int, float, str or bytes. Booleans are stored as 0 and 1.
    columns: Mapping[str, type]
    key: tuple[str, ...]
    indexes: tuple[tuple[str, ...], ...] = ()
    # The key is one integer column that the database counts up, and never uses twice.
    serial: bool = False
    # For evidence that expires: the column of the key that holds its time.
    partition_by: str | None = None


class Lease(Protocol):
    """The right to do one job, which one collector has at a time unless it is shared."""

    def held(self) -> bool:
        """Try to take the lease, or confirm that it is still ours. Call it each second, or it lapses.

        It is False at least once after any break in the holding, and while the database is away.
        """

    def release(self) -> None: ...


class Intercom(Protocol):
    """Wakes the other collectors on a store. One that is not listening misses it."""

    def tell(self, topic: str) -> None: ...

    def topics(self) -> AsyncIterator[str]:
        """What the others tell, for ever."""


class Database(Protocol):
    """Safe to call from any thread. A statement outside a transaction commits by itself."""

    # For messages: it holds no password.
    name: str
    # The name of the function that gives the larger of two values that are not NULL.
    greatest: str
    # None where there can be no other collector.
    intercom: Intercom | None

    @property
    def damage(self) -> str:
        """The damage that a statement or a search has met; empty if none has."""

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        """A SELECT."""

    def insert(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Add one row to a serial table whose key is `id`. Returns its id."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Returns how many rows changed."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def transaction(self, lock: str | None = None) -> AbstractContextManager[None]:
        """All or nothing, and on disk when it ends. A nested one joins the outer.

        Transactions that name the same lock take turns. Name one to write what depends on what you have just read.
        """

    def snapshot(self) -> AbstractContextManager[None]:
        """This thread's queries see the store as of one moment, and hold up no writer."""

    def expire(self, table: Table, before: float) -> None:
        """Remove the rows whose `partition_by` column is below `before`. Cheapest at a midnight, UTC."""

    def compact(self) -> None:
        """Give the space of removed rows back to the file system."""

    def search_for_damage(self) -> None:
        """Bring `damage` up to date. It may read the whole store, and holds up no writer."""

    def describe_engine(self) -> str:
        """Such as "SQLite 3.40.1"."""

    def lease(self, name: str, *, shared: bool = False) -> Lease: ...

    def place_among_holders(self, name: str) -> tuple[int, int]:
        """Of a shared lease: this collector's place, from 0, and how many hold it. Without it, it counts as alone."""

    def claim_for_serving(self) -> None:
        """Raises if the database takes only one collector and another has it. The claim lasts until `close`."""

    def is_served(self) -> bool:
        """Whether a collector is running on the store."""

    def table_names(self) -> set[str]: ...

    def create_table(self, table: Table) -> None: ...

    def add_columns(self, table: Table) -> None:
        """Add the declared columns that the stored table lacks. They are NULL in its rows."""

    def reshape(self, table: Table) -> None:
        """Give a stored table, which has every declared column, no others, and the declared types, key and indexes."""

    def set_aside(self, name: str) -> str:
        """Rename a table, with all that belongs to it, so that another can be made in its place. Returns the name."""

    def last_serial(self, table: Table) -> int:
        """The highest id ever given out in a serial table, or 0."""

    def set_last_serial(self, table: Table, last: int) -> None: ...

    def close(self) -> None: ...


class Area:
    """The queries on one subject's tables."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def _insert(self, table: str, **row: object) -> None:
        self._database.execute(insert_into(table, row), [*row.values()])

    def _upsert(self, table: str, key: Mapping[str, object], **others: object) -> None:
        """Insert a row, or change the one that has this key."""
        updates = ", ".join(f"{column} = excluded.{column}" for column in others)
        sql = f"{insert_into(table, [*key, *others])} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}"
        self._database.execute(sql, [*key.values(), *others.values()])


def storable(values: Sequence[Any]) -> list[Any]:
    """Values as both back ends take them: PostgreSQL refuses NUL and booleans, and both refuse lone surrogates."""
    return [
        _UNSTORABLE.sub("\ufffd", value) if type(value) is str else int(value) if type(value) is bool else value
        for value in values
    ]


def insert_statement(table: Table) -> str:
    """For whole rows, in the order of the columns."""
    return insert_into(table.name, table.columns)


def placeholders(values: Sized) -> str:
    return ", ".join("?" * len(values))


def insert_into(table: str, columns: Collection[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders(columns)})"


def in_batches(keys: Sequence[T]) -> Iterator[tuple[str, Sequence[T]]]:
    """For `IN (…)`: the placeholders of each batch, and its keys.

    The last key is repeated up to a power of two, since each length is a statement that every connection keeps.
    """
    for first in range(0, len(keys), BATCH_ROWS):
        some = list(keys[first : first + BATCH_ROWS])
        some += some[-1:] * (min(1 << (len(some) - 1).bit_length(), BATCH_ROWS) - len(some))
        yield placeholders(some), some


def batches_in_key_order(
    database: Database, table: Table, columns: Sequence[str], condition: str = "1 = 1", values: Sequence[Any] = ()
) -> Iterator[list[Row]]:
    """Walk a table of any size in short queries. `columns` must include the key."""
    key = ", ".join(table.key)
    select = f"SELECT {', '.join(columns)} FROM {table.name} WHERE {condition}"
    after_last = f"({key}) > ({placeholders(table.key)})"
    order = f"ORDER BY {key} LIMIT {BATCH_ROWS}"
    rows = database.query(f"{select} {order}", values)
    while rows:
        yield rows
        last = [rows[-1][columns.index(column)] for column in table.key]
        rows = database.query(f"{select} AND {after_last} {order}", [*values, *last])
