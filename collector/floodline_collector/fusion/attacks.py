"""The vote on each target, across agents, second by second."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from floodline_agent.vote import Logs, VoteSettings, log_verdict, vote
from floodline_collector.fusion import severity
from floodline_collector.fusion.clients import clients_in
from floodline_collector.fusion.evidence import AllConditions, Conditions, Public
from floodline_collector.fusion.focus import Focus
from floodline_collector.fusion.merging import LULLS
from floodline_collector.fusion.series import Timeline
from floodline_collector.fusion.sightings import Blame, Sighting, sightings_in
from floodline_collector.fusion.vantage import add_up
from floodline_collector.model import finding
from floodline_collector.model.clients import Clients
from floodline_collector.model.evidence import Heard
from floodline_collector.model.finding import AgentVotes, Finding, Parts, Rate, Traffic, witnesses_among
from floodline_collector.model.http_flood import HTTP_FLOOD
from floodline_collector.model.rule_sources import join_rule_sources, rule_sources_in
from floodline_collector.model.service import Directory
from floodline_collector.model.signal import PublicSignal
from floodline_common.evidence import without_payloads
from floodline_proto.v1.conditions_pb2 import STATE_CONGESTED

# The fields of Traffic that add up across agents, and where each stands in a sighting.
_RATES: dict[str, Callable[[Sighting], float]] = {
    "packets_per_second": attrgetter("packets_per_second"),
    "bits_per_second": attrgetter("bits_per_second"),
    "total_packets_per_second": attrgetter("window.packets_per_second"),
    "total_bits_per_second": attrgetter("window.bits_per_second"),
    "usual_packets_per_second": attrgetter("window.usual_packets_per_second"),
    "usual_bits_per_second": attrgetter("window.usual_bits_per_second"),
}
_OF_ONE = _RATES | {name: attrgetter(name) for name in ("link_share", "delay")}
# The hosts' votes, their reasons, the witnesses that had data, and what clients met.
_Testimony = tuple[set[AgentVotes], tuple[finding.SymptomLine, ...], list[finding.Witness], Clients | None]
_NO_LOGS, _NO_POSTS = Conditions(()), Public(())


class _Second(NamedTuple):
    """A second in which one target was under attack."""

    start: int
    # When the data justified the verdict on each sighting that got it.
    convicted: dict[Sighting, float]
    sightings: list[Sighting]
    rates: dict[str, float]
    alarm: PublicSignal | None
    parts: Parts


def find_attacks(
    heard: Iterable[Heard],
    logs: AllConditions,
    publics: Mapping[str, Public],
    directory: Directory,
    settings: VoteSettings,
    span: range,
    timeline: Timeline,
    focus: Focus,
) -> tuple[list[Finding], bool]:
    """Also whether symptoms tipped a vote, in which case it matters what else was going on around them."""
    sightings = list(sightings_in(heard))
    blame = Blame(sightings, logs, settings.window)
    seen: dict[tuple[str, str, bool], dict[int, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for sighting in sightings:
        target = sighting.flood.target
        subject = directory.of_target(sighting.vantage.agent, target), target, sighting.window.outbound
        for second in sighting.seconds:
            if second in span:
                seen[subject][second].append(sighting)
    # Thousands of victims may share their logs and their seconds.
    testimony = cache(partial(testimony_of, settings=settings))
    findings, lean_on_symptoms = [], False
    for (service, target, outbound), by_second in seen.items():
        if not focus.takes_in(service, target):
            continue
        # The logs and the users of a network say nothing of a flood that leaves it.
        host_logs = _NO_LOGS if outbound else logs.speaking_for(target)
        public = _NO_POSTS if outbound else publics.get(service, _NO_POSTS)
        for run in _convict(by_second, host_logs, blame, public, settings):
            said = testimony(host_logs, tuple(one.start for one in run))
            findings.append(_finding(service, target, outbound, run, said, public))
            for one in run:
                timeline.raise_severity(service, one.start, 1, one.parts.total)
                lean_on_symptoms |= any(sighting.needs_symptoms for sighting in one.convicted)
    return findings, lean_on_symptoms


def _convict(
    by_second: Mapping[int, Sequence[Sighting]], logs: Conditions, blame: Blame, public: Public, settings: VoteSettings
) -> list[list[_Second]]:
    """Runs of seconds with no long lull between them."""
    runs: list[list[_Second]] = []
    for second, suspects in sorted(by_second.items()):
        heard = logs.heard(second, settings.window)
        convicted = {
            sighting: when
            for sighting in suspects
            if (when := _convicted_at(sighting, second, heard, blame, settings) or _seconded(sighting, second, logs))
        }
        if not convicted:
            continue
        # Runs are joined later by their exact times, so parting them early is harmless.
        if not runs or second - runs[-1][-1].start > LULLS["attack"] / 2:
            runs.append([])
        # Another agent's share of the same flood counts, though it was too little to convict.
        sightings = [
            s
            for s in suspects
            if s in convicted or any(s.vantage != other.vantage and s.flood.is_same(other.flood) for other in convicted)
        ]
        rates, levels = _rates(sightings), logs.levels(second, settings.window)
        # The floods' own share of their link is one more condition, which every agent's packets give.
        levels[STATE_CONGESTED] = rates["link_share"] = max(rates["link_share"], levels.get(STATE_CONGESTED, 0))
        flood = severity.flood_harm(rates["packets_per_second"], rates["bits_per_second"])
        alarm = public.strongest(second)
        parts = severity.points("attack", levels, alarm, flood)
        runs[-1].append(_Second(second, convicted, sightings, rates, alarm, parts))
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


def _seconded(sighting: Sighting, second: int, logs: Conditions) -> float | None:
    """Where the packets only suspect a flood of requests, the access log's forest decides."""
    in_requests = logs.flooded(second) if HTTP_FLOOD in sighting.flood.vectors else None
    return in_requests and max(in_requests, sighting.judged)


def _rates(sightings: Sequence[Sighting]) -> dict[str, float]:
    """One second of one target, by the names of Traffic's fields."""
    if len(sightings) == 1:
        return {name: rate(sightings[0]) for name, rate in _OF_ONE.items()}
    rates = {name: add_up((s.vantage, rate(s)) for s in sightings) for name, rate in _RATES.items()}
    # Each agent has a link of its own.
    rates["link_share"] = max(
        add_up((s.vantage, s.link_share) for s in sightings if s.vantage.agent == agent)
        for agent in {sighting.vantage.agent for sighting in sightings}
    )
    rates["delay"] = max(sighting.delay for sighting in sightings)
    return rates


def testimony_of(logs: Conditions, seconds: Sequence[int], settings: VoteSettings, unaware: str = "") -> _Testimony:
    """The `unaware` witness may not know of the flood, and so take its bots for clients that are served."""
    votes = {
        AgentVotes(agent=host, logs=verdict)
        for heard in Logs
        if (verdict := log_verdict(heard, settings.rule)) is not None
        for host in {entry.host for entry in logs.entries(heard, seconds, settings.window)}
    }
    reasons = (line for entry in logs.harmful(seconds, settings.window) for line in entry.reasons)
    served = {entry for entry in logs.served(seconds) if entry.witness != unaware}
    measured = served.union(*map(logs.failing, seconds))
    return votes, finding.join_symptoms(reasons), logs.witnesses(seconds), clients_in(measured, seconds)


def _finding(
    service: str, target: str, outbound: bool, run: list[_Second], said: _Testimony, public: Public
) -> Finding:
    alarms = [one.alarm for one in run if one.alarm]
    sightings = {sighting for one in run for sighting in one.sightings}
    # In a wide attack most windows name only their vectors.
    described = [sighting for sighting in sightings if sighting.window.fingerprint.sizes] or sightings
    top_rate = max(sighting.packets_per_second for sighting in described)
    fingerprint, features, reasons = max(
        (
            sighting.window.fingerprint.SerializeToString(),
            tuple(sighting.window.features),
            tuple(sighting.window.reasons),
        )
        for sighting in described
        if sighting.packets_per_second == top_rate
    )
    log_votes, symptoms, watching, clients = said
    posts_watched = public.watched([one.start for one in run])
    speaking = [
        *watching,
        *(line.witness for line in symptoms),
        *(one.witness for one in (clients.readings if clients else ())),
    ]
    listed = (one for sighting in described for one in rule_sources_in(sighting.window.fingerprint))
    peak = max((one.parts for one in run), key=Parts.rank)
    latest = (Rate(s.start, s.rates["packets_per_second"], s.rates["bits_per_second"], s.rates["delay"]) for s in run)
    return Finding(
        service=service,
        kind="attack",
        target=target,
        outbound=outbound,
        start=min((s.window.first_packet + s.clock_offset if s.window.first_packet else s.judged) for s in sightings),
        detected=min(when for one in run for when in one.convicted.values()),
        end=max((s.window.last_packet + s.clock_offset if s.window.last_packet else s.judged) for s in sightings),
        severity=peak.total,
        parts=peak,
        vectors=tuple(sorted({vector for sighting in sightings for vector in sighting.flood.vectors})),
        traffic=Traffic(
            **{name: max(one.rates[name] for one in run) for name in _OF_ONE},
            latest=finding.join_latest(latest),
            over_ceiling=any(sighting.window.over_ceiling for sighting in sightings),
            window_packets_per_second=top_rate,
            features=features,
            reasons=reasons,
            serialized_fingerprint=fingerprint,
            # The rule for an outbound flood names its target as the source.
            rule_sources=() if outbound else join_rule_sources(listed),
        ),
        # A report that the first release stored has payload.
        capture=without_payloads(finding.fullest_capture(sighting.window.capture for sighting in sightings)),
        votes=finding.join_votes([*_forest_votes(sightings), *log_votes]),
        symptoms=symptoms,
        clients=clients,
        public=max(alarms, key=finding.alarm_rank, default=None),
        watched=any(witness != "packets" for witness in watching) or posts_watched,
        heard=witnesses_among(speaking, packets=True, posts=posts_watched or alarms),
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
