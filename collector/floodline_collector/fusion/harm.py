"""Hosts that suffer and users who complain. `merging.explains` hides those that an attack explains."""

from collections.abc import Iterable, Iterator, Mapping

from floodline_agent.vote import Logs
from floodline_collector.fusion import severity
from floodline_collector.fusion.evidence import AllLogs, LogEntry, Public
from floodline_collector.fusion.findings import AgentVotes, Finding, SymptomLine
from floodline_collector.fusion.lanes import Lanes
from floodline_collector.fusion.merging import join_symptoms
from floodline_collector.services import Directory

EVERY_ADDRESS = "0.0.0.0/0"


def find_overloads(
    logs: AllLogs, publics: Mapping[str, Public], directory: Directory, span: range, lanes: Lanes
) -> Iterator[Finding]:
    for entry in logs.entries:
        seconds = [second for second in entry.seconds if second in span]
        if entry.heard is not Logs.LASTING_SYMPTOMS or not seconds:
            continue
        evidence, offset = entry.evidence, entry.clock_offset
        service = directory.of_host(entry.agent, evidence.speaks_for)
        alarm = publics[service].strongest(entry.seconds.start) if service in publics else None
        points = severity.points(
            "overload",
            host=severity.host_harm(entry.symptoms_per_second),
            public=severity.public_harm(alarm.strength) if alarm else 0,
        )
        for second in seconds:
            lanes.raise_severity(service, second, 1, points[0])
        yield Finding(
            service=service,
            kind="overload",
            target=evidence.host if EVERY_ADDRESS in evidence.speaks_for else entry.host,
            start=(evidence.lasting_since or evidence.start) + offset,
            detected=evidence.end + offset,
            end=evidence.end + offset,
            severity=points[0],
            parts=severity.parts_of(points),
            votes=(AgentVotes(agent=entry.host, logs=True),),
            symptoms=symptom_lines([entry]),
            public=alarm,
            watched=True,
        )


def find_outages(publics: Mapping[str, Public], span: range, lanes: Lanes) -> Iterator[Finding]:
    for service, public in publics.items():
        for alarm in public.alarms:
            if alarm.until <= span.start or alarm.time >= span.stop:
                continue
            points = severity.points("outage", public=severity.public_harm(alarm.strength))
            lanes.raise_severity(service, int(alarm.time), max(1, int(alarm.until) - int(alarm.time)), points[0])
            yield Finding(
                service=service,
                kind="outage",
                target="",
                start=min(alarm.first_report or alarm.time, alarm.time),
                detected=alarm.time,
                end=alarm.time,
                severity=points[0],
                parts=severity.parts_of(points),
                public=alarm,
                watched=True,
            )


def symptom_lines(entries: Iterable[LogEntry]) -> tuple[SymptomLine, ...]:
    lines = {
        (entry.host, symptom.program, symptom.template, symptom.example, symptom.count)
        for entry in entries
        for symptom in entry.evidence.symptoms
    }
    return join_symptoms(
        SymptomLine(host=host, program=program, template=template, example=example, count=count)
        for host, program, template, example, count in lines
    )
