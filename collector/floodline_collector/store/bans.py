"""Bans. Each is on disk before the hook runs, so its `unban` outlasts any crash."""

from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from floodline_collector.model.ban import Ban
from floodline_collector.model.clock import STEP, Moment
from floodline_collector.store.backends.database import BATCH_ROWS, Area, Row, Table, insert_into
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
    "service": str,
    "lifted": str,
    "keeper": str,
    "booted": float,
    "unannounced": int,
    "id": int,
}
_INDEXES = (("ended",), ("address", "until_time"), ("unannounced",))
TABLES = (Table("bans", _COLUMNS, key=("id",), indexes=_INDEXES, serial=True),)

_FLAGS = ("placed", "removed", "unannounced")
_values_but_id = attrgetter(*(field.name for field in fields(Ban)[:-1]))


class Bans(Area):
    def live(self) -> list[Ban]:
        """The bans whose `unban` the hook has yet to take."""
        return self._select("ended IS NULL ORDER BY id")

    def get(self, ban_id: int) -> Ban | None:
        return next(iter(self._select("id = ?", ban_id)), None)

    def on_address(self, address: str, since: float) -> list[Ban]:
        return self._select("address = ? AND until_time >= ? ORDER BY id", address, since)

    def since(self, time: float) -> list[Ban]:
        """Live bans, and those that ended or were withheld since then."""
        return self._select("ended IS NULL OR ended >= ? ORDER BY id", time)

    def unannounced(self) -> list[Ban]:
        """The bans that have had an outcome which no alert has told of."""
        return self._select("unannounced = 1 AND (placed = 1 OR ended IS NOT NULL) ORDER BY id")

    def mark_announced(self, bans: Sequence[Ban]) -> bool:
        """Returns False if another collector got to any of them first."""
        changed = 0
        for first in range(0, len(bans), BATCH_ROWS):
            ids = [ban.id for ban in bans[first : first + BATCH_ROWS]]
            changed += self._database.execute(
                f"UPDATE bans SET unannounced = 0 WHERE unannounced = 1 AND id IN ({', '.join('?' * len(ids))})", ids
            )
        return changed == len(bans)

    def add(self, *bans: Ban) -> None:
        *columns, _ = _COLUMNS
        self._database.execute_many(insert_into("bans", columns), map(_values_but_id, bans))

    def add_if_room(self, ban: Ban, most: int) -> bool:
        """Adds nothing if the address holds a slot, or all `most` are held, whoever else is adding a ban.

        It takes over from a ban on the address whose `unban` keeps failing.
        """
        with self._database.transaction(lock="bans"):
            live = self.live()
            holders = [other.address for other in live if not other.is_stuck(ban.start)]
            if ban.address in holders or len(holders) >= most:
                return False
            if any(other.address == ban.address for other in live):
                self._database.execute(
                    "UPDATE bans SET ended = ?, lifted = ? WHERE address = ? AND ended IS NULL",
                    (ban.start, "a new ban takes its place", ban.address),
                )
            self.add(ban)
        return True

    def lift(self, address: str, now: float, reason: str = "an admin removed it", *, by_hand: bool = False) -> bool:
        """Have the collector unban an address now. Returns whether it has a ban."""
        lifted = self._database.execute(
            f"UPDATE bans SET removed = {self._database.greatest}(removed, ?), lifted = ?, until_time = ?,"
            " next_attempt = CASE WHEN failures = 0 THEN next_attempt ELSE 0 END WHERE address = ? AND ended IS NULL",
            (by_hand, reason, now, address),
        )
        return lifted > 0

    def follow_clock(self, keeper: str, moment: Moment) -> None:
        """After a keeper's wall clock has been set, move the times of its live and recent bans by as much."""
        times = ", ".join(f"{name} = {name} + (? - booted)" for name in ("start_time", "until_time", "ended"))
        self._database.execute(
            f"UPDATE bans SET {times}, next_attempt = 0, booted = ?"
            " WHERE keeper = ? AND abs(booted - ?) > ? AND (ended IS NULL OR ended - booted > ?)",
            (*[moment.booted] * 4, keeper, moment.booted, STEP, moment.steady - DAY),
        )

    def take_over(self, ban: Ban, keeper: str, moment: Moment, next_attempt: float) -> None:
        """Whatever clock the ban was made by, it has no more than its whole length left."""
        ahead = max(ban.start - moment.now, 0)
        self._database.execute(
            "UPDATE bans SET start_time = start_time - ?, until_time = until_time - ?, next_attempt = ?, keeper = ?,"
            " booted = ? WHERE id = ?",
            (ahead, ahead, next_attempt, keeper, moment.booted, ban.id),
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
        return list(map(_ban, rows))


def _ban(row: Row) -> Ban:
    values: list[Any] = [bool(value) if name in _FLAGS else value for name, value in zip(_COLUMNS, row, strict=True)]
    return Ban(*values)
