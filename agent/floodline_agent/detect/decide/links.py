"""Notices a link that is full of traffic which is not known to be wanted, whatever the forests make of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.thresholds import AddressRates, rates
from floodline_agent.detect.describe.reasons import MOST_REASONS
from floodline_agent.detect.describe.targets import Target
from floodline_agent.detect.measure.candidates import Candidates
from floodline_agent.detect.measure.features.answers import among
from floodline_agent.detect.measure.features.wanted import are_wanted
from floodline_agent.detect.measure.hashing import Keys, pair_key
from floodline_agent.detect.measure.sample import Rows, select
from floodline_agent.detect.measure.windows import Window
from floodline_agent.detect.settings import Link
from floodline_agent.packets.columns import NetworkSet
from floodline_common.text import format_bit_rate
from floodline_proto.reports import is_suspect
from floodline_proto.v1.packets_pb2 import FullLink, PacketEvidence

# Of a link's capacity, in IP bytes. Framing adds to those, and bursts are lost well before all of it is taken.
FULL = 0.75
# Seconds. A heavy flood is convicted sooner, and is then an attack from the start.
LASTING = 3.0
_MOST_NAMED = 8


@dataclass
class _Link:
    name: str
    networks: NetworkSet
    bits_per_second: float
    # The first and the latest time of the stretch in which it has been full.
    full_since: float = 0
    full_until: float = -np.inf
    told_at: float = -np.inf

    def carries(self, rows: Rows) -> NDArray[np.bool_]:
        inbound: NDArray[np.bool_] = ~rows["outbound"]
        return inbound & self.networks.contains(rows["dst_hi"], rows["dst_lo"]) if self.networks else inbound


@dataclass(frozen=True)
class FullInterface:
    """An exporter's interface. Its load is counted from every row, as a window's sample says too little of it."""

    name: str
    bits_per_second: float
    share: float
    # Each source and destination that it carried, by `pair_key`.
    pairs: Keys


class Links:
    """The sensor's own link, which all inbound traffic comes by, those of some networks, and exporters' interfaces."""

    def __init__(self, links: Sequence[Link]) -> None:
        self._own = _Link("", NetworkSet(), 0)
        self._named = [_Link(link.name, NetworkSet(link.networks), link.megabits * 1e6) for link in links]
        # Asked at the end of each window.
        self.full_interfaces: Callable[[float], list[FullInterface]] = lambda end: []
        self._interfaces: dict[str, _Link] = {}

    def capacities(self, candidates: Candidates | None, own: float) -> NDArray[np.float64] | float:
        """Of the narrowest link that each candidate comes by; 0 where none is known."""
        if candidates is None or not self._named:
            return own
        narrowest = np.full(len(candidates), own or np.inf)
        for link in self._named:
            np.minimum(narrowest, link.bits_per_second, out=narrowest, where=link.carries(candidates.first_rows))
        return np.where(np.isfinite(narrowest), narrowest, 0)

    def least_to_fill(self, own: float) -> float:
        """Bits a second, below which no link is full."""
        if self._interfaces:
            return 0
        return FULL * min([own or np.inf, *(link.bits_per_second for link in self._named)])

    def report(self, window: Window, evidence: PacketEvidence, excepted: Iterable[Target]) -> None:
        """Adds each full link to the window's evidence, or only a reason if wanted traffic fills it."""
        self._own.bits_per_second = own = evidence.link_bits_per_second
        links = [one for one in (self._own, *self._named) if 0 < FULL * one.bits_per_second <= evidence.bits_per_second]
        attacks = (target for target in evidence.targets if target.forest_a.attack and not target.outbound)
        if links and sum(attack.attack_bits_per_second for attack in attacks) >= FULL * own:
            # An attack's evidence says itself how much of the sensor's own link it takes.
            links = [link for link in links if link is not self._own]
        rows, end = window.rows, window.end
        loads = [*self._interface_loads(rows, end)]
        for link in links:
            carried = link.carries(rows)
            loads.append((link, carried, rates(select(rows, carried), end)[1] / link.bits_per_second))
        if not (loads := [(link, carried, share) for link, carried, share in loads if share >= FULL and carried.any()]):
            return
        wanted = are_wanted(rows, window.conntrack, end)
        for ruled_out in excepted:
            wanted |= ruled_out.holds(rows)
        for link, carried, share in loads:
            doubtful = select(rows, carried & ~wanted)
            doubtful_share = float(doubtful["bytes"].sum() / rows["bytes"][carried].sum())
            if doubtful_share < 0.5:
                busiest = _heaviest(select(rows, carried), end)[0]
                for target in evidence.targets:
                    if target.target == busiest and not is_suspect(target):
                        wanted_load = f"{_load(link, share)}, of traffic that was asked for or is answered"
                        target.reasons[:] = [wanted_load, *target.reasons][:MOST_REASONS]
                continue
            if not 0 <= window.start - link.full_until <= LASTING:
                link.full_since = max(float(doubtful["time"].min()), window.start - 1)
            link.full_until = end
            # Each one makes a report, so one a second is enough.
            if end - link.full_since >= LASTING and abs(end - link.told_at) >= 1:
                link.told_at = end
                evidence.full_links.append(_full_link(link, share, doubtful_share, _heaviest(doubtful, end)))

    def _interface_loads(self, rows: Rows, end: float) -> Iterator[tuple[_Link, NDArray[np.bool_], float]]:
        self._interfaces = {
            name: link for name, link in self._interfaces.items() if abs(end - link.full_until) <= LASTING
        }
        for full in self.full_interfaces(end):
            link = self._interfaces.setdefault(full.name, _Link(full.name, NetworkSet(), 0))
            link.bits_per_second = full.bits_per_second
            yield link, among(pair_key(rows["source"], rows["destination"]), full.pairs), full.share


def _load(link: _Link, share: float) -> str:
    return f"{f'the link {link.name}' if link.name else 'the link'} is {min(share, 1):.0%} full"


def _heaviest(rows: Rows, end: float) -> list[str]:
    addresses = AddressRates(rows, end)
    order = np.argsort(-addresses.bits)[:_MOST_NAMED]
    return [addresses.target(index).name for index in order if addresses.bits[index] >= addresses.bits[order[0]] / 4]


def _full_link(link: _Link, share: float, doubtful_share: float, targets: list[str]) -> FullLink:
    reason = (
        f"{_load(link, share)}, with {format_bit_rate(share * link.bits_per_second)}; {doubtful_share:.0%} of that is"
        f" not known to be wanted, most of all to {targets[0]}"
    )
    return FullLink(name=link.name, share=share, since=link.full_since, targets=targets, reason=reason)
