"""The store. All SQL is in this package."""

from floodline_collector.store import (
    access,
    agents,
    alerts,
    bans,
    forecasts,
    incidents,
    posts,
    reports,
    signals,
    timeline,
)
from floodline_collector.store.database import Database
from floodline_collector.store.sqlite import SqliteDatabase

_AREAS = (access, agents, alerts, bans, forecasts, incidents, posts, reports, signals, timeline)
TABLES = tuple(table for area in _AREAS for table in area.TABLES)


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.access = access.Access(database)
        self.agents = agents.Agents(database)
        self.alerts = alerts.Alerts(database)
        self.bans = bans.Bans(database)
        self.forecasts = forecasts.Forecasts(database)
        self.incidents = incidents.Incidents(database)
        self.posts = posts.Posts(database)
        self.reports = reports.Reports(database)
        self.signals = signals.Signals(database)
        self.timeline = timeline.Timeline(database)

    def close(self) -> None:
        self.database.close()


def open_store(location: str, *, create: bool = True) -> Store:
    """Open a SQLite path or ":memory:"."""
    return Store(SqliteDatabase(location, TABLES))
