"""Leases as PostgreSQL advisory locks. They end with their session, so a dead collector's pass on by themselves."""

import threading
from dataclasses import dataclass

import psycopg

from floodline_collector.store.backends.postgres_server import Connection, Server

# The server ends a session that says nothing for this long: its collector is frozen or cut off.
LAPSE_SECONDS = 6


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
                    self._connection.execute("SELECT pg_advisory_unlock(%s)", (lease.key,))
                except psycopg.Error:
                    self._drop()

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
        if self._connection.execute("SELECT pg_try_advisory_lock(%s)", (lease.key,)).fetchone() != (True,):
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
    was_held: bool = False

    def held(self) -> bool:
        self.was_held = self.session.hold(self)
        return self.was_held

    def release(self) -> None:
        self.session.release(self)
        self.was_held = False
