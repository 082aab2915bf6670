"""The vote on each target, across agents, second by second."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from floodline_agent.vote import Logs, VoteSettings, log_ballot, vote
from floodline_collector.fusion import severity
from floodline_collector.fusion.evidence import AllLogs, Heard, HostLogs, Public, alarm_rank, seconds_of
from floodline_collector.fusion.findings import AgentVotes, Finding, Traffic
from floodline_collector.fusion.harm import symptom_lines
from floodline_collector.fusion.lanes import Lanes
from floodline_collector.fusion.merging import LULLS, fullest_capture, join_votes
from floodline_collector.services import Directory
from floodline_collector.social.signal import PublicSignal
from floodline_proto.reports import is_suspect
from floodline_proto.v1.packets_pb2 import PacketEvidence, TargetWindow

NAMED_VECTOR_SHARE = 0.1
LONGEST_DELAY = 7200


@dataclass(frozen=True, slots=True, eq=False)
class Sighting:
    """One agent's suspect window on one target."""

    agent: str
    clock_offset: float
    judged: float
    delay: float
    # What all the floods in its report take of the link.
    link_share: float
    window: TargetWindow


@dataclass
class _Run:
    """The convicted seconds of one target, with no long lull between them."""

    detected: float
    seconds: list[int] = field(default_factory=list)
    sightings: set[Sighting] = field(default_factory=set)
    rates: list[tuple[float, float, float, float, float]] = field(default_factory=list)
    points: list[severity.Points] = field(default_factory=list)
    alarms: list[PublicSignal] = field(default_factory=list)


def find_attacks(
    heard: Iterable[Heard],
    logs: AllLogs,
    publics: Mapping[str, Public],
    directory: Directory,
    settings: VoteSettings,
    span: range,
    lanes: Lanes,
) -> Iterator[Finding]:
    seen: dict[tuple[str, str, bool], dict[int, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for agent, offset, report in heard:
        delay = report.delay if 0 < report.delay <= LONGEST_DELAY else 0
        for evidence in report.packets:
            shares = {outbound: _link_share(evidence, outbound) for outbound in (False, True)}
            for window in filter(is_suspect, evidence.targets):
                sighting = Sighting(agent, offset, evidence.end + offset, delay, shares[window.outbound], window)
                subject = directory.of_target(agent, window.target), window.target, window.outbound
                for second in seconds_of(evidence.start + offset, evidence.end + offset):
                    if second in span:
                        seen[subject][second].append(sighting)
    for (service, target, outbound), by_second in seen.items():
        # The logs and the users of a network say nothing of a flood that leaves it.
        host_logs = HostLogs(()) if outbound else logs.speaking_for(target)
        public = Public(()) if outbound else publics.get(service) or Public(())
        for run in _convict(by_second, host_logs, public, settings):
            for second, points in zip(run.seconds, run.points, strict=True):
                lanes.raise_severity(service, second, 1, points[0])
            yield _finding(service, target, outbound, run, host_logs, public, settings)


def _link_share(evidence: PacketEvidence, outbound: bool) -> float:
    if not evidence.link_bits_per_second:
        return 0
    rates = [
        window.bits_per_second for window in evidence.targets if is_suspect(window) and window.outbound == outbound
    ]
    # A prefix and an address in it count the same packets, so the sum is held to the inbound total.
    return max([*rates, 0 if outbound else min(sum(rates), evidence.bits_per_second)]) / evidence.link_bits_per_second


def _convict(
    by_second: Mapping[int, Sequence[Sighting]], logs: HostLogs, public: Public, settings: VoteSettings
) -> list[_Run]:
    runs: list[_Run] = []
    for second, sightings in sorted(by_second.items()):
        heard = logs.heard(second, settings.window)
        verdicts = [when for s in sightings if (when := _convicted_at(s, second, heard, logs, settings)) is not None]
        if not verdicts:
            continue
        # Runs are joined later by their exact times, so parting them early is harmless.
        if not runs or second - runs[-1].seconds[-1] > LULLS["attack"] / 2:
            runs.append(_Run(min(verdicts)))
        run = runs[-1]
        run.detected = min(run.detected, *verdicts)
        run.seconds.append(second)
        run.sightings.update(sightings)
        packet_rate = _across_agents(sightings, lambda window: window.packets_per_second)
        bit_rate = _across_agents(sightings, lambda window: window.bits_per_second)
        usual_packets = _across_agents(sightings, lambda window: window.usual_packets_per_second)
        usual_bits = _across_agents(sightings, lambda window: window.usual_bits_per_second)
        link_share = max(sighting.link_share for sighting in sightings)
        run.rates.append((packet_rate, bit_rate, usual_packets, usual_bits, link_share))
        if alarm := public.strongest(second):
            run.alarms.append(alarm)
        suffering = heard is Logs.LASTING_SYMPTOMS
        run.points.append(
            severity.points(
                "attack",
                flood=severity.flood_harm(packet_rate, bit_rate),
                link=severity.link_harm(link_share),
                host=severity.host_harm(logs.peak_symptom_rate(second, settings.window)) if suffering else 0,
                public=severity.public_harm(alarm.strength) if alarm else 0,
            )
        )
    return runs


def _convicted_at(sighting: Sighting, second: int, heard: Logs, logs: HostLogs, settings: VoteSettings) -> float | None:
    """When the data justified calling this an attack; None if it never did."""
    a, b = sighting.window.forest_a.attack, sighting.window.forest_b.attack
    if sighting.window.over_ceiling:
        return sighting.judged
    if not vote(a, b, heard, settings.rule):
        return None
    return sighting.judged if a else max(sighting.judged, logs.first_known(heard, second, settings.window))


def _across_agents(sightings: Sequence[Sighting], rate: Callable[[TargetWindow], float]) -> float:
    """Routers side by side add up, and so do hosts that share an address; a host behind them sees the same packets."""
    if len(sightings) == 1:
        return rate(sightings[0].window)
    views: dict[bool, dict[str, float]] = {True: {}, False: {}}
    for sighting in sightings:
        view = views[sighting.window.local]
        view[sighting.agent] = max(view.get(sighting.agent, 0), rate(sighting.window))
    return max(sum(sorted(view.values())) for view in views.values())


def _finding(
    service: str, target: str, outbound: bool, run: _Run, logs: HostLogs, public: Public, settings: VoteSettings
) -> Finding:
    windows = [sighting.window for sighting in run.sightings]
    top_rate = max(window.packets_per_second for window in windows)
    fingerprint, features = max(
        (window.fingerprint.SerializeToString(), tuple(window.features))
        for window in windows
        if window.packets_per_second == top_rate
    )
    packet_rate, bit_rate, usual_packets, usual_bits, link_share = map(max, zip(*run.rates, strict=True))
    log_votes = {
        AgentVotes(agent=host, logs=ballot)
        for heard in Logs
        if (ballot := log_ballot(heard, settings.rule)) is not None
        for host in {entry.host for entry in logs.entries(heard, run.seconds, settings.window)}
    }
    peak = max(run.points)
    return Finding(
        service=service,
        kind="attack",
        target=target,
        outbound=outbound,
        start=min(
            (s.window.first_packet + s.clock_offset if s.window.first_packet else s.judged) for s in run.sightings
        ),
        detected=run.detected,
        end=max((s.window.last_packet + s.clock_offset if s.window.last_packet else s.judged) for s in run.sightings),
        severity=peak[0],
        parts=severity.parts_of(peak),
        vectors=tuple(
            sorted({v.name for window in windows for v in window.fingerprint.vectors if v.share >= NAMED_VECTOR_SHARE})
        ),
        traffic=Traffic(
            packets_per_second=packet_rate,
            bits_per_second=bit_rate,
            usual_packets_per_second=usual_packets,
            usual_bits_per_second=usual_bits,
            link_share=link_share,
            over_ceiling=any(window.over_ceiling for window in windows),
            delay=max(sighting.delay for sighting in run.sightings),
            window_packets_per_second=top_rate,
            features=features,
            serialized_fingerprint=fingerprint,
        ),
        capture=fullest_capture(window.capture for window in windows),
        votes=join_votes([*_forest_votes(run.sightings), *log_votes]),
        symptoms=symptom_lines(logs.entries(Logs.LASTING_SYMPTOMS, run.seconds, settings.window)),
        public=max(run.alarms, key=alarm_rank, default=None),
        watched=any(map(logs.watched, run.seconds)) or public.watched(run.seconds),
    )


def _forest_votes(sightings: Iterable[Sighting]) -> Iterator[AgentVotes]:
    by_agent = defaultdict(list)
    for sighting in sightings:
        by_agent[sighting.agent].append(sighting.window)
    for agent, windows in by_agent.items():
        yield AgentVotes(
            agent=agent,
            forest_a_score=max(window.forest_a.score for window in windows),
            forest_a=any(window.forest_a.attack for window in windows),
            forest_b_score=max(window.forest_b.score for window in windows),
            forest_b=any(window.forest_b.attack for window in windows),
        )
