"""A database that the first release wrote opens whole."""

import pickle
import struct
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from floodline_collector.store import TABLES, connect, open_store
from floodline_common.pcap import RAW_IP, pcap_header
from support.evidence import T0
from support.released import python

SCRIPTS = Path(__file__).with_name("scripts")
# These are worked out from the figures each time that they are shown.
WORDING = {"headline", "filters"}
# A migration may encode these anew. What they say is compared as reports, and as the commands show it.
ENCODED = {"incidents": {"finding"}, "notable_reports": {"body"}, "quiet_reports": {"body"}}
# Version 1 wrote this, and nothing read or showed it.
DROPPED = {"incidents": {"changed"}}
# Its rows are compared as exceptions.
REPLACED = "exemptions"


def cut_to(today, then):
    """Today's JSON without the fields that it has gained, and with the wording that it had."""
    if isinstance(today, dict) and isinstance(then, dict):
        return {key: then[key] if key in WORDING else cut_to(today[key], then[key]) for key in then if key in today}
    if isinstance(today, list) and isinstance(then, list) and len(today) == len(then):
        return list(map(cut_to, today, then))
    return today


def values(rows, columns):
    return Counter(tuple(row[column] for column in columns) for row in rows)


def test_every_row_is_kept_and_the_commands_show_the_same(released, store_location):
    now = int(time.time())
    with released.installed():
        python(SCRIPTS / "released_fill_store.py", store_location, now)
        then = pickle.loads(python(SCRIPTS / "read_store.py", store_location, now))
    today = pickle.loads(python(SCRIPTS / "read_store.py", store_location, now))

    assert len(then["commands"]["incidents list"]["incidents"]) == 6
    assert all(any(row[link] for row in then["tables"]["incidents"]) for link in ("joined_to", "explained_by"))
    for command, shown in then["commands"].items():
        assert cut_to(today["commands"][command], shown) == shown, command
    exemptions = then["tables"].pop(REPLACED)
    for table, rows in then["tables"].items():
        columns = sorted(set(rows[0]) - ENCODED.get(table, set()) - DROPPED.get(table, set()))
        assert values(today["tables"][table], columns) == values(rows, columns), table
    assert today["reports"] == then["reports"]
    assert then["last ids"].items() <= today["last ids"].items()

    for incident in (shown for command, shown in today["commands"].items() if command.startswith("incidents show")):
        if traffic := incident["traffic"]:
            assert traffic["total_packets_per_second"] == traffic["packets_per_second"] > 0
            assert traffic["total_bits_per_second"] == traffic["bits_per_second"] > 0
    with closing(open_store(store_location)) as store:
        incidents = store.incidents.between(0, now)
        [exception] = store.exceptions.active(now)
    assert {incident.finding.heard for incident in incidents} == {("packets", "logs", "posts"), ("packets",), ("logs",)}
    [mistaken] = [incident for incident in incidents if incident.ruling == "false alarm"]
    assert (exception.incident, exception.max_packets_per_second) == (mistaken.id, 450)
    assert (mistaken.ruled_packets_per_second, mistaken.ruled_bits_per_second) == (300, 300 * 480)
    # The other was made for an incident that has since been marked as real.
    assert [row["target"] for row in exemptions if not row.items() <= exception._asdict().items()] == ["2001:db8::7"]
    assert len(exemptions) == 2


HIDDEN_FLOOD = """
import sys
from floodline_collector.store import open_store
from support.evidence import T0, Feeder, flood

[carpet] = Feeder(open_store(sys.argv[1])).feed(flood(T0, vector="udp-flood"), flood(T0 + 60, "192.0.2.0/24"))
"""


def test_an_attack_that_was_hidden_under_a_later_carpet_is_listed_again(released, store_location):
    with released.installed():
        python("-c", HIDDEN_FLOOD, store_location)
    with closing(open_store(store_location)) as store:
        listed = [(one.finding.vectors, one.merged_into) for one in store.incidents.between(0, 2 * T0)]
    assert listed == [(("udp-flood",), None), (("syn-flood",), None)]


@pytest.mark.parametrize("body", [b"\xff" * 4, b"\x00"], ids=["garbled", "cut short"])
def test_a_damaged_report_stops_no_upgrade_and_is_told_of(released, store_location, caplog, body):
    with released.installed():
        python("-c", HIDDEN_FLOOD, store_location)
    with closing(connect(store_location, TABLES, create=False)) as database:
        database.execute("UPDATE notable_reports SET body = ? WHERE raw_end < ?", (body, T0 + 30))
    with closing(open_store(store_location)) as store:
        [(_, _, report)] = store.reports.notable(0, 2 * T0)
    assert report.packets[0].targets[0].target == "192.0.2.0/24"
    assert "which is damaged" in caplog.text


WITH_PAYLOAD = """
import sys
from floodline_collector.store import open_store
from support.evidence import T0, Feeder, flood

[attack] = Feeder(open_store(sys.argv[1])).feed(flood(T0, capture=bytes.fromhex(sys.argv[2])))
assert b"swordfish" in attack.finding.capture
"""


def test_a_stored_capture_keeps_its_headers_and_loses_its_payload(released, store_location):
    headers = bytes.fromhex("450000250000000039110000c6120001c0000207fffefffe00110000")
    start = pcap_header(128, RAW_IP) + struct.pack("<4I", T0, 0, 37, 37) + headers
    with released.installed():
        python("-c", WITH_PAYLOAD, store_location, (start + b"swordfish").hex())
    with closing(open_store(store_location)) as store:
        assert store.incidents.get(1).finding.capture.endswith(headers + bytes(9))
