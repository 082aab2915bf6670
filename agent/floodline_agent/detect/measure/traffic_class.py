"""Sorts packets into lanes by kind.

Each lane of a target is judged apart, so a small SYN flood is not hidden by a large download beside it.
"""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import LATER_FRAGMENT, Packets, is_all_zero
from floodline_common.protocols import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP


class Lane(IntEnum):
    """The forests read this number, so lanes that behave alike are neighbours."""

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
    # Counted, never judged: from headers a flood over one long connection is a transfer.
    TCP_STREAM = 12
    WEB_REQUEST = 13
    # Not packets but connections, whose request has long been unfinished.
    HELD = 14
    # Answers to what the destination sent, traffic from allowed sources, and the like. Counted, never judged.
    UNJUDGED = 15


LANES = len(Lane)

FLOORS = {
    Lane.SYN: 80,
    Lane.SYN_ACK: 100,
    Lane.RESET: 100,
    Lane.TCP: 120,
    Lane.UDP: 100,
    Lane.REFLECTED: 60,
    Lane.FRAGMENT: 60,
    Lane.ICMP: 100,
    Lane.OTHER_PROTOCOL: 100,
    Lane.GAME_QUERY: 200,
    Lane.DNS_QUERY: 500,
    Lane.UDP_STREAM: 120,
    Lane.TCP_STREAM: np.inf,
    Lane.WEB_REQUEST: 150,
    Lane.HELD: 25,
    Lane.UNJUDGED: np.inf,
}
"""Packets a second (connections, for HELD) to one address, below which only a baseline or symptoms can convict."""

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
_NTP_PORT, _NTP_REQUEST = 123, 48
_IPV4_MULTICAST, _IPV6_MULTICAST = np.uint64(0xFFFF_E000_0000), np.uint64(0xFF << 56)
LARGEST_REQUEST = 1200
_FEW_VALUES = 32


def port_table(ports: Iterable[int]) -> NDArray[np.bool_]:
    table = np.zeros(1 << 16, bool)
    table[list(ports)] = True
    return table


IS_REFLECTOR, IS_WEB = port_table(REFLECTOR_PORTS), port_table(WEB_PORTS)


def is_any(values: NDArray[np.generic], wanted: tuple[int, ...]) -> NDArray[np.bool_]:
    """As np.isin, and many times quicker for a few wanted values."""
    if len(wanted) > _FEW_VALUES:
        return np.isin(values, np.array(wanted, values.dtype))
    found: NDArray[np.bool_] = values == wanted[0]
    for value in wanted[1:]:
        found |= values == value
    return found


def _tcp_lane(flags: int, merged: bool) -> Lane:
    if flags & SYN and not flags & ACK:
        return Lane.SYN
    if merged and (flags == 0 or (flags & SYN and flags & (PSH | FIN))):
        # A whole connection in one record, or an exporter that leaves the flags out.
        return Lane.TCP
    if flags & SYN:
        return Lane.RESET if flags & (RST | FIN) and not merged else Lane.SYN_ACK
    return Lane.RESET if (flags & RST and not flags & PSH) or not flags & ACK else Lane.TCP


def _lane_table(merged: bool) -> NDArray[np.uint8]:
    table = np.full((256, 256), Lane.OTHER_PROTOCOL, np.uint8)
    table[[ICMP, ICMPV6]] = Lane.ICMP
    table[UDP] = Lane.UDP
    table[TCP] = [_tcp_lane(flags, merged) for flags in range(256)]
    return table.ravel()


_BY_PROTOCOL_AND_FLAGS = {merged: _lane_table(merged) for merged in (False, True)}


def lanes_of(packets: Packets) -> NDArray[np.uint8]:
    """The lanes that headers alone decide. What is known of each conversation refines them later."""
    index = packets.protocol.astype(np.uint16) << 8 | packets.tcp_flags
    lanes = _BY_PROTOCOL_AND_FLAGS[packets.from_flows].take(index)
    if (udp := lanes == Lane.UDP.value).any():
        _sort_udp(packets, udp, lanes)
    if (data := lanes == Lane.TCP.value).any():
        data &= (packets.payload > 0) & (packets.payload < LARGEST_REQUEST)
    if data.any():
        to_web = IS_WEB.take(packets.dst_port) | is_any(packets.lead, HTTP_METHODS)
        lanes[data & to_web & (not packets.from_flows)] = Lane.WEB_REQUEST
    if not is_all_zero(packets.fragment):
        first = (packets.fragment > 0) & is_any(lanes, (Lane.UDP.value, Lane.ICMP.value))
        # IPsec's tunnel shares its port with key exchange, whose first word is zero.
        first |= (packets.fragment > 0) & (packets.src_port == IPSEC_PORT) & (packets.lead != 0)
        lanes[first | (packets.fragment == LATER_FRAGMENT)] = Lane.FRAGMENT
    if not is_all_zero(packets.dst_hi) or packets.dst_lo.max() >= _IPV4_MULTICAST:
        lanes[_to_many(packets)] = Lane.UNJUDGED
    return lanes


def _to_many(packets: Packets) -> NDArray[np.bool_]:
    """Multicast and broadcast, which have no one victim."""
    hi, lo = packets.dst_hi, packets.dst_lo
    to_many: NDArray[np.bool_] = ((lo >= _IPV4_MULTICAST) & (hi == 0) & (lo >> np.uint64(48) == 0)) | (
        hi >= _IPV6_MULTICAST
    )
    return to_many


def _sort_udp(packets: Packets, udp: NDArray[np.bool_], lanes: NDArray[np.uint8]) -> None:
    lanes[udp & (IS_REFLECTOR.take(packets.src_port) | (packets.lead == HTTP_REPLY))] = Lane.REFLECTED
    small = udp & (packets.payload <= LARGEST_QUERY) & (packets.payload > 0)
    lanes[small & (packets.dst_port == 53) & (packets.lead & _ZERO_IN_A_QUERY == 0)] = Lane.DNS_QUERY
    # A public time server's clients are thousands of strangers with one identical packet each, just as a flood is.
    lanes[small & (packets.dst_port == _NTP_PORT) & (packets.payload == _NTP_REQUEST)] = Lane.UNJUDGED
    lanes[small & is_any(packets.lead, GAME_QUERIES)] = Lane.GAME_QUERY
