"""What the agents measured and how they voted, incident or not."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from floodline_agent.vote import VoteSettings, vote
from floodline_collector.fusion.clients import clients_in
from floodline_collector.fusion.evidence import AllConditions, Conditions, entries_in
from floodline_collector.fusion.sightings import Blame, sightings_in
from floodline_collector.incidents.describe import because, incident_summary
from floodline_collector.incidents.harm_words import what_fails, who_fails
from floodline_collector.model.evidence import Heard
from floodline_collector.model.incident import Incident
from floodline_collector.model.service import as_network, network_name
from floodline_collector.status.services import exporter_delays
from floodline_collector.store import Store
from floodline_collector.store.exceptions import VectorException
from floodline_common.settings import Network
from floodline_common.text import count_of, format_bit_rate
from floodline_common.times import format_time
from floodline_proto.reports import QUIET_PERIOD, attack_rates, is_suspect
from floodline_proto.v1.conditions_pb2 import STATE_SURGING
from floodline_proto.v1.packets_pb2 import PacketEvidence


@dataclass(frozen=True)
class TargetRates:
    """One agent's peak window on one target between two times."""

    agent: str
    target: str
    outbound: bool
    view: str
    start: float
    end: float
    packets_per_second: float
    bits_per_second: float
    # None where nothing was suspect.
    attack_packets_per_second: float | None
    attack_bits_per_second: float | None
    usual_packets_per_second: float
    forest_a_score: float
    forest_a: bool
    forest_b_score: float
    forest_b: bool
    over_ceiling: bool
    # For a suspect target and for the nearest miss, the facts that decided it.
    reasons: tuple[str, ...]

    def document(self) -> dict[str, Any]:
        return {**asdict(self), "start": format_time(self.start), "end": format_time(self.end)}


@dataclass(frozen=True)
class Explanation:
    moment: float
    verdict: str
    rates: list[TargetRates]
    logs: str
    incidents: list[Incident]
    targets_cut: int

    def document(self, now: float) -> dict[str, Any]:
        return {
            "at": format_time(self.moment),
            "verdict": self.verdict,
            "readings": [one.document() for one in self.rates],
            "logs": self.logs,
            "targets_cut": self.targets_cut,
            "incidents": [incident_summary(incident, now) for incident in self.incidents],
        }


def busiest(store: Store, now: float, count: int) -> list[TargetRates]:
    """From each agent's latest report, if that is recent."""
    rates = _recent(store, now)
    latest: dict[tuple[str, str], float] = {}
    for one in rates:
        latest[one.agent, one.view] = max(one.end, latest.get((one.agent, one.view), 0))
    current = (one for one in rates if one.end == latest[one.agent, one.view])
    return sorted(current, key=lambda one: -one.packets_per_second)[:count]


def latest_time(store: Store, network: Network, now: float) -> float:
    """When a recent report last spoke of the network; failing that, the latest time that every agent has reported."""
    recent = _recent(store, now)
    return max((r.end for r in recent if as_network(r.target).overlaps(network)), default=now - QUIET_PERIOD)


def explain(store: Store, network: Network, moment: float, settings: VoteSettings) -> Explanation:
    heard = store.reports.between(moment - settings.window - 1, moment + settings.window + 1)
    then = [
        (agent, offset, packets)
        for agent, offset, report in heard
        for packets in report.packets
        if packets.start - 1 <= moment - offset <= packets.end + 1
    ]
    rates = [r for evidence in then for r in _rates_of(*evidence) if as_network(r.target).overlaps(network)]
    target = network_name(network)
    conditions = AllConditions(entries_in(heard))
    logs = conditions.speaking_for(target).heard(int(moment), settings.window)
    incidents = [
        incident
        for incident in store.incidents.between(moment - 1, moment + 1)
        if incident.finding.kind == "attack" and as_network(incident.finding.target).overlaps(network)
    ]
    cut = max((packets.targets_cut for _, _, packets in then), default=0)
    exceptions = [one for one in store.exceptions.active(moment) if as_network(one.target).overlaps(network)]
    if voted := [r for r in rates if r.over_ceiling or vote(r.forest_a, r.forest_b, logs, settings.rule)]:
        verdict = "The vote was for an attack" + (f": incident {incidents[0].id}." if incidents else ".")
        needs_symptoms = not any(r.over_ceiling or r.forest_a for r in voted)
        if needs_symptoms and not _is_blamed(heard, conditions, network, moment, settings):
            verdict = "Nothing fired: only forest B voted for an attack, and other traffic explains the symptoms."
    elif cut and not any(one.forest_a or one.forest_b for one in rates):
        verdict = (
            f"It is not known whether it was attacked: a cap cut about {count_of(cut, 'suspect target')} from the"
            " reports then, and it may be one of them."
        )
    elif of_requests := [incident for incident in incidents if incident.finding.http]:
        verdict = f"Its packets got no vote then, but its log shows a flood of requests: incident {of_requests[0].id}."
    elif incidents:
        verdict = f"No attack was voted in that second, which lies in a lull of incident {incidents[0].id}."
    elif surges := _surges(conditions.speaking_for(target), moment):
        verdict = f"No attack was voted, but it had an overload: {surges[0]}."
    elif failures := _failures(conditions.speaking_for(target), moment):
        verdict = f"No attack was voted, but {failures}."
    else:
        totals = [packets.packets_per_second for _, _, packets in then]
        verdict = _why_not(rates, totals, is_excepted=bool(exceptions))
    if reasoned := [one for one in voted or rates if one.reasons]:
        surest = max(reasoned, key=lambda one: max(one.forest_a_score, one.forest_b_score))
        verdict = f"{verdict.removesuffix('.')}{because(surest.reasons)}."
    verdict = " ".join([verdict, *map(_exception, exceptions)])
    return Explanation(moment, verdict, rates, logs.name.lower().replace("_", " "), incidents, cut)


def _surges(conditions: Conditions, moment: float) -> list[str]:
    harmful = conditions.harmful([int(moment)], 1)
    return sorted(line.example for entry in harmful if entry.state == STATE_SURGING for line in entry.reasons)


def _failures(conditions: Conditions, moment: float) -> str:
    lasting = [entry for entry in conditions.failing(int(moment)) if entry.is_harmful]
    if not (clients := clients_in(lasting, [int(moment)])):
        return ""
    return "; ".join(filter(None, (what_fails(clients.harmed[0]), who_fails(clients.harmed[0]))))


def _is_blamed(
    heard: list[Heard], conditions: AllConditions, network: Network, moment: float, settings: VoteSettings
) -> bool:
    """Whether the symptoms speak against its traffic, as fusion weighs them."""
    sightings = list(sightings_in(heard))
    blame = Blame(sightings, conditions, settings.window)
    return any(
        vote(False, True, blame.logs_against(flood).heard(int(moment), settings.window), settings.rule)
        for flood in {sighting.flood for sighting in sightings}
        if as_network(flood.target).overlaps(network)
    )


def _why_not(rates: list[TargetRates], totals: list[float], is_excepted: bool) -> str:
    if not totals:
        return (
            "Nothing fired because there is no data: no agent reported packets for then, or the reports have expired."
        )
    if not rates:
        return (
            "Nothing fired: no agent reported it as suspect, nor among the busiest targets, which are the ones that are"
            f" kept. No agent saw more than {count_of(round(max(totals)), 'packet')} a second in all."
            " If it had traffic, check that an agent protects it, and that no allow-list covers it."
        )
    if any(one.forest_a for one in rates):
        return "Nothing fired: forest A voted for an attack, but forest B and ordinary log lines outvoted it."
    if any(one.forest_b for one in rates):
        return "Nothing fired: only forest B voted for an attack, and no lasting symptoms in the logs made a majority."
    score = max(max(one.forest_a_score, one.forest_b_score) for one in rates)
    if is_excepted:
        return f"Nothing fired: no forest convicted traffic beyond its exception. The highest score was {score:.2f}."
    return f"Nothing fired: neither forest was sure enough for long enough. The highest score was {score:.2f}."


def _exception(exception: VectorException) -> str:
    packets, bits = exception.max_packets_per_second, exception.max_bits_per_second
    caps = [f"{count_of(round(packets), 'packet')} a second"] if packets else []
    if bits:
        caps.append(format_bit_rate(bits))
    return (
        f"Exception {exception.id} has the agents ignore {exception.vector} on {exception.target}"
        + (f" while it stays within {' and '.join(caps)}," if caps else "")
        + f" until {format_time(int(exception.expires))}."
    )


def _recent(store: Store, now: float) -> list[TargetRates]:
    since = now - 1.5 * QUIET_PERIOD
    rates = set(_rates_in(store.reports.between(since, now)))
    for agent, delay in exporter_delays(store).items():
        rates.update(late for late in _rates_in(store.reports.latest(agent)) if late.end > since - delay)
    return sorted(rates, key=lambda one: (one.agent, one.target))


def _rates_in(heard: list[Heard]) -> Iterator[TargetRates]:
    for agent, offset, report in heard:
        for packets in report.packets:
            yield from _rates_of(agent, offset, packets)


def _rates_of(agent: str, offset: float, packets: PacketEvidence) -> Iterator[TargetRates]:
    for window in packets.targets:
        own_packets, own_bits = attack_rates(window) if is_suspect(window) else (None, None)
        yield TargetRates(
            agent,
            window.target,
            window.outbound,
            packets.view,
            packets.start + offset,
            packets.end + offset,
            window.packets_per_second,
            window.bits_per_second,
            own_packets,
            own_bits,
            window.usual_packets_per_second,
            window.forest_a.score,
            window.forest_a.attack,
            window.forest_b.score,
            window.forest_b.attack,
            window.over_ceiling,
            tuple(window.reasons),
        )
