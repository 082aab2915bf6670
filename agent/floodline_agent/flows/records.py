"""What decoding gives, whatever the format."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import COLUMNS, Packets

SHARED_COLUMNS = tuple(name for name in COLUMNS if name not in ("time", "weight", "lead"))
FLOW = np.dtype(
    [("start", "f8"), ("end", "f8"), ("received", "f8"), ("packets", "f8"), ("sampling", "f4")]
    + [(name, COLUMNS[name]) for name in SHARED_COLUMNS]
)
"""One direction of one flow. Times are on the receiver's clock, and `packets` counts sampled packets only."""

Flows = NDArray[np.void]
Datagram = tuple[float, str, bytes]
"""The time of arrival, the sender and the payload."""
Sample = tuple[int, bytes, float, int, int]
"""A sampled packet's link type, first bytes, time, length on the wire and sampling rate."""

ETHERNET, RAW_IP = 1, 101

OVERRIDE, RECORD, HEADER, OPTIONS = "the settings", "the records", "the header", "the exporter's options"
NOT_STATED = "not stated by the exporter, so counted as 1:1"
NO_TEMPLATE = "data set without its template"
NOT_AN_EXPORT = "not sFlow, NetFlow or IPFIX"


class Malformed(Exception):
    """A datagram that cannot be trusted. The message is the cause, from a fixed list."""


def no_flows() -> Flows:
    return np.zeros(0, FLOW)


@dataclass
class Counts:
    datagrams: int = 0
    # Flow records and flow samples, usable or not, and the packets and bytes that they state, before scaling.
    records: int = 0
    packets: int = 0
    octets: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    # Data sets that were decoded with a template that came after them.
    early_sets: int = 0
    # By sequence numbers. A datagram that was only overtaken takes its count back.
    lost: float = 0.0

    def add(self, other: "Counts") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass
class Export:
    """What one exporter sent in one batch of datagrams."""

    exporter: str
    counts: Counts = field(default_factory=Counts)
    flows: Flows = field(default_factory=no_flows)
    samples: Packets = field(default_factory=Packets.zeros)
    # Records by sampling rate and by where that rate came from.
    sampling: Counter[tuple[float, str]] = field(default_factory=Counter)
