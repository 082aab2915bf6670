"""The alert outbox, and silences."""

from floodline_collector.store.database import Database, Table

TABLES: tuple[Table, ...] = ()


class Alerts:
    def __init__(self, database: Database) -> None:
        self._database = database
