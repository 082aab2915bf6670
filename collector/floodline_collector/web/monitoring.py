"""`/metrics` for Prometheus."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import HEARD_WITHIN, feed_works
from floodline_collector.fusion.merging import LULLS
from floodline_collector.model.series import SERIES
from floodline_collector.status.agents import source_state
from floodline_collector.status.services import service_statuses
from floodline_collector.store import Store
from floodline_collector.store.agents import Agent
from floodline_collector.traffic.history import History
from floodline_collector.traffic.link_use import percentiles
from floodline_collector.traffic.rows import name_of
from floodline_collector.web.site import Site, site_of
from floodline_common.times import DAY
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.traffic import BITS, LINK, PACKETS, PREFIX, PROTOCOLS, TOTAL, Rows, busiest

MOST_SUBJECTS = 256
"""Links and prefixes each, with about 20 series for each one."""

_WAYS = ("in", "out")
Samples = Iterable[tuple[Sequence[str], float | None]]
_PEAK = f"The peak of the last {HEARD_WITHIN} seconds."
_WORST = f"The least of the last {HEARD_WITHIN} seconds."
_AGENT_METRICS: list[tuple[str, str, Callable[[Agent], float | None]]] = [
    ("connected", "1 while it has a stream.", lambda agent: agent.connected),
    ("last_heard_timestamp_seconds", "When its last message came.", lambda agent: agent.last_heard),
    ("clock_offset_seconds", "The collector's time less its own.", lambda agent: agent.clock_offset),
    ("dropped_reports_total", "Reports that its spool lost.", lambda agent: agent.health.dropped_reports),
    ("unmatched_ratio", "The share of its packets that is not protected.", lambda agent: agent.health.unmatched_share),
    (
        "dropped_records_total",
        "Packets, datagrams and lines that it lost.",
        lambda agent: sum(source.dropped for source in agent.health.sources),
    ),
]


class StoreMetrics(Collector):
    def __init__(self, site: Site) -> None:
        self._site = site

    def collect(self) -> Iterator[Metric]:
        store, now = self._site.store, time.time()
        services = service_statuses(self._site.settings, store, now)
        agents = [agent for agent in store.agents.all(now) if not agent.revoked]
        yield _family("severity", "From 0 to 100.", ["service"], (([s.name], s.severity) for s in services))
        yield _family(
            "open_incidents",
            "Incidents that have not ended.",
            ["service", "kind"],
            (
                ([s.name, kind], sum(i.finding.kind == kind for i in s.open_incidents))
                for s in services
                for kind in LULLS
            ),
        )
        for name, series in SERIES.items():
            metric, factor = series.metric or (name, 1)
            peaks = {s.name: getattr(s.latest, name) for s in services}
            samples = [([service], series.shown(peak) * factor) for service, peak in peaks.items() if peak is not None]
            yield _family(metric, _WORST if series.whole else _PEAK, ["service"], samples)
        for name, meaning, measure in _AGENT_METRICS:
            yield _family(f"agent_{name}", meaning, ["agent"], (([agent.name], measure(agent)) for agent in agents))
        yield from _source_metrics(agents, now)
        yield from _traffic_metrics(store, now)
        unseen = (([s.name], len(s.blind_spots)) for s in services)
        yield _family("blind_spots", "Agents, sources and feeds that give no data.", ["service"], unseen)
        unfused = store.unfused.between()
        given_up = sum(period.next_try is None for period in unfused)
        yield _family(
            "unfused_seconds",
            "Time with evidence that fusion failed on.",
            ["state"],
            [(["retrying"], QUIET_PERIOD * (len(unfused) - given_up)), (["given_up"], QUIET_PERIOD * given_up)],
        )
        feeds = (([feed.feed, feed.service], feed_works(feed, now)) for feed in store.posts.feed_health())
        yield _family("feed_up", "1 while the feed answers.", ["feed", "service"], feeds)
        waiting = (([destination], count) for destination, count in store.alerts.waiting().items())
        yield _family("alerts_waiting", "Alerts not yet delivered.", ["destination"], waiting)
        lost = (([destination], count) for destination, count in store.alerts.given_up().items())
        yield _family("alerts_given_up", "Alerts of the last 30 days that were never delivered.", ["destination"], lost)
        yield _family("bans", "Bans in force.", [], [([], sum(b.state(now) == "banned" for b in store.bans.live()))])


def _source_metrics(agents: Sequence[Agent], now: float) -> Iterator[Metric]:
    labels = ["agent", "kind", "source"]
    sources = {(a.name, source.kind, source.name): (a, source) for a in agents for source in a.health.sources}.items()
    up = ((key, source_state(agent, source, now) == "working") for key, (agent, source) in sources)
    yield _family("source_up", "1 while its agent is connected and reports no problem with it.", labels, up)
    last = ((key, source.last_record + agent.clock_offset) for key, (agent, source) in sources if source.last_record)
    yield _family("source_last_record_timestamp_seconds", "When its last packet, export or line came.", labels, last)


def _traffic_metrics(store: Store, now: float) -> Iterator[Metric]:
    """No address is a label: strangers choose which ones have traffic."""
    rows, links = History(store).latest_minute(now), {link.id: link for link in store.traffic.links()}
    rows = rows.take(busiest(rows["sums"], len(rows)))
    total, of_links, of_prefixes = (rows.compress(rows["kind"] == kind) for kind in (TOTAL, LINK, PREFIX))
    listed = [links[link] for link in of_links["lo"][:MOST_SUBJECTS].tolist()]
    yield from _rate_metrics("traffic", [], [[]], total)
    yield from _rate_metrics("link", ["link"], [[link.name] for link in listed], of_links)
    yield from _rate_metrics("prefix", ["prefix"], [[name_of(row)] for row in of_prefixes[:MOST_SUBJECTS]], of_prefixes)
    capacities = (([link.name], link.bits_per_second / 8 or None) for link in listed)
    yield _family("link_capacity_bytes_per_second", "The link's speed, where it is known.", ["link"], capacities)
    billed = percentiles(store, [link.id for link in listed], int(now) - 30 * DAY, int(now))
    yield _family(
        "link_p95_bytes_per_second",
        "The 95th percentile of the five-minute means of 30 days.",
        ["link", "direction"],
        (([links[link].name, way], bits / 8) for link in billed for way, bits in zip(_WAYS, billed[link], strict=True)),
    )
    left_out = [([kind], len(some[MOST_SUBJECTS:])) for kind, some in (("link", of_links), ("prefix", of_prefixes))]
    yield _family("traffic_left_out", f"Links and prefixes past the {MOST_SUBJECTS} busiest.", ["kind"], left_out)


def _rate_metrics(kind: str, labels: list[str], names: Sequence[list[str]], rows: Rows) -> Iterator[Metric]:
    means, peaks = (rows["sums"] / rows["seconds"][:, None, None, None]).tolist(), rows["peaks"].tolist()
    ways = [(row, [*name, way], at) for row, name in enumerate(names[: len(rows)]) for at, way in enumerate(_WAYS)]
    for unit, measure, size in (("bytes", BITS, 8), ("packets", PACKETS, 1)):
        yield _family(
            f"{kind}_{unit}_per_second",
            "The mean of the latest minute.",
            [*labels, "direction", "protocol"],
            (
                ([*values, protocol], mean / size)
                for row, values, direction in ways
                for protocol, mean in zip(PROTOCOLS, means[row][direction][measure], strict=True)
            ),
        )
        busiest_second = ((values, peaks[row][direction][measure] / size) for row, values, direction in ways)
        meaning = "The busiest second of the latest minute."
        yield _family(f"{kind}_peak_{unit}_per_second", meaning, [*labels, "direction"], busiest_second)


def _family(name: str, meaning: str, labels: Sequence[str], samples: Samples) -> Metric:
    """No data is no sample, never zero."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"floodline_{name}", meaning, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, float(value))
    return family


def metrics(request: Request) -> Response:
    """Get the metrics, in Prometheus's text format."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(StoreMetrics(site_of(request)))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


ROUTES = [Route("/metrics", metrics)]
