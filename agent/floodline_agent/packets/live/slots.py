"""From ring slots to header columns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import Headers, NetworkSet, Packets
from floodline_agent.packets.decode.batch import decode_layers, finish
from floodline_agent.packets.decode.frames import U16, Frames, gather, layout
from floodline_agent.packets.live.ring import OUTGOING, SLOT_BYTES

# struct tpacket2_hdr, then struct sockaddr_ll.
_SLOT = layout(
    48,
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
_ETHERNET = 1
_SEGMENT_SIZE_BEFORE_FRAME = 6
_KEPT_BYTES = 80


@dataclass(slots=True)
class Batch:
    """One row for each slot. A row with a fault is no IP packet."""

    packets: Packets
    fault: NDArray[np.uint8]
    interface: NDArray[np.int32]
    outgoing: NDArray[np.bool_]


def decode_slots(data: NDArray[np.uint8], has_segment_sizes: bool, mtu: int, protected: NetworkSet | None) -> Batch:
    """The result shares no memory with `data`."""
    slot_starts = np.arange(0, len(data), SLOT_BYTES)
    # Slots lie far apart, so each field read in place would be a trip to memory.
    slots = gather(data, slot_starts, _SLOT)
    starts = slot_starts + slots["link_at"]
    frames = Frames(data, starts + 14, starts + slots["captured"], starts + slots["wire"])
    types = gather(data, starts + 12, U16).astype(np.uint16)
    # For any other link, or none, the kernel says where the IP header is. With stacked VLAN tags it would be wrong.
    if (other := slots["hardware"] != _ETHERNET).any():
        frames.at[other] = (slot_starts + slots["network_at"])[other]
        types[other] = slots["ether_type"][other]
    segment_sizes = gather(data, starts - _SEGMENT_SIZE_BEFORE_FRAME, np.dtype("=u2")) if has_segment_sizes else None
    decoded = decode_layers(frames, types, protected)
    packets = finish(decoded, slots["seconds"] + slots["nanoseconds"] * 1e-9, 1, segment_sizes, mtu)
    packets.headers = _copy_headers(decoded.frames)
    return Batch(packets, decoded.fault, slots["interface"].copy(), slots["direction"] == OUTGOING)


def _copy_headers(frames: Frames) -> Headers:
    kept = frames.read(np.dtype(f"V{_KEPT_BYTES}"))
    whole = frames.at <= len(frames.data) - _KEPT_BYTES
    sizes = (np.clip(frames.captured_end - frames.at, 0, _KEPT_BYTES) * whole).astype(np.uint8)
    return lambda rows: [kept[row].tobytes()[: sizes[row]] for row in rows.tolist()]
