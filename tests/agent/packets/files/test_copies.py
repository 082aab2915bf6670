"""Captures of all interfaces, which see a packet more than once."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP, TCP

from floodline_agent.packets.files.copies import COOKED, COOKED_2, COPY
from floodline_agent.packets.files.reader import read_capture
from floodline_common.inputs import InputTally
from floodline_common.pcap import pcap_header

SYN = bytes(IP(src="198.18.0.1", dst="203.0.113.10", id=0) / TCP())
PORT, OTHER_PORT, BOND, BRIDGE = 2, 3, 4, 5
OUTGOING = 4


def syn(number=0, ttl=64):
    return SYN[:8] + bytes([ttl]) + SYN[9:24] + number.to_bytes(4) + SYN[28:]


@pytest.fixture(scope="module")
def count(tmp_path_factory):
    path = tmp_path_factory.mktemp("any") / "any.pcap"

    def count(sights, link_type=COOKED_2):
        """Each sight is a time in microseconds, an interface, a direction and a packet."""
        parts = [pcap_header(65535, link_type)]
        for at, interface, way, packet in sights:
            old, new = struct.pack(">HH10xH", way, 1, 0x800), struct.pack(">H2xIHB9x", 0x800, interface, 1, way)
            frame = (old if link_type == COOKED else new) + packet
            parts.append(struct.pack("<4I", 1_800_000_000 + at // 10**6, at % 10**6, len(frame), len(frame)) + frame)
        path.write_bytes(b"".join(parts))
        counted = sum(map(len, read_capture(tally := InputTally(path, "packets"))))
        assert counted + tally.skipped[COPY] == tally.records
        return counted

    return count


@settings(max_examples=25)
@given(st.lists(st.sampled_from([PORT, OTHER_PORT]), min_size=1, max_size=30), st.booleans(), st.integers(10, 50_000))
def test_a_packet_on_a_port_a_bond_and_a_bridge_counts_once_even_if_all_are_alike(count, ports, alike, gap):
    ways_in = [(n, hop, at) for n, port in enumerate(ports) for hop, at in enumerate((port, BOND, BRIDGE))]
    assert count((n * gap + hop, at, 0, syn(0 if alike else n)) for n, hop, at in ways_in) == len(ports)


@pytest.mark.parametrize("link_type", [COOKED, COOKED_2])
def test_so_does_a_routed_one_across_the_readers_buffers(count, link_type, monkeypatch):
    monkeypatch.setattr("floodline_agent.packets.files.stream.CHUNK_BYTES", 1000)
    hops = [(0, PORT, 0, 64), (5, BOND, 0, 64), (90, BRIDGE, OUTGOING, 63)]
    sights = [(n * 1000 + delay, at, way, syn(n, ttl)) for n in range(100) for delay, at, way, ttl in hops]
    assert count(sights, link_type) == 100


@pytest.mark.parametrize("link_type", [COOKED, COOKED_2])
@pytest.mark.parametrize("gap", [2, 1000])
def test_a_flood_of_one_packet_over_and_over_has_no_copies(count, link_type, gap):
    assert count([(n * gap, PORT, 0, syn()) for n in range(200)], link_type) == 200


def test_the_first_cooked_header_has_copies_a_batch_later_too(count):
    numbered = [syn(n)[:4] + (n + 1).to_bytes(2) + syn(n)[6:] for n in range(8)]
    assert count([(hop * 900 + n, PORT, 0, numbered[n]) for hop in range(3) for n in range(8)], COOKED) == 8
