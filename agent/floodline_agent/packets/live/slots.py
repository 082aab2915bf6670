"""From ring slots to header columns."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import Headers, NetworkSet, Packets
from floodline_agent.packets.decode.batch import decode_layers, finish
from floodline_agent.packets.decode.frames import U16, Frames, Offsets, gather, layout
from floodline_agent.packets.decode.ip import USABLE
from floodline_agent.packets.live.ring import OUTGOING, SLOT_BYTES

BATCH_ROWS = 32768

_ETHERNET, _ETHERNET_HEADER = 1, 14
_KEPT_HEADERS, _KEPT_BYTES = 512, 88
_SLOT_STARTS = np.arange(BATCH_ROWS, dtype=np.int32) * SLOT_BYTES

# Counted from the end of the Ethernet header. Before that header stands struct virtio_net_hdr, if it was asked for.
_ETHER_TYPE_AT, _SEGMENT_SIZE_AT = -2, -20
# A slot begins with struct tpacket2_hdr, and struct sockaddr_ll follows.
_SLOT = layout(
    24,
    wire=("=u4", 4),
    captured=("=u4", 8),
    link_at=("=u2", 12),
    network_at=("=u2", 14),
    seconds=("=u4", 16),
    nanoseconds=("=u4", 20),
)
_ORIGIN = layout(16, ether_type=(">u2", 2), interface=("=i4", 4), hardware=("=u2", 8), direction=("u1", 10))
_ORIGIN_AT = 32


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
        # Offsets are half of all that decoding writes, so they are no wider than they need be.
        slot_starts = _SLOT_STARTS[: len(data) // SLOT_BYTES]
        origins, slots = gather(data[_ORIGIN_AT:], slot_starts, _ORIGIN), gather(data, slot_starts, _SLOT)
        starts = slot_starts + slots["link_at"].astype(np.int32)
        ends = (starts + slots[size].astype(np.int32) for size in ("captured", "wire"))
        frames = Frames(data, starts + _ETHERNET_HEADER, *ends)
        types = frames.read(U16, _ETHER_TYPE_AT).astype(np.uint16)
        segment_sizes = frames.read(np.dtype("=u2"), _SEGMENT_SIZE_AT) if self.has_segment_sizes else None
        # For any other link, or none, the kernel says where the IP header is. With stacked VLAN tags it would be wrong.
        if (other := origins["hardware"].copy() != _ETHERNET).any():
            frames.at[other], types[other] = (slot_starts + slots["network_at"])[other], origins["ether_type"][other]
        outermost = frames.at.copy()
        decoded = decode_layers(frames, types, self.protected)
        wrapped = int(np.count_nonzero((frames.at != outermost) & (decoded.fault == USABLE)))
        packets = finish(decoded, _times(slots["seconds"], slots["nanoseconds"]), 1, segment_sizes, self.mtu)
        kept = _kept_rows(len(packets))
        packets.headers = _some_headers(data, kept, frames.at[kept], frames.captured_end[kept])
        return Batch(packets, decoded.fault, origins["interface"], origins["direction"].copy() == OUTGOING, wrapped)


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


def _some_headers(data: NDArray[np.uint8], chosen: NDArray[np.intp], starts: Offsets, ends: Offsets) -> Headers:
    kept = gather(data, starts, np.dtype(f"V{_KEPT_BYTES}"))
    sizes = (ends - starts) * (starts <= len(data) - _KEPT_BYTES)

    def headers(rows: NDArray[np.intp]) -> list[bytes]:
        places = np.searchsorted(chosen, rows).clip(max=len(chosen) - 1)
        return [
            kept[at].tobytes()[: sizes[at]] if chosen[at] == row else b"" for at, row in zip(places, rows, strict=True)
        ]

    return headers
