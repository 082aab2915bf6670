"""Looks for a burst of complaints in the windows that end now. docs/posts.md gives the reasoning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from floodline_collector.social.detect.baseline import Baseline
from floodline_collector.social.detect.history import History, Kind
from floodline_common.times import HOUR, MINUTE

# How much talk there was in this time before a window sets the level that the window is expected to keep.
_LEAD_IN = 3 * HOUR
# Talk of every kind surges, with a promotion or a storm, in about one window of 10 ** this.
_SURGE_SURPRISE = 2.0
# Ten times the usual talk is rarer by this much again.
_SURPRISE_PER_TENFOLD = 1.3
_MOST_SURGE_SURPRISE = 3.8
# A storm brings more trouble than usual: the odds of a complaint may triple, and rise by this much at most.
_STORM_ODDS = 0.1
# The usual spread is measured on whole hours. Shorter windows vary more, since replies to one post come in a clump.
_THREAD_SPREAD = 0.06
# This many more complainers than usual in an hour is as bad as the public witness can say.
_FULL_STRENGTH = 150


@dataclass(frozen=True)
class Burst:
    surprise: float = 0
    start: float = 0
    kind: Kind = Kind.TROUBLE


def surprise(count: int, expected: float, spread: float) -> float:
    """-log10 of the chance of `count` or more, for a negative binomial count. Zero up to the expected count."""
    if count <= expected:
        return 0.0
    shape = 1 / spread
    ratio = expected / (expected + shape)
    log_ways = math.lgamma(count + shape) - math.lgamma(shape) - math.lgamma(count + 1)
    log_first = log_ways + shape * math.log1p(-ratio) + count * math.log(ratio)
    # Each further term is at most this share of the one before, so a geometric series bounds the tail from above.
    step = ratio * max(1.0, (count + shape) / (count + 1))
    return max(0.0, (math.log1p(-step) - log_first) / math.log(10))


def strongest_burst(history: History, baseline: Baseline, starts: Sequence[float], now: float, fewest: int) -> Burst:
    """The most surprising of the windows from each of `starts` to now that has enough complainers.

    That is `fewest` within an hour, and one more for each further hour.
    """
    found = (
        Burst(_window_surprise(history, baseline, kind, start, now), start, kind)
        for start in starts
        for kind in baseline.usual
        if history.voices[kind].count(start, now) >= fewest + max(0, (now - start) // HOUR - 1)
    )
    return max(found, key=lambda burst: burst.surprise, default=Burst())


def _window_surprise(history: History, baseline: Baseline, kind: Kind, start: float, now: float) -> float:
    """The lesser surprise of two innocent stories: an ordinary hour, and a surge in talk of every kind."""
    usual, hours, talk = baseline.usual[kind], (now - start) / HOUR, history.voices[Kind.OTHER]
    complainers, others = history.voices[kind].count(start, now), talk.count(start, now)
    lately = talk.count(start - _LEAD_IN, start) * HOUR / _LEAD_IN
    expected = max(usual.per_hour, usual.odds * lately) * hours
    spread = usual.spread + _THREAD_SPREAD * max(0, 1 / hours - 1)
    if_ordinary = surprise(complainers, expected, spread)

    odds = usual.odds + min(2 * usual.odds, _STORM_ODDS)
    if_surge = surprise(complainers, odds * (others + 1), spread + 1 / (others + 1))
    growth = (complainers + others) / (expected + max(baseline.others_per_hour, lately) * hours)
    of_surge = min(_SURGE_SURPRISE + _SURPRISE_PER_TENFOLD * math.log10(max(growth, 1)), _MOST_SURGE_SURPRISE)
    return min(if_ordinary, of_surge + if_surge)


def still_unusual(history: History, baseline: Baseline, starts: Sequence[float], now: float) -> float:
    """The surprise of the complaints during a known outage, when more talk of every kind is no longer an excuse."""
    surprises = [0.0]
    for start in starts:
        others = history.voices[Kind.OTHER].count(start, now)
        for kind, usual in baseline.usual.items():
            complainers = history.voices[kind].count(start, now)
            if complainers > 1:
                expected = max(usual.per_hour * (now - start) / HOUR, usual.odds * others)
                surprises.append(surprise(complainers, expected, usual.spread))
    return max(surprises)


def first_complaint(history: History, baseline: Baseline, burst: Burst, earliest: float, now: float) -> float:
    """The likeliest change point, which leaves out the everyday complaints before the burst."""
    usual, talk = baseline.usual[burst.kind], history.voices[Kind.OTHER]
    times = [post.time for post in history.voices[burst.kind].posts(earliest, now)]
    per_second = max(usual.per_hour / HOUR, usual.odds * talk.count(earliest, now) / (now - earliest))

    def likelihood(index: int) -> float:
        count, expected = len(times) - index, per_second * (now - times[index] + MINUTE)
        return count * math.log(count / expected) - count + expected if count > expected else 0

    return times[max(range(len(times)), key=likelihood)]


def strength(complainers: int, usual: float) -> float:
    """From 0 to 1, by the logarithm of the extra complainers in an hour: 5 give 0.36, 12 give 0.51 and 150 give 1."""
    return round(min(1.0, math.log1p(max(1.0, complainers - usual)) / math.log1p(_FULL_STRENGTH)), 3)
