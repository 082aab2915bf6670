import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from floodline_collector.store import open_store
from floodline_collector.store.backends.database import StoreUnavailable, Table
from floodline_common.errors import FloodlineError
from support.damage import damaged_page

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


def test_a_damaged_page_is_found_by_a_search_and_by_a_query_until_it_is_mended(store, store_location):
    database = store.database
    with damaged_page(store_location, "incidents"):
        database.search_for_damage()
        assert "is damaged" in database.damage
    database.search_for_damage()
    assert database.damage == ""
    with damaged_page(store_location, "incidents"), closing(open_store(store_location)) as other:
        with pytest.raises(StoreUnavailable, match="is damaged"):
            other.database.query("SELECT * FROM incidents")
        assert other.database.damage


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_nothing_is_written_while_a_file_is_away(store, store_location, suffix):
    store.database.create_table(BLOBS)
    file = Path(store_location + suffix)
    with pytest.raises(StoreUnavailable, match="deleted or moved"), store.database.transaction():
        moved = file.rename(file.with_name("moved"))
    with pytest.raises(StoreUnavailable, match="deleted or moved"):
        store.database.execute(ADD_BLOB, (1, b""))
    moved.rename(file)
    store.database.execute(ADD_BLOB, (2, b""))
    assert store.database.query("SELECT time FROM blobs") == [(2,)]


def test_a_file_that_is_swapped_for_another_spoils_neither(store, store_location, tmp_path):
    old, new = str(tmp_path / "old.db"), str(tmp_path / "new.db")
    open_store(new).close()
    store.database.create_table(BLOBS)
    store.database.execute(ADD_BLOB, (1, b""))
    Path(store_location).rename(old)
    Path(new).rename(store_location)
    with pytest.raises(StoreUnavailable, match="was replaced"):
        store.database.execute(ADD_BLOB, (2, b""))
    store.close()
    with closing(open_store(old)) as before, closing(open_store(store_location)) as after:
        assert before.database.query("SELECT time FROM blobs") == [(1,)]
        assert "blobs" not in after.database.table_names()
        assert after.database.query("PRAGMA integrity_check") == [("ok",)]


def test_an_sqlite_that_is_too_old_is_refused_by_name(store_location, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(FloodlineError, match=r"needs SQLite 3\.34"):
        open_store(store_location)
