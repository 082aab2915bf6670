"""What the forests see of a candidate. Training and the agent both call `compute_features`.

No feature is an address, a TTL or a date. Counts are logarithms to base 2. "Effective" counts are how many equally busy
values would be as spread as the real ones (the inverse Simpson index), which a small sample estimates well.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.answers import Answers
from floodline_agent.detect.measure.candidates import ADDRESS, Candidates
from floodline_agent.detect.measure.change import CHANGE_FEATURES
from floodline_agent.detect.measure.conntrack import (
    ACKNOWLEDGEMENT,
    DATA,
    OPENING,
    REFUSAL,
    Conntrack,
    ConntrackState,
)
from floodline_agent.detect.measure.hashing import mix, pair_key
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import (
    HTTP_METHODS,
    IPSEC_PORT,
    IS_WEB,
    SEGMENTS,
    TLS_RECORDS,
    TrafficClass,
)
from floodline_agent.detect.settings import TICK
from floodline_agent.packets.columns import LATER_FRAGMENT, is_any, port_table
from floodline_common.protocols import FIN, ICMP, PSH, RST, SYN, UDP

Columns = dict[str, NDArray[np.float64]]

WINDOW_FEATURES = (
    # Volume.
    "traffic_class",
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
    # The target's other classes.
    "class_share",
    "reply_share",
    "syn_share",
    "session_ratio",
    "reflected_share",
    "sending_ratio",
    # Was it wanted? These mean the same in every class, so the trees can carry them from one class to another.
    "unwanted_share",
    "ignored_share",
    "unopened_share",
    "opened_share",
    "withdrawn_share",
    "retry_share",
    "asked_share",
    "client_share",
    "two_way_share",
    "replies_per_packet",
    "answering_ratio",
    "refusing_ratio",
    "bits_per_source",
    "command_share",
    "served_share",
    "peer_share",
    "telemetry_share",
    "pace",
    "pace_per_source",
)
FEATURES = (*WINDOW_FEATURES, *CHANGE_FEATURES)
COLUMN = {name: column for column, name in enumerate(FEATURES)}

# UDP ports that no service listens on, but that floods aim at since firewalls pass them.
_NO_UDP_SERVICE = port_table((0, 20, 21, 22, 23, 25, 80, 110, 143, 445))
# The largest everyday reply from each low port. From any other reflector's port, every reply counts as amplified.
_EVERYDAY_REPLY = np.zeros(1024, np.uint16)
_EVERYDAY_REPLY[[53, 123]] = 650, 68
_POLLED = port_table((69, 111, 137, 161, 500, 623, 4500, 5353, 5683, 47808))
# Where one socket may honestly send without end: speed tests, tunnels, NFS and media.
_STREAM_PORT = port_table((1194, 1234, 1701, 2049, 2152, 3478, 4500, 5001, 5004, 5201, 5247, 51820))
# Where devices report without an answer: traps, syslog, flow exports and metrics. Syslog begins with "<" and a digit.
_TELEMETRY_PORT = port_table((162, 514, 1514, 2055, 4739, 5140, 5514, 6343, 8125, 9995, 9996, 12201, 25826))
_SYSLOG_MARK = 0x3C3
# Voice at 20 ms, a TFTP block, and seven MPEG-TS cells, bare and in RTP.
_STREAM_SIZES = (172, 182, 516, 1316, 1328)
# The first byte of RTP, without and with an extension, and of MPEG-TS.
_STREAM_MARKS = (0x80, 0x90, 0x47)
_TOO_SMALL_TO_MEAN_ANYTHING = 12
_MOST_RETRIES = 12
_PROTOCOL_IN_USE = port_table((1, 2, 4, 6, 17, 41, 47, 50, 51, 58, 88, 89, 97, 103, 108, 112, 115, 132, 137))
# An honest connection brings at least this many other segments for each that opens or resets it.
_SEGMENTS_PER_CONNECTION = 3
_MOST_PACKETS_PER_ANSWER = 20
_CLIENTS_PACE = 5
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
_OWNER_SHIFT, _VALUE_SHIFT, _ROW_MASK = np.uint64(50), np.uint64(19), np.uint64((1 << 19) - 1)


def compute_features(candidates: Candidates, window: Rows, conntrack: Conntrack, now: float) -> NDArray[np.float32]:
    """One row for each candidate, one column for each of WINDOW_FEATURES. `window` is all the traffic around them."""
    rows, starts = candidates.rows, candidates.starts[:-1]
    state = conntrack.look_up(rows["conversation"], rows["side"], now)
    weight = rows["weight"].astype(np.float64)
    senseless = _is_senseless(rows, state)
    columns = _shape(rows, senseless, weight, starts) | _dialogue(rows, state, weight, starts) | _neighbours(candidates)
    columns |= _payload_quantiles(candidates, weight) | _means(_welcome(rows, state, conntrack, now), weight, starts)
    records = np.add.reduceat(rows["records"], starts, dtype=np.float64)
    # Samples miss the rest of each handshake, so there the share is estimated from what else reaches the target.
    is_sampled = np.minimum.reduceat(weight / rows["records"], starts) >= 2
    explained = np.minimum(2 ** columns["session_ratio"] / _SEGMENTS_PER_CONNECTION, 1)
    estimated = np.where(candidates.traffic_class <= TrafficClass.RESET.value, explained, -1)
    columns["handshake_share"] = np.where(is_sampled, estimated, columns["handshake_share"])
    answers, spread = Answers(candidates, window), _spreads(candidates, weight)
    columns |= {"served_share": answers.served_share, "peer_share": answers.peer_share}
    silence = columns["two_way_share"] * _silence(answers, spread, records)
    columns["ignored_share"] = np.where(
        is_sampled, np.minimum(silence, columns["ignored_share"]), columns["ignored_share"]
    )
    columns["unopened_share"] *= ~is_sampled
    failed = (1 - columns["handshake_share"]) * (candidates.traffic_class == TrafficClass.SYN.value)
    facts = [
        columns[f"{fact}_share"] for fact in ("ignored", "unopened", "refused", "rebuffed", "senseless", "amplified")
    ]
    bits = 8 * np.add.reduceat(rows["bytes"], starts, dtype=np.float64) / candidates.seconds + 1
    # Clients that had a connection, and now ask at a client's pace, are refused through no fault of theirs.
    retrying = columns["client_share"] * (candidates.rate < _CLIENTS_PACE * spread["sources"])
    columns["unwanted_share"] = np.max([*facts, failed], axis=0) * (1 - retrying)
    span = np.maximum.reduceat(rows["time"], starts) - np.minimum.reduceat(rows["time"], starts)
    # A flood's first window holds only a moment of it, so its rate says less than its pace so far does.
    rate, pace = candidates.rate, candidates.packets / np.maximum(span, TICK)
    counts = spread | {
        "packet_rate": rate,
        "bit_rate": bits,
        "bits_per_source": bits / spread["sources"],
        "burst_rate": candidates.packets / np.maximum(span, 0.01),
        "pace": pace,
        "pace_per_source": pace / spread["sources"],
        "records": records,
        "sending_ratio": np.maximum(answers.data, 1 / 64),
        "answering_ratio": np.maximum(answers.packets, 1 / 256),
        "refusing_ratio": np.maximum(answers.refusals, 1 / 256),
        "packets_per_record": candidates.packets / records,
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
    plain = {"traffic_class": candidates.traffic_class, "duration": span, "is_prefix": candidates.level > ADDRESS}
    everything = columns | plain | {"flow_records": rows["from_flows"][starts]}
    return np.array([everything[name] for name in WINDOW_FEATURES], np.float32).T


def _means(values: dict[str, NDArray[np.generic]], weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    """From a value for each row to its weighted mean for each candidate, whose rows begin at `starts`."""
    sums = np.add.reduceat(np.array(list(values.values()), np.float64) * weight, starts, axis=1)
    return dict(zip(values, sums / np.maximum(np.add.reduceat(weight, starts), 1e-9), strict=True))


def _shape(rows: Rows, senseless: NDArray[np.bool_], weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    """What the headers show, as a mean for each candidate. `senseless` and `weight` have an entry for each row."""
    payload, flags = rows["payload"].astype(np.float64), rows["tcp_flags"]
    ip_header = np.where(rows["dst_hi"] == 0, 20, 40)
    means = _means(
        {
            "mean_payload": payload,
            "payload_variation": payload**2,
            "empty_share": payload <= _TOO_SMALL_TO_MEAN_ANYTHING,
            "senseless_share": senseless,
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
            # A request of a text protocol, such as SIP, begins with a word in capitals.
            "command_share": rows["lead"] & 0xE0E0E0E0 == 0x40404040,
            "tls_share": is_any(rows["lead"] >> 16, TLS_RECORDS),
            "fragment_share": rows["fragment"] > 0,
            "stream_share": _is_like_a_stream(rows),
            "telemetry_share": _TELEMETRY_PORT.take(rows["dst_port"]) | (rows["lead"] >> 20 == _SYSLOG_MARK),
            "echo_reply_share": (rows["class"] == TrafficClass.ICMP.value)
            & (rows["src_port"] == np.where(rows["protocol"] == ICMP, 0, 129)),
            "trickles": rows["partial_writes"],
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
    is_udp = (rows["protocol"] == UDP) & (rows["fragment"] != LATER_FRAGMENT)
    return np.asarray((is_udp & _NO_UDP_SERVICE.take(rows["dst_port"])) | ~_PROTOCOL_IN_USE.take(rows["protocol"]))


def _is_senseless(rows: Rows, state: ConntrackState) -> NDArray[np.bool_]:
    """Packets that no working program keeps sending."""
    traffic_class, payload = rows["class"], rows["payload"]
    senseless = _is_misdirected(rows)
    senseless |= (rows["protocol"] == UDP) & (payload <= _TOO_SMALL_TO_MEAN_ANYTHING) & (rows["fragment"] == 0)
    is_bare = rows["length"] <= np.where(rows["dst_hi"] == 0, 40, 60)
    is_vain = (is_bare | (state.packets > _MOST_RETRIES)) & ~state.sent[:, ACKNOWLEDGEMENT]
    senseless |= (traffic_class == TrafficClass.SYN.value) & ((payload > 0) | is_vain)
    is_plain_reset = (rows["tcp_flags"] & (RST | SYN) == RST) & (payload == 0)
    senseless |= (traffic_class == TrafficClass.RESET.value) & ~is_plain_reset
    refused = state.received[:, REFUSAL] & ~state.received[:, :REFUSAL].any(axis=1)
    senseless |= refused & SEGMENTS.take(traffic_class)
    return senseless


def _amplified(rows: Rows) -> NDArray[np.float64]:
    """1 for a reply unlike its service's everyday ones, and a half for one that a poller might also get."""
    port = rows["src_port"]
    # On IPsec's port for NAT, four zero bytes tell key exchange from tunnelled traffic.
    is_tunnel = (port == IPSEC_PORT) & ((rows["lead"] != 0) | (rows["dst_port"] == IPSEC_PORT))
    is_large = rows["payload"] > _EVERYDAY_REPLY.take(port, mode="clip")
    is_amplified = (rows["class"] == TrafficClass.REFLECTED.value) & is_large & ~is_tunnel
    return np.where(is_amplified, 1 - _POLLED.take(port) / 2, 0)


def _payload_quantiles(candidates: Candidates, weight: NDArray[np.float64]) -> Columns:
    """Unlike the mean and its variation, these hold when a little other traffic is mixed in."""
    payload = candidates.rows["payload"]
    order = np.argsort(np.repeat(np.arange(len(candidates)) << 16, np.diff(candidates.starts)) | payload)
    running = np.cumsum(weight[order])
    totals = np.add.reduceat(weight, candidates.starts[:-1])
    marks = np.cumsum(totals) - totals * np.array([[0.8], [0.5], [0.2]])
    low, median, high = payload[order[np.searchsorted(running, marks)]].astype(np.float64)
    return {"median_payload": median, "payload_spread": (high - low) / (median + 1)}


def _dialogue(rows: Rows, state: ConntrackState, weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    """What each side has sent, as a mean for each candidate over the rows whose conversation is known."""
    sent, received = state.sent, state.received
    slow = rows["class"] == TrafficClass.SLOW_REQUEST.value
    shook_hands = sent[:, OPENING] & (sent[:, ACKNOWLEDGEMENT] | sent[:, DATA])
    # A SYN-ACK counts as an acknowledgement, so the side that sent one has completed by sending data.
    completed = np.where(rows["class"] == TrafficClass.SYN_ACK.value, sent[:, DATA], shook_hands)
    # A flow record shows a whole connection in its merged flags.
    completed |= SEGMENTS.take(rows["class"]) & (rows["tcp_flags"] & SYN != 0)
    return _means(
        {
            "handshake_share": completed,
            "data_share": sent[:, DATA],
            "answered_share": received[:, DATA],
            "refused_share": received[:, REFUSAL] & ~received[:, ACKNOWLEDGEMENT],
            "opened_share": sent[:, OPENING],
            "withdrawn_share": sent[:, OPENING] & sent[:, REFUSAL],
            "retry_share": (state.packets > 1) & (state.packets <= state.age + 2) & (state.age > 0),
            "asked_share": state.asked,
            "replies_per_packet": np.minimum(state.replies / np.maximum(state.packets, 1), 2) * ~received[:, REFUSAL],
            "new_share": state.packets <= 1,
            "conversation_age": np.minimum(np.where(slow, rows["waited"], state.age), 30),
            "conversation_packets": np.log2(np.clip(state.packets, 1, 64)),
        },
        weight * (state.known | slow),
        starts,
    )


def _welcome(rows: Rows, state: ConntrackState, conntrack: Conntrack, now: float) -> dict[str, NDArray[np.generic]]:
    """For each row, how the target met it and whether it knows the sender."""
    source, destination, is_segment = rows["source"], rows["destination"], SEGMENTS.take(rows["class"])
    two_way = conntrack.senders.holds(destination, now)
    is_answered = state.received[:, ACKNOWLEDGEMENT] | state.received[:, DATA] | state.received[:, OPENING]
    is_opened = state.sent[:, OPENING] | (rows["tcp_flags"] & SYN != 0) | is_answered
    is_opened |= state.accepted
    return {
        "two_way_share": two_way,
        "ignored_share": two_way & state.known & ~is_answered,
        "unopened_share": is_segment & state.seen_from_start & ~is_opened,
        "rebuffed_share": conntrack.rebuffs.holds(pair_key(destination, source), now) & (rows["protocol"] == UDP),
        "client_share": conntrack.clients.holds(pair_key(source, destination), now) & ~is_segment,
    }


def _neighbours(candidates: Candidates) -> Columns:
    classes = candidates.class_packets
    total = classes.sum(axis=1) - classes[:, TrafficClass.SLOW_REQUEST] + 1
    sessions = classes[:, TrafficClass.TCP] + classes[:, TrafficClass.WEB_REQUEST]
    columns = {
        "class_share": candidates.packets / total,
        "reply_share": classes[:, TrafficClass.UNJUDGED] / total,
        "syn_share": classes[:, TrafficClass.SYN] / total,
        "reflected_share": classes[:, TrafficClass.REFLECTED] / total,
        "session_ratio": np.log2((sessions + 1) / (candidates.packets + 1)),
    }
    # Slow requests are no share of any packets.
    are_packets = candidates.traffic_class != TrafficClass.SLOW_REQUEST.value
    return {name: column * are_packets for name, column in columns.items()}


def _silence(answers: Answers, spread: Columns, records: NDArray[np.float64]) -> NDArray[np.float64]:
    """The share of a sample that goes unanswered: by how much the target sends in all, from that port, or to them."""
    in_all = 1 - answers.packets * _MOST_PACKETS_PER_ANSWER
    # An answer is likely to be in the sample only for a port or a sender that has many packets in it.
    by_port = (1 - answers.served_share) * (records >= _MOST_PACKETS_PER_ANSWER * spread["destination_ports"])
    by_sender = (1 - answers.peer_share) * (records >= _MOST_PACKETS_PER_ANSWER * spread["sources"])
    return np.asarray(np.max([in_all, by_port, by_sender], axis=0))


def _spreads(candidates: Candidates, weight: NDArray[np.float64]) -> Columns:
    """Every effective count of every candidate, from one sort."""
    rows, starts = candidates.rows, candidates.starts[:-1]
    names = ("source", "destination", "conversation", "src_port", "dst_port", "length", "lead")
    # A protocol's header is a constant and then a counter. A tool's filling is all constant, or all random.
    values = np.array([*(rows[name] for name in names), rows["lead"] >> 16], np.uint64)
    owner = np.repeat(np.arange(len(candidates), dtype=np.uint64), np.diff(candidates.starts))
    # From the top: the candidate, the hashed value, the row.
    hashed = mix(values) >> np.uint64(33)
    packed = owner << _OWNER_SHIFT | hashed << _VALUE_SHIFT | np.arange(len(rows), dtype=np.uint64)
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
