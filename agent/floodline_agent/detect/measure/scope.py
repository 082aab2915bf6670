"""Which packets are ours to judge, and in which direction."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.sample import Rows, select
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets

Network = IPv4Network | IPv6Network

# The unmatched share follows about this many of the latest packets.
_SHARE_MEMORY = 100_000


@dataclass(frozen=True, slots=True)
class Place:
    """A mask is None where it would say the same of every packet: watched, inbound and not allowed."""

    watched: NDArray[np.bool_] | None
    outbound: NDArray[np.bool_] | None
    allowed: NDArray[np.bool_] | None


def within(inner: Network, outer: Network) -> bool:
    return inner.prefixlen >= outer.prefixlen and inner.network_address in outer


class Scope:
    def __init__(self, settings: PacketSettings, own_addresses: Iterable[object] = ()) -> None:
        self._settings = settings
        self._allowed = NetworkSet(settings.allow_sources)
        self._packets = self._unmatched = 0.0
        self.set_own_addresses(own_addresses)

    def set_own_addresses(self, addresses: Iterable[object]) -> None:
        self._own = [ip_network(str(address), strict=False) for address in addresses]
        self._networks = list(self._settings.protect) or self._own
        self._protected = NetworkSet(self._networks)

    @property
    def unmatched_share(self) -> float:
        return self._unmatched / self._packets if self._packets else 0

    def is_local(self, target: Network) -> bool:
        return any(within(target, own) for own in self._own)

    def is_allowed_target(self, target: Network) -> bool:
        return any(within(target, allowed) for allowed in self._settings.allow_targets)

    def narrow(self, prefix: Network, seen: Network) -> Network:
        """`prefix`, cut down to the protected network that holds all the addresses `seen`, if that is smaller."""
        around = [network for network in self._networks if within(seen, network)]
        widest = min(around, key=lambda network: network.prefixlen, default=prefix)
        return widest if widest.prefixlen > prefix.prefixlen else prefix

    def place(self, packets: Packets, stands_for: NDArray[np.float32] | None) -> Place:
        allowed = self._allowed.contains(packets.src_hi, packets.src_lo) if self._allowed else None
        if not self._protected:
            return Place(None, None, allowed)
        inbound = self._protected.contains(packets.dst_hi, packets.dst_lo)
        weight = packets.weight if stands_for is None else packets.weight * stands_for
        if inbound.all():
            self._tally(float(weight.sum()), 0)
            return Place(None, None, allowed)
        outbound = ~inbound & self._protected.contains(packets.src_hi, packets.src_lo)
        watched = inbound | outbound
        self._tally(float(weight.sum()), float((weight * ~watched).sum()))
        return Place(watched, outbound, allowed)

    def inbound(self, packets: Packets) -> NDArray[np.intp]:
        if not self._protected:
            return np.arange(len(packets))
        return np.flatnonzero(self._protected.contains(packets.dst_hi, packets.dst_lo))

    def keep_watched(self, rows: Rows) -> Rows:
        """The rows that are to or from a protected address, marked with their direction."""
        if not self._protected:
            return rows
        inbound = self._protected.contains(rows["dst_hi"], rows["dst_lo"])
        rows["outbound"] = ~inbound
        return select(rows, inbound | self._protected.contains(rows["src_hi"], rows["src_lo"]))

    def _tally(self, packets: float, unmatched: float) -> None:
        kept = _SHARE_MEMORY / (_SHARE_MEMORY + packets)
        self._packets, self._unmatched = self._packets * kept + packets, self._unmatched * kept + unmatched
