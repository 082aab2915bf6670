"""Bans. Each is on disk before the hook runs, so its `unban` outlasts any crash."""

from dataclasses import astuple, replace

from floodline_collector.alerts.ban import Ban
from floodline_collector.store.database import Database, Table
from floodline_common.times import DAY

_HISTORY = 365 * DAY

# In the order of Ban's fields.
_COLUMNS = {
    "address": str,
    "start_time": float,
    "until_time": float,
    "packets_per_second": int,
    "details": str,
    "incident": int,
    "withheld": str,
    "placed": int,
    "removed": int,
    "ended": float,
    "failures": int,
    "problem": str,
    "next_attempt": float,
    "id": int,
}
TABLES = (Table("bans", _COLUMNS, key=("id",), indexes=(("ended",), ("address", "until_time")), serial=True),)


class Bans:
    def __init__(self, database: Database) -> None:
        self._database = database

    def live(self) -> list[Ban]:
        """The bans whose `unban` the hook has yet to take."""
        return self._select("ended IS NULL ORDER BY id")

    def on_address(self, address: str, since: float) -> list[Ban]:
        return self._select("address = ? AND until_time >= ? ORDER BY id", address, since)

    def since(self, time: float) -> list[Ban]:
        """Live bans, and those that ended or were withheld since then."""
        return self._select("ended IS NULL OR ended >= ? ORDER BY id", time)

    def add(self, ban: Ban) -> None:
        *columns, _ = _COLUMNS
        self._database.execute(
            f"INSERT INTO bans ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", astuple(ban)[:-1]
        )

    def add_if_room(self, ban: Ban, most: int) -> bool:
        """Adds nothing if the address has a live ban, or there are `most` of them, whoever else is adding one."""
        with self._database.transaction(lock="bans"):
            banned = [other.address for other in self.live()]
            if has_room := ban.address not in banned and len(banned) < most:
                self.add(ban)
        return has_room

    def lift(self, address: str, now: float, *, by_hand: bool = False) -> bool:
        """Have the collector unban an address now. Returns whether it has a ban."""
        return (
            self._database.execute(
                "UPDATE bans SET removed = ?, until_time = ?, next_attempt = 0 WHERE address = ? AND ended IS NULL",
                (by_hand, now, address),
            )
            > 0
        )

    def mark_placed(self, ban: Ban) -> None:
        self._database.execute("UPDATE bans SET placed = 1, failures = 0, problem = NULL WHERE id = ?", (ban.id,))

    def mark_ended(self, ban: Ban, now: float) -> None:
        self._database.execute("UPDATE bans SET ended = ?, failures = 0, problem = NULL WHERE id = ?", (now, ban.id))

    def mark_failed(self, ban: Ban, problem: str, retry_at: float) -> None:
        self._database.execute(
            "UPDATE bans SET failures = failures + 1, problem = ?, next_attempt = ? WHERE id = ?",
            (problem, retry_at, ban.id),
        )

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM bans WHERE ended < ?", (now - _HISTORY,))

    def _select(self, condition: str, *values: object) -> list[Ban]:
        rows = self._database.query(f"SELECT {', '.join(_COLUMNS)} FROM bans WHERE {condition}", values)
        return [replace(ban, placed=bool(ban.placed), removed=bool(ban.removed)) for ban in (Ban(*row) for row in rows)]
