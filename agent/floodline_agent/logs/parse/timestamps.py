"""Finds timestamps in log lines, and turns them into times."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import product

import numpy as np
from numpy.typing import NDArray

from floodline_agent.logs.parse.months import ENGLISH, months_named
from floodline_common.times import DAY
from floodline_common.zones import AMBIGUOUS_ZONES, ZONE_HOURS, parse_zone

Times = NDArray[np.float64]
"""Seconds since the epoch; NaN where the time is not known."""

# A log that names an ambiguous zone is read in the one that was given, or the machine's.
_ZONES = {name: hours for name, hours in ZONE_HOURS.items() if name not in AMBIGUOUS_ZONES}

_MONTH = f"(?i:{'|'.join(ENGLISH)})"
# A month or a weekday in any language. It counts only where nothing else could stand.
_WORD = r"(?:[^\x00-@\[-`{-\x7f]{2,12}\.?|\d\d?[月월])"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
_ZONE = rf"(?: ?[+-]\d\d(?::?\d\d)?\b| ?(?=[A-Z])(?:{'|'.join(_ZONES)})\b)?"
_CLOCK = rf"\d\d?:\d\d:\d\d(?:[.,]\d{{1,9}})?(?: [AP]M)?{_ZONE}"
_YEAR = r"(?:19[7-9]|2[01]\d)\d"
_PRINTED = " by RouterOS"

SYSLOG_STAMP = rf"(?:{_MONTH}|(?:^|(?<=\d>)){_WORD}) +\d\d?,? (?:{_YEAR} )?{_CLOCK}(?: {_YEAR}(?= |\]|$))?"
ISO_STAMP = rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?(?:[Tt_-]| +| time=){_CLOCK}"
STAMP = re.compile(
    rf"(?<=^# )[\w/-]{{10,11}} [ \d:]{{7,9}}{_PRINTED}|(?<![\w.])(?:{ISO_STAMP}|{_WEEKDAY}(?:{_YEAR} )?{SYSLOG_STAMP}"
    rf"|{_WEEKDAY}\d\d?[-/ ]{_MONTH}(?:[-/ ]{_YEAR})?[: ]{_CLOCK}"
    rf"|{_MONTH}/\d\d(?:/{_YEAR})? {_CLOCK}|\d\d?[./]\d\d?[./]{_YEAR}(?:,? | -- |-){_CLOCK}"
    rf"|\d\d?\.?[-/ ]{_WORD}[-/ ]{_YEAR}[: ]{_CLOCK})"
    # date, in another language.
    rf"|^{_WORD},? \d\d?\.? {_WORD}(?: {_YEAR} {_CLOCK}| {_CLOCK} {_YEAR})"
    # dmesg -T in another language; Snort; and RouterOS, which leaves out the year, and for today the whole date.
    rf"|(?:^|(?<=^\[))(?:{_WORD}|[^\x00-\x7f]) +{_WORD} +\d\d? {_CLOCK} {_YEAR}"
    rf"|^\d\d(?:/\d\d(?:/\d\d)?-|-\d\d ){_CLOCK}"
    rf"|^\d\d:\d\d:\d\d(?= [a-z]+,[a-z]+[, ])"
    rf"|^(?:[IWEF]\d{{4}}|\d{{6}}) +{_CLOCK}|(?:(?<=^\[)|^|(?<=audit\())1\d{{9}}(?:\.\d{{1,9}})?(?=[\]: ])",
    re.ASCII,
)

_EPOCH = re.compile(r"[1-4]?\d{9}(?:\.\d+)?", re.ASCII)
_SECONDS = re.compile(r":(?<=\d:\d\d:)([0-6]\d(?!:\d)(?:[.,]\d+)?)", re.ASCII)
_TIME_OF_DAY = re.compile(
    r"(?<!\d)(\d\d?):(\d\d):00(?!:\d)(?: ([AP]M))? ?([+-][\d:]+|[A-Z][a-z]+/[\w/-]+|[A-Z]+)?", re.ASCII
)
_STATED_ZONE = re.compile(rf":\d\d(?:[.,]\d+)?(?: [AP]M)? ?(?:[+-]\d\d|(?:{'|'.join(_ZONES)})\b)|^[\d.]+$", re.ASCII)
_REMEMBERED, _LONGEST_STAMP = 4096, 80


class Calendar:
    """Reads the stamps of one source, and supplies the zone and year that they lack.

    A missing year is `year`, which moves on at New Year; without that, the one that puts the stamp closest to `near`;
    without that, the last one that does not put it after `latest`. A zone of None is this machine's.
    """

    def __init__(
        self, zone: tzinfo | None, year: int | None, near: float | None, latest: float, day_first: bool | None = None
    ) -> None:
        self.latest = latest
        # Of dates such as 03/04/2027. One that can be read only one way settles it; until then they have no time.
        self.day_first = day_first
        self.doubtful_date = ""
        # The day on which RouterOS printed its log.
        self._today = ""
        self.assumed_zones: set[str] = set()
        self.assumed_years: set[int] = set()
        # Where a name means one month in one language, and another in another.
        self.assumed_months: set[int] = set()
        self._zone, self._year, self._near = zone, year, near
        self._month = 0
        self._minutes: dict[str, float | None] = {}

    def times_of(self, stamps: Sequence[str]) -> Times:
        """In columns: a stamp is read only where more than its seconds differ from the one before."""
        texts = np.array(stamps, f"U{min(_LONGEST_STAMP, max(map(len, stamps))) + 1}")
        characters = texts.view(np.uint32).reshape(len(stamps), -1)
        seconds = _take_seconds(characters, next(filter(None, stamps), "")[:_LONGEST_STAMP])
        is_new = np.append(True, (characters[1:] != characters[:-1]).any(axis=1))
        starts = np.array(list(map(self.time_of, texts[is_new].tolist())), float)
        times: Times = starts[is_new.cumsum() - 1] + seconds
        return times

    def time_of(self, stamp: str) -> float | None:
        """None for a stamp that names no real moment."""
        if len(stamp) > _LONGEST_STAMP:
            return None
        if ":" not in stamp:
            return float(stamp) if _EPOCH.fullmatch(stamp) else None
        if stamp.endswith(_PRINTED):
            self._today, _, clock = stamp.removesuffix(_PRINTED).partition(" ")
            stamp = f"{self._today} {clock.strip().replace(' ', '0')}"
        elif len(stamp) == len("09:30:00"):
            stamp = f"{self._today or datetime.fromtimestamp(self.latest, self._zone).date()} {stamp}"
        seconds = _SECONDS.search(stamp)
        if not seconds:
            return None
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
        year, months, day = self._date(f"{stamp[: clock.start()]} {stamp[clock.end() :]}")
        if year is not None and not re.fullmatch(_YEAR, str(year)):  # Such as Go's zero time, 0001-01-01.
            raise ValueError(stamp)
        stated_zone = _stated_zone(clock[4])

        candidates = []
        for one_year, month in product([year] if year else self._possible_years(min(months)), months):
            with suppress(ValueError):  # 29 February
                candidates.append(datetime(one_year, month, day, hour, minute, tzinfo=stated_zone or self._zone))
        moment = self._choose(candidates, is_year_known=bool(year or self._year))
        if len(months) > 1:
            self.assumed_months.add(moment.month)
        if year is None:
            self.assumed_years.add(moment.year)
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

    def _choose(self, candidates: list[datetime], is_year_known: bool) -> datetime:
        if self._near is not None or is_year_known:
            near = self.latest if self._near is None else self._near
            return min(candidates, key=lambda moment: abs(moment.timestamp() - near))
        # A day's grace, for a writer in a zone ahead of ours.
        return max(moment for moment in candidates if moment.timestamp() <= self.latest + DAY)

    def _date(self, text: str) -> tuple[int | None, Collection[int], int]:
        """The year if it is stated, the months that may be meant, and the day."""
        digits = re.findall(r"\d+", text, re.ASCII)
        year = next((int(number) for number in digits if len(number) == 4), None)
        small = [int(number) for number in digits if len(number) <= 2]
        if len(small) == 1:
            # The month is the last word, after any weekday.
            *_, name = re.findall(r"[^\d\s,/:-]{2,}", text) or [""]
            return year, months_named(name) if name else (), small[0]
        if not small:  # glog's I0131, and MySQL's 270131
            [number] = digits
            return 2000 + int(number[:2]) if len(number) == 6 else None, [int(number[-4:-2])], int(number[-2:])
        if len(small) == 3:  # Snort's 01/31/27
            year = 2000 + small.pop()
        first, second = small
        month, day = (second, first) if self._is_day_first(text.strip(), first, second) else (first, second)
        return year, [month], day

    def _is_day_first(self, date: str, first: int, second: int) -> bool:
        # Suricata puts the month first before its one dash, and the day first in its own log, before two.
        if not re.match(rf"\d\d?[./]\d\d?[./]{_YEAR}(?!-)", date, re.ASCII):
            return False
        if "." in date or date.endswith("--"):
            return True
        if (first > 12) != (second > 12):
            if self.day_first is None:
                self.day_first, self._minutes = first > 12, {}
            return first > 12
        if self.day_first is None and first != second:
            self.doubtful_date = date
            raise ValueError(date)
        return bool(self.day_first)


def _take_seconds(characters: NDArray[np.uint32], example: str) -> Times:
    """Takes the seconds out of the stamps that have them where `example` has, and leaves zeros there."""
    if not (found := _SECONDS.search(example)):
        return np.zeros(len(characters))
    start = found.start(1)
    fraction = range(start + 3, min(found.end(1), start + 12))
    places, marks = [start, start + 1, *fraction], [start - 4, start - 1, start + 2]
    digits = characters[:, places] - ord("0")
    fits = (characters[:, marks] == [ord(f"{example}\0"[mark]) for mark in marks]).all(axis=1)
    fits &= (digits <= 9).all(axis=1) & (digits[:, 0] <= 6)
    digits[~fits] = 0
    characters[:, places] -= digits
    seconds: Times = digits @ 10 ** np.arange(len(places))[::-1] / 10 ** len(fraction)
    return seconds


def states_zone(stamp: str) -> bool:
    """Seconds since the epoch count as stating one."""
    return _STATED_ZONE.search(stamp) is not None


def _stated_zone(text: str | None) -> tzinfo | None:
    if text and "/" in text:
        return parse_zone(text)
    if text and text[0] in "+-":
        digits = text[1:].replace(":", "")
        offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
        return timezone(-offset if text[0] == "-" else offset)
    return timezone(timedelta(hours=_ZONES[text])) if text in _ZONES else None
