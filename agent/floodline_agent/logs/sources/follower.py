"""Turns the lines of one followed file into entries, each with the time at which it was written."""

from collections.abc import Iterator, Sequence

from floodline_agent.logs.parse.clocks import RequestClock, WriterClock
from floodline_agent.logs.parse.formats import parse_in_log
from floodline_agent.logs.parse.timestamps import Calendar
from floodline_agent.logs.sources import Entry
from floodline_agent.logs.sources.tail import Tail
from floodline_agent.requests.columns import FAILURES
from floodline_agent.requests.read.reader import AccessReader

# A backlog's line that is further in the future than this has no known time.
_SAME_MOMENT = 60


class Follower:
    def __init__(self, tail: Tail, calendar: Calendar, formats: Sequence[str], now: float) -> None:
        self._tail, self._calendar = tail, calendar
        self._requests, self._writer = RequestClock(), WriterClock(now)
        self._reader = AccessReader(formats)
        # A W3C log names its fields at its top, and this one may be taken up further down.
        for line in tail.first_lines():
            self._reader.line(line)
        self._batch_end = 0.0
        # When it was last known that the file held nothing beyond `_batch_end`.
        self._looked = now - 1
        self._previous: float | None = None

    def entries(self, now: float, to_the_end: bool) -> Iterator[Entry]:
        tail = self._tail
        # A busy log repeats each stamp many times.
        stamp, placed = None, None
        for line in tail.lines(now, to_the_end):
            if tail.offset > self._batch_end and not tail.in_backlog:
                self._writer.begin_batch(min(self._looked, now), now)
                self._batch_end, self._looked, self._previous = tail.size(), now, None
            if not line or line.isspace():
                continue
            record = parse_in_log(line, self._reader)
            failed = record.status in FAILURES
            if record.stamp is None or record.stamp != stamp:
                stamp, placed = record.stamp, self._time_of(record.stamp, failed, now)
            time = placed
            if time is not None and record.request:
                time = self._requests.time_of(time, failed)
            self._previous = time
            yield Entry(record, time)
        self._looked = now

    def _time_of(self, stamp: str | None, failed: bool, now: float) -> float | None:
        time = self._calendar.time_of(stamp) if stamp else None
        if self._tail.in_backlog:
            if time is None:
                return self._previous
            return time if time <= now + _SAME_MOMENT else None
        if stamp is None or time is None:
            # Among old lines that are copied in, it continues the one before.
            is_in_a_copy = self._previous is not None and self._previous < now - _SAME_MOMENT
            return self._previous if is_in_a_copy else now
        if time < self._writer.late_before:
            if not self._writer.knows_last_stamp:
                self._writer.batch_ends_at(max([time, *self._last_stamps()]))
            time = self._writer.time_of(time, stamp, failed)
        return time if time < now else now

    def _last_stamps(self) -> Iterator[float]:
        for line in self._tail.last_lines(self._batch_end):
            if (stamp := parse_in_log(line, self._reader).stamp) and (time := self._calendar.time_of(stamp)):
                yield time
