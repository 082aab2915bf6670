"""Bans and rules. Each is on disk before a back end hears of it, so its `unban` outlasts any crash."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from floodline_collector.model.ban import Action, Ban, HookTrial
from floodline_collector.model.clock import STEP, Moment
from floodline_collector.model.rule import Rule
from floodline_collector.store.backends.database import Area, Row, Table, in_batches, insert_into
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
    "filter_rule": str,
    "by_hand": int,
    "took": str,
    "fault": str,
    "id": int,
}
_INDEXES = (("ended",), ("address", "until_time"), ("unannounced",), ("incident",))
_TRIAL_COLUMNS = {"id": int, "address": str, "asked": float, "begun": int, "report": str, "passed": int}
TABLES = (
    Table("bans", _COLUMNS, key=("id",), indexes=_INDEXES, serial=True),
    Table("hook_trials", _TRIAL_COLUMNS, key=("id",), serial=True),
)

_FLAGS = ("placed", "removed", "unannounced", "by_hand")
_values_but_id = attrgetter(*(field.name for field in fields(Ban)[:-1]))


class Bans(Area):
    def live(self) -> list[Ban]:
        """The bans and rules whose `unban` a back end has yet to take."""
        return self._select("ended IS NULL ORDER BY id")

    def get(self, ban_id: int) -> Ban | None:
        return next(iter(self._select("id = ?", ban_id)), None)

    def on_address(self, address: str, since: float) -> list[Ban]:
        return self._select("address = ? AND until_time >= ? ORDER BY id", address, since)

    def since(self, time: float) -> list[Ban]:
        """Live bans, and those that ended or were withheld since then."""
        return self._select("ended IS NULL OR ended >= ? ORDER BY id", time)

    def carried_out_since(self, time: float) -> list[Ban]:
        """The same without those that were withheld, of which there may be thousands."""
        return self._select("(ended IS NULL OR ended >= ?) AND withheld IS NULL ORDER BY id", time)

    def past(self, limit: int, skip: int) -> list[Ban]:
        """Those that ended or were withheld, the latest first."""
        return self._select("ended IS NOT NULL ORDER BY ended DESC, id DESC LIMIT ? OFFSET ?", limit, skip)

    def count_past(self) -> int:
        return int(self._database.query("SELECT count(*) FROM bans WHERE ended IS NOT NULL")[0][0])

    def of_parts(self, incident_id: int) -> list[Ban]:
        """Those of the incidents that this one explains."""
        return self._select("incident IN (SELECT id FROM incidents WHERE explained_by = ?) ORDER BY id", incident_id)

    def unannounced(self) -> list[Ban]:
        """The bans that have had an outcome which no alert has told of."""
        return self._select("unannounced = 1 AND (placed = 1 OR ended IS NOT NULL) ORDER BY id")

    def mark_announced(self, bans: Sequence[Ban]) -> bool:
        """Returns False if another collector got to any of them first."""
        changed = 0
        for places, ids in in_batches([ban.id for ban in bans]):
            changed += self._database.execute(
                f"UPDATE bans SET unannounced = 0 WHERE unannounced = 1 AND id IN ({places})", ids
            )
        return changed == len(bans)

    def add(self, *bans: Ban) -> None:
        *columns, _ = _COLUMNS
        self._database.execute_many(insert_into("bans", columns), map(_row, bans))

    def add_if_room(self, ban: Ban, most: int) -> bool:
        """Adds a blackhole, or nothing if the address holds a slot, or all `most` are held, whoever else is adding.

        It takes over from a ban on the address whose `unban` keeps failing.
        """
        with self._database.transaction(lock="bans"):
            live = [other for other in self.live() if other.rule is None]
            holders = [other.address for other in live if not other.is_stuck(ban.start)]
            if ban.address in holders or len(holders) >= most:
                return False
            if any(other.address == ban.address for other in live):
                self._database.execute(
                    "UPDATE bans SET ended = ?, lifted = ? WHERE address = ? AND ended IS NULL AND filter_rule IS NULL",
                    (ban.start, "a new ban takes its place", ban.address),
                )
            self.add(ban)
        return True

    def lift(self, address: str, now: float, reason: str = "an admin removed it", *, by_hand: bool = False) -> bool:
        """Have the collector end an address's blackhole and rules now. Returns whether it has any."""
        return self._lift("address", address, now, reason, by_hand)

    def lift_one(self, ban: Ban, now: float, reason: str = "an admin removed it", *, by_hand: bool = False) -> bool:
        return self._lift("id", ban.id, now, reason, by_hand)

    def prolong(self, ban: Ban, until: float) -> None:
        self._database.execute("UPDATE bans SET until_time = ? WHERE id = ? AND lifted IS NULL", (until, ban.id))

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

    def mark_taken(self, ban: Ban, took: Mapping[str, Action]) -> None:
        """One back end is enough to place it, though another may still be failing."""
        self._database.execute(
            f"UPDATE bans SET took = ?, placed = {self._database.greatest}(placed, ?) WHERE id = ?",
            (json.dumps(took), "ban" in took.values(), ban.id),
        )

    def mark_fault(self, ban: Ban, fault: str | None) -> None:
        """When a fault is over, a call that it failed need wait no longer."""
        retry = "" if fault else ", next_attempt = CASE WHEN failures = 0 THEN next_attempt ELSE 0 END"
        self._database.execute(f"UPDATE bans SET fault = ?{retry} WHERE id = ? AND ended IS NULL", (fault, ban.id))

    def mark_ended(self, ban: Ban, now: float) -> None:
        self._database.execute(
            "UPDATE bans SET ended = ?, failures = 0, problem = NULL, fault = NULL WHERE id = ?", (now, ban.id)
        )

    def mark_failed(self, ban: Ban, problem: str, retry_at: float) -> None:
        self._database.execute(
            "UPDATE bans SET failures = failures + 1, problem = ?, next_attempt = ? WHERE id = ?",
            (problem, retry_at, ban.id),
        )

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM bans WHERE ended < ?", (now - _HISTORY,))
        self._database.execute("DELETE FROM hook_trials WHERE asked < ?", (now - DAY,))

    def ask_for_trial(self, address: str, now: float) -> int:
        sql = "INSERT INTO hook_trials (address, asked, begun, passed) VALUES (?, ?, 0, 0)"
        return self._database.insert(sql, (address, now))

    def begin_trial(self, asked_since: float) -> HookTrial | None:
        """One that no collector has begun."""
        sql = "SELECT id, address FROM hook_trials WHERE begun = 0 AND asked >= ? ORDER BY id LIMIT 1"
        for number, address in self._database.query(sql, (asked_since,)):
            if self._database.execute("UPDATE hook_trials SET begun = 1 WHERE id = ? AND begun = 0", (number,)):
                return HookTrial(number, address)
        return None

    def cancel_trial(self, trial_id: int) -> bool:
        """Returns False if it has begun."""
        return self._database.execute("DELETE FROM hook_trials WHERE id = ? AND begun = 0", (trial_id,)) > 0

    def end_trial(self, trial: HookTrial) -> None:
        sql = "UPDATE hook_trials SET report = ?, passed = ? WHERE id = ?"
        self._database.execute(sql, (trial.report, trial.passed, trial.id))

    def trial(self, trial_id: int) -> HookTrial:
        sql = "SELECT address, report, passed FROM hook_trials WHERE id = ?"
        address, report, passed = self._database.query(sql, (trial_id,))[0]
        return HookTrial(trial_id, address, report, bool(passed))

    def _lift(self, column: str, value: object, now: float, reason: str, by_hand: bool) -> bool:
        lifted = self._database.execute(
            f"UPDATE bans SET removed = {self._database.greatest}(removed, ?), lifted = ?, until_time = ?,"
            f" next_attempt = CASE WHEN failures = 0 THEN next_attempt ELSE 0 END WHERE {column} = ? AND ended IS NULL",
            (by_hand, reason, now, value),
        )
        return lifted > 0

    def _select(self, condition: str, *values: object) -> list[Ban]:
        rows = self._database.query(f"SELECT {', '.join(_COLUMNS)} FROM bans WHERE {condition}", values)
        return list(map(_ban, rows))


def _row(ban: Ban) -> Row:
    values = dict(zip(_COLUMNS, _values_but_id(ban), strict=False))
    values |= {"filter_rule": ban.rule and ban.rule.model_dump_json(), "took": json.dumps(ban.took)}
    return tuple(values.values())


def _ban(row: Row) -> Ban:
    values: dict[str, Any] = dict(zip(_COLUMNS, row, strict=True))
    values |= {name: bool(values[name]) for name in _FLAGS}
    values["filter_rule"] = values["filter_rule"] and Rule.model_validate_json(values["filter_rule"])
    values["took"] = json.loads(values["took"] or "{}")
    return Ban(*values.values())
