"""How each service stands now."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from floodline_collector.alerts import blind_spots
from floodline_collector.alerts.blind_spots import HEARD_WITHIN
from floodline_collector.model.incident import Incident
from floodline_collector.model.series import SERIES, Point
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_common.errors import FloodlineError

_OF_POSTS = ("reporters", "topic_anomaly")


@dataclass(frozen=True)
class ServiceStatus:
    name: str
    # The severest first.
    open_incidents: list[Incident]
    # The peaks of the last HEARD_WITHIN seconds, and of as much more as flow exporters run behind.
    latest: Point
    silenced_until: float | None
    # A sentence for each of its agents that is away, and each source or feed that gives no data.
    blind_spots: list[str]

    @property
    def severity(self) -> int | None:
        """An open incident counts at its peak until it ends."""
        return self.open_incidents[0].finding.severity if self.open_incidents else self.latest.severity

    @property
    def state(self) -> Literal["attack", "overload", "outage", "unsettled", "blind", "posts only", "calm", "no data"]:
        if self.open_incidents:
            return self.open_incidents[0].finding.kind
        if self.latest.severity is None:
            return "no data"
        if self.latest.severity:
            return "unsettled"
        if self.blind_spots:
            return "blind"
        is_measured = any(getattr(self.latest, name) is not None for name in SERIES if name not in _OF_POSTS)
        return "calm" if is_measured or self.latest.reporters is None else "posts only"


def service_names(settings: CollectorSettings, store: Store, wanted: str | None = None) -> list[str]:
    """The services that are configured or have a timeline, or only the one that is asked for."""
    names = list(dict.fromkeys([*(service.name for service in settings.service), *store.timeline.services()]))
    names = names or [service.name for service in settings.services]
    if wanted is not None and wanted not in names:
        raise FloodlineError(f"there is no service {wanted!r}; there are: {', '.join(names)}")
    return names if wanted is None else [wanted]


def exporter_delays(store: Store) -> dict[str, float]:
    """For each agent that reads flows, how far behind the present its reports run."""
    delays = ((agent.name, max((s.delay for s in agent.health.sources), default=0)) for agent in store.agents.all())
    return {name: delay for name, delay in delays if delay > 0}


def service_statuses(settings: CollectorSettings, store: Store, now: float) -> list[ServiceStatus]:
    """Those with the severest open incidents first."""
    open_ones = sorted(store.incidents.open_ones(), key=lambda incident: -incident.finding.severity)
    since = now - HEARD_WITHIN - max(exporter_delays(store).values(), default=0)
    silences = store.silences.of_services(now)
    unseen = _blind_spots(settings, store, now)
    statuses = [
        ServiceStatus(
            name,
            [incident for incident in open_ones if incident.finding.service == name],
            store.timeline.peak(name, since, now),
            silences.get(name),
            unseen[name],
        )
        for name in service_names(settings, store)
    ]
    return sorted(statuses, key=lambda status: -(status.severity or 0) if status.open_incidents else 0)


def _blind_spots(settings: CollectorSettings, store: Store, now: float) -> dict[str, list[str]]:
    """By service."""
    sentences = defaultdict(list)
    spots = list(blind_spots.of_feeds(store.posts.feed_health(), now))
    for agent in store.agents.all(now):
        services = blind_spots.services_of(agent.name, settings.services)
        if blind_spots.is_watching(agent, now):
            spots += blind_spots.of_agent(agent, services, settings.alerts.max_unmatched_share, now)
        elif not agent.revoked:
            fault = "has never connected" if agent.last_heard is None else "is not heard"
            for service in services:
                sentences[service].append(f"agent {agent.name} {fault}")
    for spot in spots:
        for service in spot.services if spot.is_evident else ():
            sentences[service].append(str(spot.source))
    return sentences
