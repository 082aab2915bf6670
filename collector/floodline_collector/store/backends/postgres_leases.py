"""Leases as PostgreSQL advisory locks. They end with their session, so a dead collector's pass on by themselves."""

import threading
from dataclasses import dataclass

import psycopg

from floodline_collector.store.backends.postgres_server import Connection, Server

# The server ends a session that says nothing for this long: its collector is frozen or cut off.
LAPSE_SECONDS = 6
_HOLDERS = """
SELECT count(*) FILTER (WHERE pid < pg_backend_pid()), count(*) FROM pg_locks
WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = %s
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class LeaseSession:
    """One connection, which holds all of a collector's leases."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._holders: dict[int, AdvisoryLease] = {}

    def hold(self, lease: "AdvisoryLease") -> bool:
        with self._lock:
            try:
                return self._confirm(lease) if lease.was_held else self._take(lease)
            except psycopg.Error:
                self._drop()
                return False

    def release(self, lease: "AdvisoryLease") -> None:
        with self._lock:
            if self._connection and self._holders.get(lease.key) is lease:
                del self._holders[lease.key]
                try:
                    self._connection.execute(f"SELECT pg_advisory_unlock{lease.mode}(%s)", (lease.key,))
                except psycopg.Error:
                    self._drop()

    def place_among_holders(self, key: int) -> tuple[int, int]:
        with self._lock:
            if self._connection and key in self._holders:
                try:
                    [(place, holders)] = self._connection.execute(_HOLDERS, (key,)).fetchall()
                    return place, holders
                except psycopg.Error:
                    self._drop()
            return 0, 1

    def close(self) -> None:
        with self._lock:
            self._drop()

    def _confirm(self, lease: "AdvisoryLease") -> bool:
        if self._connection is None or self._holders.get(lease.key) is not lease:
            return False
        self._connection.execute("SELECT 1")
        return True

    def _take(self, lease: "AdvisoryLease") -> bool:
        if lease.key in self._holders:
            return False
        if self._connection is None:
            self._connection = self._server.connect()
            self._connection.execute(f"SET idle_session_timeout = '{LAPSE_SECONDS}s'")
        taken = self._connection.execute(f"SELECT pg_try_advisory_lock{lease.mode}(%s)", (lease.key,))
        if taken.fetchone() != (True,):
            return False
        self._holders[lease.key] = lease
        return True

    def _drop(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._holders.clear()


@dataclass(eq=False)
class AdvisoryLease:
    session: LeaseSession
    key: int
    shared: bool
    was_held: bool = False

    @property
    def mode(self) -> str:
        return "_shared" if self.shared else ""

    def held(self) -> bool:
        self.was_held = self.session.hold(self)
        return self.was_held

    def release(self) -> None:
        self.session.release(self)
        self.was_held = False
