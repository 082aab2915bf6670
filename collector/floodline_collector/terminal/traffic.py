"""Traffic history in the terminal."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.table import Table

from floodline_collector.model.series import Point
from floodline_collector.model.series import Series as Row
from floodline_collector.terminal.chart import axis, columns_for, series_row
from floodline_collector.terminal.style import plain, table
from floodline_collector.traffic.history import Series
from floodline_collector.traffic.report import Document, TrafficReport, subject_name
from floodline_collector.traffic.wording import FROM_ADDRESSES, NO_TRAFFIC, format_bytes, format_packet_rate, link_use
from floodline_common.text import format_bit_rate
from floodline_common.times import format_duration, format_time
from floodline_proto.traffic import BITS, IN, OUT, PACKETS

_Column = tuple[str, Callable[[Document], str]]


def _cell(key: str, describe: Callable[[Any], str]) -> Callable[[Document], str]:
    return lambda row: "" if row[key] is None else describe(row[key])


_MEANS: list[_Column] = [(f"mean {w}", _cell(f"{w}_bits_per_second", format_bit_rate)) for w in ("in", "out")]
_PEAKS: list[_Column] = [(f"peak {w}", _cell(f"peak_{w}_bits_per_second", format_bit_rate)) for w in ("in", "out")]
_BILLED: list[_Column] = [(f"95th {w}", _cell(f"p95_{w}_bits_per_second", format_bit_rate)) for w in ("in", "out")]
_VOLUME: _Column = "in all", lambda row: format_bytes(row["in_bytes"] + row["out_bytes"])


def traffic_view(report: TrafficReport, width: int) -> Group:
    series, name = report.series, subject_name(report.subject) or "all protected addresses"
    heading = plain(name, "bold").append(
        f"  {format_time(series.window.start)} to {format_time(series.window.end)}", "not bold dim"
    )
    if not report.summary:
        return Group(heading, NO_TRAFFIC)
    parts: list[RenderableType] = [heading, *_chart(series, columns_for(width)), "", _summary(report.summary)]
    if series.from_addresses:
        parts.append(plain(FROM_ADDRESSES, "dim"))
    for kind, rows, columns in (
        ("link", report.links, [*_MEANS, *_BILLED, ("of capacity", link_use)]),
        ("prefix", report.prefixes, [*_MEANS, *_PEAKS, _VOLUME]),
        ("address", report.top, [*_MEANS, *_PEAKS, _VOLUME]),
    ):
        if rows and not (kind == "address" and rows[0][kind] == name):
            parts += ["", _table(kind, rows, columns)]
    if report.counts["addresses"] > len(report.top):
        parts.append(plain(f"{len(report.top):,} of {report.counts['addresses']:,} addresses; --top lists more", "dim"))
    return Group(*parts)


def _chart(series: Series, columns: int) -> list[RenderableType]:
    start, end, step = series.window
    seconds = step * math.ceil((end - start) / step / columns)
    points = [Point(first, seconds) for first in range(start, end, seconds)]
    places = (series.starts - start) // seconds
    rows: list[RenderableType] = [plain(f"each column is the busiest second of {format_duration(seconds)}", "dim")]
    for label, direction, measure, describe in (
        ("bits in", IN, BITS, format_bit_rate),
        ("bits out", OUT, BITS, format_bit_rate),
        ("pkts in", IN, PACKETS, format_packet_rate),
        ("pkts out", OUT, PACKETS, format_packet_rate),
    ):
        peaks = np.full(len(points), -1.0)
        np.maximum.at(peaks, places, series.rows["peaks"][:, direction, measure])
        rows.append(series_row(Row(label, "", describe), [None if peak < 0 else peak for peak in peaks], describe))
    return [*rows, axis(points)]


def _summary(summary: Document) -> Table:
    headings = ("bits in", "bits out", "packets in", "packets out")
    grid = table("", *headings, right=headings)
    lines = {"mean": ("", summary), "peak": ("peak_", summary), "usual": ("usual_", summary)}
    lines |= {f"  {name}": ("", rates) for name, rates in summary["protocols"].items()}
    for label in sorted(lines, key=lambda label: label in ("peak", "usual")):
        prefix, rates = lines[label]
        if rates[f"{prefix}in_bits_per_second"] is not None:
            bits = (format_bit_rate(rates[f"{prefix}{way}_bits_per_second"]) for way in ("in", "out"))
            packets = (format_packet_rate(rates[f"{prefix}{way}_packets_per_second"]) for way in ("in", "out"))
            grid.add_row(label, *bits, *packets)
    return grid


def _table(kind: str, rows: Sequence[Document], columns: Sequence[_Column]) -> Table:
    headings = tuple(heading for heading, _ in columns)
    grid = table(kind, *headings, right=headings)
    for row in rows:
        grid.add_row(plain(row[kind]), *(cell(row) for _, cell in columns))
    return grid
