"""One site. A calm stretch is only counted; a busy second is judged with the few before it."""

from dataclasses import dataclass

import numpy as np

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Mask, Requests
from floodline_agent.requests.flood.fingerprint import FloodRecord
from floodline_agent.requests.flood.surge import BusySecond, Surge
from floodline_agent.requests.flood.verdict import SURE_REQUESTS, Scorer, Verdict, may_be_the_usual
from floodline_agent.requests.flood.window import LULL, WINDOW, Window, thinned
from floodline_agent.requests.sample import Sample
from floodline_agent.requests.saved import SavedUsual, rows_to_save
from floodline_agent.requests.traits import Traits, among, share, tally, traits_of
from floodline_agent.requests.usual import Profile, UsualRate
from floodline_agent.requests.visitors import Visitors, failed, log_durations, timed
from floodline_common.times import HOUR, MINUTE
from floodline_proto.reports import BUSY_REQUESTS, QUIET_PERIOD
from floodline_proto.service import SLOW_SECONDS
from floodline_proto.v1.requests_pb2 import RequestFlood

_DESCRIBED_AT_FIRST, _DESCRIBED_EVERY = 8, 5
# A surge becomes the site's usual when it has lasted this long, and even a flood does in the end.
_SURGE_STAYS, _FLOOD_STAYS = 10 * MINUTE, 12 * HOUR
# What a log begins with, and serves for this long, is how busy the site is.
_OPENING_STAYS = 5 * MINUTE
_FEWEST_SURGE_SECONDS = 10
# A flood began with the first busy second of which it is this much.
_FIRST_SHARE = 0.3


@dataclass
class Crowd:
    """A surge that is no flood."""

    site: str
    start: int
    end: int
    usual_rate: float
    peak_rate: int = 0
    busy_seconds: int = 0


class Site:
    def __init__(
        self, name: str, since: int, score: Scorer, proxies: Proxies, saved: SavedUsual, *, is_live: bool
    ) -> None:
        self.name, self.latest = name, since
        self.visitors = Visitors(saved.served)
        self.floods: dict[int, RequestFlood] = {}
        self.crowds: list[Crowd] = []
        # The busy start of a log, which was reported as a flood and is none.
        self.opening: Crowd | None = None
        self._proxies = proxies
        self._rate = UsualRate(since, saved.rate, saved.history)
        self.sample = Sample(self._rate, proxies, saved.requests())
        self._window = Window(proxies)
        self._verdict = Verdict(score, is_live=is_live)
        self._run = Crowd(name, 0, 0, 0)
        self._flood: FloodRecord | None = None
        self._flood_surge: Surge | None = None
        self._flood_seconds, self._flood_latest = 0, 0

    def feed(self, requests: Requests) -> None:
        """Requests in order of time. Seconds may come twice, and late."""
        self._requests = requests
        self.sample.open(requests)
        seconds = _Seconds(requests)
        rate, visitors, place = self._rate, self.visitors, 0
        while place < len(seconds.times):
            second = seconds.times[place]
            takes_care = self._flood or visitors.has_failures or second <= self.latest
            after = place + 1 if takes_care else seconds.stretch_ends[place]
            start, stop, last = seconds.starts[place], seconds.starts[after], seconds.times[after - 1]
            if (last == second and stop - start >= rate.busy_from) or second in self._window:
                self._busy(second, start, stop)
            elif self._flood and self._is_flooded(second):
                self._in_lull(second, requests[start:stop])
            else:
                rate.learn(second, last, stop - start)
                if seconds.are_doubtful[place]:
                    self._count(second, requests[start:stop])
                else:
                    visitors.served(second, last, stop - start, *seconds.timed(place, after))
                if not visitors.hogs:  # A scanner must not become one of the regulars.
                    self.sample.offer(start, stop)
            place = after
        self.latest = seconds.times[-1]
        self.sample.close()
        self._window.detach(self.latest)
        del self._requests

    def saved(self) -> SavedUsual:
        rows = rows_to_save(self.sample.whole().rows)
        return SavedUsual(self._rate.rate, self._rate.history, self.visitors.saved(), rows)

    def _busy(self, second: int, start: int, stop: int) -> None:
        rows, window = thinned(self._requests[start:stop]), self._window
        is_repeat = second in window
        self._rate.learn_silence(second)
        window.hold(second, rows, stop - start, self._rate.rate)
        if abs(second - self._run.end) > LULL:
            self._run = Crowd(self.name, second, second, self._rate.rate)
        self._run.end = second
        self._doubt_the_opening(second)
        seconds = window.up_to(second)
        if not self._is_flooded(second):
            self._verdict.forget_before(seconds[0])
            if len(seconds) <= 2 and sum(map(window.count, seconds)) < SURE_REQUESTS:
                # A page with many assets, or the start of something. Nobody can say yet whose requests these are.
                return self._rate.pass_over(second)
        if not self._flood and self._verdict.has_cleared(
            second, window.count(second), is_heavy=window.is_heavy(second)
        ):
            self._crowd(second, rows)
        else:
            self._judge(seconds, rows, stop - start, is_repeat)
        stays = second - self._run.start >= (_FLOOD_STAYS if self._verdict.is_suspect else _SURGE_STAYS)
        if stays or (self._rate.known is None and len(seconds) == WINDOW and not self._verdict.is_suspect):
            self._rate.learn(second, second, stop - start)
            self.sample.offer(start, stop)
        else:
            self._rate.pass_over(second)

    def _doubt_the_opening(self, second: int) -> None:
        flood, surge = self._flood, self._flood_surge
        if flood and surge and second - flood.since >= _OPENING_STAYS and may_be_the_usual(surge):
            self.opening = Crowd(self.name, int(flood.since), second, surge.rate)
            self._flood = self._flood_surge = None
            self._verdict.withdraw()

    def _judge(self, seconds: list[int], rows: Requests, count: int, is_repeat: bool) -> None:
        """`rows` stand for the `count` requests that the last of the seconds has just gained."""
        second, busy = seconds[-1], [self._window.described(one) for one in seconds]
        surge = Surge(busy, self._usual(second), self._rate.known)
        score = self._verdict.weigh(second, surge)
        traits = traits_of(rows, self._proxies) if is_repeat else busy[-1].rows
        if self._verdict.is_flood and not self._flood:
            self._convict(second, surge, busy[:-1])
        if self._flood and self._verdict.is_suspect and len(surge.rows):
            self._flood_surge = surge
            self._report(second, score, rows, traits, count)
        elif self._flood:
            self._in_lull(second, rows)
        elif self._verdict.is_suspect:
            honest = ~surge.sent_by_bots(traits)
            self._count(second, rows[honest], traits[honest])
        else:
            self._crowd(second, rows, traits)

    def _convict(self, second: int, surge: Surge, earlier: list[BusySecond]) -> None:
        bots = [
            (rows[by_bots], count, share(by_bots)) for count, rows in earlier for by_bots in [surge.sent_by_bots(rows)]
        ]
        since = min((int(rows.time[0]) for rows, _, part in bots if part >= _FIRST_SHARE), default=second)
        self._flood, self._flood_seconds = FloodRecord(self.name, since, self._proxies), 0
        self.visitors.forget()
        for rows, count, part in bots:
            if part and rows.time[0] >= since:
                self._flood.add(rows, count * part)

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
            requests_per_second=self._window.count(second) * by_bots.mean(),
            usual_requests_per_second=self._rate.known,
            score=score,
            fingerprint=self._flood.describe(self._flood_surge.usual) if is_due else None,
        )

    def _is_flooded(self, second: int) -> bool:
        """A flood ends with a lull."""
        if self._flood and not self._flood.since - LULL <= second <= self._flood_latest + LULL:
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
        run.peak_rate, run.busy_seconds = max(run.peak_rate, self._window.count(second)), run.busy_seconds + 1
        if run.busy_seconds == _FEWEST_SURGE_SECONDS and self._rate.known is not None:
            self.crowds.append(run)
        if not self.visitors.has_failures and not self.visitors.are_bad(rows).any():
            return self.visitors.served(second, second, len(rows), *timed(rows))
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
            rows = thinned(rows)
        bad, visitors, by_mainstays = self.visitors.are_bad(rows), [], False
        if bad.any():
            usual, theirs = self._usual(second), traits_of(rows[bad], self._proxies) if traits is None else traits[bad]
            if (excused := usual.are_turned_away(theirs) | usual.are_long_polls(theirs)).any():
                kept = np.delete(np.arange(len(rows)), np.flatnonzero(bad)[excused])
                rows, bad, theirs = rows[kept], bad[kept], theirs[~excused]
            visitors, by_mainstays = usual.visitors(theirs).tolist(), bool(self._from_mainstays(usual, theirs).any())
        self.visitors.met(second, rows, bad, visitors, by_mainstays, in_flood=self._flood is not None)

    def _from_mainstays(self, usual: Profile, rows: Traits) -> Mask:
        """A log that has named one address from its start is that of a server behind a proxy."""
        if len(usual.rows):
            return usual.from_mainstays(rows)
        return np.full(len(rows), self._rate.history < MINUTE and len(set(self._requests[:100].field("client"))) == 1)

    def _usual(self, second: int) -> Profile:
        began = self._run.start if 0 <= second - self._run.start < WINDOW else second
        return self.sample.before(second, began, keep=self._verdict.is_suspect and second - self._run.end <= LULL)


class _Seconds:
    """Those of a block that have requests. Calm ones that follow each other in a quiet period are one stretch."""

    def __init__(self, requests: Requests) -> None:
        whole = requests.time.astype(np.int64)
        starts = np.append(np.flatnonzero(np.diff(whole, prepend=-1)), len(whole))
        times, logs = whole[starts[:-1]], log_durations(requests)
        doubtful = np.logical_or.reduceat(failed(requests) | (requests.duration >= SLOW_SECONDS), starts[:-1])
        alone = doubtful | (np.diff(starts) >= BUSY_REQUESTS)
        ends = 1 + np.flatnonzero(np.append(alone[1:] | alone[:-1] | (np.diff(times // QUIET_PERIOD) != 0), True))
        self.times: list[int] = times.tolist()
        # Each second's first row, and then the block's end.
        self.starts: list[int] = starts.tolist()
        self.are_doubtful: list[bool] = doubtful.tolist()
        self.stretch_ends: list[int] = np.repeat(ends, np.diff(ends, prepend=0)).tolist()
        self._timed: list[int] = np.append(0, np.cumsum(~np.isnan(logs)))[starts].tolist()
        self._logs: list[float] = np.append(0, np.nancumsum(logs, dtype=float))[starts].tolist()

    def timed(self, first: int, after: int) -> tuple[int, float]:
        return self._timed[after] - self._timed[first], self._logs[after] - self._logs[first]
