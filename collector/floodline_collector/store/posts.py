"""Posts and feeds."""

from floodline_collector.store.database import Database, Table

TABLES: tuple[Table, ...] = ()


class Posts:
    def __init__(self, database: Database) -> None:
        self._database = database
