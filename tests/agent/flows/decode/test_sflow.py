import struct

import pytest
from scapy.layers.inet import IP, TCP

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.records import RECORD
from floodline_agent.flows.settings import FlowSettings
from support.flows import FRAME, TARGET, decode, raw_header, sflow, summary, tagged

SAMPLE = raw_header(FRAME, 1418)


def sample_of(*records):
    return tagged(1, struct.pack(">8xI16xI", 512, len(records)) + b"".join(records))


def datagram_of(*samples):
    """From an agent with an IPv6 address."""
    return struct.pack(">II28xI", 5, 2, len(samples)) + b"".join(samples)


@pytest.mark.parametrize("expanded", [False, True])
def test_samples_are_weighted_packets(expanded):
    records = SAMPLE, raw_header(FRAME[14:], 1400, 11), raw_header(b"\xff\x03\0\x21" + FRAME[14:], 1404, 7)
    export = decode(sflow(*records, raw_header(FRAME, 99, protocol=2), expanded=expanded))
    samples = export.samples
    assert (export.counts.records, export.counts.skipped.total(), samples.from_flows) == (4, 1, False)
    rows = zip(samples.weight, samples.length, samples.dst_port, samples.tcp_flags, strict=True)
    assert list(rows) == [(512, 1400, 443, 2)] * 3


@pytest.mark.parametrize(("length", "packets"), [(1501, 1), (9000, 1), (9216, 1), (40 + 20 * 1460, 20)])
def test_a_jumbo_frame_is_one_packet_and_only_a_longer_one_was_merged(length, packets):
    header = bytes(IP(src="198.18.0.1", dst=TARGET, len=length) / TCP(flags="A"))
    samples = decode(sflow(raw_header(header, length, 11))).samples
    assert (samples.weight.tolist(), samples.length.tolist()) == ([512 * packets], [length if packets == 1 else 1500])


def test_a_summary_is_a_flow_of_one_packet():
    records = summary("198.18.0.1", TARGET, 60, 6, 1, 443, 2), summary("2001:2::1", "2001:db8::9", 500, 17, 53, 999, 0)
    export = decode(sflow(*records))
    rows = export.flows[["packets", "sampling", "length", "payload", "src_port", "tcp_flags"]].tolist()
    assert rows == [(1, 512, 60, 0, 1, 2), (1, 512, 500, 452, 53, 0)]
    assert (export.counts.records, export.counts.packets, export.counts.octets) == (2, 2, 560)


def test_a_raw_header_wins_over_the_other_records_of_its_sample():
    others = tagged(1001, bytes(16)), summary("198.18.0.1", TARGET, 60, 6, 1, 80, 2), tagged(4413 << 12 | 1, bytes(4))
    export = decode(datagram_of(sample_of(*others, SAMPLE), sample_of(SAMPLE, *others)))
    assert (export.samples.dst_port.tolist(), len(export.flows)) == ([443, 443], 0)


def test_counters_drop_notices_and_makers_own_samples_are_no_records():
    others = tagged(2, bytes(12)), tagged(4, bytes(16)), tagged(5, bytes(32) + SAMPLE), tagged(4300 << 12 | 1, bytes(8))
    export = decode(datagram_of(*others, sample_of(SAMPLE)))
    assert (export.counts.records, export.counts.skipped, export.sampling) == (1, {}, {(512, RECORD): 1})


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (tagged(1, bytes(8)), "sample shorter than its header"),
        (sample_of(SAMPLE)[:-4], "sample longer than its datagram"),
        (sample_of(SAMPLE[:-4]), "record longer than its sample"),
        (sample_of(tagged(1, SAMPLE[8:-8])), "record too short for its content"),
        (sample_of(tagged(4, bytes(32))), "record too short for its content"),
    ],
)
def test_a_malformed_datagram_costs_only_itself(sample, cause):
    export = decode(sflow(SAMPLE), datagram_of(sample_of(SAMPLE), sample), sflow(SAMPLE, sequence=1))
    assert (export.counts.datagrams, export.counts.records, len(export.samples)) == (2, 2, 2)
    assert export.counts.skipped == {f"malformed datagram: {cause}": 1}


@pytest.mark.parametrize("expanded", [False, True])
def test_only_new_drops_are_counted(expanded):
    decoder = FlowDecoder(FlowSettings())
    batches = [[sflow(SAMPLE, drops=drops, expanded=expanded) for drops in each] for each in ([70, 75], [90], [0], [4])]
    assert [decode(*batch, decoder=decoder).counts.unsent for batch in batches] == [5, 15, 0, 4]
