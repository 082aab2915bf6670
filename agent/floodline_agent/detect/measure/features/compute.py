"""All the features of one window. Training and the agent both call `compute_features`."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import ADDRESS, Candidates
from floodline_agent.detect.measure.conntrack import (
    Conntrack,
)
from floodline_agent.detect.measure.features.answers import Answers
from floodline_agent.detect.measure.features.dialogue import dialogue, welcome
from floodline_agent.detect.measure.features.means import Columns, means_of
from floodline_agent.detect.measure.features.names import WINDOW_FEATURES
from floodline_agent.detect.measure.features.shape import is_senseless, payload_quantiles, shape
from floodline_agent.detect.measure.features.spread import spreads
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import (
    TrafficClass,
)
from floodline_agent.detect.settings import TICK

# An honest connection brings at least this many other segments for each that opens or resets it.
_SEGMENTS_PER_CONNECTION = 3
_MOST_PACKETS_PER_ANSWER = 20
_CLIENTS_PACE = 5


def compute_features(candidates: Candidates, window: Rows, conntrack: Conntrack, now: float) -> NDArray[np.float32]:
    """One row for each candidate, one column for each of WINDOW_FEATURES. `window` is all the traffic around them."""
    rows, starts = candidates.rows, candidates.starts[:-1]
    state = conntrack.look_up(rows["conversation"], rows["side"], now)
    weight = rows["weight"].astype(np.float64)
    senseless = is_senseless(rows, state)
    columns = shape(rows, senseless, weight, starts) | dialogue(rows, state, weight, starts) | _neighbours(candidates)
    columns |= payload_quantiles(candidates, weight) | means_of(welcome(rows, state, conntrack, now), weight, starts)
    records = np.add.reduceat(rows["records"], starts, dtype=np.float64)
    # Samples miss the rest of each handshake, so there the share is estimated from what else reaches the target.
    is_sampled = np.minimum.reduceat(weight / rows["records"], starts) >= 2
    explained = np.minimum(2 ** columns["session_ratio"] / _SEGMENTS_PER_CONNECTION, 1)
    estimated = np.where(candidates.traffic_class <= TrafficClass.RESET.value, explained, -1)
    columns["handshake_share"] = np.where(is_sampled, estimated, columns["handshake_share"])
    answers, spread = Answers(candidates, window, conntrack, now), spreads(candidates, weight)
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
