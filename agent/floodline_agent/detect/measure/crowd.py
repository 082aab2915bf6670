"""Samples the flows of a crowd: tens of thousands of addresses, nearly all of them too quiet to be judged.

The busiest addresses of each class keep their rows and their exact counts. Other conversations stay or go whole, so
that a reply keeps its request. Following them all would sweep every conversation out of memory within a second.
"""

import math

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, group, mix, slots
from floodline_agent.detect.measure.traffic_class import (
    CLASS_COUNT,
    FLOOR_OF_CLASS,
    SEGMENTS,
    TrafficClass,
    class_table,
)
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
# So many more are busy by their rows: a flood of small flows may have fewer packets than a hundred single downloads.
_BUSY_BY_ROWS = 24
# Rows a second, below which an address has too few to be judged.
_FEWEST = 2
_LARGEST_UNIT = 100
# Headers alone put nothing in this class, so QUIC is ranked in it, where its downloads crowd out no other datagrams.
_QUIC, _QUIC_PORT = TrafficClass.UDP_STREAM, 443
# Segments are nearly always honest, and would crowd out a flood.
_PRESSURE = 1 / FLOOR_OF_CLASS / np.where(SEGMENTS, 30, 1)
# A conversation keeps to one family: TCP, QUIC or the rest. So a few queries need not keep all of a server's downloads.
_IS_TCP = SEGMENTS | class_table(TrafficClass.SYN, TrafficClass.SYN_ACK, TrafficClass.RESET)
_FAMILY = np.select([_IS_TCP, class_table(_QUIC)], [0, 1], 2)
_IN_FAMILY = np.eye(3)[_FAMILY]

Chances = NDArray[np.float32]


class Crowd:
    def __init__(self) -> None:
        # Fading sums: of all rows, and of the rows and packets to each slot of addresses in each class.
        self._total, self._rows, self._packets = 0.0, *np.zeros((2, CLASS_COUNT, 1 << _SLOT_BITS), np.float32)
        # What one row adds to those tables. It grows, which is as if they faded.
        self._unit = 1.0
        # The seconds that they stand for.
        self._seconds, self._faded_at = 0.0, -math.inf
        # Busy slots are numbered from 1 on. In a crowd, each number has a chance for each class.
        self._number_of_slot = np.zeros(1 << _SLOT_BITS, np.int32)
        self._chances: Chances | None = None
        self._chance = 1.0

    def scales(
        self, packets: Packets, classes: NDArray[np.uint8], scale: Chances | None, is_wide: bool
    ) -> Chances | None:
        """For how many of these rows each stands, or 0 if it goes. `scale` is that of an earlier thinning."""
        now = float(packets.time[-1])
        self._total += len(packets)
        is_due = abs(now - self._faded_at) >= _RANKED_EVERY
        if self._total < CROWD * min(self._seconds + _RANKED_EVERY, _MEMORY) / 2 and self._chances is None:
            self._total *= self._fade(now) if is_due else 1
            return None
        source, destination = address_hash(packets.src_hi, packets.src_lo), address_hash(packets.dst_hi, packets.dst_lo)
        is_quic = (classes == TrafficClass.UDP.value) & (
            (packets.src_port == _QUIC_PORT) | (packets.dst_port == _QUIC_PORT)
        )
        kinds, slot = classes + is_quic * np.uint8(_QUIC - TrafficClass.UDP), slots(destination, _SLOT_BITS)
        cell = kinds.astype(np.intp) << _SLOT_BITS | slot
        np.add.at(self._rows.reshape(-1), cell, unit := np.full(len(cell), self._unit, np.float32))
        np.add.at(self._packets.reshape(-1), cell, packets.weight * (unit if scale is None else unit * scale))
        if is_due:
            self._rank(self._fade(now), _BUSY_IF_WIDE if is_wide else _BUSY)
        if self._chances is None:
            return None
        own, senders = (
            self._number_of_slot.take(end) * CLASS_COUNT + kinds for end in (slot, slots(source, _SLOT_BITS))
        )
        own_chance = self._chances.take(own)
        chance = np.maximum(own_chance, self._chances.take(senders))
        # A row that stands for many packets is the more likely to stay.
        np.maximum(chance, packets.weight * np.float32(self._chance / packets.weight.mean()), out=chance)
        # The same for both directions, and new each second, or a lucky long flow would become a heavy one.
        source += destination + (packets.src_port ^ packets.dst_port) + packets.time.astype(np.uint64)
        luck = (mix(mix(source)) >> np.uint64(40)).astype(np.float32) * np.float32(2**-24)
        scales: Chances = np.divide(luck < chance, np.minimum(chance, 1), dtype=np.float32)
        _make_exact(scales, np.flatnonzero((own_chance > 0) & (own_chance < 1)), own, packets.weight)
        return scales

    def are_busy(self, hi: Keys, lo: Keys) -> NDArray[np.bool_]:
        """Which of these addresses have their exact counts."""
        if self._chances is None:
            return np.ones(len(lo), np.bool_)
        return self._number_of_slot.take(slots(address_hash(hi, lo), _SLOT_BITS)) > 0

    def _fade(self, now: float) -> float:
        elapsed, self._faded_at = min(abs(now - self._faded_at), 10 * _MEMORY), now
        fade = math.exp(-elapsed / _MEMORY)
        self._seconds = (self._seconds + min(elapsed, _MEMORY)) * fade
        return fade

    def _rank(self, fade: float, most_busy: int) -> None:
        self._total *= fade
        self._unit /= fade
        if self._unit > _LARGEST_UNIT:
            self._rows /= self._unit
            self._packets /= self._unit
            self._unit = 1.0
        seconds = max(self._seconds, _RANKED_EVERY)
        cells = np.flatnonzero(self._rows >= _FEWEST * max(seconds, 2) * self._unit)
        kinds, packets = cells >> _SLOT_BITS, self._packets.take(cells)
        rates, is_busy = self._rows.take(cells) / (seconds * self._unit), np.ones(len(cells), np.bool_)
        for kind in np.flatnonzero(np.bincount(kinds) > most_busy).tolist():
            own = slice(*kinds.searchsorted([kind, kind + 1]))
            is_busy[own] = _are_highest(packets[own], most_busy) | _are_highest(rates[own], _BUSY_BY_ROWS)
        cells, kinds, packets, rates = cells[is_busy], kinds[is_busy], packets[is_busy], rates[is_busy]
        self._chances = None
        if (crowd := self._total / seconds - rates.sum()) <= CROWD:
            return
        quota = np.full(len(cells), _OF_AN_ADDRESS)
        quota[np.argsort(-packets * _PRESSURE[kinds])[:_BUSIEST]] = _OF_THE_BUSIEST
        busy, owners = np.unique_inverse(cells % (1 << _SLOT_BITS))
        # An address's other families keep enough rows to show what else it gets, and that it answers.
        of_families = self._rows.take(busy, axis=1).T @ _IN_FAMILY / (seconds * self._unit)
        chances = _OF_AN_ADDRESS / np.maximum(of_families, _OF_AN_ADDRESS)
        np.maximum.at(chances, (owners, _FAMILY[kinds]), np.minimum(quota / rates, 1))
        self._number_of_slot[:], self._number_of_slot[busy] = 0, np.arange(1, len(busy) + 1)
        self._chances = np.concatenate((np.zeros(CLASS_COUNT), chances[:, _FAMILY].ravel()), dtype=np.float32)
        self._chance = _OF_THE_CROWD / crowd


def _are_highest(values: NDArray[np.floating], most: int) -> NDArray[np.bool_]:
    return np.asarray(values > np.partition(values, -most - 1)[-most - 1])


def _make_exact(scales: Chances, rows: NDArray[np.intp], cells: NDArray[np.integer], weight: Chances) -> None:
    """Among these rows, those that stay come to stand for just the packets of their cell."""
    scale, weight, cell = scales.take(rows), weight.take(rows), cells.take(rows).astype(np.intp)
    # A cell whose rows all go keeps its first.
    unlucky = np.flatnonzero(np.bincount(cell, scale).take(cell) == 0)
    scale[unlucky[group(cell[unlucky].view(np.uint64))[1]]] = 1
    scales[rows] = scale * np.bincount(cell, weight).take(cell) / np.bincount(cell, weight * scale).take(cell)
