"""How much the watched interfaces can take in, each by its own link."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_agent.packets.live import interfaces
from floodline_agent.packets.live.links import Link

_COUNTED_ROWS = 256


class Capacity:
    def __init__(self, watched: Sequence[Link] = (), links: Sequence[Link] = ()) -> None:
        """The members of a bond are one link."""
        self._members: dict[int, list[int]] = {}
        capacities = {}
        for link in watched:
            whole = link.master if interfaces.is_bonded(link, links) else link.index
            self._members.setdefault(whole, []).append(link.index)
            capacities[whole] = interfaces.capacity(link, links)
        self._capacities = np.array(list(capacities.values()))
        self._recent_bytes = np.zeros(len(capacities))

    def count(self, packets: Packets, interface: NDArray[np.integer], protected: NetworkSet) -> None:
        if len(self._members) < 2 or not self._capacities.any():
            return
        rows = slice(None, None, len(packets) // _COUNTED_ROWS + 1)
        sizes = packets.weight[rows] * packets.length[rows] * rows.step
        if protected:
            sizes *= protected.contains(packets.dst_hi[rows], packets.dst_lo[rows])
        fresh = [sizes[np.isin(interface[rows], members)].sum() for members in self._members.values()]
        self._recent_bytes = 0.9 * self._recent_bytes + fresh

    @property
    def bits_per_second(self) -> float:
        """The inbound total that fills the fullest link, as traffic is now shared among them; 0 if that is unknown."""
        if not self._recent_bytes.any():
            return float(self._capacities.max(initial=0))
        fullest = (self._recent_bytes / np.where(self._capacities, self._capacities, np.inf)).max()
        return float(self._recent_bytes.sum() / fullest) if fullest else 0
