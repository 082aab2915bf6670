"""The second way to an alarm: a burst of people on a new topic, who used the service and were let down by it."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import Protocol

from floodline_collector.model.post import Post
from floodline_collector.social.detect import bursts
from floodline_collector.social.detect.baseline import Baseline, Usual
from floodline_collector.social.detect.history import History
from floodline_common.times import HOUR, MINUTE

# So many ordinary posts are read, to learn what share of people are let down on any day.
_USUAL_POSTS = 120
# Before any history that share is a support desk's, and it weighs as much as this many posts.
_PRIOR_SHARE, _PRIOR_POSTS = 0.3, 5
# Of the people beyond the usual, at least this share is let down in an outage, and more than speak of something else.
# In a price rise or a scandal only a few read so.
_LEAST_SHARE = 1 / 3
# That share is not judged on less time, in which a few misread posts could make it up.
_SHARE_WINDOW = 30 * MINUTE
_FIRST_LOOK = 40
# A longer window is read whole only if the first look has this surprise. Even a murmur needs 1.5 of the whole.
_TO_READ_ON = 1.0


class PostReader(Protocol):
    def let_down(self, posts: Sequence[Post]) -> list[Post]: ...

    def otherwise(self, posts: Sequence[Post]) -> list[Post]: ...

    def disputes(self, reports: Sequence[Post]) -> bool: ...


@dataclass(frozen=True)
class LetDown:
    """The people of one window who were let down."""

    surprise: float = 0
    posts: tuple[Post, ...] = ()
    # How many usually are, in an hour.
    usual: float = 0

    def first(self, now: float) -> float:
        return bursts.change_point([post.time for post in self.posts], self.usual / HOUR, now)


@dataclass(frozen=True)
class _Everyday:
    """What the reader found among ordinary posts."""

    baseline: Baseline
    let_down: list[Post]
    usual: Usual
    share_otherwise: float


class LetDownCounter:
    def __init__(self, history: History, reader: PostReader) -> None:
        self._history, self._reader = history, reader
        self._learnt: _Everyday | None = None

    def everyday(self, baseline: Baseline) -> list[Post]:
        """Ordinary posts of people who were let down."""
        return self._everyday(baseline).let_down

    def may_lead(self, baseline: Baseline, start: float, now: float) -> bool:
        """A first look at a burst of talk, which spares reading the hours around nearly every one."""
        return self._lead_the_talk(baseline, start, now, _FIRST_LOOK)

    def strongest(self, baseline: Baseline, starts: Sequence[float], now: float, fewest: int) -> LetDown:
        """The most surprising of the windows from each of `starts` to now in which they lead the talk."""
        found = LetDown()
        for start in starts:
            everyone = self._history.sample.posts(start, now)
            if len(everyone) > _FIRST_LOOK:
                share = len(self._reader.let_down(_drawn(everyone, _FIRST_LOOK))) / _FIRST_LOOK
                if self._surprise(baseline, start, now, round(share * len(everyone))) < _TO_READ_ON:
                    continue
            posts = self._reader.let_down(everyone)
            if len(posts) >= bursts.people_needed(fewest, start, now) and self._lead_the_talk(baseline, start, now):
                surprise, usual = self._surprise(baseline, start, now, len(posts)), self._everyday(baseline).usual
                found = max(found, LetDown(surprise, tuple(posts), usual.per_hour), key=lambda one: one.surprise)
        return found

    def lately(self, baseline: Baseline, starts: Sequence[float], now: float) -> LetDown:
        """During a known outage: those of the longest window, and the surprise of the most surprising."""
        usual, surprises = self._everyday(baseline).usual, [0.0]
        for start in sorted(starts, reverse=True):
            everyone = self._history.sample.posts(start, now)
            posts = self._reader.let_down(everyone)
            surprises.append(bursts.holding_surprise(usual, len(posts), len(everyone) - len(posts), now - start))
        return LetDown(max(surprises), tuple(posts), usual.per_hour)

    def _surprise(self, baseline: Baseline, start: float, now: float, let_down: int) -> float:
        voices, usual = self._history.sample, self._everyday(baseline).usual
        lately = bursts.lead_in_rate(voices, start) / (1 + usual.odds)
        others, others_per_hour = voices.count(start, now) - let_down, baseline.sample.per_hour - usual.per_hour
        return bursts.window_surprise(usual, let_down, others, (now - start) / HOUR, lately, others_per_hour)

    def _lead_the_talk(self, baseline: Baseline, start: float, now: float, most_read: int | None = None) -> bool:
        seconds = max(now - start, _SHARE_WINDOW)
        everyone = self._history.sample.posts(now - seconds, now)
        read = _drawn(everyone, most_read) if most_read else everyone
        each = len(everyone) / max(1, len(read))
        usual_talk = baseline.sample.per_hour * seconds / HOUR
        let_down, least = each * len(self._reader.let_down(read)), _LEAST_SHARE * (len(everyone) - usual_talk)
        # Too few even if nobody usually is, which spares reading ordinary posts for most bursts.
        if let_down < least:
            return False
        everyday = self._everyday(baseline)
        extra = let_down - everyday.usual.per_hour * seconds / HOUR
        extra_otherwise = each * len(self._reader.otherwise(read)) - everyday.share_otherwise * usual_talk
        return extra >= max(extra_otherwise, least)

    def _everyday(self, baseline: Baseline) -> _Everyday:
        if self._learnt is None or self._learnt.baseline is not baseline:
            ordinary = (post for hour in baseline.hours for post in self._history.sample.posts(hour, hour + HOUR))
            posts = _drawn(ordinary, _USUAL_POSTS)
            let_down = self._reader.let_down(posts)
            evidence = len(let_down) + _PRIOR_SHARE * _PRIOR_POSTS
            share = evidence / (len(posts) + _PRIOR_POSTS)
            spread = baseline.sample.spread + (1 - share) / evidence
            usual = Usual(share * baseline.sample.per_hour, share / (1 - share), spread)
            self._learnt = _Everyday(baseline, let_down, usual, len(self._reader.otherwise(posts)) / max(1, len(posts)))
        return self._learnt


def _drawn(posts: Iterable[Post], most: int) -> list[Post]:
    """By a checksum, so that a later draw has nearly the same posts, which were read already."""
    return nsmallest(most, posts, key=lambda post: zlib.crc32(repr(post.time).encode()))
