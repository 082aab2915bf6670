"""The timeline's geometry. The page and the standalone file draw it with the same template."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from itertools import groupby

from floodline_collector.model.finding import LEVEL_FLOORS, Finding, level_of
from floodline_collector.model.incident import Incident
from floodline_collector.model.search import Search
from floodline_collector.model.series import SERIES, Point, Series
from floodline_collector.store import Store
from floodline_collector.web.charts.target import OWN_SERIES, with_own_traffic
from floodline_collector.web.charts.ticks import ticks
from floodline_collector.web.queries import Range

POINTS = 480
MARKED_INCIDENTS = 50
_WIDE_GAP = 18


@dataclass(frozen=True)
class Row:
    """Paths are in a box of 100 by 100, which the page stretches."""

    name: str
    summary: str
    # Where there is data. The rest of the row stays hatched.
    heard: str
    # By style.
    areas: dict[str, str]
    # The middles of the gaps that have room for the words "no data".
    gaps: list[float]
    # None for severity and the outlook.
    series: Series | None = None
    # JSON: from when to when the readout adds which words.
    notes: str = ""


@dataclass(frozen=True)
class Mark:
    incident: Incident
    left: float
    width: float


@dataclass(frozen=True)
class Chart:
    span: Range
    seconds_per_point: int
    severity: Row
    witnesses: list[Row]
    marks: list[Mark]
    # Lesser incidents in the range have no mark.
    marks_cut: bool
    ticks: list[tuple[float, str]]
    # For the readout under the pointer.
    data: str


def draw(
    store: Store, service: str, span: Range, zone: tzinfo, count: int = POINTS, of: Finding | None = None
) -> Chart:
    points = store.timeline.read(service, span.start, span.end, count)
    own = of and with_own_traffic(store, of, points)
    points, whose = (own, f"{'from' if of.outbound else 'to'} {of.target}, ") if own and of else (points, "")
    edges = [place(span, point.start) for point in points] + [100.0]
    marks = []
    incidents = store.incidents.search(Search(span.start, span.end, service), MARKED_INCIDENTS + 1, severest_first=True)
    for incident in incidents[:MARKED_INCIDENTS]:
        left, right = place(span, incident.finding.start), place(span, incident.finding.end)
        marks.append(Mark(incident, min(left, 99.2), max(right - left, 0.8)))
    rows = []
    for name, series in SERIES.items():
        values = [getattr(point, name) for point in points]
        row = _series_row(series, values, edges)
        if name == "topic_anomaly" and row.heard:
            row = replace(row, notes=json.dumps(store.signals.leading_topics(service, span.start, span.end)))
        rows.append(replace(row, summary=whose + row.summary) if name in OWN_SERIES else row)
    readouts = [[point.start, point.severity, *_readout(point)] for point in points]
    return Chart(
        span,
        points[0].seconds,
        _severity_row(points, edges),
        rows,
        marks,
        len(incidents) > MARKED_INCIDENTS,
        axis(span, zone),
        json.dumps(readouts, separators=(",", ":")),
    )


def severity_alone(store: Store, service: str, span: Range) -> Row:
    points = store.timeline.read(service, span.start, span.end, POINTS // 4)
    return _severity_row(points, [place(span, point.start) for point in points] + [100.0])


def axis(span: Range, zone: tzinfo) -> list[tuple[float, str]]:
    return [(place(span, moment), label) for moment, label in ticks(span.start, span.end, zone)]


def place(span: Range, moment: float) -> float:
    return round(min(max(100 * (moment - span.start) / span.seconds, 0), 100), 3)


def chart_row(
    name: str, values: Sequence[float | None], edges: Sequence[float], summarize: Callable[[float], str]
) -> Row:
    """`edges` has one more entry than `values`."""
    peak = max((value for value in values if value is not None), default=None)
    heights = [None if value is None else 92 * value / (peak or 1) for value in values]
    summary = "no data" if peak is None else summarize(peak)
    heard = area([None if value is None else 100 for value in values], edges)
    return Row(name, summary, heard, {"data": area(heights, edges)}, gaps(values, edges))


def _series_row(series: Series, values: Sequence[float | None], edges: Sequence[float]) -> Row:
    row = replace(chart_row(series.title, values, edges, series.on_page), series=series)
    if series.whole is None:
        return row
    heights = [None if value is None else 92 * series.shown(value) / series.whole for value in values]
    return replace(row, areas={"data": area(heights, edges)})


def _severity_row(points: Sequence[Point], edges: Sequence[float]) -> Row:
    values = [point.severity for point in points]
    plain = chart_row("Severity", values, edges, lambda peak: f"peak {level_of(peak)} {peak}" if peak else "calm")
    areas: dict[str, str] = {
        level: area([value if value is not None and level_of(value) == level else None for value in values], edges)
        for level in LEVEL_FLOORS
    }
    return replace(plain, areas=areas)


def _runs(values: Sequence[float | None], edges: Sequence[float]) -> Iterator[tuple[float | None, float, float]]:
    start = 0
    for value, same in groupby(values):
        stop = start + len(list(same))
        yield value, edges[start], edges[stop]
        start = stop


def area(heights: Sequence[float | None], edges: Sequence[float]) -> str:
    path = []
    rounded = [None if height is None else round(height, 1) for height in heights]
    for missing, stretch in groupby(_runs(rounded, edges), key=lambda run: run[0] is None):
        if not missing:
            runs = list(stretch)
            steps = "".join(f"V{100 - (height or 0):.1f}H{right}" for height, _, right in runs)
            path.append(f"M{runs[0][1]} 100{steps}V100")
    return "".join(path)


def gaps(values: Sequence[float | None], edges: Sequence[float]) -> list[float]:
    return [
        (left + right) / 2 for value, left, right in _runs(values, edges) if value is None and right - left > _WIDE_GAP
    ]


def _readout(point: Point) -> Iterator[float | None]:
    for name, series in SERIES.items():
        value = getattr(point, name)
        yield (
            None
            if value is None
            else series.shown(round(value, series.decimals) if series.decimals else math.ceil(value))
        )
