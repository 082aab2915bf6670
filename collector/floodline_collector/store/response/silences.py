"""Silences, in force and still to come."""

from dataclasses import astuple, replace

from floodline_collector.model.silence import Silence
from floodline_collector.store.backends.database import LARGEST_ID, Area, Table, insert_into

# In the order of Silence's fields.
_COLUMNS = {
    "start_time": float,
    "until_time": float,
    "service": str,
    "address": str,
    "agent": str,
    "reason": str,
    "author": str,
    "id": int,
}
TABLES = (Table("silences", _COLUMNS, key=("id",), serial=True),)
LOCK = "silences"


class Silences(Area):
    def add(self, silence: Silence) -> Silence:
        *columns, _ = _COLUMNS
        return replace(silence, id=self._database.insert(insert_into("silences", columns), astuple(silence)[:-1]))

    def in_force(self, now: float) -> list[Silence]:
        return self._select("start_time <= ? AND until_time > ?", now, now)

    def not_over(self, now: float) -> list[Silence]:
        return self._select("until_time > ?", now)

    def of_services(self, now: float) -> dict[str, float]:
        """Until when each silenced service is so."""
        ends = sorted((one.service, one.until) for one in self.in_force(now) if one.service)
        return dict(ends)

    def remove(self, silence_id: int) -> Silence | None:
        with self._database.transaction(lock=LOCK):
            if not (0 < silence_id <= LARGEST_ID and (found := self._select("id = ?", silence_id))):
                return None
            self._database.execute("DELETE FROM silences WHERE id = ?", (silence_id,))
        return found[0]

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM silences WHERE until_time < ?", (now,))

    def _select(self, condition: str, *values: object) -> list[Silence]:
        sql = f"SELECT {', '.join(_COLUMNS)} FROM silences WHERE {condition} ORDER BY start_time, id"
        return [Silence(*row) for row in self._database.query(sql, values)]
