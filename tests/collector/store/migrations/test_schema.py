"""Migration brings tables to their declared shape. schema_version_1.json is the first release's, and never changes."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from floodline_collector.store import TABLES, connect
from floodline_collector.store.backends.database import Table, insert_statement
from floodline_collector.store.migrations.steps import MIGRATIONS, migrate

TYPES = {kind.__name__: kind for kind in (int, float, str, bytes)}
SQLITE_SHAPE = [
    "SELECT t.name, c.name, c.type, c.pk, c.'notnull' FROM sqlite_master t, pragma_table_info(t.name) c"
    " WHERE t.type = 'table'",
    "SELECT tbl_name, sql FROM sqlite_master WHERE type = 'index'",
    "SELECT name, sql LIKE '%AUTOINCREMENT%' FROM sqlite_master WHERE type = 'table'",
]
POSTGRES_SHAPE = [
    "SELECT table_name, column_name, data_type, is_identity, is_nullable FROM information_schema.columns"
    " WHERE table_schema = current_schema() AND table_name NOT LIKE '%\\_day\\_%'",
    "SELECT replace(indexdef, schemaname, '') FROM pg_indexes"
    " WHERE schemaname = current_schema() AND tablename NOT LIKE '%\\_day\\_%'",
    "SELECT relname, pg_get_partkeydef(oid) FROM pg_class"
    " WHERE relkind = 'p' AND relnamespace = current_schema()::regnamespace",
]


def opened(location, tables, migrations):
    database = connect(location, tables, create=True)
    migrate(database, tables, create=True, migrations=migrations)
    return closing(database)


@pytest.fixture
def assert_shaped_as_new(store_location, request):
    if "://" in store_location:
        location, queries = request.getfixturevalue("postgres").new_location(), POSTGRES_SHAPE
    else:
        location, queries = ":memory:", SQLITE_SHAPE

    def check(migrated, tables):
        with opened(location, tables, ()) as new:
            for query in queries:
                assert set(migrated.query(query)) == set(new.query(query))

    return check


def test_a_version_1_store_migrates_to_the_shape_of_a_new_one(store_location, assert_shaped_as_new):
    tables = [
        Table(**table | {"columns": {name: TYPES[kind] for name, kind in table["columns"].items()}})
        for table in json.loads(Path(__file__).with_name("schema_version_1.json").read_text())
    ]
    with opened(store_location, tables, ()), opened(store_location, TABLES, MIGRATIONS) as migrated:
        assert_shaped_as_new(migrated, TABLES)


def test_an_sqlite_table_without_a_rowid_can_be_reshaped():
    table = Table("small", {"name": str, "id": int}, ("name", "id"))
    with opened(":memory:", (), ()) as database:
        database.execute("CREATE TABLE small (id INTEGER PRIMARY KEY, name TEXT, old TEXT) WITHOUT ROWID")
        database.execute("INSERT INTO small VALUES (7, 'edge', 'gone')")
        migrate(database, [table], create=False, migrations=[lambda _: None])
        assert database.query("SELECT * FROM small") == [("edge", 7)]


def test_tables_take_their_declared_shape_and_keep_their_rows(store_location, assert_shaped_as_new):
    columns = {"id": int, "name": str, "rate": int, "old": str}
    changed = {"id": int, "new": str, "name": str, "rate": float}
    indexes, new_indexes = (("old",), ("rate",), ("name", "rate")), (("rate",), ("new", "id"))
    before = [
        Table("counted", columns, ("id",), indexes, serial=True),
        Table("small", columns, ("id", "rate"), indexes),
        Table("daily", columns, ("id",), indexes, partition_by="id"),
        Table("widened", columns, ("id",)),
    ]
    after = [
        Table("counted", changed, ("id",), new_indexes, serial=True),
        Table("small", changed, ("name", "id"), new_indexes),
        Table("daily", changed, ("name", "id"), new_indexes, partition_by="id"),
        Table("widened", columns | {"new": bytes}, ("id",)),
        Table("added", changed, ("id",), new_indexes),
    ]
    with opened(store_location, before, ()) as database:
        for table in before:
            database.execute(insert_statement(table), (7, "edge", 300, "still there"))
        database.set_last_serial(before[0], 50)
    seen = []

    def step(database):
        seen.extend(database.query("SELECT old, new FROM counted") + database.query("SELECT id FROM added"))

    with opened(store_location, after, (step,)) as migrated:
        assert_shaped_as_new(migrated, after)
        for table in before:
            assert migrated.query(f"SELECT id, name, rate, new FROM {table.name}") == [(7, "edge", 300, None)]
        assert migrated.insert("INSERT INTO counted (name) VALUES ('core')") == 51
    assert seen == [("still there", None)]
