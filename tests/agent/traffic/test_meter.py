from collections import Counter
from ipaddress import ip_address, ip_network

import numpy as np
import pytest

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts, address_text
from floodline_agent.traffic.meter import TrafficMeter
from floodline_collector.traffic.rows import name_of
from floodline_proto.traffic import ADDRESS, BITS, COUNT, IN, LINK, MOST_ADDRESSES, OUT, PACKETS, TOTAL, unpack_part
from support.traffic import HOST, NETWORK, OUTSIDE, START, counts, mixed, stream


def by_name(reports):
    """Keyed by minute and name."""
    return {
        (int(count.start) // 60 * 60, {LINK: "link", TOTAL: "total"}.get(int(row["kind"])) or name_of(row)): row
        for report in reports
        for count in report.traffic
        for row in unpack_part(count.rows, COUNT)
    }


@pytest.mark.parametrize("batch", [37, 5000])
def test_sums_and_peaks_equal_a_count_made_packet_by_packet(batch):
    protect = [ip_network(text) for text in ("203.0.112.0/22", NETWORK, "203.0.113.8/30", "2001:db8::/32")]
    pool = [HOST, "203.0.113.200", "203.0.114.1", "2001:db8::1", "2001:db9::1", OUTSIDE]
    rng, packets = np.random.default_rng(1), Packets.zeros(5000)
    packets.time[:] = START + 20 + np.sort(rng.random(5000)) * 150
    parts = np.array([address_parts(address) for address in pool], np.uint64)
    (packets.src_hi[:], packets.src_lo[:]), (packets.dst_hi[:], packets.dst_lo[:]) = (
        parts[rng.integers(len(pool), size=5000)].T for _ in range(2)
    )
    packets.weight[:], packets.length[:] = rng.choice([1, 64], 5000), rng.integers(40, 1500, 5000)
    packets.protocol[:] = rng.choice([6, 17, 1, 58, 47], 5000)

    sums, by_second = Counter(), Counter()
    for row in range(5000):
        ends = (packets.dst_hi[row], packets.dst_lo[row]), (packets.src_hi[row], packets.src_lo[row])
        second, bits = int(packets.time[row]), 8 * int(packets.length[row]) * int(packets.weight[row])
        on_link = ["link", "total"]
        for direction, address in enumerate(ip_address(address_text(*end)) for end in ends):
            if around := [str(network) for network in protect if address in network]:
                for name in (str(address), *around, *on_link):
                    protocol = {6: 0, 17: 1, 1: 2, 58: 2, 47: 3}[packets.protocol[row]]
                    sums[second // 60 * 60, name, direction, protocol] += bits
                    by_second[second // 60 * 60, name, direction, second] += bits
                on_link = []

    meter = TrafficMeter(PacketSettings(protect=tuple(protect)))
    fed = [meter.feed(packets.take(slice(start, start + batch))) for start in range(0, 5000, batch)]
    reports = [report for some in fed for report in some] + meter.finish()
    spans = [(count.start - START, count.end - START) for report in reports for count in report.traffic]
    assert spans == [(20, 60), (60, 120), (120, 170)]
    rows = by_name(reports)
    assert rows.keys() == {key[:2] for key in sums}
    for key, row in rows.items():
        for direction in (IN, OUT):
            expected = [sums[*key, direction, protocol] for protocol in range(4)]
            assert row["sums"][direction, BITS] == pytest.approx(expected, rel=1e-6)
            peak = max(by_second[*key, direction, key[0] + second] for second in range(60))
            assert row["peaks"][direction, BITS] == pytest.approx(peak, rel=1e-6)


def test_a_scan_of_countless_addresses_leaves_the_busiest_and_the_prefix_exact():
    scan = stream(target="2001:db8:1::", rate=2000, size=60, spread=10**6)
    hosts = stream(target="2001:db8::", rate=2 * MOST_ADDRESSES / 10, spread=MOST_ADDRESSES)
    rows = by_name(counts(scan, hosts, protect=["2001:db8::/32"]))
    assert rows[START, "2001:db8::/32"]["sums"][IN, PACKETS].sum() == len(scan) + len(hosts)
    listed = [row for row in rows.values() if row["kind"] == ADDRESS]
    assert [row["sums"][IN, PACKETS].sum() for row in listed] == [12] * MOST_ADDRESSES


def test_with_nothing_protected_a_forged_source_is_not_taken_for_a_host():
    rows = by_name(counts(stream(), stream(HOST, "192.0.2.9", rate=3), protect=[]))
    assert {name for _, name in rows} == {"link", "total", HOST, "192.0.2.9"}
    assert rows[START, HOST]["sums"][:, PACKETS].sum(axis=1).tolist() == [600, 180]


def test_an_idle_interface_counts_zero_and_a_silent_exporter_nothing():
    meter = TrafficMeter(PacketSettings(), [HOST])
    assert meter.advance(START + 30) == meter.advance(START + 90) == []
    assert meter.advance(START + 100, watching=True) == []
    assert not by_name(meter.advance(START + 120, watching=True))[START + 60, "link"]["sums"].any()


def test_no_packet_is_lost_when_time_goes_back():
    meter, parts = (
        TrafficMeter(PacketSettings(), [HOST]),
        [stream(start=START + at, seconds=5) for at in (60, 59, -3600, 61)],
    )
    reports = [report for part in parts for report in meter.feed(mixed(part))] + meter.finish()
    assert (
        sum(row["sums"].sum(axis=2)[IN, PACKETS] for r in reports for k, row in by_name([r]).items() if HOST in k)
        == 200
    )
