"""Why an incident has its severity, in words that the page and the terminal share. Silence is not health."""

from typing import NamedTuple

from floodline_collector.incidents.detail import Detail
from floodline_collector.model.finding import AgentVotes, Finding, Witness
from floodline_common.text import count_of


class Reason(NamedTuple):
    part: str
    meaning: str
    points: int


def severity_reasons(detail: Detail) -> list[Reason]:
    finding = detail.incident.finding
    traffic, public = finding.traffic, finding.public
    if traffic:
        flood = f"{traffic.packets_per_second:,.0f} packets/s"
        link = f"{traffic.link_share:.0%} full" if traffic.link_share else "capacity unknown"
    else:
        flood, link = _without_evidence(detail, "packets", "none in the packets"), "counts only in an attack"
        link = "congested" if finding.parts.link else link
    suffering = any(line.harm == "host suffering" for line in finding.symptoms)
    host = "lasting symptoms" if suffering else _without_evidence(detail, "logs", "no sign of it")
    users = count_of(public.reporters, "reporter") if public else _without_evidence(detail, "posts", "no sign of it")
    return [
        Reason("Flood", flood, finding.parts.flood),
        Reason("Link", link, finding.parts.link),
        Reason("Host", host, finding.parts.host),
        Reason("Users", users, finding.parts.public),
    ]


def log_vote(finding: Finding, votes: AgentVotes) -> str:
    if votes.logs is not None:
        return "symptoms" if votes.logs else "no"
    return "abstained" if "logs" in finding.heard else _unheard(finding)


def _without_evidence(detail: Detail, witness: Witness, calm: str) -> str:
    finding = detail.incident.finding
    # An attack holds all that its witnesses said of its target. An overload or an outage holds only its own side.
    if finding.kind != "attack":
        linked = detail.linked if witness in finding.heard else []
        for other in filter(None, (detail.part_of, *linked)):
            if witness in other.finding.witnesses:
                return f"see incident {other.id}"
    return calm if witness in finding.heard else _unheard(finding)


def _unheard(finding: Finding) -> str:
    """The first release stored only whether logs or posts were heard, and not which."""
    return "not recorded" if finding.watched and finding.heard == ("packets",) else "no data"
