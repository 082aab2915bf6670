"""The exporters' interfaces whose capacity is known: from the settings, or from sFlow's counter samples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.settings import Interface

MOST_INTERFACES = 16_384
# A software switch states 10 or 100 Mbit/s for a port whose speed it does not know.
_DOUBTFUL_SPEED = 100e6


@dataclass
class _Ports:
    """Of one exporter."""

    numbers: dict[int, int] = field(default_factory=dict)
    # The same, in order of ifIndex.
    table: NDArray[np.uint64] = field(default_factory=lambda: np.zeros((2, 0), np.uint64))
    agent: int | None = None
    is_relay: bool = False


class Interfaces:
    """Gives each a number from 1 on, which is its place in `names` and `capacities`. A capacity of 0 is unknown."""

    def __init__(self, configured: Iterable[Interface]) -> None:
        self.names, self.capacities = [""], np.zeros(MOST_INTERFACES + 1)
        self._exporters: dict[str, _Ports] = {}
        for one in configured:
            self._set(str(one.exporter.network_address), {one.index: one.megabits * 1e6}, one.name)
        self._first_stated = len(self.names)

    def learn(self, exporter: str, agents: set[int], speeds: Mapping[int, int]) -> None:
        """`agents` are the addresses in its datagrams. A relay has several, whose ports cannot be told apart."""
        if not (speeds or exporter in self._exporters) or (exporter not in self._exporters and self._is_full):
            return
        if stated := {index: speed * (speed > _DOUBTFUL_SPEED) for index, speed in speeds.items()}:
            known = self._exporters.get(exporter, _Ports()).numbers
            self._set(
                exporter, {i: s for i, s in stated.items() if known.get(i, MOST_INTERFACES) >= self._first_stated}
            )
        if ports := self._exporters.get(exporter):
            ports.agent = min(agents, default=None) if ports.agent is None else ports.agent
            ports.is_relay |= bool(agents - {ports.agent})
            if ports.is_relay:
                self.capacities[[number for number in ports.numbers.values() if number >= self._first_stated]] = 0

    def knows(self, exporter: str) -> bool:
        return exporter in self._exporters

    def numbered(self, exporter: str, inputs: NDArray[Any], outputs: NDArray[Any]) -> NDArray[np.uint32]:
        """From each record's two ifIndexes to the number of its input, and 16 bits above it that of its output."""
        indexes, numbers = self._exporters[exporter].table
        wanted = np.array([inputs, outputs], np.uint64)
        places = indexes[:-1].searchsorted(wanted)
        entered, left = (numbers.take(places) * (indexes.take(places) == wanted)).astype(np.uint32)
        return np.asarray(left << 16 | entered)

    @property
    def _is_full(self) -> bool:
        return len(self.names) > MOST_INTERFACES

    def _set(self, exporter: str, speeds: Mapping[int, float], name: str | None = None) -> None:
        ports = self._exporters.get(exporter) or _Ports()
        for index, speed in speeds.items():
            if index not in ports.numbers and index > 0 and speed > 0 and not self._is_full:
                ports.numbers[index] = len(self.names)
                self.names.append(name or f"{exporter} interface {index}")
            if number := ports.numbers.get(index):
                self.capacities[number] = speed
        if len(ports.numbers) > ports.table.shape[1]:
            ports.table, self._exporters[exporter] = np.array(sorted(ports.numbers.items()), np.uint64).T.copy(), ports
