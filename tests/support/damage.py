"""Damage to an SQLite file, done by another process: closing the file in this one would drop SQLite's locks."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager

from support.waiting import wait_for


@contextmanager
def damaged_page(path, table):
    """Overwrites a table's first page, and puts it back at the end."""
    with closing(sqlite3.connect(path)) as connection:
        wait_for(lambda: connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0, "a checkpoint")
        [(number,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,))
        [(size,)] = connection.execute("PRAGMA page_size")

    def dd(*operands, content=None):
        command = ["dd", f"bs={size}", "count=1", "iflag=fullblock", *operands]
        return subprocess.run(command, input=content, capture_output=True, check=True).stdout

    whole, write = dd(f"if={path}", f"skip={number - 1}"), (f"of={path}", f"seek={number - 1}", "conv=notrunc")
    dd(*write, content=b"\xa5" * size)
    try:
        yield
    finally:
        dd(*write, content=whole)
