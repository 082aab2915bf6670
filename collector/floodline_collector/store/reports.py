"""Agents' reports, each stored once, with its raw times and the clock offset apart."""

import logging
import zlib
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import lz4.block
from google.protobuf.message import DecodeError

from floodline_collector.model.evidence import Heard
from floodline_collector.store.backends.database import Database, Row, Table, in_batches, insert_statement, placeholders
from floodline_collector.store.fusion.marks import Marks
from floodline_collector.store.fusion.serving import Serving
from floodline_collector.store.sources import SourceList, Sources
from floodline_collector.store.traffic import Traffic
from floodline_common.times import DAY, format_time
from floodline_proto.conditions import tells_of_trouble
from floodline_proto.reports import MAX_SPAN, QUIET_PERIOD, has_suspects, time_span
from floodline_proto.v1.conditions_pb2 import STATE_SERVED
from floodline_proto.v1.report_pb2 import Report
from floodline_proto.v1.traffic_pb2 import TrafficCount

log = logging.getLogger(__name__)

# `true_end` is on the collector's clock, and all order and expiry go by it. `raw_end` is on the agent's, and serves
# only to tell a report that is sent again, whose clock offset may have been worked out anew.
_COLUMNS = {
    "agent": str,
    "raw_end": float,
    "epoch": str,
    "sequence": int,
    "clock_offset": float,
    "true_end": float,
    "symptoms": int,
    "tag": int,
    "body": bytes,
}
_KEY = ("agent", "true_end", "epoch", "sequence")
_INDEXES = (("true_end",), ("tag",))
_TAG = list(_COLUMNS).index("tag")
_ENDS_IN = "true_end >= ? AND true_end <= ?"
_KEPT_ELSEWHERE: Final = ("health", "traffic", "sources")

# Two tables, since they expire apart and the urgent reader wants only the first.
NOTABLE = Table("notable_reports", _COLUMNS, _KEY, (*_INDEXES, ("symptoms", "true_end")), partition_by="true_end")
QUIET = Table("quiet_reports", _COLUMNS, _KEY, _INDEXES, partition_by="true_end")
TABLES = (NOTABLE, QUIET)


class Delivery(NamedTuple):
    agent: str
    epoch: str
    # The collector's time minus the agent's.
    clock_offset: float
    report: Report
    # False where the sender has looked already, and found none.
    may_have_suspects: bool = True


def packed(evidence: bytes) -> bytes:
    """With LZ4, since deflate would save a tenth more of a quiet report and take thirty times as long."""
    block: bytes = lz4.block.compress(evidence)
    return zlib.crc32(block).to_bytes(4) + block


def _unpacked(body: bytes) -> bytes:
    if body[:4] != zlib.crc32(body[4:]).to_bytes(4) or not body[4:]:
        raise ValueError("the checksum is wrong")
    evidence: bytes = lz4.block.decompress(body[4:])
    return evidence


class Origin(NamedTuple):
    """What is the same each time that a report is sent."""

    agent: str
    raw_end: float
    epoch: str
    sequence: int

    @property
    def tag(self) -> int:
        """A number to find it by, which few others share. It begins with the time, so its index grows at one end."""
        return int(self.raw_end) % 2**31 << 16 | zlib.crc32(f"{self.agent} {self.sequence}".encode()) % 2**16

    def row(self, clock_offset: float, symptoms: bool, body: bytes) -> Row:
        return *self, clock_offset, self.raw_end + clock_offset, symptoms, self.tag, body


class _Batch:
    """Reports, taken apart for the tables that they go to."""

    def __init__(self) -> None:
        # The row of each, and its time on the collector's clock.
        self.notable: dict[Row, tuple[Row, tuple[float, float]]] = {}
        self.quiet: dict[Row, tuple[Row, tuple[float, float]]] = {}
        self.counts: list[tuple[str, float, TrafficCount]] = []
        self.sources: list[SourceList] = []
        self.served: set[tuple[str, str, int]] = set()

    def take(self, delivery: Delivery) -> None:
        agent, epoch, offset, evidence, may_have_suspects = delivery
        if evidence.traffic or evidence.sources or evidence.HasField("health"):
            evidence = self._take_extras(delivery)
        if (span := time_span(evidence)) is None:
            return
        start, end, symptoms = span[0] + offset, span[1] + offset, False
        for condition in evidence.conditions[:]:
            symptoms |= tells_of_trouble(condition)
            if condition.state == STATE_SERVED:
                self.served.update([(network, agent, int(end // DAY)) for network in condition.speaks_for[:]])
        origin = Origin(agent, span[1], epoch, evidence.sequence)
        found = self.notable if symptoms or (may_have_suspects and has_suspects(evidence)) else self.quiet
        found.setdefault(origin, (origin.row(offset, symptoms, packed(evidence.SerializeToString())), (start, end)))

    def _take_extras(self, delivery: Delivery) -> Report:
        """Returns a copy of the report without them."""
        agent, offset, report = delivery.agent, delivery.clock_offset, delivery.report
        self.counts += [(agent, offset, count) for count in report.traffic[:]]
        self.sources += [SourceList(agent, offset, part) for part in report.sources[:]]
        (evidence := Report()).CopyFrom(report)
        for name in _KEPT_ELSEWHERE:
            evidence.ClearField(name)
        return evidence


class Reports:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._marks, self._serving = Marks(database), Serving(database)
        self._damaged: set[tuple[str, float]] = set()

    def add(self, deliveries: Sequence[Delivery]) -> bool:
        """Store the evidence in one transaction, and mark its time for fusion. Repeats change nothing.

        Returns whether it stored any that is notable.
        """
        batch = _Batch()
        for delivery in deliveries:
            batch.take(delivery)
        with self._database.transaction():
            if batch.counts:
                Traffic(self._database).receive(batch.counts)
            Sources(self._database).receive(batch.sources)
            for table, found in ((NOTABLE, batch.notable), (QUIET, batch.quiet)):
                for origin in self._stored(table, [row[_TAG] for row, _ in found.values()]):
                    found.pop(origin, None)
                if found:
                    # Another collector may be storing the same report at this moment.
                    insert = f"{insert_statement(table)} ON CONFLICT DO NOTHING"
                    self._database.execute_many(insert, [row for row, _ in found.values()])
            if batch.notable:
                self._marks.add_urgent((row[0], span) for row, span in batch.notable.values())
            if batch.quiet:
                self._marks.add(span for _, span in batch.quiet.values())
            if batch.served:
                self._serving.note(batch.served)
        return bool(batch.notable)

    def notable(self, start: float, end: float) -> list[Heard]:
        return self._near(NOTABLE, start, end)

    def with_symptoms(self, start: float, end: float) -> list[Heard]:
        return self._near(NOTABLE, start, end, "AND symptoms = 1")

    def any_symptoms(self, start: float, end: float) -> bool:
        """Whether a report with symptoms ends in the range."""
        sql = f"SELECT 1 FROM {NOTABLE.name} WHERE symptoms = 1 AND {_ENDS_IN} LIMIT 1"
        return bool(self._database.query(sql, (start, end)))

    def between(self, start: float, end: float) -> list[Heard]:
        """Every report that may overlap the range; a few that begin just after it come too."""
        return self._near(NOTABLE, start, end) + self._near(QUIET, start, end)

    def of_served(self, networks: Iterable[str], start: float, end: float) -> list[Heard]:
        """Of those `between`, at least all that say that the clients of these addresses or prefixes are served."""
        if (agents := self._serving.agents_of(networks)) is None:
            return self.between(start, end)
        return [
            heard
            for places, some in in_batches(agents)
            for table in TABLES
            for heard in self._select(table, f"agent IN ({places}) AND {_ENDS_IN}", *some, start, end + MAX_SPAN)
        ]

    def latest(self, agent: str, count: int = 8) -> list[Heard]:
        """An agent's last few reports of each sort."""
        return [
            heard
            for table in TABLES
            for heard in self._select(table, "agent = ? ORDER BY true_end DESC LIMIT ?", agent, count)
        ]

    def few_of(self, agents: Sequence[str], start: float, end: float, most: int, most_bytes: int) -> list[Heard]:
        """These agents' reports that may overlap the range; none if they are too many or too large to read soon."""
        where = f"agent IN ({placeholders(agents)}) AND {_ENDS_IN}"
        values, sql = (*agents, start, end + QUIET_PERIOD), "SELECT length(body) FROM {} WHERE {} LIMIT ?"
        queries = [sql.format(table.name, where) for table in TABLES if agents]
        sizes = [size for query in queries for (size,) in self._database.query(query, (*values, most + 1))]
        if not 0 < len(sizes) <= most or sum(sizes) > most_bytes:
            return []
        return [heard for table in TABLES for heard in self._select(table, where, *values)]

    def end_of_batch(self, start: float, *, quiet: int, notable: int) -> float | None:
        """The time by which, from `start` on, there are so many reports of either sort; None if there never are."""
        sql = "SELECT true_end FROM {} WHERE true_end >= ? ORDER BY true_end LIMIT 1 OFFSET ?"
        counts = {QUIET.name: quiet, NOTABLE.name: notable}
        ends = [
            row[0] for name, count in counts.items() for row in self._database.query(sql.format(name), (start, count))
        ]
        return min(ends, default=None)

    def expire(self, quiet_before: float, notable_before: float) -> None:
        self._database.expire(QUIET, quiet_before)
        self._database.expire(NOTABLE, notable_before)
        self._serving.expire(min(quiet_before, notable_before))

    def _stored(self, table: Table, tags: Sequence[int]) -> set[Row]:
        """The origins with these tags. The key cannot catch every repeat: on PostgreSQL it must hold `true_end`."""
        sql = f"SELECT {', '.join(Origin._fields)} FROM {table.name} WHERE tag IN ({{}})"
        return {row for places, some in in_batches(tags) for row in self._database.query(sql.format(places), some)}

    def _near(self, table: Table, start: float, end: float, condition: str = "") -> list[Heard]:
        return self._select(table, f"{_ENDS_IN} {condition}", start, end + MAX_SPAN)

    def _select(self, table: Table, condition: str, *values: object) -> list[Heard]:
        sql = f"SELECT agent, clock_offset, true_end, body FROM {table.name} WHERE {condition}"
        heard = []
        for agent, offset, end, body in self._database.query(sql, values):
            try:
                heard.append(Heard(agent, offset, Report.FromString(_unpacked(body))))
            except (ValueError, DecodeError):
                self._tell_of_damage(agent, end)
        return heard

    def _tell_of_damage(self, agent: str, end: float) -> None:
        if (agent, end) not in self._damaged:
            self._damaged.add((agent, end))
            when, count = format_time(end), len(self._damaged)
            log.error("skipped the stored report of %s from %s, which is damaged (%d so far)", agent, when, count)
