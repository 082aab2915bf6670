"""A fingerprint's rules as text for tcpdump, nftables and FlowSpec.

An admin pastes these into a root shell, so they are built from parsed addresses and numbers alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network

from floodline_collector.incidents.filter_safety import objection
from floodline_collector.model.service import as_network, network_name
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP
from floodline_proto.matches import IP_HEADER, VECTORS_WITH_RULES
from floodline_proto.v1.packets_pb2 import Fingerprint, Match

Network = IPv4Network | IPv6Network

_NAMES = {ICMP: "icmp", TCP: "tcp", UDP: "udp"}
_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg", "ecn", "cwr")
_FLAG_LETTERS = "FSRPAUEC"
_FRAGMENT_HEADER = 44
_OF_FRAGMENTS = ("protocol", "sources", "attack_share", "normal_share")
_IMPOSSIBLE = "no packet could match the agent's rule"


@dataclass(frozen=True)
class Filter:
    # An expression.
    tcpdump: str
    # A rule, for any chain of an `inet` table.
    nftables: str
    # GoBGP commands, one a line: a FlowSpec route holds only one source.
    flowspec: str
    attack_share: float
    # None if the target had no traffic before the attack.
    normal_share: float | None


@dataclass(frozen=True)
class _Rule:
    match: Match
    version: int
    sources: list[Network]
    destination: Network | None

    @property
    def ports(self) -> list[tuple[bool, int]]:
        """Whether each is the source's, and its number."""
        match = self.match
        ports = [(True, match.source_port)] * match.HasField("source_port")
        return ports + [(False, match.destination_port)] * match.HasField("destination_port")

    @property
    def later_fragments(self) -> bool:
        """A flow record gives those the ports 0 and 0."""
        return self.ports == [(True, 0), (False, 0)] and not self.match.tcp_flags

    def lengths(self, offset: int = 0) -> list[tuple[str, int]]:
        """Comparisons of the IP packet's length, less `offset`."""
        match = self.match
        bounds = [(">=", match.min_length)] * match.HasField("min_length")
        bounds += [("<=", match.max_length)] * match.HasField("max_length")
        if len(bounds) == 2 and match.min_length == match.max_length:
            bounds = [("==", match.min_length)]
        return [(sign, max(length - offset, 0)) for sign, length in bounds]


def suggest_filters(target: str, outbound: bool, fingerprint: Fingerprint) -> list[Filter]:
    """One for each rule that is safe to copy. The target of an outbound flood is its source."""
    weighed = _weigh(target, outbound, fingerprint)
    return list(dict.fromkeys(outcome for outcome in weighed if isinstance(outcome, Filter)))


def why_no_filter(target: str, outbound: bool, fingerprint: Fingerprint) -> list[str]:
    """A sentence for each vector that has no safe rule."""
    weighed, names = _weigh(target, outbound, fingerprint), _vectors_of_rules(fingerprint)
    weighed += ["it is too small a part of the attack"] * (len(names) - len(weighed))
    sentences = (
        f"There is no safe filter for {name}: {outcome}."
        for name, outcome in zip(names, weighed, strict=True)
        if isinstance(outcome, str)
    )
    return list(dict.fromkeys(sentences))


def weighed_matches(target: str, fingerprint: Fingerprint) -> Iterator[tuple[str, Match, bool]]:
    """For an inbound attack, each vector with its rule as a router is to get it, and whether that is safe."""
    names = _vectors_of_rules(fingerprint)
    for name, match, outcome in zip(names, fingerprint.matches, _weigh(target, False, fingerprint), strict=False):
        if outcome != _IMPOSSIBLE:
            yield name, _rule(as_network(target), False, match).match, isinstance(outcome, Filter)


def written_out(target: str, match: Match, outbound: bool = False) -> Filter:
    """Raises ValueError if no packet could match."""
    rule = _rule(as_network(target), outbound, match)
    normal_share = match.normal_share if match.HasField("normal_share") else None
    return Filter(_tcpdump(rule), _nftables(rule), _flowspec(rule), match.attack_share, normal_share)


def _vectors_of_rules(fingerprint: Fingerprint) -> list[str]:
    """In the order of the rules, and then the vectors that are too small to have one."""
    names = [vector.name for vector in fingerprint.vectors]
    if len(fingerprint.matches) == min(len(names), VECTORS_WITH_RULES):
        return names
    # A rule was left out on its way here, so the rest cannot be told apart.
    return ["part of this attack"] * len(fingerprint.matches)


def _weigh(target: str, outbound: bool, fingerprint: Fingerprint) -> list[Filter | str]:
    """For each rule, its filter or the objection to it."""
    vectors = {vector.name for vector in fingerprint.vectors}
    weighed: list[Filter | str] = []
    for match in fingerprint.matches:
        try:
            rule = _rule(as_network(target), outbound, match)
        except ValueError:
            weighed.append(_IMPOSSIBLE)
            continue
        weighed.append(objection(rule.match, rule.version, outbound, vectors) or written_out(target, match, outbound))
    return weighed


def _rule(target: Network, outbound: bool, match: Match) -> _Rule:
    sources = [target] if outbound else list(map(as_network, match.sources))
    rule = _Rule(match, target.version, sources, None if outbound else target)
    if (
        any(source.version != target.version for source in sources)
        or max(match.protocol, match.icmp_type, match.tcp_flags_mask) > 0xFF
        or max(match.source_port, match.destination_port, match.min_length, match.max_length) > 0xFFFF
        or (rule.ports and match.protocol not in (TCP, UDP))
        or (match.tcp_flags_mask and match.protocol != TCP)
        or match.tcp_flags & ~match.tcp_flags_mask
        or (match.HasField("icmp_type") and match.protocol not in (ICMP, ICMPV6))
    ):
        raise ValueError("no packet could match")
    if rule.later_fragments:
        kept = {field.name: value for field, value in match.ListFields() if field.name in _OF_FRAGMENTS}
        return _Rule(Match(**kept, fragments=True), rule.version, sources, rule.destination)
    return rule


def _tcpdump(rule: _Rule) -> str:
    match, four = rule.match, rule.version == 4
    family = "ip" if four else "ip6"

    def address(side: str, network: Network) -> str:
        return f"{side} {'host' if network.num_addresses == 1 else 'net'} {network_name(network)}"

    def transport_byte(offset: int) -> str:
        if four and match.protocol in _NAMES:
            return f"{_NAMES[match.protocol]}[{offset}]"
        return f"ip[((ip[0] & 15) * 4) + {offset}]" if four else f"ip6[{IP_HEADER[6] + offset}]"

    terms = [address("dst", rule.destination)] if rule.destination else []
    if rule.sources:
        either = " or ".join(address("src", source) for source in rule.sources)
        terms.append(f"({either})" if len(rule.sources) > 1 else either)
    if match.HasField("protocol"):
        terms.append(_NAMES[match.protocol] if match.protocol in (TCP, UDP) else f"{family} proto {match.protocol}")
    else:
        terms.append(family)
    terms += [f"{'src' if is_source else 'dst'} port {port}" for is_source, port in rule.ports]
    if not four and (match.tcp_flags_mask or match.HasField("icmp_type")):
        terms.append(f"ip6[6] == {match.protocol}")
    if match.tcp_flags_mask:
        terms.append(f"{transport_byte(13)} & {match.tcp_flags_mask:#04x} == {match.tcp_flags:#04x}")
    if match.HasField("icmp_type"):
        terms.append(f"{transport_byte(0)} == {match.icmp_type}")
    if match.fragments:
        terms.append("ip[6:2] & 0x3fff != 0" if four else f"ip6[6] == {_FRAGMENT_HEADER}")
    length = "ip[2:2]" if four else "ip6[4:2]"
    terms += [f"{length} {sign} {size}" for sign, size in rule.lengths(0 if four else IP_HEADER[6])]
    return " and ".join(terms)


def _nftables(rule: _Rule) -> str:
    match, four = rule.match, rule.version == 4
    family = "ip" if four else "ip6"

    def flags(bits: int) -> str:
        return "|".join(name for bit, name in enumerate(_FLAGS) if bits >> bit & 1) or "0"

    terms = [f"{family} daddr {network_name(rule.destination)}"] if rule.destination else []
    if rule.sources:
        listed = ", ".join(map(network_name, rule.sources))
        terms.append(f"{family} saddr " + (f"{{ {listed} }}" if len(rule.sources) > 1 else listed))
    if match.fragments:
        terms.append("ip frag-off & 0x3fff != 0" if four else "exthdr frag exists")
    if match.HasField("protocol") and not rule.ports and not match.tcp_flags_mask:
        terms.append(f"meta l4proto {_NAMES.get(match.protocol, match.protocol)}")
    terms += [f"{_NAMES[match.protocol]} {'sport' if is_source else 'dport'} {port}" for is_source, port in rule.ports]
    if match.tcp_flags_mask:
        terms.append(f"tcp flags & ({flags(match.tcp_flags_mask)}) == {flags(match.tcp_flags)}")
    if match.HasField("icmp_type"):
        terms.append(f"{'icmp' if match.protocol == ICMP else 'icmpv6'} type {match.icmp_type}")
    terms += [f"{family} length {sign} {size}" for sign, size in rule.lengths(0 if four else IP_HEADER[6])]
    return " ".join([*terms, "counter drop"])


def _flowspec(rule: _Rule) -> str:
    match = rule.match

    def letters(bits: int) -> str:
        return "".join(letter for bit, letter in enumerate(_FLAG_LETTERS) if bits >> bit & 1)

    terms = [f"protocol {_NAMES.get(match.protocol, match.protocol)}"] if match.HasField("protocol") else []
    terms += [f"{'source' if is_source else 'destination'}-port '=={port}'" for is_source, port in rule.ports]
    if match.tcp_flags_mask:
        # "=" asks for all of the flags, and "!" for none of them.
        wanted = (("=", match.tcp_flags), ("!", match.tcp_flags_mask & ~match.tcp_flags))
        terms.append(f"tcp-flags '{'&'.join(sign + letters(bits) for sign, bits in wanted if bits)}'")
    if match.HasField("icmp_type"):
        terms.append(f"icmp-type '=={match.icmp_type}'")
    if match.fragments:
        terms.append("fragment is-fragment first-fragment")
    if lengths := rule.lengths():
        terms.append(f"packet-length '{'&'.join(f'{sign}{size}' for sign, size in lengths)}'")
    start = [f"gobgp global rib -a ipv{rule.version}-flowspec add match"]
    start += [f"destination {rule.destination}"] if rule.destination else []
    sources = [[f"source {source}"] for source in rule.sources] or [[]]
    return "\n".join(" ".join([*start, *source, *terms, "then discard"]) for source in sources)
