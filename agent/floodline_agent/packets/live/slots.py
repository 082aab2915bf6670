"""From ring slots to header columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import Headers, NetworkSet, Packets
from floodline_agent.packets.decode.batch import decode_layers, finish
from floodline_agent.packets.decode.frames import U16, Frames, layout
from floodline_agent.packets.decode.ip import PLAIN
from floodline_agent.packets.live.ring import OUTGOING, SLOT_BYTES

BATCH_ROWS = 16384

_ETHERNET = 1
_ETHERNET_AT = 76
_KEPT_HEADERS, _KEPT_BYTES = 512, 80
# Steps of the golden ratio fall evenly between 0 and 1, at whatever stride they are read.
_SCATTER = (np.arange(BATCH_ROWS) * 0.6180339887 % 1).astype(np.float32)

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
# The end of struct virtio_net_hdr, and the frame after it.
_ETHERNET_FRAME = np.dtype([("segment_size", "=u2"), ("unused", "V16"), ("type", ">u2"), ("plain", PLAIN)])


@dataclass(slots=True)
class Batch:
    """One row for each slot. A row with a fault is no IP packet."""

    packets: Packets
    fault: NDArray[np.uint8]
    interface: NDArray[np.int32]
    outgoing: NDArray[np.bool_]


def decode_slots(data: NDArray[np.uint8], has_segment_sizes: bool, mtu: int, protected: NetworkSet | None) -> Batch:
    """Takes up to BATCH_ROWS slots. The result shares no memory with `data`."""
    slot_starts = np.arange(0, len(data), SLOT_BYTES)
    slots = _copied(data, 0, _SLOT)
    link_at = slots["link_at"].copy()
    starts = slot_starts + link_at
    frames = Frames(data, starts + 14, starts + slots["captured"], starts + slots["wire"])
    if has_segment_sizes and (link_at == _ETHERNET_AT).all() and (slots["hardware"] == _ETHERNET).all():
        start = _copied(data, _ETHERNET_AT - 6, _ETHERNET_FRAME)
        types, segment_sizes, plain = start["type"].astype(np.uint16), start["segment_size"].copy(), start["plain"]
    else:
        plain = None
        types, segment_sizes = frames.read(U16, -2).astype(np.uint16), frames.read(np.dtype("=u2"), -14 - 6)
        # For any other link, or none, the kernel says where the IP header is. With stacked VLAN tags it would be wrong.
        other = slots["hardware"] != _ETHERNET
        frames.at[other], types[other] = (slot_starts + slots["network_at"])[other], slots["ether_type"][other]
    decoded = decode_layers(frames, types, protected, plain)
    times = slots["nanoseconds"] * 1e-9
    times += slots["seconds"]
    packets = finish(decoded, times, 1, segment_sizes if has_segment_sizes else None, mtu)
    packets.headers = _some_headers(decoded.frames)
    return Batch(packets, decoded.fault, slots["interface"], slots["direction"] == OUTGOING)


def _copied(data: NDArray[np.uint8], offset: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The same part of every slot. Slots lie far apart, so each field read in place would be a trip to memory."""
    parts: NDArray[Any] = np.ndarray(len(data) // SLOT_BYTES, f"V{dtype.itemsize}", data, offset, (SLOT_BYTES,))
    return parts.copy().view(dtype)


def _some_headers(frames: Frames) -> Headers:
    """Of a large batch, only some rows keep theirs: evidence needs a handful, and all would cost megabytes."""
    chosen = np.flatnonzero(_SCATTER[: len(frames)] * len(frames) < _KEPT_HEADERS)
    frames = frames.take(chosen)
    kept = frames.read(np.dtype(f"V{_KEPT_BYTES}"))
    sizes = (frames.captured_end - frames.at) * (frames.at <= len(frames.data) - _KEPT_BYTES)

    def headers(rows: NDArray[np.intp]) -> list[bytes]:
        places = np.searchsorted(chosen, rows).clip(max=len(chosen) - 1)
        return [
            kept[at].tobytes()[: sizes[at]] if chosen[at] == row else b"" for at, row in zip(places, rows, strict=True)
        ]

    return headers
