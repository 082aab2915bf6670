"""The PostgreSQL back end, which any number of collectors share."""

import math
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import psycopg

from floodline_collector.store.backends.database import (
    BATCH_ROWS,
    FUSION_LEASE,
    Intercom,
    Lease,
    Row,
    StoreDamaged,
    Table,
    storable,
)
from floodline_collector.store.backends.postgres_intercom import NotifyIntercom
from floodline_collector.store.backends.postgres_leases import AdvisoryLease, LeaseSession
from floodline_collector.store.backends.postgres_server import Connection, Server
from floodline_common.times import DAY

# The "C" collation sorts text as SQLite does.
_TYPES = {int: "BIGINT", float: "DOUBLE PRECISION", str: 'TEXT COLLATE "C"', bytes: "BYTEA"}
_INSERT = re.compile(r"INSERT INTO (\w+) \(([^)]*)\)")


class _Pinned(threading.local):
    """The connection of this thread's transaction or snapshot."""

    connection: Connection | None = None


class PostgresDatabase:
    greatest = "greatest"

    def __init__(self, url: str, tables: Iterable[Table]) -> None:
        self._server = Server(url)
        self.name = self._server.name
        self._partitioned_by = {table.name: table.partition_by for table in tables if table.partition_by}
        self._pinned = _Pinned()
        self._leases = LeaseSession(self._server)
        self.intercom: Intercom | None = NotifyIntercom(self._server)

    @property
    def damage(self) -> str:
        return self._server.damage

    def insert(self, sql: str, values: Sequence[Any] = ()) -> int:
        return int(self.query(f"{sql} RETURNING id", values)[0][0])

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        with self._cursor(sql, [values]) as cursor:
            return cursor.execute(_translate(sql), storable(values)).fetchall()

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        with self._cursor(sql, [values]) as cursor:
            return cursor.execute(_translate(sql), storable(values)).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        remaining = map(storable, rows)
        with self.transaction():
            while batch := list(islice(remaining, BATCH_ROWS)):
                with self._cursor(sql, batch) as cursor:
                    cursor.executemany(_translate(sql), batch)

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[None]:
        with self._pinned_to("BEGIN ISOLATION LEVEL READ COMMITTED"):
            if lock is not None:
                self.query("SELECT pg_advisory_xact_lock(?)", (self._server.lock_key(f"transaction/{lock}"),))
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._pinned_to("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"):
            yield

    def expire(self, table: Table, before: float) -> None:
        assert table.partition_by
        for partition in self._partitions(table.name):
            if (_day_of(partition) + 1) * DAY <= before:
                with self.transaction():
                    # Writers queue behind a drop that waits for a reader, so it soon gives way.
                    self.execute("SET LOCAL lock_timeout = '2s'")
                    self.execute(f"DROP TABLE IF EXISTS {partition}")
        bound = math.ceil(before) if table.columns[table.partition_by] is int else before
        self.execute(f"DELETE FROM {table.name} WHERE {table.partition_by} < ?", (bound,))

    def compact(self) -> None:
        """A dropped partition is freed at once, and autovacuum sees to the rest."""

    def search_for_damage(self) -> None:
        # Searching a server that many share is its admin's job. This only tells when known damage is mended.
        if self.damage:
            with suppress(StoreDamaged):
                for name in self.table_names():
                    self.query(f"SELECT sum(pg_column_size(whole.*)) FROM {name} whole")
                self._server.damage = ""

    def describe_engine(self) -> str:
        return f"PostgreSQL {self.query('SHOW server_version')[0][0]}"

    def lease(self, name: str, *, shared: bool = False) -> Lease:
        return AdvisoryLease(self._leases, self._lease_key(name), shared)

    def place_among_holders(self, name: str) -> tuple[int, int]:
        return self._leases.place_among_holders(self._lease_key(name))

    def claim_for_serving(self) -> None:
        """Any number of collectors may serve."""

    def is_served(self) -> bool:
        return not self.query("SELECT pg_try_advisory_xact_lock(?)", (self._lease_key(FUSION_LEASE),))[0][0]

    def table_names(self) -> set[str]:
        rows = self.query(
            "SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
            " WHERE nspname = current_schema() AND relkind IN ('r', 'p') AND NOT relispartition"
        )
        return {name for (name,) in rows}

    def create_table(self, table: Table) -> None:
        columns = {name: _TYPES[kind] for name, kind in table.columns.items()}
        if table.serial:
            columns[table.key[0]] += " GENERATED BY DEFAULT AS IDENTITY"
        definitions = ", ".join(f"{name} {kind}" for name, kind in columns.items())
        partitioning = f"PARTITION BY RANGE ({table.partition_by})" if table.partition_by else ""
        self.execute(f"CREATE TABLE {table.name} ({definitions}, PRIMARY KEY ({', '.join(table.key)})) {partitioning}")
        self._create_indexes(table)

    def add_columns(self, table: Table) -> None:
        stored = self._column_types(table.name)
        for name, kind in table.columns.items():
            if name not in stored:
                self.execute(f"ALTER TABLE {table.name} ADD COLUMN {name} {_TYPES[kind]}")

    def reshape(self, table: Table) -> None:
        """It cannot change which column a table is partitioned by. For that, set the table aside."""
        alter = f"ALTER TABLE {table.name}"
        indexes, key = self._indexes(table.name), f"{table.name}_pkey"
        if (old_key := indexes.pop(key)) != table.key:
            self.execute(f"{alter} DROP CONSTRAINT {key}, ADD CONSTRAINT {key} PRIMARY KEY ({', '.join(table.key)})")
            for name in set(old_key) - set(table.key):
                self.execute(f"{alter} ALTER COLUMN {name} DROP NOT NULL")
        for name, columns in indexes.items():
            # One with another name is an admin's own.
            if name == _index_name(table, columns) and columns not in table.indexes:
                self.execute(f"DROP INDEX {name}")
        for name, stored_type in self._column_types(table.name).items():
            if name not in table.columns:
                self.execute(f"{alter} DROP COLUMN {name}")
            elif not (declared := _TYPES[table.columns[name]]).startswith(stored_type):
                self.execute(f"{alter} ALTER COLUMN {name} TYPE {declared}")
        self._create_indexes(table)

    def set_aside(self, name: str) -> str:
        for table in (*self._partitions(name), name):
            for index in self._indexes(table):
                self.execute(f'ALTER INDEX "{index}" RENAME TO "old_{index}"')
            self.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        return f"old_{name}"

    def last_serial(self, table: Table) -> int:
        rows = self.query("SELECT pg_sequence_last_value(pg_get_serial_sequence(?, ?))", (table.name, table.key[0]))
        return rows[0][0] or 0

    def set_last_serial(self, table: Table, last: int) -> None:
        self.query(
            "SELECT setval(pg_get_serial_sequence(?, ?), ?, ? > 0)", (table.name, table.key[0], max(last, 1), last)
        )

    def close(self) -> None:
        self._leases.close()
        self._server.close()

    @contextmanager
    def _cursor(self, sql: str, rows: Sequence[Sequence[Any]]) -> Iterator[psycopg.Cursor[Row]]:
        """An INSERT into a partitioned table must name its columns, and give each of them a `?`."""
        insert = _INSERT.match(sql)
        column = insert and self._partitioned_by.get(insert[1])
        with self.transaction() if column else nullcontext(), self._connection() as connection:
            if insert and column:
                place = insert[2].split(", ").index(column)
                self._add_partitions(insert[1], {int(row[place] // DAY) for row in rows})
            yield connection.cursor()

    def _lease_key(self, name: str) -> int:
        return self._server.lock_key(f"lease/{name}")

    def _create_indexes(self, table: Table) -> None:
        for index in table.indexes:
            self.execute(f"CREATE INDEX IF NOT EXISTS {_index_name(table, index)} ON {table.name} ({', '.join(index)})")

    def _column_types(self, table: str) -> dict[str, str]:
        return dict(
            self.query(
                "SELECT attname, upper(format_type(atttypid, NULL)) FROM pg_attribute"
                " WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped",
                (table,),
            )
        )

    def _indexes(self, table: str) -> dict[str, tuple[str, ...]]:
        """Each one's name and columns, the key's among them."""
        rows = self.query(
            "SELECT relname, ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indexrelid ORDER BY attnum)"
            " FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = to_regclass(?)",
            (table,),
        )
        return {name: tuple(columns) for name, columns in rows}

    def _add_partitions(self, table: str, days: set[int]) -> None:
        # Another collector may drop a partition at any time, so no list is kept. This lock makes it wait for our rows.
        self.execute(f"LOCK TABLE ONLY {table} IN ROW EXCLUSIVE MODE")
        if days <= set(map(_day_of, self._partitions(table))):
            return
        # This lock keeps out others who would add one. Unlike CREATE ... PARTITION OF, it lets reads and writes on.
        self.execute(f"LOCK TABLE ONLY {table} IN SHARE UPDATE EXCLUSIVE MODE")
        for day in days - set(map(_day_of, self._partitions(table))):
            partition = f"{table}_day_{day}".replace("-", "minus")
            self.execute(f"CREATE TABLE {partition} (LIKE {table})")
            self.execute(
                f"ALTER TABLE {table} ATTACH PARTITION {partition} FOR VALUES FROM ({day * DAY}) TO ({(day + 1) * DAY})"
            )

    def _partitions(self, table: str) -> list[str]:
        rows = self.query(
            "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = to_regclass(?)", (table,)
        )
        return [name for (name,) in rows]

    @contextmanager
    def _pinned_to(self, begin: str) -> Iterator[None]:
        if self._pinned.connection is not None:
            yield
            return
        with self._connection() as connection:
            connection.execute(begin)
            self._pinned.connection = connection
            try:
                yield
                # After an error that the caller swallowed, COMMIT rolls back and does not complain.
                if connection.execute("COMMIT").statusmessage != "COMMIT":
                    raise psycopg.errors.InFailedSqlTransaction("the transaction failed, and nothing was stored")
            finally:
                self._pinned.connection = None

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        pinned = self._pinned.connection
        with self._server.plain_errors(), nullcontext(pinned) if pinned else self._server.borrow() as connection:
            yield connection


def _index_name(table: Table, columns: Sequence[str]) -> str:
    """The name that PostgreSQL would choose."""
    return "_".join([table.name, *columns, "idx"])


def _day_of(partition: str) -> int:
    return int(partition.rpartition("_")[2].replace("minus", "-"))


@lru_cache(maxsize=512)
def _translate(sql: str) -> str:
    """`?` becomes psycopg's `%s`, outside quotes."""
    return re.sub(r"('[^']*')|\?", lambda match: match[1] or "%s", sql.replace("%", "%%"))
