"""The last busy seconds of one site, which are judged together."""

from dataclasses import dataclass

import numpy as np

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests
from floodline_agent.requests.flood.surge import BusySecond
from floodline_agent.requests.traits import Traits, traits_of

WINDOW = 5
LULL = 30
"""A surge, or a flood, is over after so many calm seconds."""
HEAVY = 60
"""So many requests beyond the usual may be a pulse of a large flood."""
MOST_LOOKED_AT = 1500
"""Requests of one second. The rest are counted, so that a flood of any size costs the same."""

_LONGEST_PULSE = 2


@dataclass
class _Held:
    count: int
    rows: Requests
    is_heavy: bool
    traits: Traits | None = None


class Window:
    def __init__(self, proxies: Proxies) -> None:
        self._proxies = proxies
        self._held: dict[int, _Held] = {}

    def __contains__(self, second: int) -> bool:
        return second in self._held

    def count(self, second: int) -> int:
        return self._held[second].count

    def is_heavy(self, second: int) -> bool:
        return self._held[second].is_heavy

    def hold(self, second: int, rows: Requests, count: int, usual_rate: float) -> None:
        """`rows` stand for `count` requests. A second may come in parts."""
        self._forget(second)
        if earlier := self._held.get(second):
            count, rows = earlier.count + count, thinned(Requests.join([earlier.rows, rows]))
        self._held[second] = _Held(count, rows, count >= HEAVY + usual_rate)

    def up_to(self, second: int) -> list[int]:
        """The busy seconds to judge with this one. A pulse is judged with the pulses before it."""
        seconds = sorted(one for one in self._held if one <= second)
        latest = [one for one in seconds if second - one < WINDOW]
        return seconds[-WINDOW:] if len(latest) <= _LONGEST_PULSE and self.is_heavy(second) else latest

    def described(self, second: int) -> BusySecond:
        held = self._held[second]
        if held.traits is None:
            held.traits = traits_of(held.rows, self._proxies)
        return BusySecond(held.count, held.traits)

    def detach(self, latest: int) -> None:
        """From the block that the rows came in. A view would keep all of it in memory."""
        self._forget(latest)
        for held in self._held.values():
            held.rows = held.rows[np.arange(len(held.rows))]

    def _forget(self, second: int) -> None:
        near = {one for one in self._held if abs(second - one) < WINDOW}
        pulses = sorted(one for one, held in self._held.items() if held.is_heavy and 0 < second - one <= LULL)
        self._held = {one: self._held[one] for one in near.union(pulses[-WINDOW:])}


def thinned(rows: Requests) -> Requests:
    """At random: a stride could keep step with bots that take turns."""
    if len(rows) <= MOST_LOOKED_AT:
        return rows
    return rows[np.sort(np.random.default_rng(len(rows)).choice(len(rows), MOST_LOOKED_AT, replace=False))]
