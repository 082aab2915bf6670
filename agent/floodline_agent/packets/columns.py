"""Decoded headers as columns: what every packet source gives and the witness takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

IPV4_MAPPED = 0xFFFF << 32
"""An IPv4 address is held as ::ffff:a.b.c.d, so that both families take one path."""

WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT = 0, 1, 2


@dataclass(slots=True)
class Packets:
    """One row for each IP packet, sample or slice of a flow, in the order seen. A field that a row lacks is 0."""

    time: NDArray[np.float64]
    src_hi: NDArray[np.uint64]
    src_lo: NDArray[np.uint64]
    dst_hi: NDArray[np.uint64]
    dst_lo: NDArray[np.uint64]
    # How many packets on the wire the row stands for: above 1 for samples, merged frames and flows.
    weight: NDArray[np.float32]
    # Of one IP packet on the wire, with its IP header.
    length: NDArray[np.uint16]
    # Bytes after the TCP, UDP or ICMP header.
    payload: NDArray[np.uint16]
    protocol: NDArray[np.uint8]
    # For ICMP, the type is the source port and the code the destination port.
    src_port: NDArray[np.uint16]
    dst_port: NDArray[np.uint16]
    tcp_flags: NDArray[np.uint8]
    # The first four bytes of the payload, big-endian: enough to tell a DNS query from a reply, or HTTP from TLS.
    lead: NDArray[np.uint32]
    fragment: NDArray[np.uint8]
    # The rows come from flow records: TCP flags are merged over the flow, lengths are means, and `lead` is missing.
    from_flows: bool = False
    # The raw headers of the given rows, from the IP header on. None where the source has none.
    headers: Callable[[NDArray[np.intp]], list[bytes]] | None = None

    def __len__(self) -> int:
        return len(self.time)
