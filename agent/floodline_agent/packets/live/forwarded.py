"""A forwarded packet shows twice, arriving and leaving. It counts when it arrives.

If NAT gave it a protected address in between, it counts as it leaves too: no other sight of it has that address.
"""

import math

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import PRIVATE, NetworkSet, Packets, address_hash

Mask = NDArray[np.bool_]

_MEMORY, _TABLE_BITS = 2, 16
# Longer, so that a routed address is still known as one when few of its packets are sampled.
_PROTECTED_MEMORY, _PROTECTED_BITS = 10, 18


class _Arrivals:
    """When each key last arrived, by its hash."""

    def __init__(self, memory: int, bits: int) -> None:
        self._memory, self._shift, self._seconds = memory, np.uint64(64 - bits), np.zeros(1 << bits, np.uint32)

    def note(self, keys: NDArray[np.uint64], incoming: Mask, asked: NDArray[np.intp], now: float) -> Mask:
        """Notes the incoming keys, and says which of the rows asked about have lately arrived."""
        cells = (keys >> self._shift).view(np.int64)
        self._seconds[cells[incoming]] = int(now)
        return self._seconds[cells[asked]] >= int(now) - self._memory


class Forwarded:
    """Tells such a second sight from the first sight of a packet that a guest or an unwatched interface sent.

    Under sampling, the two sights of one packet are seldom both kept. So it goes by addresses: a packet was seen
    before if each of its protected addresses has lately been in arriving packets or, where it has none, if either has.
    """

    def __init__(self, protected: NetworkSet | None) -> None:
        self._protected = protected
        # For sources, and for destinations.
        self._any = [_Arrivals(_MEMORY, _TABLE_BITS) for _ in range(2)]
        self._of_protected = [_Arrivals(_PROTECTED_MEMORY, _PROTECTED_BITS) for _ in range(2)]
        self._last_needed = -math.inf

    def seen_before(self, packets: Packets, outgoing: Mask, own: NetworkSet, now: float) -> NDArray[np.intp]:
        rows = np.flatnonzero(outgoing)
        if len(rows):
            rows = rows[~own.contains(packets.src_hi[rows], packets.src_lo[rows])]
        if len(rows):
            self._last_needed = now
        elif now - self._last_needed > _MEMORY:
            return rows
        ends, incoming = ((packets.src_hi, packets.src_lo), (packets.dst_hi, packets.dst_lo)), ~outgoing
        keys = [address_hash(*end) for end in ends]
        seen = self._any[0].note(keys[0], incoming, rows, now) | self._any[1].note(keys[1], incoming, rows, now)
        if not self._protected:
            return rows[seen]
        protected = [self._protected.contains(*end) for end in ends]
        seen |= (protected[0] | protected[1])[rows]
        for end, peer in ((0, 1), (1, 0)):
            if protected[end].any():
                # A host may be routed to from the inside, and reached through NAT from the outside.
                peer_side = protected[peer] * np.uint8(2) + PRIVATE.contains(*ends[peer])
                sided = keys[end] ^ peer_side.astype(np.uint64) << np.uint64(62)
                arrived = self._of_protected[end].note(sided, incoming & protected[end], rows, now)
                seen &= arrived | ~protected[end][rows]
        return rows[seen]
