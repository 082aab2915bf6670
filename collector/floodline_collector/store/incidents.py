"""Incidents, and what admins said of them. They outlive their evidence."""

from floodline_collector.model.finding import Finding
from floodline_collector.model.incident import Incident, Note, Ruling
from floodline_collector.model.signal import PUBLIC_LAG
from floodline_collector.store.backends.database import Area, Database, Table

TABLES = (
    Table(
        "incidents",
        {
            "id": int,
            "service": str,
            "start_time": float,
            "end_time": float,
            "is_open": int,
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
            "finding": str,
        },
        key=("id",),
        indexes=(("end_time",), ("is_open",), ("explained_by",)),
        serial=True,
    ),
    Table("notes", {"id": int, "incident": int, "written": float, "body": str}, ("id",), (("incident",),), serial=True),
)

_COLUMNS = (
    "id, finding, is_open, coalesce(joined_to, explained_by), acknowledged, ruling, mitigated_until, ruled_severity,"
    " ruled_packets_per_second, ruled_bits_per_second, CASE WHEN joined_to IS NULL THEN explained_by END"
)
_STANDING = "joined_to IS NULL AND explained_by IS NULL"
_LISTED = "joined_to IS NULL AND (explained_by IS NULL OR was_listed = 1)"
_LARGEST_ID = 2**63 - 1
LOCK = "incidents"
"""Fusion rewrites what it has just read, so every change to an incident takes its turn."""
_MOST_PARSED = 20_000


class Incidents(Area):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # Fusion reads the same open incidents many times a second: the text of each one's latest finding, and that.
        self._parsed: dict[int, tuple[str, Finding]] = {}

    def get(self, incident_id: int) -> Incident | None:
        return next(iter(self._select("id = ?", incident_id)), None) if 0 < incident_id <= _LARGEST_ID else None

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
        newest_first = self._select(
            f"(end_time >= ? OR is_open = 1) AND start_time <= ? AND service = coalesce(?, service) AND {_LISTED}"
            " ORDER BY start_time DESC, id DESC LIMIT ?",
            *(start, end, service, limit),
        )
        return newest_first[::-1]

    def inbound_attacks(self, start: float, end: float, service: str) -> list[tuple[Ruling | None, float]]:
        """The ruling and the start of each that overlaps the range. A year's findings would take long to read."""
        return self._database.query(
            "SELECT ruling, start_time FROM incidents WHERE (end_time >= ? OR is_open = 1) AND start_time <= ?"
            f" AND service = ? AND is_inbound_attack = 1 AND {_STANDING}",
            (start, end, service),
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

    def add(self, finding: Finding, is_open: bool) -> int:
        is_inbound_attack = finding.kind == "attack" and not finding.outbound
        return self._database.insert(
            "INSERT INTO incidents (service, start_time, end_time, is_open, is_inbound_attack, finding)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (finding.service, finding.start, finding.end, is_open, is_inbound_attack, finding.model_dump_json()),
        )

    def revise(self, incident: Incident) -> None:
        finding = incident.finding
        self._set(
            incident.id,
            service=finding.service,
            start_time=finding.start,
            end_time=finding.end,
            finding=finding.model_dump_json(),
            is_open=incident.is_open,
            acknowledged=incident.acknowledged,
            ruling=incident.ruling,
            ruled_severity=incident.ruled_severity,
            ruled_packets_per_second=incident.ruled_packets_per_second,
            ruled_bits_per_second=incident.ruled_bits_per_second,
            mitigated_until=incident.mitigated_until,
        )

    def join(self, incident_id: int, survivor: int) -> None:
        self._set(incident_id, joined_to=survivor, is_open=False)
        self._database.execute("UPDATE notes SET incident = ? WHERE incident = ?", (survivor, incident_id))

    def set_explained_by(self, incident_id: int, cause: int | None) -> None:
        self._set(incident_id, explained_by=cause)

    def keep_listed(self, incident_id: int) -> None:
        self._set(incident_id, was_listed=True)

    def close(self, incident_id: int) -> None:
        self._set(incident_id, is_open=False)
        self._parsed.pop(incident_id, None)

    def acknowledge(self, incident_id: int, now: float) -> None:
        self._set(incident_id, acknowledged=now)

    def set_ruling(self, incident_id: int, ruling: Ruling) -> None:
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

    def add_note(self, incident_id: int, note: Note) -> None:
        self._insert("notes", incident=incident_id, written=note.time, body=note.text)

    def notes(self, incident_id: int) -> list[Note]:
        """Its own, and those on the incidents that it explains."""
        rows = self._database.query(
            "SELECT written, body FROM notes"
            " WHERE incident = ? OR incident IN (SELECT id FROM incidents WHERE explained_by = ?) ORDER BY written, id",
            (incident_id, incident_id),
        )
        return [Note(*row) for row in rows]

    def _set(self, incident_id: int, **columns: object) -> None:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        with self._database.transaction(lock=LOCK):
            self._database.execute(f"UPDATE incidents SET {assignments} WHERE id = ?", (*columns.values(), incident_id))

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
