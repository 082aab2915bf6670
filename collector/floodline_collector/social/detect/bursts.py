"""Looks for a burst of complaints in the windows that end now.

A count is as surprising as it is unlikely under the likelier of two innocent explanations. One is an ordinary hour. The
other is a surge in all talk, as in a promotion or a storm, in which the share of complaints stays near the usual.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from floodline_collector.social.detect.baseline import Baseline, Talk, Usual
from floodline_collector.social.detect.history import History, Kind, Series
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
# A topic with this SKL is as new as any, and takes this share of the strength that is left.
_FULL_NOVELTY, _NOVELTY_SHARE = 4.0, 0.2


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


def stands_out(count: int, expected: float, spread: float) -> bool:
    """By two standard deviations. Most counts do not, and their surprise, being below 2, is not worth working out."""
    return count > expected + 2 * math.sqrt(expected + spread * expected**2)


def people_needed(fewest: int, start: float, now: float) -> float:
    """`fewest` within an hour, and one more for each further hour."""
    return fewest + max(0, (now - start) // HOUR - 1)


def lead_in_rate(series: Series, start: float) -> float:
    return series.count(start - _LEAD_IN, start) * HOUR / _LEAD_IN


def strongest_burst(history: History, baseline: Baseline, starts: Sequence[float], now: float, fewest: int) -> Burst:
    """The most surprising of the windows from each of `starts` to now that has enough complainers."""
    found, talk = [Burst()], history.voices[Kind.OTHER]
    for start in starts:
        for kind, usual in baseline.usual.items():
            if _may_be_burst(complainers := history.voices[kind].count(start, now), usual, start, now, fewest):
                others, hours, lately = talk.count(start, now), (now - start) / HOUR, lead_in_rate(talk, start)
                how_rare = window_surprise(usual, complainers, others, hours, lately, baseline.others_per_hour)
                found.append(Burst(how_rare, start, kind))
    return max(found, key=lambda burst: burst.surprise)


def burst_of_talk(history: History, baseline: Baseline, starts: Sequence[float], now: float, fewest: int) -> Burst:
    """The same for people who say anything at all."""
    found = [Burst()]
    for start in starts:
        if _may_be_burst(people := history.people.count(start, now), baseline.people, start, now, fewest):
            expected = max(baseline.people.per_hour, lead_in_rate(history.people, start)) * (now - start) / HOUR
            found.append(Burst(surprise(people, expected, baseline.people.spread), start))
    return max(found, key=lambda burst: burst.surprise)


def _may_be_burst(people: int, usual: Usual | Talk, start: float, now: float, fewest: int) -> bool:
    return (
        people >= fewest
        and stands_out(people, usual.per_hour * (now - start) / HOUR, usual.spread)
        and people >= people_needed(fewest, start, now)
    )


def window_surprise(
    usual: Usual, complainers: int, others: int, hours: float, others_lately: float, others_per_hour: float
) -> float:
    """The lesser surprise of two innocent explanations: an ordinary hour, and a surge in talk of every kind."""
    expected = max(usual.per_hour, usual.odds * others_lately) * hours
    spread = usual.spread + _THREAD_SPREAD * max(0, 1 / hours - 1)
    if_ordinary = surprise(complainers, expected, spread)

    odds = usual.odds + min(2 * usual.odds, _STORM_ODDS)
    if_surge = surprise(complainers, odds * (others + 1), spread + 1 / (others + 1))
    growth = (complainers + others) / (expected + max(others_per_hour, others_lately) * hours)
    of_surge = min(_SURGE_SURPRISE + _SURPRISE_PER_TENFOLD * math.log10(max(growth, 1)), _MOST_SURGE_SURPRISE)
    return min(if_ordinary, of_surge + if_surge)


def holding_surprise(usual: Usual, complainers: int, others: int, seconds: float) -> float:
    """During a known outage, when more talk of every kind is no excuse."""
    expected = max(usual.per_hour * seconds / HOUR, usual.odds * others)
    return surprise(complainers, expected, usual.spread) if complainers > 1 else 0


def still_unusual(history: History, baseline: Baseline, starts: Sequence[float], now: float) -> float:
    talk = history.voices[Kind.OTHER]
    return max(
        holding_surprise(usual, history.voices[kind].count(start, now), talk.count(start, now), now - start)
        for start in starts
        for kind, usual in baseline.usual.items()
    )


def first_complaint(history: History, baseline: Baseline, burst: Burst, earliest: float, now: float) -> float:
    usual, talk = baseline.usual[burst.kind], history.voices[Kind.OTHER]
    times = [post.time for post in history.voices[burst.kind].posts(earliest, now)]
    per_second = max(usual.per_hour / HOUR, usual.odds * talk.count(earliest, now) / (now - earliest))
    return change_point(times, per_second, now)


def change_point(times: Sequence[float], per_second: float, now: float) -> float:
    """Where a burst most likely began, which leaves out the everyday complaints before it."""

    def likelihood(index: int) -> float:
        count, expected = len(times) - index, per_second * (now - times[index] + MINUTE)
        return count * math.log(count / expected) - count + expected if count > expected else 0

    return times[max(range(len(times)), key=likelihood)]


def strength(complainers: int, usual: float) -> float:
    """From 0 to 1, by the logarithm of the extra complainers in an hour: 5 give 0.36, 12 give 0.51 and 150 give 1."""
    return round(min(1.0, math.log1p(max(1.0, complainers - usual)) / math.log1p(_FULL_STRENGTH)), 3)


def with_novelty(strength: float, skl: float) -> float:
    return round(strength + (1 - strength) * _NOVELTY_SHARE * min(skl / _FULL_NOVELTY, 1), 3)
