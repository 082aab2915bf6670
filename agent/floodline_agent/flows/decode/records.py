"""What decoding gives, whatever the format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import COLUMNS, Packets, address_hash
from floodline_common.inputs import Repeat
from floodline_common.protocols import ICMP, ICMPV6

# Widest first, so that every field is aligned with no gap before it.
SHARED_COLUMNS = tuple(
    sorted(
        (name for name in COLUMNS if name not in ("time", "weight", "lead")), key=lambda name: -COLUMNS[name]().itemsize
    )
)
SHARED_FIELDS = [(name, COLUMNS[name]) for name in SHARED_COLUMNS]
FLOW = np.dtype(
    [
        *(("start", "f8"), ("end", "f8"), ("received", "f8"), ("packets", "f8")),
        *SHARED_FIELDS,
        *(("sampling", "f4"), ("interfaces", "u4")),
    ],
    align=True,
)
"""One direction of one flow. Times are on the receiver's clock, and `packets` counts sampled packets only."""

Flows = NDArray[np.void]
Datagram = tuple[float, str, bytes]
"""The time of arrival, the sender and the payload."""

OVERRIDE, RECORD, HEADER, OPTIONS = "the settings", "the records", "the header", "the exporter's options"
NOT_STATED = "not stated by the exporter, so counted as 1:1"
NO_TEMPLATE = "data set without its template"
UNSENT = "sample that the exporter dropped"
COPY = Repeat("record of packets that were exported at both ingress and egress")
NOT_AN_EXPORT = "not sFlow, NetFlow or IPFIX"


class Malformed(Exception):
    """A datagram that cannot be trusted. The message is the cause, from a fixed list."""


def no_flows() -> Flows:
    return np.zeros(0, FLOW)


def join_flows(parts: Sequence[Flows]) -> Flows:
    # As plain bytes, since numpy would otherwise copy field by field.
    return parts[0] if len(parts) == 1 else np.concatenate([p.view(np.uint8) for p in (no_flows(), *parts)]).view(FLOW)


def turned(flows: Flows) -> Flows:
    """The same flows from their other end. An ICMP message's type does not tell its reply's."""
    back = flows.copy()
    for one, other in (("src_hi", "dst_hi"), ("src_lo", "dst_lo"), ("src_port", "dst_port")):
        back[one], back[other] = flows[other], flows[one]
    icmp = np.isin(flows["protocol"], (ICMP, ICMPV6))
    back["src_port"][icmp] = back["dst_port"][icmp] = 0
    return back


def flow_keys(flows: Flows) -> NDArray[np.uint64]:
    """A hash of each flow's addresses, ports and protocol."""
    keys = address_hash(flows["src_port"].astype(np.uint64) << np.uint64(8) | flows["protocol"], flows["dst_port"])
    for name in ("src_hi", "src_lo", "dst_hi", "dst_lo"):
        keys = address_hash(keys, flows[name])
    return keys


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
    # Templates that took the id of another.
    redefined: int = 0
    # By sequence numbers. A datagram that was only overtaken takes its count back.
    lost: float = 0.0
    # Samples that an sFlow exporter says it had no room to send.
    unsent: int = 0

    def add(self, other: "Counts") -> None:
        for name, value in vars(other).items():
            vars(self)[name] += value


@dataclass
class Export:
    """What one exporter sent in one batch of datagrams."""

    exporter: str
    counts: Counts = field(default_factory=Counts)
    flows: Flows = field(default_factory=no_flows)
    samples: Packets = field(default_factory=Packets.zeros)
    # Records by sampling rate and by where that rate came from.
    sampling: Counter[tuple[float, str]] = field(default_factory=Counter)
