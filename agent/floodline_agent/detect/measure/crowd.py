"""Samples the flows of a crowd: tens of thousands of addresses, nearly all of them too quiet to be judged.

The busiest addresses of each class keep their rows and their exact counts. Other conversations stay or go whole, so
that a reply keeps its request. Following them all would sweep every conversation out of memory within a second.
"""

import math

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, group, mix, slots
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, FLOOR_OF_CLASS, SEGMENTS
from floodline_agent.packets.columns import Packets, address_hash

CROWD = 16_384
"""Rows a second, beside those of the busiest addresses. Up to this, nothing is left out."""

_SLOT_BITS = 15
# Seconds: over which rows are counted, and between two rankings.
_MEMORY, _RANKED_EVERY = 4.0, 0.25
# Rows a second that are kept: of the crowd, of a busy address, and of the very busiest.
_OF_THE_CROWD, _OF_AN_ADDRESS, _OF_THE_BUSIEST = 1024, 12, 128
# How many addresses of each class are busy, on any day and in a wide attack, and how many of all are the very busiest.
_BUSY, _BUSY_IF_WIDE, _BUSIEST = 48, 256, 8
# Rows a second, below which an address has too few to be judged.
_FEWEST = 2
# Segments are nearly always honest, and would crowd out a flood.
_PRESSURE = 1 / FLOOR_OF_CLASS / np.where(SEGMENTS, 30, 1)

Chances = NDArray[np.float32]


class Crowd:
    def __init__(self) -> None:
        # Fading sums: of all rows, and of the rows and packets to each slot of addresses in each class.
        self._total, self._rows, self._packets = 0.0, *np.zeros((2, CLASS_COUNT << _SLOT_BITS), np.float32)
        # The seconds that they stand for.
        self._seconds, self._faded_at = 0.0, -math.inf
        self._chance_of_slot: Chances | None = None
        self._chance = 1.0

    def scales(
        self, packets: Packets, classes: NDArray[np.uint8], scale: Chances | None, is_wide: bool
    ) -> Chances | None:
        """For how many of these rows each stands, or 0 if it goes. `scale` is that of an earlier thinning."""
        now = float(packets.time[-1])
        self._total += len(packets)
        is_due = abs(now - self._faded_at) >= _RANKED_EVERY
        if self._total < CROWD * min(self._seconds + _RANKED_EVERY, _MEMORY) / 2 and self._chance_of_slot is None:
            self._total *= self._fade(now) if is_due else 1
            return None
        source, destination = address_hash(packets.src_hi, packets.src_lo), address_hash(packets.dst_hi, packets.dst_lo)
        slot = slots(destination, _SLOT_BITS)
        cell = classes.astype(np.intp) << _SLOT_BITS | slot
        np.add.at(self._rows, cell, np.ones(len(cell), np.float32))
        np.add.at(self._packets, cell, packets.weight if scale is None else packets.weight * scale)
        if is_due:
            self._rank(self._fade(now), _BUSY_IF_WIDE if is_wide else _BUSY)
        if self._chance_of_slot is None:
            return None
        own_chance = self._chance_of_slot.take(slot)
        chance = np.maximum(own_chance, self._chance_of_slot.take(slots(source, _SLOT_BITS)))
        # A row that stands for many packets is the more likely to stay.
        np.maximum(chance, packets.weight * np.float32(self._chance / packets.weight.mean()), out=chance)
        # The same for both directions, and new each second, or a lucky long flow would become a heavy one.
        source += destination + (packets.src_port ^ packets.dst_port) + packets.time.astype(np.uint64)
        luck = (mix(mix(source)) >> np.uint64(40)).astype(np.float32) * np.float32(2**-24)
        scales = np.divide(luck < chance, np.minimum(chance, 1), dtype=np.float32)
        _make_exact(scales, np.flatnonzero((own_chance > 0) & (own_chance < 1)), cell, packets.weight)
        return scales

    def are_busy(self, hi: Keys, lo: Keys) -> NDArray[np.bool_]:
        """Which of these addresses have their exact counts."""
        if self._chance_of_slot is None:
            return np.ones(len(lo), np.bool_)
        return self._chance_of_slot.take(slots(address_hash(hi, lo), _SLOT_BITS)) > 0

    def _fade(self, now: float) -> float:
        elapsed, self._faded_at = min(abs(now - self._faded_at), 10 * _MEMORY), now
        fade = math.exp(-elapsed / _MEMORY)
        self._seconds = (self._seconds + min(elapsed, _MEMORY)) * fade
        return fade

    def _rank(self, fade: float, most_busy: int) -> None:
        self._total *= fade
        self._rows *= fade
        self._packets *= fade
        seconds = max(self._seconds, _RANKED_EVERY)
        cells = np.flatnonzero(self._rows >= _FEWEST * max(seconds, 2))
        kinds, packets = cells >> _SLOT_BITS, self._packets[cells]
        is_busy = np.ones(len(cells), np.bool_)
        for kind in np.flatnonzero(np.bincount(kinds) > most_busy).tolist():
            own = slice(*kinds.searchsorted([kind, kind + 1]))
            is_busy[own] = packets[own] > np.partition(packets[own], -most_busy - 1)[-most_busy - 1]
        cells, rates = cells[is_busy], self._rows[cells[is_busy]] / seconds
        self._chance_of_slot = None
        if (crowd := self._total / seconds - rates.sum()) > CROWD:
            quota = np.full(len(cells), _OF_AN_ADDRESS)
            quota[np.argsort(-(packets * _PRESSURE[kinds])[is_busy])[:_BUSIEST]] = _OF_THE_BUSIEST
            chances = np.minimum(quota / rates, 1).astype(np.float32)
            self._chance, self._chance_of_slot = _OF_THE_CROWD / crowd, np.zeros(1 << _SLOT_BITS, np.float32)
            np.maximum.at(self._chance_of_slot, cells % (1 << _SLOT_BITS), chances)


def _make_exact(scales: Chances, rows: NDArray[np.intp], cell: NDArray[np.intp], weight: NDArray[np.float32]) -> None:
    """Among these rows, those that stay come to stand for just the packets of their cell."""
    _, first, own = group(cell[rows].view(np.uint64))
    scale, weight = scales[rows], weight[rows]
    scale[first[np.bincount(own, scale, len(first)) == 0]] = 1
    scales[rows] = scale * (np.bincount(own, weight) / np.bincount(own, weight * scale))[own]
