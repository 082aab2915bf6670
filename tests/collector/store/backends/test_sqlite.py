import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from floodline_collector.store import open_store
from floodline_collector.store.backends.database import StoreUnavailable, Table
from floodline_common.errors import FloodlineError

BLOBS = Table("blobs", {"time": int, "data": bytes}, key=("time",), partition_by="time")
ADD_BLOB = "INSERT INTO blobs (time, data) VALUES (?, ?)"


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "state" / "what? 100%.db")


def test_files_are_private_and_commits_are_synchronous(store, tmp_path):
    store.claim_for_serving()
    modes = {path.name.rpartition(".")[2]: path.stat().st_mode & 0o777 for path in (tmp_path / "state").iterdir()}
    assert modes == dict.fromkeys(["db", "db-wal", "db-shm", "db-lock"], 0o600)
    with store.database.transaction():
        assert store.database.query("PRAGMA synchronous") == [(2,)]


def test_a_second_collector_is_refused_by_any_name_of_the_file(store, store_location, tmp_path):
    (tmp_path / "link.db").symlink_to(store_location)
    store.claim_for_serving()
    with closing(open_store(str(tmp_path / "link.db"))) as second:
        with pytest.raises(FloodlineError, match="another collector"):
            second.claim_for_serving()
        store.close()
        second.claim_for_serving()


def test_a_full_disk_stores_nothing_and_passes(store):
    database = store.database
    database.create_table(BLOBS)
    database.execute(f"PRAGMA max_page_count = {database.query('PRAGMA page_count')[0][0] + 20}")
    rows = [(time, bytes(4000)) for time in range(100)]
    with pytest.raises(StoreUnavailable, match="full"):
        database.execute_many(ADD_BLOB, rows)
    assert database.query("SELECT count(*) FROM blobs") == [(0,)]
    database.execute("PRAGMA max_page_count = 100000")
    database.execute_many(ADD_BLOB, rows)
    assert database.query("SELECT count(*) FROM blobs") == [(100,)]


def test_the_file_shrinks_after_expiry(store, store_location, tmp_path):
    database = store.database
    database.create_table(BLOBS)
    database.execute_many(ADD_BLOB, [(time, bytes(4000)) for time in range(2500)])
    database.compact()
    [file] = (tmp_path / "state").glob("*.db")
    full = file.stat().st_size
    database.expire(BLOBS, 2400)
    database.compact()
    assert file.stat().st_size < full / 10


def test_other_files_are_refused_and_left_as_they_were(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to have a header\n" * 5)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE recipes (name TEXT)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in (*before, tmp_path):
        with pytest.raises(FloodlineError, match=f"{path}: not a Floodline store"):
            open_store(str(path))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_store_in_memory_is_shared_by_threads():
    with closing(open_store(":memory:")) as store, ThreadPoolExecutor(1) as pool:
        assert pool.submit(store.database.query, "SELECT count(*) FROM floodline_schema").result() == [(1,)]
