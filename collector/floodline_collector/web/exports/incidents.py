"""Incidents as files."""

import json
from collections.abc import Iterable
from itertools import chain

from floodline_collector.incidents.describe import incident_summary
from floodline_collector.incidents.detail import gather
from floodline_collector.model.incident import Incident
from floodline_collector.store import Store
from floodline_common.errors import FloodlineError
from floodline_common.tables import csv_text

MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv",
    "html": "text/html",
    "pcap": "application/vnd.tcpdump.pcap",
}
_CSV_COLUMNS = (
    *("id", "service", "kind", "severity", "level", "start", "detected", "end", "targets", "vectors", "witnesses"),
    *("direction", "state", "harm", "packets_per_second", "bits_per_second", "ruling", "headline"),
    *("total_packets_per_second", "total_bits_per_second", "part_of"),
)


def export_incident(store: Store, incident: Incident, form: str, now: float, *, internal: bool = False) -> bytes:
    if form == "pcap":
        if not incident.finding.capture:
            raise FloodlineError(f"incident {incident.id} has no evidence capture")
        return incident.finding.capture
    if form == "csv":
        return as_csv_text([incident], now).encode()
    if form == "html":
        # Jinja and Starlette would slow every `floodline incidents` command.
        from floodline_collector.web.exports.incident_page import standalone_html

        return standalone_html(store, gather(store, incident), now, internal=internal).encode()
    return json.dumps(gather(store, incident).document(now), indent=2).encode() + b"\n"


def as_csv_text(incidents: Iterable[Incident], now: float) -> str:
    def row(incident: Incident) -> list[object]:
        summary, symptoms = incident_summary(incident, now), incident.finding.symptoms
        return [*(summary[column] for column in _CSV_COLUMNS), symptoms[0].example if symptoms else ""]

    return csv_text(chain([[*_CSV_COLUMNS, "log_line"]], map(row, incidents)))
