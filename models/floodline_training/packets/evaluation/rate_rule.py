"""FastNetMon's rule, to run beside the forests: an address is attacked while its average rate passes a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from floodline_agent.packets.columns import Packets

AVERAGE_SECONDS = 5
FAIR_SECONDS = 10
"""A shorter capture ends before the average has risen."""


@dataclass(frozen=True)
class Rates:
    packets_per_second: float
    megabits_per_second: float

    def passes(self, limit: "Rates") -> bool:
        return (
            self.packets_per_second >= limit.packets_per_second or self.megabits_per_second >= limit.megabits_per_second
        )

    def __str__(self) -> str:
        limits = {"packets": self.packets_per_second, "Mbit": self.megabits_per_second}
        return " or ".join(f"{limit:,.10g} {unit}" for unit, limit in limits.items() if limit < OFF) or "off"


DEFAULTS = Rates(20_000, 1000)
OFF = 7e6
"""The highest threshold that tuning tries, which no traffic here reaches."""
_LADDER = [step * 10.0**power for power in range(-1, 7) for step in (1, 2, 3, 5, 7)][::-1]
TUNINGS = [Rates(packets, megabits) for packets in _LADDER for megabits in _LADDER]


def peak_rates(inbound: Packets) -> Rates:
    """The highest averages of any one address."""
    _, address = np.unique(inbound.dst_hi ^ inbound.dst_lo, return_inverse=True)
    # An address and a second in one number, with addresses far enough apart that no average spans two.
    cells, cell = np.unique(address << 34 | inbound.time.astype(np.int64), return_inverse=True)
    start = np.searchsorted(cells, cells - AVERAGE_SECONDS, side="right")

    def peak(amount: np.typing.ArrayLike) -> float:
        running = np.concatenate(([0], np.cumsum(np.bincount(cell, amount))))
        return float((running[1:] - running[start]).max(initial=0)) / AVERAGE_SECONDS

    return Rates(peak(inbound.weight), peak(inbound.weight * inbound.length) * 8 / 1e6)


def best_tuning(floods: Sequence[Rates], honest: Sequence[Rates]) -> Rates:
    """The thresholds with the fewest mistakes on these very captures, which flatters the rule."""

    def mistakes(limit: Rates) -> int:
        return sum(not peak.passes(limit) for peak in floods) + sum(peak.passes(limit) for peak in honest)

    return min(TUNINGS, key=mistakes)
