"""Agents and their invitations."""

from floodline_collector.store.database import Database, Table

TABLES: tuple[Table, ...] = ()


class Agents:
    def __init__(self, database: Database) -> None:
        self._database = database
