"""Incidents and their notes."""

from floodline_collector.store.database import Database, Table

TABLES: tuple[Table, ...] = ()


class Incidents:
    def __init__(self, database: Database) -> None:
        self._database = database
