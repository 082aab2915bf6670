"""Writes simulated packets as a capture file, cut to their headers and first word."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from floodline_agent.packets.columns import FIRST_FRAGMENT, LATER_FRAGMENT, Packets, is_ipv4
from floodline_common.pcap import ETHERNET, pcap_header
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP

SNAP_LENGTH = 128
_RECORD, _ETHERNET = 16, 14
_IP = _RECORD + _ETHERNET
_CHUNK = 1 << 16
_FRAGMENT_HEADER = 44


def write_pcap(path: Path, packets: Packets) -> None:
    """An Ethernet capture with one frame for each row. Checksums are left at 0."""
    with path.open("wb") as file:
        file.write(pcap_header(SNAP_LENGTH, ETHERNET))
        for start in range(0, len(packets), _CHUNK):
            file.write(_records(packets.take(slice(start, start + _CHUNK))))


class _Frames:
    def __init__(self, count: int) -> None:
        self.bytes = np.zeros((count, _RECORD + SNAP_LENGTH), np.uint8)

    def put(self, where: NDArray[np.bool_], offset: ArrayLike, kind: str, values: ArrayLike) -> None:
        rows = np.flatnonzero(where)
        encoded = np.broadcast_to(values, len(where))[rows].astype(kind).view(np.uint8)
        size = np.dtype(kind).itemsize
        columns = np.broadcast_to(offset, len(where))[rows, None] + np.arange(size)
        self.bytes[rows[:, None], columns] = encoded.reshape(-1, size)


def _records(packets: Packets) -> bytes:
    frames, every = _Frames(len(packets)), np.ones(len(packets), bool)
    length = packets.length.astype(np.int64)
    kept = np.minimum(length + _ETHERNET, SNAP_LENGTH)
    seconds, microseconds = np.divmod(np.round(packets.time * 1e6).astype(np.int64), 1_000_000)
    for offset, value in enumerate((seconds, microseconds, kept, length + _ETHERNET)):
        frames.put(every, 4 * offset, "<u4", value)
    frames.bytes[:, _RECORD : _RECORD + 12] = (2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2)
    transport = _put_ip(frames, packets)

    has_header = packets.fragment != LATER_FRAGMENT
    tcp, udp = (has_header & (packets.protocol == protocol) for protocol in (TCP, UDP))
    icmp = has_header & np.isin(packets.protocol, (ICMP, ICMPV6))
    data = _IP + length - packets.payload
    frames.put(tcp | udp, transport, ">u2", packets.src_port)
    frames.put(tcp | udp, transport + 2, ">u2", packets.dst_port)
    frames.put(tcp, transport + 12, "u1", (data - transport) // 4 << 4)
    frames.put(tcp, transport + 13, "u1", packets.tcp_flags)
    frames.put(tcp, transport + 14, ">u2", 64240)
    frames.put(udp, transport + 4, ">u2", packets.payload + 8)
    frames.put(icmp, transport, "u1", packets.src_port)
    frames.put(icmp, transport + 1, "u1", packets.dst_port)
    frames.put(packets.payload >= 4, data, ">u4", packets.lead)
    return frames.bytes[np.arange(_RECORD + SNAP_LENGTH) < (_RECORD + kept)[:, None]].tobytes()


def _put_ip(frames: _Frames, packets: Packets) -> NDArray[np.int64]:
    """Returns where each transport header goes."""
    four = is_ipv4(packets.dst_hi, packets.dst_lo)
    six, fragmented = ~four, packets.fragment > 0
    first, later = packets.fragment == FIRST_FRAGMENT, packets.fragment == LATER_FRAGMENT
    frames.put(four, _IP - 2, ">u4", 0x0800_4500)
    frames.put(four, _IP + 2, ">u2", packets.length)
    frames.put(four, _IP + 6, ">u2", first * 0x2000 + later * 185)
    frames.put(four, _IP + 8, ">u2", 0x4000 + packets.protocol.astype(np.int64))
    frames.put(four, _IP + 12, ">u4", packets.src_lo)
    frames.put(four, _IP + 16, ">u4", packets.dst_lo)
    frames.put(six, _IP - 2, ">u4", 0x86DD_6000)
    frames.put(six, _IP + 4, ">u2", packets.length.astype(np.int64) - 40)
    frames.put(six, _IP + 6, "u1", np.where(fragmented, _FRAGMENT_HEADER, packets.protocol))
    frames.put(six, _IP + 7, "u1", 64)
    for offset, half in enumerate((packets.src_hi, packets.src_lo, packets.dst_hi, packets.dst_lo)):
        frames.put(six, _IP + 8 + 8 * offset, ">u8", half)
    frames.put(six & fragmented, _IP + 40, "u1", packets.protocol)
    frames.put(six & fragmented, _IP + 42, ">u2", first + later * (181 << 3))
    return _IP + np.where(four, 20, 40 + 8 * fragmented)
