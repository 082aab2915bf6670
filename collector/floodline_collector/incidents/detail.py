"""Everything that is known of one incident, gathered for a page, a terminal or an export."""

import time
from dataclasses import asdict, dataclass
from typing import Any

from floodline_collector.incidents.describe import exception_summary, finding_evidence, incident_summary
from floodline_collector.incidents.filter_rules import Filter, suggest_filters, why_no_filter
from floodline_collector.incidents.http_rules import HttpRule, is_behind_proxy, suggest_http_rules
from floodline_collector.incidents.http_words import http_facts
from floodline_collector.model.http_flood import HTTP_FLOOD
from floodline_collector.model.incident import Action, Incident, Note
from floodline_collector.model.signal import QuotedPost
from floodline_collector.store import Store
from floodline_collector.store.exceptions import VectorException
from floodline_common.times import format_time


@dataclass(frozen=True)
class Detail:
    incident: Incident
    # The incident that explains this one, and those that this one explains.
    part_of: Incident | None
    explains: list[Incident]
    linked: list[Incident]
    notes: list[Note]
    actions: list[Action]
    filters: list[Filter]
    why_no_filter: list[str]
    http_rules: list[HttpRule]
    posts: list[QuotedPost]
    exceptions: list[VectorException]

    @property
    def http_facts(self) -> list[tuple[str, str]]:
        http = self.incident.finding.http
        return list(http_facts(http)) if http else []

    def document(self, now: float) -> dict[str, Any]:
        return {
            **incident_summary(self.incident, now),
            **finding_evidence(self.incident.finding),
            "filters": [asdict(rule) for rule in self.filters],
            "http_rules": [asdict(rule) for rule in self.http_rules],
            "why_no_filter": self.why_no_filter,
            "posts": [{"id": post.id, "time": format_time(post.time), "text": post.text} for post in self.posts],
            "explains": [incident_summary(part, now) for part in self.explains],
            "linked": [other.id for other in self.linked],
            "exceptions": [exception_summary(exception) for exception in self.exceptions],
            "notes": [asdict(note) | {"time": format_time(note.time)} for note in self.notes],
            "actions": [action_summary(action) for action in self.actions],
        }


def action_summary(action: Action) -> dict[str, Any]:
    return asdict(action) | {"time": format_time(action.time)}


def gather(store: Store, incident: Incident) -> Detail:
    finding = incident.finding
    public, traffic = finding.public, finding.traffic
    signals = store.signals.between(finding.service, public.time, public.time) if public else []
    part_of = store.incidents.resolve(incident.part_of) if incident.part_of else None
    http_rules, remarks = suggest_http_rules(finding.http) if finding.http else ([], [])
    # Behind a proxy, the packets that carry the flood carry every visitor's requests too.
    if finding.http and is_behind_proxy(finding.http) and finding.vectors == (HTTP_FLOOD,):
        traffic = None
    return Detail(
        incident,
        part_of=part_of,
        explains=store.incidents.parts(incident.id),
        linked=[other for other in store.incidents.linked(incident) if other != part_of],
        notes=store.logbook.notes(incident.id),
        actions=store.logbook.actions_on(incident.id),
        filters=suggest_filters(finding.target, finding.outbound, traffic.fingerprint) if traffic else [],
        why_no_filter=remarks
        + (why_no_filter(finding.target, finding.outbound, traffic.fingerprint) if traffic else []),
        http_rules=http_rules,
        posts=[post for signal in signals for post in signal.examples],
        exceptions=store.exceptions.of_incident(incident.id, time.time()),
    )
