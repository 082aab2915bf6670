"""A format of access log: how to cut a line into a row, and what the row's places mean."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.columns import ABSENT, TEXT_FIELDS, Requests

Row = tuple[str, ...]

# The names that a duration goes by, and its unit in seconds. A plain `duration` has its unit in the value.
_DURATIONS = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9, "duration": None}
_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_WITH_UNIT = re.compile(rf"([\d.]+) ?({'|'.join(_UNITS)})")


class Layout:
    """Besides TEXT_FIELDS, a row may have `stamp`, `date`, `status`, `request`, `query` and a duration."""

    def __init__(self, names: Sequence[str], *, is_w3c: bool = False) -> None:
        self.names = names
        self._places = {name: place for place, name in enumerate(names)}
        # Those logs are in UTC and do not say so, and they encode the spaces in a user agent.
        self.is_w3c = is_w3c

    def rows(self, lines: Sequence[str]) -> list[Row | None]:
        """None for each line that is not of this format."""
        raise NotImplementedError

    def status(self, row: Row) -> int:
        return _status(row[self._places["status"]])

    def stamps(self, rows: Sequence[Row]) -> list[str]:
        """Empty where the format has none."""
        if (place := self._places.get("stamp")) is None:
            return [""] * len(rows)
        if (date := self._places.get("date")) is not None:
            return [f"{row[date]} {row[place]}{'Z' * self.is_w3c}" for row in rows]
        stamps = [row[place] for row in rows]
        if stamps and stamps[0][:10].isdigit():  # Since the epoch, in seconds or a finer unit.
            return [f"{stamp[:10]}.{stamp[10:] or 0}" if stamp.isdigit() else stamp for stamp in stamps]
        return stamps

    def requests(self, rows: Sequence[Row], times: Sequence[float]) -> Requests:
        columns: dict[str, Sequence[str]] = dict(zip(self._places, zip(*rows, strict=True), strict=True))
        if "request" in columns and "target" not in columns:
            parts = [request.partition(" ") for request in columns["request"]]
            columns["method"] = [method if rest else "" for method, _, rest in parts]
            columns["target"] = [rest.partition(" ")[0] for _, _, rest in parts]
        if "query" in columns and "target" in columns:
            columns["target"] = list(map(_with_query, columns["target"], columns["query"]))
        if self.is_w3c and "agent" in columns:
            columns["agent"] = list(map(_w3c_decoded, columns["agent"]))
        text = np.full((len(rows), len(TEXT_FIELDS)), "", object)
        for place, name in enumerate(TEXT_FIELDS):
            if name in columns:
                text[:, place] = np.fromiter(columns[name], object, len(rows))
        status = np.fromiter(map(_status, columns["status"]), np.int16, len(rows))
        durations = _durations(columns, len(rows))
        # A WebSocket is logged when it closes, and nobody waited that long.
        durations[status == 101] = np.nan
        return Requests(np.array(times, np.float64), status, durations, text)


class Pattern(Layout):
    """A format that a regular expression reads. Its groups are named for the fields, and it has no others."""

    def __init__(self, pattern: str, *, is_w3c: bool = False) -> None:
        compiled = re.compile(pattern, re.ASCII)
        super().__init__(sorted(compiled.groupindex, key=compiled.groupindex.__getitem__), is_w3c=is_w3c)
        self._match = compiled.match

    def rows(self, lines: Sequence[str]) -> list[Row | None]:
        # Apache's escapes are spelled as nginx's, so that every quote that is left ends a field.
        plain = [line.replace("\\\\", r"\x5C").replace('\\"', r"\x22") if "\\" in line else line for line in lines]
        return [found and found.groups("") for found in map(self._match, plain)]


class Request(NamedTuple):
    """One line, cut up."""

    layout: Layout
    row: Row

    @property
    def status(self) -> int:
        return self.layout.status(self.row)

    @property
    def stamp(self) -> str | None:
        return self.layout.stamps([self.row])[0] or None


class Pile:
    """Rows of any formats, until they are wanted as columns."""

    def __init__(self) -> None:
        self._by_layout: defaultdict[Layout, tuple[list[Row], list[float]]] = defaultdict(lambda: ([], []))
        self.count = 0

    def add(self, request: Request, time: float) -> None:
        self.extend(request.layout, [request.row], [time])

    def extend(self, layout: Layout, rows: Sequence[Row], times: Sequence[float]) -> None:
        own_rows, own_times = self._by_layout[layout]
        own_rows += rows
        own_times += times
        self.count += len(rows)

    def take(self) -> list[Requests]:
        blocks = [layout.requests(rows, times) for layout, (rows, times) in self._by_layout.items() if rows]
        self._by_layout.clear()
        self.count = 0
        return blocks


def read_as(layout: Layout, line: str) -> Request | None:
    [row] = layout.rows([line])
    return Request(layout, row) if row else None


@lru_cache(1024)
def _status(text: str) -> int:
    """0 where the server gave none."""
    return int(text) if text.isdecimal() and len(text) <= 3 else 0


def _w3c_decoded(agent: str) -> str:
    """CloudFront writes a space as %20, and IIS as a plus."""
    return unquote(agent.replace("%25", "%")) if "%2" in agent else agent.replace("+", " ")


def _with_query(path: str, query: str) -> str:
    return path if query in ("", ABSENT) or "?" in path else f"{path}?{query.removeprefix('?')}"


def _durations(columns: dict[str, Sequence[str]], count: int) -> NDArray[np.float32]:
    seconds = np.full(count, np.nan, np.float32)
    for name, unit in _DURATIONS.items():
        if any(texts := columns.get(name, ())):
            known = {text: _seconds(text, unit) for text in set(texts)}
            seconds = np.fmax(seconds, np.fromiter(map(known.__getitem__, texts), np.float32, count))
    return seconds


def _seconds(text: str, unit: float | None) -> float:
    if "s" in text and (found := _WITH_UNIT.fullmatch(text[:32])):
        text, unit = found[1], _UNITS[found[2]]
    try:
        # Nobody logs whole seconds without saying so.
        value = float(text) * (unit or (1e-3 if text.isdecimal() else 1))
    except ValueError:
        return math.nan
    return value if 0 <= value < 1e6 else math.nan
