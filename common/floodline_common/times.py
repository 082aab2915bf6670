"""Times are seconds since the epoch everywhere inside; these convert at the edges."""

import re
from datetime import UTC, datetime, tzinfo

MINUTE = 60
HOUR = 3600
DAY = 86400

_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*([smhdwySMHDWY]?)")


def format_time(moment: float) -> str:
    """RFC 3339 in UTC, with milliseconds only where there are any."""
    stamp = datetime.fromtimestamp(round(moment, 3), UTC).isoformat(timespec="milliseconds")
    return stamp.replace(".000+", "+").replace("+00:00", "Z")


def parse_duration(text: str) -> float:
    """Seconds from '90', '90s', '15m', '2h', '7d', '2w' or '1y'."""
    match = _DURATION.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a duration such as 30s, 15m, 2h or 7d")
    return float(match[1]) * _UNITS[match[2].lower() or "s"]


def format_duration(seconds: float) -> str:
    for size, unit in ((DAY, "days"), (HOUR, "h"), (MINUTE, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def parse_time(text: str, now: float, zone: tzinfo = UTC) -> float:
    """An RFC 3339 time (in `zone` unless it says otherwise), 'now', or a duration before now."""
    text = text.strip()
    if text.lower() == "now":
        return now
    if text[-1:].isalpha() and _DURATION.fullmatch(text):
        return max(0.0, now - parse_duration(text))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"{text!r} is neither a time such as 2027-01-31T03:00:00Z nor an age such as 2h") from None
    if not 1970 <= moment.year < 2200:
        raise ValueError(f"{text!r} is not between 1970 and 2200")
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
