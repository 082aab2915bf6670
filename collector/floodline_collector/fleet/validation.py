"""Making what an agent sends safe to store. A flaw costs the part that has it, and the rest is kept."""

import math
import re
import socket
from collections.abc import MutableSequence
from contextlib import suppress
from ipaddress import ip_network
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from floodline_common.evidence import without_payloads
from floodline_common.times import MINUTE, format_duration
from floodline_proto.link import MAX_REPORT_BYTES
from floodline_proto.reports import MAX_SPAN, MAX_TARGETS, evidence_lists, is_suspect, report_rank, time_span
from floodline_proto.traffic import COUNT, SOURCE, unpack_part
from floodline_proto.v1.conditions_pb2 import Condition, State
from floodline_proto.v1.packets_pb2 import Match, PacketEvidence, TargetWindow
from floodline_proto.v1.report_pb2 import Health, Report
from floodline_proto.v1.traffic_pb2 import AttackSources

MAX_FUTURE = MINUTE
MAX_HEALTH_BYTES = 64 * 1024
MAX_CAPTURE_BYTES = 64 * 1024
MAX_TEXT = 2048
MAX_VIEW = 128
MAX_REASONS, MAX_REASON = 5, 200
MAX_LIST = 1024
MAX_CLOCK_OFFSET = 2**32
_MOST_SOURCE_PARTS = 16

# Past any real rate or time, and small enough that sums and dates made from them stay in range.
_CEILINGS = {FieldDescriptor.CPPTYPE_FLOAT: 1e18, FieldDescriptor.CPPTYPE_DOUBLE: 1e10}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._/-]{0,63}")
_MATCH_LIMITS = {
    **dict.fromkeys(("protocol", "tcp_flags", "tcp_flags_mask", "icmp_type"), 0xFF),
    **dict.fromkeys(("source_port", "destination_port", "min_length", "max_length"), 0xFFFF),
}


class Unusable(ValueError):
    """Nothing of the report can be stored."""


def clean_report(report: Report, clock_offset: float, now: float, max_age: float) -> list[str]:
    """Mend a report in place. Returns the faults that were found."""
    report.DiscardUnknownFields()
    report.ClearField("health")
    if not 0 < report.sequence < 2**63:
        raise Unusable("its sequence number is out of range")
    if report.ByteSize() > MAX_REPORT_BYTES:
        raise Unusable(f"it is larger than {MAX_REPORT_BYTES // 1024} kB")
    if not abs(clock_offset) < MAX_CLOCK_OFFSET:
        raise Unusable("its clock offset is out of range")
    faults: list[str] = []
    _cap_targets(report, faults)
    _clean_fields(report, faults)
    earliest, latest = now - max_age - clock_offset, now + MAX_FUTURE - clock_offset
    for parts in evidence_lists(report):
        _keep(parts, [_on_time(part, earliest, latest, faults) for part in parts])
    _keep(report.conditions, [_clean_condition(condition, earliest, faults) for condition in report.conditions])
    _keep(report.traffic, [_has_sound_rows(count.rows, COUNT, faults) for count in report.traffic])
    _keep(report.sources, [_clean_sources(sources, faults) for sources in report.sources])
    if not (span := time_span(report)):
        raise Unusable(faults[-1] if faults else "it holds no evidence")
    if span[1] - span[0] > MAX_SPAN:
        faults.append(f"it covers more than {MAX_SPAN} s")
        _cut_to(report, span[1] - MAX_SPAN)
    for packets in report.packets:
        if len(packets.view) > MAX_VIEW:
            faults.append("a view's name is too long")
            packets.view = packets.view[:MAX_VIEW]
        _keep(packets.targets, [_clean_window(window, packets, earliest, faults) for window in packets.targets])
    return faults


def clean_health(health: Health) -> list[str]:
    health.DiscardUnknownFields()
    faults: list[str] = []
    _clean_fields(health, faults)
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


def _on_time(part: PacketEvidence | Condition, earliest: float, latest: float, faults: list[str]) -> bool:
    if part.end > latest:
        faults.append(f"its times are more than {format_duration(MAX_FUTURE)} in the future")
    elif part.start < earliest:
        faults.append("its times are older than fleet.max_report_age")
    elif part.start > part.end:
        faults.append("it ends before it starts")
    else:
        return True
    return False


def _cut_to(report: Report, start: float) -> None:
    for parts in evidence_lists(report):
        _keep(parts, [part.end >= start for part in parts])
        for part in parts:
            part.start = max(part.start, start)


def _clean_condition(condition: Condition, earliest: float, faults: list[str]) -> bool:
    if condition.state not in State.values() or (condition.witness and not _NAME.fullmatch(condition.witness)):
        faults.append("a condition has an unknown state, or its witness no proper name")
        return False
    _keep_networks(condition.speaks_for, faults)
    for flood in condition.requests.floods:
        if flood.target and ((target := _canonical(flood.target)) != flood.target or "/" in target):
            faults.append("a flood's target is not an address")
            flood.target = ""
        if not earliest <= flood.since <= condition.end:
            flood.since = condition.start
    if (condition.lasting or condition.state) and not earliest <= condition.lasting_since <= condition.end:
        condition.lasting_since = condition.start
    return True


def _clean_window(window: TargetWindow, packets: PacketEvidence, earliest: float, faults: list[str]) -> bool:
    if (target := _canonical(window.target)) is None:
        faults.append("a target is not an address or a prefix")
        return False
    window.target = target
    window.reasons[:] = [reason[:MAX_REASON] for reason in window.reasons[:MAX_REASONS]]
    if window.capture:
        window.capture = without_payloads(window.capture)
    for verdict in (window.forest_a, window.forest_b):
        if verdict.score > 1:
            verdict.score = 1
    if window.HasField("attack_packets_per_second"):
        window.packets_per_second = max(window.packets_per_second, window.attack_packets_per_second)
        window.bits_per_second = max(window.bits_per_second, window.attack_bits_per_second)
    if is_suspect(window) or window.first_packet or window.last_packet:
        if not earliest <= window.first_packet <= packets.end:
            window.first_packet = packets.start
        if not window.first_packet <= window.last_packet <= packets.end:
            window.last_packet = packets.end
    if window.HasField("fingerprint"):
        vectors, matches = window.fingerprint.vectors, window.fingerprint.matches
        if not all(named := [bool(_NAME.fullmatch(vector.name)) for vector in vectors]):
            faults.append("a vector has no proper name")
            _keep(vectors, named)
        _keep(matches, [_is_sound(match, faults) for match in matches])
    return True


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
    if not all(verdicts := [_canonical(text) is not None for text in texts]):
        faults.append("an address is not one")
        _keep(texts, verdicts)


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


def _clean_fields(message: Message, faults: list[str]) -> None:
    """Goes by each field's type, so that a field that is added later is covered too."""
    for field, value in message.ListFields():
        if field.is_repeated:
            _clean_list(field, value, faults)
        elif field.cpp_type == FieldDescriptor.CPPTYPE_MESSAGE:
            _clean_fields(value, faults)
        elif ceiling := _CEILINGS.get(field.cpp_type):
            if not 0 <= value <= ceiling:
                faults.append(f"{field.name} is {'out of range' if math.isfinite(value) else 'not a number'}")
                # Not cleared: without its own rate, an attack would be taken for all of its target's traffic.
                setattr(message, field.name, 0)
        elif isinstance(value, str):
            if len(value) > MAX_TEXT or "\0" in value:
                faults.append(f"{field.name} is too long, or not text")
                setattr(message, field.name, value[:MAX_TEXT].replace("\0", "\ufffd"))
        elif isinstance(value, bytes) and len(value) > MAX_CAPTURE_BYTES:
            faults.append(f"{field.name} is larger than {MAX_CAPTURE_BYTES // 1024} kB")
            message.ClearField(field.name)


def _clean_list(field: Any, items: Any, faults: list[str]) -> None:
    # Maps are in health alone, whose size is capped as a whole.
    if field.message_type and field.message_type.GetOptions().map_entry:
        return
    if len(items) > MAX_LIST:
        faults.append(f"{field.name} has more than {MAX_LIST} entries")
        del items[MAX_LIST:]
    if field.message_type:
        for item in items:
            _clean_fields(item, faults)
    elif field.cpp_type in _CEILINGS:
        if not math.isfinite(sum(items)):
            faults.append(f"{field.name} is not a number")
            items[:] = [number if math.isfinite(number) else 0 for number in items]
    elif field.cpp_type == FieldDescriptor.CPPTYPE_STRING and any(len(text) > MAX_TEXT for text in items):
        faults.append(f"{field.name} is too long")
        items[:] = [text[:MAX_TEXT] for text in items]
