"""From ring slots to header columns."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import Headers, NetworkSet, Packets
from floodline_agent.packets.decode.batch import decode_layers, finish
from floodline_agent.packets.decode.frames import Frames, gather, layout
from floodline_agent.packets.decode.ip import USABLE
from floodline_agent.packets.live.ring import OUTGOING, SLOT_BYTES

BATCH_ROWS = 16384

_ETHERNET, _ETHERNET_HEADER = 1, 14
_KEPT_HEADERS, _KEPT_BYTES = 512, 88

# The end of struct virtio_net_hdr, where the kernel was asked for one, and then an Ethernet header.
_LINK = layout(20, segment_size=("=u2", 0), ether_type=(">u2", 18))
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
        # Slots lie far apart, so each visit to one is a trip to memory.
        slots = data.reshape(-1, SLOT_BYTES)[:, : _SLOT.itemsize].view(f"V{_SLOT.itemsize}")[:, 0].copy().view(_SLOT)
        slot_starts = np.arange(0, len(data), SLOT_BYTES)
        starts = slot_starts + slots["link_at"].astype(np.intp)
        ends = (starts + slots[size].astype(np.intp) for size in ("captured", "wire"))
        frames = Frames(data, starts + _ETHERNET_HEADER, *ends)
        link = frames.read(_LINK, -_LINK.itemsize)
        types = link["ether_type"].astype(np.uint16)
        # For any other link, or none, the kernel says where the IP header is. With stacked VLAN tags it would be wrong.
        if (other := slots["hardware"].copy() != _ETHERNET).any():
            frames.at[other], types[other] = (slot_starts + slots["network_at"])[other], slots["ether_type"][other]
        outermost = frames.at.copy()
        decoded = decode_layers(frames, types, self.protected)
        wrapped = int(np.count_nonzero((frames.at != outermost) & (decoded.fault == USABLE)))
        segment_sizes = link["segment_size"].copy() if self.has_segment_sizes else None
        packets = finish(decoded, _times(slots["seconds"], slots["nanoseconds"]), 1, segment_sizes, self.mtu)
        kept = _kept_rows(len(packets))
        packets.headers = _some_headers(data, kept, frames.at[kept], frames.captured_end[kept])
        return Batch(packets, decoded.fault, slots["interface"], slots["direction"].copy() == OUTGOING, wrapped)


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
