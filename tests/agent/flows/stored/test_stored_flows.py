"""Tables of flows, as their makers write them and as spreadsheets save them."""

import gzip
import re
from datetime import UTC
from ipaddress import ip_address
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.detect.measure.traffic_class import TrafficClass, classes_of
from floodline_agent.flows.stored.conversion import Reading
from floodline_agent.flows.stored.reader import read_stored
from floodline_agent.packets.columns import concatenate
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.protocols import ACK, FIN, PSH, SYN, TCP, UDP
from support.flows import NOW, TARGET
from support.frames import rows_of
from support.stored_flows import SPELLINGS, WRITERS, Talk, nfdump_csv, nfdump_flagless_csv, suricata, table, vpc, zeek

WHOLE = SYN | ACK | PSH | FIN
DOWNLOAD = Talk(seconds=10, flags=WHOLE, packets=2000, size=53, flags_back=WHOLE, packets_back=4000, size_back=1500)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")

    def read(*contents, zone=UTC, **reading):
        tallies = [InputTally(folder / f"flows{number}", "flows") for number in range(len(contents))]
        for tally, content in zip(tallies, contents, strict=True):
            tally.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        read.tally = tallies[-1]
        return concatenate(list(read_stored(tallies, Reading(zone, **reading))))

    return read


def totals(rows):
    found = {}
    for row in rows_of(rows):
        key = row.src, row.src_port, row.dst, row.dst_port, row.protocol, row.length
        found[key] = found.get(key, 0) + row.weight
    return {key: round(packets) for key, packets in found.items()}


@st.composite
def talks(draw):
    family, protocol = draw(st.sampled_from([4, 6])), draw(st.sampled_from([TCP, UDP]))
    first = int(ip_address("198.18.0.0" if family == 4 else "2001:db8::"))
    src, dst = (str(ip_address(first + draw(st.integers(low, low + 999)))) for low in (1, 2000))
    ports, sizes, counts = st.integers(1, 65535), st.integers(60, 1500), st.integers(1, 50)
    times = NOW + draw(st.integers(0, 600_000)) / 1000, draw(st.integers(0, 20))
    back = WHOLE, draw(st.just(0) | counts), draw(sizes)
    return Talk(*times, src, draw(ports), dst, draw(ports), protocol, WHOLE, draw(counts), draw(sizes), *back)


@pytest.mark.parametrize("maker", WRITERS | SPELLINGS)
@settings(max_examples=6)
@given(st.lists(talks(), min_size=1, max_size=6, unique_by=lambda talk: talk.src))
def test_every_packet_comes_out_once_and_in_order(read, maker, some):
    rows = read((WRITERS | SPELLINGS)[maker](some))
    wanted = {(t.src, t.src_port, t.dst, t.dst_port, t.protocol, t.size): t.packets for t in some}
    wanted |= {(t.dst, t.dst_port, t.src, t.src_port, t.protocol, t.size_back): t.packets_back for t in some}
    assert totals(rows) == {key: packets for key, packets in wanted.items() if packets}
    assert (np.diff(rows.time) >= 0).all()
    assert min(t.start for t in some) - 1.1 <= rows.time[0] <= rows.time[-1] <= max(t.end for t in some) + 1.1
    assert not +read.tally.skipped


@pytest.mark.parametrize("maker", WRITERS)
def test_a_download_is_no_syn_flood_and_an_unanswered_syn_is_one_with_or_without_flags(read, maker):
    rows = read(WRITERS[maker]([DOWNLOAD, Talk(src="198.18.0.2", packets=3, seconds=3)]))
    kinds = {(row.src, kind) for row, kind in zip(rows_of(rows), classes_of(rows) == TrafficClass.SYN, strict=True)}
    assert kinds == {("198.18.0.1", False), (TARGET, False), ("198.18.0.2", True)}


def test_short_conversations_without_flags_are_no_syns(read):
    echo = nfdump_flagless_csv([Talk(packets=5, size=54, packets_back=4, size_back=55)])
    assert not (read(echo).tcp_flags & SYN).any()


SAVED = {
    "semicolons and decimal commas": lambda text: re.sub(r";(\d+)\.(\d{3});", r";\1,\2;", text.replace(",", ";")),
    "a title, empty rows and CRLF": lambda text: ("Flows of the night\n\n" + text + ",,,\n").replace("\n", "\r\n"),
    "quoted, in capitals": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text.upper()),
    "UTF-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "American dates": lambda text: text.replace("2027-01-15 08:", "1/15/2027 8:"),
    "German dates": lambda text: text.replace("2027-01-15", "15.01.2027"),
    "named months": lambda text: text.replace("2027-01-15", "15 Jan 2027").rstrip(),
    "grouped digits": lambda text: text.replace(",6000000,", ',"6,000,000",').replace(",4000,", ",4.000,"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it(read, way):
    clean = read(text := nfdump_csv([DOWNLOAD]))
    assert rows_of(read(SAVED[way](text))) == rows_of(clean)
    assert (read.tally.records, +read.tally.skipped) == (2, {})


@pytest.mark.parametrize(
    ("stamp", "cause"),
    [("1/2/2027 8:00:00", "--day-first"), ("2027-01-15 08:00", "lost its seconds"), ("1.8E+09", "rounded")],
)
def test_times_that_a_spreadsheet_has_spoilt_are_refused(read, stamp, cause):
    with pytest.raises(FloodlineError, match=f"flows0: .*{cause}"):
        read(nfdump_csv([Talk()]).replace("2027-01-15 08:00:00", stamp))


@pytest.mark.parametrize("maker", ["nfdump json", "suricata"])
def test_json_under_a_comment(read, maker):
    assert rows_of(read("// last night\n" + (text := WRITERS[maker]([DOWNLOAD])).rstrip())) == rows_of(read(text))


def test_local_times_are_in_the_given_zone_and_otherwise_said_to_be_the_machines(read):
    oslo = ZoneInfo("Europe/Oslo")
    assert int(read(nfdump_csv([Talk()], oslo), zone=oslo).time[0]) == NOW
    assert read.tally.notes == []
    read(nfdump_csv([Talk()]), zone=None)
    assert "--timezone" in read.tally.notes[0]


def test_counts_that_are_scaled_already_are_not_scaled_again(read):
    sampled = [Talk(NOW + n, src_port=2000 + n, packets=1000) for n in range(30)]
    assert read(nfdump_csv(sampled), sampling_rate=1000).weight.sum() == 30_000
    assert "not applied" in read.tally.notes[0]
    assert read(nfdump_csv([talk._replace(packets=1) for talk in sampled]), sampling_rate=1000).weight.sum() == 30_000


def test_a_last_chunk_of_a_few_flows_is_known_to_be_scaled_as_the_others_were(read, monkeypatch):
    text = nfdump_csv([Talk(NOW + n, src_port=2000 + n, packets=1000) for n in range(30)])
    monkeypatch.setattr("floodline_agent.flows.stored.tables.CHUNK", len(text) * 3 // 4)
    assert read(text, sampling_rate=1000).weight.sum() == 30_000


def test_a_clouds_minute_is_a_steady_rate(read):
    rows = read(vpc([Talk(NOW, 60, src_port=2000 + n, packets=1 + n % 2) for n in range(4000)]))
    assert np.bincount((rows.time - NOW).astype(int), rows.weight) == pytest.approx([100] * 60, rel=0.1)


def test_what_two_interfaces_logged_or_a_router_exported_twice_counts_once(read):
    assert read(vpc([DOWNLOAD], "eni-a"), vpc([DOWNLOAD], "eni-b")).weight.sum() == pytest.approx(6000)
    both = [(NOW, NOW + 9, "198.18.0.1", TARGET, 17, 90, 9000, 1, 2, way) for way in "IE"]
    assert read(table("ts te sa da pr ipkt ibyt in out dir", both)).weight.sum() == pytest.approx(90)


def test_icmp_has_its_type_and_code_in_each_spelling(read):
    rows = read(
        table("ts sa da pr sp dp ipkt ibyt", [(NOW, "198.18.0.1", TARGET, "ICMP", 0, dp, 1, 56) for dp in (3.13, 781)])
    )
    assert [(row.src_port, row.dst_port) for row in rows_of(rows)] == [(3, 13)] * 2


def test_zeeks_pings_are_requests_though_no_row_has_a_history(read):
    ping = NOW, "198.18.0.1", 8, TARGET, 0, "icmp", "-", 1, 84
    rows = read(table("ts id.orig_h id.orig_p id.resp_h id.resp_p proto history orig_pkts orig_ip_bytes", [ping], "\t"))
    assert [(row.src_port, row.dst_port) for row in rows_of(rows)] == [(8, 0)]


def test_a_reassembled_datagram_counts_as_its_fragments_but_a_clouds_jumbo_frame_as_one(read):
    long = [Talk(seconds=10, protocol=UDP, packets=100, size=4200)]
    rows = read(zeek(long))
    assert (rows.weight.sum(), set(rows.length)) == (pytest.approx(300), {1400})
    assert read(vpc(long)).weight.sum() == pytest.approx(100)


def test_a_connection_whose_packets_zeek_did_not_count_had_one(read):
    assert read(zeek([Talk(packets=0)]).replace("\tS\t", "\tC\t")).tcp_flags.tolist() == [SYN]


def test_suricatas_events_without_flows_are_no_all_clear(read):
    assert not len(read(suricata([Talk()]).splitlines()[0]))
    assert "no flows" in read.tally.doubts[0]


@pytest.mark.parametrize("maker", ["nfdump csv", "nfdump json", "suricata"])
def test_records_that_lie_across_chunks_are_whole(read, maker, monkeypatch):
    monkeypatch.setattr("floodline_agent.flows.stored.tables.CHUNK", 2048)
    rows = read(WRITERS[maker]([Talk(NOW - n * 7 % 30, src_port=2000 + n) for n in range(30)]))
    assert (sorted(rows.src_port), +read.tally.skipped) == (list(range(2000, 2030)), {})
    assert (np.diff(rows.time) >= 0).all()


@pytest.mark.parametrize("maker", ["nfdump csv", "nfdump ndjson", "vpc", "zeek", "suricata"])
@settings(max_examples=12)
@given(st.data())
def test_a_damaged_row_costs_only_itself(read, maker, data):
    lines = WRITERS[maker]([Talk(NOW + n, src_port=2000 + n) for n in range(5)]).split("\n")
    place = max(number for number, line in enumerate(lines) if "2002" in line)
    cut = data.draw(st.integers(0, len(lines[place])))
    damage = data.draw(st.text('",\t -.:{}[e09\0é', max_size=5) | st.sampled_from(["9" * 30, "inf", "nan"]))
    lines[place] = lines[place][:cut] + damage + lines[place][cut + data.draw(st.sampled_from([0, 3, 999])) :]
    assert {2000, 2001, 2003, 2004} <= set(read("\n".join(lines)).src_port)
