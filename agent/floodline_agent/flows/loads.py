"""How full each exporter interface is, counted from every row of one view."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.links import FULL, FullInterface
from floodline_agent.detect.measure.hashing import Keys, address_key, pair_key
from floodline_agent.detect.measure.windows import SPARSE_WINDOW
from floodline_agent.flows.decode.interfaces import Interfaces
from floodline_agent.packets.columns import NetworkSet, Packets

MOST_FULL = 16
"""At one time. The fullest go first."""
# The witness may hold rows for a lull before it asks.
_KEPT_SECONDS = 20


@dataclass
class _Second:
    # Those that entered by each interface, and those that left by it.
    bits: NDArray[np.float64] = field(default_factory=lambda: np.zeros((2, 0)))
    # For the rows of interfaces that may be full: their interfaces, and their source and destination.
    carried: list[tuple[NDArray[np.uint32], Keys]] = field(default_factory=list)


class InterfaceLoads:
    """As on any other link, only traffic towards the protected networks counts."""

    def __init__(self, interfaces: Interfaces, protected: NetworkSet) -> None:
        self._interfaces, self._protected = interfaces, protected
        self._seconds: defaultdict[int, _Second] = defaultdict(_Second)

    def feed(self, rows: Packets) -> None:
        """Takes rows in time order, before the witness does."""
        if rows.interfaces is None:
            return
        bits = 8.0 * rows.weight * rows.length
        if self._protected:
            bits *= self._protected.contains(rows.dst_hi, rows.dst_lo)
        seconds = rows.time.astype(np.int64)
        for old in [second for second in self._seconds if abs(second - seconds[0]) > _KEPT_SECONDS]:
            del self._seconds[old]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(seconds)) + 1).tolist(), len(rows)]):
            self._add(int(seconds[start]), rows.take(slice(start, stop)), rows.interfaces[start:stop], bits[start:stop])

    def full(self, end: float) -> list[FullInterface]:
        """In the witness's window that ends then."""
        window = self._window(math.floor(end))
        shares = self._shares(window) / SPARSE_WINDOW
        full = np.flatnonzero(shares >= FULL)
        found = []
        for number in full[np.argsort(-shares[full])][:MOST_FULL].tolist():
            parts = [part for second in window for part in second.carried]
            pairs = [keys[(ways & 0xFFFF == number) | (ways >> 16 == number)] for ways, keys in parts]
            name, capacity = self._interfaces.names[number], float(self._interfaces.capacities[number])
            found.append(
                FullInterface(name, capacity, float(shares[number]), np.concatenate([np.zeros(0, np.uint64), *pairs]))
            )
        return found

    def _add(self, number: int, rows: Packets, interfaces: NDArray[np.uint32], bits: NDArray[np.floating]) -> None:
        second, count = self._seconds[number], len(self._interfaces.names)
        ways = (interfaces & 0xFFFF).astype(np.intp), (interfaces >> 16).astype(np.intp)
        added = np.array([np.bincount(way, bits, count) for way in ways], np.float64)
        added[:, : second.bits.shape[1]] += second.bits
        second.bits = added
        # No window is full unless one of its seconds is.
        share = np.maximum(self._shares([second]), self._shares(self._window(number)) / SPARSE_WINDOW)
        if (is_busy := share >= FULL / 2).any():
            busy = np.flatnonzero((is_busy.take(ways[0]) | is_busy.take(ways[1])) & (bits > 0))
            source, destination = address_key(rows.src_hi, rows.src_lo), address_key(rows.dst_hi, rows.dst_lo)
            second.carried.append((interfaces[busy], pair_key(source, destination)[busy]))

    def _window(self, end: int) -> list[_Second]:
        return [self._seconds[second] for second in range(end - int(SPARSE_WINDOW), end) if second in self._seconds]

    def _shares(self, seconds: list[_Second]) -> NDArray[np.float64]:
        """The seconds that each interface would need for their traffic, in its fuller direction."""
        bits = np.zeros((2, len(self._interfaces.names)))
        for second in seconds:
            bits[:, : second.bits.shape[1]] += second.bits
        capacities = self._interfaces.capacities[: bits.shape[1]]
        return np.asarray(bits.max(axis=0) / np.where(capacities, capacities, np.inf))
