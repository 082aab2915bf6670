"""Who keeps sending to whom."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import pair_key, slots
from floodline_agent.detect.measure.sample import Rows

SLOT_BITS = 17
_REGULAR_AFTER, _MOST_VISITS = 3, 200


class Regulars:
    """Counts the windows in which each pair was seen. A rival for a slot wears its count down, so passers-by cannot
    sweep a steady sender away."""

    def __init__(self) -> None:
        self.table = np.zeros((2, 1 << SLOT_BITS), np.uint16)

    def note(self, rows: Rows) -> None:
        (tags, visits), (slot, tag) = self.table, _places(rows)
        count, known = visits.take(slot), tags.take(slot) == tag
        visits[slot] = np.where(known, np.minimum(count + 1, _MOST_VISITS), np.maximum(count, 2) - 1)
        tags[slot[count <= 1]] = tag[count <= 1]

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        (tags, visits), (slot, tag) = self.table, _places(rows)
        return np.asarray((tags.take(slot) == tag) & (visits.take(slot) >= _REGULAR_AFTER))


def _places(rows: Rows) -> tuple[NDArray[np.int64], NDArray[np.uint16]]:
    pairs = pair_key(rows["source"], rows["destination"])
    return slots(pairs, SLOT_BITS), pairs.astype(np.uint16)
