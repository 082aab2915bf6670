"""The vote on each target, across agents, second by second."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from floodline_agent.vote import Logs, VoteSettings, log_ballot, vote
from floodline_collector.fusion import severity
from floodline_collector.fusion.evidence import AllLogs, HostLogs, Public, alarm_rank
from floodline_collector.fusion.harm import symptom_lines
from floodline_collector.fusion.merging import LULLS, fullest_capture, join_latest, join_votes
from floodline_collector.fusion.series import Timeline
from floodline_collector.fusion.sightings import Blame, Sighting, sightings_in
from floodline_collector.fusion.vantage import add_up
from floodline_collector.model.evidence import Heard
from floodline_collector.model.finding import AgentVotes, Finding, Rate, Traffic, witnesses_among
from floodline_collector.model.service import Directory
from floodline_collector.model.signal import PublicSignal

# The fields of Traffic that add up across agents, and where each stands in a sighting.
_RATES: dict[str, Callable[[Sighting], float]] = {
    "packets_per_second": attrgetter("packets_per_second"),
    "bits_per_second": attrgetter("bits_per_second"),
    "total_packets_per_second": attrgetter("window.packets_per_second"),
    "total_bits_per_second": attrgetter("window.bits_per_second"),
    "usual_packets_per_second": attrgetter("window.usual_packets_per_second"),
    "usual_bits_per_second": attrgetter("window.usual_bits_per_second"),
}
_NO_LOGS, _NO_POSTS = HostLogs(()), Public(())


class Attacks(NamedTuple):
    findings: list[Finding]
    # Symptoms tipped a vote, so it matters what else was going on around them.
    lean_on_symptoms: bool


@dataclass
class _Run:
    """The convicted seconds of one target, with no long lull between them."""

    detected: float
    seconds: list[int] = field(default_factory=list)
    sightings: set[Sighting] = field(default_factory=set)
    peaks: dict[str, float] = field(default_factory=dict)
    rates: list[Rate] = field(default_factory=list)
    points: list[severity.Points] = field(default_factory=list)
    alarms: list[PublicSignal] = field(default_factory=list)
    leans_on_symptoms: bool = False


def find_attacks(
    heard: Iterable[Heard],
    logs: AllLogs,
    publics: Mapping[str, Public],
    directory: Directory,
    settings: VoteSettings,
    span: range,
    timeline: Timeline,
) -> Attacks:
    sightings = list(sightings_in(heard))
    blame = Blame(sightings, logs, settings.window)
    seen: dict[tuple[str, str, bool], dict[int, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for sighting in sightings:
        target = sighting.flood.target
        subject = directory.of_target(sighting.vantage.agent, target), target, sighting.window.outbound
        for second in sighting.seconds:
            if second in span:
                seen[subject][second].append(sighting)
    findings, lean_on_symptoms = [], False
    for (service, target, outbound), by_second in seen.items():
        # The logs and the users of a network say nothing of a flood that leaves it.
        host_logs = _NO_LOGS if outbound else logs.speaking_for(target)
        public = _NO_POSTS if outbound else publics.get(service, _NO_POSTS)
        for run in _convict(by_second, host_logs, blame, public, settings):
            for second, points in zip(run.seconds, run.points, strict=True):
                timeline.raise_severity(service, second, 1, points[0])
            findings.append(_finding(service, target, outbound, run, host_logs, public, settings))
            lean_on_symptoms |= run.leans_on_symptoms
    return Attacks(findings, lean_on_symptoms)


def _convict(
    by_second: Mapping[int, Sequence[Sighting]], logs: HostLogs, blame: Blame, public: Public, settings: VoteSettings
) -> list[_Run]:
    runs: list[_Run] = []
    for second, suspects in sorted(by_second.items()):
        heard = logs.heard(second, settings.window)
        convicted = {
            sighting: when
            for sighting in suspects
            if (when := _convicted_at(sighting, second, heard, blame, settings)) is not None
        }
        if not convicted:
            continue
        # Runs are joined later by their exact times, so parting them early is harmless.
        if not runs or second - runs[-1].seconds[-1] > LULLS["attack"] / 2:
            runs.append(_Run(min(convicted.values())))
        run = runs[-1]
        run.detected = min(run.detected, *convicted.values())
        run.leans_on_symptoms |= any(sighting.needs_symptoms for sighting in convicted)
        # Another agent's share of the same flood counts, though it was too little to convict.
        sightings = [
            s
            for s in suspects
            if s in convicted or any(s.vantage != other.vantage and s.flood.is_same(other.flood) for other in convicted)
        ]
        rates = _rates(sightings)
        run.seconds.append(second)
        run.sightings.update(sightings)
        run.peaks = {name: max(rate, run.peaks.get(name, 0)) for name, rate in rates.items()}
        run.rates.append(Rate(second, rates["packets_per_second"], rates["bits_per_second"], rates["delay"]))
        if alarm := public.strongest(second):
            run.alarms.append(alarm)
        suffering = heard is Logs.LASTING_SYMPTOMS
        run.points.append(
            severity.points(
                "attack",
                flood=severity.flood_harm(rates["packets_per_second"], rates["bits_per_second"]),
                link=severity.link_harm(rates["link_share"]),
                host=severity.host_harm(logs.peak_symptom_rate(second, settings.window)) if suffering else 0,
                public=severity.public_harm(alarm.strength) if alarm else 0,
            )
        )
    return runs


def _convicted_at(sighting: Sighting, second: int, heard: Logs, blame: Blame, settings: VoteSettings) -> float | None:
    """When the data justified calling this an attack; None if it never did."""
    a, b = sighting.window.forest_a.attack, sighting.window.forest_b.attack
    if sighting.window.over_ceiling:
        return sighting.judged
    if not vote(a, b, heard, settings.rule):
        return None
    if a:
        return sighting.judged
    logs = blame.logs_against(sighting.flood)
    heard = logs.heard(second, settings.window)
    if not vote(a, b, heard, settings.rule):
        return None
    return max(sighting.judged, logs.first_known(heard, second, settings.window))


def _rates(sightings: Sequence[Sighting]) -> dict[str, float]:
    """One second of one target, by the names of Traffic's fields."""
    if len(sightings) == 1:
        [only] = sightings
        return {name: rate(only) for name, rate in _RATES.items()} | {
            "link_share": only.link_share,
            "delay": only.delay,
        }
    rates = {name: add_up((s.vantage, rate(s)) for s in sightings) for name, rate in _RATES.items()}
    # Each agent has a link of its own.
    rates["link_share"] = max(
        add_up((s.vantage, s.link_share) for s in sightings if s.vantage.agent == agent)
        for agent in {sighting.vantage.agent for sighting in sightings}
    )
    rates["delay"] = max(sighting.delay for sighting in sightings)
    return rates


def _finding(
    service: str, target: str, outbound: bool, run: _Run, logs: HostLogs, public: Public, settings: VoteSettings
) -> Finding:
    windows = [sighting.window for sighting in run.sightings]
    # In a wide attack most windows name only their vectors.
    described = [sighting for sighting in run.sightings if sighting.window.fingerprint.sizes] or run.sightings
    top_rate = max(sighting.packets_per_second for sighting in described)
    fingerprint, features = max(
        (sighting.window.fingerprint.SerializeToString(), tuple(sighting.window.features))
        for sighting in described
        if sighting.packets_per_second == top_rate
    )
    log_votes = {
        AgentVotes(agent=host, logs=ballot)
        for heard in Logs
        if (ballot := log_ballot(heard, settings.rule)) is not None
        for host in {entry.host for entry in logs.entries(heard, run.seconds, settings.window)}
    }
    symptoms = symptom_lines(logs.entries(Logs.LASTING_SYMPTOMS, run.seconds, settings.window))
    logs_watched, posts_watched = any(map(logs.watched, run.seconds)), public.watched(run.seconds)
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
        vectors=tuple(sorted({vector for sighting in run.sightings for vector in sighting.flood.vectors})),
        traffic=Traffic(
            **run.peaks,
            latest=join_latest(run.rates),
            over_ceiling=any(window.over_ceiling for window in windows),
            window_packets_per_second=top_rate,
            features=features,
            serialized_fingerprint=fingerprint,
        ),
        capture=fullest_capture(window.capture for window in windows),
        votes=join_votes([*_forest_votes(run.sightings), *log_votes]),
        symptoms=symptoms,
        public=max(run.alarms, key=alarm_rank, default=None),
        watched=logs_watched or posts_watched,
        heard=witnesses_among(packets=True, logs=logs_watched or symptoms, posts=posts_watched or run.alarms),
    )


def _forest_votes(sightings: Iterable[Sighting]) -> Iterator[AgentVotes]:
    by_agent = defaultdict(list)
    for sighting in sightings:
        by_agent[sighting.vantage.agent].append(sighting.window)
    for agent, windows in by_agent.items():
        yield AgentVotes(
            agent=agent,
            forest_a_score=max(window.forest_a.score for window in windows),
            forest_a=any(window.forest_a.attack for window in windows),
            forest_b_score=max(window.forest_b.score for window in windows),
            forest_b=any(window.forest_b.attack for window in windows),
        )
