"""Agents, their invitations, and the collectors that they connect to."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from floodline_collector.store.backends.database import Area, Table
from floodline_common.times import DAY, MINUTE
from floodline_proto.link import MAX_SILENCE
from floodline_proto.v1.report_pb2 import Health

COLLECTOR_TIMEOUT = 15
"""A collector that has not signed in for this many seconds is gone, and so are its streams."""

ENROLMENT_LOCK = "enrolment"

# What an agent sent just before it was restarted may be stored this many seconds after its successor connected.
_HANDOVER = 3
_DUPLICATE_SHOWN_FOR = 3 * MINUTE

TABLES: tuple[Table, ...] = (
    Table(
        "agents",
        {
            "name": str,
            # Names one enrolment: certificates from an earlier one of the same name are void.
            "enrolment": str,
            "enrolled": float,
            "expires": float,
            "revoked": int,
            # The latest stream.
            "collector": str,
            "epoch": str,
            "address": str,
            "connected_at": float,
            "last_heard": float,
            "clock_offset": float,
            "health": bytes,
            "duplicated_at": float,
            "faulty_reports": int,
            "last_fault": str,
        },
        key=("name",),
    ),
    Table("invitations", {"id": str, "name": str, "expires": float, "uses": int, "used": int}, key=("id",)),
    Table("revocations", {"enrolment": str, "made": float}, key=("enrolment",)),
    Table("collectors", {"id": str, "addresses": str, "authority": str, "last_heard": float}, key=("id",)),
)


@dataclass(frozen=True)
class Agent:
    name: str
    enrolment: str
    enrolled: float
    # When its newest certificate runs out.
    expires: float
    revoked: bool
    connected: bool
    address: str
    # None until it first connects.
    last_heard: float | None
    # True time = the agent's time + this.
    clock_offset: float
    # Empty until it sends one. Its times are on the agent's clock.
    health: Health
    # Two running agents used this identity in the last few minutes.
    duplicate: bool
    # Reports that were refused, or stored only in part.
    faulty_reports: int
    last_fault: str


@dataclass(frozen=True)
class Contact:
    """One message from an agent. None leaves what is stored."""

    name: str
    epoch: str
    address: str
    collector: str
    time: float
    opens_stream: bool
    clock_offset: float | None = None
    health: bytes | None = None
    faulty_reports: int = 0
    fault: str | None = None


@dataclass(frozen=True)
class Invitation:
    id: str
    name: str
    expires: float
    uses: int
    used: int = 0


@dataclass(frozen=True)
class Collector:
    id: str
    addresses: tuple[str, ...]
    # The fingerprint of its certificate authority.
    authority: str
    last_heard: float


class Agents(Area):
    def all(self, now: float | None = None) -> list[Agent]:
        return self._select("ORDER BY name", (), now)

    def get(self, name: str, now: float | None = None) -> Agent | None:
        return next(iter(self._select("WHERE name = ?", (name,), now)), None)

    def addresses(self) -> dict[str, list[str]]:
        """The agents on each address, by name."""
        owners: dict[str, list[str]] = {}
        for name, health in self._database.query("SELECT name, health FROM agents WHERE revoked = 0 ORDER BY name"):
            for address in Health.FromString(health).addresses[:]:
                owners.setdefault(address, []).append(name)
        return owners

    def _select(self, clause: str, values: Sequence[Any], now: float | None) -> list[Agent]:
        now = time.time() if now is None else now
        rows = self._database.query(
            "SELECT name, enrolment, enrolled, expires, revoked, c.last_heard, address, a.last_heard, clock_offset,"
            " health, duplicated_at, faulty_reports, last_fault"
            f" FROM agents a LEFT JOIN collectors c ON c.id = a.collector {clause}",
            values,
        )
        return [_agent(row, now) for row in rows]

    def enrol(self, name: str, enrolment: str, expires: float, now: float) -> None:
        """Add an agent, in place of any that has the name."""
        with self._database.transaction(lock=ENROLMENT_LOCK):
            self.revoke(name, now)
            self._database.execute("DELETE FROM agents WHERE name = ?", (name,))
            self._database.execute(
                "INSERT INTO agents (name, enrolment, enrolled, expires, revoked, address, clock_offset, health,"
                " duplicated_at, faulty_reports, last_fault) VALUES (?, ?, ?, ?, 0, '', 0, ?, 0, 0, '')",
                (name, enrolment, now, expires, b""),
            )

    def renew(self, name: str, expires: float) -> None:
        self._database.execute("UPDATE agents SET expires = ? WHERE name = ?", (expires, name))

    def revoke(self, name: str, now: float) -> bool:
        """Returns whether there is such an agent."""
        with self._database.transaction():
            self._database.execute("UPDATE agents SET revoked = 1 WHERE name = ?", (name,))
            rows = self._database.query("SELECT enrolment FROM agents WHERE name = ?", (name,))
            self._database.execute_many(
                "INSERT INTO revocations (enrolment, made) VALUES (?, ?) ON CONFLICT DO NOTHING",
                [(enrolment, now) for (enrolment,) in rows],
            )
        return bool(rows)

    def revoked_since(self, since: float) -> set[str]:
        """The enrolments that were revoked or replaced."""
        return {row[0] for row in self._database.query("SELECT enrolment FROM revocations WHERE made >= ?", (since,))}

    def in_good_standing(self) -> set[str]:
        """The enrolments that are not revoked."""
        return {row[0] for row in self._database.query("SELECT enrolment FROM agents WHERE revoked = 0")}

    def record_contacts(self, contacts: Sequence[Contact]) -> None:
        # By name, so that two collectors take row locks in the same order.
        contacts = sorted(contacts, key=lambda contact: contact.name)
        with self._database.transaction():
            self._database.execute_many(
                "UPDATE agents SET collector = ?, epoch = ?, address = ?, connected_at = ? WHERE name = ?",
                [(c.collector, c.epoch, c.address, c.time, c.name) for c in contacts if c.opens_stream],
            )
            # An agent that speaks after another has connected under its name was not restarted: there are two.
            self._database.execute_many(
                "UPDATE agents SET last_heard = ?, clock_offset = coalesce(?, clock_offset),"
                " health = coalesce(?, health), faulty_reports = faulty_reports + ?,"
                " last_fault = coalesce(?, last_fault), collector = coalesce(collector, ?),"
                " duplicated_at = CASE WHEN epoch <> ? AND connected_at < ? THEN ? ELSE duplicated_at END,"
                " epoch = coalesce(epoch, ?) WHERE name = ?",
                [
                    (
                        *(c.time, c.clock_offset, c.health, c.faulty_reports, c.fault, c.collector),
                        *(c.epoch, c.time - _HANDOVER, c.time, c.epoch, c.name),
                    )
                    for c in contacts
                ],
            )

    def record_departures(self, collector: str, departures: Sequence[tuple[str, float]]) -> None:
        """Each is an agent's name and when it left. One that has connected again since is left alone."""
        self._database.execute_many(
            "UPDATE agents SET collector = NULL, epoch = NULL WHERE name = ? AND connected_at < ? AND collector = ?",
            [(name, left, collector) for name, left in sorted(departures)],
        )

    def invite(self, invitation: Invitation) -> None:
        self._insert("invitations", **asdict(invitation))

    def has_invitation(self, now: float) -> bool:
        return bool(self._database.query("SELECT 1 FROM invitations WHERE used < uses AND expires > ?", (now,)))

    def use_invitation(self, invitation_id: str) -> Invitation | None:
        """Count one use, and return the invitation as it is then. Call it in a transaction, and roll back to refuse."""
        key = (invitation_id,)
        self._database.execute("UPDATE invitations SET used = used + 1 WHERE id = ?", key)
        rows = self._database.query("SELECT id, name, expires, uses, used FROM invitations WHERE id = ?", key)
        return Invitation(*rows[0]) if rows else None

    def withdraw_invitations(self, name: str, now: float) -> int:
        return self._database.execute(
            "DELETE FROM invitations WHERE name = ? AND used < uses AND expires > ?", (name, now)
        )

    def sign_in(self, collector: Collector) -> None:
        addresses, authority, heard = " ".join(collector.addresses), collector.authority, collector.last_heard
        self._upsert("collectors", {"id": collector.id}, addresses=addresses, authority=authority, last_heard=heard)

    def sign_out(self, collector_id: str, now: float) -> None:
        self._database.execute(
            "UPDATE collectors SET last_heard = ? WHERE id = ?", (now - COLLECTOR_TIMEOUT, collector_id)
        )

    def collectors(self) -> list[Collector]:
        """Each run of a collector on this store, the most recently heard first."""
        rows = self._database.query(
            "SELECT id, addresses, authority, last_heard FROM collectors ORDER BY last_heard DESC"
        )
        return [Collector(run, tuple(addresses.split()), authority, heard) for run, addresses, authority, heard in rows]

    def expire(self, now: float) -> None:
        before = now - 30 * DAY
        self._database.execute("DELETE FROM invitations WHERE expires < ?", (before,))
        self._database.execute("DELETE FROM revocations WHERE made < ?", (before,))
        self._database.execute("DELETE FROM collectors WHERE last_heard < ?", (before,))
        self._database.execute("DELETE FROM agents WHERE revoked = 1 AND coalesce(last_heard, enrolled) < ?", (before,))


def _agent(row: Sequence[Any], now: float) -> Agent:
    name, enrolment, enrolled, expires, revoked, collector_heard, address, last_heard = row[:8]
    clock_offset, health, duplicated_at, faulty_reports, last_fault = row[8:]
    has_stream = collector_heard is not None and collector_heard > now - COLLECTOR_TIMEOUT
    return Agent(
        name=name,
        enrolment=enrolment,
        enrolled=enrolled,
        expires=expires,
        revoked=bool(revoked),
        connected=not revoked and has_stream and last_heard > now - MAX_SILENCE,
        address=address,
        last_heard=last_heard,
        clock_offset=clock_offset,
        health=Health.FromString(health),
        duplicate=not revoked and duplicated_at > now - _DUPLICATE_SHOWN_FOR,
        faulty_reports=faulty_reports,
        last_fault=last_fault,
    )
