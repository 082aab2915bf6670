"""Suspect traffic as agents reported it, and which of it a host's symptoms speak against."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from floodline_agent.vote import Logs
from floodline_collector.fusion.evidence import AllConditions, Conditions, Entry
from floodline_collector.fusion.vantage import Vantage
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.service import as_network
from floodline_common.networks import PRIVATE_NETWORKS
from floodline_proto.reports import MOST_SUSPECTS, attack_rates, is_suspect
from floodline_proto.v1.packets_pb2 import PacketEvidence, TargetWindow

NAMED_VECTOR_SHARE = 0.1
LONGEST_DELAY = 7200
# Traffic and symptoms that are no more seconds apart than this came together.
_TOGETHER = 3
_SYMPTOMS = Logs.STRAY_SYMPTOM, Logs.LASTING_SYMPTOMS


class Flood(NamedTuple):
    target: str
    vectors: frozenset[str]

    def is_same(self, other: "Flood") -> bool:
        one_kind = self.vectors == other.vectors or not self.vectors.isdisjoint(other.vectors)
        return one_kind and as_network(self.target).overlaps(as_network(other.target))


@dataclass(slots=True, eq=False)
class Sighting:
    """One agent's suspect window on one target."""

    vantage: Vantage
    clock_offset: float
    seconds: range
    judged: float
    delay: float
    # What all the floods in its report take of the link.
    link_share: float
    flood: Flood
    # The attack's own.
    packets_per_second: float
    bits_per_second: float
    window: TargetWindow

    @property
    def needs_symptoms(self) -> bool:
        """Forest B alone convicts nothing."""
        return not (self.window.forest_a.attack or self.window.over_ceiling)


# With its delay and its suspects.
_Part = tuple[PacketEvidence, float, list[TargetWindow]]


def sightings_in(heard: Iterable[Heard]) -> Iterator[Sighting]:
    # Evidence on very many targets comes in parts, which have the same times.
    wholes: dict[tuple[str, float, str, float, float], list[_Part]] = defaultdict(list)
    for agent, offset, report in heard:
        for evidence in report.packets[:]:
            if some := list(filter(is_suspect, evidence.targets[:])):
                delay = report.delay if 0 < report.delay <= LONGEST_DELAY else 0
                wholes[agent, offset, evidence.view, evidence.start, evidence.end].append((evidence, delay, some))
    for (agent, offset, view, start, end), parts in wholes.items():
        seconds = seconds_of(start + offset, end + offset)
        windows = [window for _, _, some in parts for window in some]
        for evidence, delay, some in parts:
            shares = {outbound: _link_share(evidence, windows, outbound) for outbound in (False, True)}
            for window in some:
                vectors = frozenset(v.name for v in window.fingerprint.vectors if v.share >= NAMED_VECTOR_SHARE)
                yield Sighting(
                    Vantage(window.local, agent, view),
                    offset,
                    seconds,
                    end + offset,
                    delay,
                    shares[window.outbound],
                    Flood(window.target, vectors),
                    *attack_rates(window),
                    window,
                )


def _link_share(evidence: PacketEvidence, suspects: Sequence[TargetWindow], outbound: bool) -> float:
    if not evidence.link_bits_per_second:
        return 0
    rates: dict[str, float] = {}
    for window in suspects:
        if window.outbound == outbound:
            rates[window.target] = max(attack_rates(window)[1], rates.get(window.target, 0))
    # A NAT router may report one flood twice: on its public address, and on the inside one.
    sides = (math.fsum(rate for target, rate in rates.items() if _is_private(target) == side) for side in (False, True))
    # A prefix and an address in it count the same packets, so the sum is held to the inbound total.
    together = 0 if outbound else min(max(sides), evidence.bits_per_second)
    return max([*rates.values(), together]) / evidence.link_bits_per_second


@lru_cache(maxsize=4 * MOST_SUSPECTS)
def _is_private(target: str) -> bool:
    return any(map(as_network(target).overlaps, PRIVATE_NETWORKS))


class Blame:
    """A symptom speaks against the traffic that explains it best, and convicts no other.

    That is a flood which is an attack even without it; failing one, the suspect traffic that came nearest in time.
    """

    def __init__(self, sightings: Sequence[Sighting], logs: AllConditions, window: float) -> None:
        self._sightings, self._logs, self._window = sightings, logs, window
        self._against: dict[Flood, Conditions] = {}

    def logs_against(self, flood: Flood) -> Conditions:
        """The logs of its hosts, less the symptoms that other traffic explains, or may yet explain."""
        if flood not in self._against:
            until = self._seen_late_until.get(flood, math.inf) + _TOGETHER
            self._against[flood] = Conditions(
                entry
                for entry in self._logs.speaking_for(flood.target).all
                if entry not in self._blamed
                or (entry.seconds.start <= until and any(map(flood.is_same, self._blamed[entry])))
            )
        return self._against[flood]

    @cached_property
    def _seen_late_until(self) -> dict[Flood, float]:
        """Logs run ahead of late flows, so what caused a symptom after this time may be still to come."""
        until: dict[Flood, float] = {}
        for sighting in self._sightings:
            seen = sighting.judged if sighting.delay > _TOGETHER else math.inf
            until[sighting.flood] = max(seen, until.get(sighting.flood, seen))
        return until

    @cached_property
    def _blamed(self) -> dict[Entry, list[Flood]]:
        seen: dict[tuple[bool, Flood], set[int]] = defaultdict(set)
        for sighting in self._sightings:
            if not sighting.window.outbound:
                seen[sighting.needs_symptoms, sighting.flood].update(sighting.seconds)
        # For each entry, the floods by how poorly they explain it.
        claims: dict[Entry, dict[int, list[Flood]]] = defaultdict(lambda: defaultdict(list))
        for (needs_symptoms, flood), unsorted in seen.items():
            seconds, logs = sorted(unsorted), self._logs.speaking_for(flood.target)
            for heard in _SYMPTOMS:
                for entry in logs.entries(heard, seconds, self._window):
                    rank = max(_distance(seconds, entry.seconds.start), _TOGETHER) if needs_symptoms else 0
                    claims[entry][rank].append(flood)
        return {entry: floods[min(floods)] for entry, floods in claims.items()}


def _distance(seconds: Sequence[int], second: int) -> int:
    place = bisect_left(seconds, second)
    return min(abs(other - second) for other in seconds[max(place - 1, 0) : place + 1])
