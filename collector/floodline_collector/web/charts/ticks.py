"""The marks on a time axis. They follow the local calendar, whose days are not all 24 hours long."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from floodline_common.times import DAY, HOUR, MINUTE

_MOST = 7
_MONTH = 365.25 * DAY / 12
_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 14)),
)
_MONTH_STEPS = (1, 2, 3, 6, 12, 24)


def ticks(start: float, end: float, zone: tzinfo) -> list[tuple[float, str]]:
    """Moments, each with its label."""
    step = next((step for step in _STEPS if (end - start) / step <= _MOST), None)
    marks = _by_clock(start, end, zone, step) if step else _by_month(start, end, zone)
    return sorted((moment, label) for moment, label in marks if start <= moment <= end)


def _by_clock(start: float, end: float, zone: tzinfo, step: int) -> Iterator[tuple[float, str]]:
    """Under each offset from UTC that the range has, the round local times at which that offset holds."""
    for offset in {_offset(start, zone), _offset((start + end) / 2, zone), _offset(end, zone)}:
        for local in range(math.ceil((start + offset) / step) * step, math.floor(end + offset) + 1, step):
            if _offset(local - offset, zone) == offset:
                layout = "%b %d" if local % DAY == 0 else "%H:%M" if step >= MINUTE else "%H:%M:%S"
                yield local - offset, datetime.fromtimestamp(local, UTC).strftime(layout)


def _by_month(start: float, end: float, zone: tzinfo) -> Iterator[tuple[float, str]]:
    step = next((step for step in _MONTH_STEPS if (end - start) / (step * _MONTH) <= _MOST), _MONTH_STEPS[-1])
    first, last = (datetime.fromtimestamp(moment, zone).year for moment in (start, end))
    for month in range(12 * first // step * step, 12 * (last + 1), step):
        day = datetime(month // 12, month % 12 + 1, 1, tzinfo=zone)
        yield day.timestamp(), f"{day:%b %Y}"


def _offset(moment: float, zone: tzinfo) -> int:
    offset = datetime.fromtimestamp(moment, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0
