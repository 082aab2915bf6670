"""A period's incidents as one HTML file, for a customer or a manager."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo

from floodline_collector.incidents.detail import gather
from floodline_collector.model.clients import Span
from floodline_collector.model.finding import Finding
from floodline_collector.model.incident import Incident
from floodline_collector.model.search import Search
from floodline_collector.status.story import bans_during, steps
from floodline_collector.store import Store
from floodline_collector.store.timeline import coalesce
from floodline_collector.web.charts import chart
from floodline_collector.web.exports.incident_page import one_file
from floodline_collector.web.queries import Range
from floodline_proto.service import SERVED_HOLDS

TOLD_IN_FULL = 20
LISTED = 1000


@dataclass
class Totals:
    """One service's."""

    kinds: Counter[str] = field(default_factory=Counter)
    # Incidents in which no client or probe was measured.
    unmeasured: int = 0
    largest_bits_per_second: float = 0
    failing: list[Span] = field(default_factory=list)
    down: list[Span] = field(default_factory=list)

    def add(self, finding: Finding, period: Search) -> None:
        self.kinds[finding.kind] += 1
        if finding.traffic:
            self.largest_bits_per_second = max(self.largest_bits_per_second, finding.traffic.bits_per_second)
        if finding.clients is None:
            self.unmeasured += 1
            return
        first, last = max(finding.start, period.start), min(finding.end + SERVED_HOLDS, period.end)
        for kept, spans in ((self.failing, finding.clients.failing), (self.down, finding.clients.down)):
            kept += [(max(start, first), min(end, last)) for start, end in spans if start < last and end > first]

    @property
    def seconds_degraded_and_down(self) -> tuple[float, float] | None:
        """A minute in which two incidents overlap is one minute."""
        if self.unmeasured == self.kinds.total():
            return None
        failing, down = (sum(end - start for start, end in coalesce(spans, 0)) for spans in (self.failing, self.down))
        return failing - down, down


def report_html(
    store: Store, search: Search, services: list[str], now: float, zone: tzinfo = UTC, *, internal: bool = False
) -> str:
    search = replace(search, end=min(search.end, now))
    totals: dict[str, Totals] = defaultdict(Totals)
    severest: list[tuple[int, int, Incident]] = []
    false_alarms, earliest = 0, search.end
    for incident in store.incidents.each(search):
        earliest = min(earliest, incident.finding.start)
        if incident.ruling == "false alarm":
            false_alarms += 1
        elif incident.part_of is None:
            totals[incident.finding.service].add(incident.finding, search)
            keep = heapq.heappush if len(severest) < LISTED else heapq.heappushpop
            keep(severest, (incident.finding.severity, incident.id, incident))
    listed = [incident for *_, incident in sorted(severest, reverse=True)]
    span = Range(min(search.start or earliest, search.end - 1), search.end)
    # A service's timeline would show a customer what happened to the others.
    is_whole = search == Search(search.start, search.end, search.service)
    return one_file(
        store,
        "files/report.html",
        zone,
        now,
        search=search,
        span=span,
        totals={name: totals[name] for name in dict.fromkeys([*sorted(totals), *(services if is_whole else ())])},
        count=sum(one.kinds.total() for one in totals.values()),
        false_alarms=false_alarms,
        charts={name: chart.draw(store, name, span, zone, 240) for name in services if is_whole},
        told=[
            (one, steps(gather(store, one), bans_during(store, one), now, internal=internal))
            for one in listed[:TOLD_IN_FULL]
        ],
        others=sorted(listed[TOLD_IN_FULL:], key=lambda incident: incident.finding.start),
    )
