"""Names what a convicted class holds."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import count_distinct
from floodline_agent.detect.measure.sample import Rows, join, select
from floodline_agent.detect.measure.traffic_class import DNS_REPLY_BIT, HTTP_REPLY, REFLECTOR_PORTS, TrafficClass
from floodline_agent.packets.columns import FIRST_FRAGMENT, is_any
from floodline_common.protocols import GRE, ICMP, ICMPV6, RST, SYN, TCP, UDP

_BY_CLASS = {
    TrafficClass.SYN_ACK: "syn-ack-reflection",
    TrafficClass.ICMP: "icmp-flood",
    TrafficClass.GAME_QUERY: "game-query-flood",
    TrafficClass.DNS_QUERY: "dns-query-flood",
    TrafficClass.SLOW_REQUEST: "slowloris",
}
OVER_CONNECTIONS = ("http-flood", "slowloris")
# Fewer sources than this, or smaller packets, are an attacker's own choice of port and not reflection.
_FEWEST_REFLECTORS = 5
_SMALLEST_AMPLIFIED = 12
_MOSTLY = 0.7
_SMALLEST_VECTOR = 0.02
_GAME_PORTS = range(27015, 27051)


def tally(values: NDArray[np.generic], weight: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """A row for each distinct value and that value's share of the weight, the largest first."""
    _, example, which = np.unique(values, return_index=True, return_inverse=True)
    shares = np.bincount(which, weight) / weight.sum(dtype=np.float64)
    order = np.argsort(-shares, kind="stable")
    return example[order], shares[order]


def vector_shares(vectors: Mapping[str, Rows], total: float) -> list[tuple[float, str]]:
    """Of `total` packets: the largest first, and without the crumbs."""
    shares = sorted(((float(rows["weight"].sum()) / total, name) for name, rows in vectors.items()), reverse=True)
    return [(share, name) for share, name in shares if share >= min(_SMALLEST_VECTOR, shares[0][0])]


def is_no_dns_reply(rows: Rows) -> NDArray[np.bool_]:
    """From port 53, which is where packet generators send from unless told otherwise."""
    return np.asarray((rows["src_port"] == 53) & (rows["lead"] != 0) & (rows["lead"] & DNS_REPLY_BIT == 0))


def name_vectors(classes: Mapping[TrafficClass, Rows], connected: Collection[TrafficClass]) -> dict[str, Rows]:
    """The rows of each vector. The `connected` classes came over real connections."""
    parts: dict[str, list[Rows]] = {}
    for traffic_class, rows in classes.items():
        for name, part in _name_class(
            traffic_class, rows, traffic_class in connected, TrafficClass.SYN_ACK in classes
        ).items():
            if len(part):
                parts.setdefault(name, []).append(part)
    return {name: join(rows) for name, rows in parts.items()}


def name_bulk(rows: Rows) -> dict[str, Rows]:
    """For traffic over a ceiling, which no forest has convicted: by protocol alone."""
    protocol = rows["protocol"]
    masks = {"tcp": protocol == TCP, "udp": protocol == UDP, "icmp": (protocol == ICMP) | (protocol == ICMPV6)}
    masks["ip"] = ~np.any(list(masks.values()), axis=0)
    return {f"{name}-flood": select(rows, mask) for name, mask in masks.items() if mask.any()}


def _name_class(traffic_class: TrafficClass, rows: Rows, connected: bool, beside_syn_acks: bool) -> dict[str, Rows]:
    match traffic_class:
        case TrafficClass.SYN:
            return {"connection-flood" if connected else "syn-flood": rows}
        case TrafficClass.RESET:
            # A reflector's closed port answers a forged SYN with a reset.
            resets = "syn-ack-reflection" if beside_syn_acks and (rows["src_port"] < 1024).mean() > 0.5 else "rst-flood"
            return _split(rows, rows["tcp_flags"] & (RST | SYN) == RST, resets, "tcp-flag-flood")
        case TrafficClass.OTHER_PROTOCOL:
            return _split(rows, rows["protocol"] == GRE, "gre-flood", "ip-flood")
        case TrafficClass.WEB_REQUEST:
            return {"http-flood" if connected else "ack-flood": rows}
        case TrafficClass.TCP | TrafficClass.TCP_STREAM:
            return {"connection-flood" if connected else "ack-flood": rows}
        case TrafficClass.FRAGMENT:
            return _name_fragments(rows)
        case TrafficClass.REFLECTED:
            return _name_reflected(rows)
        case TrafficClass.UDP | TrafficClass.UDP_STREAM:
            return _name_udp(rows)
        case _:
            return {_BY_CLASS[traffic_class]: rows}


def _split(rows: Rows, mask: NDArray[np.bool_], name: str, other: str) -> dict[str, Rows]:
    return {name: select(rows, mask), other: select(rows, ~mask)} if mask.any() else {other: rows}


def _name_fragments(rows: Rows) -> dict[str, Rows]:
    """Whole datagrams in pieces are also a flood of their protocol. Those of UDP say so in their first pieces."""
    first = rows["fragment"] == FIRST_FRAGMENT
    if not 0 < first.mean() < _MOSTLY:
        return {"fragment-flood": rows}
    if is_any(rows["protocol"], (ICMP, ICMPV6)).mean() > 0.5:
        return {"icmp-flood": rows}
    return {"fragment-flood": select(rows, ~first)} | _name_udp(select(rows, first))


def _name_reflected(rows: Rows) -> dict[str, Rows]:
    # NTP's clients, of mode 3, may send from its own port too.
    are_requests = is_no_dns_reply(rows) | ((rows["src_port"] == 123) & (rows["lead"] >> 24 & 7 == 3))
    if not rows["payload"].any() or are_requests.mean() > _MOSTLY:
        return {"udp-flood": rows}
    ports = np.where(rows["lead"] == HTTP_REPLY, 1900, rows["src_port"])
    named: dict[str, NDArray[np.bool_]] = {}
    for port in sorted(set(ports.tolist())):
        name = f"{REFLECTOR_PORTS[port]}-amplification"
        named[name] = named.get(name, False) | (ports == port)
    return {name: select(rows, mask) for name, mask in named.items()}


def _name_udp(rows: Rows) -> dict[str, Rows]:
    reflected = np.zeros(len(rows), bool)
    examples, shares = tally(rows["src_port"], rows["weight"])
    for port in rows["src_port"][examples[shares >= 0.1]].tolist():
        mask = rows["src_port"] == port
        if count_distinct(rows["source"][mask]) >= _FEWEST_REFLECTORS:
            reflected |= mask & (rows["payload"][mask].mean() >= _SMALLEST_AMPLIFIED) & (port != 0)
    # Flow records have no payload to tell a query by.
    to_game = (rows["dst_port"] >= _GAME_PORTS.start) & (rows["dst_port"] < _GAME_PORTS.stop)
    is_small = (rows["payload"] > 0) & (rows["payload"] < 40)
    is_query = to_game.any() and (rows["from_flows"] & to_game & is_small).mean() > 0.5
    return _split(rows, reflected, "udp-amplification", "game-query-flood" if is_query else "udp-flood")
