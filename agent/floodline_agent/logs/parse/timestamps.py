"""Finds timestamps in log lines, and turns them into times."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from floodline_common.times import DAY
from floodline_common.zones import AMBIGUOUS_ZONES, ZONE_HOURS

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# A log that names an ambiguous zone is read in the one that was given, or the machine's.
_ZONES = {name: hours for name, hours in ZONE_HOURS.items() if name not in AMBIGUOUS_ZONES}

_MONTH = f"(?i:{'|'.join(_MONTHS)})"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
_ZONE = rf"(?: ?[+-]\d\d(?::?\d\d)?\b| ?(?:{'|'.join(_ZONES)})\b)?"
_CLOCK = rf"\d\d?:\d\d:\d\d(?:[.,]\d{{1,9}})?(?: [AP]M)?{_ZONE}"
_YEAR = r"(?:19[7-9]|2[01]\d)\d"

SYSLOG_STAMP = rf"{_MONTH} +\d\d?,? (?:{_YEAR} )?{_CLOCK}(?: {_YEAR}(?= |\]|$))?"
ISO_STAMP = rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?(?:[Tt_-]| +| time=){_CLOCK}"
STAMP = re.compile(
    rf"(?<![\w.])(?:{ISO_STAMP}|{_WEEKDAY}(?:{_YEAR} )?{SYSLOG_STAMP}"
    rf"|{_WEEKDAY}\d\d?[-/ ]{_MONTH}(?:[-/ ]{_YEAR})?[: ]{_CLOCK}"
    rf"|{_MONTH}/\d\d/{_YEAR} {_CLOCK}|\d\d\.\d\d\.{_YEAR},? {_CLOCK})"
    rf"|^(?:[IWEF]\d{{4}}|\d{{6}}) +{_CLOCK}|(?:(?<=^\[)|^|(?<=audit\())1\d{{9}}(?:\.\d{{1,9}})?(?=[\]: ])",
    re.ASCII,
)

_EPOCH = re.compile(r"[1-4]?\d{9}(?:\.\d+)?", re.ASCII)
_SECONDS = re.compile(r":(?<=\d:\d\d:)([0-6]\d(?!:\d)(?:[.,]\d+)?)", re.ASCII)
_TIME_OF_DAY = re.compile(r"(?<!\d)(\d\d?):(\d\d):00(?!:\d)(?: ([AP]M))? ?([+-][\d:]+|[A-Z]+)?", re.ASCII)
_STATED_ZONE = re.compile(rf":\d\d(?:[.,]\d+)?(?: [AP]M)? ?(?:[+-]\d\d|(?:{'|'.join(_ZONES)})\b)|^[\d.]+$", re.ASCII)
_REMEMBERED = 4096


class Calendar:
    """Reads the stamps of one source, and supplies the zone and year that they lack.

    A missing year is `year`, which moves on at New Year; without that, the one that puts the stamp closest to `near`;
    without that, the last one that does not put it after `latest`. A zone of None is this machine's.
    """

    def __init__(self, zone: tzinfo | None, year: int | None, near: float | None, latest: float) -> None:
        self.latest = latest
        self.assumed_zones: set[str] = set()
        self.assumed_years: set[int] = set()
        self._zone, self._year, self._near = zone, year, near
        self._month = 0
        self._minutes: dict[str, float | None] = {}

    def time_of(self, stamp: str) -> float | None:
        """None for a stamp that names no real moment."""
        seconds = _SECONDS.search(stamp)
        if not seconds:
            return float(stamp) if _EPOCH.fullmatch(stamp) else None
        # The calendar is slow, so it is asked once for each minute.
        minute = f"{stamp[: seconds.start()]}:00{stamp[seconds.end() :]}"
        if minute not in self._minutes:
            if len(self._minutes) > _REMEMBERED:
                self._minutes.clear()
            try:
                self._minutes[minute] = self._read(minute)
            except (ValueError, OverflowError):
                self._minutes[minute] = None
        start = self._minutes[minute]
        return None if start is None else start + float(seconds[1].replace(",", "."))

    def _read(self, stamp: str) -> float:
        clock = _TIME_OF_DAY.search(stamp)
        if not clock:
            raise ValueError(stamp)
        hour, minute = int(clock[1]), int(clock[2])
        if clock[3]:
            hour = hour % 12 + 12 * (clock[3] == "PM")
        year, month, day = _date(f"{stamp[: clock.start()]} {stamp[clock.end() :]}")
        stated_zone = _stated_zone(clock[4])

        def in_year(year: int) -> datetime:
            return datetime(year, month, day, hour, minute, tzinfo=stated_zone or self._zone)

        if year is None:
            candidates = []
            for candidate in self._possible_years(month):
                with suppress(ValueError):  # 29 February
                    candidates.append(in_year(candidate))
            moment = self._choose(candidates)
            self.assumed_years.add(moment.year)
        else:
            moment = in_year(year)
        if not stated_zone:
            self.assumed_zones.add(str(self._zone or moment.astimezone().tzname()))
        return moment.timestamp()

    def _possible_years(self, month: int) -> range:
        if self._year is None:
            around = datetime.fromtimestamp(self.latest if self._near is None else self._near, UTC).year
            return range(around + 1, around - 5, -1)
        if (self._month, month) == (12, 1):
            self._year += 1
        elif (self._month, month) == (1, 12):
            self._year -= 1
        self._month = month
        return range(self._year, self._year + 1)

    def _choose(self, candidates: list[datetime]) -> datetime:
        near = self._near
        if near is not None or self._year is not None:
            return min(candidates, key=lambda moment: abs(moment.timestamp() - (near or 0)))
        # A day's grace, for a writer in a zone ahead of ours.
        return max(moment for moment in candidates if moment.timestamp() <= self.latest + DAY)


def states_zone(stamp: str) -> bool:
    """Seconds since the epoch count as stating one."""
    return _STATED_ZONE.search(stamp) is not None


def _date(text: str) -> tuple[int | None, int, int]:
    numbers = re.findall(r"\d+", text)
    if name := re.search(_MONTH, text):
        years = [int(number) for number in numbers if len(number) == 4]
        [day] = [int(number) for number in numbers if len(number) <= 2]
        return years[0] if years else None, _MONTHS.index(name[0].lower()) + 1, day
    if len(numbers) == 1:  # glog's I0131, and MySQL's 270131
        [digits] = numbers
        return 2000 + int(digits[:2]) if len(digits) == 6 else None, int(digits[-4:-2]), int(digits[-2:])
    year, month, day = map(int, numbers if numbers and len(numbers[0]) == 4 else reversed(numbers))
    return year, month, day


def _stated_zone(text: str | None) -> tzinfo | None:
    if text and text[0] in "+-":
        digits = text[1:].replace(":", "")
        offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
        return timezone(-offset if text[0] == "-" else offset)
    return timezone(timedelta(hours=_ZONES[text])) if text in _ZONES else None
