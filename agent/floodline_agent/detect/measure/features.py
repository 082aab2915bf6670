"""What the forests see of a group. Training and the agent both call `compute_features`.

No feature is an address, a TTL or a date. Counts are logarithms to base 2. "Effective" counts are how many equally busy
values would be as spread as the real ones (the inverse Simpson index), which a small sample estimates well.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import ADDRESS, Groups
from floodline_agent.detect.measure.conntrack import (
    ACKNOWLEDGEMENT,
    DATA,
    OPENING,
    REFUSAL,
    Conversations,
    Recollection,
)
from floodline_agent.detect.measure.hashing import mix
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import (
    HTTP_METHODS,
    IPSEC_PORT,
    IS_WEB,
    TLS_RECORDS,
    Lane,
    is_any,
    port_table,
)
from floodline_agent.packets.columns import LATER_FRAGMENT
from floodline_common.protocols import FIN, ICMP, PSH, RST, SYN, UDP

Columns = dict[str, NDArray[np.float64]]

FEATURES = (
    # Volume.
    "lane",
    "packet_rate",
    "bit_rate",
    "burst_rate",
    "records",
    "packets_per_record",
    "duration",
    "is_prefix",
    "flow_records",
    # Spread.
    "sources",
    "destinations",
    "conversations",
    "source_ports",
    "destination_ports",
    "sizes",
    "leads",
    "leads_per_prefix",
    "packets_per_source",
    "packets_per_conversation",
    "conversations_per_source",
    "source_novelty",
    "conversation_novelty",
    "port_asymmetry",
    "sources_per_port",
    "source_skew",
    # Shape.
    "mean_payload",
    "payload_variation",
    "median_payload",
    "payload_spread",
    "empty_share",
    "amplified_share",
    "same_port_share",
    "senseless_share",
    "browser_share",
    "full_size_share",
    "bare_header_share",
    "low_source_port_share",
    "low_destination_port_share",
    "misdirected_share",
    "push_share",
    "fin_share",
    "http_share",
    "tls_share",
    "fragment_share",
    "stream_share",
    "echo_reply_share",
    # Conversations.
    "handshake_share",
    "data_share",
    "answered_share",
    "refused_share",
    "rebuffed_share",
    "new_share",
    "conversation_age",
    "conversation_packets",
    "trickles",
    # The target's other lanes.
    "lane_share",
    "reply_share",
    "syn_share",
    "session_ratio",
    "reflected_share",
    "sending_ratio",
)

# UDP ports that no service listens on, but that floods aim at since firewalls pass them.
_NO_UDP_SERVICE = port_table((0, 20, 21, 22, 23, 25, 80, 110, 143, 445))
# The largest everyday reply from each low port. From any other reflector's port, every reply counts as amplified.
_EVERYDAY_REPLY = np.zeros(1024, np.uint16)
_EVERYDAY_REPLY[[53, 123]] = 650, 68
_POLLED = port_table((69, 111, 137, 161, 500, 623, 4500, 5353, 5683, 47808))
# Where one socket may honestly send without end: speed tests, tunnels, NFS and media.
_STREAM_PORT = port_table((1194, 1234, 1701, 2049, 2152, 3478, 4500, 5001, 5004, 5201, 5247, 51820))
# Voice at 20 ms, a TFTP block, and seven MPEG-TS cells, bare and in RTP.
_STREAM_SIZES = (172, 182, 516, 1316, 1328)
# The first byte of RTP, without and with an extension, and of MPEG-TS.
_STREAM_MARKS = (0x80, 0x90, 0x47)
_TOO_SMALL_TO_MEAN_ANYTHING = 12
_MOST_RETRIES = 12
_PROTOCOL_IN_USE = port_table((1, 2, 4, 6, 17, 41, 47, 50, 51, 58, 88, 89, 97, 103, 108, 112, 115, 132, 137))
# An honest connection brings at least this many other segments for each that opens or resets it.
_SEGMENTS_PER_CONNECTION = 3
_SPREADS = (
    "sources",
    "destinations",
    "conversations",
    "source_ports",
    "destination_ports",
    "sizes",
    "leads",
    "lead_prefixes",
)
_GROUP_SHIFT, _VALUE_SHIFT, _ROW_MASK = np.uint64(50), np.uint64(19), np.uint64((1 << 19) - 1)


def compute_features(groups: Groups, window: Rows, conversations: Conversations, now: float) -> NDArray[np.float32]:
    """One row for each group, one column for each of FEATURES. `window` is all the traffic around them."""
    rows, starts = groups.rows, groups.starts[:-1]
    memory = conversations.recall(rows["conversation"], rows["side"], now)
    weight = rows["weight"].astype(np.float64)
    columns = _shape(rows, memory, weight, starts) | _conversations(rows, memory, weight, starts) | _neighbours(groups)
    rebuffed = conversations.were_rebuffed(rows["source"], rows["destination"], now) & (rows["protocol"] == UDP)
    columns |= _payload_quantiles(groups, weight) | _means({"rebuffed_share": rebuffed}, weight, starts)
    records = np.add.reduceat(rows["records"], starts, dtype=np.float64)
    # Samples miss the rest of each handshake, so there the share is estimated from what else reaches the target.
    is_sampled = np.minimum.reduceat(weight / rows["records"], starts) >= 2
    explained = np.minimum(2 ** columns["session_ratio"] / _SEGMENTS_PER_CONNECTION, 1)
    estimated = np.where(groups.lane <= Lane.RESET.value, explained, -1)
    columns["handshake_share"] = np.where(is_sampled, estimated, columns["handshake_share"])
    spread = _spreads(groups, weight)
    span = np.maximum.reduceat(rows["time"], starts) - np.minimum.reduceat(rows["time"], starts)
    rate = groups.rate
    counts = spread | {
        "packet_rate": rate,
        "bit_rate": 8 * np.add.reduceat(rows["bytes"], starts, dtype=np.float64) / groups.seconds + 1,
        "burst_rate": groups.packets / np.maximum(span, 0.01),
        "records": records,
        "sending_ratio": np.maximum(_sent_by_targets(groups, window) / groups.packets, 1 / 64),
        "packets_per_record": groups.packets / records,
        "packets_per_source": rate / spread["sources"],
        "packets_per_conversation": rate / spread["conversations"],
        "conversations_per_source": spread["conversations"] / spread["sources"],
        "source_novelty": spread["sources"] / records,
        "conversation_novelty": spread["conversations"] / records,
        "port_asymmetry": spread["source_ports"] / spread["destination_ports"],
        "leads_per_prefix": spread["leads"] / spread["lead_prefixes"],
        "sources_per_port": spread["sources"] / spread["source_ports"],
    }
    columns |= dict(zip(counts, np.log2(list(counts.values())), strict=True))
    plain = {"lane": groups.lane, "duration": span, "is_prefix": groups.level > ADDRESS}
    everything = columns | plain | {"flow_records": rows["from_flows"][starts]}
    return np.array([everything[name] for name in FEATURES], np.float32).T


def _means(values: dict[str, NDArray[np.generic]], weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    sums = np.add.reduceat(np.array(list(values.values()), np.float64) * weight, starts, axis=1)
    return dict(zip(values, sums / np.maximum(np.add.reduceat(weight, starts), 1e-9), strict=True))


def _shape(rows: Rows, memory: Recollection, weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    payload, flags = rows["payload"].astype(np.float64), rows["tcp_flags"]
    ip_header = np.where(rows["dst_hi"] == 0, 20, 40)
    means = _means(
        {
            "mean_payload": payload,
            "payload_variation": payload**2,
            "empty_share": payload <= _TOO_SMALL_TO_MEAN_ANYTHING,
            "senseless_share": _is_senseless(rows, memory),
            "amplified_share": _amplified(rows),
            "same_port_share": rows["src_port"] == rows["dst_port"],
            # Attack tools pose as browsers, and load generators do not trouble to.
            "browser_share": (rows["lead"] == HTTP_METHODS[0]) & IS_WEB.take(rows["dst_port"]) & (payload >= 190),
            "full_size_share": payload >= 1200,
            # Real TCP stacks put options in a SYN, and most do in every segment.
            "bare_header_share": rows["length"] - payload - ip_header == 20,
            "low_source_port_share": rows["src_port"] < 1024,
            "low_destination_port_share": rows["dst_port"] < 1024,
            "misdirected_share": _is_misdirected(rows),
            "push_share": flags & PSH != 0,
            "fin_share": flags & FIN != 0,
            "http_share": is_any(rows["lead"], HTTP_METHODS),
            "tls_share": is_any(rows["lead"] >> 16, TLS_RECORDS),
            "fragment_share": rows["fragment"] > 0,
            "stream_share": _is_like_a_stream(rows),
            "echo_reply_share": (rows["lane"] == Lane.ICMP.value)
            & (rows["src_port"] == np.where(rows["protocol"] == ICMP, 0, 129)),
            "trickles": rows["trickles"],
        },
        weight,
        starts,
    )
    mean = means["mean_payload"]
    means["payload_variation"] = np.sqrt(np.maximum(means["payload_variation"] - mean**2, 0)) / (mean + 1)
    return means


def _is_like_a_stream(rows: Rows) -> NDArray[np.bool_]:
    like = _STREAM_PORT.take(rows["dst_port"]) | _STREAM_PORT.take(rows["src_port"])
    like |= is_any(rows["payload"], _STREAM_SIZES) | is_any(rows["lead"] >> 24, _STREAM_MARKS)
    return np.asarray(like & (rows["protocol"] == UDP))


def _is_misdirected(rows: Rows) -> NDArray[np.bool_]:
    to_no_service = (
        (rows["protocol"] == UDP) & (rows["fragment"] != LATER_FRAGMENT) & _NO_UDP_SERVICE.take(rows["dst_port"])
    )
    misdirected: NDArray[np.bool_] = to_no_service | ~_PROTOCOL_IN_USE.take(rows["protocol"])
    return misdirected


def _is_senseless(rows: Rows, memory: Recollection) -> NDArray[np.bool_]:
    """Packets that no working program keeps sending."""
    lane, payload = rows["lane"], rows["payload"]
    senseless = _is_misdirected(rows)
    senseless |= (rows["protocol"] == UDP) & (payload <= _TOO_SMALL_TO_MEAN_ANYTHING) & (rows["fragment"] == 0)
    is_bare = rows["length"] <= np.where(rows["dst_hi"] == 0, 40, 60)
    is_vain = (is_bare | (memory.packets > _MOST_RETRIES)) & ~memory.sent[:, ACKNOWLEDGEMENT]
    senseless |= (lane == Lane.SYN.value) & ((payload > 0) | is_vain)
    senseless |= (lane == Lane.RESET.value) & ((rows["tcp_flags"] & (RST | SYN) != RST) | (payload > 0))
    refused = memory.received[:, REFUSAL] & ~memory.received[:, :REFUSAL].any(axis=1)
    senseless |= refused & (lane == Lane.TCP.value)
    return senseless


def _amplified(rows: Rows) -> NDArray[np.float64]:
    """1 for a reply unlike its service's everyday ones, and a half for one that a poller might also get."""
    port = rows["src_port"]
    # On IPsec's port for NAT, four zero bytes tell key exchange from tunnelled traffic.
    is_tunnel = (port == IPSEC_PORT) & ((rows["lead"] != 0) | (rows["dst_port"] == IPSEC_PORT))
    is_large = rows["payload"] > _EVERYDAY_REPLY.take(port, mode="clip")
    return np.where((rows["lane"] == Lane.REFLECTED.value) & is_large & ~is_tunnel, 1 - _POLLED.take(port) / 2, 0)


def _payload_quantiles(groups: Groups, weight: NDArray[np.float64]) -> Columns:
    """Unlike the mean and its variation, these hold when a little other traffic is mixed in."""
    payload = groups.rows["payload"]
    order = np.argsort(np.repeat(np.arange(len(groups)) << 16, np.diff(groups.starts)) | payload)
    running = np.cumsum(weight[order])
    totals = np.add.reduceat(weight, groups.starts[:-1])
    marks = np.cumsum(totals) - totals * np.array([[0.8], [0.5], [0.2]])
    low, median, high = payload[order[np.searchsorted(running, marks)]].astype(np.float64)
    return {"median_payload": median, "payload_spread": (high - low) / (median + 1)}


def _conversations(rows: Rows, memory: Recollection, weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    sent, received = memory.sent, memory.received
    held = rows["lane"] == Lane.HELD.value
    # A SYN-ACK counts as an acknowledgement, so the side that sent one has completed by sending data.
    completed = np.where(rows["lane"] == Lane.SYN_ACK.value, sent[:, DATA], sent[:, OPENING] & sent[:, 1:3].any(axis=1))
    # A flow record shows a whole connection in its merged flags.
    completed |= (rows["lane"] == Lane.TCP.value) & (rows["tcp_flags"] & SYN != 0)
    return _means(
        {
            "handshake_share": completed,
            "data_share": sent[:, DATA],
            "answered_share": received[:, DATA],
            "refused_share": received[:, REFUSAL] & ~received[:, ACKNOWLEDGEMENT],
            "new_share": memory.packets <= 1,
            "conversation_age": np.minimum(np.where(held, rows["waited"], memory.age), 30),
            "conversation_packets": np.log2(np.clip(memory.packets, 1, 64)),
        },
        weight * (memory.known | held),
        starts,
    )


def _neighbours(groups: Groups) -> Columns:
    lanes = groups.lane_packets
    total = lanes.sum(axis=1) - lanes[:, Lane.HELD] + 1
    sessions = lanes[:, Lane.TCP] + lanes[:, Lane.WEB_REQUEST]
    columns = {
        "lane_share": groups.packets / total,
        "reply_share": lanes[:, Lane.UNJUDGED] / total,
        "syn_share": lanes[:, Lane.SYN] / total,
        "reflected_share": lanes[:, Lane.REFLECTED] / total,
        "session_ratio": np.log2((sessions + 1) / (groups.packets + 1)),
    }
    # Held connections are no share of any packets.
    return {name: column * (groups.lane != Lane.HELD.value) for name, column in columns.items()}


def _sent_by_targets(groups: Groups, window: Rows) -> NDArray[np.float64]:
    """The packets of data that each group's address sends over the same protocol: a sign of life that samples keep."""
    first = groups.rows.take(groups.starts[:-1])
    wanted, place = np.unique(first["destination"] + first["protocol"], return_inverse=True)
    senders = window["source"] + window["protocol"]
    found = np.minimum(np.searchsorted(wanted, senders), len(wanted) - 1)
    sent = np.bincount(found, window["weight"] * ((wanted[found] == senders) & (window["payload"] > 0)), len(wanted))
    return np.asarray(sent[place] * (groups.level == ADDRESS) * (groups.lane != Lane.HELD.value))


def _spreads(groups: Groups, weight: NDArray[np.float64]) -> Columns:
    """Every effective count of every group, from one sort."""
    rows, starts = groups.rows, groups.starts[:-1]
    names = ("source", "destination", "conversation", "src_port", "dst_port", "length", "lead")
    # A protocol's header is a constant and then a counter. A tool's filling is all constant, or all random.
    values = np.array([*(rows[name] for name in names), rows["lead"] >> 16], np.uint64)
    group = np.repeat(np.arange(len(groups), dtype=np.uint64), np.diff(groups.starts))
    # From the top: the group, the hashed value, the row.
    packed = (
        mix(values) >> np.uint64(33) << _VALUE_SHIFT | group << _GROUP_SHIFT | np.arange(len(rows), dtype=np.uint64)
    )
    packed.sort(axis=1)
    value = packed >> _VALUE_SHIFT
    begins = np.ones(packed.shape, bool)
    begins[:, 1:] = value[:, 1:] != value[:, :-1]
    first = np.flatnonzero(begins)
    squares = np.zeros(packed.size)
    squares[first] = np.add.reduceat(weight[(packed & _ROW_MASK).view(np.int64)].ravel(), first) ** 2
    collisions = np.add.reduceat(squares.reshape(packed.shape), starts, axis=1)
    # A row that stands for many would otherwise count as that many equal values.
    collisions -= np.add.reduceat(weight**2 * (1 - 1 / np.maximum(rows["records"], 1)), starts)
    effective = np.add.reduceat(weight, starts) ** 2 / np.maximum(collisions, 1e-9)
    # Honest clients are a few busy ones and many quiet ones. Bots are all alike.
    seen = np.add.reduceat(begins[0], starts, dtype=np.float64)
    return dict(zip(_SPREADS, effective, strict=True)) | {"source_skew": np.maximum(seen / effective[0], 1)}
