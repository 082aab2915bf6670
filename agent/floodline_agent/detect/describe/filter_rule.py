"""Suggests one rule for each vector, and measures what it would match."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.describe.vectors import OVER_CONNECTIONS, tally
from floodline_agent.detect.measure.hashing import count_distinct
from floodline_agent.detect.measure.sample import Rows, select
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_agent.packets.columns import LATER_FRAGMENT, address_parts, address_text, is_ipv4
from floodline_common.protocols import ACK, FIN, ICMP, ICMPV6, RST, SYN, TCP, UDP
from floodline_proto.matches import stops_handshakes
from floodline_proto.v1.packets_pb2 import Match

# A field narrows the rule only if it keeps this much of the vector.
_COVERAGE = 0.95
_MOST_SOURCES = 8
STILL_HOLDS = 0.9
"""A list of sources serves while it covers this much of what it did, or of what a fresh list would."""
# A flood over connections looks like honest traffic in every header but its source, so its rule lists more.
_MOST_CONNECTED_SOURCES = 64
_FLAGS_MASK = SYN | ACK | RST | FIN
_NARROW_LENGTHS = 64
_LARGE = 400
# With fewer, a rule that matches a fifth of the normal traffic could well match none of the sample.
_FEWEST_NORMAL_ROWS = 30
# If sources from before the attack send more of it than this, it comes through proxies, and the rest may be such too.
_MOST_FROM_REGULARS = 0.1
# Where a flow record has these flags, its packets have them too. Others are merged over a connection, or left out.
_FLAGS_OF_ONE_PACKET = (SYN, ACK, RST, FIN, RST | ACK, FIN | ACK)
_MOST_FLOW_LENGTHS, _FEWEST_FLOWS_OF_A_LENGTH, _SCATTER_OF_MEANS = 5, 3, 3


def suggest(vector: str, rows: Rows, attack: Rows, normal: Rows, listed: Sequence[str] = ()) -> Match:
    """`listed` is the sources of the vector's last rule. They stay while they serve, so a change means a real one."""
    rule = Match(protocol=_dominant(rows["protocol"], rows))
    later = (rows["fragment"] == LATER_FRAGMENT).mean()
    is_fragmented = vector == "fragment-flood" or later > 1 - _COVERAGE
    # A flow record does not mark first fragments.
    if later >= _COVERAGE or (is_fragmented and not rows["from_flows"].any()):
        rule.fragments = True
    elif rule.protocol in (TCP, UDP):
        _narrow_by_ports(rule, rows)
    elif rule.protocol in (ICMP, ICMPV6) and (kind := _dominant(rows["src_port"], rows)) is not None:
        rule.icmp_type = kind
    if vector not in OVER_CONNECTIONS:
        _narrow_by_shape(rule, rows)
    if not _is_reflected(vector, attack):
        suspects = _without_regulars(rows, normal)
        most, coverage = (_MOST_CONNECTED_SOURCES, 0) if vector in OVER_CONNECTIONS else (_MOST_SOURCES, _COVERAGE)
        fresh = _sources(suspects, most, coverage)
        serves = listed and sources_share(listed, suspects) >= STILL_HOLDS * sources_share(fresh, suspects)
        rule.sources.extend(listed if serves else fresh)
    rule.attack_share = matched_share(rule, attack)
    if len(normal) >= _FEWEST_NORMAL_ROWS:
        rule.normal_share = matched_share(_reach(rule, normal), normal)
    return rule


def _is_reflected(vector: str, attack: Rows) -> bool:
    """Reflectors take turns, also in seconds too quiet to be convicted, so a list of those seen so far never holds."""
    if vector == "fragment-flood":
        return bool((attack["class"] == TrafficClass.REFLECTED.value).any())
    return vector.endswith(("-amplification", "-reflection"))


def _reach(rule: Match, normal: Rows) -> Match:
    """The rule, widened to whole connections where it would break them, or where their packets are not known."""
    version = 4 if is_ipv4(normal["dst_hi"], normal["dst_lo"])[0] else 6
    in_every_connection = rule.protocol == TCP and (not rule.tcp_flags_mask or rule.tcp_flags in (ACK, FIN | ACK))
    if not stops_handshakes(rule, version) and not (in_every_connection and normal["from_flows"].any()):
        return rule
    wider = Match()
    wider.CopyFrom(rule)
    wider.tcp_flags = wider.tcp_flags_mask = 0
    wider.ClearField("min_length")
    wider.ClearField("max_length")
    return wider


def sources_share(sources: Sequence[str], rows: Rows) -> float:
    """As in a rule, no sources means all."""
    return matched_share(Match(sources=sources), rows)


def matched_share(rule: Match, rows: Rows) -> float:
    """The share of the rows' packets, from 0 to 1, that the rule would drop."""
    return min(float(rows["weight"][matched(rule, rows)].sum() / rows["weight"].sum()), 1)


def matched(rule: Match, rows: Rows) -> NDArray[np.bool_]:
    has_ports = rows["fragment"] != LATER_FRAGMENT
    hit = rows["tcp_flags"] & rule.tcp_flags_mask == rule.tcp_flags
    if rule.HasField("protocol"):
        hit &= rows["protocol"] == rule.protocol
    if rule.HasField("source_port"):
        hit &= has_ports & (rows["src_port"] == rule.source_port)
    if rule.HasField("destination_port"):
        hit &= has_ports & (rows["dst_port"] == rule.destination_port)
    if rule.HasField("icmp_type"):
        hit &= has_ports & (rows["src_port"] == rule.icmp_type)
    if rule.fragments:
        hit &= rows["fragment"] > 0
    if rule.HasField("min_length"):
        hit &= rows["length"] >= rule.min_length
    if rule.HasField("max_length"):
        hit &= rows["length"] <= rule.max_length
    if rule.sources:
        hi, lo = np.array([address_parts(source) for source in rule.sources], np.uint64).T
        hit &= ((rows["src_hi"][:, None] == hi) & (rows["src_lo"][:, None] == lo)).any(axis=1)
    return np.asarray(hit)


def _narrow_by_ports(rule: Match, rows: Rows) -> None:
    source, destination = _dominant(rows["src_port"], rows), _dominant(rows["dst_port"], rows)
    # That is what an exporter that leaves the ports out gives.
    if source == destination == 0:
        return
    if source is not None:
        rule.source_port = source
    if destination is not None:
        rule.destination_port = destination


def _narrow_by_shape(rule: Match, rows: Rows) -> None:
    if rule.fragments:
        return
    flags = _dominant(rows["tcp_flags"] & _FLAGS_MASK, rows) if rule.protocol == TCP else None
    from_flows = rows["from_flows"].any()
    if flags is not None and (not from_flows or _are_flags_of_one_packet(flags, rows)):
        rule.tcp_flags, rule.tcp_flags_mask = flags, _FLAGS_MASK
    # The flows of scripted connections have one mean length too, and their packets differ.
    is_connection = flags is not None and flags & SYN and flags & ACK and not rule.tcp_flags_mask
    if not from_flows or (not is_connection and _are_true_lengths(rows)):
        order = np.argsort(rows["length"])
        share = np.cumsum(rows["weight"][order]) / rows["weight"].sum()
        shortest, longest = rows["length"][order[np.searchsorted(share, (0.01, 0.99))]].tolist()
        if longest - shortest <= _NARROW_LENGTHS:
            rule.min_length, rule.max_length = shortest, longest
        elif shortest >= _LARGE:
            rule.min_length = shortest


def _are_flags_of_one_packet(flags: int, rows: Rows) -> bool:
    """From a client's port, SYN and ACK are the two packets of a handshake."""
    return flags in _FLAGS_OF_ONE_PACKET or (flags == SYN | ACK and (rows["src_port"] < 1024).mean() >= _COVERAGE)


def _are_true_lengths(rows: Rows) -> bool:
    """A flow's length is a mean. It is that of its packets if many flows agree on it; means of mixed sizes scatter."""
    examples, shares = tally(rows["length"], rows["weight"])
    lengths = np.sort(rows["length"][examples[: np.searchsorted(np.cumsum(shares), _COVERAGE) + 1]])
    if len(lengths) > _MOST_FLOW_LENGTHS or (np.diff(lengths) <= _SCATTER_OF_MEANS).any():
        return False
    flows = (count_distinct(rows["conversation"][rows["length"] == length]) for length in lengths)
    return min(flows) >= _FEWEST_FLOWS_OF_A_LENGTH


def _without_regulars(rows: Rows, normal: Rows) -> Rows:
    """Leaves out the honest clients that a flood's class also holds."""
    regular = np.isin(rows["source"], normal["source"])
    is_beside_it = rows["weight"][regular].sum() <= _MOST_FROM_REGULARS * rows["weight"].sum()
    return select(rows, ~regular) if is_beside_it else rows


def _dominant(values: NDArray[np.generic], rows: Rows) -> int | None:
    examples, shares = tally(values, rows["weight"])
    return int(values[examples[0]]) if shares[0] >= _COVERAGE else None


def _sources(rows: Rows, most: int, coverage: float) -> list[str]:
    """The busiest sources, if `most` of them cover enough."""
    examples, shares = tally(rows["source"], rows["weight"])
    if shares[:most].sum() < coverage:
        return []
    needed = int(np.searchsorted(np.cumsum(shares), 0.99)) + 1
    return [address_text(rows["src_hi"][row], rows["src_lo"][row]) for row in examples[: min(needed, most)]]
