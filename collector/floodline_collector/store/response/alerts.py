"""The alert outbox, and the alerts that each destination knows to be open."""

import secrets
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal

from floodline_collector.model.alert import Alert
from floodline_collector.store.backends.database import Area, Database, Row, Table
from floodline_common.times import DAY, MINUTE

# For this long a message goes ahead of all that were queued before it. Then it takes its turn.
_NEW_FOR = 2 * MINUTE
# The `next_attempt` of a message that has not been tried.
_IN_CROWD, _URGENT, _ROUTINE = -2, -1, 0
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
        indexes=(("state", "destination", "alert_key"), ("state", "destination", "next_attempt")),
        serial=True,
    ),
    Table("open_alerts", {"destination": str, "subject": str, "alert": str}, key=("destination", "subject")),
    # A destination gets a new stamp whenever its open alerts change, so that thousands need not be read to find out.
    Table("open_alert_stamps", {"destination": str, "stamp": str}, key=("destination",)),
)

_State = Literal["waiting", "sent", "given up"]
_COLUMNS = "id, destination, alert, queued, state, attempts, problem"


@dataclass(frozen=True)
class Message:
    id: int
    destination: str
    alert: Alert
    queued: float
    state: _State
    attempts: int
    # Why the last try failed.
    problem: str | None


class Alerts(Area):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._open: dict[str, tuple[list[Row], Mapping[str, Alert]]] = {}

    def open_at(self, destination: str) -> Mapping[str, Alert]:
        """The last thing queued on each subject that has not been closed."""
        database = self._database
        with database.snapshot():
            stamp = database.query("SELECT stamp FROM open_alert_stamps WHERE destination = ?", (destination,))
            if (known := self._open.get(destination)) is None or known[0] != stamp:
                rows = database.query("SELECT subject, alert FROM open_alerts WHERE destination = ?", (destination,))
                known = self._open[destination] = stamp, {name: Alert.model_validate_json(one) for name, one in rows}
        return known[1]

    def queue(
        self,
        destination: str,
        alerts: Sequence[Alert],
        open_before: Mapping[str, Alert],
        open_after: Mapping[str, Alert],
        now: float,
        in_crowd: Set[str] = frozenset(),
    ) -> bool:
        """Does nothing, and returns False, if another collector has acted since `open_before` was read.

        The alerts whose ids are `in_crowd` wait for all others.
        """
        database = self._database
        with database.transaction(lock="alerts"):
            if self.open_at(destination) != open_before:
                return False
            self._forget(destination, list(open_before.keys() - open_after.keys()))
            database.execute_many(
                "INSERT INTO open_alerts (destination, subject, alert) VALUES (?, ?, ?)"
                " ON CONFLICT (destination, subject) DO UPDATE SET alert = excluded.alert",
                [(destination, s, a.model_dump_json()) for s, a in open_after.items() if open_before.get(s) is not a],
            )
            self._open[destination] = self._stamp(destination), dict(open_after)
            database.execute_many(
                "INSERT INTO outbox (destination, alert_key, alert, queued, state, attempts, next_attempt)"
                " VALUES (?, ?, ?, ?, 'waiting', 0, ?)",
                [
                    (destination, alert.key, alert.model_dump_json(), now, _urgency(alert, in_crowd))
                    for alert in alerts
                    if alert.event != "reminder" or not self._is_waiting(destination, alert.key)
                ],
            )
        return True

    def claim(self, destination: str, now: float, until: float) -> Message | None:
        """The next message to send, which nobody else gets before `until`. A close never overtakes its open.

        New ones go first, the newest foremost. Then come the untried in order, those that failed in turn, and last
        the crowd's in order.
        """
        first_of_its_key = (
            "SELECT id, attempts FROM outbox o WHERE destination = ? AND NOT EXISTS"
            " (SELECT 1 FROM outbox e WHERE e.state = 'waiting' AND e.destination = o.destination"
            " AND e.alert_key = o.alert_key AND e.id < o.id)"
        )
        of_crowd = f"{first_of_its_key} AND state = 'waiting' AND next_attempt = {_IN_CROWD} ORDER BY id LIMIT 1"
        due = (
            f"{first_of_its_key} AND state IN ('waiting', 'repeating') AND next_attempt > {_IN_CROWD}"
            " AND (next_attempt <= ? OR next_attempt > ?)"
            " ORDER BY CASE WHEN state = 'waiting' AND queued > ? AND next_attempt <> ? THEN queued ELSE 0 END DESC,"
            " CASE WHEN attempts = 0 THEN 0 ELSE next_attempt END, id LIMIT 1"
        )
        database, values = self._database, (destination, now, now + _LONGEST_WAIT, now - _NEW_FOR, _ROUTINE)
        while rows := database.query(due, values) or database.query(of_crowd, (destination,)):
            [(number, attempts)] = rows
            # The count has moved on if another sender was quicker.
            taking = "UPDATE outbox SET next_attempt = ?, attempts = attempts + 1 WHERE id = ? AND attempts = ?"
            if database.execute(taking, (until, number, attempts)):
                return next(
                    map(_message, database.query(f"SELECT {_COLUMNS} FROM outbox WHERE id = ?", (number,))), None
                )
        return None

    def mark_sent(self, message: Message, again_at: float | None = None) -> None:
        """One that is to be repeated `again_at` reads as sent, and is claimed again then."""
        if message.alert.event == "reminder":
            self._database.execute("DELETE FROM outbox WHERE id = ?", (message.id,))
        else:
            self._database.execute(
                "UPDATE outbox SET state = ?, problem = NULL, next_attempt = ? WHERE id = ?",
                ("repeating" if again_at else "sent", again_at or 0, message.id),
            )

    def mark_failed(self, message: Message, problem: str, retry_at: float | None) -> None:
        """With no `retry_at`, it is given up."""
        self._database.execute(
            "UPDATE outbox SET state = ?, problem = ?, next_attempt = ? WHERE id = ? AND state = 'waiting'",
            ("given up" if retry_at is None else "waiting", problem, retry_at or 0, message.id),
        )

    def abandon(self, destination: str, problem: str) -> None:
        """Give up all that waits for it. Should it come back, it hears anew of those that are still open."""
        with self._database.transaction(lock="alerts"):
            keys = self._waiting_keys(destination)
            self._forget(destination, [name for name, alert in self.open_at(destination).items() if alert.key in keys])
            self._stamp(destination)
            self._database.execute(
                "UPDATE outbox SET state = 'given up', problem = ? WHERE state = 'waiting' AND destination = ?",
                (problem, destination),
            )

    def _waiting_keys(self, destination: str) -> set[str]:
        sql = "SELECT alert_key FROM outbox WHERE state = 'waiting' AND destination = ?"
        return {key for (key,) in self._database.query(sql, (destination,))}

    def _is_waiting(self, destination: str, key: str) -> bool:
        sql = "SELECT 1 FROM outbox WHERE state = 'waiting' AND destination = ? AND alert_key = ? LIMIT 1"
        return bool(self._database.query(sql, (destination, key)))

    def _stamp(self, destination: str) -> list[Row]:
        """Random, so that one from a transaction that failed never comes again."""
        self._upsert("open_alert_stamps", {"destination": destination}, stamp=(stamp := secrets.token_hex(8)))
        return [(stamp,)]

    def _forget(self, destination: str, subjects: Sequence[str]) -> None:
        sql = "DELETE FROM open_alerts WHERE destination = ? AND subject = ?"
        self._database.execute_many(sql, [(destination, subject) for subject in subjects])

    def latest(self, limit: int) -> list[Message]:
        rows = self._database.query(f"SELECT {_COLUMNS} FROM outbox ORDER BY id DESC LIMIT ?", (limit,))
        return [_message(row) for row in reversed(rows)]

    def waiting(self) -> dict[str, int]:
        """How many messages each destination has yet to take."""
        return self._count("waiting")

    def given_up(self) -> dict[str, int]:
        return self._count("given up")

    def _count(self, state: str) -> dict[str, int]:
        sql = "SELECT destination, count(*) FROM outbox WHERE state = ? GROUP BY destination"
        return dict(self._database.query(sql, (state,)))

    def undelivered(self, limit: int) -> list[Message]:
        """The newest of those that were given up, or that have failed and wait for another try."""
        failing = "state IN ('given up', 'waiting') AND problem IS NOT NULL"
        sql = f"SELECT {_COLUMNS} FROM outbox WHERE {failing} ORDER BY id DESC LIMIT ?"
        return list(map(_message, self._database.query(sql, (limit,))))

    def last_tried(self, destination: str) -> Message | None:
        """One that is failing now, or else the newest that was sent or given up."""
        for condition in ("state = 'waiting' AND problem IS NOT NULL", "state IN ('sent', 'repeating', 'given up')"):
            newest = f"SELECT max(id) FROM outbox WHERE {condition} AND destination = ?"
            if rows := self._database.query(f"SELECT {_COLUMNS} FROM outbox WHERE id = ({newest})", (destination,)):
                return _message(rows[0])
        return None

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM outbox WHERE queued < ?", (now - _HISTORY,))


def _urgency(alert: Alert, in_crowd: Set[str]) -> int:
    """The lifting of a ban keeps its place, or it might follow the news of the next ban on that address."""
    if alert.id in in_crowd:
        return _IN_CROWD
    return _URGENT if alert.event in ("open", "escalation") or alert.kind == "ban" else _ROUTINE


def _message(row: Row) -> Message:
    state: _State = "sent" if row[4] == "repeating" else row[4]
    return Message(row[0], row[1], Alert.model_validate_json(row[2]), row[3], state, *row[5:])
