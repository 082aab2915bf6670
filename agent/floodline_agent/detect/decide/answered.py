"""Where the target's own answers settle whether traffic was wanted, even in a shape that no forest has met."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import ADDRESS, Candidates
from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass

HEAVY = 40_000
"""Packets a second to one address."""


def are_plainly_unwanted(candidates: Candidates, features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Heavy, and nearly all refused, or else unwanted in some other way and from more than a few senders."""
    is_heavy: NDArray[np.bool_] = (candidates.rate >= HEAVY) & (candidates.level == ADDRESS)
    if not is_heavy.any():
        return is_heavy
    column = dict(zip(COLUMN, features.T, strict=True))
    # A flow record merges its flags, so a transfer that ends in a reset seems to have drawn nothing else.
    is_reset = (column["refused_share"] > 0.5) & (column["flow_records"] == 0)
    is_refused = is_reset | (column["rebuffed_share"] > 0.5) | (candidates.traffic_class == TrafficClass.SYN.value)
    # Silence alone is also what a few one-way feeds get, and connections whose answers leave by another path.
    are_many = 2 ** column["sources"] > 4.5
    are_connected = SEGMENTS[candidates.traffic_class] & (column["handshake_share"] > 0.5)
    return np.asarray(is_heavy & (column["unwanted_share"] >= 0.9) & (is_refused | are_many) & ~are_connected)


def are_served(candidates: Candidates, features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Flow records of segments that are answered with data, which only those of a real connection are."""
    is_answered = (features[:, COLUMN["answered_share"]] >= 0.9) & (features[:, COLUMN["flow_records"]] > 0)
    return np.asarray(is_answered & SEGMENTS[candidates.traffic_class])


def are_answered(features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mostly answered or, where samples miss each single answer, sent to a port that is seen to answer."""
    is_open = (features[:, COLUMN["served_share"]] > 0.5) & (features[:, COLUMN["unwanted_share"]] < 0.5)
    return np.asarray(is_open | (features[:, COLUMN["answered_share"]] > 0.5))
