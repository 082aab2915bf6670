"""Runs the whole witness on some traffic, and says whether its verdict was right."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_network
from pathlib import Path

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.measure.scope import within
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets
from floodline_proto.v1.packets_pb2 import PacketEvidence
from floodline_training.lab.simulated.scenarios import Scenario

_SMALLEST_LISTED_VECTOR = 0.1
_BATCH = 16384


@dataclass
class Accusation:
    detected: float
    peak_packets_per_second: float = 0
    vector_packets: Counter[str] = field(default_factory=Counter)

    @property
    def vectors(self) -> list[str]:
        least = _SMALLEST_LISTED_VECTOR * self.vector_packets.total()
        return [name for name, packets in self.vector_packets.most_common() if packets >= least]


@dataclass(frozen=True)
class Trial:
    name: str
    # The truth. No vectors means honest traffic.
    target: str
    vectors: tuple[str, ...]
    first_packet: float
    # The time in which there was traffic, without the gaps.
    seconds: float
    # By forest A, which decides alone where no host has symptoms.
    accused: dict[str, Accusation]
    accused_by_b: set[str]
    # Whether any of its traffic was fast enough for a forest to be asked.
    was_scored: bool
    # A surge was reported, which makes an overload.
    surged: bool

    @property
    def found(self) -> bool:
        return self.target in self.accused

    @property
    def delay(self) -> float:
        return max(self.accused[self.target].detected - self.first_packet, 0)

    @property
    def false_incidents(self) -> int:
        return len(self.accused) - (self.found and bool(self.vectors))

    @property
    def is_right(self) -> bool:
        """No accusation of honest traffic; for a flood, one on its target alone, led by one of its vectors."""
        if not self.vectors:
            return not self.accused
        return self.found and len(self.accused) == 1 and self.accused[self.target].vectors[0] in self.vectors


def _hear(packets: Packets, link_bits_per_second: float, models: Path | None) -> Iterator[PacketEvidence]:
    witness = PacketWitness(PacketSettings(), models=models)
    witness.link_bits_per_second = link_bits_per_second
    for start in range(0, len(packets), _BATCH):
        yield from witness.feed(packets.take(slice(start, start + _BATCH)))
    yield from witness.finish()


def first_reports(
    packets: Packets, target: str, link_bits_per_second: float, models: Path | None, since: float = 0
) -> tuple[float, float]:
    """When forest A first convicts the target or an address in it, and when an overload was reported before that.

    Infinite for what never came. The traffic after a conviction is not heard.
    """
    overload = math.inf
    for evidence in _hear(packets, link_bits_per_second, models):
        convicted = (ip_network(window.target) for window in evidence.targets if window.forest_a.attack)
        if evidence.end > since and any(within(network, ip_network(target)) for network in convicted):
            return evidence.end, overload
        if evidence.full_links or any(surge.target == target for surge in evidence.surges):
            overload = min(overload, evidence.end)
    return math.inf, overload


def simulated_trial(scenario: Scenario, models: Path | None) -> Trial:
    packets, attack = scenario.traffic.packets, scenario.traffic.attack
    first = float(packets.time[attack].min()) if attack.any() else 0
    link = scenario.link_bits_per_second
    return run_trial(scenario.name, packets, scenario.target, scenario.vectors, first, models, link)


def run_trial(
    name: str,
    packets: Packets,
    target: str,
    vectors: tuple[str, ...],
    first_packet: float,
    models: Path | None = None,
    link_bits_per_second: float = 0,
) -> Trial:
    accused: dict[str, Accusation] = {}
    accused_by_b, seconds, was_scored, surged = set(), 0.0, False, False
    for evidence in _hear(packets, link_bits_per_second, models):
        seconds += evidence.end - evidence.start
        surged |= bool(evidence.surges)
        for window in evidence.targets:
            was_scored |= window.HasField("forest_a")
            if window.forest_b.attack:
                accused_by_b.add(window.target)
            if window.forest_a.attack:
                accusation = accused.setdefault(window.target, Accusation(evidence.end))
                accusation.peak_packets_per_second = max(accusation.peak_packets_per_second, window.packets_per_second)
                for vector in window.fingerprint.vectors:
                    accusation.vector_packets[vector.name] += round(vector.share * window.packets_per_second) + 1
    # The collector folds an address into a prefix that is attacked with it.
    if vectors and target in accused:
        inside = [other for other in accused if other != target and within(ip_network(other), ip_network(target))]
        accused = {other: accusation for other, accusation in accused.items() if other not in inside}
    return Trial(name, target, vectors, first_packet, seconds, accused, accused_by_b, was_scored, surged)
