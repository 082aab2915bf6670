"""What the targets send back in a window. Samples miss each single answer, but still show how many there are."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import Candidates
from floodline_agent.detect.measure.conntrack import are_unreachables
from floodline_agent.detect.measure.hashing import Keys, pair_key
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_common.protocols import RST


class Answers:
    """Each field has an entry for each candidate."""

    def __init__(self, candidates: Candidates, window: Rows) -> None:
        # For each of its packets: the target's packets of the same protocol, those of them with data, and refusals.
        self.packets, self.data, self.refusals = np.zeros((3, len(candidates)))
        # Of its packets: those to a port that answers anybody, and those from a sender that gets any answer.
        self.served_share, self.peer_share = np.zeros((2, len(candidates)))
        first = candidates.first_rows
        addresses = np.sort(first["destination"])
        if not (are_mine := among(window["source"], addresses)).any():
            return
        sent = window.take(np.flatnonzero(are_mine))
        refuses = are_refusing(sent)
        scale = (candidates.traffic_class != TrafficClass.SLOW_REQUEST.value) * _hosts(candidates) / candidates.packets
        speaker, asked = sent["source"] + sent["protocol"], first["destination"] + first["protocol"]
        answers = sent["weight"] * ~refuses
        self.packets, self.data = sums_by_key(speaker, asked, answers, answers * (sent["payload"] > 0)) * scale
        self.refusals = sums_by_key(sent["source"], first["destination"], sent["weight"] * refuses)[0] * scale

        rows, starts = candidates.rows, candidates.starts[:-1]
        # Of a prefix, only the first address is followed.
        weight = rows["weight"] * among(rows["destination"], addresses)
        listener, total = rows["destination"] + rows["protocol"], np.add.reduceat(weight, starts)
        self.served_share, self.peer_share = (
            np.add.reduceat(weight * among(pair_key(listener, rows[to]), np.sort(known[~refuses])), starts) / total
            for to, known in (
                ("dst_port", pair_key(speaker, sent["src_port"])),
                ("source", pair_key(speaker, sent["destination"])),
            )
        )


def are_refusing(rows: Rows) -> NDArray[np.bool_]:
    return np.asarray((rows["tcp_flags"] & RST != 0) | are_unreachables(rows["protocol"], rows["src_port"]))


def among(keys: Keys, ordered: Keys) -> NDArray[np.bool_]:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return np.asarray(ordered.take(ordered.searchsorted(keys), mode="clip") == keys)


def sums_by_key(keys: Keys, wanted: Keys, *values: NDArray[np.floating]) -> NDArray[np.float64]:
    """For each of the `values`, its sum over the rows that have each `wanted` key."""
    ordered = np.sort(wanted)
    place, counts = ordered.searchsorted(keys), among(keys, ordered)
    sums = np.array([np.bincount(place, value * counts, len(ordered) + 1) for value in values])
    return np.asarray(sums[:, ordered.searchsorted(wanted)], np.float64)


def _hosts(candidates: Candidates) -> NDArray[np.float64]:
    """By how much to scale what one address sends, for it to stand for its prefix."""
    if not candidates.level.any():
        return np.ones(len(candidates))
    rows, starts = candidates.rows, candidates.starts
    to_first = rows["destination"] == np.repeat(candidates.first_rows["destination"], np.diff(starts))
    return np.asarray(np.diff(starts) / np.add.reduceat(to_first, starts[:-1], dtype=np.float64))
