"""The times of posts, as exports spell them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial

from dateutil import parser

from floodline_common.times import DAY, HOUR
from floodline_common.zones import ZONE_HOURS

_EARLIEST = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_LATEST = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC).timestamp()
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d/.:-])(\d{1,2})[/.-](\d{1,2})[/.-](?:\d{4}|\d\d)(?![\d/.])")
# In "GMT+8", dateutil reads the sign as POSIX does, which is the opposite of what exports mean.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")
# JavaScript, Java and Go name the zone after its offset, which says it all.
_ZONE_AFTER_OFFSET = re.compile(r"(:\d\d(?:\.\d+)?(?: [AP]M)? ?[+-]\d[\d:]{0,4}) *(?:\(.*\)|\[.*\]|[A-Z]{3,5})$")


def is_day_first(stamps: Iterable[str]) -> bool:
    """Whether a file writes 03/04/2027 for the 3rd of April. Raises ValueError if nothing in it settles that."""
    doubtful, orders = "", set()
    for stamp in stamps:
        if match := _DAY_AND_MONTH.search(stamp):
            first, second = int(match[1]), int(match[2])
            if (first > 12) != (second > 12):
                orders.add(first > 12)
            elif "." in match[0]:
                orders.add(True)
            elif first != second:
                doubtful = doubtful or stamp
    if doubtful and len(orders) != 1:
        raise ValueError(f"{doubtful!r} may have the day or the month first")
    return orders == {True}


def parse_stamp(stamp: str, zone: tzinfo = UTC, day_first: bool = False) -> float | None:
    """Seconds since the epoch, or None for what is no time of a post. `zone` is for a time that names none."""
    try:
        moment = _parse(stamp.strip(), zone, day_first)
    except (ValueError, ArithmeticError):
        return None
    return moment if _EARLIEST <= moment < _LATEST else None


def depends_on_zone(stamp: str) -> bool:
    return parse_stamp(stamp) != parse_stamp(stamp, timezone(timedelta(hours=1)))


def _parse(stamp: str, zone: tzinfo, day_first: bool) -> float:
    if len(stamp) > 80:
        raise ValueError(stamp)
    is_compact_date = len(stamp) in (8, 14) and stamp.isdigit()
    if _NUMBER.fullmatch(stamp) and not is_compact_date:
        return _from_number(float(stamp.replace(",", ".")), zone)
    try:
        moment = datetime.fromisoformat(stamp)
    except ValueError:
        plain = _ZONE_AFTER_OFFSET.sub(r"\1", _ZONE_BEFORE_OFFSET.sub("", stamp))
        moment = parser.parse(
            re.sub("[()]", " ", plain),
            # A stamp without a year falls out of range, and so is not taken for one of this year.
            default=datetime(1900, 1, 1),  # noqa: DTZ001
            dayfirst=day_first and bool(_DAY_AND_MONTH.search(stamp)),
            tzinfos=partial(_offset, zone),
        )
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def _offset(zone: tzinfo, name: str | None, offset: int | None) -> int | None:
    if offset is not None or not name:
        return offset
    # CST is China's time too. The zone that was given says which is meant.
    for season in (datetime(2020, month, 1, tzinfo=zone) for month in (1, 7)):
        if season.tzname() == name and (own := season.utcoffset()) is not None:
            return int(own.total_seconds())
    if name not in ZONE_HOURS:
        raise ValueError(name)
    return ZONE_HOURS[name] * HOUR


def _from_number(number: float, zone: tzinfo) -> float:
    """A spreadsheet's count of days, or seconds, milliseconds, microseconds or nanoseconds since the epoch."""
    if number < 100_000:
        return datetime.fromtimestamp(round(_SPREADSHEET_EPOCH + number * DAY), UTC).replace(tzinfo=zone).timestamp()
    return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if number / unit < _LATEST), 0.0)
