"""The alert outbox, the alerts that each destination knows to be open, and silences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from floodline_collector.model.alert import Alert
from floodline_collector.store.backends.database import Area, Row, Table
from floodline_common.times import DAY, MINUTE

GIVE_UP_AFTER = DAY
# A try that is further off than this was planned before the clock was set back.
_LONGEST_WAIT = 2 * MINUTE
_HISTORY = 30 * DAY

TABLES = (
    Table(
        "outbox",
        {
            "id": int,
            "destination": str,
            "alert_key": str,
            "alert": str,
            "queued": float,
            "state": str,
            "attempts": int,
            "next_attempt": float,
            "problem": str,
        },
        key=("id",),
        indexes=(("state", "destination", "alert_key"),),
        serial=True,
    ),
    Table("open_alerts", {"destination": str, "subject": str, "alert": str}, key=("destination", "subject")),
    Table("silences", {"service": str, "until_time": float}, key=("service",)),
)

_COLUMNS = "id, destination, alert, queued, state, attempts, problem"


@dataclass(frozen=True)
class Message:
    id: int
    destination: str
    alert: Alert
    queued: float
    state: Literal["waiting", "sent", "given up"]
    attempts: int
    # Why the last try failed.
    problem: str | None


class Alerts(Area):
    def open_at(self, destination: str) -> dict[str, Alert]:
        """The last thing queued on each subject that has not been closed."""
        rows = self._database.query("SELECT subject, alert FROM open_alerts WHERE destination = ?", (destination,))
        return {subject: Alert.model_validate_json(alert) for subject, alert in rows}

    def queue(
        self,
        destination: str,
        alerts: Sequence[Alert],
        open_before: Mapping[str, Alert],
        open_after: Mapping[str, Alert],
        now: float,
    ) -> bool:
        """Does nothing, and returns False, if another collector has acted since `open_before` was read."""
        database = self._database
        with database.transaction(lock="alerts"):
            if self.open_at(destination) != open_before:
                return False
            database.execute_many(
                "DELETE FROM open_alerts WHERE destination = ? AND subject = ?",
                [(destination, subject) for subject in open_before if subject not in open_after],
            )
            database.execute_many(
                "INSERT INTO open_alerts (destination, subject, alert) VALUES (?, ?, ?)"
                " ON CONFLICT (destination, subject) DO UPDATE SET alert = excluded.alert",
                [(destination, s, a.model_dump_json()) for s, a in open_after.items() if open_before.get(s) != a],
            )
            rows = database.query(
                "SELECT alert_key FROM outbox WHERE state = 'waiting' AND destination = ?", (destination,)
            )
            waiting = {key for (key,) in rows}
            database.execute_many(
                "INSERT INTO outbox (destination, alert_key, alert, queued, state, attempts, next_attempt)"
                " VALUES (?, ?, ?, ?, 'waiting', 0, 0)",
                [
                    (destination, alert.key, alert.model_dump_json(), now)
                    for alert in alerts
                    if alert.event != "reminder" or alert.key not in waiting
                ],
            )
        return True

    def claim(self, destination: str, now: float, until: float) -> Message | None:
        """The next message to send, which nobody else gets before `until`. A close never overtakes its open."""
        due = (
            "SELECT id FROM outbox o WHERE state = 'waiting' AND destination = ?"
            " AND (next_attempt <= ? OR next_attempt > ?) AND NOT EXISTS"
            " (SELECT 1 FROM outbox e WHERE e.state = 'waiting' AND e.destination = o.destination"
            " AND e.alert_key = o.alert_key AND e.id < o.id) ORDER BY id LIMIT 1"
        )
        values = destination, now, now + _LONGEST_WAIT
        if not self._database.query(due, values):
            return None
        rows = self._database.query(
            "UPDATE outbox SET next_attempt = ?, attempts = attempts + 1"
            f" WHERE id = ({due} {self._database.skip_locked}) RETURNING {_COLUMNS}",
            (until, *values),
        )
        return _message(rows[0]) if rows else None

    def mark_sent(self, message: Message) -> None:
        if message.alert.event == "reminder":
            self._database.execute("DELETE FROM outbox WHERE id = ?", (message.id,))
        else:
            self._database.execute("UPDATE outbox SET state = 'sent', problem = NULL WHERE id = ?", (message.id,))

    def mark_failed(self, message: Message, problem: str, retry_at: float) -> None:
        state = "waiting" if retry_at < message.queued + GIVE_UP_AFTER else "given up"
        self._database.execute(
            "UPDATE outbox SET state = ?, problem = ?, next_attempt = ? WHERE id = ? AND state = 'waiting'",
            (state, problem, retry_at, message.id),
        )

    def latest(self, limit: int) -> list[Message]:
        rows = self._database.query(f"SELECT {_COLUMNS} FROM outbox ORDER BY id DESC LIMIT ?", (limit,))
        return [_message(row) for row in reversed(rows)]

    def waiting(self) -> dict[str, int]:
        """How many messages each destination has yet to take."""
        sql = "SELECT destination, count(*) FROM outbox WHERE state = 'waiting' GROUP BY destination"
        return dict(self._database.query(sql))

    def silence(self, service: str, until: float) -> None:
        """Replaces the service's silence. A time in the past ends it."""
        self._upsert("silences", {"service": service}, until_time=until)

    def silences(self, now: float) -> dict[str, float]:
        sql = "SELECT service, until_time FROM silences WHERE until_time > ? ORDER BY service"
        return dict(self._database.query(sql, (now,)))

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM outbox WHERE queued < ?", (now - _HISTORY,))
        self._database.execute("DELETE FROM silences WHERE until_time < ?", (now,))


def _message(row: Row) -> Message:
    return Message(row[0], row[1], Alert.model_validate_json(row[2]), *row[3:])
