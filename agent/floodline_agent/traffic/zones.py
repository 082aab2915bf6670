"""Whose traffic is counted, and for which links and prefixes besides itself."""

from collections.abc import Iterable
from ipaddress import ip_network

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_agent.traffic.index import MISSING, Halves, Places, PrefixIndex
from floodline_proto.traffic import LINK, PREFIX, TOTAL, Rows

Mask = NDArray[np.bool_]

# The groups are these two, each prefix, and each named link.
_LINK, _TOTAL, _FIRST_PREFIX = 0, 1, 2


class Protected:
    """Whose traffic is counted. With no networks and no addresses of its own, that is every destination."""

    def __init__(self, settings: PacketSettings, own_addresses: Iterable[object]) -> None:
        networks, own = list(settings.protect), [ip_network(str(address), strict=False) for address in own_addresses]
        self.networks = NetworkSet(networks or own)
        self.own = NetworkSet(one for one in own if not networks or any(map(one.overlaps, networks)))
        self.prefixes = PrefixIndex(networks)
        self.links = [NetworkSet(link.networks) for link in settings.links]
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


class Zones:
    """A zone is the addresses that count for the same groups. There are few, so each is worked out in Python."""

    def __init__(self, protected: Protected) -> None:
        self._protected, self._first_link = protected, _FIRST_PREFIX + len(protected.prefixes)
        self.group_count = self._first_link + len(protected.links)
        self.is_local = np.zeros(0, np.bool_)
        self._numbers: dict[tuple[int, tuple[int, ...], bool], int] = {}
        # Two for each zone: the groups of traffic that stays inside, and of traffic that the link carries.
        self._groups: list[list[int]] = []
        self._table = np.zeros((0, 0), np.intp)
        self._named: set[int] = set()

    def __len__(self) -> int:
        return len(self._numbers)

    def of(self, hi: Halves, lo: Halves) -> Places:
        protected = self._protected
        prefix, local = protected.prefixes.narrowest(hi, lo), protected.own.contains(hi, lo)
        behind = [link.contains(hi, lo) for link in protected.links]
        kinds = 2 * prefix + local
        for inside in behind:
            kinds = 2 * np.unique_inverse(kinds).inverse_indices + inside
        _, examples, kinds = np.unique(kinds, return_index=True, return_inverse=True)
        zones = [
            self._number(int(prefix[at]), tuple(n for n, inside in enumerate(behind) if inside[at]), bool(local[at]))
            for at in examples.tolist()
        ]
        if len(self._table) < len(self._groups):
            width = max(map(len, self._groups))
            self._table = np.array([[*groups, *[MISSING] * (width - len(groups))] for groups in self._groups])
            self.is_local = np.array([local for _, _, local in self._numbers])
        return np.array(zones).take(kinds)

    def groups_of(self, ways: Places) -> tuple[Places, Places]:
        """A way is twice a zone, plus one on the link. Returns pairs of a place in `ways` and a group, in order."""
        groups = self._table.take(ways, axis=0)
        places, columns = np.nonzero(groups != MISSING)
        return places, groups[places, columns]

    def labelled(self, groups: Rows) -> tuple[Rows, Rows]:
        """Takes a row for each group. Returns the link's, the total's and those of prefixes in use, and the rest."""
        prefixes, of_prefixes = self._protected.prefixes, groups[_FIRST_PREFIX : self._first_link]
        groups["kind"], groups["kind"][_TOTAL], of_prefixes["kind"] = LINK, TOTAL, PREFIX
        of_prefixes["hi"], of_prefixes["lo"], of_prefixes["length"] = prefixes.hi, prefixes.lo, prefixes.length
        return groups.take([_LINK, _TOTAL, *sorted(self._named)]), groups[self._first_link :]

    def _number(self, prefix: int, links: tuple[int, ...], is_local: bool) -> int:
        if (key := (prefix, links, is_local)) not in self._numbers:
            self._numbers[key], around = len(self._numbers), []
            while prefix != MISSING:
                around.append(_FIRST_PREFIX + prefix)
                prefix = int(self._protected.prefixes.parent[prefix])
            # A prefix with nothing but this machine's traffic is named too, so that the collector can fill it in.
            self._named.update(around)
            inside = [*([] if is_local else around), *(self._first_link + link for link in links)]
            self._groups += [inside, [*inside, _LINK, *([] if is_local else [_TOTAL])]]
        return self._numbers[key]
