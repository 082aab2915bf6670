"""The connections to an SQLite file: one writer, and readers that never wait for it or hold it up."""

import fcntl
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import sqlite_utils

from floodline_collector.store.backends.database import StoreDamaged, StoreUnavailable
from floodline_collector.store.backends.sqlite_files import OpenFiles
from floodline_collector.store.migrations.steps import refuse_foreign
from floodline_common.errors import FloodlineError

_BUSY_SECONDS = 10
_WAL_KEPT_BYTES = 32 * 2**20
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


class _Pinned(threading.local):
    """The connection of this thread's transaction or snapshot."""

    connection: sqlite_utils.Database | None = None


class Connections:
    def __init__(self, name: str, path: Path | None, *, create: bool, as_it_is: bool) -> None:
        """With no path, the database is in memory."""
        self.name, self._path = name, path
        self.damage = ""
        self._files: OpenFiles | None = None
        self._write_lock = threading.RLock()
        self._pinned = _Pinned()
        self._idle_readers: deque[sqlite_utils.Database] = deque()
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

    def open_all_readers(self) -> None:
        """They take turns, so a running collector soon holds all the files and statements that it ever will."""
        with self._plain_errors():
            while self._path and len(self._idle_readers) < _MOST_IDLE_READERS:
                self._idle_readers.append(self._new_reader())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._pinned.connection is self._writer:
            yield
            return
        with self.writing() as connection, self._pinned_to(connection, "BEGIN IMMEDIATE"):
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if self._pinned.connection is not None:
            yield
            return
        with self.reading() as connection, self._pinned_to(connection, "BEGIN"):
            yield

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
                with self.writing() as writer:
                    writer.execute("PRAGMA shrink_memory")
                self.damage = ""

    def close(self) -> None:
        with self._write_lock:
            while self._idle_readers:
                self._idle_readers.pop().close()
            with suppress(sqlite3.Error):
                self._empty_log_if_replaced()
            self._writer.close()

    def _connect(self) -> sqlite_utils.Database:
        self._require_same_files()
        target = f"{self._path.as_uri()}?mode=rw" if self._path else ":memory:"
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
    def writing(self) -> Iterator[sqlite_utils.Database]:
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
    def reading(self) -> Iterator[sqlite_utils.Database]:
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
            return self._idle_readers.popleft()
        return self._new_reader()

    def _new_reader(self) -> sqlite_utils.Database:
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
