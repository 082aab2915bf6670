"""Where only volume tells honest traffic from a flood, these packets a second divide the two.

Between each pair lies a gap that no scene labels, so that the forests are never taught both labels for one thing.
"""

import math
from typing import NamedTuple

from floodline_training.lab.simulated.stage import Stage


class Gap(NamedTuple):
    honest: float
    flood: float


REQUESTS = Gap(1000, 3000)
"""Single datagrams from strangers, with no answer seen."""
SMALL_STREAM = Gap(2500, 4000)
"""Small datagrams from a few sockets, with no answer seen."""
FLEET = Gap(6000, 10_000)
"""Datagrams from many steady senders, with no answer seen."""
LARGE_STREAM = Gap(25_000, 40_000)
"""Full datagrams from a few sockets, with no answer seen."""
SCAN = Gap(3000, 9000)
"""Probes of ever new ports from one machine, for longer than a moment."""

FEW = 4
BOT = 10
"""A bot with an address of its own sends at least this many packets a second. A client that retries sends fewer."""
_LARGE = 1150


def one_way(size: float, senders: int) -> Gap:
    if senders > FEW:
        return FLEET if size >= _LARGE else Gap(SMALL_STREAM.honest, FLEET.flood)
    return LARGE_STREAM if size >= _LARGE else SMALL_STREAM


def unless_answered(stage: Stage, gap: Gap) -> float:
    """The highest rate of honest traffic that the target answers or asked for."""
    return math.inf if stage.shows_replies else gap.honest
