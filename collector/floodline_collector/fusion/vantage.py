"""Adding up one rate as several agents saw it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple


class Vantage(NamedTuple):
    """Where traffic was seen from."""

    # On the machine that it was bound for, not on the way there.
    local: bool
    agent: str
    # A group of the agent's flow exporters; empty for its own interfaces.
    view: str = ""


def add_up(rates: Iterable[tuple[Vantage, float]]) -> float:
    """Routers side by side add up, and so do hosts that share an address; a host behind them sees the same packets.

    So do an agent's exporters, but its interfaces may carry the very packets that they report.
    """
    peaks: dict[Vantage, float] = {}
    for vantage, rate in rates:
        peaks[vantage] = max(rate, peaks.get(vantage, 0))
    captured: dict[tuple[bool, str], float] = defaultdict(float)
    exported: dict[tuple[bool, str], float] = defaultdict(float)
    # In one order, so that rounding never depends on which report came first.
    for (local, agent, view), rate in sorted(peaks.items()):
        (exported if view else captured)[local, agent] += rate
    sums = {True: 0.0, False: 0.0}
    for local, agent in sorted({*captured, *exported}):
        sums[local] += max(captured[local, agent], exported[local, agent])
    return max(sums.values())
