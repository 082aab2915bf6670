"""The rates in a window: in all, for each address, and against the admin's ceilings."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.describe.targets import Target, subject_of
from floodline_agent.detect.measure.candidates import whole_seconds
from floodline_agent.detect.measure.hashing import group, sorted_order
from floodline_agent.detect.measure.sample import NO_ROWS, Rows, copy, scale_up, select
from floodline_agent.detect.measure.usual.baseline import subject_keys
from floodline_agent.detect.settings import Ceiling
from floodline_agent.packets.columns import NetworkSet


def rates(rows: Rows, end: float) -> tuple[float, float]:
    """Packets and bits a second."""
    if not len(rows):
        return 0, 0
    seconds = float(whole_seconds(rows["time"].min(), end))
    packets, bits = totals([rows])
    return packets / seconds, bits / seconds


def totals(parts: Iterable[Rows]) -> tuple[float, float]:
    """Packets and bits, which are rates where the rows' weights are per second."""
    packets = bits = 0.0
    for rows in parts:
        packets += float(rows["weight"].sum())
        bits += 8 * float(rows["bytes"].sum())
    return packets, bits


def per_second(rows: Rows, end: float) -> Rows:
    rows = copy(rows)
    if len(rows):
        scale_up(rows, 1 / whole_seconds(rows["time"].min(), end))
    return rows


class AddressRates:
    """Every protected address in a window, each direction apart."""

    def __init__(self, rows: Rows, end: float) -> None:
        self._rows = rows
        self.keys, self._example, which = group(subject_keys(rows))
        seconds = whole_seconds(rows["time"].min(), end) if len(rows) else 1
        self.packets = np.bincount(which, rows["weight"]) / seconds
        self.bits = 8 * np.bincount(which, rows["bytes"]) / seconds
        self._which = which
        self.inbound: NDArray[np.bool_] = ~rows["outbound"][self._example]

    def discount_luck(self) -> None:
        """Takes a standard error off each rate. A flood leaves the other addresses few rows of the sample, and those
        that then seem busiest are the lucky ones."""
        rows, weight = self._rows, self._rows["weight"].astype(np.float64)
        stands_for = np.maximum(np.where(rows["from_flows"], rows["records"], weight), 1)
        error = np.sqrt(np.bincount(self._which, weight**2 * (1 - 1 / stands_for)))
        sure = 1 - error / np.maximum(np.bincount(self._which, weight), 1e-9)
        self.packets, self.bits = self.packets * sure, self.bits * sure

    def target(self, index: int) -> Target:
        return subject_of(self._rows[self._example[index]])

    def rows_of(self, target: Target) -> Rows:
        if not target.is_address:
            return select(self._rows, target.holds(self._rows))
        place = int(np.searchsorted(self.keys, target.key))
        if place == len(self.keys) or self.keys[place] != target.key:
            return NO_ROWS
        order, starts = self._by_address
        return self._rows.take(order[starts[place] : starts[place + 1]])

    @cached_property
    def _by_address(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        return sorted_order(self._which), np.concatenate(([0], np.cumsum(np.bincount(self._which))))

    def busiest(self, count: int) -> list[int]:
        return [index for index in np.argsort(-self.packets * self.inbound)[:count].tolist() if self.inbound[index]]

    def inside(self, networks: NetworkSet) -> NDArray[np.bool_]:
        return networks.contains(self._rows["dst_hi"][self._example], self._rows["dst_lo"][self._example])


class Ceilings:
    def __init__(self, ceilings: Sequence[Ceiling]) -> None:
        self._ceilings = [(ceiling, NetworkSet(ceiling.networks)) for ceiling in ceilings]
        self.lowest_packets = min((one.packets_per_second or np.inf for one in ceilings), default=np.inf)
        self.lowest_bits = min((one.bits_per_second or np.inf for one in ceilings), default=np.inf)

    def passed(self, rows: Rows, end: float) -> list[Target]:
        """The worst first."""
        if not self._ceilings:
            return []
        addresses = AddressRates(select(rows, ~rows["allowed"] & ~rows["outbound"]), end)
        over = np.zeros(len(addresses.keys), bool)
        for ceiling, networks in self._ceilings:
            above = addresses.packets > (ceiling.packets_per_second or np.inf)
            above |= addresses.bits > (ceiling.bits_per_second or np.inf)
            over |= above & addresses.inside(networks) if networks else above
        worst = np.flatnonzero(over)[np.argsort(-addresses.packets[over])]
        return [addresses.target(index) for index in worst.tolist()]
