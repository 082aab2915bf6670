"""Long flows whose every record starts at the flow's first packet.

Junos and Cisco's ASA count only what is new since the last record, but keep the start. Exporters of running totals
keep the counts as well. Taken as they stand, such records would pile up on the flow's first minutes.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.timing.tables import stable_order

Floats = NDArray[np.float64]

_SLOT_BITS = 18
_SHORTEST_PART = 0.5
# Until then, a flow keeps its slot against lighter ones.
_KEPT_FOR = 300.0


class Continuations:
    """The last record of each recent flow, in a table of a fixed size."""

    def __init__(self) -> None:
        self._keys = np.zeros(1 << _SLOT_BITS, np.uint64)
        # End, packets and bytes.
        self._last = np.zeros((1 << _SLOT_BITS, 3))

    def previous(self, keys: NDArray[np.uint64], end: Floats, packets: Floats, octets: Floats) -> Floats:
        """Remembers these records, and gives the end, packets and bytes of the one before each: NaN if unknown."""
        order = stable_order(keys)
        keys, records = keys[order], np.column_stack((end, packets, octets)).take(order, axis=0)
        slots = (keys >> np.uint64(64 - _SLOT_BITS)).astype(np.intp)
        held, same = self._last.take(slots, axis=0), self._keys[slots] == keys
        taken = same | (records[:, 1] >= held[:, 1]) | (np.abs(records[:, 0] - held[:, 0]) > _KEPT_FOR)
        self._keys[slots[taken]], self._last[slots[taken]] = keys[taken], records[taken]

        held[~same] = np.nan
        again = np.flatnonzero(keys[1:] == keys[:-1])
        held[again + 1] = records[again]
        before = np.empty_like(held)
        before[order] = held
        return before.T


def new_part(before: Floats, start: Floats, end: Floats, packets: Floats, octets: Floats, *, totals: bool) -> Floats:
    """The start, packets and bytes of what each record adds to the one before it."""
    last_end, last_packets, last_octets = before
    follows = end - last_end >= _SHORTEST_PART
    if totals:
        # Totals that fall were reset.
        grew = (packets >= last_packets) & (octets >= last_octets)
        packets, octets = np.where(grew, packets - last_packets, packets), np.where(grew, octets - last_octets, octets)
    return np.array([np.where(follows, np.maximum(start, last_end), start), packets, octets])
