"""Turns the witnesses' stream of evidence into reports: at once for news, then each second, and rarely when quiet."""

import math
from collections.abc import Iterable, Sequence
from copy import deepcopy

from floodline_agent.uplink.flood_targets import FloodTargets
from floodline_agent.uplink.full_links import congestion_in
from floodline_agent.uplink.outcomes import Outcomes
from floodline_agent.vote import Logs, VoteSettings, logs_heard, vote
from floodline_proto.conditions import Speakers, tells_of_trouble
from floodline_proto.link import MAX_REPORT_BYTES
from floodline_proto.reports import (
    BUSY_REQUESTS,
    MAX_TARGETS,
    MOST_DESCRIBED,
    MOST_SUSPECTS,
    QUIET_PERIOD,
    attack_rates,
    is_suspect,
    report_rank,
)
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import Fingerprint, PacketEvidence, TargetWindow
from floodline_proto.v1.report_pb2 import Report

ACTIVE_PERIOD = 1.0
QUIET_TARGETS = 3
# Up to this many suspects, a report has every detail of each.
SUSPECT_TARGETS = MOST_DESCRIBED
# With these, no flood can make an agent send more than about 350 kB a second.
WIDE_PERIOD, WIDE_TARGETS = 2.0, 1000
DETAILED_TARGETS = 2 * MOST_DESCRIBED
CAPTURE_BYTES_PER_REPORT = 16_000
# Traffic that grows this much, to this rate, is reported without waiting out the quiet period.
SURGE_FACTOR, SURGE_PACKETS_PER_SECOND, SURGE_PERIOD = 4, 1000, 2.0

# The rest of a report is for conditions and health.
_PACKET_BYTES = MAX_REPORT_BYTES // 2
_MOST_WAITING = 256

TargetKey = tuple[str, bool]


class Pacer:
    """Use one for each stream of packet evidence whose times run on their own, such as late flow records."""

    def __init__(self, settings: VoteSettings) -> None:
        self._settings = settings
        self._packets: PacketEvidence | None = None
        self._windows: dict[TargetKey, TargetWindow] = {}
        self._packets_are_suspect = False
        self._quiet: dict[tuple[str, ...], Condition] = {}
        self._troubles: list[Condition] = []
        self._outcomes = Outcomes()
        self._flood_targets = FloodTargets()
        # The verdicts on each suspect in the last report, and its packets a second.
        self._sent: dict[TargetKey, tuple[set[str], float]] = {}
        self._rate_sent = 0.0
        self._last_sent: float | None = None
        # When each network's logs last held each sort of thing.
        self._last_heard: dict[tuple[str, Logs], float] = {}

    def add(
        self, packets: Sequence[PacketEvidence] = (), conditions: Sequence[Condition] = (), now: float | None = None
    ) -> list[Report]:
        """The reports that are due. Files give no `now`: the evidence's own times then pace them."""
        reports = [report for evidence in conditions for report in self._add_condition(evidence)]
        for evidence in packets:
            reports += [report for load in congestion_in(evidence) for report in self._add_condition(load)]
            reports += self._add_packets(evidence)
        if now is not None:
            if self._is_due(now):
                reports += self.flush()
            if reports:
                self._last_sent = now
        return reports

    def flush(self) -> list[Report]:
        """Everything that is waiting."""
        served = self._outcomes.take_served(all_ports=bool(self._troubles) or self._packets_are_suspect)
        conditions = [*self._troubles, *self._quiet.values(), *served]
        self._troubles, self._quiet = [], {}
        return _bundled(self._take_packets(), conditions)

    @property
    def _active_period(self) -> float:
        """Once a wide attack has been told, its next report can wait a little longer."""
        return WIDE_PERIOD if len(self._sent) > WIDE_TARGETS else ACTIVE_PERIOD

    def _is_due(self, now: float) -> bool:
        if self._last_sent is None or self._troubles:
            return True
        # Suspect packets pace themselves while they come; this sends the last of them when they stop.
        period = self._active_period + ACTIVE_PERIOD if self._packets_are_suspect else QUIET_PERIOD
        return not 0 <= now - self._last_sent < period

    def _add_condition(self, evidence: Condition) -> list[Report]:
        if evidence.tried:
            if (failing := self._outcomes.add(evidence)) is None:
                # Only files, which no clock paces, build up a backlog.
                return self.flush() if self._outcomes.backlog >= _MOST_WAITING else []
            evidence = failing
        if heard := logs_heard(evidence):
            self._last_heard.update({(network, heard): evidence.end for network in evidence.speaks_for})
        subject = evidence.witness, evidence.host, *evidence.speaks_for
        held, trouble = self._quiet.get(subject), tells_of_trouble(evidence)
        # The literal rule needs to know in which second each ordinary line came.
        period = ACTIVE_PERIOD if self._settings.rule == "literal" else QUIET_PERIOD + ACTIVE_PERIOD
        reports = []
        if self._troubles and evidence.start != self._troubles[-1].start:
            reports = self.flush()
        elif held and (
            trouble
            or _is_leap(held, evidence)
            or max(held.end, evidence.end) - min(held.start, evidence.start) > period
        ):
            reports = _bundled([], [self._quiet.pop(subject)])
        if trouble:
            self._flood_targets.name_in(evidence)
            self._troubles.append(evidence)
        elif held := self._quiet.get(subject):
            held.start, held.end = min(held.start, evidence.start), max(held.end, evidence.end)
            held.lines += evidence.lines
            held.shed += evidence.shed
            if evidence.requests.requests_per_second > held.requests.requests_per_second:
                held.requests.CopyFrom(evidence.requests)
        else:
            self._quiet[subject] = deepcopy(evidence)
        return reports

    def _add_packets(self, evidence: PacketEvidence) -> list[Report]:
        suspects = [window for window in evidence.targets if is_suspect(window)]
        reports = []
        if (held := self._packets) and self._must_part(held, evidence, bool(suspects)):
            reports = self.flush()
        self._hold(evidence)
        self._flood_targets.packets = evidence
        self._packets_are_suspect |= bool(suspects)
        assert self._packets is not None
        span = self._packets.end - self._packets.start
        if self._packets_are_suspect:
            due = span >= self._active_period or self._is_news(suspects)
        else:
            surge = evidence.packets_per_second > max(SURGE_FACTOR * self._rate_sent, SURGE_PACKETS_PER_SECOND)
            due = surge and span >= SURGE_PERIOD
        return reports + self.flush() if due else reports

    def _must_part(self, held: PacketEvidence, evidence: PacketEvidence, suspect: bool) -> bool:
        """Whether merging would blur the time of an attack, or claim time in which nothing was seen."""
        if suspect and not self._packets_are_suspect:
            return True
        span = max(held.end, evidence.end) - min(held.start, evidence.start)
        return span > (2 * ACTIVE_PERIOD if self._packets_are_suspect else QUIET_PERIOD + ACTIVE_PERIOD)

    def _is_news(self, suspects: Iterable[TargetWindow]) -> bool:
        """Whether a target has a verdict that has not been sent, or a rate far above that of its first moment.

        A wide attack, past the cap, waits its second.
        """
        if len(self._sent) >= SUSPECT_TARGETS // 4:
            return False
        for window in suspects:
            verdicts, rate = self._sent.get(_key(window), (set(), 0))
            has_grown = attack_rates(window)[0] > SURGE_FACTOR * max(rate, SURGE_PACKETS_PER_SECOND)
            if (has_grown and window.forest_a.attack) or _verdicts(window) - verdicts:
                return True
        return False

    def _hold(self, evidence: PacketEvidence) -> None:
        held = self._packets = self._packets or PacketEvidence(start=evidence.start, end=evidence.end)
        held.start, held.end = min(held.start, evidence.start), max(held.end, evidence.end)
        held.packets_per_second = max(held.packets_per_second, evidence.packets_per_second)
        held.bits_per_second = max(held.bits_per_second, evidence.bits_per_second)
        held.link_bits_per_second, held.view = evidence.link_bits_per_second, evidence.view
        held.targets_cut = max(held.targets_cut, evidence.targets_cut)
        for window in evidence.targets:
            earlier = self._windows.get(_key(window))
            self._windows[_key(window)] = window if earlier is None else _peak_of(earlier, window)

    def _take_packets(self) -> list[PacketEvidence]:
        evidence, windows = self._packets, sorted(self._windows.values(), key=_rank, reverse=True)
        self._packets, self._windows, self._packets_are_suspect = None, {}, False
        if evidence is None:
            return []
        suspects = sorted(filter(is_suspect, windows), key=report_rank, reverse=True)
        evidence.targets_cut += len(suspects[MOST_SUSPECTS:])
        del suspects[MOST_SUSPECTS:]
        others = [window for window in windows if not is_suspect(window)]
        near_miss = sorted(others, key=_score)[-1:]
        busiest = [window for window in others if window not in near_miss][: QUIET_TARGETS - 1]
        evidence.targets.extend([*suspects, *sorted([*near_miss, *busiest], key=_rank, reverse=True)])
        for window in evidence.targets[len(suspects) :]:
            window.ClearField("usual_bits_per_second")
        capture_bytes = detailed = 0
        self._vote(evidence.targets[: len(suspects)], evidence.start)
        for window in evidence.targets[: len(suspects)]:
            detailed += bool(window.features or window.fingerprint.sizes)
            if detailed > DETAILED_TARGETS:
                _outline(window)
            if capture_bytes + len(window.capture) > CAPTURE_BYTES_PER_REPORT and capture_bytes:
                window.ClearField("capture")
            capture_bytes += len(window.capture)
        self._sent = {_key(window): (_verdicts(window), attack_rates(window)[0]) for window in suspects}
        self._rate_sent = evidence.packets_per_second
        return _in_parts(evidence)

    def _vote(self, suspects: Iterable[TargetWindow], start: float) -> None:
        since = math.floor(start) - self._settings.window
        self._last_heard = {key: end for key, end in self._last_heard.items() if end > since}
        # In rising order, so that the highest stays.
        heard = dict(sorted(self._last_heard.keys()))
        speakers = Speakers(heard)
        for window in suspects:
            networks = () if window.outbound else speakers.of(window.target)
            logs = max((heard[network] for network in networks), default=Logs.NOTHING)
            a, b = window.forest_a.attack, window.forest_b.attack
            window.attack = window.over_ceiling or vote(a, b, logs, self._settings.rule)


def _is_leap(held: Condition, evidence: Condition) -> bool:
    """The first seconds of a flood of requests must not lend their rate to the calm before them."""
    rate = evidence.requests.requests_per_second
    return rate >= max(BUSY_REQUESTS, SURGE_FACTOR * held.requests.requests_per_second)


def _outline(window: TargetWindow) -> None:
    """Leaves its rates, verdicts, times and vectors."""
    window.fingerprint.CopyFrom(Fingerprint(vectors=window.fingerprint.vectors))
    window.ClearField("features")
    window.ClearField("capture")


def _in_parts(evidence: PacketEvidence) -> list[PacketEvidence]:
    """Each fits a report. The first has the heaviest targets, and the count of those that were cut."""
    if len(evidence.targets) <= MAX_TARGETS and evidence.ByteSize() <= _PACKET_BYTES:
        return [evidence]
    first, second, half = deepcopy(evidence), deepcopy(evidence), (len(evidence.targets) + 1) // 2
    del first.targets[half:], second.targets[:half]
    second.targets_cut = 0
    return [*_in_parts(first), *_in_parts(second)] if second.targets else [evidence]


def _bundled(packets: Sequence[PacketEvidence], conditions: Sequence[Condition]) -> list[Report]:
    """As few reports as will hold the evidence, none of which spans too long."""
    reports: list[Report] = []
    began = -math.inf
    parts: list[PacketEvidence | Condition] = [*packets, *conditions]
    for part in sorted(parts, key=lambda part: part.start):
        is_packets = isinstance(part, PacketEvidence)
        if (
            part.end - began > 1.5 * QUIET_PERIOD
            or len(reports[-1].conditions) >= SUSPECT_TARGETS
            or (is_packets and reports[-1].packets)
        ):
            reports.append(Report())
            began = part.start
        if isinstance(part, PacketEvidence):
            reports[-1].packets.append(part)
        else:
            reports[-1].conditions.append(part)
    return reports


def _key(window: TargetWindow) -> TargetKey:
    return window.target, window.outbound


def _verdicts(window: TargetWindow) -> set[str]:
    verdicts = {"a": window.forest_a.attack, "b": window.forest_b.attack, "ceiling": window.over_ceiling}
    return {voter for voter, attack in verdicts.items() if attack}


def _rank(window: TargetWindow) -> tuple[bool, float]:
    return is_suspect(window), attack_rates(window)[0]


def _score(window: TargetWindow) -> tuple[float, float]:
    return round(max(window.forest_a.score, window.forest_b.score), 1), window.packets_per_second


def _peak_of(one: TargetWindow, other: TargetWindow) -> TargetWindow:
    """The busier of two windows on one target, with the surest verdicts of both."""
    lesser, peak = sorted((one, other), key=lambda window: (is_suspect(window), report_rank(window)))
    if report_rank(peak)[0] and not report_rank(lesser)[0]:
        # What only forest B suspects may be other traffic, which must not borrow this window's conviction.
        return peak
    if not is_suspect(lesser) and _score(lesser)[0] <= _score(peak)[0]:
        return peak
    merged = deepcopy(peak)
    for verdict, rival in ((merged.forest_a, lesser.forest_a), (merged.forest_b, lesser.forest_b)):
        verdict.score, verdict.attack = max(verdict.score, rival.score), verdict.attack or rival.attack
    if is_suspect(lesser):
        merged.over_ceiling |= lesser.over_ceiling
        merged.first_packet = min(peak.first_packet, lesser.first_packet)
        merged.last_packet = max(peak.last_packet, lesser.last_packet)
        if peak.HasField("attack_bits_per_second"):
            merged.attack_bits_per_second = max(peak.attack_bits_per_second, lesser.attack_bits_per_second)
            merged.bits_per_second = max(peak.bits_per_second, merged.attack_bits_per_second)
        merged.capture = peak.capture or lesser.capture
        if lesser.fingerprint.sizes and not peak.fingerprint.sizes:
            # It was the lesser's turn to be described.
            merged.fingerprint.CopyFrom(lesser.fingerprint)
            merged.features[:] = lesser.features
    return merged
