"""Numbers, addresses and times from columns of text. What cannot be read becomes NaN, or an address of zeros."""

import re
import socket
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from floodline_agent.packets.columns import IPV4_MAPPED
from floodline_agent.packets.files.reader import YEAR_2100
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally

Floats = NDArray[np.float64]

_CLOCKS = ("%H:%M:%S%.f", "%I:%M:%S%.f %p", "%H:%M", "%I:%M %p")
_YEAR_FIRST = [f"%Y{dash}%m{dash}%d{gap}{clock}" for clock in _CLOCKS for dash in "-/" for gap in " T"]
_WITH_OFFSET = [f"%Y-%m-%d{gap}%H:%M:%S%.f{zone}" for gap in "T " for zone in ("%#z", " %#z", " UTC")]
_DOTTED = [f"%d.%m.{year} {clock}" for year in ("%y", "%Y") for clock in _CLOCKS]
_NAMED = [f"{date} {clock}" for date in ("%d %B %Y", "%B %d, %Y", "%d-%b-%y", "%d-%b-%Y") for clock in _CLOCKS]
_DAY_FIRST = [f"%d{dash}%m{dash}{year} {clock}" for dash in "/-" for year in ("%y", "%Y") for clock in _CLOCKS]
_MONTH_FIRST = [f"%m{form[2]}%d{form[5:]}" for form in _DAY_FIRST]
_YEAR_1990 = 631_152_000
_ZONE_STEP = 900
_SAMPLE = 64


def numbers(cells: pl.Series, *, whole: bool = False) -> Floats:
    """A spreadsheet groups the digits of a whole number, and may write a comma for the decimal point."""
    values = cells.cast(pl.Int64 if whole else pl.Float64, strict=False).cast(pl.Float64)
    if values.null_count() > cells.null_count():
        is_grouped = cells.str.contains(r"^[1-9]\d{0,2}(?:[.,'’\s]\d{3})+$") & whole
        plain = cells.str.replace_all(r"\D", "").zip_with(is_grouped, cells.str.replace(",", ".", literal=True))
        values = plain.cast(pl.Float64, strict=False)
    return values.to_numpy(writable=True)


def durations(cells: pl.Series) -> Floats:
    """Seconds, or nfdump's days, hours, minutes and seconds."""
    if not cells.str.contains(":", literal=True).any():
        return numbers(cells)
    parts = cells.str.extract_groups(r"^(?:(\d+)d +)?(?:(\d+):(\d+):)?([\d.,]+)$").struct.unnest().get_columns()
    days, hours, minutes = (np.nan_to_num(numbers(part)) for part in parts[:3])
    return ((days * 24 + hours) * 60 + minutes) * 60 + numbers(parts[3])


def looked_up(cells: pl.Series, meaning: Callable[[str], int]) -> NDArray[np.int64]:
    """For a column of few spellings, each of which is read once. An empty cell is read as ''."""
    cells = cells.fill_null("")
    spellings = cells.unique()
    return cells.replace_strict(spellings, [meaning(text) for text in spellings], return_dtype=pl.Int64).to_numpy()


def addresses(cells: pl.Series) -> tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.bool_]]:
    """The high and low halves, and which of the cells hold an address."""
    *octets, extra = cells.str.split_exact(".", 4).struct.unnest().get_columns()
    number = pl.Series([0], dtype=pl.UInt64)
    for octet in octets:
        number = number * 256 + octet.cast(pl.UInt8, strict=False)
    valid = (number.is_not_null() & extra.is_null()).to_numpy(writable=True)
    high, low = np.zeros(len(cells), np.uint64), number.fill_null(0).to_numpy() | np.uint64(IPV4_MAPPED)
    if len(rows := np.flatnonzero(~valid)):
        others = cells.gather(rows).fill_null("")
        spellings = others.unique()
        halves = np.frombuffer(b"".join(map(_ipv6, spellings)), ">u8").reshape(-1, 2)
        high[rows], low[rows] = halves[others.replace_strict(spellings, range(len(spellings))).to_numpy()].T
        valid[rows] = (high[rows] | low[rows] != 0) | (others == "::").to_numpy()
    return high, low, valid


def _ipv6(text: str) -> bytes:
    try:
        return socket.inet_pton(socket.AF_INET6, text)
    except (OSError, ValueError):
        return bytes(16)


class Clock:
    """Reads the times of one file. A zone of None is this machine's."""

    def __init__(self, tally: InputTally, zone: tzinfo | None, day_first: bool | None) -> None:
        self._tally, self._zone, self._day_first = tally, zone, day_first

    def times(self, cells: pl.Series) -> Floats:
        stated = cells.drop_nulls()
        sample = stated.gather_every(len(stated) // _SAMPLE + 1)
        if 2 * np.count_nonzero(~np.isnan(numbers(sample, whole=True))) >= len(sample):
            moments = self._from_epoch(cells, sample)
        elif form := self._form(stated, sample):
            moments = _parsed(cells, form)
            if form not in _WITH_OFFSET:
                moments = self._from_local(moments)
        else:
            moments = np.full(len(cells), np.nan)
        return np.where((moments >= 0) & (moments < YEAR_2100), moments, np.nan)

    def _from_epoch(self, cells: pl.Series, sample: pl.Series) -> Floats:
        if sample.str.contains(r"^\d[.,]\d{1,8}[Ee]\+?\d+$").sum() > len(sample) / 2:
            raise self._refusal(sample[0], "was rounded by a spreadsheet; give the original file")
        moments = numbers(cells, whole=bool(sample.str.contains(r"^\d\D\d{3}\D").any()))
        if sample.str.contains(r"^[3-6]\d{4}[.,]\d+$").all() and len(sample):
            # A spreadsheet's count of days.
            return self._from_local(np.round((moments - 25569) * 86400, 3))
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            moments[moments > 1000 * _YEAR_1990] /= 1000
        return moments

    def _form(self, stated: pl.Series, sample: pl.Series) -> str | None:
        def fits(forms: list[str]) -> str | None:
            return next((f for f in forms if 2 * np.sum(_parsed(sample, f) > _YEAR_1990) > len(sample)), None)

        form = fits(_YEAR_FIRST[:2] + _WITH_OFFSET + _YEAR_FIRST[2:] + _DOTTED + _NAMED)
        if not form:
            by_day, by_month = fits(_DAY_FIRST), fits(_MONTH_FIRST)
            if by_day and by_month and self._day_first is None:
                one, other = _parsed(stated, by_day), _parsed(stated, by_month)
                if surplus := int(np.isnan(other).sum() - np.isnan(one).sum()):
                    self._day_first = surplus > 0
                elif not np.array_equal(one, other, equal_nan=True):
                    raise self._refusal(
                        sample[0], "may have the day or the month first; give --day-first or --month-first"
                    )
            form = (by_day or by_month) if self._day_first else (by_month or by_day)
        if form and "%S" not in form:
            raise self._refusal(sample[0], "has lost its seconds, so no rate can be told; give the original file")
        return form

    def _from_local(self, moments: Floats) -> Floats:
        steps, step = np.unique(np.nan_to_num(moments).clip(0, YEAR_2100) // _ZONE_STEP, return_inverse=True)
        walls = [datetime.fromtimestamp(start, UTC).replace(tzinfo=self._zone) for start in steps * _ZONE_STEP]
        if self._zone is None:
            name = walls[-1].astimezone().tzname()
            note = f"times have no zone: took this machine's, {name} (--timezone overrides)"
            self._tally.notes += [note] * (note not in self._tally.notes)
        shifts: NDArray[Any] = np.array([wall.timestamp() for wall in walls]) - steps * _ZONE_STEP
        moved: Floats = moments + shifts[step]
        return moved

    def _refusal(self, example: str, fault: str) -> FloodlineError:
        return FloodlineError(f"{self._tally.path}: the time {example[:40]!r} {fault}")


def _parsed(cells: pl.Series, form: str) -> Floats:
    def parse(cells: pl.Series, form: str) -> pl.Series:
        return cells.str.to_datetime(form, strict=False, time_unit="us", cache=False).dt.epoch("us")

    # A fixed number of decimals is read several times faster.
    decimals = re.search(r":\d\d\.(\d{3}(?:\d{3})?)(?!\d)", cells[0] or "")
    moments = parse(cells, form.replace("%.f", f"%.{len(decimals[1])}f" if decimals else ""))
    if moments.null_count() > cells.null_count():
        moments = parse(cells.str.replace(",", ".", literal=True), form)
    return (moments / 1e6).to_numpy(writable=True)
