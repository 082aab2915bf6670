"""Gives addresses and prefixes a row each in a table, a column of addresses at a time."""

import os
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import group, mix
from floodline_agent.packets.columns import address_hash, address_parts, is_ipv4
from floodline_proto.traffic import prefix_masks

Halves = NDArray[np.uint64]
Places = NDArray[np.intp]

MISSING = -1

_SLOTS_FOR_EACH = 4
# Or a sender could choose addresses that all want one slot. No result depends on it.
_SECRET = np.uint64(int.from_bytes(os.urandom(8)))


class AddressIndex:
    """A hash table. Rows are numbered in the order in which their addresses were added."""

    def __init__(self) -> None:
        self.hi = self.lo = self._keys = np.zeros(0, np.uint64)
        self._rebuild()

    def __len__(self) -> int:
        return len(self.lo)

    def find(self, hi: Halves, lo: Halves) -> Places:
        """The row of each address, or MISSING."""
        if not len(self):
            return np.full(len(lo), MISSING)
        keys = _keys(hi, lo)
        slots = self._slots(keys)
        rows = self._table.take(slots).astype(np.intp)
        astray = np.flatnonzero(self._keys.take(rows) != keys)
        while len(astray := astray[rows[astray] != MISSING]):
            slots[astray] = (slots[astray] + 1) % len(self._table)
            rows[astray] = self._table.take(slots[astray])
            astray = astray[self._keys.take(rows[astray]) != keys[astray]]
        return rows

    def add(self, hi: Halves, lo: Halves) -> tuple[Places, Places]:
        """Takes addresses that it lacks, which may repeat. Returns where each new one first stands, and each's row."""
        _, firsts, numbers = group(address_hash(hi, lo))
        known, self._keys = len(self), np.concatenate((self._keys, _keys(hi[firsts], lo[firsts])))
        self.hi, self.lo = np.concatenate((self.hi, hi[firsts])), np.concatenate((self.lo, lo[firsts]))
        if len(self) * _SLOTS_FOR_EACH > len(self._table):
            self._rebuild()
        else:
            self._enter(np.arange(known, len(self)))
        return firsts, known + numbers

    def keep(self, rows: Places) -> None:
        """These become rows 0, 1, 2 and so on."""
        self.hi, self.lo, self._keys = self.hi[rows], self.lo[rows], self._keys[rows]
        self._rebuild()

    def _rebuild(self) -> None:
        bits = (2 * _SLOTS_FOR_EACH * (len(self) + 8)).bit_length()
        self._table, self._shift = np.full(1 << bits, MISSING, np.int32), np.uint64(64 - bits)
        self._enter(np.arange(len(self)))

    def _enter(self, rows: Places) -> None:
        slots = self._slots(self._keys[rows])
        while len(rows):
            free = self._table[slots] == MISSING
            self._table[slots[free]] = rows[free]
            left = self._table[slots] != rows
            rows, slots = rows[left], (slots[left] + 1) % len(self._table)

    def _slots(self, keys: Halves) -> NDArray[np.int64]:
        return (keys >> self._shift).view(np.int64)


def _keys(hi: Halves, lo: Halves) -> Halves:
    return mix(address_hash(hi, lo) ^ _SECRET)


class PrefixIndex:
    """Prefixes may lie inside one another. A network of one address is no prefix."""

    def __init__(self, networks: Iterable[IPv4Network | IPv6Network]) -> None:
        prefixes = {
            (128 - network.max_prefixlen + network.prefixlen, *address_parts(str(network.network_address)))
            for network in networks
            if network.num_addresses > 1
        }
        self.length, self.hi, self.lo = np.array(sorted(prefixes), np.uint64).reshape(-1, 3).T
        self._by_length: list[tuple[int, AddressIndex, Places]] = []
        # The next wider prefix around each.
        self.parent = np.full(len(prefixes), MISSING)
        for length in sorted({length for length, _, _ in prefixes}):
            rows, index = np.flatnonzero(self.length == length), AddressIndex()
            self.parent[rows] = self.narrowest(self.hi[rows], self.lo[rows])
            self._by_length.append((length, index, rows[index.add(self.hi[rows], self.lo[rows])[0]]))

    def __len__(self) -> int:
        return len(self.lo)

    def narrowest(self, hi: Halves, lo: Halves) -> Places:
        """The row of the narrowest prefix around each address, or MISSING."""
        found = np.full(len(lo), MISSING)
        for length, index, rows in self._by_length:
            hi_mask, lo_mask = prefix_masks(length)
            places = index.find(hi & hi_mask, lo & lo_mask)
            # As it is held, all of IPv4 lies inside ::/0.
            inside = (places != MISSING) & ((length >= 96) | ~is_ipv4(hi, lo))
            found[inside] = rows[places[inside]]
        return found
