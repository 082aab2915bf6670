"""Evidence captures: pcap files of raw IP packets that keep their headers and the fields that name their protocol."""

import re
import struct
from collections.abc import Iterable, Iterator

from floodline_common.pcap import RAW_IP, pcap_header
from floodline_common.protocols import ESP, GRE, ICMP, ICMPV6, IP_IN_IP, IPV6_IN_IP, TCP, UDP

CAPTURED_BYTES = 128

Frame = tuple[int, int, int, bytes]
"""Seconds, microseconds, the length on the wire, and the bytes from the IP header on."""

_FILE_HEADER = pcap_header(CAPTURED_BYTES, RAW_IP)
_RECORD = struct.Struct("<4I")
_IPV6_OPTIONS, _IPV6_FRAGMENT = (0, 43, 60), 44
_ICMP_ERRORS = {ICMP: (3, 4, 5, 11, 12), ICMPV6: (1, 2, 3, 4)}
_GRE_CARRIES_IP = (b"\x08\x00", b"\x86\xdd")


def _start(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.DOTALL)


_BER_LENGTH = rb"(?:[\x00-\x7f]|\x81.|\x82..|\x84....)"
# Up to the question, which is a name that somebody looked up.
_DNS = _start(rb"....(?:\x00.){4}")
# By UDP port: versions, message types, counts and lengths. None reaches a name, a community or a key.
_BY_PORT = {
    **dict.fromkeys((53, 137, 5353), _DNS),
    69: _start(rb"\x00[\x01-\x06]"),
    111: _start(rb"....\x00\x00\x00[\x00\x01]"),
    123: _start(rb"...."),
    **dict.fromkeys((161, 162), _start(rb"\x30%b\x02\x01[\x00-\x03](?:\x04%b)?" % (_BER_LENGTH, _BER_LENGTH))),
    177: _start(rb"\x00\x01\x00..."),
    389: _start(rb"\x30%b\x02(?:\x01.|\x02..|\x03...|\x04....)[\x63-\x65]%b" % (_BER_LENGTH, _BER_LENGTH)),
    427: _start(rb"[\x01\x02][\x01-\x0b]..."),
    **dict.fromkeys((500, 4500), _start(rb"(?:\x00{4})?.{17}[\x10\x20].{6}\x00\x00..")),
    520: _start(rb"[\x01\x02][\x01\x02]"),
    623: _start(rb"\x06\x00.[\x06\x07]"),
    1434: _start(rb"\x05.."),
    5351: _start(rb"[\x00\x02]."),
    5683: _start(rb"[\x40-\x7f]..."),
    11211: _start(rb"......\x00\x00(?:VALUE |STAT )?"),
    47808: _start(rb"\x81...\x01"),
}
# On any port: the first words of HTTP, SSDP and SIP, a TLS record's header, game queries, and STUN.
_ON_ANY_PORT = _start(
    rb"(?:HTTP/1\.[01]|SIP/2\.0) \d{3} (?:OK\r\n)?|(?:GET|POST|HEAD|PUT|OPTIONS|M-SEARCH|NOTIFY|INVITE|REGISTER) "
    rb"|\x16\x03[\x00-\x04]..[\x01\x02]|[\x14-\x17]\x03[\x00-\x04]..|\xff{4}(?:TSource Engine Query|.)|SAMP"
    rb"|[\x00\x01]...\x21\x12\xa4\x42"
)


def evidence_capture(frames: Iterable[Frame]) -> bytes:
    """Empty if there are no frames."""
    records = [
        _RECORD.pack(seconds, microseconds, len(packet), length) + _without_payload(packet)
        for seconds, microseconds, length, packet in frames
    ]
    return _FILE_HEADER + b"".join(records) if records else b""


def without_payloads(capture: bytes) -> bytes:
    """For a capture that may hold payload, as an older agent's does. What cannot be read is left out."""
    return evidence_capture(_frames(capture)) if capture.startswith(_FILE_HEADER[:4]) else b""


def _frames(capture: bytes) -> Iterator[Frame]:
    at = len(_FILE_HEADER)
    while at + _RECORD.size <= len(capture):
        seconds, microseconds, size, length = _RECORD.unpack_from(capture, at)
        at += _RECORD.size + size
        if at <= len(capture):
            yield seconds, microseconds, length, capture[at - size : at][:CAPTURED_BYTES]


def _without_payload(packet: bytes) -> bytes:
    kept = bytearray(packet.ljust(CAPTURED_BYTES, b"\0"))
    try:
        end = _end_of_headers(kept, 0)
    except IndexError:
        # The headers run on past the captured bytes.
        end = len(packet)
    return bytes(kept[: min(end, len(packet))]).ljust(len(packet), b"\0")


def _end_of_headers(packet: bytearray, at: int) -> int:
    """Of the IP packet at `at`. Its transport checksum is zeroed too: a short secret could be worked out from it."""
    version = packet[at] >> 4
    if version == 4:
        protocol, is_later = packet[at + 9], int.from_bytes(packet[at + 6 : at + 8]) & 0x1FFF
        at += max(packet[at] & 15, 5) * 4
    elif version == 6:
        protocol, is_later, at = packet[at + 6], 0, at + 40
        while not is_later and (protocol in _IPV6_OPTIONS or protocol == _IPV6_FRAGMENT):
            is_fragment = protocol == _IPV6_FRAGMENT
            is_later = is_fragment and int.from_bytes(packet[at + 2 : at + 4]) >> 3
            protocol, at = packet[at], at + (8 if is_fragment else packet[at + 1] * 8 + 8)
    else:
        return at
    return at if is_later else _end_of_transport(packet, at, protocol)


def _end_of_transport(packet: bytearray, at: int, protocol: int) -> int:
    if protocol == TCP:
        start = at + max(packet[at + 12] >> 4, 5) * 4
        return _end_of_name(packet, start, at + 16, [_ON_ANY_PORT])
    if protocol == UDP:
        ports = int.from_bytes(packet[at : at + 2]), int.from_bytes(packet[at + 2 : at + 4])
        patterns = [_BY_PORT[port] for port in ports if port in _BY_PORT]
        return _end_of_name(packet, at + 8, at + 6, [*patterns, _ON_ANY_PORT])
    if protocol in _ICMP_ERRORS:
        # An error quotes the packet that caused it.
        is_error = packet[at] in _ICMP_ERRORS[protocol]
        end = _end_of_name(packet, at + 8, at + 2, [])
        return _end_of_headers(packet, end) if is_error else end
    if protocol == GRE:
        # A key or a checksum would follow, and is no part of the name.
        is_bare = not any(packet[at : at + 2]) and packet[at + 2 : at + 4] in _GRE_CARRIES_IP
        return _end_of_headers(packet, at + 4) if is_bare else at + 4
    if protocol in (IP_IN_IP, IPV6_IN_IP):
        return _end_of_headers(packet, at)
    return at + 8 if protocol == ESP else at


def _end_of_name(packet: bytearray, start: int, checksum: int, patterns: list[re.Pattern[bytes]]) -> int:
    if any(packet[start:]):
        packet[checksum : checksum + 2] = b"\0\0"
    return next((name.end() for pattern in patterns if (name := pattern.match(packet, start))), start)
