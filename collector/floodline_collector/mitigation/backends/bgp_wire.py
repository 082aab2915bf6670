"""Routes as the bytes of a BGP update: RFC 4271 and 4760, and for FlowSpec RFC 8955 and 8956."""

import struct
from collections.abc import Iterable, Sequence

from floodline_collector.mitigation.backends.speaker import Family, Route
from floodline_collector.mitigation.policy import Network
from floodline_collector.mitigation.settings import SpeakerSettings
from floodline_collector.model.rule import Rule

# Attributes, each with its flags.
_ORIGIN, _NEXT_HOP, _COMMUNITIES, _MP_REACH, _EXTENDED = (0x40, 1), (0x40, 3), (0xC0, 8), (0x80, 14), (0xC0, 16)
_LONG_ATTRIBUTE = 0x10
# A traffic rate of 0.
_DISCARD = bytes.fromhex("8006 0000 00000000")

# A FlowSpec component is a list of terms, each an operator and a value.
_LAST, _AND, _TWO_BYTES = 0x80, 0x40, 0x10
_EQUAL, _AT_LEAST, _AT_MOST = 1, 3, 5
_ANY_BIT, _ALL_BITS, _NO_BIT = 0, 1, 2
_LATER_FRAGMENT, _FIRST_FRAGMENT = 2, 4


def afi_safi(family: Family) -> tuple[int, int]:
    return 1 if family.version == 4 else 2, 133 if family.is_flowspec else 1


def nlri(route: Route) -> bytes:
    if route.rule is None:
        return _prefix(route.destination)
    body = b""
    for kind, network in ((1, route.destination), (2, route.source)):
        if network:
            prefix = _prefix(network)
            # IPv6 has an offset after the length.
            body += bytes([kind]) + prefix[:1] + bytes(network.version == 6) + prefix[1:]
    body += b"".join(_component(kind, terms) for kind, terms in _terms(route.rule).items() if terms)
    # With one prefix on each side it is under 240 bytes, which is when the length takes one.
    return bytes([len(body)]) + body


def attributes(route: Route, settings: SpeakerSettings) -> list[bytes]:
    hop, communities = settings.blackhole(route.family.version)
    found = [_attribute(_ORIGIN, b"\0")]
    if route.rule:
        communities = ()
        found.append(_attribute(_EXTENDED, _DISCARD))
    found.append(_attribute(_COMMUNITIES, b"".join(map(_community, (*communities, settings.mark)))))
    if route.family == (4, False):
        return [*found, _attribute(_NEXT_HOP, hop.packed)]
    via = b"" if route.rule else hop.packed
    reach = struct.pack("!HBB", *afi_safi(route.family), len(via)) + via + b"\0" + nlri(route)
    return [*found, _attribute(_MP_REACH, reach)]


def has_community(attributes: Iterable[bytes], community: str) -> bool:
    lists = (one[4 if one[0] & _LONG_ATTRIBUTE else 3 :] for one in attributes if one[1] == _COMMUNITIES[1])
    return any(one[place : place + 4] == _community(community) for one in lists for place in range(0, len(one), 4))


def _terms(rule: Rule) -> dict[int, list[tuple[int, int]]]:
    """By the type of the component, in the order that the standard asks for."""
    exact = {3: rule.protocol, 5: rule.destination_port, 6: rule.source_port, 7: rule.icmp_type}
    flags = (_ALL_BITS, rule.tcp_flags), (_AND | _NO_BIT, rule.tcp_flags_mask & ~rule.tcp_flags)
    lengths = [(_AT_LEAST, rule.min_length), (_AND | _AT_MOST, rule.max_length)]
    if rule.min_length == rule.max_length:
        lengths = [(_EQUAL, rule.min_length)]
    return {
        **{kind: [(_EQUAL, value)] for kind, value in exact.items() if value is not None},
        9: [(operator, bits) for operator, bits in flags if bits],
        10: [(operator, length) for operator, length in lengths if length is not None],
        12: [(_ANY_BIT, _LATER_FRAGMENT), (_ANY_BIT, _FIRST_FRAGMENT)] * rule.fragments,
    }


def _component(kind: int, terms: Sequence[tuple[int, int]]) -> bytes:
    encoded = bytes([kind])
    for place, (operator, value) in enumerate(terms):
        operator = (operator if place else operator & ~_AND) | _LAST * (place == len(terms) - 1)
        encoded += struct.pack("!BH", operator | _TWO_BYTES, value) if value > 0xFF else bytes([operator, value])
    return encoded


def _prefix(network: Network) -> bytes:
    return bytes([network.prefixlen]) + network.network_address.packed[: (network.prefixlen + 7) // 8]


def _community(text: str) -> bytes:
    return struct.pack("!HH", *map(int, text.split(":")))


def _attribute(kind: tuple[int, int], value: bytes) -> bytes:
    return bytes([*kind, len(value)]) + value
