"""Copies a whole store, between any two back ends."""

import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from floodline_collector.store import TABLES, Store, open_store
from floodline_collector.store.backends.database import batches_in_key_order, insert_statement
from floodline_common.errors import FloodlineError
from floodline_common.inputs import Progress, no_progress


def copy_store(source: Store, target: Store, progress: Progress = no_progress) -> int:
    """Copy the source as of one moment, all or nothing. Returns the number of rows."""
    reader, writer = source.database, target.database
    with reader.snapshot(), ExitStack() as writing:
        total = sum(reader.query(f"SELECT count(*) FROM {table.name}")[0][0] for table in TABLES)
        # Begun only now: PostgreSQL ends a transaction that idles for as long as that count may take.
        writing.enter_context(writer.transaction(lock="copy"))
        if not target.is_empty():
            raise FloodlineError(f"{writer.name}: it is not empty, so nothing was copied")
        copied = 0
        for table in TABLES:
            for rows in batches_in_key_order(reader, table, list(table.columns)):
                writer.execute_many(insert_statement(table), rows)
                copied += len(rows)
                progress(copied / total)
            if table.serial:
                writer.set_last_serial(table, reader.last_serial(table))
    return copied


def back_up(source: Store, path: Path, progress: Progress = no_progress) -> int:
    """Copy a store, which may be in use, to a new SQLite file. The file appears only when it is whole."""
    if ":/" in str(path):
        raise FloodlineError("a backup goes to a file; `floodline db copy` takes a URL")
    if os.path.lexists(path):
        raise FloodlineError(f"{path}: it exists already; name a new file")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise FloodlineError(f"{path.parent}: not a folder that you can write to")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".floodline-backup-") as folder:
        draft = Path(folder) / "store.db"
        with closing(open_store(str(draft))) as target:
            copied = copy_store(source, target, progress)
            # Closing would do this too, but keep quiet about a full disk.
            target.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        draft.rename(path)
    return copied
