"""Exceptions: traffic that the agents ignore for a time, because an admin ruled it a false alarm."""

import math
from typing import NamedTuple

from floodline_collector.store.backends.database import LARGEST_ID, Area, Row, Table

TABLES = (
    Table(
        "exceptions",
        {
            "id": int,
            "incident": int,
            "target": str,
            "vector": str,
            "expires": float,
            "max_packets_per_second": float,
            "max_bits_per_second": float,
            "outbound": int,
            "author": str,
        },
        key=("id",),
        serial=True,
    ),
)

HEADROOM = 1.5
"""An exception covers this many times the peak that was ruled on, since honest traffic seldom repeats itself."""

# Follows each exception's incident through its merges.
_OF_INCIDENT = """incident IN (
    WITH RECURSIVE merges (ruled, became) AS (
        SELECT incident, incident FROM exceptions
        UNION SELECT ruled, joined_to FROM merges JOIN incidents ON incidents.id = became
    ) SELECT ruled FROM merges WHERE became = ?
)"""


class VectorException(NamedTuple):
    id: int
    # The id that was ruled on, which may since have been merged into another.
    incident: int
    target: str
    vector: str
    expires: float
    max_packets_per_second: float
    max_bits_per_second: float
    outbound: bool = False
    # None for one that the first release stored.
    author: str | None = None


_COLUMNS = ", ".join(VectorException._fields)


class Exceptions(Area):
    def grant(
        self,
        incident: int,
        target: str,
        vector: str,
        expires: float,
        packets_per_second: float,
        bits_per_second: float,
        outbound: bool = False,
        author: str | None = None,
    ) -> None:
        """The rates are those that were ruled on. It replaces any earlier exception for the same traffic."""
        # To an agent a cap of 0 is no cap.
        caps = [max(1, math.ceil(HEADROOM * rate)) for rate in (packets_per_second, bits_per_second)]
        with self._database.transaction(lock="exceptions"):
            self._database.execute(
                "DELETE FROM exceptions WHERE target = ? AND vector = ? AND outbound = ?", (target, vector, outbound)
            )
            self._database.execute(
                "INSERT INTO exceptions"
                " (incident, target, vector, expires, max_packets_per_second, max_bits_per_second, outbound, author)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (incident, target, vector, expires, *map(float, caps), outbound, author),
            )

    def active(self, now: float) -> list[VectorException]:
        return self._select("expires > ?", now)

    def of_incident(self, incident_id: int, now: float) -> list[VectorException]:
        """The active ones that were made for it, or for an incident that was merged into it."""
        return self._select(f"expires > ? AND {_OF_INCIDENT}", now, incident_id)

    def end_for_incident(self, incident_id: int) -> list[VectorException]:
        return self._delete(_OF_INCIDENT, incident_id)

    def remove(self, exception_id: int) -> VectorException | None:
        return next(iter(self._delete("id = ?", exception_id)), None) if 0 < exception_id <= LARGEST_ID else None

    def expire(self, now: float) -> None:
        self._delete("expires <= ?", now)

    def _select(self, condition: str, *values: object) -> list[VectorException]:
        rows = self._database.query(f"SELECT {_COLUMNS} FROM exceptions WHERE {condition} ORDER BY id", values)
        return list(map(_exception, rows))

    def _delete(self, condition: str, *values: object) -> list[VectorException]:
        with self._database.transaction(lock="exceptions"):
            ended = self._select(condition, *values)
            self._database.execute(f"DELETE FROM exceptions WHERE {condition}", values)
        return ended


def _exception(row: Row) -> VectorException:
    exception = VectorException(*row)
    return exception._replace(outbound=bool(exception.outbound))
