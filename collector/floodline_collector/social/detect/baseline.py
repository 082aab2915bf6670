"""How many complaints are usual for a service at a time of day."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_collector.social.detect.history import History, Kind, Series
from floodline_common.times import DAY, HOUR

MEMORY = 14 * DAY

# Before any history: complaints for each other voice. They are a support desk's, so a new service is cautious.
_PRIOR_ODDS = {Kind.TROUBLE: 0.25, Kind.OUTAGE: 0.03}
# The prior weighs as much as this many complaints, seen in this many hours.
_PRIOR_COMPLAINTS = 1.5
_PRIOR_HOURS = 12.0
_LEAST_SPREAD = 0.12
_MOST_SPREAD = 0.6
_ENOUGH_HOURS = 24


@dataclass(frozen=True)
class Usual:
    per_hour: float
    # Complainers for each person who posts something else.
    odds: float
    # The variance of the true rate over its square: how much it moves from hour to hour, and how little is known of it.
    spread: float


@dataclass(frozen=True)
class Talk:
    per_hour: float
    spread: float


@dataclass(frozen=True)
class Baseline:
    enough_history: bool
    others_per_hour: float
    usual: dict[Kind, Usual]
    # Of the history's series of the same names.
    people: Talk
    sample: Talk
    # The start of each hour that was learnt from.
    hours: list[float]


def learn_baseline(history: History, hour: float, outages: Sequence[tuple[float, float]]) -> Baseline:
    """What is usual in the hour that begins at `hour`, from the time that was free of outages."""
    # The last hour is left out: it may hold the start of what is being judged.
    edges = np.arange(max(min(history.first_post, hour) // HOUR * HOUR, hour - MEMORY), hour, HOUR)
    starts = edges[:-1]
    calm = np.ones(len(starts), dtype=bool)
    for start, end in outages:
        calm &= (starts + HOUR <= start) | (starts >= end)

    def hourly(series: Series) -> NDArray[np.int64]:
        return series.counts(edges)[calm]

    counts = {kind: hourly(series) for kind, series in history.voices.items()}
    # The same hour of another day, or the one before or after it.
    same_time = ((hour - starts[calm]) // HOUR + 1) % 24 <= 2
    others, usual = counts[Kind.OTHER], {}
    for kind, prior_odds in _PRIOR_ODDS.items():
        complaints = counts[kind]
        evidence = complaints.sum() + _PRIOR_COMPLAINTS
        odds = evidence / (others.sum() + _PRIOR_COMPLAINTS / prior_odds)
        spread = _spread(complaints, np.maximum(evidence / (len(complaints) + _PRIOR_HOURS), odds * (others + 1)))
        usual[kind] = Usual(_per_hour(complaints, same_time), float(odds), float(spread + 1 / evidence))
    people, sample = (_talk(hourly(series), same_time) for series in (history.people, history.sample))
    enough = len(others) >= _ENOUGH_HOURS
    return Baseline(enough, _per_hour(others, same_time), usual, people, sample, starts[calm].tolist())


def _talk(counts: NDArray[np.int64], same_time: NDArray[np.bool_]) -> Talk:
    """Its spread is that of each hour around the mean of the hours beside it, which leaves out day and night."""
    ring = np.concatenate([counts[-1:], counts, counts[:1]])
    beside = (ring[:-2] + ring[2:] + 1) / 2
    return Talk(_per_hour(counts, same_time), _spread(counts, beside))


def _per_hour(counts: NDArray[np.int64], same_time: NDArray[np.bool_]) -> float:
    """The rate at this time of day, drawn towards the rate of all hours while there are few days to go by."""
    overall = (counts.sum() + _PRIOR_COMPLAINTS) / (len(counts) + _PRIOR_HOURS)
    return float((counts[same_time].sum() + overall * _PRIOR_HOURS) / (same_time.sum() + _PRIOR_HOURS))


def _spread(counts: NDArray[np.int64], expected: NDArray[np.float64]) -> float:
    """By the method of moments, from the hours above what was expected: only those could raise an alarm."""
    variance = 2 * np.maximum(counts - expected, 0) ** 2
    return min(max(float((variance - expected).sum() / ((expected**2).sum() + 10)), _LEAST_SPREAD), _MOST_SPREAD)
