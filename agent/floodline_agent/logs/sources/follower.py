"""Turns the lines of one followed file into entries, each with the time at which it was written."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from floodline_agent.logs.parse.blocks import Block, LogReader
from floodline_agent.logs.parse.clocks import RequestClock, WriterClock
from floodline_agent.logs.parse.timestamps import Calendar, Times
from floodline_agent.logs.sources import Batch, Entry
from floodline_agent.logs.sources.tail import Tail
from floodline_agent.requests.columns import is_failure

# A backlog's line that is further in the future than this has no known time.
_SAME_MOMENT = 60


class Follower:
    def __init__(self, tail: Tail, calendar: Calendar, reader: LogReader, now: float) -> None:
        self._tail, self._calendar, self._reader = tail, calendar, reader
        self._requests, self._writer = RequestClock(), WriterClock(now)
        # A W3C log names its fields at its top, and this one may be taken up further down.
        for line in tail.first_lines():
            reader.line(line)
        self._batch_end = 0.0
        # When it was last known that the file held nothing beyond `_batch_end`.
        self._looked = now - 1
        self._previous = math.nan
        # A new message takes the model milliseconds, so the caller may stop within a block. Each has its offset.
        self._waiting: deque[tuple[int, Entry]] = deque()

    def entries(self, now: float, to_the_end: bool) -> Iterator[Entry | Batch]:
        while True:
            if self._waiting:
                entry: Entry | Batch = self._waiting.popleft()[1]
            elif batch := self._next_block(now, to_the_end):
                entry = batch
            else:
                break
            self._tail.unread_from = self._waiting[0][0] if self._waiting else None
            yield entry
        self._looked = now

    def _next_block(self, now: float, to_the_end: bool) -> Batch | None:
        tail = self._tail
        in_backlog = tail.offset < tail.backlog
        lines, offsets = tail.read(now, tail.backlog if in_backlog else self._batch_end, to_the_end)
        if not lines:
            return None
        if tail.offset > self._batch_end and not in_backlog:
            self._writer.begin_batch(min(self._looked, now), now)
            self._batch_end, self._looked, self._previous = tail.size(), now, math.nan
        block = self._reader.block(lines)
        stated = self._calendar.times_of(block.stamps)
        times = self._backlog_times(stated, now) if in_backlog else self._fresh_times(stated, block, offsets, now)
        self._previous = float(times[-1])
        requests = block.requests
        requests.time = self._requests.times_of(times[block.request_places], is_failure(requests.status))
        for place, record in block.records.items():
            self._waiting.append((offsets[place], Entry(record, float(times[place]))))
        return Batch(requests, times[block.ordinary])

    def _backlog_times(self, stated: Times, now: float) -> Times:
        times = np.where(stated <= now + _SAME_MOMENT, stated, math.nan)
        for place in np.flatnonzero(np.isnan(stated)).tolist():
            times[place] = times[place - 1] if place else self._previous
        return times

    def _fresh_times(self, stated: Times, block: Block, offsets: Sequence[int], now: float) -> Times:
        times, stamps = np.minimum(stated, now), block.stamps
        failed = set(block.request_places[is_failure(block.requests.status)].tolist())
        doubtful = np.flatnonzero(~(stated >= self._writer.late_before))
        for place, time in zip(doubtful.tolist(), stated[doubtful].tolist(), strict=True):
            previous = times[place - 1] if place else self._previous
            if math.isnan(time):
                # Among old lines that are copied in, it continues the one before.
                times[place] = previous if previous < now - _SAME_MOMENT else now
            elif place and stamps[place] == stamps[place - 1]:
                times[place] = previous
            else:
                if not self._writer.knows_last_stamp:
                    self._writer.batch_ends_at(max([time, *self._last_stamps(offsets[place])]))
                times[place] = min(now, self._writer.time_of(time, stamps[place], place in failed))
        return times

    def _last_stamps(self, start: int) -> Iterator[float]:
        for line in self._tail.last_lines(start, self._batch_end):
            if (stamp := self._reader.line(line).stamp) and (time := self._calendar.time_of(stamp)):
                yield time
