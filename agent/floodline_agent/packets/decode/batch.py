"""The steps of decoding, in order."""

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from floodline_agent.packets.columns import WHOLE, Headers, NetworkSet, Packets, is_all_zero
from floodline_agent.packets.decode.frames import Frames
from floodline_agent.packets.decode.ip import FAULTS, USABLE, Decoded, decode_ip
from floodline_agent.packets.decode.link import EtherTypes, unwrap
from floodline_agent.packets.decode.tunnels import open_tunnels
from floodline_common.protocols import TCP

USUAL_MTU = 1500
MAX_HEADER_BYTES = 128


def unknown_link(link_type: int) -> str:
    return f"link type {link_type} is not supported"


def decode_layers(frames: Frames, types: EtherTypes, protected: NetworkSet | None) -> Decoded:
    """Takes frames that stand just past their link header."""
    unwrap(frames, types)
    decoded = decode_ip(frames, types)
    open_tunnels(decoded, protected)
    return decoded


def finish(
    decoded: Decoded,
    times: ArrayLike,
    weights: ArrayLike,
    segment_sizes: NDArray[np.integer] | None = None,
    mtu: int = USUAL_MTU,
    jumbo: int = 0,
) -> Packets:
    """Fill in times, weights and sizes. A frame that an offload merged counts as the packets that it stands for.

    `segment_sizes` is the payload of each such packet, where the kernel tells it, and 0 for a frame that is not merged.
    Without it, TCP longer than both the MTU and `jumbo` is taken as merged from full packets.
    """
    packets, frames = decoded.packets, decoded.frames
    packets.time, packets.weight = np.full(len(frames), times, np.float64), np.full(len(frames), weights, np.float32)
    length, payload = frames.wire_end - frames.at, frames.wire_end - decoded.payload_at
    if len(rows := np.flatnonzero(length > max(mtu, jumbo) if segment_sizes is None else segment_sizes != 0)):
        header = length[rows] - payload[rows]
        if segment_sizes is None:
            merged = (packets.protocol[rows] == TCP) & (packets.fragment[rows] == WHOLE) & (header < mtu // 2)
            segment = np.where(merged, mtu - header, length[rows])
        else:
            segment = segment_sizes[rows]
        count = np.maximum(-(-payload[rows] // segment), 1)
        packets.weight[rows] *= count
        payload[rows] = np.minimum(payload[rows] // count, 0xFFFF)
        length[rows] = np.minimum(header + payload[rows], 0xFFFF)
    packets.length, packets.payload = length.astype(np.uint16), payload.astype(np.uint16)
    packets.headers = _headers(frames)
    return packets


def _headers(frames: Frames) -> Headers:
    data, starts, ends = frames.data.data, frames.at, frames.captured_end

    def headers(rows: NDArray[np.intp]) -> list[bytes]:
        stops = np.minimum(ends[rows], starts[rows] + MAX_HEADER_BYTES)
        return [data[start:stop].tobytes() for start, stop in zip(starts[rows].tolist(), stops.tolist(), strict=True)]

    return headers


def usable_rows(decoded: Decoded, packets: Packets, skipped: Counter[str]) -> Packets:
    if is_all_zero(decoded.fault):
        return packets
    for fault, reason in FAULTS.items():
        if count := int(np.count_nonzero(decoded.fault == fault)):
            skipped[reason] += count
    return packets.take(decoded.fault == USABLE)
