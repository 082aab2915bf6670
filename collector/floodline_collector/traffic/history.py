"""Reads the traffic history: one subject over time, and everything in a range added up."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_collector.store import Store
from floodline_collector.store.traffic import ALL_SHARDS, LINK_SHARD, PREFIX_SHARD, STEPS, Link
from floodline_collector.traffic.rows import (
    Mask,
    Network,
    add_up,
    inside,
    join,
    network_parts,
    shards_of,
    subjects,
    unpack,
)
from floodline_collector.traffic.vantage import seen_once
from floodline_common.times import DAY, HOUR, MINUTE
from floodline_proto.traffic import ADDRESS, LINK, PREFIX, TOTAL, Rows

Subject = Network | Link | None
"""None is all protected traffic."""

MOST_POINTS = 750
# A prefix that no agent protects is added up from its addresses, which may take every shard of each frame.
_MOST_SHARDS, _FEWEST_POINTS = 1000, 30
_USUAL_DAYS, _FEWEST_USUAL_DAYS = 7, 3
# Flow exports may run this far behind.
_LATEST_MINUTES = 6


class Window(NamedTuple):
    """A range, widened to whole steps."""

    start: int
    end: int
    step: int


@dataclass(frozen=True)
class Series:
    """A row for each step in which the subject has traffic or, for a link and the total, was watched."""

    window: Window
    starts: NDArray[np.int64]
    # Their `seconds` is how much of the step was watched.
    rows: Rows
    # Of the whole window.
    watched_seconds: float
    # It is a prefix that no agent protects, so it lacks its quietest addresses and its peaks are upper bounds.
    from_addresses: bool = False


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._horizons = store.traffic.horizons()
        self.extent = store.traffic.extent()

    def default_range(self, now: float) -> tuple[float, float]:
        """The last hour; or, for a store with nothing so recent, such as one that `analyze` made, all that it has."""
        return self.extent if self.extent and self.extent[1] <= now - HOUR else (now - HOUR, now)

    def window(self, start: float, end: float, most_points: int = MOST_POINTS) -> Window:
        """At the finest step that is still kept and gives few enough points."""
        first, last = (max(start, self.extent[0]), min(end, self.extent[1])) if self.extent else (start, end)
        fitting = (step for step in STEPS if self._horizons[step] <= first and last - first <= step * most_points)
        step = next(fitting, STEPS[-1])
        return Window(math.floor(start / step) * step, math.ceil(end / step) * step, step)

    def series(self, subject: Subject, start: float, end: float) -> Series:
        window = self.window(start, end)
        if subject is None or isinstance(subject, Link) or subject.num_addresses == 1 or self._has(subject, window):
            return self._series(subject, window)
        most_points = min(max(_MOST_SHARDS // len(shards_of(subject)), _FEWEST_POINTS), MOST_POINTS)
        return self._series(subject, self.window(start, end, most_points), from_addresses=True)

    def usual(self, subject: Subject, series: Series) -> NDArray[np.float64] | None:
        """Rates by hour of the day (UTC), direction and measure: the medians of the week up to the series' end.

        An hour with too few days is NaN.
        """
        if series.from_addresses or not self.extent:
            return None
        end = min(series.window.end, self.extent[1]) // HOUR * HOUR
        week = self._series(subject, Window(end - _USUAL_DAYS * DAY, end, HOUR))
        rates, hours = week.rows["sums"].sum(axis=3) / week.rows["seconds"][:, None, None], week.starts % DAY // HOUR
        usual = np.full((24, 2, 2), np.nan)
        for hour in np.flatnonzero(np.bincount(hours) >= _FEWEST_USUAL_DAYS):
            usual[hour] = np.median(rates[hours == hour], axis=0)
        return None if np.isnan(usual).all() else usual

    def sums(self, window: Window, shards: Collection[int] = ALL_SHARDS) -> Rows:
        """One row for each link, prefix and address in these shards, over the whole window."""
        rows = join(self._read(piece, shards)[0] for piece in self._cover(window))
        return add_up(rows, subjects(rows), side_by_side=False)[0]

    def latest_minute(self, now: float) -> Rows:
        """The links, prefixes and total of the newest minute that the most links have told of."""
        end = math.ceil(now / MINUTE) * MINUTE
        rows, starts, seconds = self._read(Window(end - _LATEST_MINUTES * MINUTE, end, MINUTE), _NO_ADDRESSES)
        minutes, links = np.unique_counts(starts[rows["kind"] == LINK])
        if not len(minutes):
            return rows[:0]
        minute = int(minutes[links == links.max()].max())
        rows = rows.compress((starts == minute) & (rows["kind"] != ADDRESS))
        if not (rows["kind"] == TOTAL).any():
            rows = join([rows, np.zeros(1, rows.dtype)])
            rows["kind"][-1] = TOTAL
        rows["seconds"][rows["kind"] != LINK] = seconds[minute]
        return rows

    def _has(self, prefix: Network, window: Window) -> bool:
        return bool(_about(prefix, self.sums(window, [PREFIX_SHARD])).any())

    def _series(self, subject: Subject, window: Window, from_addresses: bool = False) -> Series:
        shards = [LINK_SHARD]
        if subject is not None and not isinstance(subject, Link):
            shards = shards_of(subject) if from_addresses or subject.num_addresses == 1 else [PREFIX_SHARD]
        stored = self._store.traffic.shards(window.step, shards, window.start, window.end)
        rows, places = unpack(stored)
        wanted = np.flatnonzero(_about(subject, rows, from_addresses))
        rows, starts = rows.take(wanted), np.array([shard.start for shard in stored], np.int64)[places[wanted]]
        watched = self._store.traffic.watched(window.step, window.start, window.end)
        if window.step == MINUTE:
            rows, starts = seen_once(rows, starts)
        if subject is None:
            rows, starts = join([rows, np.zeros(len(watched), rows.dtype)]), np.r_[starts, [*watched]].astype(np.int64)
        rows, places = add_up(rows, starts, side_by_side=True)
        starts = starts[places]
        if isinstance(subject, Link):
            return Series(window, starts, rows, float(rows["seconds"].sum()))
        rows["seconds"] = [watched.get(start, window.step) for start in starts.tolist()]
        return Series(window, starts, rows, sum(watched.values()), from_addresses)

    def _read(self, window: Window, shards: Collection[int]) -> tuple[Rows, NDArray[np.int64], dict[int, float]]:
        """The rows, the start of each one's frame, and the seconds that were watched of each frame."""
        stored = self._store.traffic.shards(window.step, shards, window.start, window.end)
        rows, places = unpack(stored)
        starts = np.array([shard.start for shard in stored], np.int64)[places]
        if window.step == MINUTE:
            rows, starts = seen_once(rows, starts)
        return rows, starts, {shard.start: shard.seconds for shard in stored}

    def _cover(self, window: Window) -> Iterator[Window]:
        """The fewest frames that make up the window."""
        if not self.extent:
            return
        # Where nothing lies beyond an edge, a coarse frame may reach past it.
        start = window.start // STEPS[-1] * STEPS[-1] if window.start <= self.extent[0] else window.start
        end = -(-window.end // STEPS[-1]) * STEPS[-1] if window.end >= self.extent[1] else window.end
        for step, coarser in zip(STEPS, (*STEPS[1:], 0), strict=True):
            if step < window.step:
                continue
            inner = (-(-start // coarser) * coarser, end // coarser * coarser) if coarser else (0, 0)
            if inner[0] >= inner[1]:
                yield Window(start, end, step)
                return
            yield from (Window(*edge, step) for edge in ((start, inner[0]), (inner[1], end)) if edge[0] < edge[1])
            start, end = inner


_NO_ADDRESSES = (LINK_SHARD, PREFIX_SHARD)


def _about(subject: Subject, rows: Rows, from_addresses: bool = False) -> Mask:
    kind = rows["kind"]
    if subject is None:
        found: Mask = kind == TOTAL
    elif isinstance(subject, Link):
        found = (kind == LINK) & (rows["lo"] == subject.id)
    elif from_addresses or subject.num_addresses == 1:
        found = (kind == ADDRESS) & inside(rows, subject)
    else:
        found = (kind == PREFIX) & (rows["length"] == network_parts(subject)[2]) & inside(rows, subject)
    return found
