"""Gives addresses and prefixes a row each in a table, a column of addresses at a time."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import address_hash, address_parts, is_ipv4
from floodline_proto.traffic import prefix_masks

Halves = NDArray[np.uint64]
Places = NDArray[np.intp]

MISSING = -1


class AddressIndex:
    """Rows are numbered in the order in which their addresses were added."""

    def __init__(self) -> None:
        self.hi = self.lo = self._sorted_keys = np.zeros(0, np.uint64)
        self._rows = np.zeros(0, np.intp)

    def __len__(self) -> int:
        return len(self.lo)

    def find(self, hi: Halves, lo: Halves) -> Places:
        """The row of each address, or MISSING."""
        if not len(self):
            return np.full(len(lo), MISSING)
        keys = address_hash(hi, lo)
        places = self._sorted_keys.searchsorted(keys, side="right") - 1
        return np.where(self._sorted_keys[places] == keys, self._rows[places], MISSING)

    def add(self, hi: Halves, lo: Halves) -> Places:
        """Takes addresses that it lacks, which may repeat. Returns where each new row's address first stands."""
        keys, firsts = np.unique(address_hash(hi, lo), return_index=True)
        places = self._sorted_keys.searchsorted(keys)
        self._sorted_keys = np.insert(self._sorted_keys, places, keys)
        self._rows = np.insert(self._rows, places, len(self) + np.arange(len(keys)))
        self.hi, self.lo = np.concatenate((self.hi, hi[firsts])), np.concatenate((self.lo, lo[firsts]))
        return firsts

    def keep(self, rows: Places) -> None:
        """These become rows 0, 1, 2 and so on."""
        self.hi, self.lo = self.hi[rows], self.lo[rows]
        keys = address_hash(self.hi, self.lo)
        self._rows = keys.argsort()
        self._sorted_keys = keys[self._rows]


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
            self._by_length.append((length, index, rows[index.add(self.hi[rows], self.lo[rows])]))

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
