"""IPv4, IPv6 and the transport headers, for all frames at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import FIRST_FRAGMENT, IPV4_MAPPED, LATER_FRAGMENT, Packets, is_all_zero, is_any
from floodline_agent.packets.decode.frames import U32, Frames, Offsets, Rows, layout, rows_where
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
_EXTENSION_HEADERS = (0, 43, _FRAGMENT_HEADER, _AUTHENTICATION_HEADER, 60)

_IPV4 = layout(
    20, first=("u1", 0), length=(">u2", 2), fragment=(">u2", 6), protocol=("u1", 9), src=(">u4", 12), dst=(">u4", 16)
)
# In pieces, since numpy copies 8 or 16 bytes at a time far sooner than 40.
_IPV6 = layout(8, first=("u1", 0), length=(">u2", 4), protocol=("u1", 6))
_IPV6_ADDRESS = layout(16, hi=(">u8", 0), lo=(">u8", 8))
_EXTENSION = layout(4, protocol=("u1", 0), size=("u1", 1), fragment=(">u2", 2))
_TRANSPORT = layout(16, src_port=(">u2", 0), dst_port=(">u2", 2), size_and_flags=(">u2", 12))

# By the number of payload bytes that are there.
_LEAD_MASKS = np.array([0, 0xFF000000, 0xFFFF0000, 0xFFFFFF00, 0xFFFFFFFF], np.uint32)


@dataclass(slots=True)
class Decoded:
    """One row for each frame, usable or not. Sizes are kept apart from `packets`: a merged frame can pass 64 kB."""

    packets: Packets
    fault: NDArray[np.uint8]
    # At the IP header. `wire_end` is the end of the IP packet, which leaves out the link's padding.
    frames: Frames
    payload_at: Offsets


def decode_ip(frames: Frames, types: EtherTypes) -> Decoded:
    """Times, weights and sizes are left to the caller."""
    is_ipv6 = types == IPV6
    decoded = Decoded(Packets.blank(len(frames)), (types != IPV4) * np.uint8(NOT_IP), frames, frames.at.copy())
    claimed = np.zeros_like(frames.at) if is_ipv6.all() else _ipv4(decoded)
    if is_ipv6.any():
        rows = rows_where(is_ipv6)
        claimed[rows] = _ipv6(decoded, rows)

    # A sender can claim any length, so the frame's own is the limit. Segmentation offload leaves it at 0.
    claimed[claimed == 0] = 1 << 30
    claimed += frames.at
    frames.wire_end = np.minimum(frames.wire_end, claimed, out=claimed)
    frames.captured_end = np.minimum(frames.captured_end, frames.wire_end)
    _transport(decoded)
    return decoded


def _ipv4(decoded: Decoded) -> Offsets:
    """Reads every frame as IPv4, which is quicker than picking those that are. Returns the lengths that they claim."""
    packets, frames = decoded.packets, decoded.frames
    header = frames.read(_IPV4)
    packets.src_lo, packets.dst_lo = header["src"].astype(np.uint64), header["dst"].astype(np.uint64)
    packets.src_lo |= np.uint64(IPV4_MAPPED)
    packets.dst_lo |= np.uint64(IPV4_MAPPED)
    packets.protocol = header["protocol"].copy()
    fragment, first = header["fragment"].astype(np.uint16) & 0x3FFF, header["first"].copy()
    if not is_all_zero(fragment):
        packets.fragment = (fragment != 0) * np.uint8(FIRST_FRAGMENT)
        packets.fragment[fragment & 0x1FFF != 0] = LATER_FRAGMENT
    size, claimed = (first & 15) * np.uint8(4), header["length"].astype(np.uint16)
    is_cut, is_odd = ~frames.holds(20), (first < 0x45) | (first > 0x4F) | ((claimed < size) & (claimed != 0))
    if len(rows := np.flatnonzero((is_cut | is_odd) & (decoded.fault == USABLE))):
        decoded.fault[rows] = np.where(is_cut[rows], CUT_SHORT, MALFORMED)
    decoded.payload_at += size
    return claimed.astype(frames.at.dtype)


def _ipv6(decoded: Decoded, rows: Rows) -> Offsets:
    """Fills in the given rows, and returns the lengths that they claim."""
    packets, frames = decoded.packets, decoded.frames.take(rows)
    header = frames.read(_IPV6)
    for end, offset in (("src", 8), ("dst", 24)):
        address = frames.read(_IPV6_ADDRESS, offset)
        for half in ("hi", "lo"):
            packets.put(f"{end}_{half}", rows, address[half])
    fault = (header["first"].copy() & 0xF0 != 0x60) * np.uint8(MALFORMED)
    fault[~frames.holds(40)] = CUT_SHORT
    decoded.fault[rows] = fault
    protocol, fragment = header["protocol"].copy(), np.zeros(len(frames), np.uint8)
    frames = frames.skip(40)
    for _ in range(MAX_EXTENSION_HEADERS):
        if not (goes_on := is_any(protocol, _EXTENSION_HEADERS)).any():
            break
        if not len(some := np.flatnonzero(goes_on & (fragment != LATER_FRAGMENT) & frames.holds(4))):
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
    packets.put("protocol", rows, protocol)
    if not (is_all_zero(fragment) and is_all_zero(packets.fragment)):
        packets.put("fragment", rows, fragment)
    decoded.payload_at[rows] = frames.at
    length: Offsets = header["length"].astype(frames.at.dtype)
    length += (length != 0) * np.uint8(40)
    return length


def _transport(decoded: Decoded) -> None:
    """A packet whose transport header is missing or broken still counts, with 0 for what it lacks."""
    packets, outer = decoded.packets, decoded.frames
    frames = Frames(outer.data, decoded.payload_at, outer.captured_end, outer.wire_end)
    header, protocol, is_start = frames.read(_TRANSPORT), packets.protocol, packets.fragment != LATER_FRAGMENT
    present = (frames.captured_end - frames.at).astype(np.int32, copy=False)
    starts = is_start & (present >= 4)
    tcp, udp = starts & (protocol == TCP), starts & (protocol == UDP)
    icmp = starts & ((protocol == ICMP) | (protocol == ICMPV6))
    has_ports, has_flags = (tcp | udp).astype(np.uint16), (tcp & (present >= 14)).view(np.uint8)
    packets.src_port = header["src_port"].astype(np.uint16) * has_ports
    packets.dst_port = header["dst_port"].astype(np.uint16) * has_ports
    size_and_flags = header["size_and_flags"].astype(np.uint16)
    packets.tcp_flags = size_and_flags.astype(np.uint8) * has_flags
    if icmp.any():
        rows = rows_where(icmp)
        kind = header["src_port"][rows].astype(np.uint16)
        packets.src_port[rows], packets.dst_port[rows] = kind >> 8, kind & 0xFF
    size = (size_and_flags >> 12).astype(np.uint8) * has_flags * np.uint8(4)
    size = np.maximum(size, tcp.view(np.uint8) * np.uint8(20)) + (udp | icmp).view(np.uint8) * np.uint8(8)
    frames.at += size
    present -= size
    if present.max(initial=0) > 0:
        present *= is_start
        packets.lead = frames.read(U32).astype(np.uint32) & _LEAD_MASKS.take(present, mode="clip")
    np.minimum(frames.at, frames.wire_end, out=decoded.payload_at)
