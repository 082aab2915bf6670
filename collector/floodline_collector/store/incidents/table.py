"""Incidents. They outlive their evidence."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from ipaddress import ip_network
from itertools import starmap

from floodline_collector.model.finding import Finding
from floodline_collector.model.incident import Incident, Ruling
from floodline_collector.model.search import Search
from floodline_collector.model.signal import PUBLIC_LAG
from floodline_collector.store.backends.database import BATCH_ROWS, LARGEST_ID, Area, Database, Table, in_batches
from floodline_collector.store.incidents.index import SEARCH_INDEX, Family, Filing, address_key, as_condition

TABLES = (
    Table(
        "incidents",
        {
            "id": int,
            "service": str,
            "start_time": float,
            "end_time": float,
            "is_open": int,
            # Its end, or STILL_OPEN, so that those near a time are one range of an index.
            "counts_until": float,
            "is_inbound_attack": int,
            # Set for good when two incidents turn out to be one.
            "joined_to": int,
            # Set while another incident explains this one, as an attack does its victim's overload.
            "explained_by": int,
            # It was in the list before it was explained, and so stays there.
            "was_listed": int,
            "acknowledged": float,
            "ruling": str,
            "ruled_severity": int,
            "ruled_packets_per_second": float,
            "ruled_bits_per_second": float,
            "mitigated_until": float,
            # It grows with each change to any incident, in the order of the commits.
            "revision": int,
            # It was last seen by agents that report a crowd of targets, so the others' incidents go ahead of it.
            "in_crowd": int,
            # These are a Filing.
            "family": str,
            "first_key": str,
            "last_key": str,
            "severity": int,
            "vectors": str,
            "finding": str,
        },
        key=("id",),
        indexes=(
            ("end_time",),
            ("is_open", "end_time"),
            ("explained_by",),
            ("revision",),
            ("in_crowd", "revision"),
            ("first_key", "counts_until"),
            ("family", "counts_until"),
            SEARCH_INDEX,
        ),
        serial=True,
    ),
    # The hosts that each attack shows in trouble.
    Table(
        "attacked_hosts",
        {"incident": int, "host": str, "end_time": float},
        ("incident", "host"),
        (("host", "end_time"),),
    ),
)
STILL_OPEN = 1e18

_COLUMNS = (
    "id, finding, is_open, coalesce(joined_to, explained_by), acknowledged, ruling, mitigated_until, ruled_severity,"
    " ruled_packets_per_second, ruled_bits_per_second, CASE WHEN joined_to IS NULL THEN explained_by END"
)
_STANDING = "joined_to IS NULL AND explained_by IS NULL"
LOCK = "incidents"
"""Fusion rewrites what it has just read, so every change to an incident takes its turn."""
_MOST_PARSED = 20_000
_NEXT_REVISION = "(SELECT coalesce(max(revision), 0) + 1 FROM incidents)"
_NEAR = "counts_until >= ? AND start_time <= ? AND joined_to IS NULL"

Span = tuple[float, float]


def _columns_of(finding: Finding) -> dict[str, object]:
    times = {"start_time": finding.start, "end_time": finding.end}
    return {"service": finding.service, **times, **Filing.of(finding)._asdict(), "finding": finding.model_dump_json()}


class Incidents(Area):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # Fusion reads the same open incidents many times a second: the text of each one's latest finding, and that.
        self._parsed: dict[int, tuple[str, Finding]] = {}

    def get(self, incident_id: int) -> Incident | None:
        return next(iter(self._select("id = ?", incident_id)), None) if 0 < incident_id <= LARGEST_ID else None

    def resolve(self, incident_id: int) -> Incident | None:
        """The incident that an id stands for now, where two on one target turned out to be one."""
        incident = self.get(incident_id)
        while incident and incident.merged_into is not None and incident.part_of is None:
            incident = self.get(incident.merged_into)
        return incident

    def newest_id(self) -> int:
        return self._database.query("SELECT max(id) FROM incidents")[0][0] or 0

    def parts(self, incident_id: int) -> list[Incident]:
        """The incidents that this one explains."""
        return self._select("explained_by = ? AND joined_to IS NULL ORDER BY start_time, id", incident_id)

    def open_ones(self, *, with_parts: bool = False) -> list[Incident]:
        wanted = "joined_to IS NULL" if with_parts else _STANDING
        return self._select(f"is_open = 1 AND {wanted} ORDER BY start_time, id")

    def between(self, start: float, end: float, service: str | None = None, limit: int = 100_000) -> list[Incident]:
        """The incidents that overlap the range, oldest first; past `limit`, the newest of them."""
        return self.search(Search(start, end, service), limit)[::-1]

    def search(
        self, search: Search, limit: int = LARGEST_ID, skip: int = 0, *, severest_first: bool = False
    ) -> list[Incident]:
        """The newest first. Only the findings that are given are read."""
        order = f"{'severity DESC, ' * severest_first}start_time DESC, id DESC"
        return self._in_order(self._ids(search, order, limit, skip))

    def each(self, search: Search) -> Iterator[Incident]:
        """The oldest first, with only a batch in memory at a time."""
        ids = self._ids(search, "start_time, id", LARGEST_ID, 0)
        for first in range(0, len(ids), BATCH_ROWS):
            yield from self._in_order(ids[first : first + BATCH_ROWS])

    def _ids(self, search: Search, order: str, limit: int, skip: int) -> list[int]:
        condition, values = as_condition(search)
        sql = f"SELECT id FROM incidents WHERE {condition} ORDER BY {order} LIMIT ? OFFSET ?"
        return [number for (number,) in self._database.query(sql, (*values, limit, skip))]

    def _in_order(self, ids: Sequence[int]) -> list[Incident]:
        found = {incident.id: incident for incident in self.with_ids(ids)}
        return [found[number] for number in ids]

    def count(self, search: Search) -> int:
        condition, values = as_condition(search)
        return int(self._database.query(f"SELECT count(*) FROM incidents WHERE {condition}", values)[0][0])

    def vectors(self) -> list[str]:
        """Every vector that has been seen."""
        rows = self._database.query("SELECT DISTINCT vectors FROM incidents")
        return sorted({vector for (names,) in rows for vector in names.split()})

    def inbound_attacks(self, start: float, end: float, service: str) -> list[tuple[Ruling | None, float]]:
        """The ruling and the start of each that overlaps the range. A year's findings would take long to read."""
        condition, values = as_condition(Search(start, end, service))
        standing = "is_inbound_attack = 1 AND explained_by + 0 IS NULL"
        return self._database.query(
            f"SELECT ruling, start_time FROM incidents WHERE {condition} AND {standing}", values
        )

    def linked(self, incident: Incident) -> list[Incident]:
        """Incidents of another kind on the same service at the same time."""
        finding = incident.finding
        near = self.between(finding.start - PUBLIC_LAG, finding.end + PUBLIC_LAG, finding.service, limit=200)
        return [other for other in near if other.finding.kind != finding.kind and other.merged_into is None]

    def unjoined(self, start: float, end: float) -> list[Incident]:
        """What fusion weighs new findings against: those that others explain too, since that can change."""
        return self._select(
            "(end_time >= ? OR is_open = 1) AND start_time <= ? AND joined_to IS NULL ORDER BY id", start, end
        )

    def with_ids(self, ids: Iterable[int]) -> list[Incident]:
        return self._select_among("id", sorted(ids))

    def open_parts(self, ids: Iterable[int]) -> list[Incident]:
        return self._select_among("explained_by", sorted(ids), "is_open + 0 = 1 AND joined_to IS NULL")

    def on_targets(self, findings: Iterable[Finding], span: Span) -> list[Incident]:
        """Of the `unjoined`, those on these targets, and perhaps a few more."""
        return self._select_among("first_key", sorted({Filing.of(one).first_key for one in findings}), _NEAR, *span)

    def open_targets(self, findings: Iterable[Finding]) -> set[str]:
        """Which of these targets have an open incident. It reads no finding."""
        targets = {Filing.of(one).first_key: one.target for one in findings}
        return {
            targets[key]
            for marks, some in in_batches(list(targets))
            for (key,) in self._database.query(
                f"SELECT first_key FROM incidents WHERE first_key IN ({marks}) AND counts_until = ?",
                (*some, STILL_OPEN),
            )
        }

    def inside(self, prefix: Finding, span: Span) -> list[Incident]:
        """Of the `unjoined`, those on a part of its target, and perhaps a few more."""
        return self._select(f"first_key >= ? AND first_key <= ? AND {_NEAR}", *Filing.of(prefix)[1:3], *span)

    def prefixes_over(self, attacks: Iterable[Finding], span: Span) -> list[Incident]:
        """Of the `unjoined`, the attacks on prefixes that hold these targets, and perhaps a few more."""
        networks = (ip_network(attack.target, strict=False) for attack in attacks)
        starts = {
            (network.version, int(network.network_address) >> bits << bits)
            for network in networks
            for bits in range(network.max_prefixlen + 1)
        }
        return self._select_among(
            "first_key", sorted(starmap(address_key, starts)), f"first_key < last_key AND {_NEAR}", *span
        )

    def overloads_of(self, hosts: Collection[str], span: Span) -> list[Incident]:
        """Of the `unjoined`, these hosts' overloads, and perhaps a few more. One with no target may be any host's."""
        return self._select_among("first_key", ["", *hosts], _NEAR, *span) if hosts else []

    def attacks_hurting(self, hosts: Iterable[str], span: Span) -> list[Incident]:
        """Those in that time that show any of these hosts in trouble, and have not been joined to another."""
        sql = "SELECT incident FROM attacked_hosts WHERE host IN ({}) AND end_time >= ?"
        batches = in_batches(list(hosts))
        ids = {row[0] for marks, some in batches for row in self._database.query(sql.format(marks), (*some, span[0]))}
        return self._select_among("id", sorted(ids), "start_time <= ? AND joined_to IS NULL", span[1])

    def of_family(self, family: Family, span: Span, service: str) -> list[Incident]:
        """Of the `unjoined`."""
        return self._select(f"family = ? AND service = ? AND {_NEAR}", family, service, *span)

    def open_and_quiet(self, since: float) -> dict[int, str]:
        """The id and the service of each open one that has had no evidence since then."""
        sql = "SELECT id, service FROM incidents WHERE is_open = 1 AND end_time < ? ORDER BY end_time"
        return dict(self._database.query(sql, (since,)))

    def revision(self) -> int:
        return self._database.query("SELECT max(revision) FROM incidents")[0][0] or 0

    def changed(self, since: int, *, in_crowd: bool, after_id: int = 0, limit: int = LARGEST_ID) -> list[Incident]:
        """Those that changed after a revision, by id."""
        ids = "SELECT id FROM incidents WHERE in_crowd = ? AND revision > ? AND id + 0 > ? ORDER BY id + 0 LIMIT ?"
        return self._select(f"id IN ({ids}) ORDER BY id", in_crowd, since, after_id, limit)

    def open_in_crowd(self) -> set[int]:
        return {row[0] for row in self._database.query("SELECT id FROM incidents WHERE is_open = 1 AND in_crowd = 1")}

    def add(self, finding: Finding, is_open: bool, *, in_crowd: bool = False) -> int:
        is_inbound_attack = finding.kind == "attack" and not finding.outbound
        row = {
            **_columns_of(finding),
            "is_open": is_open,
            "counts_until": STILL_OPEN if is_open else finding.end,
            "is_inbound_attack": is_inbound_attack,
            "in_crowd": in_crowd,
        }
        sql = f"INSERT INTO incidents ({', '.join(row)}, revision) VALUES ({'?, ' * len(row)}{_NEXT_REVISION})"
        with self._database.transaction(lock=LOCK):
            self.file_hosts(incident_id := self._database.insert(sql, [*row.values()]), finding)
        return incident_id

    def file_hosts(self, incident_id: int, finding: Finding) -> None:
        if finding.kind == "attack" and (hosts := finding.suffering):
            self._database.execute_many(
                "INSERT INTO attacked_hosts (incident, host, end_time) VALUES (?, ?, ?)"
                " ON CONFLICT (incident, host) DO UPDATE SET end_time = excluded.end_time",
                [(incident_id, host, finding.end) for host in hosts],
            )

    def revise(self, incident: Incident, *, in_crowd: bool = False) -> None:
        """Call it in a transaction."""
        self._set(
            incident.id,
            **_columns_of(incident.finding),
            in_crowd=in_crowd,
            counts_until=STILL_OPEN if incident.is_open else incident.finding.end,
            is_open=incident.is_open,
            acknowledged=incident.acknowledged,
            ruling=incident.ruling,
            ruled_severity=incident.ruled_severity,
            ruled_packets_per_second=incident.ruled_packets_per_second,
            ruled_bits_per_second=incident.ruled_bits_per_second,
            mitigated_until=incident.mitigated_until,
        )
        self.file_hosts(incident.id, incident.finding)

    def join(self, incident_id: int, survivor: int) -> None:
        self._set(incident_id, joined_to=survivor, is_open=False, counts_until=None)
        for table in ("notes", "actions"):
            self._database.execute(f"UPDATE {table} SET incident = ? WHERE incident = ?", (survivor, incident_id))

    def set_explained_by(self, incident_id: int, cause: int | None) -> None:
        self._set(incident_id, explained_by=cause)

    def keep_listed(self, incident_id: int) -> None:
        self._set(incident_id, was_listed=True)

    def reopen(self, incident_id: int) -> None:
        self._set(incident_id, is_open=True, counts_until=STILL_OPEN)

    def close(self, incident_id: int) -> None:
        self._set(incident_id, "counts_until = end_time, ", is_open=False)
        self._parsed.pop(incident_id, None)

    def acknowledge(self, incident_id: int, now: float | None) -> None:
        self._set(incident_id, acknowledged=now)

    def set_ruling(self, incident_id: int, ruling: Ruling | None) -> None:
        if incident := self.get(incident_id):
            traffic = incident.finding.traffic
            self._set(
                incident_id,
                ruling=ruling,
                ruled_severity=incident.finding.severity,
                ruled_packets_per_second=traffic.packets_per_second if traffic else None,
                ruled_bits_per_second=traffic.bits_per_second if traffic else None,
            )

    def set_mitigated(self, incident_id: int, until: float | None) -> None:
        self._set(incident_id, mitigated_until=until)

    def _set(self, incident_id: int, in_sql: str = "", /, **columns: object) -> None:
        assignments = in_sql + "".join(f"{column} = ?, " for column in columns) + f"revision = {_NEXT_REVISION}"
        with self._database.transaction(lock=LOCK):
            self._database.execute(f"UPDATE incidents SET {assignments} WHERE id = ?", (*columns.values(), incident_id))

    def _select_among(
        self, column: str, keys: Sequence[object], condition: str = "1 = 1", *values: object
    ) -> list[Incident]:
        return [
            incident
            for marks, some in in_batches(keys)
            for incident in self._select(f"{column} IN ({marks}) AND {condition}", *some, *values)
        ]

    def _select(self, condition: str, *values: object) -> list[Incident]:
        rows = self._database.query(f"SELECT {_COLUMNS} FROM incidents WHERE {condition}", values)
        return [Incident(row[0], self._finding(*row[:3]), bool(row[2]), *row[3:]) for row in rows]

    def _finding(self, incident_id: int, text: str, is_open: bool) -> Finding:
        known = self._parsed.pop(incident_id, None)
        finding = known[1] if known and known[0] == text else Finding.model_validate_json(text)
        if len(self._parsed) >= _MOST_PARSED:
            self._parsed.clear()
        if is_open:
            self._parsed[incident_id] = text, finding
        return finding
