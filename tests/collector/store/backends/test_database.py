"""What both back ends promise."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from floodline_collector.store import connect
from floodline_collector.store.backends.database import BATCH_ROWS, Table, in_batches
from floodline_collector.store.migrations.steps import migrate
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY

NOTES = Table("notes", {"id": int, "text": str, "flag": int, "data": bytes}, key=("id",), serial=True)
SAMPLES = Table("samples", {"name": str, "time": float}, ("name", "time"), (("time",),), partition_by="time")
SECONDS = Table("seconds", {"start": int}, key=("start",), partition_by="start")
TABLES = (NOTES, SAMPLES, SECONDS)
ADD_SAMPLE = "INSERT INTO samples (name, time) VALUES (?, ?) ON CONFLICT DO NOTHING"


def opened(location, migrations=(), create=True, tables=TABLES):
    database = connect(location, tables, create=create)
    try:
        migrate(database, tables, create=create, migrations=migrations)
    except Exception:
        database.close()
        raise
    return closing(database)


@pytest.fixture
def database(store_location):
    with opened(store_location) as database:
        yield database


def add_note(database, text="x"):
    return database.insert("INSERT INTO notes (text) VALUES (?)", (text,))


def count(database, table="notes"):
    return database.query(f"SELECT count(*) FROM {table}")[0][0]


def elsewhere(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def together(function, threads=4):
    barrier = threading.Barrier(threads)
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda number: (barrier.wait(), function(number))[1], range(threads)))


def test_values_come_back_alike(database):
    database.execute("INSERT INTO notes (text, flag, data) VALUES (?, ?, ?)", ("a\0b\ud83d'; -- %s?", True, b"\0\xff"))
    assert database.query("SELECT text, flag, data, '5%?' FROM notes") == [
        ("a\ufffdb\ufffd'; -- %s?", 1, b"\0\xff", "5%?")
    ]
    assert [type(value) for value in database.query("SELECT sum(flag), avg(flag) FROM notes")[0]] == [int, float]


def test_an_id_is_never_used_twice(database):
    first = add_note(database)
    assert database.execute("DELETE FROM notes") == 1
    assert add_note(database) == first + 1 == database.last_serial(NOTES)


def test_a_transaction_is_all_or_nothing_with_those_nested_in_it(database):
    with pytest.raises(FloodlineError), database.transaction():
        with database.transaction():
            note = add_note(database)
            database.execute(ADD_SAMPLE, ("a", 5.0))
        database.execute("INSERT INTO notes (id) VALUES (?)", (note,))
    assert (count(database), count(database, "samples")) == (0, 0)
    assert database.execute(ADD_SAMPLE, ("a", 5.0)) == 1


def test_readers_and_the_writer_do_not_wait_for_each_other(database):
    with database.transaction():
        add_note(database)
        assert (count(database), elsewhere(count, database)) == (1, 0)
    with database.snapshot():
        assert count(database) == 1
        elsewhere(add_note, database)
        assert count(database) == 1
    assert count(database) == 2


def test_transactions_that_name_one_lock_take_turns(database):
    database.execute("INSERT INTO notes (flag) VALUES (0)")

    def count_up(_):
        for _ in range(10):
            with database.transaction(lock="flag"):
                [(flag,)] = database.query("SELECT flag FROM notes")
                database.execute("UPDATE notes SET flag = ?", (flag + 1,))

    together(count_up)
    assert database.query("SELECT flag FROM notes") == [(40,)]


def test_expiry_removes_exactly_what_is_older(database):
    times = [-5.0, *(number * 100.0 for number in range(3 * BATCH_ROWS))]
    database.execute_many(ADD_SAMPLE, [(f"n{time % 7}", time) for time in times])
    database.execute_many("INSERT INTO seconds (start) VALUES (?)", [(int(time),) for time in times])
    before = 2 * DAY + 200.5
    for table in (SAMPLES, SECONDS):
        database.expire(table, before)
        left = database.query(f"SELECT {table.partition_by} FROM {table.name} ORDER BY 1")
        assert left == [(time,) for time in times if time >= before]
    assert database.execute(ADD_SAMPLE, ("late", 1.0)) == 1


def test_writers_may_start_a_new_day_together(database):
    together(lambda number: [database.execute(ADD_SAMPLE, (str(number), day * DAY)) for day in range(3)])
    assert count(database, "samples") == 12


def test_a_lease_has_one_holder_until_released(database):
    first, second = database.lease("job"), database.lease("job")
    assert (first.held(), second.held(), first.held(), database.lease("other").held()) == (True, False, True, True)
    second.release()
    assert first.held()
    first.release()
    assert (second.held(), first.held()) == (True, False)


def raise_flags(database):
    database.execute("UPDATE notes SET flag = coalesce(flag, 0) + 1")


def test_many_may_make_and_migrate_a_store_at_once(store_location):
    def open_and_write(migrations):
        with opened(store_location, migrations) as database:
            add_note(database)

    together(lambda _: open_and_write(()))
    together(lambda _: open_and_write((raise_flags,)))
    with opened(store_location, (raise_flags,)) as database:
        assert database.query("SELECT flag FROM notes ORDER BY id") == [(1,)] * 4 + [(None,)] * 4


def test_a_failed_migration_changes_nothing(database, store_location):
    add_note(database)
    database.execute(ADD_SAMPLE, ("a", 5.0))
    steps = raise_flags, lambda old: old.set_aside("samples"), lambda old: old.execute("DELETE FROM missing")
    with pytest.raises(FloodlineError, match="missing"):
        opened(store_location, steps, tables=(*TABLES, Table("colours", {"name": str}, ("name",))))
    assert database.table_names() == {"floodline_schema", "notes", "samples", "seconds"}
    assert (database.query("SELECT flag, version FROM notes, floodline_schema"), count(database, "samples")) == (
        [(None, 1)],
        1,
    )


def test_a_store_is_not_migrated_under_a_running_collector(database, store_location):
    database.claim_for_serving()
    assert database.lease("fusion").held()
    with pytest.raises(FloodlineError, match="earlier release is running"):
        opened(store_location, (raise_flags,))


def test_a_newer_store_is_refused(store_location):
    with opened(store_location, (raise_flags,)), pytest.raises(FloodlineError, match="newer Floodline"):
        opened(store_location)


def test_another_programs_database_is_refused(store_location):
    with closing(connect(store_location, (), create=True)) as database:
        database.execute("CREATE TABLE recipes (name TEXT)")
    with pytest.raises(FloodlineError, match="not a Floodline store"):
        opened(store_location)


def test_a_missing_store_is_not_made_for_a_reader(store_location, tmp_path):
    with pytest.raises(FloodlineError, match=r"no such store|it is empty"):
        opened(store_location, create=False)
    assert not list(tmp_path.iterdir())


def test_lists_of_any_length_take_few_statements_and_keep_their_keys():
    lists = [range(length) for length in range(0, 2 * BATCH_ROWS, 7)]
    assert len({places for keys in lists for places, _ in in_batches(keys)}) <= 11
    for keys in lists:
        assert [key for _, some in in_batches(keys) for key in dict.fromkeys(some)] == list(keys)
