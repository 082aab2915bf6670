"""An attack's chart shows the traffic of its own target, in place of the whole service's."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from floodline_collector.fusion.vantage import Vantage, add_up
from floodline_collector.model.evidence import Heard
from floodline_collector.model.finding import Finding
from floodline_collector.model.series import Point
from floodline_collector.model.service import as_network
from floodline_collector.store import Store
from floodline_collector.traffic.history import History
from floodline_proto.traffic import IN, OUT

OWN_SERIES = ("packets_per_second", "bits_per_second")

# Reports have each second, but a long or wide attack's take too long to read. The history has each minute's peak.
_MOST_REPORTS, _MOST_REPORT_BYTES = 1200, 600_000

# Packets and bits a second, by the place of a point.
Peaks = dict[int, tuple[float, float]]


def with_own_traffic(store: Store, finding: Finding, points: Sequence[Point]) -> list[Point] | None:
    """None where nothing is kept of the target."""
    if finding.kind != "attack" or not finding.target:
        return None
    start, end = points[0].start, points[-1].start + points[-1].seconds
    agents = [votes.agent for votes in finding.votes]
    peaks = _reported(finding, store.reports.few_of(agents, start, end, _MOST_REPORTS, _MOST_REPORT_BYTES), points)
    series, counted = History(store).series(as_network(finding.target), start, end), Peaks()
    step, direction = series.window.step, OUT if finding.outbound else IN
    for first, (packets, bits) in zip(series.starts.tolist(), series.rows["peaks"][:, direction].tolist(), strict=True):
        # Beside the reports' seconds, the peak of the attack's first minute would seem to begin before it did.
        if not peaks or first + step <= finding.start or first > finding.end:
            for place in _places(points, first, first + step):
                known = counted.get(place, (0, 0))
                counted[place] = max(known[0], packets), max(known[1], bits)
    if not (peaks := counted | peaks):
        return None
    rates = (peaks.get(place, (None, None)) for place in range(len(points)))
    return [
        replace(point, packets_per_second=p, bits_per_second=b) for point, (p, b) in zip(points, rates, strict=True)
    ]


def _reported(finding: Finding, heard: Sequence[Heard], points: Sequence[Point]) -> Peaks:
    seen: dict[int, list[tuple[Vantage, float, float]]] = defaultdict(list)
    for agent, offset, report in heard:
        for evidence in report.packets:
            for window in evidence.targets:
                if window.target == finding.target and window.outbound == finding.outbound:
                    rates = (
                        Vantage(window.local, agent, evidence.view),
                        window.packets_per_second,
                        window.bits_per_second,
                    )
                    for place in _places(points, evidence.start + offset, evidence.end + offset):
                        seen[place].append(rates)
    return {
        place: (add_up((at, packets) for at, packets, _ in rates), add_up((at, bits) for at, _, bits in rates))
        for place, rates in seen.items()
    }


def _places(points: Sequence[Point], start: float, end: float) -> range:
    first, seconds = points[0].start, points[0].seconds
    return range(max(int((start - first) // seconds), 0), min(math.ceil((end - first) / seconds), len(points)))
