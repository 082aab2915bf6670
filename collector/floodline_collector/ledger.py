"""Gives findings their lasting ids, and decides when an incident is open."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from floodline_collector.fusion.findings import Finding
from floodline_collector.fusion.merging import LULLS, Subject, causes, explains, join, subject_of
from floodline_collector.incident import Incident
from floodline_collector.store import Store
from floodline_collector.store.incidents import LOCK
from floodline_common.times import DAY

SILENCE_LIMIT = DAY
"""An attack whose agents have all fallen silent stays open for this long."""

_REACH = max(LULLS.values())
_OUTGROWN = 10


def record(store: Store, findings: Sequence[Finding], now: float, *, may_open: bool = True) -> bool:
    """Join findings, as `merging.merge` gives them, to the stored incidents. Returns whether anything changed."""
    if not findings:
        return False
    start, end = min(finding.start for finding in findings), max(finding.end for finding in findings)
    with store.database.transaction(lock=LOCK):
        by_subject: dict[Subject, list[Incident]] = defaultdict(list)
        for incident in store.incidents.unjoined(start - _REACH, end + _REACH):
            by_subject[subject_of(incident.finding)].append(incident)
        explained = causes(findings)
        changed = False
        # What another finding explains comes last, so that the ids which an admin sees have no gaps.
        for place in sorted(range(len(findings)), key=explained.__contains__):
            changed |= _record_one(store, findings[place], by_subject[subject_of(findings[place])], now, may_open)
        if changed:
            _explain(store, [incident for incidents in by_subject.values() for incident in incidents], now)
        return changed


def close_ended(store: Store, now: float) -> bool:
    """Close the incidents whose lull has run out. Returns whether there were any."""
    with store.database.transaction(lock=LOCK):
        ended = [
            incident
            for incident in store.incidents.unjoined(now, now)
            if incident.is_open and not _is_recent(incident, now) and _was_seen_to_end(store, incident, now)
        ]
        for incident in ended:
            store.incidents.close(incident.id, now)
    return bool(ended)


def _record_one(store: Store, finding: Finding, known: list[Incident], now: float, may_open: bool) -> bool:
    """`known` holds the incidents on the finding's subject, and is kept up to date."""
    lull = LULLS[finding.kind]
    touching = [i for i in known if i.finding.start <= finding.end + lull and finding.start <= _last_sign(i) + lull]
    if not touching:
        is_open = may_open and _is_recent(Incident(0, finding, False), now)
        known.append(Incident(store.incidents.add(finding, is_open, now), finding, is_open))
        return True
    survivor = min(touching, key=lambda incident: incident.id)
    joined = replace(
        survivor,
        finding=join([finding, *(incident.finding for incident in touching)]),
        acknowledged=max((i.acknowledged for i in touching if i.acknowledged), default=None),
        ruling=next((i.ruling for i in touching if i.ruling), None),
        mitigated_until=max((i.mitigated_until for i in touching if i.mitigated_until), default=None),
    )
    if joined.ruling == "false alarm" and _is_something_else(finding, survivor.finding):
        joined = replace(joined, ruling=None, acknowledged=None)
    if len(touching) == 1 and joined == survivor:
        return False
    goes_on = any(incident.is_open for incident in touching) or (may_open and _is_recent(joined, now))
    joined = replace(joined, is_open=goes_on and joined.ruling != "false alarm")
    store.incidents.revise(joined, now)
    for incident in touching:
        known.remove(incident)
        if incident is not survivor:
            store.incidents.join(incident.id, survivor.id, now)
    known.append(joined)
    return True


def _explain(store: Store, incidents: Sequence[Incident], now: float) -> None:
    # A false alarm explains nothing: the overload that it hid is still real.
    candidates = [incident for incident in incidents if incident.ruling != "false alarm"]
    found = {
        candidates[effect].id: candidates[cause].id for effect, cause in causes([i.finding for i in candidates]).items()
    }
    loaded = {incident.id for incident in incidents}
    for incident in candidates:
        cause = found.get(incident.id)
        # An old cause may lie outside the time that was loaded. It stands unless the effect has outlasted it.
        if cause is None and incident.merged_into is not None and incident.merged_into not in loaded:
            old = store.incidents.get(incident.merged_into)
            cause = old.id if old and explains(old.finding, incident.finding) else None
        if cause != incident.merged_into:
            store.incidents.set_explained_by(incident.id, cause, now)


def _is_something_else(new: Finding, dismissed: Finding) -> bool:
    """A ruling on one kind of traffic must not hide a real attack that follows it closely."""
    if new.traffic is None or dismissed.traffic is None:
        return False
    outgrown = new.traffic.packets_per_second > _OUTGROWN * dismissed.traffic.packets_per_second
    return outgrown or not set(new.vectors) <= set(dismissed.vectors)


def _last_sign(incident: Incident) -> float:
    """A ban hides the attack, so it counts as going on until the ban ends."""
    return max(incident.finding.end, incident.mitigated_until or 0)


def _is_recent(incident: Incident, now: float) -> bool:
    finding = incident.finding
    return now - _last_sign(incident) <= LULLS[finding.kind] + (finding.traffic.delay if finding.traffic else 0)


def _was_seen_to_end(store: Store, incident: Incident, now: float) -> bool:
    """Silence is not health: an agent that saw the attack has to report calm packets after it."""
    finding = incident.finding
    if finding.kind != "attack" or now - _last_sign(incident) > SILENCE_LIMIT:
        return True
    return any(
        packets.end + offset >= _last_sign(incident) + LULLS["attack"]
        for votes in finding.votes
        if votes.forest_a is not None
        for _, offset, report in store.reports.latest(votes.agent)
        for packets in report.packets
    )
