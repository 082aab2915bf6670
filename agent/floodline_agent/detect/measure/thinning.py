"""Thins the packets of floods that are already convicted, keeping their count exact.

Following each forged packet's conversation is most of what a flood would cost, and teaches nothing new. It would also
sweep the honest conversations out of memory.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import ADDRESS, Groups
from floodline_agent.detect.measure.hashing import draws
from floodline_agent.detect.measure.sample import CHUNK_ROWS
from floodline_agent.detect.measure.traffic_class import Lane
from floodline_agent.packets.columns import Packets, is_all_zero

KEEP_ONE_IN = 32
_MOST_FLOODS = 4
_FEWEST_ROWS = 2048
# Telling a held connection from a served one takes all of its segments.
_NEVER = (Lane.TCP, Lane.WEB_REQUEST, Lane.HELD)
_MAY_ANSWER = np.array([lane not in (*_NEVER, Lane.SYN) for lane in Lane])
_KEPT = draws(CHUNK_ROWS, salt=1) * KEEP_ONE_IN < 1


class Condenser:
    def __init__(self) -> None:
        self._lanes: dict[tuple[np.uint64, np.uint64], tuple[int, ...]] = {}

    def set_floods(self, groups: Groups | None, convicted: Iterable[int]) -> None:
        self._lanes = {}
        if groups is None:
            return
        heavy = [i for i in convicted if groups.level[i] == ADDRESS and int(groups.lane[i]) not in _NEVER]
        for index in sorted(heavy, key=lambda index: -groups.packets[index])[:_MOST_FLOODS]:
            row, lane = groups.rows_of(index)[0], int(groups.lane[index])
            address = row["dst_hi"], row["dst_lo"]
            lanes = {*self._lanes.get(address, ()), Lane.UDP.value if lane == Lane.UDP_STREAM else lane}
            self._lanes[address] = tuple(lanes)

    def condense(
        self, packets: Packets, lanes: NDArray[np.uint8]
    ) -> tuple[Packets, NDArray[np.uint8], NDArray[np.float32] | None]:
        """The packets that stay, their lanes, and how many each stands for (None if all stay)."""
        if not self._lanes or len(packets) < _FEWEST_ROWS:
            return packets, lanes, None
        floods, answers = [], []
        for (hi, lo), flooded in self._lanes.items():
            inbound = packets.dst_lo == lo
            if hi or not is_all_zero(packets.dst_hi):
                inbound &= packets.dst_hi == hi
            heavy = [rows for lane in flooded if _are_many(rows := inbound & (lanes == lane))]
            floods += heavy
            if heavy and (outbound := (packets.src_lo == lo) & ~inbound).any():
                answers.append(outbound & (packets.src_hi == hi) & _MAY_ANSWER.take(lanes))
        if not floods:
            return packets, lanes, None
        thinned = floods + [rows for rows in answers if _are_many(rows)]
        chosen = np.flatnonzero(~reduce(np.logical_or, thinned) | _KEPT[: len(packets)])
        rest, rest_lanes, scale = packets.take(chosen), lanes[chosen], np.ones(len(chosen), np.float32)
        for rows in thinned:
            if (mine := rows[chosen]).any():
                scale[mine] = (packets.weight * rows).sum() / rest.weight[mine].sum()
        for rows in answers:
            # Most of what they answer has just been left out, so they would seem unprovoked.
            rest_lanes[rows[chosen]] = Lane.UNJUDGED
        return rest, rest_lanes, scale


def _are_many(rows: NDArray[np.bool_]) -> bool:
    return bool(np.count_nonzero(rows) >= _FEWEST_ROWS / 2)
