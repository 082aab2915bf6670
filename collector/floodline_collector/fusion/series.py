"""Feeds the timeline's series."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from floodline_collector.fusion.evidence import Entry, Public, service_of
from floodline_collector.fusion.vantage import Vantage, add_up
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.finding import Witness
from floodline_collector.model.series import Point
from floodline_collector.model.service import Directory
from floodline_collector.model.share import WHOLE, Share
from floodline_proto.conditions import LOGS, PROBES
from floodline_proto.reports import BUSY_REQUESTS, QUIET_PERIOD, is_suspect
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence, TargetWindow

# Seconds, as many as it may take to convict a flood of requests.
_BURST = 5
# Seconds within which a port that fails is probed again, timeout and all.
_NEXT_PROBE = 10

Cell = tuple[str, int, int]
"""A service, a start and a length in seconds."""


class Timeline:
    """Suspect traffic, symptoms and failing clients are kept by the second; everything else by the quiet period."""

    def __init__(self, span: range, share: Share = WHOLE) -> None:
        self._span, self._share = span, share
        # For each cell and series, the peak of each source.
        self._peaks: dict[Cell, dict[str, dict[Any, float]]] = defaultdict(lambda: defaultdict(dict))
        # The witnesses that had data for a service in a quiet period, by its number.
        self._heard: dict[tuple[str, int], set[Witness]] = defaultdict(set)

    def heard(self, service: str, seconds: range) -> set[Witness]:
        periods = range(seconds.start // QUIET_PERIOD, seconds[-1] // QUIET_PERIOD + 1)
        return {witness for period in periods for witness in self._heard[service, period]}

    def feed(self, series: str, cell: Cell, value: float, source: Vantage | str = "") -> None:
        """A source counts at its peak. Named sources are summed, and vantages added up so that nothing counts twice."""
        peaks = self._peaks[cell][series]
        if value > peaks.setdefault(source, 0):
            peaks[source] = value

    def raise_severity(self, service: str, start: int, seconds: int, severity: int) -> None:
        self.feed("severity", (service, start, seconds), severity)

    def add_packets(self, heard: Iterable[Heard], directory: Directory) -> None:
        for agent, offset, report in heard:
            for evidence in report.packets[:]:
                windows, seconds = evidence.targets[:], seconds_of(evidence.start + offset, evidence.end + offset)
                view = Vantage(all(window.local for window in windows), agent, evidence.view)
                suspect = any(map(is_suspect, windows))
                for service, (packets, bits) in _rates_by_service(agent, evidence, windows, directory).items():
                    for cell in self._cells("packets", service, seconds, suspect):
                        self.feed("packets_per_second", cell, packets, view)
                        self.feed("bits_per_second", cell, bits, view)

    def add_conditions(self, entries: Iterable[Entry], directory: Directory) -> None:
        for entry in entries:
            if not self._share.has(service := service_of(entry, directory)):
                continue
            evidence, rate = entry.evidence, entry.symptoms_per_second if entry.evidence.symptoms else 0
            is_fine, requests = rate > 0 or entry.is_failing, None
            if evidence.HasField("requests"):
                requests = evidence.requests.requests_per_second
                is_fine |= entry.is_flooded or (requests >= BUSY_REQUESTS and len(entry.seconds) <= _BURST)
            for cell in self._cells(entry.witness, service, entry.seconds, is_fine):
                if entry.witness == LOGS:
                    self.feed("symptoms_per_second", cell, rate, entry.host)
                if requests is not None:
                    self.feed("requests_per_second", cell, requests, entry.host)
                if entry.is_served or entry.is_failing:
                    self._add_clients(cell, evidence)
            if entry.is_failing and entry.witness == PROBES:
                # Until the next probe, other ports and witnesses would draw a recovery.
                for second in range(entry.seconds.stop, entry.seconds.stop + _NEXT_PROBE):
                    if second in self._span:
                        self._add_clients((service, second, 1), entry.evidence)

    def _add_clients(self, cell: Cell, counts: Condition) -> None:
        """The port that fares worst stands for the service."""
        if not counts.blind:
            self.feed("failing_percent", cell, min(100 * counts.failed / counts.tried, 100))
            if counts.latency:
                self.feed("latency_milliseconds", cell, round(1000 * counts.latency, 1))

    def add_posts(self, publics: Mapping[str, Public]) -> None:
        for service, public in publics.items():
            for signal in public.signals:
                if signal.until > self._span.start and signal.time < self._span.stop:
                    cell = service, int(signal.time), max(1, int(signal.until) - int(signal.time))
                    self.feed("reporters", cell, signal.reporters)
                    if signal.topics:
                        self.feed("topic_anomaly", cell, signal.topic_anomaly)

    def points(self) -> dict[str, list[Point]]:
        points = defaultdict(list)
        for (service, start, seconds), fed in sorted(self._peaks.items()):
            totals: dict[str, Any] = {"severity": 0} | {series: _total(peaks) for series, peaks in fed.items()}
            if self._share.has(service):
                points[service].append(Point(start, seconds, **totals))
        return dict(points)

    def _cells(self, witness: Witness, service: str, seconds: range, fine: bool) -> Iterator[Cell]:
        step = 1 if fine else QUIET_PERIOD
        first, stop = max(seconds.start, self._span.start), min(seconds.stop, self._span.stop)
        if first >= stop or not self._share.has(service):
            return
        for start in range(first - first % step, stop, step):
            self._heard[service, start // QUIET_PERIOD].add(witness)
            yield service, start, step


def _total(peaks: Mapping[Any, float]) -> float:
    if isinstance(next(iter(peaks)), Vantage):
        return add_up(peaks.items())
    # Sorted, so that the order of arrival cannot change the rounding.
    return sum(sorted(peaks.values()))


def _rates_by_service(
    agent: str, evidence: PacketEvidence, windows: list[TargetWindow], directory: Directory
) -> dict[str, tuple[float, float]]:
    """The agent's own service gets all of its traffic; any other, that of its targets among the busiest."""
    rates: dict[str, tuple[float, float]] = {}
    for window in windows:
        service = directory.of_target(agent, window.target)
        packets, bits = rates.get(service, (0, 0))
        rates[service] = packets + window.packets_per_second, bits + window.bits_per_second
    home = directory.of_host(agent, (window.target for window in windows if window.local))
    return {**rates, home: (evidence.packets_per_second, evidence.bits_per_second)}
