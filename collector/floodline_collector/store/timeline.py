"""The timeline at several resolutions, each holding peaks."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from floodline_collector.model.series import SERIES, Point
from floodline_collector.store.backends.database import Area, Table
from floodline_common.times import DAY, HOUR

_COLUMNS = {"severity": int} | {name: series.column for name, series in SERIES.items()}
TABLES = (
    Table(
        "timeline",
        {"service": str, "step": int, "start_time": int, "seconds": int, **_COLUMNS},
        key=("service", "step", "start_time", "seconds"),
    ),
    Table("timeline_horizons", {"step": int, "calm_expired_before": float}, key=("step",)),
)

# Each resolution's step, with how long it keeps calm points and how long those with a severity.
_KEPT = {1: (DAY, 90 * DAY), 30: (14 * DAY, 400 * DAY), 600: (400 * DAY, 1830 * DAY), 7200: (1830 * DAY, 1830 * DAY)}
# Nearly all points are calm quiet periods. The two finest resolutions share one row for each, under this step.
_SHARED, _SHARED_BY = 0, (1, 30)
_LONGEST_POINT = HOUR
MAX_POINTS = 5000

# A number or None for each of _COLUMNS.
Peaks = list[Any]


def coalesce(spans: Iterable[tuple[float, float]], gap: float = 1) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


class Timeline(Area):
    def raise_to(self, service: str, points: Iterable[Point]) -> None:
        """Raise every resolution to these peaks. Nothing is ever lowered, so order and repeats do not matter."""
        rows: dict[tuple[int, int, int], Peaks] = {}
        for point in points:
            peaks: Peaks = [_whole_if_large(getattr(point, name)) for name in _COLUMNS]
            is_shared = point.severity == 0 and point.seconds == 30 and point.start % 30 == 0
            if is_shared:
                _raise(rows.setdefault((_SHARED, point.start, point.seconds), [None] * len(_COLUMNS)), peaks)
            for step in _KEPT:
                if is_shared and step in _SHARED_BY:
                    continue
                first = point.start - point.start % step
                stop = step * math.ceil((point.start + min(point.seconds, _LONGEST_POINT)) / step)
                pieces = (
                    [(first, stop - first)] if point.seconds > step else [(t, step) for t in range(first, stop, step)]
                )
                for start, seconds in pieces:
                    _raise(rows.setdefault((step, start, seconds), [None] * len(_COLUMNS)), peaks)
        higher = self._database.greatest
        updates = ", ".join(
            f"{name} = coalesce({higher}(timeline.{name}, excluded.{name}), timeline.{name}, excluded.{name})"
            for name in _COLUMNS
        )
        self._database.execute_many(
            f"INSERT INTO timeline (service, step, start_time, seconds, {', '.join(_COLUMNS)})"
            f" VALUES (?, ?, ?, ?{', ?' * len(_COLUMNS)})"
            f" ON CONFLICT (service, step, start_time, seconds) DO UPDATE SET {updates}",
            # So that two passes take row locks in the same order.
            [(service, *key, *rows[key]) for key in sorted(rows)],
        )

    def read(self, service: str, start: float, end: float, count: int = 600) -> list[Point]:
        """About `count` points of equal length that cover the range, each with the peaks of its time."""
        wanted = max(1.0, (end - start) / min(max(count, 1), MAX_POINTS))
        steps = [step for step in _KEPT if step <= wanted]
        width = steps[-1] * math.ceil(wanted / steps[-1])
        first = int(start // width) * width
        buckets: list[Peaks] = [[None] * len(_COLUMNS) for _ in range(max(1, math.ceil((end - first) / width)))]
        horizons = {
            row[0]: row[1] for row in self._database.query("SELECT step, calm_expired_before FROM timeline_horizons")
        }
        stop = float(first + width * len(buckets))
        severe_since = math.inf
        for step in list(_KEPT)[len(steps) - 1 :]:
            for row_start, seconds, *peaks in self._database.query(
                f"SELECT start_time, seconds, {', '.join(_COLUMNS)} FROM timeline"
                " WHERE service = ? AND step IN (?, ?) AND start_time > ? AND start_time < ?",
                (service, *_holding(step), first - _LONGEST_POINT - 2 * step, int(stop)),
            ):
                if peaks[0] and row_start + seconds > severe_since:
                    # The finer resolution still has this incident's seconds; a coarse peak would smear them.
                    peaks = [0]
                last = min(math.ceil((min(row_start + seconds, stop) - first) / width), len(buckets))
                for place in range(max(0, (row_start - first) // width), last):
                    _raise(buckets[place], peaks)
            # Where this resolution has expired, the next one fills in.
            stop = min(stop, horizons.get(step, -math.inf))
            calm, severe = _KEPT[step]
            severe_since = min(severe_since, horizons.get(step, 0) + calm - severe)
            if stop <= first:
                break
        return [Point(first + place * width, width, *peaks) for place, peaks in enumerate(buckets)]

    def peak(self, service: str, start: float, end: float) -> Point:
        """The peaks of a whole range."""
        peaks: Peaks = [None] * len(_COLUMNS)
        for point in self.read(service, start, end, count=100):
            _raise(peaks, [getattr(point, name) for name in _COLUMNS])
        return Point(int(start), int(end - start), *peaks)

    def services(self) -> list[str]:
        return [row[0] for row in self._database.query(_SERVICES_SQL)]

    def default_range(self, services: Sequence[str], now: float) -> tuple[float, float]:
        """The last hour; or, for a store with nothing so recent, such as one that `analyze` made, all that it has."""
        extents = [extent for service in services if (extent := self._extent(service))]
        if not extents or max(last for _, last in extents) > now - HOUR:
            return now - HOUR, now
        return min(extents)[0], max(last for _, last in extents)

    def expire(self, now: float) -> None:
        for step, (calm, severe) in (_KEPT | {_SHARED: _KEPT[_SHARED_BY[-1]]}).items():
            with self._database.transaction():
                for service in self.services():
                    self._database.execute(
                        "DELETE FROM timeline WHERE service = ? AND step = ? AND start_time < ?"
                        " AND (severity = 0 OR start_time < ?)",
                        (service, step, int(now - calm - _LONGEST_POINT - step), int(now - severe)),
                    )
                self._database.execute(
                    "INSERT INTO timeline_horizons (step, calm_expired_before) VALUES (?, ?)"
                    " ON CONFLICT (step) DO UPDATE SET calm_expired_before = excluded.calm_expired_before",
                    (step, now - calm),
                )

    def _extent(self, service: str) -> tuple[float, float] | None:
        """From the first point to the last, at the finest resolution that still has any."""
        sql = "SELECT start_time, seconds FROM timeline WHERE service = ? AND step = ? ORDER BY start_time {} LIMIT 1"
        for step in _KEPT:
            queries = [(sql.format(order), (service, held)) for held in _holding(step) for order in ("ASC", "DESC")]
            if ends := [row for query in queries for row in self._database.query(*query)]:
                return min(start for start, _ in ends), max(start + seconds for start, seconds in ends)
        return None


# Hops along the key from one service to the next; DISTINCT would read every row.
_SERVICES_SQL = """
WITH RECURSIVE names (name) AS (
    SELECT min(service) FROM timeline
    UNION ALL SELECT (SELECT min(service) FROM timeline WHERE service > name) FROM names WHERE name IS NOT NULL
) SELECT name FROM names WHERE name IS NOT NULL
"""


def _holding(step: int) -> tuple[int, int]:
    """The steps whose rows make up a resolution."""
    return step, _SHARED if step in _SHARED_BY else step


def _whole_if_large(value: float | None) -> float | None:
    """SQLite keeps a whole number in two or three bytes, and any other in eight."""
    return round(value) if value is not None and 100 <= value < 2**53 else value


def _raise(peaks: Peaks, others: Sequence[float | None]) -> None:
    for place, value in enumerate(others):
        if value is not None and (peaks[place] is None or value > peaks[place]):
            peaks[place] = value
