"""What the agents measured and how they voted, incident or not."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from ipaddress import IPv4Network, IPv6Network
from typing import Any

from floodline_agent.vote import Logs, VoteSettings, vote
from floodline_collector.describe import incident_summary
from floodline_collector.fusion.evidence import AllLogs, Heard
from floodline_collector.incident import Incident
from floodline_collector.services import as_network
from floodline_collector.status import exporter_delays
from floodline_collector.store import Store
from floodline_common.text import count_of
from floodline_common.times import format_time
from floodline_proto.reports import QUIET_PERIOD


@dataclass(frozen=True)
class Reading:
    """One agent's peak window on one target between two times."""

    agent: str
    target: str
    outbound: bool
    start: float
    end: float
    packets_per_second: float
    bits_per_second: float
    usual_packets_per_second: float
    forest_a_score: float
    forest_a: bool
    forest_b_score: float
    forest_b: bool
    over_ceiling: bool

    def document(self) -> dict[str, Any]:
        return {**asdict(self), "start": format_time(self.start), "end": format_time(self.end)}


@dataclass(frozen=True)
class Explanation:
    moment: float
    verdict: str
    readings: list[Reading]
    logs: str
    incidents: list[Incident]

    def document(self, now: float) -> dict[str, Any]:
        return {
            "at": format_time(self.moment),
            "verdict": self.verdict,
            "readings": [reading.document() for reading in self.readings],
            "logs": self.logs,
            "incidents": [incident_summary(incident, now) for incident in self.incidents],
        }


def busiest(store: Store, now: float, count: int) -> list[Reading]:
    """From each agent's latest report, if that is recent."""
    readings = _recent(store, now)
    latest: dict[str, float] = {}
    for reading in readings:
        latest[reading.agent] = max(reading.end, latest.get(reading.agent, 0))
    current = (reading for reading in readings if reading.end == latest[reading.agent])
    return sorted(current, key=lambda reading: -reading.packets_per_second)[:count]


def latest_time(store: Store, network: IPv4Network | IPv6Network, now: float) -> float:
    """When a recent report last spoke of the network; failing that, the latest time that every agent has reported."""
    recent = _recent(store, now)
    return max((r.end for r in recent if as_network(r.target).overlaps(network)), default=now - QUIET_PERIOD)


def explain(store: Store, network: IPv4Network | IPv6Network, moment: float, settings: VoteSettings) -> Explanation:
    heard = store.reports.between(moment - settings.window - 1, moment + settings.window + 1)
    readings = [
        reading
        for reading in _readings(heard)
        if reading.start - 1 <= moment <= reading.end + 1 and as_network(reading.target).overlaps(network)
    ]
    target = str(network.network_address if network.num_addresses == 1 else network)
    logs = AllLogs(heard).speaking_for(target).heard(int(moment), settings.window)
    incidents = [
        incident
        for incident in store.incidents.between(moment - 1, moment + 1)
        if incident.finding.kind == "attack" and as_network(incident.finding.target).overlaps(network)
    ]
    totals = [
        packets.packets_per_second
        for _, offset, report in heard
        for packets in report.packets
        if packets.start - 1 <= moment - offset <= packets.end + 1
    ]
    verdict = _verdict(readings, logs, incidents, totals, settings)
    if not incidents:
        for held in store.incidents.exemptions(moment):
            if as_network(held.target).overlaps(network):
                verdict += f" The agents ignore {held.vector} on {held.target} until {format_time(int(held.expires))}."
    return Explanation(moment, verdict, readings, logs.name.lower().replace("_", " "), incidents)


def _verdict(
    readings: list[Reading], logs: Logs, incidents: list[Incident], totals: list[float], settings: VoteSettings
) -> str:
    if any(r.over_ceiling or vote(r.forest_a, r.forest_b, logs, settings.rule) for r in readings):
        return "The vote was for an attack" + (f": incident {incidents[0].id}." if incidents else ".")
    if incidents:
        return f"No attack was voted in that second, which lies in a lull of incident {incidents[0].id}."
    if not totals:
        return (
            "Nothing fired because there is no data: no agent reported packets for then, or the reports have expired."
        )
    if not readings:
        return (
            "Nothing fired: it was neither suspect nor among the busiest targets, which are the ones that are kept."
            f" No agent saw more than {count_of(round(max(totals)), 'packet')} a second in all."
            " If it had traffic, check that an agent protects it, and that no allow-list covers it."
        )
    if any(reading.forest_a for reading in readings):
        return "Nothing fired: forest A voted for an attack, but forest B and ordinary log lines outvoted it."
    if any(reading.forest_b for reading in readings):
        return "Nothing fired: only forest B voted for an attack, and no lasting symptoms in the logs made a majority."
    score = max(max(reading.forest_a_score, reading.forest_b_score) for reading in readings)
    return f"Nothing fired: neither forest was sure enough for long enough. The highest score was {score:.2f}."


def _recent(store: Store, now: float) -> list[Reading]:
    since = now - 1.5 * QUIET_PERIOD
    readings = set(_readings(store.reports.between(since, now)))
    for agent, delay in exporter_delays(store).items():
        readings.update(late for late in _readings(store.reports.latest(agent)) if late.end > since - delay)
    return sorted(readings, key=lambda reading: (reading.agent, reading.target))


def _readings(heard: list[Heard]) -> Iterator[Reading]:
    for agent, offset, report in heard:
        for packets in report.packets:
            for window in packets.targets:
                yield Reading(
                    agent,
                    window.target,
                    window.outbound,
                    packets.start + offset,
                    packets.end + offset,
                    window.packets_per_second,
                    window.bits_per_second,
                    window.usual_packets_per_second,
                    window.forest_a.score,
                    window.forest_a.attack,
                    window.forest_b.score,
                    window.forest_b.attack,
                    window.over_ceiling,
                )
