"""Incidents in plain words, and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from textwrap import shorten
from typing import Any

from google.protobuf.json_format import MessageToDict

from floodline_collector.incidents.harm_words import what_fails, what_ran_out, who_fails
from floodline_collector.incidents.http_words import http_opening, http_summary
from floodline_collector.model.finding import FULL_LINK, LEVEL_FLOORS, Finding, Traffic, level_of
from floodline_collector.model.incident import Incident
from floodline_collector.model.series import Point
from floodline_collector.store.exceptions import VectorException
from floodline_common.text import count_of, format_bit_rate
from floodline_common.times import MINUTE, format_time

_INNER_FIELDS = {"serialized_fingerprint", "window_packets_per_second", "latest", "rule_sources", "reasons"}
_LONGEST_QUOTE = 80
_PLAIN_WORDS = {
    "amplification",
    "chargen",
    "connection",
    "flood",
    "fragment",
    "game",
    "memcached",
    "query",
    "reflection",
    "reflector",
    "slowloris",
}


def vector_name(vector: str) -> str:
    """'syn-ack-reflection' is 'SYN-ACK reflection'."""
    words = (word if word in _PLAIN_WORDS else word.upper() for word in vector.split("-"))
    return " ".join(words).replace("SYN ACK", "SYN-ACK")


def title(finding: Finding) -> str:
    """What and where, in a few words."""
    if finding.kind == "outage":
        return f"Outage of {finding.service}" if finding.service != "default" else "Outage"
    if finding.kind == "overload":
        # With no symptoms, nothing says that load is the cause.
        what = f"Service {finding.harm}" if finding.harmed and not finding.symptoms else "Overload"
        return f"{what} on {finding.target}" if finding.target else what
    names = [vector_name(vector) for vector in finding.vectors] or ["flood"]
    what = " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else names[0]
    if len(names) > 3:
        what = f"{len(names)}-vector flood"
    if finding.outbound:
        return f"Outbound {what} from {finding.target}"
    sites = finding.http.sites if finding.http else ()
    where = finding.known_target or (sites[0] if len(sites) == 1 else "")
    return f"{what[0].upper()}{what[1:]}" + f" on {where}" * bool(where)


def headline(finding: Finding) -> str:
    """One sentence: what is under attack, how hard, and who is hurt."""
    opening, clauses = [title(finding)], []
    if finding.http:
        opening.append(http_opening(finding.http))
    if traffic := finding.traffic:
        opening.append(f"{_roughly(traffic.packets_per_second)} packets a second")
        opening += [] if finding.http else _times_the_usual(traffic)
        if traffic.over_ceiling:
            opening.append("over a set ceiling")
        if traffic.link_share >= FULL_LINK:
            # Other floods may take the rest of it.
            clauses.append(f"the link is full, and this flood reached {format_bit_rate(traffic.bits_per_second)}")
        elif finding.parts.link:
            clauses.append(f"the link is {traffic.link_share:.0%} full")
    elif finding.kind == "overload" and finding.parts.flood:
        opening.append("a surge of packets that are not known to be wanted")
    if finding.harmed:
        clauses += filter(None, (what_fails(finding.harmed[0]), who_fails(finding.harmed[0])))
    if pressure := _pressure(finding):
        clauses.append(pressure)
    if not traffic and finding.parts.link:
        clauses.append("the link is full" if finding.harm == "link full" else "the link is filling")
    if finding.public:
        people = count_of(finding.public.reporters, "person reports", "people report")
        clauses.append(f"{people} trouble")
    if finding.harm == "absorbed":
        clauses.append("absorbed, with clients served" if finding.clients else "absorbed, with no sign of harm")
    elif finding.kind != "attack" and finding.clients and finding.severity < LEVEL_FLOORS["medium"]:
        clauses.append("clients are served")
    return "; ".join([", ".join(opening), *(clauses or ["harm unknown"])])


def traffic_rows(traffic: Traffic) -> list[tuple[str, str, str]]:
    """A label, then packets and bits a second. Each rate is a peak of its own."""
    rows = {
        "This attack": (traffic.packets_per_second, traffic.bits_per_second),
        "All traffic then": (traffic.total_packets_per_second, traffic.total_bits_per_second),
        "Usual traffic": (traffic.usual_packets_per_second, traffic.usual_bits_per_second),
    }
    return [
        (label, f"{packets:,.0f}", format_bit_rate(bits)) if packets or bits else (label, "not learnt yet", "")
        for label, (packets, bits) in rows.items()
    ]


def because(reasons: Sequence[str]) -> str:
    """To follow a sentence that has no full stop."""
    return f". Why: {'; '.join(reasons)}" if reasons else ""


def incident_summary(incident: Incident, now: float) -> dict[str, Any]:
    """`end` is the latest evidence so far; `state` says whether that is the end."""
    finding, traffic = incident.finding, incident.finding.traffic
    minutes = (round(seconds / MINUTE, 2) if finding.clients else None for seconds in finding.seconds_degraded_and_down)
    degraded, down = minutes
    return {
        "id": incident.id,
        "service": finding.service,
        "kind": finding.kind,
        "severity": finding.severity,
        "level": finding.level,
        "start": format_time(finding.start),
        "detected": format_time(finding.detected),
        "end": format_time(finding.end),
        "targets": [finding.target] if finding.known_target else [],
        "vectors": ranked_vectors(finding),
        "witnesses": finding.witnesses,
        "heard": list(finding.heard),
        "direction": "outbound" if finding.outbound else "inbound",
        "state": incident.state(now),
        "harm": finding.harm,
        "minutes_degraded": degraded,
        "minutes_down": down,
        "headline": headline(finding),
        "reasons": list(finding.traffic.reasons) if finding.traffic else [],
        "parts": finding.parts.model_dump(),
        "packets_per_second": traffic and round(traffic.packets_per_second),
        "bits_per_second": traffic and round(traffic.bits_per_second),
        "total_packets_per_second": traffic and round(traffic.total_packets_per_second),
        "total_bits_per_second": traffic and round(traffic.total_bits_per_second),
        "http": finding.http and http_summary(finding.http),
        "acknowledged": incident.acknowledged and format_time(incident.acknowledged),
        "ruling": incident.ruling,
        "merged_into": incident.merged_into,
        "part_of": incident.part_of,
    }


def finding_evidence(finding: Finding) -> dict[str, Any]:
    traffic, public = finding.traffic, finding.public
    return {
        "traffic": traffic and traffic.model_dump(exclude=_INNER_FIELDS),
        "fingerprint": traffic and MessageToDict(traffic.fingerprint, preserving_proto_field_name=True),
        "votes": [votes.model_dump() for votes in finding.votes],
        "symptoms": [line.model_dump(exclude_defaults=True) for line in finding.symptoms],
        "clients": [reading.model_dump() for reading in finding.clients.readings] if finding.clients else [],
        "public": public
        and {**public.model_dump(exclude={"examples", "until", "first_report"}), "time": format_time(public.time)},
    }


def exception_summary(exception: VectorException) -> dict[str, Any]:
    return {**exception._asdict(), "expires": format_time(exception.expires)}


def exception_scope(exception: VectorException) -> str:
    """What the agents ignore."""
    packets, bits = exception.max_packets_per_second, exception.max_bits_per_second
    return f"{_excepted(exception)} up to {packets:,.0f} packets a second and {format_bit_rate(bits)}"


def exception_ended(exception: VectorException) -> str:
    return f"Exception {exception.id} has ended: the agents judge {_excepted(exception)} again."


def _excepted(exception: VectorException) -> str:
    return f"{vector_name(exception.vector)} {'from' if exception.outbound else 'on'} {exception.target}"


def point_summary(point: Point) -> dict[str, Any]:
    level = None if point.severity is None else level_of(point.severity)
    return {**asdict(point), "start": format_time(point.start), "level": level}


def ranked_vectors(finding: Finding) -> list[str]:
    """The largest at the attack's peak first."""
    shares = {vector.name: vector.share for vector in finding.traffic.fingerprint.vectors} if finding.traffic else {}
    return sorted(finding.vectors, key=lambda vector: -shares.get(vector, 0))


def _times_the_usual(traffic: Traffic) -> list[str]:
    """The usual is of all the target's traffic, so the total is set against it, less any honest surge."""
    own, usual = traffic.packets_per_second, traffic.usual_packets_per_second
    total = min(traffic.total_packets_per_second, usual + own)
    if not 0 < 2 * usual <= total:
        return []
    times = f"{total / usual:.2g}" if total < 10 * usual else _roughly(total / usual)
    return [f"{times} times the usual" if own >= 0.9 * total else f"raising its traffic to {times} times the usual"]


def _pressure(finding: Finding) -> str:
    """What ran out. Where no line names it, an overload quotes its commonest."""
    if not (lines := [line for line in finding.symptoms if line.harm == "host suffering"]):
        return ""
    hosts, resource = sorted({line.host for line in lines}), what_ran_out(lines)
    if finding.kind == "overload":
        line = max(lines, key=lambda line: line.count)
        return f"out of {resource}" if resource else f'"{shorten(line.example, _LONGEST_QUOTE, placeholder="...")}"'
    who, is_one = hosts[0] if len(hosts) == 1 else count_of(len(hosts), "host"), len(hosts) == 1
    if resource:
        return f"{who} {'is' if is_one else 'are'} out of {resource}"
    return f"{who} {'shows' if is_one else 'show'} signs of overload"


def _roughly(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"
