"""Says when a line was written, where its stamp does not: requests stamped at their start, wrong zones and clocks."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from floodline_agent.logs.parse.timestamps import Times, states_zone
from floodline_agent.requests.columns import Mask
from floodline_common.times import HOUR

LONGEST_REQUEST = 900
"""Seconds by which the stamp of a request may precede its line."""

# Stamps are cut to the second, and a file is looked at once a second.
_SLOP = 2

_MAX_TRUST, _MIN_TRUST = 8, 4
_MAX_FAILURES_IN_A_ROW = 200

# A line whose stamp is no further behind than this needs no explaining.
_PROMPT = 5
_ZONE_STEP, _MAX_ZONE = 900, 26 * HOUR
_BURST = 15
_MIN_CLOCK_ERROR = 60
_REMEMBERED = 8


class RequestClock:
    """Gives one file's failed requests the time of the served ones that were written around them.

    Many servers stamp a request with its start and write it at its end. By their stamps, timeouts would be counted
    apart from the requests that were served meanwhile. Served requests are believed only while most agree, so a file
    that is out of order keeps its stamps, except for failures older than all that it has served.
    """

    def __init__(self) -> None:
        self._served, self._oldest_served = -math.inf, math.inf
        self._trust = self._failures = 0

    def times_of(self, stamps: Times, failed: Mask) -> Times:
        """Of requests in the order of their lines."""
        times, known = stamps.copy(), np.flatnonzero(~np.isnan(stamps))
        served, oldest, trust, failures = self._served, self._oldest_served, self._trust, self._failures
        for place, stamp, has_failed in zip(
            known.tolist(), stamps[known].tolist(), failed[known].tolist(), strict=True
        ):
            if has_failed:
                failures += 1
                is_trusted = (trust >= _MIN_TRUST or stamp < oldest - _SLOP) and failures <= _MAX_FAILURES_IN_A_ROW
                if is_trusted and _SLOP < served - stamp <= LONGEST_REQUEST:
                    times[place] = served
                continue
            failures = 0
            if stamp < oldest:
                oldest = stamp
            if -_SLOP <= stamp - served <= _SLOP:
                served = stamp
                trust += trust < _MAX_TRUST
            elif trust > 1:
                trust -= 1
            else:
                served, trust = stamp, 1
        self._served, self._oldest_served, self._trust, self._failures = served, oldest, trust, failures
        return times


@dataclass(slots=True)
class _Batch:
    """What a file gained between two looks."""

    since: float
    until: float
    # Seconds since the batch before.
    pause: float = 0
    last_stamp: float | None = None
    # The stamps that no offset explains. Failed requests may be any age, so they do not count for the oldest.
    oldest: float = math.inf
    newest: float = -math.inf


class WriterClock:
    """Tells the fresh lines of a writer whose stamps are behind from old lines that are copied into its file.

    Stamps with no zone that are behind by a zone's difference are fresh at once. Any others are fresh once they have
    kept pace with our clock from one batch to another, which a copy does not.
    """

    def __init__(self, now: float) -> None:
        self._batch = _Batch(now, now)
        self._offsets: deque[float] = deque(maxlen=_REMEMBERED)
        # Of earlier batches that nothing explained: the newest stamp, and how far it was behind.
        self._unexplained: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)
        self.late_before = now - _PROMPT

    def begin_batch(self, since: float, until: float) -> None:
        """The lines that follow were appended between these two times."""
        self._remember(self._batch)
        self._batch = _Batch(since, until, pause=until - self._batch.until)
        self.late_before = since - _PROMPT

    @property
    def knows_last_stamp(self) -> bool:
        return self._batch.last_stamp is not None

    def batch_ends_at(self, stamp: float) -> None:
        self._batch.last_stamp = stamp
        if self._corrected(stamp) < self.late_before:
            self._learn_from_pace(stamp, self._batch.until - stamp)

    def time_of(self, stamp: float, text: str, failed: bool) -> float:
        """For a stamp before `late_before`, written as `text`. One that nothing explains stays as it is."""
        batch = self._batch
        known = self._corrected(stamp)
        if known < self.late_before and not states_zone(text) and (zone := self._zone_difference(stamp)):
            self._offsets.append(zone)
            return stamp + zone
        if known > stamp and known >= batch.since - LONGEST_REQUEST:
            return known
        batch.newest = max(batch.newest, stamp)
        if not failed:
            batch.oldest = min(batch.oldest, stamp)
        return stamp

    def _corrected(self, stamp: float) -> float:
        """By the greatest known offset that does not put it in the future."""
        best, room = 0.0, self._batch.until + _SLOP - stamp
        for offset in self._offsets:
            if best < offset <= room:
                best = offset
        return stamp + best

    def _zone_difference(self, stamp: float) -> float:
        """0 unless a zone makes the whole batch fresh: a copy of a long log has lines of every age."""
        batch = self._batch
        zone = (batch.until + _SLOP - stamp) // _ZONE_STEP * _ZONE_STEP
        if batch.oldest < math.inf or batch.last_stamp is None or zone > _MAX_ZONE:
            return 0
        if batch.last_stamp >= self.late_before:  # Another writer shares the file.
            return zone if stamp + zone >= batch.since - _SLOP else 0
        is_fresh = all(batch.since - _BURST <= one + zone <= batch.until + _SLOP for one in (stamp, batch.last_stamp))
        return zone if is_fresh else 0

    def _remember(self, batch: _Batch) -> None:
        if batch.last_stamp is None:
            return
        span = batch.newest - batch.oldest
        if self._corrected(batch.last_stamp) < self.late_before:
            if span <= batch.pause + _BURST:
                self._unexplained.append((batch.last_stamp, batch.until - batch.last_stamp))
        # Late lines before prompt ones are a second writer's, or only the older part of a server's buffer.
        elif span <= _BURST and _MIN_CLOCK_ERROR < (behind := batch.until - batch.newest) < math.inf:
            self._learn_from_pace(batch.newest, behind)
            self._unexplained.append((batch.newest, behind))

    def _learn_from_pace(self, stamp: float, behind: float) -> None:
        for earlier_stamp, earlier_behind in self._unexplained:
            if stamp > earlier_stamp and abs(behind - earlier_behind) <= _SLOP:
                self._offsets.append(min(behind, earlier_behind))
                self._unexplained.clear()
                return
