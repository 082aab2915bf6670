"""Takes the contents of a store from version 1 to version 2."""

import json
import struct
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from floodline_collector.model.finding import Finding
from floodline_collector.store import reports
from floodline_collector.store.backends.database import Database, Row, Table, batches_in_key_order, insert_statement
from floodline_collector.store.incidents.index import Filing
from floodline_collector.store.incidents.table import STILL_OPEN, Incidents
from floodline_collector.store.migrations.exception_caps import cap_exceptions
from floodline_collector.store.response import silences
from floodline_common.evidence import without_payloads
from floodline_common.systemd import notify

_WITNESS_EVIDENCE = {"packets": "traffic", "logs": "symptoms", "posts": "public"}


def to_version_2(database: Database) -> None:
    _complete_findings(database)
    _complete_rulings(database)
    _file_incidents(database)
    # Version 1 hid attacks under a prefix that need not hold their time, vector or peak. A live one is weighed anew.
    database.execute("""UPDATE incidents SET explained_by = NULL WHERE finding LIKE '%"kind":"attack"%'""")
    cap_exceptions(database)
    _number_silences(database)
    for table in reports.TABLES:
        _file_reports_by_true_time(database, table)


def _complete_findings(database: Database) -> None:
    """Version 1 has only the rates of all traffic to a target, and does not say which witnesses had data."""
    for rows in _batches(database, "incidents", ["id"], ["finding"]):
        completed = [(_completed(json.loads(finding)), incident) for incident, finding in rows]
        database.execute_many("UPDATE incidents SET finding = ? WHERE id = ?", completed)


def _completed(finding: dict[str, Any]) -> str:
    if traffic := finding["traffic"]:
        traffic["total_packets_per_second"] = traffic["packets_per_second"]
        traffic["total_bits_per_second"] = traffic["bits_per_second"]
    finding["heard"] = [witness for witness, evidence in _WITNESS_EVIDENCE.items() if finding[evidence]]
    # Its captures hold payload, which may be strangers' secrets.
    finding["capture"] = urlsafe_b64encode(without_payloads(urlsafe_b64decode(finding["capture"]))).decode()
    return json.dumps(finding, ensure_ascii=False, separators=(",", ":"))


def _file_incidents(database: Database) -> None:
    update = f"UPDATE incidents SET {' = ?, '.join(Filing._fields)} = ?, in_crowd = 0, revision = 0 WHERE id = ?"
    for rows in _batches(database, "incidents", ["id"], ["finding"]):
        findings = {key: Finding.model_validate_json(text) for key, text in rows}
        database.execute_many(update, [(*Filing.of(finding), key) for key, finding in findings.items()])
        for key, finding in findings.items():
            Incidents(database).file_hosts(key, finding)
    database.execute(
        "UPDATE incidents SET counts_until = CASE WHEN is_open = 1 THEN ? ELSE end_time END", (STILL_OPEN,)
    )


def _complete_rulings(database: Database) -> None:
    """Version 1 does not keep the rates that were ruled on. The incident's peaks stand for them."""
    for incident, finding in database.query("SELECT id, finding FROM incidents WHERE ruling IS NOT NULL"):
        if traffic := json.loads(finding)["traffic"]:
            database.execute(
                "UPDATE incidents SET ruled_packets_per_second = ?, ruled_bits_per_second = ? WHERE id = ?",
                (traffic["packets_per_second"], traffic["bits_per_second"], incident),
            )


def _number_silences(database: Database) -> None:
    """Version 1 keeps one silence for each service, which starts when it is made."""
    old = database.set_aside("silences")
    database.create_table(*silences.TABLES)
    database.execute(
        "INSERT INTO silences (start_time, until_time, service, reason, author)"
        f" SELECT 0, until_time, service, '', '' FROM {old}"
    )
    database.execute(f"DROP TABLE {old}")


def _file_reports_by_true_time(database: Database, table: Table) -> None:
    old = database.set_aside(table.name)
    database.create_table(table)
    insert = insert_statement(table)
    for rows in _batches(database, old, reports.Origin._fields, ["clock_offset", "symptoms", "body"]):
        database.execute_many(insert, (_report_row(reports.Origin(*row[:4]), *row[4:]) for row in rows))
    database.execute(f"DROP TABLE {old}")


def _report_row(origin: reports.Origin, clock_offset: float, symptoms: bool, body: bytes) -> Row:
    """Version 1 deflates with a dictionary: the tags of a quiet report, and the times that it spans."""
    times = struct.pack("<cdcdc", b"\t", origin.raw_end - 30, b"\x11", origin.raw_end, b"\x1d")
    inflater = zlib.decompressobj(-zlib.MAX_WBITS, b"\x18\x01%B\x05\r<J\x05\r-(knN2" + times)
    # A damaged body stays as it is, and is told of when it is read.
    with suppress(zlib.error):
        evidence = inflater.decompress(body)
        body = reports.packed(evidence) if inflater.eof else body
    return origin.row(clock_offset, symptoms, body)


def _batches(database: Database, name: str, key: Sequence[str], others: Sequence[str]) -> Iterator[list[Row]]:
    for rows in batches_in_key_order(database, Table(name, {}, tuple(key)), [*key, *others]):
        # A large store takes longer than systemd waits for a service to start, and would be begun again for ever.
        notify("EXTEND_TIMEOUT_USEC=600000000")
        yield rows
