"""What a candidate's headers show."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import Candidates
from floodline_agent.detect.measure.conntrack import (
    ACKNOWLEDGEMENT,
    REFUSAL,
    ConntrackState,
)
from floodline_agent.detect.measure.features.means import Columns, means_of
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import (
    HTTP_METHODS,
    IPSEC_PORT,
    IS_WEB,
    SEGMENTS,
    TLS_RECORDS,
    TrafficClass,
)
from floodline_agent.packets.columns import LATER_FRAGMENT, is_any, port_table
from floodline_common.protocols import FIN, ICMP, PSH, RST, SYN, UDP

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


def shape(rows: Rows, senseless: NDArray[np.bool_], weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    """What the headers show, as a mean for each candidate. `senseless` and `weight` have an entry for each row."""
    payload, flags = rows["payload"].astype(np.float64), rows["tcp_flags"]
    ip_header = np.where(rows["dst_hi"] == 0, 20, 40)
    means = means_of(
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


def is_senseless(rows: Rows, state: ConntrackState) -> NDArray[np.bool_]:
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


def payload_quantiles(candidates: Candidates, weight: NDArray[np.float64]) -> Columns:
    """Unlike the mean and its variation, these hold when a little other traffic is mixed in."""
    payload = candidates.rows["payload"]
    order = np.argsort(np.repeat(np.arange(len(candidates)) << 16, np.diff(candidates.starts)) | payload)
    running = np.cumsum(weight[order])
    totals = np.add.reduceat(weight, candidates.starts[:-1])
    marks = np.cumsum(totals) - totals * np.array([[0.8], [0.5], [0.2]])
    low, median, high = payload[order[np.searchsorted(running, marks)]].astype(np.float64)
    return {"median_payload": median, "payload_spread": (high - low) / (median + 1)}
