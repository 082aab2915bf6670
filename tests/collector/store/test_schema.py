"""A change to a table needs a migration. schema_version_1.json is what the first release made, and never changes."""

import json
from contextlib import closing
from pathlib import Path

from floodline_collector.store import connect, open_store
from floodline_collector.store.database import Table
from floodline_collector.store.migrations import migrate

TYPES = {kind.__name__: kind for kind in (int, float, str, bytes)}
SQLITE_SHAPE = [
    "SELECT t.name, c.name, c.type, c.pk FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'",
    "SELECT tbl_name, sql FROM sqlite_master WHERE type = 'index'",
]
POSTGRES_SHAPE = [
    "SELECT table_name, column_name, data_type, is_identity FROM information_schema.columns"
    " WHERE table_schema = current_schema()",
    "SELECT replace(indexdef, schemaname, '') FROM pg_indexes WHERE schemaname = current_schema()",
    "SELECT relname, pg_get_partkeydef(oid) FROM pg_class"
    " WHERE relkind = 'p' AND relnamespace = current_schema()::regnamespace",
]


def shape(location, queries):
    with closing(open_store(location)) as store:
        return {row for query in queries for row in store.database.query(query)}


def test_a_version_1_store_migrates_to_the_shape_of_a_new_one(store_location, request):
    tables = [
        Table(**table | {"columns": {name: TYPES[kind] for name, kind in table["columns"].items()}})
        for table in json.loads(Path(__file__).with_name("schema_version_1.json").read_text())
    ]
    with closing(connect(store_location, tables, create=True)) as database:
        migrate(database, tables, create=True, migrations=())
    if "://" in store_location:
        new, queries = request.getfixturevalue("postgres").new_location(), POSTGRES_SHAPE
    else:
        new, queries = ":memory:", SQLITE_SHAPE
    assert shape(store_location, queries) == shape(new, queries)
