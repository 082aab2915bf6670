"""Cuts a stream of packets into chunks to count and steps to judge, by the packets' own times alone.

A step lasts one tick when traffic surges, a second while traffic is steady, and longer when there is next to none. It
ends on a tick, unless a torrent has begun. Between calm steps there may be a lull, which is not judged. So a flood is
judged at once, quiet costs little, and how the packets were batched changes nothing.
"""

import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.lulls import Lull, Lulls
from floodline_agent.detect.measure.sample import CHUNK_ROWS
from floodline_agent.detect.settings import TICK
from floodline_agent.packets.columns import Packets, concatenate

TICKS_PER_SECOND = round(1 / TICK)
_STEADY_TICKS = 4
_SPARSE_TICKS = 20
_SPARSE_PACKETS = 20
_SURGE_FACTOR = 1.25
_SURGE_PACKETS = 150
# With this many rows to share its cost, judging is cheap enough for every tick.
_BUSY_ROWS = 16384
# A torrent is judged without waiting for its tick to end: so many rows within it, and so many times the usual. The last
# of them must come at this rate, and this share of those go to one address, since so few rows cannot tell many apart.
_TORRENT_ROWS, _TORRENT_FACTOR = 6000, 4
_LAST_ROWS, _TORRENT_RATE, _TORRENT_SHARE = 4096, 100_000, 0.4
# Rows that stand for this many packets each, like flow records, say little in a tick and are judged by the second.
SPARSE_WEIGHT = 50
# A packet this late starts a new run of time. Less is only disorder between interfaces.
_LATE_TICKS = 8
# Of a batch, at a time: a lull may begin after a few of its rows.
_FIRST_ROWS = 512


@dataclass(frozen=True, slots=True)
class Step:
    start: float
    end: float
    rows: int
    # It holds only the first moment of a torrent.
    is_cut_short: bool
    # It is a steady second, and what comes next does not depend on its verdict.
    may_wait: bool = False


Event = Packets | Step | Lull


class Ticker:
    """Yields each step's packets in chunks of at most CHUNK_ROWS, and then the Step."""

    def __init__(self) -> None:
        # A flood that is already convicted is steady traffic: only a surge on top of it is judged at once.
        self.flooded = False
        # Judging thousands of victims takes too long to do at every tick, even for a surge.
        self.steady = False
        self.lulls = Lulls()
        self._pending: list[Packets] = []
        self._pending_rows = 0
        self._rows = self._rows_before_tick = 0
        self._packets = 0.0
        self._first_tick = self._tick = 0
        self._latest, self._cut_at = 0.0, -math.inf
        self._closed_at = 0
        self._packets_per_tick = 0.0
        self._from_flows = False

    @property
    def rows_to_next_chunk(self) -> int:
        return CHUNK_ROWS - self._pending_rows

    def feed(self, packets: Packets) -> Iterator[Event]:
        waiting = [packets]
        while waiting:
            if not len(packets := waiting.pop(0)):
                continue
            if self.lulls.is_open:
                tick = self._first_tick_at(math.floor(packets.time[0] * TICKS_PER_SECOND))
                lull, rest = self.lulls.feed(packets, tick / TICKS_PER_SECOND)
                yield from self._pass(lull)
                waiting[:0] = rest
            elif (row := (yield from self._step_through(packets))) < len(packets):
                waiting.insert(0, packets.take(slice(row, None)))

    def advance(self, now: float) -> Iterator[Event]:
        yield from self._pass(self.lulls.advance(now))
        if self._rows and (end := self._end_before(math.floor(now * TICKS_PER_SECOND))) is not None:
            yield from self._close(end)

    def finish(self) -> Iterator[Event]:
        """End the open step at its last packet."""
        if self.lulls.is_open:
            lull, rest = self.lulls.finish()
            yield from self._pass(lull)
            for packets in rest:
                yield from self.feed(packets)
            yield from self.finish()
        elif self._rows:
            yield from self._close(self._tick + 1, max(self._latest, self._tick / TICKS_PER_SECOND))

    def _step_through(self, packets: Packets) -> Generator[Event, None, int]:
        """Returns how many rows it took: it stops where a lull opens or a step is cut short."""
        queued = 0
        for start, stop, tick, weight in _by_tick(packets):
            if self._rows and (end := self._end_before(tick)) is not None:
                yield from self._queue(packets, queued, start)
                queued = start
                yield from self._close(end)
                if self.lulls.is_open:
                    return start
            if not self._rows:
                self._first_tick = self._tick = self._first_tick_at(tick)
            if not self._rows or tick > self._tick:
                self._tick, self._rows_before_tick = max(self._tick, tick), self._rows
            cut = start + _TORRENT_ROWS - (self._rows - self._rows_before_tick)
            if start < cut <= stop and self._awaits_torrent(packets):
                yield from self._queue(packets, queued, cut)
                queued = cut
                if self._pending_rows >= _LAST_ROWS and _is_torrent(concatenate(self._pending)):
                    yield from self._cut_short(packets.take(slice(start, cut)))
                    return cut
            self._rows += stop - start
            self._packets += weight
            self._from_flows = packets.from_flows
        self._latest = float(packets.time[-1])
        yield from self._queue(packets, queued, len(packets))
        return len(packets)

    def _awaits_torrent(self, packets: Packets) -> bool:
        is_news = not (self.flooded or self.steady or packets.from_flows) and abs(self._tick * TICK - self._cut_at) > 1
        return is_news and self._expected * _TORRENT_FACTOR <= _TORRENT_ROWS

    def _cut_short(self, last: Packets) -> Iterator[Packets | Step]:
        """The next step has the rest of the tick."""
        self._rows += len(last)
        self._packets += float(last.weight.sum(dtype=np.float64))
        yield from self._close(self._tick, end := max(float(last.time[-1]), self._tick * TICK))
        self._cut_at = end

    @property
    def _expected(self) -> float:
        """Packets in a tick, as the steps just before had them."""
        return self._packets_per_tick if self._first_tick - self._closed_at in range(_STEADY_TICKS) else 0

    def _first_tick_at(self, tick: int) -> int:
        return self._closed_at if 0 < self._closed_at - tick <= _LATE_TICKS else tick

    def _pass(self, lull: Lull | None) -> Iterator[Lull]:
        if lull:
            self._closed_at = round(lull.end * TICKS_PER_SECOND)
            self._packets_per_tick = float(lull.packets.weight.sum()) * TICK / (lull.end - lull.start)
            yield lull

    def _end_before(self, tick: int) -> int | None:
        """The tick at which the open step ends, if that is due once `tick` has begun."""
        if tick <= self._tick:
            return self._tick + 1 if tick < self._tick - _LATE_TICKS else None
        elapsed = self._tick + 1 - self._first_tick
        busy = self._rows >= _BUSY_ROWS and not self._from_flows and self._packets < SPARSE_WEIGHT * self._rows
        surges = self._packets >= self._expected * elapsed * _SURGE_FACTOR + _SURGE_PACKETS
        if (busy and not self.flooded) or (surges and not self.steady):
            return self._tick + 1
        length = _SPARSE_TICKS if self._packets < _SPARSE_PACKETS else _STEADY_TICKS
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
        if last := self._chunk() if self._pending else None:
            yield last
        start = self._first_tick * TICK
        start = self._cut_at if start < self._cut_at < start + TICK else start
        elapsed, stop = tick - self._first_tick, tick * TICK if end is None else max(end, start)
        may_wait = elapsed == _STEADY_TICKS and end is None and not self.lulls.may_open(elapsed * TICK)
        step = Step(start, stop, self._rows, tick == self._tick, may_wait)
        # Averaged over a second, so that a burst or a coarse clock does not set the measure for the next surge.
        share = min(elapsed / _STEADY_TICKS, 1)
        self._packets_per_tick = share * self._packets / max(elapsed, 1) + (1 - share) * self._expected
        self._closed_at, self._rows, self._packets = tick, 0, 0.0
        yield step
        self.lulls.follow_step(last if last and len(last) == step.rows else None, elapsed * TICK)

    def _chunk(self) -> Packets:
        pieces, self._pending, self._pending_rows = self._pending, [], 0
        return concatenate(pieces)


def _is_torrent(packets: Packets) -> bool:
    some = packets.dst_lo[-_LAST_ROWS::31]
    is_fast = abs(packets.time[-1] - packets.time[-_LAST_ROWS]) * _TORRENT_RATE <= _LAST_ROWS
    return bool(is_fast and np.unique_counts(some).counts.max() >= _TORRENT_SHARE * len(some))


def _by_tick(packets: Packets) -> Iterator[tuple[int, int, int, float]]:
    """For each run of rows within one tick: where it starts and stops, the tick, and its packets."""
    first, size = 0, len(packets) if abs(packets.time[-1] - packets.time[0]) < 1 else _FIRST_ROWS
    while first < len(packets):
        yield from _runs(packets.time[first : first + size], packets.weight[first : first + size], first)
        first, size = first + size, 4 * size


def _runs(time: NDArray[np.float64], weight: NDArray[np.float32], first: int) -> Iterable[tuple[int, int, int, float]]:
    tick = math.floor(time.min() * TICKS_PER_SECOND)
    if time.max() * TICKS_PER_SECOND < tick + 1:
        return [(first, first + len(time), tick, float(weight.sum(dtype=np.float64)))]
    ticks = np.floor(time * TICKS_PER_SECOND)
    starts = np.concatenate(([0], np.flatnonzero(ticks[1:] != ticks[:-1]) + 1))
    weights = np.add.reduceat(weight, starts, dtype=np.float64).tolist()
    edges = [*(first + starts).tolist(), first + len(time)]
    return zip(edges, edges[1:], map(int, ticks[starts].tolist()), weights, strict=False)
