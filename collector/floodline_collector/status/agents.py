"""How an agent stands, for the command line and the API."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from google.protobuf.json_format import MessageToDict

from floodline_collector.alerts.blind_spots import is_silent, is_watching, of_agent
from floodline_collector.alerts.settings import AlertSettings
from floodline_collector.store.agents import Agent
from floodline_common.text import count_of
from floodline_common.times import format_time
from floodline_proto.health import carries_traffic
from floodline_proto.v1.report_pb2 import SourceHealth

# How an agent can stand, from the worst to the best, each with the level of severity whose colour it takes.
STANDINGS = {
    "silent": "critical",
    "partly blind": "high",
    "duplicate": "medium",
    "disconnected": "medium",
    "never connected": "low",
    "working": "none",
    "revoked": "idle",
}


class Standing(NamedTuple):
    state: str
    reasons: Sequence[str] = ()

    @property
    def level(self) -> str:
        return STANDINGS[self.state]

    @property
    def rank(self) -> int:
        return list(STANDINGS).index(self.state)


def standing_of(agent: Agent, settings: AlertSettings, now: float) -> Standing:
    if agent.revoked:
        return Standing("revoked", ["It may no longer connect."])
    if agent.last_heard is None:
        return Standing("never connected", ["It has enrolled, but has not been started or cannot reach the collector."])
    if is_silent(agent, now):
        cause = "Its certificate has run out, so enrol it again. " if agent.expires < now else ""
        return Standing("silent", [f"{cause}An attack there would not be seen."])
    if not agent.connected:
        return Standing("disconnected", ["Its stream has just broken. It keeps its reports meanwhile."])
    if spots := [spot.source for spot in of_agent(agent, [], settings.max_unmatched_share, now) if spot.is_evident]:
        return Standing("partly blind", [f"{source.kind} {source.name}: {source.problem}" for source in spots])
    if agent.duplicate:
        return Standing("duplicate", ["Two machines use this identity. Enrol each one."])
    return Standing("working")


def agent_state(agent: Agent, now: float) -> str:
    if agent.revoked:
        return "revoked"
    if agent.connected:
        return "connected"
    if agent.expires < now:
        return "expired"
    return "enrolled" if agent.last_heard is None else "offline"


def source_state(agent: Agent, source: SourceHealth, now: float) -> Literal["working", "failing", "no data"]:
    if not is_watching(agent, now):
        return "no data"
    return "failing" if source.problem else "working"


def agent_notes(agent: Agent) -> list[str]:
    health = agent.health
    notes = [f"{source.kind} {source.name}: {source.problem}" for source in health.sources if source.problem]
    if agent.duplicate:
        notes.insert(0, "duplicate: two machines use this identity; enrol each one")
    if health.unmatched_share > 0.5 and carries_traffic(health.sources):
        notes.append(f"{health.unmatched_share:.0%} of its packets match no protected network")
    if health.spooled_reports:
        notes.append(f"{count_of(health.spooled_reports, 'report')} in its spool")
    if health.dropped_reports:
        notes.append(f"{count_of(health.dropped_reports, 'report')} dropped")
    if agent.faulty_reports:
        notes.append(f"{count_of(agent.faulty_reports, 'faulty report')} (the last: {agent.last_fault})")
    return notes


def agent_summary(agent: Agent, now: float) -> dict[str, Any]:
    return {
        "name": agent.name,
        "state": agent_state(agent, now),
        "connected": agent.connected,
        "revoked": agent.revoked,
        "duplicate": agent.duplicate,
        "address": agent.address or None,
        "enrolled": format_time(agent.enrolled),
        "certificate_expires": format_time(agent.expires),
        "last_heard": None if agent.last_heard is None else format_time(agent.last_heard),
        "clock_offset": agent.clock_offset,
        "spooled_reports": agent.health.spooled_reports,
        "dropped_reports": agent.health.dropped_reports,
        "faulty_reports": agent.faulty_reports,
        "notes": agent_notes(agent),
        "sources": [
            {"kind": source.kind, "name": source.name, "state": source_state(agent, source, now)}
            for source in agent.health.sources
        ],
        "health": MessageToDict(agent.health, preserving_proto_field_name=True),
    }
