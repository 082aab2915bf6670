"""How an agent stands, for the command line and the API."""

from typing import Any

from google.protobuf.json_format import MessageToDict

from floodline_collector.store.agents import Agent
from floodline_common.text import count_of
from floodline_common.times import format_time


def agent_state(agent: Agent, now: float) -> str:
    if agent.revoked:
        return "revoked"
    if agent.connected:
        return "connected"
    if agent.expires < now:
        return "expired"
    return "enrolled" if agent.last_heard is None else "offline"


def agent_notes(agent: Agent) -> list[str]:
    health = agent.health
    notes = [f"{source.kind} {source.name}: {source.problem}" for source in health.sources if source.problem]
    if agent.duplicate:
        notes.insert(0, "duplicate: two machines use this identity; enrol each one")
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
        "health": MessageToDict(agent.health, preserving_proto_field_name=True),
    }
