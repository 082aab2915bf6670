"""Gathers what clients and probes met, for a finding."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache

from floodline_collector.fusion.evidence import Entry
from floodline_collector.model.clients import Clients, Outcome, Reading, join_readings, join_spans
from floodline_collector.model.evidence import Heard
from floodline_common.text import printable
from floodline_proto.conditions import Speakers, state_of
from floodline_proto.reports import is_suspect
from floodline_proto.v1.conditions_pb2 import STATE_CONGESTED, STATE_DEGRADED, STATE_DOWN, STATE_SERVED, STATE_SUFFERING
from floodline_proto.v1.report_pb2 import Report

_OUTCOMES: dict[int, Outcome] = {STATE_SERVED: "served", STATE_DEGRADED: "degraded", STATE_DOWN: "down"}
_LONGEST_CAUSE = 80
# A link counts from half full, and several views of one may add up to that.
_BUSY_LINK = 0.1


def clients_in(entries: Collection[Entry], seconds: Sequence[int]) -> Clients | None:
    """`seconds` are the finding's own, in order."""
    if not entries:
        return None
    failing = [entry for entry in entries if entry.state != STATE_SERVED]
    outside = [entry for entry in entries if not entry.is_inside]
    return Clients(
        readings=join_readings(map(_reading, entries)),
        failing=join_spans(_span(entry, entry.evidence.lasting_since) for entry in failing),
        down=join_spans(_span(entry, entry.evidence.down_since) for entry in failing if entry.state == STATE_DOWN),
        served_until=_served_until((entry for entry in outside if not entry.is_sparse), seconds),
        served_sparsely_until=_served_until((entry for entry in outside if entry.is_sparse), seconds),
        served_inside_until=_served_until((entry for entry in entries if entry.is_inside), seconds),
    )


def _served_until(entries: Iterable[Entry], seconds: Sequence[int]) -> int:
    last_served = (
        seconds[place - 1]
        for entry in entries
        if entry.state == STATE_SERVED and (place := bisect_left(seconds, entry.seconds.stop))
        if seconds[place - 1] in entry.seconds
    )
    return max(last_served, default=-1) + 1


def _span(entry: Entry, since: float) -> tuple[float, float]:
    """`since` is held between the start of the trouble and that of the entry."""
    evidence = entry.evidence
    start = min(max(since, evidence.lasting_since), evidence.start) if since else evidence.start
    return start + entry.clock_offset, evidence.end + entry.clock_offset


def _reading(entry: Entry) -> Reading:
    evidence = entry.evidence
    return Reading(
        witness=entry.witness,
        seen_by=entry.agent,
        host=entry.host,
        port=evidence.port,
        outcome=_OUTCOMES[entry.state],
        tried=evidence.tried,
        failed=min(evidence.failed, evidence.tried),
        latency=round(evidence.latency, 4),
        usual_latency=round(evidence.usual_latency, 4),
        cause=printable(evidence.cause[:_LONGEST_CAUSE]),
    )


def outrankable(heard: Iterable[Heard]) -> set[str]:
    """The addresses and networks whose evidence would count for less if their clients were served."""
    networks: set[str] = set()
    for _, _, report in heard:
        for one in report.conditions:
            if one.blind or state_of(one) in (STATE_SUFFERING, STATE_CONGESTED):
                networks.update(one.speaks_for)
        for packets in report.packets:
            if packets.bits_per_second > _BUSY_LINK * packets.link_bits_per_second > 0:
                networks.update(window.target for window in packets.targets if is_suspect(window))
    return networks


def served_in(heard: Iterable[Heard], networks: Iterable[str]) -> Iterator[Heard]:
    """The reports, cut down to their word that clients of these networks are served."""
    speakers = cache(Speakers(networks).of)
    for one in heard:
        conditions = one.report.conditions
        if served := [c for c in conditions if c.state == STATE_SERVED and any(map(speakers, c.speaks_for))]:
            yield one._replace(report=Report(conditions=served))
