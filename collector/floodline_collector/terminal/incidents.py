"""Incidents as a list, and one in full."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from floodline_collector.incidents.describe import exception_scope, headline, title, traffic_rows, vector_name
from floodline_collector.incidents.detail import Detail
from floodline_collector.incidents.harm_words import harm_and_time, reading_rows
from floodline_collector.incidents.reasons import log_vote, severity_reasons
from floodline_collector.model.finding import Finding, Traffic
from floodline_collector.model.incident import Incident
from floodline_collector.model.service import DEFAULT_SERVICE
from floodline_collector.store.exceptions import VectorException
from floodline_collector.terminal.style import forest_verdict, plain, severity_label, table
from floodline_common.times import format_duration, format_time
from floodline_proto.v1.packets_pb2 import Share

_FEW_CLIENTS = 20


def incident_table(incidents: Sequence[Incident], now: float) -> Table:
    rows = table("id", "kind", "severity", "start", "lasted", "state", "what", right=("id", "lasted"))
    for column in rows.columns[:-1]:
        column.no_wrap = True
    for incident in incidents:
        finding = incident.finding
        service = "" if finding.service == DEFAULT_SERVICE else f"{finding.service}: "
        rows.add_row(
            str(incident.id),
            finding.kind,
            severity_label(finding.severity),
            format_time(int(finding.start)),
            format_duration(finding.end - finding.start),
            incident.ruling if incident.ruling == "false alarm" else _state(incident, now),
            plain(service + headline(finding)),
        )
    return rows


def exception_table(exceptions: Sequence[VectorException]) -> Table:
    rows = table("id", "incident", "until", "the agents ignore", right=("id", "incident"))
    for exception in exceptions:
        rows.add_row(
            str(exception.id),
            str(exception.incident),
            format_time(int(exception.expires)),
            plain(exception_scope(exception)),
        )
    return rows


def show_detail(out: Console, detail: Detail, now: float) -> None:
    incident, finding = detail.incident, detail.incident.finding
    out.print(plain(headline(finding), "bold"))
    for heading, body in _sections(detail, now):
        out.print(Text(f"\n{heading}", "bold"), Padding(body, (0, 0, 0, 2), expand=False))
    for place, http_rule in enumerate(detail.http_rules):
        out.print(Text(f"\nRule. {http_rule.summary}", "bold"))
        # Hundreds of addresses, five times over, would push the better rule off the screen.
        is_long = place and http_rule.clients > _FEW_CLIENTS
        for form, text in http_rule.forms[-2 if is_long else 0 :]:
            out.print(Text(f"  {form}", "dim"))
            for line in text.splitlines():
                out.print(plain(f"    {line}"), soft_wrap=True)
    for rule in detail.filters:
        normal = (
            "no normal traffic was seen" if rule.normal_share is None else f"{rule.normal_share:.1%} of normal traffic"
        )
        out.print(Text(f"\nFilter: matches {rule.attack_share:.1%} of the attack; {normal}", "bold"))
        for form, text in (("tcpdump", rule.tcpdump), ("nftables", rule.nftables), ("FlowSpec", rule.flowspec)):
            # Never wrapped, so that it can be copied.
            for line in text.splitlines():
                out.print(plain(f"  {form:<9} {line}"), soft_wrap=True)
    for sentence in detail.why_no_filter:
        out.print("", plain(sentence), sep="\n")
    if finding.capture:
        out.print(
            Text(f"\nSave its headers: floodline incidents export {incident.id} --format pcap > evidence.pcap", "dim")
        )


def _sections(detail: Detail, now: float) -> Iterator[tuple[str, RenderableType]]:
    finding = detail.incident.finding
    yield f"Incident {detail.incident.id}", _facts(_overview(detail, now))
    if finding.traffic and finding.traffic.reasons:
        yield "Why it is an attack", _facts(("-", reason) for reason in finding.traffic.reasons)
    yield "Severity", _grid(("", "", ""), ((r.part, r.meaning, f"+{r.points}") for r in severity_reasons(detail)))
    if finding.clients:
        yield "Clients", _grid(("where", "measured from", "at worst"), reading_rows(finding))
    if finding.http:
        yield "Requests", _facts(detail.http_facts)
    if finding.traffic:
        yield "Peaks", _grid(("", "packets a second", "bits a second"), traffic_rows(finding.traffic))
    if detail.explains:
        yield "Part of this incident", incident_table(detail.explains, now)
    if detail.exceptions:
        yield "Exceptions", exception_table(detail.exceptions)
    if finding.votes:
        votes = table("agent", "forest A", "forest B", "host")
        for v in finding.votes:
            forests = forest_verdict(v.forest_a_score, v.forest_a), forest_verdict(v.forest_b_score, v.forest_b)
            votes.add_row(plain(v.agent), *forests, log_vote(finding, v))
        yield "Votes", votes
    if finding.traffic:
        yield "Fingerprint", _facts(_fingerprint(finding.traffic))
    if finding.symptoms:
        yield "Symptoms", _facts((f"{line.host} {line.program}", line.example) for line in finding.symptoms)
    if finding.public:
        yield "Posts", _facts(_public(finding, detail))
    if detail.notes:
        notes = ((str(note.id), format_time(int(note.time)), note.author, note.text) for note in detail.notes)
        yield "Notes", _grid(("id", "written", "by", ""), notes)
    if detail.actions:
        yield (
            "What was done",
            _facts((format_time(int(one.time)), f"{one.author} {one.deed}") for one in detail.actions),
        )


def _overview(detail: Detail, now: float) -> Iterator[tuple[str, str | Text]]:
    incident, finding = detail.incident, detail.incident.finding
    marks = [_state(incident, now), "acknowledged" if incident.acknowledged else None, incident.ruling]
    yield "severity", severity_label(finding.severity)
    yield "kind", f"{finding.kind}, on service {finding.service}"
    yield "harm", harm_and_time(finding)
    yield "witnesses", ", ".join(finding.witnesses)
    yield "state", ", ".join(filter(None, marks))
    yield "start", format_time(finding.start)
    yield "detected", f"{format_time(finding.detected)}, after {format_duration(finding.detected - finding.start)}"
    yield "last seen", format_time(finding.end)
    if detail.part_of:
        yield "part of", f"incident {detail.part_of.id}: {title(detail.part_of.finding)}"
    for other in detail.linked:
        yield "linked", f"incident {other.id}: {title(other.finding)}"


def _state(incident: Incident, now: float) -> str:
    return f"part of {incident.part_of}" if incident.part_of else incident.state(now)


def _fingerprint(traffic: Traffic) -> Iterator[tuple[str, str]]:
    fingerprint = traffic.fingerprint
    yield "vectors", ", ".join(f"{vector_name(vector.name)} {vector.share:.0%}" for vector in fingerprint.vectors)
    yield "sources", f"about {fingerprint.sources:,}; {_shares(fingerprint.top_sources)}"
    yield "from ports", _shares(fingerprint.source_ports)
    yield "to ports", _shares(fingerprint.destination_ports)
    yield "sizes", _shares(fingerprint.sizes)


def _public(finding: Finding, detail: Detail) -> Iterator[tuple[str, str]]:
    assert finding.public is not None
    yield "reporters", f"{finding.public.reporters:,}, where {finding.public.usual_reporters:.1f} are usual"
    for topic in finding.public.topics:
        yield "new topic", f"{' '.join(topic.words)} (SKL {topic.skl:.1f})"
    for post in detail.posts:
        yield format_time(int(post.time)), post.text


def _shares(shares: Iterable[Share]) -> str:
    return ", ".join(f"{share.name} {share.share:.0%}" for share in shares if share.share >= 0.02) or "none stands out"


def _facts(facts: Iterable[tuple[str, str | Text]]) -> Table:
    return _grid(("", ""), facts)


def _grid(headings: Sequence[str], rows: Iterable[tuple[str, *tuple[str | Text, ...]]]) -> Table:
    grid = table(*headings)
    grid.show_header = any(headings)
    for name, *values in rows:
        grid.add_row(plain(name, "dim"), *(plain(value) if isinstance(value, str) else value for value in values))
    return grid
