"""The SQLite back end: one writer, and readers that never wait for it or hold it up."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlite_utils

from floodline_collector.store.backends.database import (
    Lease,
    Row,
    StoreDamaged,
    StoreUnavailable,
    Table,
    batches_in_key_order,
    storable,
)
from floodline_collector.store.backends.sqlite_files import OpenFiles, private_file
from floodline_collector.store.migrations.steps import refuse_foreign
from floodline_common.errors import FloodlineError

IN_MEMORY = ":memory:"
# That of RHEL 9 and Debian 11. No statement may need a newer one.
OLDEST_VERSION = (3, 34)

_BUSY_SECONDS = 10
_WAL_KEPT_BYTES = 32 * 2**20
_VACUUM_STEP_PAGES = 1000
_MOST_IDLE_READERS = 8
# The kernel caches the file too, and every write empties the readers' caches.
_READER_CACHE_KIBIBYTES = 256
_MAY_PASS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_PROTOCOL,
}


def usable_sqlite() -> str:
    """Its name and version. Raises if it is too old."""
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise FloodlineError(f"Floodline needs SQLite {oldest} or newer, and Python has {sqlite3.sqlite_version}")
    return f"SQLite {sqlite3.sqlite_version}"


class _Pinned(threading.local):
    """The connection of this thread's transaction or snapshot."""

    connection: sqlite_utils.Database | None = None


class SqliteDatabase:
    greatest = "max"

    def __init__(self, location: str, *, create: bool, as_it_is: bool = False) -> None:
        """`as_it_is` leaves the file's journal mode alone."""
        usable_sqlite()
        self.name = location
        self.damage = ""
        self._path = None if location == IN_MEMORY else private_file(Path(location).expanduser(), create)
        self._files: OpenFiles | None = None
        self._write_lock = threading.RLock()
        self._pinned = _Pinned()
        self._idle_readers: list[sqlite_utils.Database] = []
        self._lease_holders: dict[str, Lease] = {}
        self._claims = ExitStack()
        with self._plain_errors():
            self._writer = self._connect()
            try:
                if not as_it_is:
                    self._set_up_file(create)
                # Reading opens the write-ahead log.
                self._writer.table_names()
                self._files = OpenFiles(self._path)
            except BaseException:
                self._writer.close()
                raise

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        with self._reading() as connection:
            return connection.execute(sql, storable(values)).fetchall()

    def insert(self, sql: str, values: Sequence[Any] = ()) -> int:
        with self._writing() as connection:
            return connection.execute(sql, storable(values)).lastrowid or 0

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        with self._writing() as connection:
            return connection.execute(sql, storable(values)).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction(), self._plain_errors():
            self._writer.conn.executemany(sql, map(storable, rows))

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[None]:
        # All transactions take turns here, whatever lock they name.
        if self._pinned.connection is self._writer:
            yield
            return
        with self._writing() as connection, self._pinned_to(connection, "BEGIN IMMEDIATE"):
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if self._pinned.connection is not None:
            yield
            return
        with self._reading() as connection, self._pinned_to(connection, "BEGIN"):
            yield

    def expire(self, table: Table, before: float) -> None:
        # Found by a reader and removed in small batches, so that ingest never waits long.
        delete = f"DELETE FROM {table.name} WHERE {' AND '.join(f'{column} = ?' for column in table.key)}"
        for keys in batches_in_key_order(self, table, table.key, f"{table.partition_by} < ?", (before,)):
            self.execute_many(delete, keys)

    def compact(self) -> None:
        for _ in range(0, self.query("PRAGMA freelist_count")[0][0], _VACUUM_STEP_PAGES):
            with self._writing() as connection:
                # Only a script is stepped to its end; `execute` would free one page.
                connection.executescript(f"PRAGMA incremental_vacuum({_VACUUM_STEP_PAGES})")
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def search_for_damage(self) -> None:
        if self._path is None:
            return
        known = self.damage
        # Only the slower check holds indexes against their tables, which is what a statement may have met.
        pragma = "integrity_check" if known else "quick_check"
        # A new connection has no page in its cache, so it reads what is on the disk.
        with suppress(StoreDamaged), self._plain_errors(), closing(self._connect().conn) as fresh:
            [(finding,)] = fresh.execute(f"PRAGMA {pragma}(1)").fetchall()
            if finding != "ok":
                self.damage = known or f"{self.name} is damaged: {finding.splitlines()[-1]}"
            elif known:
                self.execute("PRAGMA shrink_memory")
                self.damage = ""

    def describe_engine(self) -> str:
        return usable_sqlite()

    def lease(self, name: str) -> Lease:
        return _ProcessLease(name, self._lease_holders)

    def claim_for_serving(self) -> None:
        if self._path is not None and not self._take_claim(self._path, self._claims):
            raise FloodlineError(
                f"{self.name}: another collector is running on this file: stop it first"
                " (several collectors need PostgreSQL)"
            )

    def is_served(self) -> bool:
        with ExitStack() as claim:
            return self._path is not None and not self._take_claim(self._path, claim)

    def table_names(self) -> set[str]:
        with self._reading() as connection:
            return {name for name in connection.table_names() if not name.startswith("sqlite_")}

    def create_table(self, table: Table) -> None:
        with self._writing() as connection:
            if table.serial:
                # `create` has no AUTOINCREMENT, without which a removed row's id is used again. `transform` keeps it.
                connection.execute(f"CREATE TABLE {table.name} ({table.key[0]} INTEGER PRIMARY KEY AUTOINCREMENT)")
                self.add_columns(table)
            else:
                connection.table(table.name).create(dict(table.columns), pk=table.key, not_null=table.key)
            for columns in table.indexes:
                connection.table(table.name).create_index(columns)

    def add_columns(self, table: Table) -> None:
        with self._writing() as connection:
            stored = connection.table(table.name)
            for name in [name for name in table.columns if name not in stored.columns_dict]:
                stored.add_column(name, table.columns[name])

    def reshape(self, table: Table) -> None:
        with self._writing() as connection:
            stored = connection.table(table.name)
            self._drop_indexes(table.name, but=table.indexes)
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
        with self._writing() as connection:
            self._drop_indexes(name)
            connection.rename_table(name, f"old_{name}")
        return f"old_{name}"

    def last_serial(self, table: Table) -> int:
        return int(self.query("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", (table.name,))[0][0])

    def set_last_serial(self, table: Table, last: int) -> None:
        with self.transaction():
            self.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
            self.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", (table.name, last))

    def close(self) -> None:
        with self._write_lock:
            while self._idle_readers:
                self._idle_readers.pop().close()
            with suppress(sqlite3.Error):
                self._empty_log_if_replaced()
            self._writer.close()
            self._claims.close()

    @staticmethod
    def _take_claim(path: Path, kept_by: ExitStack) -> bool:
        # A file of its own: closing any handle on the database itself would drop SQLite's locks.
        handle = os.open(f"{path}-lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        kept_by.callback(os.close, handle)
        if os.geteuid() == 0:
            owner = path.stat()
            os.fchown(handle, owner.st_uid, owner.st_gid)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _drop_indexes(self, name: str, but: Sequence[tuple[str, ...]] = ()) -> None:
        """Only those that `create_index` named: any other is an admin's own."""
        for index in self._writer.table(name).indexes:
            if index.name == "_".join(["idx", name, *map(str, index.columns)]) and tuple(index.columns) not in but:
                self._writer.execute(f"DROP INDEX {index.name}")

    def _connect(self) -> sqlite_utils.Database:
        self._require_same_files()
        target = f"{self._path.as_uri()}?mode=rw" if self._path else IN_MEMORY
        connection = sqlite3.connect(
            target, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        return sqlite_utils.Database(connection, execute_plugins=False)

    def _set_up_file(self, create: bool) -> None:
        table_names = set(self._writer.table_names())
        refuse_foreign(self.name, table_names)
        if table_names or create:
            with self._one_opener():
                if not table_names:
                    self._writer.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self._writer.enable_wal()
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute(f"PRAGMA journal_size_limit = {_WAL_KEPT_BYTES}")

    @contextmanager
    def _one_opener(self) -> Iterator[None]:
        """Two connections that switch a new file to WAL at once would fail, where other statements wait."""
        with ExitStack() as stack:
            if self._path and self._writer.journal_mode != "wal":
                folder = os.open(self._path.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _writing(self) -> Iterator[sqlite_utils.Database]:
        with self._write_lock, self._plain_errors():
            if self._pinned.connection is self._writer:
                yield self._writer
                return
            self._empty_log_if_replaced()
            self._require_same_files()
            yield self._writer
            # SQLite commits to a deleted file without complaint.
            self._require_same_files()

    def _require_same_files(self) -> None:
        if self._files and (change := self._files.change()):
            raise StoreUnavailable(f"{change} while in use: put it back, or restart the collector")

    def _empty_log_if_replaced(self) -> None:
        """The log belongs to the old file. Left as it is, it would be played into the new one, and ruin it."""
        if self._files and self._files.log_is_orphaned():
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            self._files.disown_log()

    @contextmanager
    def _reading(self) -> Iterator[sqlite_utils.Database]:
        with self._plain_errors():
            if self._pinned.connection is not None:
                yield self._pinned.connection
            elif self._path is None:
                with self._write_lock:
                    yield self._writer
            else:
                reader = self._take_reader()
                try:
                    yield reader
                finally:
                    if len(self._idle_readers) < _MOST_IDLE_READERS:
                        self._idle_readers.append(reader)
                    else:
                        reader.close()

    def _take_reader(self) -> sqlite_utils.Database:
        with suppress(IndexError):
            return self._idle_readers.pop()
        reader = self._connect()
        reader.execute("PRAGMA query_only = ON")
        reader.execute(f"PRAGMA cache_size = -{_READER_CACHE_KIBIBYTES}")
        return reader

    @contextmanager
    def _pinned_to(self, connection: sqlite_utils.Database, begin: str) -> Iterator[None]:
        connection.execute(begin)
        self._pinned.connection = connection
        try:
            yield
            connection.execute("COMMIT")
        finally:
            self._pinned.connection = None
            connection.rollback()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, sqlite_utils.db.TransformError, OverflowError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_NOTADB and self._files is None:
                raise FloodlineError(f"{self.name}: not a Floodline store: it is not an SQLite file") from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self.damage = f"{self.name} is damaged: {error}"
                raise StoreDamaged(self.damage) from error
            raise (StoreUnavailable if code in _MAY_PASS else FloodlineError)(f"{self.name}: {error}") from error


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
