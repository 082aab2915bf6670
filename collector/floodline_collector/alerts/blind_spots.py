"""What the agents and feeds cannot see, and since when."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from floodline_collector.model.alert import SourceFacts
from floodline_collector.model.service import Service
from floodline_collector.store.agents import Agent
from floodline_collector.store.social.posts import FeedHealth
from floodline_proto.health import carries_traffic
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.report_pb2 import SourceHealth

HEARD_WITHIN = 3 * QUIET_PERIOD

# A shorter break does not end a fault: an agent that has just started reports its sources before it has tried them.
_RECOVERED_AFTER = 15
# What an agent says of things that it tries unasked: a spare port, a container's journal, a stranger's exports.
_UNUSED = {
    "interface": ("the link is down",),
    "journal": ("this machine has no journalctl", "No journal files were found"),
    "kernel": ("cannot read the counters",),
    "exporter": ("not listed in flows.exporters",),
}


@dataclass(frozen=True)
class BlindSpot:
    source: SourceFacts
    services: Sequence[str]
    since: float
    # False where nothing fresh shows it, as with a silent agent's. That keeps an alert open, and raises none.
    is_evident: bool = True

    @property
    def subject(self) -> str:
        source = self.source
        identity = source.agent or self.services[0], source.kind, source.name
        return "blind-" + hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


class BlindSpots:
    """Times each fault. It is kept in memory, so that a collector's own downtime does not count."""

    def __init__(self) -> None:
        self.current: dict[str, BlindSpot] = {}
        self._missed_since: dict[str, float] = {}

    def update(self, found: Sequence[BlindSpot], now: float) -> None:
        latest = {spot.subject: spot for spot in found}
        before, self.current = self.current, {}
        unseen = (subject for subject in before | latest if subject not in latest or not latest[subject].is_evident)
        self._missed_since = {subject: self._missed_since.get(subject, now) for subject in unseen}
        for subject, spot in (before | latest).items():
            if now - self._missed_since.get(subject, now) < _RECOVERED_AFTER:
                since = min(spot.since, before.get(subject, spot).since)
                self.current[subject] = replace(spot, since=since, is_evident=subject not in self._missed_since)
            elif subject in latest:
                self.current[subject] = spot


def is_silent(agent: Agent, now: float) -> bool:
    return not agent.revoked and now - (agent.last_heard or 0) > HEARD_WITHIN


def is_watching(agent: Agent, now: float) -> bool:
    """Only then does its stored health tell how things stand."""
    return agent.connected and not is_silent(agent, now)


def services_of(agent: str, services: Sequence[Service]) -> list[str]:
    """An agent that no service names may be the eyes of any."""
    naming = [service.name for service in services if any(fnmatchcase(agent, name) for name in service.agents)]
    return naming or [service.name for service in services]


def feed_works(feed: FeedHealth, now: float) -> bool:
    return feed.alive(now) and not feed.problem


def of_feeds(feeds: Sequence[FeedHealth], now: float) -> Iterator[BlindSpot]:
    for feed in feeds:
        if not feed_works(feed, now):
            problem = feed.problem or "it does not answer"
            yield BlindSpot(SourceFacts(kind="feed", name=feed.feed, problem=problem), [feed.service], now)


def of_agent(agent: Agent, services: Sequence[str], max_unmatched_share: float, now: float) -> Iterator[BlindSpot]:
    health, is_fresh = agent.health, is_watching(agent, now)
    for source in filter(_is_dead, health.sources):
        facts = SourceFacts(agent=agent.name, kind=source.kind, name=source.name, problem=source.problem)
        # An exporter's problem shows only after minutes of silence, which count. Others may have been quiet for days.
        is_timed = source.kind == "exporter" and source.last_record
        since = min(now, source.last_record + agent.clock_offset + source.delay) if is_timed else now
        yield BlindSpot(facts, services, since, is_fresh)
    if health.unmatched_share > max_unmatched_share:
        problem = f"{health.unmatched_share:.1%} of the packets match no protected network, and are not judged"
        facts = SourceFacts(agent=agent.name, kind="setting", name="protect", problem=problem)
        # On an idle link, the neighbours' broadcasts are nearly all that there is.
        yield BlindSpot(facts, services, now, is_fresh and carries_traffic(health.sources))


def _is_dead(source: SourceHealth) -> bool:
    is_wanted = source.required or source.last_record
    return bool(source.problem) and bool(is_wanted or not source.problem.startswith(_UNUSED.get(source.kind, ())))
