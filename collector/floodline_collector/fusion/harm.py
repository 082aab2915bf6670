"""Hosts that suffer, clients that fail and users who complain. `merging.explains` hides what an attack explains."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from floodline_collector.fusion import severity
from floodline_collector.fusion.clients import clients_in
from floodline_collector.fusion.evidence import AllConditions, Conditions, Entry, Public, service_of
from floodline_collector.fusion.merging import LULLS
from floodline_collector.fusion.series import Timeline
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.finding import AgentVotes, Finding, join_symptoms, witnesses_among
from floodline_collector.model.service import Directory
from floodline_proto.conditions import PACKETS
from floodline_proto.service import SERVED_HOLDS
from floodline_proto.v1.conditions_pb2 import STATE_CONGESTED, STATE_SERVED, STATE_SUFFERING

# What log files speak for. A router that forwards to all of it speaks for its own addresses too.
_EVERY_ADDRESS = {"0.0.0.0/0", "::/0"}


def find_overloads(
    heard: Iterable[Heard],
    logs: AllConditions,
    publics: Mapping[str, Public],
    directory: Directory,
    span: range,
    timeline: Timeline,
) -> Iterator[Finding]:
    harmful = [entry for entry in logs.entries if entry.is_harmful]
    with_packets = _with_packets(harmful, heard, logs, span) if harmful else set()
    failing = Conditions(entry for entry in harmful if entry.measured_address)
    for entry in harmful:
        if not (seconds := [second for second in entry.seconds if second in span]):
            continue
        evidence, offset = entry.evidence, entry.clock_offset
        service = service_of(entry, directory)
        public = publics.get(service) or Public(())
        alarm = public.strongest(entry.seconds.start)
        levels, beside = {entry.state: entry.level}, logs.speaking_for(*evidence.speaks_for)
        if entry.harm and beside.outrank_symptoms(entry.seconds.start):
            levels[STATE_SERVED] = 1
        for other in beside.harmful(entry.seconds, SERVED_HOLDS) if entry.is_failing else ():
            if other.host == entry.host and other.state in (STATE_SUFFERING, STATE_CONGESTED):
                levels[other.state] = max(other.level, levels.get(other.state, 0))
        measured = beside.served(seconds) | ({entry} if entry.is_failing else set())
        points = severity.points("overload", levels, alarm)
        posts = alarm or public.watched(seconds)
        for second in seconds:
            timeline.raise_severity(service, second, 1, points.total)
        yield Finding(
            service=service,
            kind="overload",
            target=_target_of(entry, failing),
            start=(evidence.lasting_since or evidence.start) + offset,
            detected=evidence.end + offset,
            end=evidence.end + offset,
            severity=points.total,
            parts=points,
            votes=(AgentVotes(agent=entry.host, logs=True),) if entry.state == STATE_SUFFERING else (),
            symptoms=join_symptoms(entry.reasons) if entry.harm else (),
            clients=clients_in(measured, seconds),
            public=alarm,
            watched=entry.witness != PACKETS,
            heard=witnesses_among(logs.heard_with(entry, seconds), packets=entry in with_packets, posts=posts),
        )


def _target_of(entry: Entry, failing: Conditions) -> str:
    """A log file does not say whose it is. A capture of the same time does, if clients fail at just one address."""
    networks = set(entry.evidence.speaks_for)
    if entry.evidence.host or not networks or networks - _EVERY_ADDRESS:
        return entry.host
    hosts = failing.hosts_failing(entry.seconds.start, LULLS["overload"])
    return hosts.pop() if len(hosts) == 1 else ""


def _with_packets(entries: list[Entry], heard: Iterable[Heard], logs: AllConditions, span: range) -> set[Entry]:
    """The entries whose host's packets were being read then: by its own agent, or by one that lists its address."""
    own: dict[tuple[str, int], list[Entry]] = defaultdict(list)
    for entry in entries:
        for second in () if entry.evidence.host else entry.seconds:
            own[entry.agent, second].append(entry)
    found: set[Entry] = set()
    # Few of a fleet's hosts are in trouble, and the others' conditions need no index.
    troubled, agents = AllConditions(entries), {entry.agent for entry in entries}
    for agent, offset, report in heard:
        for packets in report.packets[:]:
            targets = [window.target for window in packets.targets[:] if troubled.speak_for(window.target)]
            if not targets and agent not in agents:
                continue
            seconds = [second for second in seconds_of(packets.start + offset, packets.end + offset) if second in span]
            found.update(entry for second in seconds for entry in own.get((agent, second), ()))
            for hosts in set(map(logs.speaking_for, targets)):
                found |= hosts.harmful(seconds, 0).union(*map(hosts.failing, seconds))
    return found


def find_outages(publics: Mapping[str, Public], span: range, timeline: Timeline) -> Iterator[Finding]:
    for service, public in publics.items():
        for alarm in public.alarms:
            if alarm.until <= span.start or alarm.time >= span.stop:
                continue
            points = severity.points("outage", {}, alarm)
            seconds = range(int(alarm.time), max(int(alarm.until), int(alarm.time) + 1))
            timeline.raise_severity(service, seconds.start, len(seconds), points.total)
            yield Finding(
                service=service,
                kind="outage",
                target="",
                start=min(alarm.began, alarm.time),
                detected=alarm.time,
                end=alarm.time,
                severity=points.total,
                parts=points,
                public=alarm,
                watched=True,
                heard=witnesses_among(timeline.heard(service, seconds), posts=True),
            )
