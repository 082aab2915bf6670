"""Making what an agent sends safe to store. A flaw costs the part that has it, and the rest is kept."""

import re
import socket
from collections.abc import Callable, MutableSequence, Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_network
from typing import Any

from floodline_collector.fleet.fields import Survey
from floodline_common.evidence import without_payloads
from floodline_common.times import MINUTE, format_duration
from floodline_proto.link import MAX_REPORT_BYTES
from floodline_proto.reports import MAX_SPAN, MAX_TARGETS, evidence_lists, is_suspect, report_rank
from floodline_proto.traffic import COUNT, SOURCE, unpack_part
from floodline_proto.v1.conditions_pb2 import Condition, State
from floodline_proto.v1.packets_pb2 import Match, PacketEvidence, TargetWindow
from floodline_proto.v1.report_pb2 import Health, Report
from floodline_proto.v1.traffic_pb2 import AttackSources, TrafficCount

MAX_FUTURE = MINUTE
MAX_HEALTH_BYTES = 64 * 1024
MAX_VIEW = 128
MAX_REASONS, MAX_REASON = 5, 200
MAX_CLOCK_OFFSET = 2**32
_MOST_SOURCE_PARTS = 16

_STATES = frozenset(State.values())
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._/-]{0,63}")
_MATCH_LIMITS = {
    **dict.fromkeys(("protocol", "tcp_flags", "tcp_flags_mask", "icmp_type"), 0xFF),
    **dict.fromkeys(("source_port", "destination_port", "min_length", "max_length"), 0xFFFF),
}


class Unusable(ValueError):
    """Nothing of the report can be stored."""


class Cleaner:
    """For the reports of one upload. A rule runs only if one of them has a field that the rule is about."""

    def __init__(self, reports: Sequence[Report], now: float, max_age: float) -> None:
        for report in reports:
            report.DiscardUnknownFields()
            report.ClearField("health")
        self._survey = survey = Survey(reports)
        self._earliest, self._latest = now - max_age, now + MAX_FUTURE
        self._has_floods = survey.holds(["conditions.requests.floods"])
        self._window_rules = [rule for paths, rule in _WINDOW_RULES.items() if survey.holds(paths)]
        if survey.may_exceed(_in_windows("forest_a.score", "forest_b.score"), 1):
            self._window_rules.append(_cap_scores)
        self.has_suspects = survey.holds(_SUSPECT)

    def clean(self, report: Report, clock_offset: float) -> list[str]:
        """Mend one of them in place. Returns the faults that were found."""
        if not 0 < report.sequence < 2**63:
            raise Unusable("its sequence number is out of range")
        if (size := report.ByteSize()) > MAX_REPORT_BYTES:
            raise Unusable(f"it is larger than {MAX_REPORT_BYTES // 1024} kB")
        if not abs(clock_offset) < MAX_CLOCK_OFFSET:
            raise Unusable("its clock offset is out of range")
        faults: list[str] = []
        if size > MAX_TARGETS:
            _cap_targets(report, faults)
        if not self._survey.vouches_for(size):
            self._survey.mend(report, faults)
        earliest, latest = self._earliest - clock_offset, self._latest - clock_offset
        times: list[float] = []
        for field, parts in report.ListFields():
            if field.is_repeated:
                for place in range(len(parts) - 1, -1, -1):
                    part = parts[place]
                    start, end = part.start, part.end
                    if not earliest <= start <= end <= latest:
                        faults.append(_why_not_on_time(start, end, earliest, latest))
                    elif self._clean_part(part, earliest, faults):
                        times += start, end
                        continue
                    del parts[place]
        if not times:
            raise Unusable(faults[-1] if faults else "it holds no evidence")
        if max(times) - min(times) > MAX_SPAN:
            faults.append(f"it covers more than {MAX_SPAN} s")
            _cut_to(report, max(times) - MAX_SPAN)
        return faults

    def _clean_part(self, part: Any, earliest: float, faults: list[str]) -> bool:
        """Returns whether it is to be kept."""
        if type(part) is Condition:
            return self._clean_condition(part, earliest, faults)
        if type(part) is PacketEvidence:
            return self._clean_packets(part, earliest, faults)
        if type(part) is AttackSources:
            return _clean_sources(part, faults)
        return type(part) is not TrafficCount or _has_sound_rows(part.rows, COUNT, faults)

    def _clean_packets(self, packets: PacketEvidence, earliest: float, faults: list[str]) -> bool:
        if len(packets.view) > MAX_VIEW:
            faults.append("a view's name is too long")
            packets.view = packets.view[:MAX_VIEW]
        windows = packets.targets
        for place in range(len(windows) - 1, -1, -1):
            window = windows[place]
            if (target := _canonical(given := window.target)) is None:
                faults.append("a target is not an address or a prefix")
                del windows[place]
                continue
            if target != given:
                window.target = target
            for rule in self._window_rules:
                rule(window, packets, earliest, faults)
        return True

    def _clean_condition(self, condition: Condition, earliest: float, faults: list[str]) -> bool:
        state, witness = condition.state, condition.witness
        if state not in _STATES or (witness and not _NAME.fullmatch(witness)):
            faults.append("a condition has an unknown state, or its witness no proper name")
            return False
        _keep_networks(condition.speaks_for, faults)
        for flood in condition.requests.floods if self._has_floods else ():
            if flood.target and ((target := _canonical(flood.target)) != flood.target or "/" in target):
                faults.append("a flood's target is not an address")
                flood.target = ""
            if not earliest <= flood.since <= condition.end:
                flood.since = condition.start
        if (state or condition.lasting) and not earliest <= condition.lasting_since <= condition.end:
            condition.lasting_since = condition.start
        return True


def clean_health(health: Health) -> list[str]:
    health.DiscardUnknownFields()
    faults: list[str] = []
    Survey([health]).mend(health, faults)
    _keep_networks(health.addresses, faults)
    if health.ByteSize() > MAX_HEALTH_BYTES:
        faults.append(f"its health is larger than {MAX_HEALTH_BYTES // 1024} kB")
        while health.sources and health.ByteSize() > MAX_HEALTH_BYTES:
            del health.sources[len(health.sources) // 2 :]
        if health.ByteSize() > MAX_HEALTH_BYTES:
            health.Clear()
    return faults


def _cap_targets(report: Report, faults: list[str]) -> None:
    room = MAX_TARGETS
    for packets in reversed(report.packets):
        if len(packets.targets) > room:
            faults.append(f"it has more than {MAX_TARGETS} targets")
            ranked = sorted(packets.targets, key=lambda window: (is_suspect(window), report_rank(window)), reverse=True)
            packets.targets_cut = min(packets.targets_cut + sum(map(is_suspect, ranked[room:])), 2**32 - 1)
            del packets.targets[:]
            packets.targets.extend(ranked[:room])
        room -= len(packets.targets)


def _why_not_on_time(start: float, end: float, earliest: float, latest: float) -> str:
    if end > latest:
        return f"its times are more than {format_duration(MAX_FUTURE)} in the future"
    return "its times are older than fleet.max_report_age" if start < earliest else "it ends before it starts"


def _cut_to(report: Report, start: float) -> None:
    for parts in evidence_lists(report):
        _keep(parts, [part.end >= start for part in parts])
        for part in parts:
            part.start = max(part.start, start)


def _cap_scores(window: TargetWindow, *_: object) -> None:
    for verdict in (window.forest_a, window.forest_b):
        if verdict.score > 1:
            verdict.score = 1


def _cut_extras(window: TargetWindow, *_: object) -> None:
    window.reasons[:] = [reason[:MAX_REASON] for reason in window.reasons[:MAX_REASONS]]
    if window.capture:
        window.capture = without_payloads(window.capture)


def _raise_totals(window: TargetWindow, *_: object) -> None:
    if window.HasField("attack_packets_per_second"):
        window.packets_per_second = max(window.packets_per_second, window.attack_packets_per_second)
        window.bits_per_second = max(window.bits_per_second, window.attack_bits_per_second)


def _bound_times(window: TargetWindow, packets: PacketEvidence, earliest: float, _: list[str]) -> None:
    if window.first_packet or window.last_packet or is_suspect(window):
        if not earliest <= window.first_packet <= packets.end:
            window.first_packet = packets.start
        if not window.first_packet <= window.last_packet <= packets.end:
            window.last_packet = packets.end


def _clean_fingerprint(window: TargetWindow, _packets: PacketEvidence, _earliest: float, faults: list[str]) -> None:
    if window.HasField("fingerprint"):
        vectors, matches = window.fingerprint.vectors, window.fingerprint.matches
        if not all(named := [bool(_NAME.fullmatch(vector.name)) for vector in vectors]):
            faults.append("a vector has no proper name")
            _keep(vectors, named)
        _keep(matches, [_is_sound(match, faults) for match in matches])


def _in_windows(*names: str) -> tuple[str, ...]:
    return tuple(f"packets.targets.{name}" for name in names)


_SUSPECT = _in_windows("forest_a.attack", "forest_b.attack", "over_ceiling")
_WINDOW_RULES: dict[tuple[str, ...], Callable[[TargetWindow, PacketEvidence, float, list[str]], None]] = {
    _in_windows("reasons", "capture"): _cut_extras,
    _in_windows("attack_packets_per_second"): _raise_totals,
    (*_SUSPECT, *_in_windows("first_packet", "last_packet")): _bound_times,
    _in_windows("fingerprint"): _clean_fingerprint,
}


def _clean_sources(sources: AttackSources, faults: list[str]) -> bool:
    target = _canonical(sources.target)
    if target is None or len(sources.view) > MAX_VIEW or sources.part >= _MOST_SOURCE_PARTS:
        faults.append("a list of sources has no proper target, or is too long")
        return False
    sources.target, sources.first_packet = target, min(sources.first_packet, sources.end)
    return _has_sound_rows(sources.rows, SOURCE, faults)


def _has_sound_rows(packed: bytes, dtype: Any, faults: list[str]) -> bool:
    try:
        unpack_part(packed, dtype)
    except ValueError as error:
        faults.append(f"a count of traffic or of sources is damaged: {error}")
        return False
    return True


def _is_sound(match: Match, faults: list[str]) -> bool:
    """Filter rules are made from these. One with a bad part is left out whole, as mending could widen it."""
    in_range = all(getattr(match, name) <= limit for name, limit in _MATCH_LIMITS.items())
    if in_range and all(map(_canonical, match.sources)):
        return True
    faults.append("a filter rule is out of range")
    return False


def _keep_networks(texts: MutableSequence[str], faults: list[str]) -> None:
    if not all(map(_canonical, texts[:])):
        faults.append("an address is not one")
        _keep(texts, [_canonical(text) is not None for text in texts])


# An upload names the same few again and again.
@lru_cache(maxsize=256)
def _canonical(text: str) -> str | None:
    # Nearly all are bare addresses that are spelled right, which the C library confirms 20 times sooner.
    family = socket.AF_INET if "." in text else socket.AF_INET6
    with suppress(OSError, ValueError):
        if socket.inet_ntop(family, socket.inet_pton(family, text)) == text:
            return text
    # An IPv6 zone may hold any text, and targets reach ban scripts.
    if "%" in text:
        return None
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        return None
    return str(network.network_address if network.num_addresses == 1 else network)


def _keep(items: Any, verdicts: list[bool]) -> None:
    if not all(verdicts):
        for index in reversed(range(len(verdicts))):
            if not verdicts[index]:
                del items[index]
