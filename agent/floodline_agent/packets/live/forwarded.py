"""A forwarded packet shows twice, arriving and leaving. It counts when it arrives."""

import math

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import NetworkSet, Packets, address_hash

_TABLE_BITS = 16
_MEMORY = 2
_SOURCES, _DESTINATIONS = 0, 1


class Forwarded:
    """Tells such a second sight from the first sight of a packet that a guest or an unwatched interface sent.

    Under sampling, the two sights of one packet are seldom both kept. So it goes by addresses: a packet was seen
    before if packets from its source, or to its destination, have lately arrived.
    """

    def __init__(self) -> None:
        self._arrived = np.zeros((2, 1 << _TABLE_BITS), np.uint32)
        self._last_needed = -math.inf

    def seen_before(
        self, packets: Packets, outgoing: NDArray[np.bool_], own: NetworkSet, now: float
    ) -> NDArray[np.intp]:
        rows = np.flatnonzero(outgoing)
        if len(rows):
            rows = rows[~own.contains(packets.src_hi[rows], packets.src_lo[rows])]
        if len(rows):
            self._last_needed = now
        elif now - self._last_needed > _MEMORY:
            return rows
        seen, incoming = np.zeros(len(rows), np.bool_), ~outgoing
        for side, hi, lo in (
            (_SOURCES, packets.src_hi, packets.src_lo),
            (_DESTINATIONS, packets.dst_hi, packets.dst_lo),
        ):
            cells = (address_hash(hi, lo) >> np.uint64(64 - _TABLE_BITS)).view(np.int64)
            self._arrived[side][cells[incoming]] = int(now)
            seen |= self._arrived[side][cells[rows]] >= int(now) - _MEMORY
        return rows[seen]
