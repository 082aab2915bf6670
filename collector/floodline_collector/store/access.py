"""Who may use the page and the API."""

from floodline_collector.store.database import Database, Table

TABLES: tuple[Table, ...] = ()


class Access:
    def __init__(self, database: Database) -> None:
        self._database = database
