"""Shares the `max_bans` slots among floods, the heaviest first.

The victims of one attack are not all heard of at once, and the first need not be the heaviest. So floods that begin
together are a wave. While a wave is small, each of its floods gets a slot at once. When it is large, they wait until it
is complete, and then a ban that was made early in the wave gives way to a clearly heavier flood.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

WAVE = 2.5
# Rates waver, and trading a ban for its equal would only shake the routes.
_CLEARLY_HEAVIER = 1.25


class Shares(NamedTuple):
    """Addresses. A flood that is in none of these waits."""

    granted: list[str]
    refused: list[str]
    # Their bans are to be lifted.
    displaced: list[str]


@dataclass
class _Wave:
    began: float
    # It is small up to this many floods.
    few: int
    members: set[str] = field(default_factory=set)
    # The weight of each flood that got a slot.
    granted: dict[str, float] = field(default_factory=dict)


class Slots:
    def __init__(self) -> None:
        self._wave: _Wave | None = None
        self._asked: set[str] = set()
        self._free = 0
        # The floods for which the last wave lifted bans. They have waited once already.
        self._heirs: set[str] = set()

    def share(
        self, asking: Mapping[str, float], banned: Mapping[str, float], free: int, freeing: int, steady: float
    ) -> Shares:
        """`asking` and `banned` give weights, `asking` from the heaviest down. `freeing` slots await their unban."""
        queue = list(asking)
        # When a slot comes free, all are weighed anew: its ban hid a flood, which may come back and be the heaviest.
        newcomers = asking.keys() - (set() if free > self._free else self._asked)
        self._asked, self._free = set(asking), free
        self._heirs &= set(queue[: free + freeing])
        if newcomers and self._wave is None and not self._heirs:
            self._wave = _Wave(steady, few=max(1, free // 2))
        granted, unserved = queue[:free], queue[free + freeing :]
        if (wave := self._wave) is None:
            return Shares(granted, unserved, [])
        wave.members |= newcomers
        early = {address: max(weight, banned[address]) for address, weight in wave.granted.items() if address in banned}
        if steady - wave.began < WAVE:
            if len(wave.members) > wave.few:
                return Shares([], [] if free or early else unserved, [])
            wave.granted |= {address: asking[address] for address in granted}
            return Shares(granted, unserved, [])
        self._wave = None
        rivals = zip(sorted(early, key=early.__getitem__), unserved, strict=False)
        displaced = [light for light, heavy in rivals if asking[heavy] >= _CLEARLY_HEAVIER * early[light]]
        self._heirs = set(unserved[: len(displaced)])
        return Shares(granted, unserved[len(displaced) :], displaced)
