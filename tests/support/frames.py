"""Decoding crafted frames into plain rows."""

from collections import Counter
from types import SimpleNamespace

import numpy as np

from floodline_agent.packets.columns import COLUMNS, address_text
from floodline_agent.packets.decode.batch import decode_layers, finish, usable_rows
from floodline_agent.packets.decode.frames import PADDING, Frames
from floodline_agent.packets.decode.link import LINK_TYPES

# Given in full, so that scapy never asks the network for a neighbour's address.
MACS = {"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02"}


def rows_of(packets):
    return [
        SimpleNamespace(
            src=address_text(packets.src_hi[row], packets.src_lo[row]),
            dst=address_text(packets.dst_hi[row], packets.dst_lo[row]),
            **{name: getattr(packets, name)[row].item() for name in COLUMNS},
        )
        for row in range(len(packets))
    ]


def decode_frames(frames, link_type, wire_lengths, skipped, protected=None):
    sizes = np.array([len(frame) for frame in frames], np.intp)
    starts, data = sizes.cumsum() - sizes, np.frombuffer(b"".join([*frames, bytes(PADDING)]), np.uint8)
    located = LINK_TYPES[link_type](Frames(data, starts, starts + sizes, starts + np.array(wire_lengths, np.intp)))
    decoded = decode_layers(*located, protected)
    return usable_rows(decoded, finish(decoded, 0, 1), skipped)


def decode(frames, link_type=1, snap=None, protected=None):
    """The rows, and the count of skipped frames by reason."""
    whole, skipped = [bytes(frame) for frame in frames], Counter()
    captured = [frame[:snap] for frame in whole]
    return rows_of(decode_frames(captured, link_type, list(map(len, whole)), skipped, protected)), skipped
