"""Gives findings their lasting ids, and decides when an incident is open."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Literal, TypeVar

from floodline_collector.fusion.merging import LULLS, causes, explains
from floodline_collector.incidents.relatives import relatives
from floodline_collector.model.finding import Finding, Kind
from floodline_collector.model.incident import Incident
from floodline_collector.model.joining import join
from floodline_collector.model.share import Share
from floodline_collector.model.signal import COMPLAINT_LAG, PUBLIC_LAG
from floodline_collector.store import Store
from floodline_collector.store.exceptions import HEADROOM
from floodline_collector.store.incidents.table import LOCK, Span
from floodline_common.times import DAY

SILENCE_LIMIT = DAY
"""An attack whose agents have all fallen silent stays open for this long."""

OUTGROWN_POINTS, OUTGROWN_TIMES = 5, 10
"""A false alarm opens again when it gets this much severer, or its rate grows this many times."""

MOST_AT_ONCE = 25
_REST, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 0.002, 0.25

T = TypeVar("T")


def record(
    store: Store, findings: Sequence[Finding], now: float, crowding: Set[str], history_after: int | None
) -> bool:
    """Join findings, as `merging.merge` gives them, to the stored incidents. Returns whether anything changed.

    `crowding` names the agents that report a crowd of targets. History opens no incident, and nobody sees the steps by
    which it is recorded: only the incidents up to the id `history_after` were in the list, and so must stay there.
    """
    explained = causes(findings)
    crowd = {place: one for place, one in enumerate(findings) if history_after is None and _is_in_crowd(one, crowding)}
    # What another finding explains comes last, so that it never stands alone, and the ids in the list have no gaps.
    order = sorted(range(len(findings)), key=lambda place: (place in explained, place in crowd))
    # Of a crowd, the victims that have an incident can wait for those that have none.
    known = store.incidents.open_targets(crowd.values())
    waiting = {place for place in crowd if crowd[place].target in known and "/" not in crowd[place].target}
    first, then = ([findings[place] for place in order if (place in waiting) == waits] for waits in (False, True))
    changed = False
    # Nobody waits to write beside an analysis.
    for some in chain(_in_turns(first, rest=0 if history_after is None else None), _in_turns(then, rest=_REST)):
        with store.database.transaction(lock=LOCK):
            changed |= _record_some(store, some, now, crowding, history_after)
    return changed


def dismiss(store: Store, incident: Incident, now: float) -> None:
    """Close a false alarm. What it seemed to explain is still real, and stands on its own again."""
    with store.database.transaction(lock=LOCK):
        store.incidents.set_ruling(incident.id, "false alarm")
        store.incidents.close(incident.id)
        _weigh_again(store, incident, now)


def reinstate(store: Store, incident: Incident, ruling: Literal["real"] | None, now: float) -> None:
    """Give it another ruling, or none. A false alarm that would otherwise still be open opens again."""
    with store.database.transaction(lock=LOCK):
        store.incidents.set_ruling(incident.id, ruling)
        if incident.ruling == "false alarm":
            if _is_recent(incident, now):
                store.incidents.reopen(incident.id)
            _weigh_again(store, incident, now)


def _weigh_again(store: Store, ruled: Incident, now: float) -> None:
    near = store.incidents.unjoined(*_around([(ruled.finding.start, ruled.finding.end)], PUBLIC_LAG))
    _explain(store, near, [], now, False, store.incidents.newest_id())


def close_ended(store: Store, share: Share, now: float) -> bool:
    """Close the incidents whose lull has run out. Returns whether there were any."""
    heard_until, closed = cache(lambda agent: _packets_heard_until(store, agent)), False
    # Of another collector's services there may be evidence that is not yet fused.
    quiet = store.incidents.open_and_quiet(now - min(LULLS.values()))
    for ids in _in_turns([number for number, service in quiet.items() if share.has(service)], rest=_REST):
        with store.database.transaction(lock=LOCK):
            upheld = _upheld(store.incidents.open_parts(ids), now)
            for incident in store.incidents.with_ids(set(ids) - upheld):
                if incident.is_open and not _is_recent(incident, now) and _has_ended(incident, heard_until, now):
                    store.incidents.close(incident.id)
                    closed = True
    return closed


def _in_turns(items: Sequence[T], *, rest: float | None) -> Iterator[Sequence[T]]:
    """A transaction's worth at a time, so that reports and alerts are written in between.

    Locks are not handed over in turn, so it pauses after each. `rest` is the pause as a share of the time it took.
    """
    for first in range(0, len(items), MOST_AT_ONCE):
        began = time.monotonic()
        yield items[first : first + MOST_AT_ONCE]
        if rest is not None and first + MOST_AT_ONCE < len(items):
            time.sleep(min(_SHORTEST_PAUSE + rest * (time.monotonic() - began), _LONGEST_PAUSE))


def _record_some(
    store: Store, findings: Sequence[Finding], now: float, crowding: Set[str], history_after: int | None
) -> bool:
    may_open = history_after is None
    newest_listed = store.incidents.newest_id() if history_after is None else history_after
    reach = max(max(LULLS[finding.kind], PUBLIC_LAG if finding.public else 0) for finding in findings)
    by_target: dict[tuple[Kind, str, bool], list[Incident]] = defaultdict(list)
    for incident in store.incidents.on_targets(findings, _around([(f.start, f.end) for f in findings], reach)):
        by_target[_target_of(incident.finding)].append(incident)
    spans, changed = [], {}
    for finding in findings:
        known = by_target[_target_of(finding)]
        if span := _record_one(store, finding, known, now, may_open, _is_in_crowd(finding, crowding)):
            spans.append(span)
            changed[known[-1].id] = known[-1]
    if spans:
        standing = {incident.id for known in by_target.values() for incident in known}
        effects, others = relatives(store, [changed[n] for n in changed.keys() & standing], _around(spans, reach))
        _explain(store, effects, others, now, may_open, newest_listed)
    return bool(spans)


def _around(spans: Sequence[Span], reach: float) -> Span:
    return min(spans)[0] - reach, max(end for _, end in spans) + reach


def _is_in_crowd(finding: Finding, crowding: Set[str]) -> bool:
    return finding.traffic is not None and bool(crowding) and _sensors(finding) <= crowding


def _target_of(finding: Finding) -> tuple[Kind, str, bool]:
    return finding.kind, finding.target, finding.outbound


def _sensors(finding: Finding) -> set[str]:
    """The agents that saw an attack's packets."""
    return {votes.agent for votes in finding.votes if votes.forest_a is not None}


def _continues(store: Store, finding: Finding, incident: Incident) -> bool:
    """A target changes service with the config or its address's owner. Two sites may share a private address."""
    known, lull = incident.finding, LULLS[finding.kind]
    if known.start > finding.end + lull or finding.start > _last_sign(incident) + lull:
        return False
    if known.service == finding.service:
        return True
    if finding.kind == "overload":
        # No two agents share a name, but two senders of syslog may.
        return store.agents.get(finding.target) is not None
    return not _sensors(known).isdisjoint(_sensors(finding))


def _record_one(
    store: Store, finding: Finding, known: list[Incident], now: float, may_open: bool, in_crowd: bool
) -> Span | None:
    """Returns the time that changed. `known` holds the incidents on its target, and the one that changes goes last."""
    touching = [incident for incident in known if _continues(store, finding, incident)]
    if not touching:
        is_open = may_open and _is_recent(Incident(0, finding, False), now)
        known.append(Incident(store.incidents.add(finding, is_open, in_crowd=in_crowd), finding, is_open))
        return finding.start, finding.end
    survivor = min(touching, key=lambda incident: incident.id)
    ruled = next((incident for incident in touching if incident.ruling), survivor)
    joined = replace(
        survivor,
        finding=join([finding, *(incident.finding for incident in touching)]),
        acknowledged=max((i.acknowledged for i in touching if i.acknowledged), default=None),
        ruling=ruled.ruling,
        ruled_severity=ruled.ruled_severity,
        ruled_packets_per_second=ruled.ruled_packets_per_second,
        ruled_bits_per_second=ruled.ruled_bits_per_second,
        mitigated_until=max((i.mitigated_until for i in touching if i.mitigated_until), default=None),
    )
    if ruled.ruling == "false alarm" and _is_something_else(store, joined.finding, ruled, now):
        joined = replace(joined, ruling=None, ruled_severity=None, acknowledged=None)
    if len(touching) == 1 and joined == survivor:
        return None
    goes_on = any(incident.is_open for incident in touching) or (may_open and _is_recent(joined, now))
    joined = replace(joined, is_open=goes_on and joined.ruling != "false alarm")
    store.incidents.revise(joined, in_crowd=in_crowd)
    for incident in touching:
        known.remove(incident)
        if incident is not survivor:
            store.incidents.join(incident.id, survivor.id)
    known.append(joined)
    # Once it is severer, it may explain things anywhere along its length.
    changed = joined.finding if len(touching) > 1 or joined.finding.severity > survivor.finding.severity else finding
    return changed.start, changed.end


def _explain(
    store: Store, effects: list[Incident], others: list[Incident], now: float, may_open: bool, newest_listed: int
) -> None:
    """Weigh again what explains each of the `effects`: another of them, one of the `others`, or nothing."""
    incidents, wanted = sorted(effects + others, key=lambda incident: incident.id), {one.id for one in effects}
    candidates = [incident for incident in incidents if incident.ruling != "false alarm"]
    found = causes([incident.finding for incident in candidates])
    loaded = {incident.id for incident in incidents}
    weighed = []
    for place, incident in enumerate(candidates):
        if incident.id not in wanted:
            continue
        cause = candidates[found[place]].id if place in found else None
        # An old cause may lie outside the time that was loaded. It stands unless the effect has outgrown it.
        if cause is None and incident.merged_into is not None and incident.merged_into not in loaded:
            old = store.incidents.get(incident.merged_into)
            cause = old.id if old and old.ruling != "false alarm" and explains(old.finding, incident.finding) else None
        if cause != incident.merged_into:
            store.incidents.set_explained_by(incident.id, cause)
            if incident.merged_into is None and incident.id <= newest_listed:
                store.incidents.keep_listed(incident.id)
        weighed.append(replace(incident, merged_into=cause))
    upheld = _upheld(weighed, now) if may_open else set()
    for incident in candidates:
        if incident.id in upheld and not incident.is_open:
            store.incidents.reopen(incident.id)


def _upheld(incidents: Sequence[Incident], now: float) -> set[int]:
    """An incident is not over while something that it explains goes on, such as the complaints about it."""
    return {
        incident.merged_into
        for incident in incidents
        if incident.merged_into
        and incident.is_open
        and now - incident.finding.end <= min(LULLS[incident.finding.kind], COMPLAINT_LAG)
    }


def _is_something_else(store: Store, joined: Finding, dismissed: Incident, now: float) -> bool:
    """A ruling on one kind of traffic must not hide a real attack that follows it closely."""
    outgrown = joined.severity >= (dismissed.ruled_severity or 0) + OUTGROWN_POINTS
    if traffic := joined.traffic:
        # Severity alone would miss it, where what was ruled on came with symptoms or complaints.
        times = HEADROOM if store.exceptions.of_incident(dismissed.id, now) else OUTGROWN_TIMES
        outgrown |= traffic.packets_per_second > times * (dismissed.ruled_packets_per_second or 0)
        outgrown |= traffic.bits_per_second > times * (dismissed.ruled_bits_per_second or 0)
    return outgrown or not set(joined.vectors) <= set(dismissed.finding.vectors)


def _last_sign(incident: Incident) -> float:
    """A ban hides the attack, so it counts as going on until the ban ends."""
    return max(incident.finding.end, incident.mitigated_until or 0)


def _is_recent(incident: Incident, now: float) -> bool:
    finding = incident.finding
    return now - _last_sign(incident) <= LULLS[finding.kind] + (finding.traffic.delay if finding.traffic else 0)


def _has_ended(incident: Incident, heard_until: Callable[[str], float | None], now: float) -> bool:
    """Silence is not health: an agent that saw the attack has to be heard again, with no more of it."""
    if incident.finding.kind != "attack" or now - _last_sign(incident) > SILENCE_LIMIT:
        return True
    awaited = [until for agent in _sensors(incident.finding) if (until := heard_until(agent)) is not None]
    return not awaited or max(awaited) >= _last_sign(incident) + LULLS["attack"]


def _packets_heard_until(store: Store, name: str) -> float | None:
    """None for a revoked agent, which will never be heard again."""
    if (agent := store.agents.get(name)) and agent.revoked:
        return None
    ends = (packets.end + offset for _, offset, report in store.reports.latest(name) for packets in report.packets)
    return max(ends, default=0)
