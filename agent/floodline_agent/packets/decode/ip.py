"""IPv4, IPv6 and the transport headers, for all frames at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import FIRST_FRAGMENT, IPV4_MAPPED, LATER_FRAGMENT, Packets
from floodline_agent.packets.decode.frames import U32, Frames, Offsets, Rows, layout
from floodline_agent.packets.decode.link import IPV4, IPV6, EtherTypes
from floodline_common.inputs import Repeat
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP

USABLE, NOT_IP, CUT_SHORT, MALFORMED, TUNNEL_TAIL = range(5)
FAULTS = {
    NOT_IP: "not IP",
    CUT_SHORT: "cut off before the end of the IP header",
    MALFORMED: "malformed IP header",
    TUNNEL_TAIL: Repeat("rest of a tunnelled packet"),
}

MAX_EXTENSION_HEADERS = 8
_FRAGMENT_HEADER, _AUTHENTICATION_HEADER = 44, 51
_IS_EXTENSION = np.isin(np.arange(256), [0, 43, _FRAGMENT_HEADER, _AUTHENTICATION_HEADER, 60])

_IPV4 = layout(
    20, first=("u1", 0), length=(">u2", 2), fragment=(">u2", 6), protocol=("u1", 9), src=(">u4", 12), dst=(">u4", 16)
)
_IPV6 = layout(
    40,
    first=("u1", 0),
    length=(">u2", 4),
    protocol=("u1", 6),
    src_hi=(">u8", 8),
    src_lo=(">u8", 16),
    dst_hi=(">u8", 24),
    dst_lo=(">u8", 32),
)
_EXTENSION = layout(4, protocol=("u1", 0), size=("u1", 1), fragment=(">u2", 2))
_TRANSPORT = layout(16, src_port=(">u2", 0), dst_port=(">u2", 2), size=("u1", 12), flags=("u1", 13))
_PLAIN = np.dtype([("ip", _IPV4), ("transport", _TRANSPORT)])

# By the number of payload bytes that are there.
LEAD_MASKS = np.array([0, 0xFF000000, 0xFFFF0000, 0xFFFFFF00, 0xFFFFFFFF], np.uint32)


@dataclass(slots=True)
class Decoded:
    """One row for each frame, usable or not. Sizes are kept apart from `packets`: a merged frame can pass 64 kB."""

    packets: Packets
    fault: NDArray[np.uint8]
    # At the IP header. `wire_end` is the end of the IP packet, which leaves out the link's padding.
    frames: Frames
    payload_at: Offsets


def decode_ip(frames: Frames, types: EtherTypes) -> Decoded:
    """Every frame is first read as plain IPv4, which most are. Times, weights and sizes are left to the caller."""
    count = len(frames)
    plain = frames.read(_PLAIN)
    header = plain["ip"]
    first = header["first"].copy()
    packets = Packets.zeros(count)
    np.bitwise_or(header["src"], np.uint64(IPV4_MAPPED), out=packets.src_lo)
    np.bitwise_or(header["dst"], np.uint64(IPV4_MAPPED), out=packets.dst_lo)
    packets.protocol[:] = header["protocol"]
    fragment = header["fragment"] & 0x3FFF
    if fragment.any():
        packets.fragment[fragment != 0] = FIRST_FRAGMENT
        packets.fragment[fragment & 0x1FFF != 0] = LATER_FRAGMENT

    header_size = (first & 15) << 2
    claimed = header["length"].astype(np.intp)
    fault = np.zeros(count, np.uint8)
    fault[(first < 0x45) | (first > 0x4F) | ((claimed < header_size) & (claimed != 0))] = MALFORMED
    fault[~frames.holds(20)] = CUT_SHORT
    decoded = Decoded(packets, fault, frames, frames.at + header_size)
    all_ipv4 = (types == IPV4).all()
    if not all_ipv4:
        fault[types != IPV4] = NOT_IP
        if len(rows := np.flatnonzero(types == IPV6)):
            claimed[rows] = _ipv6(decoded, rows)

    # A sender can claim any length, so the frame's own is the limit. Segmentation offload leaves it at 0.
    claimed[claimed == 0] = 1 << 30
    frames.wire_end = np.minimum(frames.wire_end, frames.at + claimed)
    frames.captured_end = np.minimum(frames.captured_end, frames.wire_end)
    _transport(decoded, plain["transport"] if all_ipv4 and (first == 0x45).all() else None)
    return decoded


def _ipv6(decoded: Decoded, rows: Rows) -> NDArray[np.intp]:
    """Fills in the given rows, and returns the lengths that they claim."""
    packets, frames = decoded.packets, decoded.frames.take(rows)
    header = frames.read(_IPV6)
    for name in ("src_hi", "src_lo", "dst_hi", "dst_lo"):
        getattr(packets, name)[rows] = header[name]
    decoded.fault[rows] = np.where(frames.holds(40), np.where(header["first"] >> 4 == 6, USABLE, MALFORMED), CUT_SHORT)
    protocol, fragment = header["protocol"].copy(), np.zeros(len(rows), np.uint8)
    frames = frames.skip(40)
    for _ in range(MAX_EXTENSION_HEADERS):
        some = np.flatnonzero(_IS_EXTENSION[protocol] & (fragment != LATER_FRAGMENT) & frames.holds(4))
        if not len(some):
            break
        extension = frames.take(some).read(_EXTENSION)
        size = extension["size"].astype(np.intp)
        splits = protocol[some] == _FRAGMENT_HEADER
        fragment[some[splits & (extension["fragment"] & 1 != 0)]] = FIRST_FRAGMENT
        fragment[some[splits & (extension["fragment"] >> 3 != 0)]] = LATER_FRAGMENT
        frames.at[some] += np.select(
            [splits, protocol[some] == _AUTHENTICATION_HEADER], [8, size * 4 + 8], size * 8 + 8
        )
        protocol[some] = extension["protocol"]
    packets.protocol[rows], packets.fragment[rows], decoded.payload_at[rows] = protocol, fragment, frames.at
    length = header["length"].astype(np.intp)
    return np.where(length == 0, 0, length + 40)


def _transport(decoded: Decoded, header: NDArray[Any] | None) -> None:
    """A packet whose transport header is missing or broken still counts, with 0 for what it lacks."""
    packets, outer = decoded.packets, decoded.frames
    frames = Frames(outer.data, decoded.payload_at, outer.captured_end, outer.wire_end)
    header = frames.read(_TRANSPORT) if header is None else header
    present = frames.captured_end - frames.at
    starts = (packets.fragment != LATER_FRAGMENT) & (present >= 4)
    tcp, udp = starts & (packets.protocol == TCP), starts & (packets.protocol == UDP)
    icmp = starts & ((packets.protocol == ICMP) | (packets.protocol == ICMPV6))
    has_ports, has_flags = tcp | udp, tcp & (present >= 14)
    np.multiply(header["src_port"], has_ports, out=packets.src_port)
    np.multiply(header["dst_port"], has_ports, out=packets.dst_port)
    np.multiply(header["flags"], has_flags, out=packets.tcp_flags)
    if icmp.any():
        packets.src_port[icmp], packets.dst_port[icmp] = np.divmod(header["src_port"][icmp], 256)
    size = np.maximum((header["size"] >> 4 << 2) * has_flags, tcp * np.uint8(20)) + (udp | icmp) * np.uint8(8)
    decoded.payload_at = np.minimum(frames.at + size, frames.wire_end)
    present -= size
    if present.max(initial=0) > 0:
        np.bitwise_and(frames.read(U32, size), LEAD_MASKS.take(present, mode="clip"), out=packets.lead)
        packets.lead *= packets.fragment != LATER_FRAGMENT
