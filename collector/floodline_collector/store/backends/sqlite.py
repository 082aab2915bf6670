"""The SQLite back end: a file that one collector serves."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlite_utils

from floodline_collector.store.backends.database import (
    Intercom,
    Lease,
    Row,
    Table,
    batches_in_key_order,
    storable,
)
from floodline_collector.store.backends.sqlite_connections import Connections
from floodline_collector.store.backends.sqlite_files import private_file, take_claim
from floodline_common.errors import FloodlineError

IN_MEMORY = ":memory:"
# That of RHEL 9 and Debian 11. No statement may need a newer one.
OLDEST_VERSION = (3, 34)

_VACUUM_STEP_PAGES = 1000


def usable_sqlite() -> str:
    """Its name and version. Raises if it is too old."""
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise FloodlineError(f"Floodline needs SQLite {oldest} or newer, and Python has {sqlite3.sqlite_version}")
    return f"SQLite {sqlite3.sqlite_version}"


class SqliteDatabase:
    greatest = "max"
    intercom: Intercom | None = None

    def __init__(self, location: str, *, create: bool, as_it_is: bool = False) -> None:
        """`as_it_is` leaves the file's journal mode alone."""
        usable_sqlite()
        self.name = location
        self._path = None if location == IN_MEMORY else private_file(Path(location).expanduser(), create)
        self._connections = Connections(location, self._path, create=create, as_it_is=as_it_is)
        self._lease_holders: dict[str, Lease] = {}
        self._claims = ExitStack()

    @property
    def damage(self) -> str:
        return self._connections.damage

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        with self._connections.reading() as connection:
            return connection.execute(sql, storable(values)).fetchall()

    def insert(self, sql: str, values: Sequence[Any] = ()) -> int:
        with self._connections.writing() as connection:
            return connection.execute(sql, storable(values)).lastrowid or 0

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        with self._connections.writing() as connection:
            return connection.execute(sql, storable(values)).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction(), self._connections.writing() as connection:
            connection.conn.executemany(sql, map(storable, rows))

    def transaction(self, lock: str | None = None) -> AbstractContextManager[None]:
        # All transactions take turns here, whatever lock they name.
        return self._connections.transaction()

    def snapshot(self) -> AbstractContextManager[None]:
        return self._connections.snapshot()

    def expire(self, table: Table, before: float) -> None:
        # Found by a reader and removed in small batches, so that ingest never waits long.
        delete = f"DELETE FROM {table.name} WHERE {' AND '.join(f'{column} = ?' for column in table.key)}"
        for keys in batches_in_key_order(self, table, table.key, f"{table.partition_by} < ?", (before,)):
            self.execute_many(delete, keys)

    def compact(self) -> None:
        for _ in range(0, self.query("PRAGMA freelist_count")[0][0], _VACUUM_STEP_PAGES):
            with self._connections.writing() as connection:
                # Only a script is stepped to its end; `execute` would free one page.
                connection.executescript(f"PRAGMA incremental_vacuum({_VACUUM_STEP_PAGES})")
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def search_for_damage(self) -> None:
        self._connections.search_for_damage()

    def describe_engine(self) -> str:
        return usable_sqlite()

    def lease(self, name: str, *, shared: bool = False) -> Lease:
        return _ProcessLease(name, self._lease_holders)

    def place_among_holders(self, name: str) -> tuple[int, int]:
        return 0, 1

    def claim_for_serving(self) -> None:
        if self._path is not None and not take_claim(self._path, self._claims):
            raise FloodlineError(
                f"{self.name}: another collector is running on this file: stop it first"
                " (several collectors need PostgreSQL)"
            )
        self._connections.open_all_readers()

    def is_served(self) -> bool:
        with ExitStack() as claim:
            return self._path is not None and not take_claim(self._path, claim)

    def table_names(self) -> set[str]:
        with self._connections.reading() as connection:
            return {name for name in connection.table_names() if not name.startswith("sqlite_")}

    def create_table(self, table: Table) -> None:
        with self._connections.writing() as connection:
            if table.serial:
                # `create` has no AUTOINCREMENT, without which a removed row's id is used again. `transform` keeps it.
                connection.execute(f"CREATE TABLE {table.name} ({table.key[0]} INTEGER PRIMARY KEY AUTOINCREMENT)")
                self.add_columns(table)
            else:
                connection.table(table.name).create(dict(table.columns), pk=table.key, not_null=table.key)
            for columns in table.indexes:
                connection.table(table.name).create_index(columns)

    def add_columns(self, table: Table) -> None:
        with self._connections.writing() as connection:
            stored = connection.table(table.name)
            for name in [name for name in table.columns if name not in stored.columns_dict]:
                stored.add_column(name, table.columns[name])

    def reshape(self, table: Table) -> None:
        with self._connections.writing() as connection:
            stored = connection.table(table.name)
            _drop_indexes(connection, table.name, but=table.indexes)
            if (stored.columns_dict, tuple(stored.pks)) != (table.columns, table.key):
                if "WITHOUT ROWID" in stored.schema:
                    # Version 1 made such tables, which `transform` cannot read.
                    old, columns = self.set_aside(table.name), ", ".join(table.columns)
                    self.create_table(table)
                    connection.execute(f"INSERT INTO {table.name} ({columns}) SELECT {columns} FROM {old}")
                    connection.table(old).drop()
                else:
                    undeclared = stored.columns_dict.keys() - table.columns.keys()
                    required = {name: name in table.key and not table.serial for name in table.columns}
                    stored.transform(types=dict(table.columns), drop=undeclared, pk=table.key, not_null=required)
            for index in table.indexes:
                stored.create_index(index, if_not_exists=True)

    def set_aside(self, name: str) -> str:
        with self._connections.writing() as connection:
            _drop_indexes(connection, name)
            connection.rename_table(name, f"old_{name}")
        return f"old_{name}"

    def last_serial(self, table: Table) -> int:
        return int(self.query("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", (table.name,))[0][0])

    def set_last_serial(self, table: Table, last: int) -> None:
        with self.transaction():
            self.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
            self.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", (table.name, last))

    def close(self) -> None:
        self._connections.close()
        self._claims.close()


def _drop_indexes(connection: sqlite_utils.Database, name: str, but: Sequence[tuple[str, ...]] = ()) -> None:
    """Only those that `create_index` named: any other is an admin's own."""
    for index in connection.table(name).indexes:
        if index.name == "_".join(["idx", name, *map(str, index.columns)]) and tuple(index.columns) not in but:
            connection.execute(f"DROP INDEX {index.name}")


@dataclass(eq=False)
class _ProcessLease:
    """A file has one collector, so its leases need not reach beyond the process."""

    name: str
    holders: dict[str, Lease]

    def held(self) -> bool:
        return self.holders.setdefault(self.name, self) is self

    def release(self) -> None:
        if self.holders.get(self.name) is self:
            del self.holders[self.name]
