"""Cuts a stream of packets into chunks to count and steps to judge, by the packets' own times alone.

A step ends on a tick. It lasts one tick when traffic surges, a second while traffic is steady, and longer when there is
next to none. So a flood is judged at once, quiet costs little, and how the packets were batched changes nothing.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from floodline_agent.detect.measure.sample import CHUNK_ROWS
from floodline_agent.detect.settings import TICK
from floodline_agent.packets.columns import Packets, concatenate

TICKS_PER_SECOND = round(1 / TICK)
_STEADY_TICKS = 4
_SPARSE_TICKS = 20
_SPARSE_PACKETS = 20
# After this many sparse steps in a row, a step may last this long. A few more packets end it as soon as ever.
_IDLE_AFTER, _IDLE_TICKS = 12, 60
_SURGE_FACTOR = 1.25
_SURGE_PACKETS = 150
# With this many rows to share its cost, judging is cheap enough for every tick.
_BUSY_ROWS = 16384
# Rows that stand for this many packets each, like flow records, say little in a tick and are judged by the second.
SPARSE_WEIGHT = 50
# A packet this late starts a new run of time. Less is only disorder between interfaces.
_LATE_TICKS = 8


@dataclass(frozen=True, slots=True)
class Step:
    start: float
    end: float
    rows: int


class Ticker:
    """Yields each step's packets in chunks of at most CHUNK_ROWS, and then the Step."""

    def __init__(self) -> None:
        # A flood that is already convicted is steady traffic: only a surge on top of it is judged at once.
        self.flooded = False
        # Judging thousands of victims takes too long to do at every tick, even for a surge.
        self.steady = False
        # Whether steps may grow longer still where there has long been next to no traffic.
        self.may_idle = False
        self._sparse_steps = 0
        self._pending: list[Packets] = []
        self._pending_rows = 0
        self._rows = 0
        self._packets = 0.0
        self._first_tick = self._tick = 0
        self._latest = 0.0
        self._closed_at = 0
        self._packets_per_tick = 0.0
        self._from_flows = False

    @property
    def rows_to_next_chunk(self) -> int:
        return CHUNK_ROWS - self._pending_rows

    def feed(self, packets: Packets) -> Iterator[Packets | Step]:
        if not len(packets):
            return
        queued = 0
        for start, stop, tick, weight in _by_tick(packets):
            if self._rows and (end := self._end_before(tick)) is not None:
                yield from self._queue(packets, queued, start)
                queued = start
                yield from self._close(end)
            if not self._rows:
                late = 0 < self._closed_at - tick <= _LATE_TICKS
                self._first_tick = self._tick = self._closed_at if late else tick
            self._tick = max(self._tick, tick)
            self._rows += stop - start
            self._packets += weight
            self._from_flows = packets.from_flows
        self._latest = float(packets.time[-1])
        yield from self._queue(packets, queued, len(packets))

    def advance(self, now: float) -> Iterator[Packets | Step]:
        if self._rows and (end := self._end_before(math.floor(now * TICKS_PER_SECOND))) is not None:
            yield from self._close(end)

    def finish(self) -> Iterator[Packets | Step]:
        """End the open step at its last packet."""
        if self._rows:
            yield from self._close(self._tick + 1, max(self._latest, self._tick / TICKS_PER_SECOND))

    def _end_before(self, tick: int) -> int | None:
        """The tick at which the open step ends, if that is due once `tick` has begun."""
        if tick <= self._tick:
            return self._tick + 1 if tick < self._tick - _LATE_TICKS else None
        expected = self._packets_per_tick if self._first_tick - self._closed_at in range(_STEADY_TICKS) else 0
        elapsed = self._tick + 1 - self._first_tick
        busy = self._rows >= _BUSY_ROWS and not self._from_flows and self._packets < SPARSE_WEIGHT * self._rows
        surges = self._packets >= expected * elapsed * _SURGE_FACTOR + _SURGE_PACKETS
        if (busy and not self.flooded) or (surges and not self.steady):
            return self._tick + 1
        length = _STEADY_TICKS
        if self._packets < _SPARSE_PACKETS:
            length = _IDLE_TICKS if self.may_idle and self._sparse_steps >= _IDLE_AFTER else _SPARSE_TICKS
        end = max(self._first_tick + length, self._tick + 1)
        return end if end <= tick else None

    def _queue(self, packets: Packets, start: int, stop: int) -> Iterator[Packets]:
        if start < stop and self._pending and self._pending[0].from_flows != packets.from_flows:
            yield self._chunk()
        while start < stop:
            cut = min(stop, start + self.rows_to_next_chunk)
            self._pending.append(packets if cut - start == len(packets) else packets.take(slice(start, cut)))
            self._pending_rows += cut - start
            start = cut
            if self._pending_rows == CHUNK_ROWS:
                yield self._chunk()

    def _close(self, tick: int, end: float | None = None) -> Iterator[Packets | Step]:
        if self._pending:
            yield self._chunk()
        step = Step(self._first_tick / TICKS_PER_SECOND, tick / TICKS_PER_SECOND if end is None else end, self._rows)
        # Averaged over a second, so that a burst or a coarse clock does not set the measure for the next surge.
        elapsed = tick - self._first_tick
        share = min(elapsed / _STEADY_TICKS, 1)
        earlier = self._packets_per_tick if self._first_tick - self._closed_at in range(_STEADY_TICKS) else 0
        self._packets_per_tick = share * self._packets / elapsed + (1 - share) * earlier
        is_sparse = self._packets * _SPARSE_TICKS < _SPARSE_PACKETS * max(elapsed, _SPARSE_TICKS)
        self._sparse_steps = self._sparse_steps + 1 if is_sparse else 0
        self._closed_at, self._rows, self._packets = tick, 0, 0.0
        yield step

    def _chunk(self) -> Packets:
        pieces, self._pending, self._pending_rows = self._pending, [], 0
        return concatenate(pieces)


def _by_tick(packets: Packets) -> Iterable[tuple[int, int, int, float]]:
    """For each run of rows within one tick: where it starts and stops, the tick, and its packets."""
    tick = math.floor(packets.time.min() * TICKS_PER_SECOND)
    if packets.time.max() * TICKS_PER_SECOND < tick + 1:
        return [(0, len(packets), tick, float(packets.weight.sum(dtype=np.float64)))]
    ticks = np.floor(packets.time * TICKS_PER_SECOND)
    starts = np.concatenate(([0], np.flatnonzero(ticks[1:] != ticks[:-1]) + 1))
    weights = np.add.reduceat(packets.weight, starts, dtype=np.float64).tolist()
    stops = [*starts[1:].tolist(), len(packets)]
    return zip(starts.tolist(), stops, map(int, ticks[starts].tolist()), weights, strict=True)
