"""The schema's version, and the steps from each version to the next."""

from collections.abc import Callable, Sequence

from floodline_collector.store.database import Database, Table
from floodline_common.errors import FloodlineError

Migration = Callable[[Database], object]

# The first takes a store from version 1 to 2, and so on. A new store is made from the areas' TABLES, so a change to
# those needs a step here that brings older stores to the same shape.
MIGRATIONS: tuple[Migration, ...] = ()

_VERSION_TABLE = Table("floodline_schema", {"version": int}, key=("version",))


def migrate(
    database: Database, tables: Sequence[Table], *, create: bool, migrations: Sequence[Migration] = MIGRATIONS
) -> None:
    """Make the tables, or bring them up to date, all or nothing. Any number of processes may call this at once."""
    current = 1 + len(migrations)
    if _stored_version(database, current, create) == current:
        return
    with database.transaction(lock="migration"):
        stored = _stored_version(database, current, create)
        if stored is None:
            for table in (_VERSION_TABLE, *tables):
                database.create_table(table)
        else:
            for step in migrations[stored - 1 :]:
                step(database)
        database.execute("DELETE FROM floodline_schema")
        database.execute("INSERT INTO floodline_schema (version) VALUES (?)", (current,))


def refuse_foreign(name: str, table_names: set[str]) -> None:
    if table_names and _VERSION_TABLE.name not in table_names:
        raise FloodlineError(f"{name}: not a Floodline store: it holds another program's tables")


def _stored_version(database: Database, current: int, create: bool) -> int | None:
    """None for an empty database that may be filled."""
    table_names = database.table_names()
    refuse_foreign(database.name, table_names)
    if not table_names:
        if create:
            return None
        raise FloodlineError(f"{database.name}: not a Floodline store: it is empty")
    version: int | None = database.query("SELECT max(version) FROM floodline_schema")[0][0]
    if not version:
        raise FloodlineError(f"{database.name}: the store is damaged: it has no format version")
    if version > current:
        raise FloodlineError(
            f"{database.name}: written by a newer Floodline (format {version}; this one reads up to {current}):"
            " upgrade Floodline"
        )
    return version
