"""The decoder against scapy, and against nonsense."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import GRE, ICMP, IP, TCP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
    fragment6,
)
from scapy.layers.l2 import ARP, Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from floodline_agent.packets.columns import FIRST_FRAGMENT, LATER_FRAGMENT
from floodline_agent.packets.decode.frames import U16, gather
from floodline_agent.packets.decode.link import LINK_TYPES
from support.frames import MACS, decode

ETHER = Ether(**MACS)
V4 = IP(src="198.51.100.1", dst="203.0.113.1")
V6 = IPv6(src="2001:db8::1", dst="2001:db8::2")
ports = st.integers(1, 4000)


def ether_type(packet):
    return 0x0800 if packet.version == 4 else 0x86DD


def ethernet(kind):
    return bytes(Ether(**MACS, type=kind))


def erspan(packet):
    return bytes(ETHER / V4 / GRE(seqnum_present=1, proto=0x88BE) / (b"\x10" + bytes(7) + bytes(ETHER / packet)))


WRAPPERS = {
    "ethernet": (1, lambda ip: ETHER / ip),
    "padded": (1, lambda ip: bytes(ETHER / ip) + b"\xee" * 9),
    "vlan": (1, lambda ip: ETHER / Dot1Q(vlan=7) / ip),
    "qinq": (1, lambda ip: ETHER / Dot1AD() / Dot1Q() / ip),
    "mpls": (1, lambda ip: ethernet(0x8847) + bytes(MPLS(s=0)) + bytes(MPLS(s=1)) + bytes(ip)),
    "pseudowire": (1, lambda ip: ethernet(0x8847) + bytes(MPLS(s=1)) + bytes(4) + bytes(ETHER / ip)),
    "pppoe": (1, lambda ip: ethernet(0x8864) + bytes(7) + (b"\x21" if ip.version == 4 else b"\x57") + bytes(ip)),
    "gre": (1, lambda ip: ETHER / V4 / GRE(key_present=1, chksum_present=1, proto=ether_type(ip)) / ip),
    "ip in ipv6": (1, lambda ip: ETHER / V6 / ip),
    "erspan": (1, erspan),
    "vxlan": (1, lambda ip: ETHER / V6 / UDP(sport=9, dport=4789) / VXLAN(flags=8) / ETHER / ip),
    "geneve": (1, lambda ip: ETHER / V4 / UDP(dport=6081) / (b"\x01\x00\x65\x58" + bytes(8) + bytes(ETHER / ip))),
    "raw": (101, bytes),
    "loopback": (0, lambda ip: bytes(4) + bytes(ip)),
    "cooked": (113, lambda ip: bytes(14) + struct.pack(">H", ether_type(ip)) + bytes(ip)),
    "cooked 2": (276, lambda ip: struct.pack(">H", ether_type(ip)) + bytes(18) + bytes(ip)),
}


@st.composite
def ip_packets(draw):
    """A packet built by scapy, and the row that it should give."""
    version = draw(st.sampled_from([4, 6]))
    network = "192.0.2.0/24" if version == 4 else "2001:db8:ff::/48"
    src, dst = (str(draw(st.ip_addresses(network=network))) for _ in range(2))
    if version == 4:
        packet = IP(src=src, dst=dst, options=[IPOption_NOP()] * draw(st.integers(0, 9)))
    else:
        packet = IPv6(src=src, dst=dst)
        extensions = [IPv6ExtHdrHopByHop, IPv6ExtHdrDestOpt, IPv6ExtHdrRouting, IPv6ExtHdrFragment]
        for extension in draw(st.lists(st.sampled_from(extensions), max_size=3)):
            packet /= extension()
    sport, dport, flags = draw(ports), draw(ports), draw(st.integers(0, 255))
    options = [("NOP", None)] * draw(st.integers(0, 12))
    transport, fields = draw(
        st.sampled_from(
            [
                (TCP(sport=sport, dport=dport, flags=flags, options=options), (6, sport, dport, flags)),
                (UDP(sport=sport, dport=dport), (17, sport, dport, 0)),
                (ICMP(type=3, code=4), (1, 3, 4, 0)) if version == 4 else (ICMPv6EchoRequest(), (58, 128, 0, 0)),
            ]
        )
    )
    payload = draw(st.binary(max_size=30))
    packet = packet / transport / payload
    return packet, (src, dst, *fields, len(packet), len(payload), int.from_bytes(payload[:4].ljust(4, b"\0")), 0)


@given(st.lists(st.tuples(ip_packets(), st.sampled_from(list(WRAPPERS))), min_size=1, max_size=5))
def test_every_field_is_what_scapy_wrote(cases):
    for link_type in {WRAPPERS[wrapper][0] for _, wrapper in cases}:
        batch = [(WRAPPERS[name][1](ip), row) for (ip, row), name in cases if WRAPPERS[name][0] == link_type]
        rows, skipped = decode([frame for frame, _ in batch], link_type)
        found = [
            (r.src, r.dst, r.protocol, r.src_port, r.dst_port, r.tcp_flags, r.length, r.payload, r.lead, r.fragment)
            for r in rows
        ]
        assert (found, skipped) == ([row for _, row in batch], {})


@given(st.sampled_from(list(WRAPPERS)), st.data())
def test_a_damaged_frame_is_a_row_or_a_count_and_leaves_its_neighbours_alone(wrapper, data):
    link_type, wrap = WRAPPERS[wrapper]
    good = bytes(wrap(IP(src="192.0.2.1", dst="192.0.2.2") / TCP() / b"GET /"))
    bad = bytearray(good[: data.draw(st.integers(0, len(good)))])
    for position, value in data.draw(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=5)):
        bad[position : position + 1] = [value]
    rows, skipped = decode([good, bad, good], link_type)
    assert len(rows) + skipped.total() == 3
    assert rows[0] == rows[-1] == decode([good], link_type)[0][0]
    assert all(row.payload <= row.length <= max(len(good), len(bad)) for row in rows)


@given(st.sampled_from(list(LINK_TYPES)), st.lists(st.binary(max_size=90), max_size=8))
def test_random_bytes_are_all_accounted_for(link_type, frames):
    rows, skipped = decode(frames, link_type)
    assert len(rows) + skipped.total() == len(frames)


@pytest.mark.parametrize(
    "pieces",
    [
        fragment(V4 / UDP(sport=53, dport=9) / (b"x" * 2000), 1200),
        fragment6(V6 / IPv6ExtHdrFragment() / UDP(sport=53, dport=9) / (b"x" * 2000), 1280),
    ],
)
def test_only_the_first_fragment_has_ports(pieces):
    first, later = decode(pieces, 101)[0]
    assert (first.fragment, first.protocol, first.src_port) == (FIRST_FRAGMENT, 17, 53)
    assert (later.fragment, later.protocol, later.src_port, later.lead) == (LATER_FRAGMENT, 17, 0, 0)


def test_sizes_come_from_the_wire_not_from_the_capture_or_the_senders_claim():
    (cut,), _ = decode([ETHER / V4 / UDP() / bytes(1000)], snap=44)
    (liar,), _ = decode([ETHER / IP(src=V4.src, dst=V4.dst, len=65000) / TCP()])
    assert (cut.length, cut.payload, liar.length, liar.weight) == (1028, 1000, 40, 1)


@pytest.mark.parametrize(("segments", "claimed"), [(10, None), (100, 0)])
def test_a_merged_frame_counts_as_its_segments(segments, claimed):
    header = ETHER / IP(src=V4.src, dst=V4.dst, len=claimed or 0) / TCP(chksum=0)
    if claimed is None:
        header[IP].len = 40 + 1460 * segments
    (row,), _ = decode([bytes(header) + bytes(1460 * segments)], snap=96)
    assert (row.weight, row.length, row.payload) == (segments, 1500, 1460)


def test_frames_that_cannot_be_used_are_counted_by_reason():
    arp = ETHER / ARP(hwsrc=MACS["src"], psrc=V4.src, pdst=V4.dst)
    frames = [arp, bytes(ETHER / V4)[:20], ETHER / IP(src=V4.src, dst=V4.dst, ihl=2), ETHER / V4]
    rows, skipped = decode(frames)
    assert len(rows) == 1
    assert skipped == {"not IP": 1, "cut off before the end of the IP header": 1, "malformed IP header": 1}


@pytest.mark.parametrize("nudge", [0, 1])
def test_offsets_are_read_alike_whether_or_not_they_are_evenly_spaced(nudge):
    data, at = np.random.default_rng(0).integers(256, size=1 << 18, dtype=np.uint8), 90 + 64 * np.arange(4000)
    at[2000] += nudge
    assert gather(data, at, U16).tolist() == (256 * data[at].astype(int) + data[at + 1]).tolist()
