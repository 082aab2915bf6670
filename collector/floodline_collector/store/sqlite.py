"""The SQLite back end."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from floodline_collector.store.database import Table

_TYPES = {int: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB"}


class SqliteDatabase:
    greatest = "max"
    skip_locked = ""

    def __init__(self, path: str, tables: Iterable[Table]) -> None:
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)
        self.query("PRAGMA journal_mode=WAL")
        for table in tables:
            columns = ", ".join(f"{name} {_TYPES[kind]}" for name, kind in table.columns.items())
            self.execute(f"CREATE TABLE IF NOT EXISTS {table.name} ({columns}, PRIMARY KEY ({', '.join(table.key)}))")
            for index in table.indexes:
                self.execute(
                    f"CREATE INDEX IF NOT EXISTS {table.name}_{'_'.join(index)} ON {table.name} ({', '.join(index)})"
                )

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        with self._lock:
            return self._connection.execute(sql, values).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def close(self) -> None:
        self._connection.close()
