"""From ring slots to header columns."""

import sys
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import COLUMNS, Headers, NetworkSet, Packets
from floodline_agent.packets.decode.batch import decode_layers, finish
from floodline_agent.packets.decode.frames import U16, Frames, gather, layout
from floodline_agent.packets.decode.ip import USABLE, Decoded
from floodline_agent.packets.live.plain import ETHERNET_HEADER, decode_plain, frame_runs, words
from floodline_agent.packets.live.ring import OUTGOING, SLOT_BYTES
from floodline_common.protocols import TCP, UDP

BATCH_ROWS = 16384

_ETHERNET = 1
# Where the kernel puts an Ethernet frame: with struct virtio_net_hdr in front of it, and without.
_ETHERNET_AT = {True: 76, False: 66}
_SEGMENT_SIZE_AT = -6
_KEPT_HEADERS, _KEPT_BYTES = 512, 88
# With fewer slots, trying the short way first costs more than it saves.
_FEWEST_FOR_SHORT_WAY = 256
_GLANCED_AT = 16
# The bit at which each half of a word in the machine's own byte order starts, and its third byte.
_FIRST_HALF, _THIRD_BYTE = (0, 16) if sys.byteorder == "little" else (16, 8)

# struct tpacket2_hdr, then struct sockaddr_ll.
_SLOT = layout(
    44,
    wire=("=u4", 4),
    captured=("=u4", 8),
    link_at=("=u2", 12),
    network_at=("=u2", 14),
    seconds=("=u4", 16),
    nanoseconds=("=u4", 20),
    ether_type=(">u2", 34),
    interface=("=i4", 36),
    hardware=("=u2", 40),
    direction=("u1", 42),
)


@dataclass(slots=True)
class Batch:
    """One row for each slot. A row with a fault is no IP packet."""

    packets: Packets
    fault: NDArray[np.uint8]
    interface: NDArray[np.int32]
    outgoing: NDArray[np.bool_]
    # How many were inside a tunnel or a stack of tags, where the kernel's filters do not look.
    wrapped: int = 0


@dataclass(frozen=True, slots=True)
class SlotDecoder:
    """Takes up to BATCH_ROWS slots at a time. What it gives shares no memory with them."""

    has_segment_sizes: bool
    mtu: int
    protected: NetworkSet | None

    def decode(self, data: NDArray[np.uint8]) -> Batch:
        if len(data) >= _FEWEST_FOR_SHORT_WAY * SLOT_BYTES and (batch := self._mostly_plain(data)):
            return batch
        return self.decode_in_full(data)

    def decode_in_full(self, data: NDArray[np.uint8]) -> Batch:
        decoded, batch = self._in_full(data, np.arange(0, len(data), SLOT_BYTES))
        kept = _kept_rows(len(decoded.fault))
        batch.packets.headers = _some_headers(data, kept, decoded.frames.at[kept], decoded.frames.captured_end[kept])
        return batch

    def _mostly_plain(self, data: NDArray[np.uint8]) -> Batch | None:
        link_at = _ETHERNET_AT[self.has_segment_sizes]
        ip_at = link_at + ETHERNET_HEADER
        # A glance at the protocols of a few spares IPv6, VLANs and ICMP from being decoded twice.
        stride = len(data) // SLOT_BYTES // _GLANCED_AT * SLOT_BYTES
        glance = zip(data[ip_at::stride].tolist(), data[ip_at + 9 :: stride].tolist(), strict=True)
        if sum(first == 0x45 and protocol in (TCP, UDP) for first, protocol in glance) < _GLANCED_AT / 2:
            return None
        runs = (4, 1, "="), (12, 3, "="), (36, 2, "="), (link_at + _SEGMENT_SIZE_AT, 1, ">"), *frame_runs(ip_at)
        (wire,), (places, seconds, nanoseconds), (interface, kind), (segments,), *frame = words(data, *runs)
        longest = 0xFFFF if self.has_segment_sizes else min(self.mtu, 0xFFFF)
        packets, plain = decode_plain(data, ip_at, frame, wire, _times(seconds, nanoseconds), longest)
        plain &= (_first_half(places) == link_at) & (_first_half(kind) == _ETHERNET)
        if self.has_segment_sizes:
            plain &= segments <= 0xFFFF
        fault, kept = np.zeros(len(packets), np.uint8), _kept_rows(len(packets))
        starts = kept * SLOT_BYTES + ip_at
        ends = starts + packets.length[kept]
        wrapped = 0
        if not plain.all():
            rows = np.flatnonzero(~plain)
            decoded, others = self._in_full(data, rows * SLOT_BYTES)
            _put(packets, rows, others.packets)
            fault[rows], unusual, wrapped = others.fault, ~plain[kept], others.wrapped
            among = np.searchsorted(rows, kept[unusual])
            starts[unusual], ends[unusual] = decoded.frames.at[among], decoded.frames.captured_end[among]
        packets.headers = _some_headers(data, kept, starts, ends)
        outgoing = (kind >> _THIRD_BYTE).astype(np.uint8) == OUTGOING
        return Batch(packets, fault, interface.view(np.int32), outgoing, wrapped)

    def _in_full(self, data: NDArray[np.uint8], slot_starts: NDArray[np.intp]) -> tuple[Decoded, Batch]:
        slots = gather(data, slot_starts, _SLOT)
        starts = slot_starts + slots["link_at"]
        frames = Frames(data, starts + ETHERNET_HEADER, starts + slots["captured"], starts + slots["wire"])
        types = frames.read(U16, -2).astype(np.uint16)
        segment_sizes = None
        if self.has_segment_sizes:
            segment_sizes = frames.read(np.dtype("=u2"), _SEGMENT_SIZE_AT - ETHERNET_HEADER)
        # For any other link, or none, the kernel says where the IP header is. With stacked VLAN tags it would be wrong.
        if (other := slots["hardware"] != _ETHERNET).any():
            frames.at[other], types[other] = (slot_starts + slots["network_at"])[other], slots["ether_type"][other]
        outermost = frames.at.copy()
        decoded = decode_layers(frames, types, self.protected)
        wrapped = int(np.count_nonzero((decoded.frames.at != outermost) & (decoded.fault == USABLE)))
        packets = finish(decoded, _times(slots["seconds"], slots["nanoseconds"]), 1, segment_sizes, self.mtu)
        return decoded, Batch(packets, decoded.fault, slots["interface"], slots["direction"] == OUTGOING, wrapped)


def _put(packets: Packets, rows: NDArray[np.intp], others: Packets) -> None:
    for name in COLUMNS:
        column, values = getattr(packets, name), getattr(others, name)
        if column.flags.writeable or values.any():
            setattr(packets, name, column := np.require(column, requirements="W"))
            column[rows] = values


def _first_half(word: NDArray[np.uint32]) -> NDArray[np.uint16]:
    return (word >> _FIRST_HALF if _FIRST_HALF else word).astype(np.uint16)


def _times(seconds: NDArray[np.uint32], nanoseconds: NDArray[np.uint32]) -> NDArray[np.float64]:
    times: NDArray[np.float64] = np.multiply(nanoseconds, 1e-9)
    times += seconds
    return times


def _kept_rows(count: int) -> NDArray[np.intp]:
    """Of a large batch, only some rows keep their headers: evidence needs a handful, and all would cost megabytes."""
    scattered = _scattered(1 << (count - 1).bit_length())
    return scattered[: np.searchsorted(scattered, count)]


@lru_cache
def _scattered(count: int) -> NDArray[np.intp]:
    # Steps of the golden ratio fall evenly between 0 and 1, at whatever stride they are read.
    return np.flatnonzero(np.arange(count) * 0.6180339887 % 1 * count < _KEPT_HEADERS)


def _some_headers(
    data: NDArray[np.uint8], chosen: NDArray[np.intp], starts: NDArray[np.intp], ends: NDArray[np.intp]
) -> Headers:
    last_start = len(data) - _KEPT_BYTES
    kept = gather(data, np.minimum(starts, last_start), np.dtype(f"V{_KEPT_BYTES}"))
    sizes = (ends - starts) * (starts <= last_start)

    def headers(rows: NDArray[np.intp]) -> list[bytes]:
        places = np.searchsorted(chosen, rows).clip(max=len(chosen) - 1)
        return [
            kept[at].tobytes()[: sizes[at]] if chosen[at] == row else b"" for at, row in zip(places, rows, strict=True)
        ]

    return headers
