"""Finds lulls: stretches of light traffic, much like that which was last judged calm. Each is taken in one piece.

Judging a second costs as much as counting ten thousand packets, so without this a quiet day would cost as much as a
busy one. A lull ends a second before any class of traffic grows by its floor, and from there each step is judged again.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import FEWEST_RECORDS, HEAVY_FLOWS, LOWEST_JUDGED
from floodline_agent.detect.measure.sample import CHUNK_ROWS
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, FLOOR_OF_CLASS, classes_of
from floodline_agent.packets.columns import Packets, concatenate

FEW_ROWS = 256
"""A lull goes on past its usual length until it has this many rows, which are too few to hide even slow requests."""

# Seconds of calm steps before a lull, which are also those that the usual rates follow.
_CALM_FOR = 10
_MOST_ROWS_A_SECOND = 2048
# Of a class's floor. Chance alone must seldom end a lull, and a flood always.
_DEVIATIONS, _MOST_GROWTH = 5, 0.8
# With fewer rows in each of its seconds, even the longest window has too few to be judged.
_FEWEST_ROWS = FEWEST_RECORDS // 4
# A shorter one saves nothing, so after it twice as many steps pass before the next try, up to the most.
_WORTHWHILE, _MOST_STEPS_BETWEEN = 3, 16
_LATE = 2


@dataclass(frozen=True, slots=True)
class Leeway:
    """What a lull may be: its usual and longest seconds, and the packets and bits of any one of them."""

    usual: int
    longest: int
    packets: float = math.inf
    bits: float = math.inf


@dataclass(frozen=True, slots=True)
class Lull:
    start: float
    end: float
    packets: Packets


class Lulls:
    def __init__(self) -> None:
        # None unless the last step was judged calm.
        self.leeway: Leeway | None = None
        self.is_open = False
        # Packets a second in each class that headers alone decide, and the calm seconds behind those.
        self._usual, self._calm = np.zeros(CLASS_COUNT), 0.0
        self._steps_between = self._steps_left = 0
        self._held: list[Packets] = []
        # For each held row, its second in the lull. A row that is a little late counts in the latest second so far.
        self._seconds = np.zeros(0, np.intp)
        self._classes = np.zeros(0, np.uint8)
        self._start = 0.0

    def may_open(self, seconds: float) -> bool:
        """After a step of this length."""
        return self._calm + seconds >= _CALM_FOR and self._steps_left <= 0

    def follow_step(self, packets: Packets | None, seconds: float) -> None:
        """Opens a lull after a step that has been judged, if it may. `packets` is None for a step of several chunks."""
        if self.leeway is None or packets is None or len(packets) > _MOST_ROWS_A_SECOND * seconds:
            self._calm = 0
            return
        self.is_open = self.may_open(seconds)
        self._learn(np.bincount(classes_of(packets), packets.weight, CLASS_COUNT), seconds)
        self._steps_left -= 1

    def feed(self, packets: Packets, start: float) -> tuple[Lull | None, list[Packets]]:
        """Once the lull is over: the lull, and the packets that follow it. `start` is read if these are its first."""
        if not self._held:
            self._start = start
        known = len(self._seconds)
        own = np.floor(packets.time[: CHUNK_ROWS - known] - self._start).astype(np.intp)
        seconds = np.maximum.accumulate(np.concatenate((self._seconds, own.clip(0))))
        count = int(seconds.searchsorted(due := self._due(seconds)))
        if len(late := np.flatnonzero(own[: count - known] < seconds[known:count] - _LATE)):
            count = known + int(late[0])
        if self._held and self._held[0].from_flows != packets.from_flows:
            count = known
        is_over = count - known < len(packets)
        if count == len(seconds) or seconds[count] < due:
            due = int(seconds[count - 1]) if count else 0
        self._seconds = seconds[:count]
        if count > known:
            self._held.append(packets.take(slice(count - known)) if is_over else packets)
            self._classes = np.concatenate((self._classes, classes_of(self._held[-1])))
            if (stir := self._first_stir()) is not None:
                due, is_over = max(stir - 1, 0), True
        if not is_over:
            return None, []
        lull, rest = self._close(due)
        return lull, [*rest, packets.take(slice(count - known, None))]

    def advance(self, now: float) -> Lull | None:
        if self._held and now - self._start >= (due := self._due(self._seconds)):
            return self._close(due)[0]
        return None

    def finish(self) -> tuple[Lull | None, list[Packets]]:
        """Leaves the last second to be judged."""
        return self._close(int(self._seconds[-1]) if self._held else 0)

    def _due(self, seconds: NDArray[np.intp]) -> int:
        assert self.leeway
        enough = int(seconds[FEW_ROWS - 1]) + 1 if len(seconds) >= FEW_ROWS else self.leeway.longest
        return min(max(enough, self.leeway.usual), self.leeway.longest)

    def _first_stir(self) -> int | None:
        """The first second that has to be judged."""
        assert self.leeway
        weight = np.concatenate([packets.weight for packets in self._held])
        size = (int(self._seconds[-1]) + 1) * CLASS_COUNT
        cells = self._seconds * CLASS_COUNT + self._classes
        rows, rates = (np.bincount(cells, each, size).reshape(-1, CLASS_COUNT) for each in (None, weight))
        growth = FLOOR_OF_CLASS * LOWEST_JUDGED + _DEVIATIONS * np.sqrt(self._usual)
        has_grown = rates >= self._usual + np.minimum(growth, FLOOR_OF_CLASS * _MOST_GROWTH)
        stirs = (has_grown & ((rows >= _FEWEST_ROWS) | (rates >= HEAVY_FLOWS))).any(axis=1)
        stirs |= rates.sum(axis=1) >= self.leeway.packets
        if self.leeway.bits < math.inf:
            length = np.concatenate([packets.length for packets in self._held])
            stirs |= 8 * np.bincount(self._seconds, weight * length) >= self.leeway.bits
        return int(stirs.argmax()) if stirs.any() else None

    def _close(self, seconds: int) -> tuple[Lull | None, list[Packets]]:
        held, count = concatenate(self._held), int(self._seconds.searchsorted(seconds))
        lull = None
        if count:
            # A long silence at its end is no time in which anything was seen.
            seconds = min(seconds, int(self._seconds[count - 1]) + _CALM_FOR)
            lull = Lull(self._start, self._start + seconds, held if count == len(held) else held.take(slice(count)))
            self._learn(np.bincount(self._classes[:count], lull.packets.weight, CLASS_COUNT), seconds)
        is_vain = not count or seconds < _WORTHWHILE
        self._steps_between = self._steps_left = min(2 * self._steps_between + 1, _MOST_STEPS_BETWEEN) * is_vain
        self.is_open, self._held, self._seconds, self._classes = False, [], self._seconds[:0], self._classes[:0]
        return lull, [held.take(slice(count, None))] if count < len(held) else []

    def _learn(self, packets: NDArray[np.number], seconds: float) -> None:
        self._usual = (self._usual * self._calm + packets) / (self._calm + seconds)
        self._calm = min(self._calm + seconds, _CALM_FOR)
