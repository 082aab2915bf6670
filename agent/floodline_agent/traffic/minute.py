"""One minute's traffic by link, prefix and address, in tables of a bounded size."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import Packets, is_blank, picked
from floodline_agent.traffic.index import MISSING, AddressIndex, Halves, Places
from floodline_agent.traffic.tally import Runs, Tally, amounts_of
from floodline_agent.traffic.zones import Mask, Protected, Zones
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP
from floodline_proto.traffic import ADDRESS, COUNT, IN, MOST_ADDRESSES, OUT, Rows, busiest

# A table that is full keeps its busiest addresses. The rest still count for their prefixes and the link.
_FULL, _KEPT = 1 << 16, 2 * MOST_ADDRESSES
_RUNS_AT_ONCE, _WORTH_COUNTING, _MOST_WAITING = 16384, 65536, 32

_PROTOCOL = np.full(256, 3, np.uint8)
_PROTOCOL[[TCP, UDP, ICMP, ICMPV6]] = 0, 1, 2, 2


class _Waiting(NamedTuple):
    """Runs, with the protected address of each and whether the link carried it."""

    hi: Halves
    lo: Halves
    on_link: Mask
    runs: Runs


class Minute:
    def __init__(self, start: int, protected: Protected) -> None:
        self.start, self.protected = start, protected
        self._waiting: tuple[list[_Waiting], list[_Waiting]] = [], []
        self._index, self._zones = AddressIndex(), Zones(protected)
        self._zone = np.zeros(0, np.intp)
        self._addresses = Tally(), Tally()
        self._groups = Tally(self._zones.group_count), Tally(self._zones.group_count)

    def add(self, packets: Packets) -> None:
        second = (packets.time - self.start).clip(0, 59).astype(np.uint8)
        inbound, outbound = self.protected.directions(packets)
        if not self.protected.networks:
            # Only an address that has received something counts as a sender, or every forged source would.
            self._waiting[IN].append(_runs(packets, inbound, second, packets.dst_hi, packets.dst_lo, inbound))
            self._count(IN)
            outbound = self._index.find(packets.src_hi, packets.src_lo) != MISSING
        elif inbound.any():
            self._waiting[IN].append(_runs(packets, inbound, second, packets.dst_hi, packets.dst_lo, inbound))
        if outbound.any():
            # What passes between two protected addresses counts for both, and once for the link.
            self._waiting[OUT].append(_runs(packets, outbound, second, packets.src_hi, packets.src_lo, ~inbound))
        for direction, waiting in enumerate(self._waiting):
            if sum(len(part.lo) for part in waiting) >= _WORTH_COUNTING or len(waiting) >= _MOST_WAITING:
                self._count(direction)

    def rows(self) -> tuple[Rows, Rows]:
        """The link's, the total's, the prefixes' and the addresses'; and a row for each named link."""
        self._count(IN)
        self._count(OUT)
        addresses = _rows(self._addresses)
        addresses["hi"], addresses["lo"], addresses["kind"] = self._index.hi, self._index.lo, ADDRESS
        addresses["local"] = self._zones.is_local[self._zone]
        groups, named_links = self._zones.labelled(_rows(self._groups))
        listed = addresses.take(busiest(addresses["sums"], MOST_ADDRESSES))
        return np.frombuffer(groups.tobytes() + listed.tobytes(), COUNT), named_links

    def _count(self, direction: int) -> None:
        if not (waiting := self._waiting[direction]):
            return
        columns: list[NDArray[Any]] = [
            np.concatenate(c) if len(c) > 1 else c[0] for c in zip(*((*w[:3], *w.runs) for w in waiting), strict=True)
        ]
        waiting.clear()
        if ((second := columns[3])[1:] < second[:-1]).any():
            order = second.argsort(kind="stable")
            columns = [column[order] for column in columns]
        for start in range(0, len(second), _RUNS_AT_ONCE):
            hi, lo, on_link, *of_runs = (column[start : start + _RUNS_AT_ONCE] for column in columns)
            rows, runs = self._rows_of(hi, lo), Runs(*of_runs)
            self._addresses[direction].add(rows, runs)
            ways, runs = runs.condensed(2 * self._zone.take(rows) + on_link, 2 * len(self._zones))
            places, groups = self._zones.groups_of(ways)
            self._groups[direction].add(groups, runs.take(places))

    def _rows_of(self, hi: Halves, lo: Halves) -> Places:
        if len(self._index) > _FULL:
            kept = busiest(
                np.stack([tally.sums.sum(axis=2, keepdims=True) for tally in self._addresses], axis=1), _KEPT
            )
            self._zone = self._zone[kept]
            for table in (self._index, *self._addresses):
                table.keep(kept)
        rows = self._index.find(hi, lo)
        if len(new := np.flatnonzero(rows == MISSING)):
            firsts, rows[new] = self._index.add(hi[new], lo[new])
            self._zone = np.concatenate((self._zone, self._zones.of(hi[new[firsts]], lo[new[firsts]])))
            for tally in self._addresses:
                tally.grow(len(self._index))
        return rows


def _runs(packets: Packets, mine: Mask, second: NDArray[np.uint8], hi: Halves, lo: Halves, on_link: Mask) -> _Waiting:
    """A flood is a few long runs, so the tables see next to nothing of it."""
    columns: list[NDArray[Any]] = [packets.weight, packets.length, second, packets.protocol, hi, lo, on_link]
    if not mine.all():
        chosen = np.flatnonzero(mine)
        columns = [picked(column, chosen) for column in columns]
    weight, length, *alike_in = columns
    begins = np.zeros(len(weight), np.bool_)
    begins[0] = True
    for column in alike_in:
        if not is_blank(column):
            begins[1:] |= column[1:] != column[:-1]
    weight = weight.astype(np.float64)
    octets = weight * length
    if 2 * np.count_nonzero(begins) < len(begins):
        starts = np.flatnonzero(begins)
        weight, octets = np.add.reduceat(weight, starts), np.add.reduceat(octets, starts)
        alike_in = [column.take(starts) for column in alike_in]
    second, protocol, hi, lo, on_link = alike_in
    return _Waiting(hi, lo, on_link, Runs(second, _PROTOCOL.take(protocol), amounts_of(weight, octets)))


def _rows(tallies: tuple[Tally, Tally]) -> Rows:
    rows = np.zeros(len(tallies[IN].sums), COUNT)
    for direction, tally in enumerate(tallies):
        rows["sums"][:, direction], rows["peaks"][:, direction] = tally.sums, tally.peaks
    return rows
