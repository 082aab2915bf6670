"""The schema's version, and the steps from each version to the next."""

import logging
from collections.abc import Callable, Sequence

from floodline_collector.store.backends.database import Database, Table
from floodline_collector.store.migrations.version_2 import to_version_2
from floodline_common.errors import FloodlineError

log = logging.getLogger(__name__)

Migration = Callable[[Database], object]

# The first takes a store's contents from version 1 to 2, and so on. Its shape follows from the areas' TABLES: a step
# finds the new tables and columns already there, and the old columns still there.
MIGRATIONS: tuple[Migration, ...] = (to_version_2,)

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
        if stored == current:
            return
        if stored is None:
            for table in (_VERSION_TABLE, *tables):
                database.create_table(table)
        else:
            _upgrade(database, tables, migrations[stored - 1 :])
        database.execute("DELETE FROM floodline_schema")
        database.execute("INSERT INTO floodline_schema (version) VALUES (?)", (current,))


def is_up_to_date(database: Database) -> bool:
    """Raises if it is no store that this release can open."""
    current = 1 + len(MIGRATIONS)
    return _stored_version(database, current, create=False) == current


def refuse_foreign(name: str, table_names: set[str]) -> None:
    if table_names and _VERSION_TABLE.name not in table_names:
        raise FloodlineError(f"{name}: not a Floodline store: it holds another program's tables")


def _upgrade(database: Database, tables: Sequence[Table], steps: Sequence[Migration]) -> None:
    # It would go on writing the old format.
    if database.is_served():
        raise FloodlineError(
            f"{database.name}: a collector of an earlier release is running on this store: stop it first"
        )
    log.info("%s: migrating the store to this release's format", database.name)
    _widen(database, tables)
    for step in steps:
        step(database)
    _widen(database, tables)
    for table in tables:
        database.reshape(table)


def _widen(database: Database, tables: Sequence[Table]) -> None:
    stored = database.table_names()
    for table in tables:
        if table.name in stored:
            database.add_columns(table)
        else:
            database.create_table(table)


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
