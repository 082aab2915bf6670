"""What each side of a candidate's conversations has sent."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.conntrack import (
    ACKNOWLEDGEMENT,
    DATA,
    OPENING,
    REFUSAL,
    Conntrack,
    ConntrackState,
)
from floodline_agent.detect.measure.features.means import Columns, means_of
from floodline_agent.detect.measure.hashing import pair_key
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import (
    SEGMENTS,
    TrafficClass,
)
from floodline_common.protocols import SYN, UDP


def dialogue(rows: Rows, state: ConntrackState, weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    """What each side has sent, as a mean for each candidate over the rows whose conversation is known."""
    sent, received = state.sent, state.received
    slow = rows["class"] == TrafficClass.SLOW_REQUEST.value
    shook_hands = sent[:, OPENING] & (sent[:, ACKNOWLEDGEMENT] | sent[:, DATA])
    # A SYN-ACK counts as an acknowledgement, so the side that sent one has completed by sending data.
    completed = np.where(rows["class"] == TrafficClass.SYN_ACK.value, sent[:, DATA], shook_hands)
    # A flow record shows a whole connection in its merged flags.
    completed |= SEGMENTS.take(rows["class"]) & (rows["tcp_flags"] & SYN != 0)
    return means_of(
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


def welcome(rows: Rows, state: ConntrackState, conntrack: Conntrack, now: float) -> dict[str, NDArray[np.generic]]:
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
