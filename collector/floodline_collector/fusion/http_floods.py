"""Floods that access logs show. One that the packets show too has the same target, and so is the same incident."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from floodline_agent.vote import VoteSettings
from floodline_collector.fusion import severity
from floodline_collector.fusion.attacks import testimony_of
from floodline_collector.fusion.evidence import AllConditions, Conditions, Entry, Public
from floodline_collector.fusion.merging import LULLS
from floodline_collector.fusion.series import Timeline
from floodline_collector.model.finding import Finding, Parts, alarm_rank, join_votes, witnesses_among
from floodline_collector.model.http_flood import HTTP_FLOOD, NO_ADDRESS, HttpFlood
from floodline_collector.model.joining import join
from floodline_collector.model.service import Directory
from floodline_common.text import printable
from floodline_proto.conditions import PACKETS
from floodline_proto.v1.requests_pb2 import RequestFlood

# What a flood of requests may look like in packets, the likeliest first.
_IN_PACKETS = (HTTP_FLOOD, "slowloris", "syn-flood", "ack-flood", "tcp-flood")
_LONGEST_SITE = 128


def find_http_floods(
    logs: AllConditions,
    attacks: Sequence[Finding],
    publics: Mapping[str, Public],
    directory: Directory,
    settings: VoteSettings,
    span: range,
    timeline: Timeline,
) -> Iterator[Finding]:
    """`attacks` are those in the packets."""
    by_subject = defaultdict(list)
    for entry in logs.entries:
        if entry.evidence.requests.floods and entry.seconds.start in span:
            by_subject[entry.agent, entry.host, entry.evidence.requests.floods[0].target].append(entry)
    for (agent, _, named), entries in by_subject.items():
        for run in _runs(entries):
            speaks_for = run[0].evidence.speaks_for
            target = named or _target_in_packets(run, attacks, logs)
            service = directory.of_target(agent, target)
            beside = logs.speaking_for(*speaks_for)
            yield _finding(service, target, run, beside, publics.get(service) or Public(()), settings, timeline)


def _runs(entries: list[Entry]) -> Iterator[list[Entry]]:
    """They are joined later by their exact times, so parting them early is harmless."""
    entries.sort(key=lambda entry: entry.seconds.start)
    run = entries[:1]
    for earlier, entry in pairwise(entries):
        if entry.seconds.start - earlier.seconds.start > LULLS["attack"] / 2:
            yield run
            run = []
        run.append(entry)
    yield run


def _target_in_packets(run: Sequence[Entry], attacks: Sequence[Finding], logs: AllConditions) -> str:
    """A log file does not say whose it is. A capture of the same time does."""
    matching = (
        (_IN_PACKETS.index(vector), -attack.severity, attack.target)
        for attack in attacks
        if not attack.outbound and "/" not in attack.target
        if attack.start <= run[-1].seconds.stop and _start(run[0]) <= attack.end
        for vector in attack.vectors
        if vector in _IN_PACKETS and logs.speaking_for(attack.target).flooded(run[0].seconds.start) is not None
    )
    return min(matching, default=(0, 0, NO_ADDRESS))[2]


def _start(entry: Entry) -> float:
    return min(flood.since for flood in entry.evidence.requests.floods) + entry.clock_offset


def _finding(
    service: str,
    target: str,
    run: Sequence[Entry],
    beside: Conditions,
    public: Public,
    settings: VoteSettings,
    timeline: Timeline,
) -> Finding:
    parts, alarms = [], []
    for entry in run:
        second, rate = entry.seconds.start, sum(flood.requests_per_second for flood in entry.evidence.requests.floods)
        alarm = public.strongest(second)
        # A request is worth at least a packet, so what the packets add to the same incident never lowers it.
        parts.append(
            severity.points("attack", beside.levels(second, settings.window), alarm, severity.flood_harm(rate, 0))
        )
        alarms += [alarm] if alarm else []
        timeline.raise_severity(service, second, 1, parts[-1].total)
    seconds, peak = sorted({entry.seconds.start for entry in run}), max(parts, key=Parts.rank)
    # Where the packets do show the flood, their own finding brings their word.
    votes, symptoms, watching, clients = testimony_of(beside, seconds, settings, unaware=PACKETS)
    readings = clients.readings if clients else ()
    speaking = [*watching, *(line.witness for line in symptoms), *(reading.witness for reading in readings)]
    return Finding(
        service=service,
        kind="attack",
        target=target,
        start=min(map(_start, run)),
        detected=min(entry.evidence.end + entry.clock_offset for entry in run),
        end=max(entry.evidence.end + entry.clock_offset for entry in run),
        severity=peak.total,
        parts=peak,
        vectors=(HTTP_FLOOD,),
        http=join([_record(entry, flood) for entry in run for flood in entry.evidence.requests.floods]),
        votes=join_votes(votes),
        symptoms=symptoms,
        clients=clients,
        public=max(alarms, key=alarm_rank, default=None),
        watched=True,
        heard=witnesses_among(speaking, posts=public.watched(seconds) or alarms),
    )


def _record(entry: Entry, flood: RequestFlood) -> HttpFlood:
    site = printable(flood.site[:_LONGEST_SITE])
    has_usual = flood.HasField("usual_requests_per_second")
    return HttpFlood(
        requests_per_second=flood.requests_per_second,
        usual_requests_per_second=flood.usual_requests_per_second if has_usual else None,
        score=min(flood.score, 1),
        hosts=(entry.host,),
        sites=(site,) if site else (),
        site=site,
        requests=flood.fingerprint.requests,
        serialized_fingerprint=flood.fingerprint.SerializeToString(),
    )
