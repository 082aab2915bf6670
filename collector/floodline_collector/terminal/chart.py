"""A service's timeline as a chart of block characters."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from rich.console import Group
from rich.text import Text

from floodline_collector.model.finding import level_of
from floodline_collector.model.series import SERIES, Point, Series
from floodline_collector.terminal.style import LEVEL_STYLES, plain, severity_label
from floodline_common.times import DAY, MINUTE, format_duration

LABEL_WIDTH = 1 + max(len(series.title) for series in SERIES.values() if series.in_terminal)
NOTE_WIDTH = 24
_BLOCKS = " ▁▂▃▄▅▆▇█"
_NO_DATA = "·"
_ROW_LABELS = ("critical", "high", "medium", "low")
_TICK_SPACING = 18


def columns_for(terminal_width: int) -> int:
    """One is kept back, since a range seldom begins where a column does."""
    return max(20, terminal_width - LABEL_WIDTH - NOTE_WIDTH - 1)


def chart(service: str, points: Sequence[Point]) -> Group:
    heading = plain(service, "bold")
    heading.append(
        f"  each column is the peak of {format_duration(points[0].seconds)}; {_NO_DATA} is no data", "not bold dim"
    )
    severity_rows = [_severity_row(points, row) for row in range(len(_ROW_LABELS))]
    severities = [point.severity for point in points if point.severity is not None]
    severity_rows[0].append(Text("  peak ") + severity_label(max(severities)) if severities else "  no data")
    series_rows = [
        series_row(series, [getattr(point, name) for point in points], series.in_terminal)
        for name, series in SERIES.items()
        if series.in_terminal
    ]
    return Group(heading, *severity_rows, *series_rows, axis(points))


def _severity_row(points: Sequence[Point], row: int) -> Text:
    floor = 25 * (len(_ROW_LABELS) - 1 - row)
    line = Text(no_wrap=True).append(_ROW_LABELS[row].ljust(LABEL_WIDTH), "dim")
    for point in points:
        if not point.severity and not floor:
            line.append(_NO_DATA if point.severity is None else "_", "dim")
        elif not point.severity:
            line.append(" ", "dim")
        else:
            eighths = min(8, max(1, math.ceil(8 * (point.severity - floor) / 25))) if point.severity >= floor else 0
            line.append(_BLOCKS[eighths], LEVEL_STYLES[level_of(point.severity)])
    return line


def series_row(series: Series, values: Sequence[float | None], describe_peak: Callable[[float], str]) -> Text:
    peak = max((value for value in values if value is not None), default=None)
    line = Text(no_wrap=True).append(series.title.lower().ljust(LABEL_WIDTH), "dim")
    for value in values:
        if value is not None and series.whole:
            line.append(_BLOCKS[round(8 * series.shown(value) / series.whole)].replace(" ", "_"), "blue")
        elif not value or not peak:
            line.append(_NO_DATA if value is None else "_", "dim")
        else:
            # A square root keeps the usual traffic visible beside a flood.
            line.append(_BLOCKS[math.ceil(8 * math.sqrt(value / peak))], "blue")
    return line.append(
        "  no data" if peak is None else f"  {'least' if series.whole else 'peak'} {describe_peak(peak)}"
    )


def axis(points: Sequence[Point]) -> Text:
    span = points[-1].start - points[0].start
    if span > DAY:
        layout = "%Y-%m-%d" if span > 10 * DAY else "%m-%d %H:%M"
    else:
        layout = "%H:%M:%S" if span < 10 * MINUTE else "%H:%M"
    times = [datetime.fromtimestamp(point.start, UTC) for point in points[::_TICK_SPACING]]
    ticks = "".join(f"|{time:{layout}}".ljust(_TICK_SPACING) for time in times).rstrip().ljust(len(points))
    return Text(f"{'UTC':<{LABEL_WIDTH}}{ticks}  from {times[0]:%Y-%m-%d}", "dim", no_wrap=True)
