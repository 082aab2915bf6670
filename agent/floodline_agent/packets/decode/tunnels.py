"""GRE, ERSPAN, VXLAN, Geneve, TZSP and IP in IP: which packets to judge by the header inside.

A mirror or an honest tunnel is judged by what it carries. But anybody can send GRE or VXLAN with made-up contents,
and that is a flood on the outer address, which would vanish among its random inner ones. So a tunnel is opened only
where its contents make sense.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import (
    COLUMNS,
    FIRST_FRAGMENT,
    LATER_FRAGMENT,
    NetworkSet,
    Packets,
    address_hash,
    is_all_zero,
)
from floodline_agent.packets.decode.frames import U8, U16, U32, Frames, Offsets
from floodline_agent.packets.decode.ip import TUNNEL_TAIL, USABLE, Decoded, decode_ip
from floodline_agent.packets.decode.link import BRIDGED_ETHERNET, IPV4, IPV6, NOT_IP, Located, unwrap
from floodline_common.protocols import ACK, GRE, IP_IN_IP, IPV6_IN_IP, RST, SYN, TCP, UDP

VXLAN_PORT, LINUX_VXLAN_PORT, GENEVE_PORT, TZSP_PORT = 4789, 8472, 6081, 37008
_ERSPAN, _ERSPAN_3 = 0x88BE, 0x22EB
_TZSP_END, _MOST_TZSP_TAGS = 1, 16

# Of the headers around a packet, and so of what a second fragment holds of it.
_MOST_OVERHEAD = 128

MAX_DEPTH = 3
FEW = 16
"""Fewer packets than this in one batch are no flood, and too few to tell anything from."""
CONVERSATION_SHARE = 0.1


def _is_tunnel_port(port: NDArray[np.uint16]) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = (port == VXLAN_PORT) | (port == LINUX_VXLAN_PORT) | (port == GENEVE_PORT)
    found |= port == TZSP_PORT
    return found


def open_tunnels(outer: Decoded, protected: NetworkSet | None, depth: int = MAX_DEPTH) -> None:
    """Replace, in place, the rows of believable tunnels by the packets that they carry."""
    packets = outer.packets
    protocol, port = packets.protocol, packets.dst_port
    tunnelled = (protocol == GRE) | (protocol == IP_IN_IP) | (protocol == IPV6_IN_IP)
    tunnelled |= (protocol == UDP) & _is_tunnel_port(port)
    if not depth or not tunnelled.any():
        return
    rows = np.flatnonzero(tunnelled & (outer.fault == USABLE) & (packets.fragment != LATER_FRAGMENT))
    frames = outer.frames.take(rows)
    frames.at = outer.payload_at[rows]
    frames.wire_end = frames.wire_end + _MOST_OVERHEAD * (packets.fragment[rows] == FIRST_FRAGMENT)
    frames, types = _step_inside(frames, protocol[rows], port[rows])
    if not types.any():
        return
    unwrap(frames, types)
    inner = decode_ip(frames, types)
    open_tunnels(inner, protected, depth - 1)

    chosen = np.flatnonzero(inner.fault == USABLE)
    chosen = chosen[_believable(packets.take(rows[chosen]), inner.packets.take(chosen), protected)]
    rows = rows[chosen]
    if len(heads := rows[packets.fragment[rows] == FIRST_FRAGMENT]):
        outer.fault[_tails(packets, heads, outer.fault == USABLE)] = TUNNEL_TAIL
    for name in COLUMNS:
        if not (is_all_zero(values := getattr(inner.packets, name)) and is_all_zero(getattr(packets, name))):
            packets.put(name, rows, values[chosen])
    for name in ("at", "captured_end", "wire_end"):
        getattr(outer.frames, name)[rows] = getattr(inner.frames, name)[chosen]
    outer.payload_at[rows] = inner.payload_at[chosen]


def _tails(packets: Packets, heads: Offsets, usable: NDArray[np.bool_]) -> Offsets:
    """A full frame does not fit in a tunnel's packet. Its second fragments would pass for a flood on the tunnel's end.

    Each first fragment that was opened excuses one, so a flood of fragments cannot hide behind a few.
    """
    ends = address_hash(address_hash(packets.src_hi, packets.src_lo), address_hash(packets.dst_hi, packets.dst_lo))
    tunnels = address_hash(ends, packets.protocol.astype(np.uint64))
    later = np.flatnonzero(usable & (packets.fragment == LATER_FRAGMENT))
    later = later[np.argsort(tunnels[later], kind="stable")]
    opened, theirs = np.sort(tunnels[heads]), tunnels[later]
    excused = np.searchsorted(opened, theirs, side="right") - np.searchsorted(opened, theirs)
    tails: Offsets = later[np.arange(len(later)) - np.searchsorted(theirs, theirs) < excused]
    return tails


def _step_inside(frames: Frames, protocol: NDArray[np.uint8], port: NDArray[np.uint16]) -> Located:
    flags, named = frames.read(U8).astype(np.intp), frames.read(U16, 2).astype(np.intp)
    gre = (protocol == GRE) & (flags & 0x40 == 0) & (frames.read(U8, 1) & 7 == 0)
    # A checksum, a key and a sequence number, of four bytes each, are optional.
    sequenced = flags >> 4 & 1
    gre_size = 4 + 4 * ((flags >> 7) + (flags >> 5 & 1) + sequenced)
    tzsp_size = _tzsp_header(frames, (protocol == UDP) & (port == TZSP_PORT))
    cases = [
        (tzsp_size > 0, tzsp_size, BRIDGED_ETHERNET),
        (protocol == IP_IN_IP, 0, IPV4),
        (protocol == IPV6_IN_IP, 0, IPV6),
        # ERSPAN I has neither a sequence number nor a header of its own; III may have a second header.
        (gre & (named == _ERSPAN), gre_size + 8 * sequenced, BRIDGED_ETHERNET),
        (gre & (named == _ERSPAN_3), gre_size + 12 + 8 * (frames.read(U8, gre_size + 11) & 1), BRIDGED_ETHERNET),
        (gre, gre_size, named),
        ((port == GENEVE_PORT) & (flags >> 6 == 0), 8 + 4 * flags, named),
        (((port == VXLAN_PORT) | (port == LINUX_VXLAN_PORT)) & (flags & 8 != 0), 8, BRIDGED_ETHERNET),
    ]
    conditions, sizes, types = zip(*cases, strict=True)
    return frames.skip(np.select(conditions, sizes)), np.select(conditions, types, NOT_IP).astype(np.uint16)


def _tzsp_header(frames: Frames, chosen: NDArray[np.bool_]) -> Offsets:
    """The size of the header that MikroTik's sniffer puts before an Ethernet frame, or 0 where there is none."""
    size = np.zeros(len(frames), np.intp)
    # Version 1, a packet that was received or sent, and Ethernet.
    rows = np.flatnonzero(chosen & (frames.read(U32) & 0xFFFE_FFFF == 0x0100_0001))
    tags = frames.take(rows).skip(4)
    for _ in range(_MOST_TZSP_TAGS):
        if not len(rows):
            break
        tag = tags.read(U8)
        tags = tags.skip(np.where(tag <= _TZSP_END, 1, 2 + tags.read(U8, 1).astype(np.intp)))
        ended = tag == _TZSP_END
        size[rows[ended]] = tags.at[ended] - frames.at[rows[ended]]
        rows, tags = rows[~ended], tags.take(np.flatnonzero(~ended))
    return size


def _believable(outer: Packets, inner: Packets, protected: NetworkSet | None) -> NDArray[np.bool_]:
    """For each packet, whether its inner header is to be trusted. `outer` and `inner` have a row for each."""
    end = address_hash(outer.dst_hi, outer.dst_lo)
    tunnel = address_hash(address_hash(outer.src_hi, outer.src_lo), end)
    # Senders of a few packets each, as forged ones are, are weighed together.
    steady = _occurrences(tunnel) >= FEW
    _, group, sizes = np.unique(np.where(steady, tunnel, end), return_inverse=True, return_counts=True)

    def share(chosen: NDArray[np.bool_]) -> NDArray[Any]:
        return (np.bincount(group, chosen, len(sizes)) / sizes)[group]

    source, destination = address_hash(inner.src_hi, inner.src_lo), address_hash(inner.dst_hi, inner.dst_lo)
    if protected:
        aimed = protected.contains(inner.dst_hi, inner.dst_lo) | protected.contains(inner.src_hi, inner.src_lo)
    else:
        aimed = steady & (share(_occurrences(destination) > 1) >= 0.5)
    if not (believable := aimed | (sizes[group] < FEW)).all():
        pair = address_hash(source, destination)
        established = (inner.protocol == TCP) & (inner.tcp_flags & (SYN | RST | ACK) == ACK) & (_occurrences(pair) > 1)
        believable |= share(established | np.isin(pair, address_hash(destination, source))) >= CONVERSATION_SHARE
    return np.asarray(believable & (destination != end))


def _occurrences(values: NDArray[np.uint64]) -> NDArray[np.intp]:
    distinct, counts = np.unique_counts(values)
    return counts[distinct.searchsorted(values)]
