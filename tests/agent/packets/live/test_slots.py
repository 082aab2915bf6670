import struct
from collections import Counter

import numpy as np
import pytest
from scapy.all import ARP, GRE, ICMP, IP, TCP, UDP, Dot1Q, Ether, IPOption_NOP, IPv6
from scapy.layers.vxlan import VXLAN

from floodline_agent.packets.columns import COLUMNS
from floodline_agent.packets.decode.ip import USABLE
from floodline_agent.packets.live.ring import SLOT_BYTES
from floodline_agent.packets.live.slots import SlotDecoder
from floodline_common.pcap import ETHERNET
from support.frames import decode_frames

LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
V4 = IP(src="198.51.100.7", dst="203.0.113.10")
PLAIN = [
    bytes(LINK / V4 / TCP(sport=40000, dport=80)).ljust(60, b"\xff"),
    bytes(LINK / V4 / TCP(flags="PA", options=[("Timestamp", (1, 2))]) / b"GET / HTTP/1.1"),
    bytes(LINK / V4 / UDP(sport=53, dport=9) / b"ab").ljust(60, b"\xff"),
    bytes(LINK / V4 / UDP(sport=123, dport=9) / bytes(range(1, 251))),
]
OTHERS = [
    bytes(LINK / ARP(hwsrc=LINK.src, psrc="198.51.100.7")),
    bytes(LINK / V4 / ICMP()),
    bytes(LINK / IPv6(src="2001:db8::1", dst="2001:db8::2") / UDP(sport=1, dport=2) / b"hello"),
    bytes(LINK / Dot1Q() / V4 / TCP()),
    bytes(LINK / IP(src=V4.src, dst=V4.dst, options=[IPOption_NOP()] * 4) / TCP()),
    bytes(LINK / IP(src=V4.src, dst=V4.dst, flags="MF") / UDP() / bytes(64)),
    bytes(LINK / V4 / UDP(sport=1, dport=4789) / VXLAN(flags=8) / LINK / IP(src=V4.src, dst="10.0.0.1") / TCP()),
    bytes(LINK / V4 / GRE() / IP(src=V4.src, dst="10.0.0.1") / UDP()),
    bytes(LINK / V4 / TCP(flags="A") / bytes(9000)),
]


def slot(frame, number, has_segment_sizes, hardware=1):
    link_at, captured = 76 if has_segment_sizes else 66, frame[: SLOT_BYTES - (76 if has_segment_sizes else 66)]
    data = bytearray(b"\xee" * SLOT_BYTES)
    struct.pack_into("=IIIHHII", data, 0, 1, len(frame), len(captured), link_at, link_at + 14, 1_700_000_000, number)
    struct.pack_into("=2siHB", data, 34, frame[12:14], 2 + number % 2, hardware, 4 * (number % 3 == 0))
    struct.pack_into("=H", data, link_at - 6, 1448 * (len(frame) > 1514))
    data[link_at : link_at + len(captured)] = captured
    return data


def damaged(frame, rng):
    frame = bytearray(frame)
    frame[rng.integers(12, min(48, len(frame)))] = rng.choice([0, 1, 6, 17, 0x20, 0x45, 0xF0, 0xFF])
    return bytes(frame[: rng.integers(14, 64)] if rng.random() < 0.1 else frame)


@pytest.mark.parametrize("has_segment_sizes", [True, False])
@pytest.mark.parametrize("usual", [PLAIN, OTHERS[2:3], OTHERS[3:4]], ids=["IPv4", "IPv6", "VLAN"])
@pytest.mark.parametrize("unusual_share", [0, 0.3])
def test_a_slot_gives_what_its_frame_does_whatever_is_beside_it(has_segment_sizes, usual, unusual_share):
    rng, frames = np.random.default_rng(0), []
    for _ in range(2000):
        frame = usual[rng.integers(len(usual))]
        if rng.random() < unusual_share:
            frame = OTHERS[rng.integers(len(OTHERS) - 1)] if rng.random() < 0.3 else damaged(frame, rng)
        frames.append(frame)
    data = b"".join(slot(frame, number, has_segment_sizes) for number, frame in enumerate(frames))
    batch = SlotDecoder(has_segment_sizes, 1500, None).decode(np.frombuffer(data, np.uint8))

    # With one of each kind behind them, no step of decoding meets frames that are all alike.
    mixed = [*frames, *PLAIN, *OTHERS[:6]]
    expected = decode_frames(mixed, ETHERNET, list(map(len, mixed)), Counter())
    usable = batch.packets.take(batch.fault == USABLE)
    assert len(usable) == len(expected) - len(PLAIN) - 5
    for name, kind in COLUMNS.items():
        assert getattr(usable, name).dtype == kind, name
        assert name == "time" or (getattr(usable, name) == getattr(expected, name)[: len(usable)]).all(), name
    assert (batch.interface[:4].tolist(), batch.outgoing[:4].tolist()) == ([2, 3, 2, 3], [True, False, False, True])
    assert 200 < sum(map(bool, batch.packets.headers(np.arange(2000)))) <= 512


@pytest.mark.parametrize("has_segment_sizes", [True, False])
def test_a_merged_frame_counts_as_its_segments_on_any_link(has_segment_sizes):
    data = b"".join(slot(OTHERS[-1], 0, has_segment_sizes, hardware) for hardware in (1, 772))
    packets = SlotDecoder(has_segment_sizes, 1500, None).decode(np.frombuffer(data, np.uint8)).packets
    assert packets.weight.tolist() == [7, 7]
