"""Adds up a window's rows in cells. A cell is one class of one block, and a block is an address or a prefix."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, group, sorted_order
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT

Numbers = NDArray[np.intp]
Floats = NDArray[np.float64]


class Cells:
    """Only those with rows, in order of their block's key and then of their class.

    They are made of parts: rows, or the cells of narrower blocks, which are fewer.
    """

    def __init__(self, keys: Keys, kinds: Numbers, packets: Floats, narrower: "Cells | None" = None) -> None:
        """Takes each part's block, class and packets."""
        self.blocks, _, block = group(keys)
        numbers = block * CLASS_COUNT + kinds
        numbers = numbers.take(order := sorted_order(numbers))
        begins = np.concatenate(([True], numbers[1:] != numbers[:-1]))
        firsts, cell = np.flatnonzero(begins), np.empty(len(order), np.intp)
        cell[order], example = begins.cumsum() - 1, order.take(firsts)
        self._numbers, self._of_part, self._parts_packets = numbers.take(firsts), cell, packets
        self.kind: Numbers = kinds.take(example)
        self.packets = np.asarray(np.bincount(cell, packets), np.float64)
        # How many rows each has and one of them, and the cell of each row.
        self.count: Numbers = np.bincount(cell, narrower.count if narrower else None).astype(np.intp)
        self.example: Numbers = narrower.example.take(example) if narrower else example
        self.of_row: Numbers = cell.take(narrower.of_row) if narrower else cell

    def block_of(self, cells: Numbers) -> Keys:
        return self.blocks[self._numbers[cells] // CLASS_COUNT]

    def spread(self) -> Floats:
        """For each cell, how many equally busy parts would be as spread as its own."""
        return np.asarray(self.packets**2 / np.maximum(np.bincount(self._of_part, self._parts_packets**2), 1e-9))

    def by_class(self, cells: Numbers) -> Floats:
        """The packets in each class of the blocks of these cells."""
        wanted = (self._numbers[cells] - self.kind[cells])[:, None] + np.arange(CLASS_COUNT)
        places = self._numbers[:-1].searchsorted(wanted)
        return np.asarray(self.packets.take(places) * (self._numbers.take(places) == wanted))
