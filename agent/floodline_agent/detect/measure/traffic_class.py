"""Sorts packets into classes by kind.

Each class of a target is judged apart, so a small SYN flood is not hidden by a large download beside it.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import LATER_FRAGMENT, Packets, is_all_zero, is_any, overwrite, port_table
from floodline_common.protocols import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP


class TrafficClass(IntEnum):
    """The forests read this number, so classes that behave alike are neighbours."""

    SYN = 0
    SYN_ACK = 1
    # Resets, and flags that no TCP stack sends.
    RESET = 2
    TCP = 3
    UDP = 4
    # From a port, or with a first word, of a service that attackers reflect from.
    REFLECTED = 5
    FRAGMENT = 6
    ICMP = 7
    OTHER_PROTOCOL = 8
    GAME_QUERY = 9
    DNS_QUERY = 10
    # Conversations that carry many packets each, such as downloads, calls and tunnels.
    UDP_STREAM = 11
    TCP_STREAM = 12
    WEB_REQUEST = 13
    # Not packets but connections, whose request has long been unfinished.
    SLOW_REQUEST = 14
    # Answers in proportion to what the destination sent, traffic from allowed sources, and multicast.
    UNJUDGED = 15


CLASS_COUNT = len(TrafficClass)

FLOORS = {
    TrafficClass.SYN: 80,
    TrafficClass.SYN_ACK: 100,
    TrafficClass.RESET: 100,
    TrafficClass.TCP: 120,
    TrafficClass.UDP: 100,
    TrafficClass.REFLECTED: 60,
    TrafficClass.FRAGMENT: 60,
    TrafficClass.ICMP: 100,
    TrafficClass.OTHER_PROTOCOL: 100,
    TrafficClass.GAME_QUERY: 200,
    TrafficClass.DNS_QUERY: 500,
    TrafficClass.UDP_STREAM: 120,
    TrafficClass.TCP_STREAM: 1500,
    TrafficClass.WEB_REQUEST: 150,
    TrafficClass.SLOW_REQUEST: 25,
    TrafficClass.UNJUDGED: np.inf,
}
"""Packets a second (or slow requests) to one address, below which only a baseline or symptoms can convict."""

REFLECTOR_PORTS = {
    17: "qotd",
    19: "chargen",
    53: "dns",
    69: "tftp",
    111: "portmap",
    123: "ntp",
    137: "netbios",
    161: "snmp",
    177: "xdmcp",
    389: "cldap",
    427: "slp",
    500: "isakmp",
    520: "rip",
    623: "ipmi",
    1434: "mssql",
    1900: "ssdp",
    3283: "ard",
    3702: "wsd",
    4500: "isakmp",
    5093: "sentinel",
    5351: "natpmp",
    5353: "mdns",
    5683: "coap",
    10001: "ubiquiti",
    11211: "memcached",
    32414: "plex",
    37810: "dvr",
    47808: "bacnet",
}
WEB_PORTS = (80, 81, 443, 3000, 4443, 5000, 8000, 8001, 8008, 8080, 8081, 8088, 8443, 8888, 9443)


def class_table(*classes: TrafficClass) -> NDArray[np.bool_]:
    """True for these classes, to be indexed by a column of classes."""
    return np.isin(np.arange(CLASS_COUNT), classes)


FLOOR_OF_CLASS = np.array([FLOORS[traffic_class] for traffic_class in TrafficClass])
SEGMENTS = class_table(TrafficClass.TCP, TrafficClass.TCP_STREAM, TrafficClass.WEB_REQUEST)


def word(text: bytes) -> int:
    """Four bytes of payload as the `lead` column holds them."""
    return int.from_bytes(text)


HTTP_METHODS = tuple(map(word, (b"GET ", b"POST", b"HEAD", b"PUT ")))
# The first two bytes of each kind of TLS record.
TLS_RECORDS = (0x1403, 0x1503, 0x1603, 0x1703)
# Over UDP this is an SSDP reply, which many devices send from a random port.
HTTP_REPLY = word(b"HTTP")
# Source and Quake engines, and San Andreas Multiplayer.
GAME_QUERIES = (0xFFFFFFFF, word(b"SAMP"))
DNS_REPLY_BIT = 0x8000
# The reply bit, the opcode and the result code.
_ZERO_IN_A_QUERY = 0xF80F
LARGEST_QUERY = 160
IPSEC_PORT = 4500
_IPV4_MULTICAST, _IPV6_MULTICAST = np.uint64(0xFFFF_E000_0000), np.uint64(0xFF << 56)
LARGEST_REQUEST = 1200


IS_REFLECTOR, IS_WEB = port_table(REFLECTOR_PORTS), port_table(WEB_PORTS)


def _tcp_class(flags: int, merged: bool) -> TrafficClass:
    if flags & SYN and not flags & ACK:
        return TrafficClass.SYN
    if merged and (flags == 0 or (flags & SYN and flags & (PSH | FIN))):
        # A whole connection in one record, or an exporter that leaves the flags out.
        return TrafficClass.TCP
    if flags & SYN:
        return TrafficClass.RESET if flags & (RST | FIN) and not merged else TrafficClass.SYN_ACK
    return TrafficClass.RESET if (flags & RST and not flags & PSH) or not flags & ACK else TrafficClass.TCP


def _class_table(merged: bool) -> NDArray[np.uint8]:
    table = np.full((256, 256), TrafficClass.OTHER_PROTOCOL, np.uint8)
    table[[ICMP, ICMPV6]] = TrafficClass.ICMP
    table[UDP] = TrafficClass.UDP
    table[TCP] = [_tcp_class(flags, merged) for flags in range(256)]
    return table.ravel()


_BY_PROTOCOL_AND_FLAGS = {merged: _class_table(merged) for merged in (False, True)}


def classes_of(packets: Packets) -> NDArray[np.uint8]:
    """The classes that headers alone decide. What is known of each conversation refines them later."""
    index = packets.protocol.astype(np.uint16) << 8 | packets.tcp_flags
    classes = _BY_PROTOCOL_AND_FLAGS[packets.from_flows].take(index)
    if (udp := classes == TrafficClass.UDP.value).any():
        _sort_udp(packets, udp, classes)
    if not packets.from_flows and (data := classes == TrafficClass.TCP.value).any():
        _sort_requests(packets, data, classes)
    if not is_all_zero(packets.fragment):
        first = (packets.fragment > 0) & is_any(classes, (TrafficClass.UDP.value, TrafficClass.ICMP.value))
        # IPsec's tunnel shares its port with key exchange, whose first word is zero.
        first |= (packets.fragment > 0) & (packets.src_port == IPSEC_PORT) & (packets.lead != 0)
        classes[first | (packets.fragment == LATER_FRAGMENT)] = TrafficClass.FRAGMENT
    if not is_all_zero(packets.dst_hi) or packets.dst_lo.max() >= _IPV4_MULTICAST:
        classes[_to_many(packets)] = TrafficClass.UNJUDGED
    return classes


def _to_many(packets: Packets) -> NDArray[np.bool_]:
    """Multicast and broadcast, which have no one victim."""
    hi, lo = packets.dst_hi, packets.dst_lo
    in_ipv4 = (lo >= _IPV4_MULTICAST) & (hi == 0) & (lo >> np.uint64(48) == 0)
    return np.asarray(in_ipv4 | (hi >= _IPV6_MULTICAST))


def _sort_requests(packets: Packets, data: NDArray[np.bool_], classes: NDArray[np.uint8]) -> None:
    if (small := data & (packets.payload > 0) & (packets.payload < LARGEST_REQUEST)).any():
        to_web = IS_WEB.take(packets.dst_port) | is_any(packets.lead, HTTP_METHODS)
        overwrite(classes, small & to_web, TrafficClass.WEB_REQUEST)


def _sort_udp(packets: Packets, udp: NDArray[np.bool_], classes: NDArray[np.uint8]) -> None:
    is_reflected = IS_REFLECTOR.take(packets.src_port) | (packets.lead == HTTP_REPLY)
    overwrite(classes, udp & is_reflected, TrafficClass.REFLECTED)
    small = udp & (packets.payload <= LARGEST_QUERY) & (packets.payload > 0)
    is_query = (packets.dst_port == 53) & (packets.lead & _ZERO_IN_A_QUERY == 0)
    overwrite(classes, small & is_query, TrafficClass.DNS_QUERY)
    classes[small & is_any(packets.lead, GAME_QUERIES)] = TrafficClass.GAME_QUERY
