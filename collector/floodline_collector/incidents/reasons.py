"""Why an incident has its severity, in words that the page and the terminal share. Silence is not health."""

from collections.abc import Iterable
from typing import NamedTuple

from floodline_collector.incidents.detail import Detail
from floodline_collector.incidents.harm_words import who_fails
from floodline_collector.model.finding import AgentVotes, Finding, Witness, witnesses_among
from floodline_common.text import count_of
from floodline_proto.conditions import LOGS, PROBES, REQUESTS


class Reason(NamedTuple):
    part: str
    meaning: str
    points: int


def severity_reasons(detail: Detail) -> list[Reason]:
    finding = detail.incident.finding
    traffic, public, topics = finding.traffic, finding.public, finding.parts.topics
    if traffic:
        flood = f"{traffic.packets_per_second:,.0f} packets/s"
        link = f"{traffic.link_share:.0%} full" if traffic.link_share else "capacity unknown"
    else:
        flood, link = _without_evidence(detail, "packets", "none in the packets"), "counts only in an attack"
        link = "congested" if finding.parts.link else link
    if finding.http:
        flood = f"{finding.http.requests_per_second:,.0f} requests/s" + f", {flood}" * bool(traffic)
        link = link if traffic or finding.parts.link else "no data"
    suffering = any(line.harm == "host suffering" for line in finding.symptoms)
    host = "lasting symptoms" if suffering else _without_evidence(detail, "host", "no sign of it")
    users = count_of(public.reporters, "reporter") if public else _without_evidence(detail, "posts", "no sign of it")
    return [
        Reason("Flood", flood, finding.parts.flood),
        Reason("Link", link, finding.parts.link),
        Reason("Host", host, finding.parts.host),
        Reason("Clients", _clients(finding), finding.parts.clients),
        Reason("Users", users, finding.parts.public),
        *([Reason("Topics", f"novelty {public.topic_anomaly:.1f}", topics)] if public and topics else []),
    ]


def _clients(finding: Finding) -> str:
    if finding.harmed:
        return who_fails(finding.harmed[0])
    return "served" if finding.clients else "not measured"


def log_vote(finding: Finding, votes: AgentVotes) -> str:
    """The third vote. Where the logs did not cast it alone, the witnesses that did are named."""
    if votes.logs:
        lines = (line for line in finding.symptoms if line.host == votes.agent and line.harm == "host suffering")
        voters = witnesses_among(line.witness for line in lines)
        return f"symptoms ({', '.join(voters)})" if set(voters) - {LOGS} else "symptoms"
    if votes.logs is not None:
        return "no"
    return "abstained" if "host" in _sides(finding.heard) else _unheard(finding)


def _without_evidence(detail: Detail, side: str, calm: str) -> str:
    finding = detail.incident.finding
    was_heard = side in _sides(finding.heard)
    # An attack holds all that its witnesses said of its target. An overload or an outage holds only its own side.
    if finding.kind != "attack":
        for other in filter(None, (detail.part_of, *(detail.linked if was_heard else ()))):
            if side in _sides(other.finding.witnesses) or (side == "packets" and other.finding.http):
                return f"see incident {other.id}"
    return calm if was_heard else _unheard(finding)


def _sides(witnesses: Iterable[Witness]) -> set[str]:
    """Every other witness that reports conditions speaks for the host."""
    return {witness if witness in ("packets", "posts", PROBES, REQUESTS) else "host" for witness in witnesses}


def _unheard(finding: Finding) -> str:
    return "not recorded" if finding.is_upgraded else "no data"
