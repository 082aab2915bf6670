"""Which packets their destination is seen to want."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.conntrack import (
    ACKNOWLEDGEMENT,
    DATA,
    OPENING,
    REFUSAL,
    Conntrack,
    are_delayed_acks,
)
from floodline_agent.detect.measure.features.answers import are_refusing, sums_by_key
from floodline_agent.detect.measure.hashing import pair_key
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass
from floodline_common.protocols import PSH, SYN

# A receiver acknowledges at least this often in one conversation, and far more often over many.
_PACKETS_PER_ANSWER, _SAMPLES_PER_ANSWER = 256, 8
_LARGEST_ACKNOWLEDGEMENT, _SMALLEST_BULK = 100, 500


def are_wanted(rows: Rows, conntrack: Conntrack, now: float) -> NDArray[np.bool_]:
    """Replies, packets that are answered and, where no answer can be seen, segments that followed a handshake."""
    state, is_segment = conntrack.look_up(rows["conversation"], rows["side"], now), SEGMENTS.take(rows["class"])
    # A forged session gets its SYN-ACK too, and then resets. A transfer may also end in one.
    is_reset = state.received[:, REFUSAL] & ~(rows["from_flows"] & are_delayed_acks(state.replies, state.packets))
    is_answered = state.received[:, DATA] | (state.received[:, ACKNOWLEDGEMENT] & ~is_reset)
    # A UDP speed test is agreed over TCP, and then only its first datagram is answered.
    is_agreed = conntrack.clients.holds(pair_key(rows["source"], rows["destination"]), now) & ~is_segment
    is_answered &= is_agreed | (state.packets <= _PACKETS_PER_ANSWER * state.replies)
    shook_hands = is_segment & (state.accepted | state.sent[:, OPENING] | (rows["tcp_flags"] & SYN != 0))
    shook_hands &= ~conntrack.senders.holds(rows["destination"], now)
    wanted = (rows["class"] == TrafficClass.UNJUDGED.value) | is_answered | shook_hands
    if (is_glimpsed := (rows["weight"] >= 2 * rows["records"]) & (state.packets < 2 * _SAMPLES_PER_ANSWER)).any():
        wanted |= is_glimpsed & _are_answered_in_all(rows)
    return np.asarray(wanted & (rows["class"] != TrafficClass.SYN.value))


def _are_answered_in_all(rows: Rows) -> NDArray[np.bool_]:
    """Samples miss the answers of short conversations, so there it goes by how much the destination sends.

    What a busy port sends speaks for that port alone. An address's other ports, such as a client's, count together.
    """
    speaker, listener = rows["source"] + rows["protocol"], rows["destination"] + rows["protocol"]
    from_port, to_port = pair_key(speaker, rows["src_port"]), pair_key(listener, rows["dst_port"])
    answers = ~are_refusing(rows) & (rows["tcp_flags"] & (SYN | PSH) != SYN)
    speaker, listener = (
        np.where(sums_by_key(from_port, port, rows["records"] * answers)[0] >= _SAMPLES_PER_ANSWER, port, address)
        for port, address in ((from_port, speaker), (to_port, listener))
    )
    # The pages that a site serves say nothing for the bulk that it is sent. Only acknowledgements do.
    are_acknowledgements = answers & (rows["payload"] <= _LARGEST_ACKNOWLEDGEMENT)
    is_bulk, weight = SEGMENTS.take(rows["class"]) & (rows["payload"] >= _SMALLEST_BULK), rows["weight"]
    sent = sums_by_key(speaker, listener, weight * answers, weight * are_acknowledgements)
    in_all, in_bulk = sent * _SAMPLES_PER_ANSWER >= sums_by_key(listener, listener, weight, weight * is_bulk)
    return np.asarray(in_all & (in_bulk | ~is_bulk))
