"""The timeline and its roll-ups."""

from floodline_collector.store.database import Database, Table

TABLES: tuple[Table, ...] = ()


class Timeline:
    def __init__(self, database: Database) -> None:
        self._database = database
