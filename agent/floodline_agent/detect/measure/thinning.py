"""Thins the packets of floods that are already convicted, keeping their count exact.

Following each forged packet's conversation is most of what a flood would cost, and teaches nothing new. It would also
sweep the honest conversations out of memory.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import ADDRESS, Candidates
from floodline_agent.detect.measure.hashing import draws
from floodline_agent.detect.measure.sample import CHUNK_ROWS
from floodline_agent.detect.measure.traffic_class import TrafficClass, class_table
from floodline_agent.packets.columns import Packets, is_all_zero

KEEP_ONE_IN = 32
_MOST_FLOODS = 4
_FEWEST_ROWS = 2048
# Telling a slow request from a served one takes all of its segments.
_NEVER = (TrafficClass.TCP, TrafficClass.TCP_STREAM, TrafficClass.WEB_REQUEST, TrafficClass.SLOW_REQUEST)
_MAY_ANSWER = np.array([traffic_class not in (*_NEVER, TrafficClass.SYN) for traffic_class in TrafficClass])
_MAY_BE_UDP = class_table(TrafficClass.UDP, TrafficClass.UDP_STREAM, TrafficClass.UNJUDGED)
_KEPT = draws(CHUNK_ROWS, salt=1) * KEEP_ONE_IN < 1


class Thinner:
    def __init__(self) -> None:
        self._classes: dict[tuple[np.uint64, np.uint64], tuple[int, ...]] = {}

    def set_floods(self, candidates: Candidates | None, convicted: Iterable[int]) -> None:
        self._classes = {}
        if candidates is None:
            return
        kinds = candidates.traffic_class.tolist()
        heavy = [index for index in convicted if candidates.level[index] == ADDRESS and kinds[index] not in _NEVER]
        # A light flood would be thinned with the download that shares its headers, and too little of it be left.
        alike = candidates.class_packets[:, _MAY_BE_UDP].sum(axis=1) * _MAY_BE_UDP[candidates.traffic_class]
        heavy = [index for index in heavy if 3 * candidates.packets[index] >= alike[index]]
        for index in sorted(heavy, key=lambda index: -candidates.packets[index])[:_MOST_FLOODS]:
            address = candidates.first_rows["dst_hi"][index], candidates.first_rows["dst_lo"][index]
            by_headers = TrafficClass.UDP.value if kinds[index] == TrafficClass.UDP_STREAM else kinds[index]
            self._classes[address] = tuple({*self._classes.get(address, ()), by_headers})

    def thin(
        self, packets: Packets, classes: NDArray[np.uint8]
    ) -> tuple[Packets, NDArray[np.uint8], NDArray[np.float32] | None]:
        """The packets that stay, their classes, and how many each stands for (None if all stay)."""
        if not self._classes or len(packets) < _FEWEST_ROWS:
            return packets, classes, None
        floods, answers = [], []
        for (hi, lo), flooded in self._classes.items():
            inbound = packets.dst_lo == lo
            if hi or not is_all_zero(packets.dst_hi):
                inbound &= packets.dst_hi == hi
            heavy = [rows for traffic_class in flooded if _are_many(rows := inbound & (classes == traffic_class))]
            floods += heavy
            if heavy and (outbound := (packets.src_lo == lo) & ~inbound).any():
                answers.append(outbound & (packets.src_hi == hi) & _MAY_ANSWER.take(classes))
        if not floods:
            return packets, classes, None
        thinned = floods + [rows for rows in answers if _are_many(rows)]
        chosen = np.flatnonzero(~reduce(np.logical_or, thinned) | _KEPT[: len(packets)])
        rest, rest_classes, scale = packets.take(chosen), classes[chosen], np.ones(len(chosen), np.float32)
        for rows in thinned:
            if (mine := rows[chosen]).any():
                scale[mine] = (packets.weight * rows).sum() / rest.weight[mine].sum()
        for rows in answers:
            # Most of what they answer has just been left out, so they would seem unprovoked.
            rest_classes[rows[chosen]] = TrafficClass.UNJUDGED
        return rest, rest_classes, scale


def _are_many(rows: NDArray[np.bool_]) -> bool:
    return bool(np.count_nonzero(rows) >= _FEWEST_ROWS / 2)
