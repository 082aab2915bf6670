"""Whether a filter rule is safe to copy, and if not, why."""

from collections.abc import Collection

from floodline_common.protocols import ACK, FIN, ICMP, ICMPV6, RST, SYN, TCP, UDP
from floodline_proto.matches import stops_handshakes, takes_in
from floodline_proto.v1.packets_pb2 import Match

MOST_NORMAL_SHARE = 0.02
_NARROW_LENGTHS = 64
_FIRST_CLIENT_PORT = 1024
_PING6 = (128, 129)
# Whoever sends these may only be passing them on: a proxy, a load balancer or a resolver.
_RELAYED = {TCP: {"http-flood", "slowloris", "ack-flood", "tcp-flood"}, UDP: {"dns-query-flood"}}
# The sizes of honest datagrams, with their UDP header, by the port that they go to or come from.
_REQUESTS = {53: (25, 168), 123: (56, 56), 443: (1208, 1480)}
_REPLIES = {53: (25, 300), 443: (28, 1480), 500: (36, 1480), 4500: (9, 1480)}
_UNKNOWN = "and no normal traffic was seen to try it on"


def objection(match: Match, version: int, outbound: bool, vectors: Collection[str]) -> str:
    """Empty for a safe rule. `vectors` are all of the attack's."""
    if not match.ListFields():
        return "its sources take turns, so no list of them covers it"
    by_source = bool(match.sources) and not outbound
    if _tests_merged_flags(match, vectors):
        return "the flow records do not give the TCP flags of single packets, so a test of them would miss the flood"
    if match.normal_share > MOST_NORMAL_SHARE:
        share = f"{match.normal_share:.0%} of the normal traffic"
        if by_source:
            return f"its sources may be proxies or honest clients, and a rule for them would also stop {share}"
        return f"the closest rule would also stop {share}"
    if by_source and match.normal_share and stops_handshakes(match, version):
        return "its sources also sent normal traffic, and a rule for them would stop all their new connections"
    if not by_source and (lost := _always_needed(match, version, outbound)):
        return f"the closest rule would stop {lost}"
    if match.HasField("normal_share") or _is_never_honest(match, version):
        return ""
    if not by_source:
        return "" if _is_narrow(match, version, vectors) else f"the closest rule could cut off the service, {_UNKNOWN}"
    if any(vector in _RELAYED.get(match.protocol, ()) for vector in vectors):
        return f"a rule for its sources could cut off a proxy or a resolver, {_UNKNOWN}"
    return ""


def _tests_merged_flags(match: Match, vectors: Collection[str]) -> bool:
    """No flags, or those of a whole connection. Single packets with such flags are named a flag flood."""
    impossible = not match.tcp_flags or match.tcp_flags & (SYN | ACK | FIN) == SYN | ACK | FIN
    is_plain = ("ack-flood" in vectors or "tcp-flood" in vectors) and "tcp-flag-flood" not in vectors
    return bool(match.tcp_flags_mask) and impossible and is_plain


def _always_needed(match: Match, version: int, outbound: bool) -> str:
    """Traffic that is too rare to show in a sample of the normal, and that a host cannot do without."""
    if match.fragments or match.HasField("source_port"):
        return ""
    if stops_handshakes(match, version) and not (outbound and match.HasField("destination_port")):
        port = f" to port {match.destination_port}" if match.HasField("destination_port") else ""
        remedy = "" if outbound else "; SYN cookies are the remedy"
        return f"every new connection{port}{remedy}"
    if match.protocol == ICMPV6 and not match.HasField("icmp_type") and not _has_narrow_lengths(match):
        return "all ICMPv6, which IPv6 needs to find its neighbours"
    is_narrowed = match.HasField("destination_port") or match.HasField("max_length") or match.min_length
    if match.protocol in (0, TCP, UDP) and not match.tcp_flags_mask and not is_narrowed:
        return {TCP: "all TCP", UDP: "all UDP, with the answers to DNS lookups"}.get(match.protocol, "all traffic")
    return ""


def _is_never_honest(match: Match, version: int) -> bool:
    """Segments that no service needs: resets, flags that no stack sends, and SYNs of an odd size."""
    if not match.tcp_flags_mask or stops_handshakes(match, version):
        return False
    return bool(match.tcp_flags & RST or match.tcp_flags_mask & ACK & ~match.tcp_flags)


def _is_narrow(match: Match, version: int, vectors: Collection[str]) -> bool:
    """Whether a service works on without what the rule matches, whatever that service is."""
    if match.fragments or match.protocol == ICMP:
        return True
    if match.protocol == ICMPV6:
        return match.icmp_type in _PING6
    if match.protocol == TCP:
        if match.tcp_flags == SYN:
            # Any that stops the handshakes of a service has been refused already.
            return True
        to_a_server = match.tcp_flags == SYN | ACK and match.HasField("destination_port")
        return to_a_server or match.source_port >= _FIRST_CLIENT_PORT
    if match.HasField("source_port"):
        return not _takes_honest(match, version, _REPLIES.get(match.source_port))
    if match.HasField("destination_port") and "game-query-flood" in vectors:
        return False
    return _has_narrow_lengths(match) and not _takes_honest(match, version, _REQUESTS.get(match.destination_port))


def _takes_honest(match: Match, version: int, sizes: tuple[int, int] | None) -> bool:
    return sizes is not None and takes_in(match, version, sizes)


def _has_narrow_lengths(match: Match) -> bool:
    return match.HasField("max_length") and match.max_length - match.min_length <= _NARROW_LENGTHS
