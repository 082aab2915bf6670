"""One minute's traffic by link, prefix and address, in tables of a bounded size."""

from collections.abc import Iterable
from ipaddress import ip_network
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_agent.traffic.index import MISSING, AddressIndex, Halves, Places, PrefixIndex
from floodline_agent.traffic.tally import Runs, Tally
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP
from floodline_proto.traffic import ADDRESS, COUNT, IN, LINK, MOST_ADDRESSES, OUT, PREFIX, TOTAL, Rows, busiest

Mask = NDArray[np.bool_]

# A table that is full keeps its busiest addresses. The rest still count for their prefixes and the link.
_FULL, _KEPT = 3 * MOST_ADDRESSES, 2 * MOST_ADDRESSES
_RUNS_AT_ONCE = MOST_ADDRESSES

_PROTOCOL = np.full(256, 3, np.uint8)
_PROTOCOL[[TCP, UDP, ICMP, ICMPV6]] = 0, 1, 2, 2


class Protected:
    """Whose traffic is counted. With no networks and no addresses of its own, that is every destination."""

    def __init__(self, settings: PacketSettings, own_addresses: Iterable[object]) -> None:
        networks, own = list(settings.protect), [ip_network(str(address), strict=False) for address in own_addresses]
        self.networks = NetworkSet(networks or own)
        self.own = NetworkSet(one for one in own if not networks or any(map(one.overlaps, networks)))
        self.prefixes = PrefixIndex(networks)
        self._routes_others = bool(networks and self.own)

    def directions(self, packets: Packets) -> tuple[Mask, Mask]:
        """Which packets count for their destination, and which for their source."""
        if not self.networks:
            return np.ones(len(packets), np.bool_), np.ones(len(packets), np.bool_)
        source, destination = (packets.src_hi, packets.src_lo), (packets.dst_hi, packets.dst_lo)
        inbound, outbound = self.networks.contains(*destination), self.networks.contains(*source)
        if self._routes_others and (inbound & outbound).any():
            # A host does not speak for the neighbours that it talks to: they, or their router, do.
            from_own, to_own = self.own.contains(*source), self.own.contains(*destination)
            return inbound & (to_own | ~from_own), outbound & (from_own | ~to_own)
        return inbound, outbound


class Minute:
    def __init__(self, start: int, protected: Protected) -> None:
        self.start, self.protected = start, protected
        self._index = AddressIndex()
        # For each address, whether it is this machine's, and its narrowest prefix.
        self._local, self._prefix = np.zeros(0, np.bool_), np.zeros(0, np.intp)
        self._addresses = Tally(), Tally()
        self._link, self._total = (Tally(1), Tally(1)), (Tally(1), Tally(1))
        self._prefixes = Tally(len(protected.prefixes)), Tally(len(protected.prefixes))

    def add(self, packets: Packets) -> None:
        second = (packets.time - self.start).clip(0, 59).astype(np.uint8)
        if (second[1:] < second[:-1]).any():
            order = second.argsort(kind="stable")
            packets, second = packets.take(order), second[order]
        inbound, outbound = self.protected.directions(packets)
        # What passes between two protected addresses counts for both, and once for the link.
        for direction, mine, hi, lo, on_link in (
            (IN, inbound, packets.dst_hi, packets.dst_lo, inbound),
            (OUT, outbound, packets.src_hi, packets.src_lo, ~inbound),
        ):
            if direction == OUT and not self.protected.networks:
                # Or every forged source would be taken for a host.
                mine = self._index.find(hi, lo) != MISSING
            if not mine.any():
                continue
            firsts, runs = _runs(packets, mine, second, (hi, lo, on_link))
            for start in range(0, len(firsts), _RUNS_AT_ONCE):
                some = slice(start, start + _RUNS_AT_ONCE)
                self._add_runs(direction, hi[firsts[some]], lo[firsts[some]], on_link[firsts[some]], runs.take(some))

    def rows(self) -> Rows:
        prefixes = self.protected.prefixes
        link, total = _rows(LINK, self._link), _rows(TOTAL, self._total)
        addresses, of_prefixes = _rows(ADDRESS, self._addresses), _rows(PREFIX, self._prefixes)
        addresses["hi"], addresses["lo"], addresses["local"] = self._index.hi, self._index.lo, self._local
        of_prefixes["hi"], of_prefixes["lo"], of_prefixes["length"] = prefixes.hi, prefixes.lo, prefixes.length
        # A prefix with nothing but this machine's traffic is named too, so that the collector can fill it in.
        listed, around = of_prefixes["sums"].sum(axis=(1, 2, 3)) > 0, self._prefix[self._local]
        while len(around := around[around != MISSING]):
            listed[around], around = True, prefixes.parent[around]
        parts = link, total, of_prefixes[listed], addresses[busiest(addresses["sums"], MOST_ADDRESSES)]
        return np.frombuffer(b"".join(part.tobytes() for part in parts), COUNT)

    def _add_runs(self, direction: int, hi: Halves, lo: Halves, on_link: Mask, runs: Runs) -> None:
        rows = self._rows_of(hi, lo)
        self._addresses[direction].add(rows, runs)
        routed = ~self._local[rows]
        for tally, counted in ((self._link, on_link), (self._total, on_link & routed)):
            if count := int(np.count_nonzero(counted)):
                own = runs if count == len(rows) else runs.take(np.flatnonzero(counted))
                tally[direction].add(np.zeros(count, np.intp), own)
        places, prefixes = np.flatnonzero(routed), self._prefix[rows[routed]]
        levels = []
        while (inside := prefixes != MISSING).any():
            places, prefixes = places[inside], prefixes[inside]
            levels.append((places, prefixes))
            prefixes = self.protected.prefixes.parent[prefixes]
        if levels:
            places, prefixes = map(np.concatenate, zip(*levels, strict=True))
            order = places.argsort(kind="stable") if len(levels) > 1 else slice(None)
            self._prefixes[direction].add(prefixes[order], runs.take(places[order]))

    def _rows_of(self, hi: Halves, lo: Halves) -> Places:
        if len(self._index) > _FULL:
            kept = busiest(np.stack([tally.sums for tally in self._addresses], axis=1), _KEPT)
            self._local, self._prefix = self._local[kept], self._prefix[kept]
            for table in (self._index, *self._addresses):
                table.keep(kept)
        rows = self._index.find(hi, lo)
        if len(new := np.flatnonzero(rows == MISSING)):
            added = new[self._index.add(hi[new], lo[new])]
            self._local = np.concatenate((self._local, self.protected.own.contains(hi[added], lo[added])))
            self._prefix = np.concatenate((self._prefix, self.protected.prefixes.narrowest(hi[added], lo[added])))
            for tally in self._addresses:
                tally.grow(len(self._index))
            rows[new] = self._index.find(hi[new], lo[new])
        return rows


def _runs(
    packets: Packets, mine: Mask, second: NDArray[np.uint8], alike_in: Iterable[NDArray[np.generic]]
) -> tuple[Places, Runs]:
    """With the first packet of each. A flood is a few long runs, so the tables see next to nothing of it."""
    chosen = None if mine.all() else np.flatnonzero(mine)
    columns: list[NDArray[Any]] = [packets.weight, packets.length, second, packets.protocol, *alike_in]
    weight, length, *columns = columns if chosen is None else [column[chosen] for column in columns]
    begins = np.zeros(len(weight), np.bool_)
    begins[0] = True
    for column in columns:
        begins[1:] |= column[1:] != column[:-1]
    starts = np.flatnonzero(begins)
    amounts = np.empty((2, len(weight)))
    amounts[0] = weight
    np.multiply(amounts[0], length, out=amounts[1])
    amounts = np.add.reduceat(amounts, starts, axis=1)
    amounts[1] *= 8
    firsts = starts if chosen is None else chosen[starts]
    return firsts, Runs(second[firsts], _PROTOCOL[packets.protocol[firsts]], amounts)


def _rows(kind: int, tallies: tuple[Tally, Tally]) -> Rows:
    rows = np.zeros(len(tallies[IN].sums), COUNT)
    rows["kind"] = kind
    for direction, tally in enumerate(tallies):
        rows["sums"][:, direction], rows["peaks"][:, direction] = tally.sums, tally.peaks
    return rows
