"""Sums and peaks of one direction's traffic within a minute, for numbered rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.traffic.index import Places
from floodline_proto.traffic import PROTOCOLS

_CELLS_AT_ONCE, _MOST_SPARE_ROWS = 32768, 16384


class Runs(NamedTuple):
    """Runs of packets that are alike, in order of their second within the minute."""

    second: NDArray[np.uint8]
    # A place in PROTOCOLS.
    protocol: NDArray[np.uint8]
    packets: NDArray[np.float64]
    bits: NDArray[np.float64]

    def take(self, places: Places | slice) -> "Runs":
        return Runs(self.second[places], self.protocol[places], self.packets[places], self.bits[places])

    def condensed(self, rows: Places, count: int) -> tuple[Places, "Runs"]:
        """One run for each second, protocol and row, where that takes little room. Rows are below `count`."""
        first = int(self.second[0])
        shape = int(self.second[-1]) + 1 - first, len(PROTOCOLS), count
        if np.prod(shape) > len(rows):
            return rows, self
        cells = ((self.second - np.uint8(first)) * np.uint8(len(PROTOCOLS)) + self.protocol).astype(
            np.intp
        ) * count + rows
        packets, bits = (np.bincount(cells, amounts).astype(np.float64) for amounts in (self.packets, self.bits))
        second, protocol, rows = np.unravel_index(used := np.flatnonzero(packets), shape)
        return rows, Runs((second + first).astype(np.uint8), protocol.astype(np.uint8), packets[used], bits[used])


class Tally:
    """Each table has a row of packets and a row of bits."""

    def __init__(self, count: int = 0) -> None:
        self._count, self._sums, self._peaks = count, np.zeros((2, count, len(PROTOCOLS))), np.zeros((2, count))
        # The latest second, which the next runs may add to.
        self._second, self._so_far = 0, np.zeros((2, count))

    @property
    def sums(self) -> NDArray[np.float64]:
        """By row, by PACKETS or BITS, and by protocol."""
        return self._sums[:, : self._count].swapaxes(0, 1)

    @property
    def peaks(self) -> NDArray[np.float64]:
        return np.maximum(self._peaks, self._so_far)[:, : self._count].T

    def grow(self, count: int) -> None:
        if count > self._peaks.shape[1]:
            self._move(np.arange(self._count), count + min(count, _MOST_SPARE_ROWS))
        self._count = count

    def keep(self, rows: Places) -> None:
        self._move(rows, self._peaks.shape[1])
        self._count = len(rows)

    def _move(self, rows: Places, room: int) -> None:
        def moved(table: NDArray[Any]) -> NDArray[Any]:
            new = np.zeros((2, room, *table.shape[2:]))
            new[:, : len(rows)] = table.take(rows, axis=1)
            return new

        self._sums, self._peaks, self._so_far = moved(self._sums), moved(self._peaks), moved(self._so_far)

    def add(self, rows: Places, runs: Runs) -> None:
        """Runs that come after a later second has begun count in the sums, and in no peak."""
        cells, count = rows * len(PROTOCOLS) + runs.protocol, self._count
        start, stop = runs.second.searchsorted(np.array([self._second, self._second + 1], np.uint8)).tolist()
        for measure, amounts in enumerate((runs.packets, runs.bits)):
            np.add.at(self._sums[measure].reshape(-1), cells, amounts)
            np.add.at(self._so_far[measure], rows[start:stop], amounts[start:stop])
        while (start := stop) < len(rows):
            first = int(runs.second[start])
            stop = int(runs.second.searchsorted(np.uint8(min(first + _CELLS_AT_ONCE // count, 60)), side="right"))
            self._second = int(runs.second[stop - 1])
            cells = (runs.second[start:stop].astype(np.intp) - first) * count + rows[start:stop]
            for measure, amounts in enumerate((runs.packets, runs.bits)):
                by_second = np.bincount(cells, amounts[start:stop], (self._second - first + 1) * count).reshape(
                    -1, count
                )
                peaks, so_far = self._peaks[measure, :count], self._so_far[measure, :count]
                np.maximum(peaks, np.maximum(so_far, by_second.max(axis=0)), out=peaks)
                so_far[:] = by_second[-1]
