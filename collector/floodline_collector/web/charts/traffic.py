"""The traffic chart's geometry: means by protocol, stacked, under a line for the peaks and one for the usual."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
from numpy.typing import NDArray

from floodline_collector.traffic.report import TrafficReport
from floodline_collector.traffic.wording import format_packet_rate
from floodline_collector.web.charts.chart import area, axis, gaps, place
from floodline_collector.web.queries import Range
from floodline_common.text import format_bit_rate
from floodline_common.times import DAY, HOUR
from floodline_proto.traffic import BITS, IN, OUT, PACKETS, PROTOCOLS

Values = NDArray[np.float64]

_ROWS = (("Bits in", IN, BITS), ("Bits out", OUT, BITS), ("Packets in", IN, PACKETS), ("Packets out", OUT, PACKETS))
_MOST_STEPS = 1500
# One second of a flood would flatten a day of means, so the scale ends this far above the highest of them.
_HEADROOM = 4


@dataclass(frozen=True)
class TrafficRow:
    """Paths are in a box of 100 by 100, which the page stretches."""

    name: str
    summary: str
    is_bits: bool
    # The value at the top, and halfway up.
    scale: tuple[str, str]
    # By protocol, in the order in which to draw them.
    areas: dict[str, str]
    peaks: str
    usual: str
    # For the readout: its unit, and what a value is divided by.
    unit: tuple[str, float]


@dataclass(frozen=True)
class TrafficChart:
    span: Range
    step: int
    rows: list[TrafficRow]
    heard: str
    gaps: list[float]
    ticks: list[tuple[float, str]]
    protocols: list[str]
    # For the readout under the pointer: a start, a weight, and each row's mean and peak.
    data: str


def draw_traffic(report: TrafficReport, span: Range, zone: tzinfo) -> TrafficChart:
    series = report.series
    first, end, step = series.window
    # A young history has fine steps, however long the range is.
    step *= math.ceil((end - first) / step / _MOST_STEPS)
    starts = np.arange(first, end, step)
    places, edges = (series.starts - first) // step, [place(span, start) for start in starts.tolist()] + [100.0]
    sums, peaks = np.zeros((len(starts), 2, 2, len(PROTOCOLS))), np.zeros((len(starts), 2, 2))
    np.add.at(sums, places, series.rows["sums"])
    np.maximum.at(peaks, places, series.rows["peaks"])
    seconds = np.bincount(places, series.rows["seconds"], len(starts))
    seconds = np.where(seconds > 0, seconds, np.nan)
    means = sums / seconds[:, None, None, None]
    peaks = np.maximum(peaks, means.sum(axis=3))
    usual = np.full_like(peaks, np.nan)
    if report.usual is not None and step <= HOUR:
        usual = report.usual[starts % DAY // HOUR]
    rows = [
        _row(name, unit, means[:, way, unit], peaks[:, way, unit], usual[:, way, unit], edges)
        for name, way, unit in _ROWS
    ]
    readouts = [column for _, way, unit in _ROWS for column in (means[:, way, unit].sum(axis=1), peaks[:, way, unit])]
    columns = [
        starts.tolist(),
        *(_known(np.where(column < 100, column.round(1), column.round())) for column in (readouts[1], *readouts)),
    ]
    heard = _known(seconds * 0.0 + 100)
    return TrafficChart(
        span,
        step,
        rows,
        area(heard, edges),
        gaps(heard, edges),
        axis(span, zone),
        [name for name, seen in zip(PROTOCOLS, sums.sum(axis=(0, 1, 2)), strict=True) if seen],
        json.dumps(list(zip(*columns, strict=True)), separators=(",", ":")),
    )


def _row(name: str, measure: int, means: Values, peaks: Values, usual: Values, edges: list[float]) -> TrafficRow:
    describe: Callable[[float], str] = format_bit_rate if measure == BITS else format_packet_rate
    stacked = means.cumsum(axis=1)
    highest_mean, peak, highest_usual = (
        float(np.fmax.reduce(one, initial=0)) for one in (stacked[:, -1], peaks, usual)
    )
    top = _round_up(max(min(peak, _HEADROOM * highest_mean), highest_usual, 2))

    def heights(values: Values) -> list[float | None]:
        return _known(np.minimum(100 * values / top, 100))

    present = [at for at in reversed(range(len(PROTOCOLS))) if (means[:, at] > 0).any()]
    size = next((size for size in (1e9, 1e6, 1e3) if top >= size), 1) if measure == BITS else 1
    return TrafficRow(
        name,
        f"peak {describe(peak)}{', above the scale' if peak > top else ''}" if peak else "none",
        measure == BITS,
        (describe(top).replace(".0 ", " "), describe(top / 2).replace(".0 ", " ")),
        {PROTOCOLS[at]: area(heights(stacked[:, at]), edges) for at in present},
        area(heights(peaks), edges) if peak else "",
        area(heights(usual), edges),
        (describe(size).partition(" ")[2], size),
    )


def _round_up(value: float) -> float:
    decade: float = 10.0 ** math.floor(math.log10(value))
    return decade * next(factor for factor in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if decade * factor >= value)


def _known(values: Values) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
