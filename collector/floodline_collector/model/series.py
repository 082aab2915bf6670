"""The timeline's series, each declared once: for the store, the charts, the JSON and the metrics.

A new one is a field of `Point` and a call of `Timeline.feed` in fusion. Its column needs a migration, as any does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from floodline_common.text import count_of, format_bit_rate
from floodline_common.times import format_duration


@dataclass(frozen=True)
class Series:
    title: str
    # What follows a value under the pointer, where the value is shown divided by `scale`.
    unit: str
    # The words for a peak: on the page, and in the terminal, which draws no row without them.
    on_page: Callable[[float], str]
    in_terminal: Callable[[float], str] | None = None
    scale: int = 1
    column: type = float
    # A name and a factor, where Prometheus wants another unit.
    metric: tuple[str, float] | None = None
    # Where less is worse, the store keeps what is missing of this whole, since it keeps peaks. The rest is shown.
    whole: float | None = None
    # How many are shown under the pointer.
    decimals: int = 0

    def shown(self, value: float) -> float:
        return value if self.whole is None else self.whole - value

    def as_field(self) -> Any:
        return field(default=None, metadata={"series": self})


@dataclass(frozen=True, slots=True)
class Point:
    """The peaks of `seconds` seconds of a service. None is "no data", never zero."""

    start: int
    seconds: int
    severity: int | None = None
    packets_per_second: float | None = Series(
        "Packets", "a second", lambda peak: f"peak {peak:,.0f} a second", lambda peak: f"{peak:,.0f} a second"
    ).as_field()
    # A series of its own, since the most bits may come at another time than the most packets.
    bits_per_second: float | None = Series(
        "Bits", "Mbit/s", lambda peak: f"peak {format_bit_rate(peak)}", scale=10**6, metric=("bytes_per_second", 1 / 8)
    ).as_field()
    requests_per_second: float | None = Series(
        "Requests", "a second", lambda peak: f"peak {peak:,.0f} a second", lambda peak: f"{peak:,.0f} a second"
    ).as_field()
    symptoms_per_second: float | None = Series(
        "Logs",
        "symptoms a second",
        lambda peak: f"peak {count_of(math.ceil(peak), 'symptom')} a second" if peak else "no symptoms",
        lambda peak: f"{count_of(math.ceil(peak), 'symptom')}/s",
    ).as_field()
    reporters: int | None = Series(
        "Posts",
        "reporting",
        lambda peak: f"peak {count_of(int(peak), 'person', 'people')} reporting trouble" if peak else "no reports",
        lambda peak: count_of(int(peak), "reporter"),
        column=int,
    ).as_field()
    topic_anomaly: float | None = Series(
        "New topics", "SKL", lambda peak: f"peak novelty {peak:.1f}", lambda peak: f"novelty {peak:.1f}", decimals=1
    ).as_field()
    failing_percent: float | None = Series(
        "Served",
        "% of clients",
        lambda peak: f"{100 - peak:.0f}% of clients at worst" if peak else "all clients",
        lambda peak: f"{100 - peak:.0f}%",
        metric=("clients_served_ratio", 1 / 100),
        whole=100,
    ).as_field()
    latency_milliseconds: float | None = Series(
        "Latency",
        "ms",
        lambda peak: f"peak {format_duration(peak / 1000)}",
        lambda peak: format_duration(peak / 1000),
        metric=("client_latency_seconds", 1 / 1000),
    ).as_field()


SERIES: dict[str, Series] = {one.name: one.metadata["series"] for one in fields(Point) if one.metadata}
"""By name, in the order of the fields. Severity stands apart, since it is drawn by level."""
