"""The store. All SQL is in this package."""

import re
from collections.abc import Sequence

from floodline_collector.store import access, agents, exceptions, forecasts, reports, sources, timeline, traffic
from floodline_collector.store.backends.database import Database, Table
from floodline_collector.store.backends.sqlite import SqliteDatabase
from floodline_collector.store.fusion import marks, serving, unfused
from floodline_collector.store.incidents import logbook
from floodline_collector.store.incidents import table as incidents
from floodline_collector.store.migrations.steps import migrate
from floodline_collector.store.response import alerts, bans, silences
from floodline_collector.store.social import posts, signals
from floodline_common.errors import FloodlineError

_AREAS = (
    access,
    agents,
    alerts,
    bans,
    exceptions,
    forecasts,
    incidents,
    logbook,
    marks,
    posts,
    reports,
    serving,
    signals,
    silences,
    sources,
    timeline,
    traffic,
    unfused,
)
TABLES = tuple(table for area in _AREAS for table in area.TABLES)


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.access = access.Access(database)
        self.agents = agents.Agents(database)
        self.alerts = alerts.Alerts(database)
        self.bans = bans.Bans(database)
        self.exceptions = exceptions.Exceptions(database)
        self.forecasts = forecasts.Forecasts(database)
        self.incidents = incidents.Incidents(database)
        self.logbook = logbook.Logbook(database)
        self.marks = marks.Marks(database)
        self.posts = posts.Posts(database)
        self.reports = reports.Reports(database)
        self.signals = signals.Signals(database)
        self.silences = silences.Silences(database)
        self.sources = sources.Sources(database)
        self.timeline = timeline.Timeline(database)
        self.traffic = traffic.Traffic(database)
        self.unfused = unfused.Unfused(database)

    def is_empty(self) -> bool:
        return not any(self.database.query(f"SELECT 1 FROM {table.name} LIMIT 1") for table in TABLES)

    def try_writing(self) -> None:
        """Raises unless every table can be read and written. It changes no row."""
        for table in TABLES:
            self.database.query(f"SELECT {', '.join(table.columns)} FROM {table.name} LIMIT 1")
            self.database.execute(f"DELETE FROM {table.name} WHERE 1 = 0")

    def claim_for_serving(self) -> None:
        """Refuses a second collector on one SQLite file."""
        self.database.claim_for_serving()

    def close(self) -> None:
        self.database.close()


def open_store(location: str, *, create: bool = True) -> Store:
    """Open an SQLite path, ":memory:" or a postgresql:// URL. Without `create` the store must exist."""
    database = connect(location, TABLES, create=create)
    try:
        migrate(database, TABLES, create=create)
    except BaseException:
        database.close()
        raise
    return Store(database)


def is_postgres(location: str) -> bool:
    scheme, _, rest = location.strip().partition("://")
    return bool(rest) and scheme.lower() in ("postgresql", "postgres")


def connect(location: str, tables: Sequence[Table], *, create: bool, as_it_is: bool = False) -> Database:
    """The back end for a location, with its schema not yet looked at."""
    if is_postgres(location):
        # Only the `postgres` extra brings its driver.
        from floodline_collector.store.backends.postgres import PostgresDatabase

        return PostgresDatabase(f"postgresql://{location.strip().partition('://')[2]}", tables)
    # A mistyped URL may hold a password, so it is neither repeated nor made into a file's name.
    if not location.strip() or re.search(r"://|^\s*postgres\w*:|:[^/]*@|password\s*=", location, re.IGNORECASE):
        raise FloodlineError("the database must be a file's path, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    return SqliteDatabase(location, create=create, as_it_is=as_it_is)
