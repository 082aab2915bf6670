"""What the detector suspects: the little of it that tells an attack's tries from those of honest clients."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network

from floodline_proto.reports import is_suspect
from floodline_proto.v1.packets_pb2 import PacketEvidence

MOST_ATTACKS = 64
"""The heaviest of a wider attack's targets are followed as under attack."""

# Tries that were made during the attack may fail after it.
_LINGERS = 3
_MOST_SOURCES = 256
_network = lru_cache(maxsize=MOST_ATTACKS)(ip_network)


@dataclass(slots=True)
class Attack:
    start: int
    last: float
    # Forest A or a ceiling says so, and not forest B alone.
    is_certain: bool = False
    vectors: set[str] = field(default_factory=set)
    # Those that hold connections. Any other source may be forged.
    sources: set[str] = field(default_factory=set)

    @property
    def is_over_connections(self) -> bool:
        return not self.vectors.isdisjoint(("http-flood", "slowloris"))


class Attacks:
    def __init__(self) -> None:
        self.by_target: dict[str, Attack] = {}
        self._ahead: deque[PacketEvidence] = deque()
        self._due = 0

    def hear(self, evidence: Iterable[PacketEvidence]) -> None:
        """It may run ahead of the packets, as when a file is read in large batches."""
        # The packets have caught up with what was heard before, even if their times have jumped back since.
        self._due = len(self._ahead)
        self._ahead.extend(one for one in evidence if any(map(is_suspect, one.targets)))

    def are_near(self, now: int) -> bool:
        return bool(self.by_target) or bool(self._ahead and self._ahead[0].end <= now)

    def advance(self, now: int) -> list[Attack]:
        """Returns those that are new."""
        self.by_target = {name: one for name, one in self.by_target.items() if abs(now - one.last) <= _LINGERS}
        new = []
        while self._ahead and (self._due or self._ahead[0].end <= now):
            evidence, self._due = self._ahead.popleft(), max(self._due - 1, 0)
            for window in evidence.targets[:MOST_ATTACKS]:
                if window.outbound or not is_suspect(window):
                    continue
                if (attack := self.by_target.get(window.target)) is None:
                    if len(self.by_target) >= MOST_ATTACKS:
                        continue
                    start = math.floor(window.first_packet or evidence.start)
                    new.append(attack := self.by_target.setdefault(window.target, Attack(start, evidence.end)))
                attack.last = evidence.end
                attack.is_certain |= window.forest_a.attack or window.over_ceiling
                attack.vectors.update(vector.name for vector in window.fingerprint.vectors)
                if attack.is_over_connections and len(attack.sources) < _MOST_SOURCES:
                    attack.sources.update(source for rule in window.fingerprint.matches for source in rule.sources)
                    attack.sources.update(top.name for top in window.fingerprint.top_sources if top.share >= 0.2)
        return new

    def on(self, address: IPv4Address | IPv6Address) -> Attack | None:
        if attack := self.by_target.get(str(address)):
            return attack
        prefixes = (name for name in self.by_target if "/" in name)
        return next((self.by_target[name] for name in prefixes if address in _network(name)), None)
