"""Access logs whose lines something else has wrapped: syslog, Kubernetes or Docker. The wrapper's time counts."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from floodline_agent.logs.parse.formats import CONTAINER_HEADER, SYSLOG_HEADER, Record
from floodline_agent.requests.read.layout import Layout, Row, read_as
from floodline_agent.requests.read.named_fields import json_object

# From lines to the stamp and the inside of each. Both are empty where a line is not so wrapped.
Unwrap = Callable[[Sequence[str]], list[tuple[str, str]]]


def _behind(header: re.Pattern[str], lines: Sequence[str]) -> list[tuple[str, str]]:
    return [
        (found["stamp"] or "", found.string[found.end() :]) if found else ("", "") for found in map(header.match, lines)
    ]


def _in_docker_json(lines: Sequence[str]) -> list[tuple[str, str]]:
    return [
        (str(fields.get("time", "")), str(fields.get("log", "")).removesuffix("\n")) if fields else ("", "")
        for fields in map(json_object, lines)
    ]


_WRAPPERS: tuple[Unwrap, ...] = (partial(_behind, SYSLOG_HEADER), partial(_behind, CONTAINER_HEADER), _in_docker_json)


class _Wrapped(Layout):
    def __init__(self, inner: Layout, unwrap: Unwrap) -> None:
        names = [f"inner {name}" if name in ("stamp", "date") else name for name in inner.names]
        super().__init__([*names, "stamp"], is_w3c=inner.is_w3c)
        self._inner, self._unwrap = inner, unwrap

    def rows(self, lines: Sequence[str]) -> list[Row | None]:
        stamps, insides = zip(*self._unwrap(lines), strict=True)
        rows = self._inner.rows(insides)
        return [(*row, stamp) if row and stamp else None for row, stamp in zip(rows, stamps, strict=True)]


_wrapped = lru_cache(64)(_Wrapped)


def layout_in_line(line: str, record: Record) -> Layout | None:
    """One that reads the whole line, and finds in it the request and the stamp that `record` has."""
    assert record.request
    inner, row = record.request
    # Pairs of logfmt are found behind a header too, but the header's time is not.
    if (bare := read_as(inner, line)) and (bare.stamp or not record.stamp):
        return inner
    for layout in (_wrapped(inner, unwrap) for unwrap in _WRAPPERS):
        if layout.rows([line]) == [(*row, record.stamp)]:
            return layout
    return None
