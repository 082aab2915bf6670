"""Sums and peaks of one direction's traffic within a minute, for numbered rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.traffic.index import Places
from floodline_proto.traffic import PROTOCOLS

_CELLS_AT_ONCE, _MOST_SPARE_ROWS = 32768, 16384

Amounts = NDArray[np.complex128]
"""Packets and bits, as the two parts of one number: adding both then takes one trip to memory."""


def amounts_of(packets: NDArray[np.float64], octets: NDArray[np.float64]) -> Amounts:
    amounts = np.empty(len(packets), np.complex128)
    amounts.real, amounts.imag = packets, 8 * octets
    return amounts


def _parts(amounts: Amounts) -> NDArray[np.float64]:
    """The same memory, with a last axis for packets and bits."""
    return amounts[..., None].view(np.float64)


def _sums(cells: Places, amounts: Amounts, count: int) -> Amounts:
    sums = np.zeros(count, np.complex128)
    np.add.at(sums, cells, amounts)
    return sums


class Runs(NamedTuple):
    """Runs of packets that are alike, in order of their second within the minute."""

    second: NDArray[np.uint8]
    # A place in PROTOCOLS.
    protocol: NDArray[np.uint8]
    amounts: Amounts

    def take(self, places: Places | slice) -> "Runs":
        return Runs(self.second[places], self.protocol[places], self.amounts[places])

    def condensed(self, rows: Places, count: int) -> tuple[Places, "Runs"]:
        """One run for each second, protocol and row, where that takes little room. Rows are below `count`."""
        first = int(self.second[0])
        shape = int(self.second[-1]) + 1 - first, len(PROTOCOLS), count
        if (size := math.prod(shape)) > len(rows):
            return rows, self
        kinds = (self.second - np.uint8(first)) * np.uint8(len(PROTOCOLS)) + self.protocol
        sums = _sums(kinds.astype(np.intp) * count + rows, self.amounts, size)
        second, protocol, rows = np.unravel_index(used := np.flatnonzero(sums), shape)
        return rows, Runs((second + first).astype(np.uint8), protocol.astype(np.uint8), sums[used])


class Tally:
    def __init__(self, count: int = 0) -> None:
        # By protocol first, so that the sums of the common ones lie close together.
        self._count, self._sums = count, np.zeros((len(PROTOCOLS), count), np.complex128)
        # The latest second, which the next runs may add to, and the peaks before it.
        self._second, self._so_far, self._peaks = 0, *np.zeros((2, count), np.complex128)

    @property
    def sums(self) -> NDArray[np.float64]:
        """By row, by PACKETS or BITS, and by protocol."""
        return _parts(self._sums[:, : self._count]).transpose(1, 2, 0)

    @property
    def peaks(self) -> NDArray[np.float64]:
        return np.maximum(_parts(self._peaks), _parts(self._so_far))[: self._count]

    def grow(self, count: int) -> None:
        if count > len(self._peaks):
            self._move(slice(self._count), count + min(count, _MOST_SPARE_ROWS))
        self._count = count

    def keep(self, rows: Places) -> None:
        self._move(rows, len(self._peaks))
        self._count = len(rows)

    def _move(self, rows: Places | slice, room: int) -> None:
        def moved(table: Amounts) -> Amounts:
            new, kept = np.zeros((*table.shape[:-1], room), np.complex128), table[..., rows]
            new[..., : kept.shape[-1]] = kept
            return new

        self._sums, self._peaks, self._so_far = moved(self._sums), moved(self._peaks), moved(self._so_far)

    def add(self, rows: Places, runs: Runs) -> None:
        """Runs that come after a later second has begun count in the sums, and in no peak."""
        np.add.at(self._sums.reshape(-1), runs.protocol.astype(np.intp) * len(self._peaks) + rows, runs.amounts)
        start, stop = runs.second.searchsorted(np.array([self._second, self._second + 1], np.uint8)).tolist()
        np.add.at(self._so_far, rows[start:stop], runs.amounts[start:stop])
        count = self._count
        peaks, so_far = _parts(self._peaks[:count]), self._so_far[:count]
        while (start := stop) < len(rows):
            first = int(runs.second[start])
            stop = int(runs.second.searchsorted(np.uint8(min(first + _CELLS_AT_ONCE // count, 60)), side="right"))
            self._second = int(runs.second[stop - 1])
            np.maximum(peaks, _parts(so_far), out=peaks)
            # Few rows take many seconds at a time.
            latest = start + int(runs.second[start:stop].searchsorted(runs.second[stop - 1]))
            if latest > start:
                cells = (runs.second[start:latest].astype(np.intp) - first) * count + rows[start:latest]
                by_second = _sums(cells, runs.amounts[start:latest], (self._second - first) * count)
                np.maximum(peaks, _parts(by_second.reshape(-1, count)).max(axis=0), out=peaks)
            so_far[:] = 0
            np.add.at(so_far, rows[latest:stop], runs.amounts[latest:stop])
