"""Sums and peaks of one direction's traffic within a minute, for numbered rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.traffic.index import Places
from floodline_proto.traffic import PROTOCOLS

_CELLS_AT_ONCE = 32768


class Runs(NamedTuple):
    """Runs of packets that are alike, in order of their second within the minute."""

    second: NDArray[np.uint8]
    # A place in PROTOCOLS.
    protocol: NDArray[np.uint8]
    # A row of packets and a row of bits.
    amounts: NDArray[np.float64]

    def take(self, places: Places | slice) -> "Runs":
        return Runs(self.second[places], self.protocol[places], self.amounts[:, places])


class Tally:
    def __init__(self, rows: int = 0) -> None:
        self.sums = np.zeros((rows, 2, len(PROTOCOLS)))
        self.peaks = np.zeros((rows, 2), np.float32)
        # The latest second, which the next runs may add to.
        self._second, self._so_far = 0, np.zeros((rows, 2), np.float32)

    def grow(self, rows: int) -> None:
        self.sums, self.peaks, self._so_far = (_grown(table, rows) for table in self._tables())

    def keep(self, rows: Places) -> None:
        self.sums, self.peaks, self._so_far = (table[rows] for table in self._tables())

    def _tables(self) -> list[NDArray[Any]]:
        return [self.sums, self.peaks, self._so_far]

    def add(self, rows: Places, runs: Runs) -> None:
        """Runs that come after a later second has begun count in the sums, and in no peak."""
        count, cells = len(self.sums), rows * len(PROTOCOLS) + runs.protocol
        for measure, amounts in enumerate(runs.amounts):
            self.sums[:, measure] += np.bincount(cells, amounts, count * len(PROTOCOLS)).reshape(count, -1)
        start = int(runs.second.searchsorted(np.uint8(self._second)))
        while start < len(rows):
            first = int(runs.second[start])
            stop = int(runs.second.searchsorted(np.uint8(min(first + _CELLS_AT_ONCE // count, 60)), side="right"))
            last = int(runs.second[stop - 1])
            cells = (runs.second[start:stop].astype(np.intp) - first) * count + rows[start:stop]
            for measure, amounts in enumerate(runs.amounts):
                by_second = np.bincount(cells, amounts[start:stop], (last - first + 1) * count).reshape(-1, count)
                if first == self._second:
                    by_second[0] += self._so_far[:, measure]
                self.peaks[:, measure] = np.maximum(self.peaks[:, measure], by_second.max(axis=0))
                self._so_far[:, measure] = by_second[-1]
            start, self._second = stop, last


def _grown(table: NDArray[Any], rows: int) -> NDArray[Any]:
    return np.concatenate((table, np.zeros((rows - len(table), *table.shape[1:]), table.dtype)))
