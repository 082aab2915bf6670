"""Feeds the timeline's series: severity, packets, logs and posts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from floodline_collector.fusion.evidence import AllLogs, Public
from floodline_collector.fusion.vantage import Vantage, add_up
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.finding import Witness
from floodline_collector.model.series import Point
from floodline_collector.model.service import Directory
from floodline_proto.reports import QUIET_PERIOD, is_suspect
from floodline_proto.v1.packets_pb2 import PacketEvidence

Cell = tuple[str, int, int]
"""A service, a start and a length in seconds."""


class Timeline:
    """Suspect traffic and symptoms are kept by the second; everything else by the quiet period."""

    def __init__(self, span: range) -> None:
        self._span = span
        self._severity: dict[Cell, int] = {}
        self._traffic: dict[Cell, dict[Vantage, tuple[float, float]]] = defaultdict(dict)
        self._symptoms: dict[Cell, dict[str, float]] = defaultdict(dict)
        self._reporters: dict[Cell, int] = {}
        # The quiet periods, by number, in which a witness had data for a service.
        self._heard: dict[tuple[Witness, str], set[int]] = defaultdict(set)

    def has_heard(self, witness: Witness, service: str, seconds: range) -> bool:
        periods = range(seconds.start // QUIET_PERIOD, seconds[-1] // QUIET_PERIOD + 1)
        return not self._heard[witness, service].isdisjoint(periods)

    def raise_severity(self, service: str, start: int, seconds: int, severity: int) -> None:
        cell = service, start, seconds
        self._severity[cell] = max(self._severity.get(cell, 0), severity)

    def add_packets(self, heard: Iterable[Heard], directory: Directory) -> None:
        for agent, offset, report in heard:
            for evidence in report.packets:
                view = Vantage(all(window.local for window in evidence.targets), agent, evidence.view)
                seconds = seconds_of(evidence.start + offset, evidence.end + offset)
                suspect = any(map(is_suspect, evidence.targets))
                for service, (packets, bits) in _rates_by_service(agent, evidence, directory).items():
                    for cell in self._cells("packets", service, seconds, suspect):
                        old_packets, old_bits = self._traffic[cell].get(view, (0, 0))
                        self._traffic[cell][view] = max(packets, old_packets), max(bits, old_bits)

    def add_logs(self, logs: AllLogs, directory: Directory) -> None:
        for entry in logs.entries:
            service, rate = directory.of_host(entry.agent, entry.evidence.speaks_for), entry.symptoms_per_second
            for cell in self._cells("logs", service, entry.seconds, rate > 0):
                self._symptoms[cell][entry.host] = max(rate, self._symptoms[cell].get(entry.host, 0))

    def add_posts(self, publics: Mapping[str, Public]) -> None:
        for service, public in publics.items():
            for signal in public.signals:
                if signal.until > self._span.start and signal.time < self._span.stop:
                    cell = service, int(signal.time), max(1, int(signal.until) - int(signal.time))
                    self._reporters[cell] = max(signal.reporters, self._reporters.get(cell, 0))

    def points(self) -> dict[str, list[Point]]:
        points = defaultdict(list)
        for cell in sorted({*self._severity, *self._traffic, *self._symptoms, *self._reporters}):
            traffic, symptoms = self._traffic.get(cell), self._symptoms.get(cell)
            points[cell[0]].append(
                Point(
                    start=cell[1],
                    seconds=cell[2],
                    severity=self._severity.get(cell, 0),
                    packets_per_second=add_up((view, rates[0]) for view, rates in traffic.items()) if traffic else None,
                    bits_per_second=add_up((view, rates[1]) for view, rates in traffic.items()) if traffic else None,
                    symptoms_per_second=sum(sorted(symptoms.values())) if symptoms else None,
                    reporters=self._reporters.get(cell),
                )
            )
        return dict(points)

    def _cells(self, witness: Witness, service: str, seconds: range, fine: bool) -> Iterator[Cell]:
        step = 1 if fine else QUIET_PERIOD
        first, stop = max(seconds.start, self._span.start), min(seconds.stop, self._span.stop)
        for start in range(first - first % step, stop, step) if first < stop else ():
            self._heard[witness, service].add(start // QUIET_PERIOD)
            yield service, start, step


def _rates_by_service(agent: str, evidence: PacketEvidence, directory: Directory) -> dict[str, tuple[float, float]]:
    """The agent's own service gets all of its traffic; any other, that of its targets among the busiest."""
    rates: dict[str, tuple[float, float]] = {}
    for window in evidence.targets:
        service = directory.of_target(agent, window.target)
        packets, bits = rates.get(service, (0, 0))
        rates[service] = packets + window.packets_per_second, bits + window.bits_per_second
    home = directory.of_host(agent, (window.target for window in evidence.targets if window.local))
    return {**rates, home: (evidence.packets_per_second, evidence.bits_per_second)}
