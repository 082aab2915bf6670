"""The outages that the public streams are known to hold, and how a list of alarms did against them."""

from collections.abc import Iterable, Sequence

from floodline_common.times import DAY, MINUTE, format_duration, parse_time

# Free's are clusters of complaints, known from the posts alone, and two of them only by their day. Spotify's reads as a
# short outage.
KNOWN = {
    "m1": [("2019-05-22T00:20", "2019-05-23T00:00")],
    "telegram": [("2022-01-17T14:15", "2022-01-18T00:00")],
    "free": [("2024-07-19T16:00", "2024-07-20"), ("2024-07-29", "2024-07-30"), ("2024-10-02", "2024-10-03")],
    "spotify": [("2017-11-28T20:30", "2017-11-29T00:00")],
    "apple": [],
    "united": [],
}
_SAME_INCIDENT = 150 * MINUTE


def outages_of(stream: str) -> list[tuple[float, float]]:
    return [(parse_time(start, 0), parse_time(end, 0)) for start, end in KNOWN[stream]]


def openings_among(alarms: Iterable[float]) -> list[float]:
    times = sorted(alarms)
    return [time for before, time in zip([-DAY, *times], times, strict=False) if time - before > _SAME_INCIDENT]


def score(stream: str, alarms: Sequence[float]) -> str:
    openings, outages = openings_among(alarms), outages_of(stream)
    found = [min((time - start for time in openings if start < time <= end), default=None) for start, end in outages]
    false = sum(not any(start < time <= end for start, end in outages) for time in openings)
    delays = ", ".join("missed" if delay is None else format_duration(delay) for delay in found)
    return f"{delays}; {false} false" if delays else f"{false} false"
