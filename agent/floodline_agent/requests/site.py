"""One site, second by second. A calm second is only counted; a busy one is judged with the few before it."""

from dataclasses import dataclass

import numpy as np

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Mask, Requests
from floodline_agent.requests.flood.fingerprint import FloodRecord
from floodline_agent.requests.flood.surge import BusySecond, Surge
from floodline_agent.requests.flood.verdict import SURE_REQUESTS, WINDOW, Scorer, Verdict, may_be_the_usual
from floodline_agent.requests.traits import Traits, among, tally, traits_of
from floodline_agent.requests.usual import SAMPLE_SIZE, Profile, UsualRate
from floodline_agent.requests.visitors import Visitors, failed, log_durations, timed
from floodline_common.times import HOUR, MINUTE
from floodline_proto.reports import BUSY_REQUESTS
from floodline_proto.service import SLOW_SECONDS
from floodline_proto.v1.requests_pb2 import RequestFlood

MOST_LOOKED_AT = 1500
"""Requests of one second. The rest are counted, so that a flood of any size costs the same."""

# A surge that is plainly no flood is not judged again for these seconds, unless it grows so many times.
_CLEARING_SCORE, _CLEARED_FOR, _GROWTH = 0.2, 2, 1.5
_LULL = 30
_DESCRIBED_AT_FIRST, _DESCRIBED_EVERY = 8, 5
# A surge becomes the site's usual when it has lasted this long, and even a flood does in the end.
_SURGE_STAYS, _FLOOD_STAYS = 10 * MINUTE, 12 * HOUR
# What a log begins with, and serves for this long, is how busy the site is.
_OPENING_STAYS = 5 * MINUTE
# The start of a flood must not pass for the usual, so a profile leaves out the newest requests.
_TOO_NEW, _PROFILE_LASTS = 60, 20 * MINUTE
_FEWEST_SURGE_SECONDS = 10


@dataclass
class Crowd:
    """A surge that is no flood."""

    site: str
    start: int
    end: int
    usual_rate: float
    peak_rate: int = 0
    busy_seconds: int = 0


@dataclass
class _Held:
    count: int
    rows: Requests
    traits: Traits | None = None


class Site:
    def __init__(self, name: str, since: int, score: Scorer, proxies: Proxies, *, is_live: bool) -> None:
        self.name, self.latest = name, since
        self.visitors = Visitors()
        self.floods: dict[int, RequestFlood] = {}
        self.crowds: list[Crowd] = []
        # The busy start of a log, which was reported as a flood and is none.
        self.opening: Crowd | None = None
        self._proxies = proxies
        self._rate = UsualRate(since)
        self._chance = np.random.default_rng(0)
        self._sample: Traits | None = None
        self._unsampled: list[tuple[int, int]] = []
        self._profile: Profile | None = None
        self._profile_until = range(0)
        self._window: dict[int, _Held] = {}
        self._cleared, self._cleared_up_to = range(0), 0.0
        self._verdict = Verdict(score, is_live=is_live)
        self._run = Crowd(name, 0, 0, 0)
        self._flood: FloodRecord | None = None
        self._flood_surge: Surge | None = None
        self._flood_seconds, self._flood_latest = 0, 0

    def feed(self, requests: Requests) -> None:
        """Requests in order of time. Seconds may come twice, and late."""
        self._requests = requests
        whole = requests.time.astype(np.int64)
        starts = np.flatnonzero(np.diff(whole, prepend=-1))
        logs = log_durations(requests)
        doubtful = failed(requests) | (requests.duration >= SLOW_SECONDS)
        sums = (np.add.reduceat(one, starts, dtype=float) for one in (doubtful, ~np.isnan(logs), np.nan_to_num(logs)))
        stops = [*starts[1:].tolist(), len(requests)]
        rate, visitors, unsampled = self._rate, self.visitors, self._unsampled
        for second, start, stop, bad, with_time, log_seconds in zip(
            whole[starts].tolist(), starts.tolist(), stops, *(one.tolist() for one in sums), strict=True
        ):
            if stop - start >= rate.busy_from or second in self._window:
                self._busy(second, start, stop)
            elif self._flood and self._is_flooded(second):
                self._in_lull(second, requests[start:stop])
            else:
                rate.learn(second, stop - start)
                if bad:
                    self._count(second, requests[start:stop])
                else:
                    visitors.served(second, stop - start, with_time, log_seconds)
                if not visitors.hogs:  # A scanner must not become one of the regulars.
                    unsampled.append((start, stop))
        self.latest = int(whole[-1])
        self._take_sample()
        del self._requests
        # A view would keep the whole block in memory.
        self._window = {second: held for second, held in self._window.items() if abs(self.latest - second) < WINDOW}
        for held in self._window.values():
            held.rows = held.rows[np.arange(len(held.rows))]

    def fronts(self) -> list[str]:
        return [] if self._sample is None else Profile(self._sample).fronts()

    def _busy(self, second: int, start: int, stop: int) -> None:
        rows = _thinned(self._requests[start:stop])
        is_repeat = second in self._window
        self._hold(second, rows, stop - start)
        if not -_LULL <= second - self._run.end <= _LULL:
            self._run = Crowd(self.name, second, second, self._rate.rate)
        self._run.end = second
        self._doubt_the_opening(second)
        seconds = sorted(one for one in self._window if one <= second)
        total = sum(self._window[one].count for one in seconds)
        if not self._is_flooded(second) and (len(seconds) < 2 or (len(seconds) == 2 and total < SURE_REQUESTS)):
            # A page with many assets, or the start of something. Nobody can say yet whose requests these are.
            return self._rate.pass_over(second)
        if second in self._cleared and self._window[second].count < self._cleared_up_to:
            self._crowd(second, rows)
        else:
            self._judge(seconds, rows, stop - start, is_repeat)
        stays = second - self._run.start >= (_FLOOD_STAYS if self._verdict.is_suspect else _SURGE_STAYS)
        if stays or (self._rate.known is None and not self._verdict.is_suspect):
            self._rate.learn(second, stop - start)
            self._unsampled.append((start, stop))
        else:
            self._rate.pass_over(second)

    def _doubt_the_opening(self, second: int) -> None:
        flood, surge = self._flood, self._flood_surge
        if flood and surge and second - flood.since >= _OPENING_STAYS and may_be_the_usual(surge):
            self.opening = Crowd(self.name, int(flood.since), second, surge.rate)
            self._flood = self._flood_surge = None
            self._verdict.withdraw()

    def _hold(self, second: int, rows: Requests, count: int) -> None:
        self._window = {one: held for one, held in self._window.items() if abs(second - one) < WINDOW}
        if earlier := self._window.get(second):
            count, rows = earlier.count + count, _thinned(Requests.join([earlier.rows, rows]))
        self._window[second] = _Held(count, rows)

    def _judge(self, seconds: list[int], rows: Requests, count: int, is_repeat: bool) -> None:
        """`rows` stand for the `count` requests that the last of the seconds has just gained."""
        second, busy = seconds[-1], [self._described(one) for one in seconds]
        surge = Surge(busy, self._usual(second), self._rate.known)
        score = self._verdict.weigh(second, surge, in_flood=self._flood is not None)
        traits = traits_of(rows, self._proxies) if is_repeat else busy[-1].rows
        if self._verdict.is_flood and not self._flood:
            self._convict(seconds[0], surge, busy[:-1])
        if self._flood and self._verdict.is_suspect and len(surge.rows):
            self._flood_surge = surge
            self._report(second, score, rows, traits, count)
        elif self._flood:
            self._in_lull(second, rows)
        elif self._verdict.is_suspect:
            honest = ~surge.sent_by_bots(traits)
            self._count(second, rows[honest], traits[honest])
        else:
            if score < _CLEARING_SCORE:
                self._cleared = range(second + 1, second + 1 + _CLEARED_FOR)
                self._cleared_up_to = _GROWTH * self._window[second].count
            self._crowd(second, rows, traits)

    def _described(self, second: int) -> BusySecond:
        held = self._window[second]
        held.traits = traits_of(held.rows, self._proxies) if held.traits is None else held.traits
        return BusySecond(held.count, held.traits)

    def _convict(self, since: int, surge: Surge, earlier: list[BusySecond]) -> None:
        self._flood, self._flood_seconds = FloodRecord(self.name, since, self._proxies), 0
        self.visitors.forget()
        for count, rows in earlier:
            by_bots = surge.sent_by_bots(rows)
            self._flood.add(rows[by_bots], count * by_bots.mean())

    def _report(self, second: int, score: float, rows: Requests, traits: Traits, count: int) -> None:
        assert self._flood and self._flood_surge
        by_bots = self._flood_surge.sent_by_bots(traits)
        self._flood.add(traits[by_bots], count * by_bots.mean())
        self._count(second, rows[~by_bots], traits[~by_bots])
        self._flood_seconds, self._flood_latest = self._flood_seconds + 1, second
        is_due = self._flood_seconds <= _DESCRIBED_AT_FIRST or not self._flood_seconds % _DESCRIBED_EVERY
        self.floods[second] = RequestFlood(
            site=self.name,
            since=self._flood.since,
            requests_per_second=self._window[second].count * by_bots.mean(),
            usual_requests_per_second=self._rate.known,
            score=score,
            fingerprint=self._flood.describe(self._flood_surge.usual) if is_due else None,
        )

    def _is_flooded(self, second: int) -> bool:
        """A flood ends with a lull."""
        if self._flood and not self._flood.since - _LULL <= second <= self._flood_latest + _LULL:
            self._flood = self._flood_surge = None
            self._verdict.acquit()
        return self._flood is not None

    def _in_lull(self, second: int, rows: Requests) -> None:
        """The bots' last requests are still timing out."""
        self._rate.pass_over(second)
        traits = traits_of(rows, self._proxies)
        honest = ~self._flood_surge.sent_by_bots(traits) if self._flood_surge else np.ones(len(rows), np.bool_)
        self._count(second, rows[honest], traits[honest])

    def _crowd(self, second: int, rows: Requests, traits: Traits | None = None) -> None:
        run = self._run
        run.peak_rate, run.busy_seconds = max(run.peak_rate, self._window[second].count), run.busy_seconds + 1
        if run.busy_seconds == _FEWEST_SURGE_SECONDS and self._rate.known is not None:
            self.crowds.append(run)
        if not self.visitors.has_failures and not self.visitors.are_bad(rows).any():
            return self.visitors.served(second, len(rows), *timed(rows))
        traits = traits_of(rows, self._proxies) if traits is None else traits
        # The answers to one scanner, good or bad, would drown out everybody else's.
        usual = self._usual(second)
        visitors = usual.visitors(traits)
        ids, counts = tally(visitors)
        others = ~among(visitors, ids[counts >= BUSY_REQUESTS]) | self._from_mainstays(usual, traits)
        self._count(second, rows[others], traits[others])

    def _count(self, second: int, rows: Requests, traits: Traits | None = None) -> None:
        """Requests that are no flood's."""
        if traits is None:
            rows = _thinned(rows)
        bad, visitors, by_mainstays = self.visitors.are_bad(rows), [], False
        if bad.any():
            usual, theirs = self._usual(second), traits_of(rows[bad], self._proxies) if traits is None else traits[bad]
            if (turned_away := usual.are_turned_away(theirs)).any():
                kept = np.delete(np.arange(len(rows)), np.flatnonzero(bad)[turned_away])
                rows, bad, theirs = rows[kept], bad[kept], theirs[~turned_away]
            visitors, by_mainstays = usual.visitors(theirs).tolist(), bool(self._from_mainstays(usual, theirs).any())
        self.visitors.met(second, rows, bad, visitors, by_mainstays, in_flood=self._flood is not None)

    def _from_mainstays(self, usual: Profile, rows: Traits) -> Mask:
        """A log that has named one address from its start is that of a server behind a proxy."""
        if len(usual.rows):
            return usual.from_mainstays(rows)
        return np.full(len(rows), self._rate.history < MINUTE and len(set(self._requests[:100].field("client"))) == 1)

    def _take_sample(self) -> None:
        if not self._unsampled:
            return
        starts, stops = np.array(self._unsampled).T
        self._unsampled.clear()
        counts = stops - starts
        places = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
        places = places[self._chance.random(len(places)) < self._rate.sampled_share][-SAMPLE_SIZE:]
        new = traits_of(self._requests[places], self._proxies)
        self._sample = (
            new if self._sample is None else Traits.join([self._sample[-SAMPLE_SIZE + len(new) or None :], new])
        )

    def _usual(self, second: int) -> Profile:
        if self._profile is None or (second not in self._profile_until and not self._verdict.is_suspect):
            self._take_sample()
            rows = self._sample if self._sample is not None else traits_of(self._requests[:0], self._proxies)
            too_new = min(_TOO_NEW, 1 + self._rate.history / 5)
            began = self._run.start if 0 <= second - self._run.start < WINDOW else second
            self._profile = Profile(rows[np.abs(began - rows.time) > too_new])
            self._profile_until = range(second, second + int(min(_PROFILE_LASTS, 1 + self._rate.history / 10)))
        return self._profile


def _thinned(rows: Requests) -> Requests:
    """At random: a stride could keep step with bots that take turns."""
    if len(rows) <= MOST_LOOKED_AT:
        return rows
    return rows[np.sort(np.random.default_rng(len(rows)).choice(len(rows), MOST_LOOKED_AT, replace=False))]
