"""What the targets send back in a window. Samples miss each single answer, but still show how many there are."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import Candidates
from floodline_agent.detect.measure.conntrack import ACKNOWLEDGEMENT, Conntrack, are_delayed_acks, are_unreachables
from floodline_agent.detect.measure.hashing import Keys, pair_key, places_of
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_common.protocols import ACK, FIN, PSH, RST, SYN, TCP

# Of a prefix, the destinations of this many rows are followed. One address alone may have no answer in a sample.
_FOLLOWED_ROWS = 16


class Answers:
    """Each field has an entry for each candidate."""

    def __init__(self, candidates: Candidates, window: Rows, conntrack: Conntrack, now: float) -> None:
        # For each of its packets: the target's packets of the same protocol, those of them with data, and refusals.
        self.packets, self.data, self.refusals = np.zeros((3, len(candidates)))
        # Of its packets: those to a port that answers anybody, and those from a sender that gets any answer.
        self.served_share, self.peer_share = np.zeros((2, len(candidates)))
        followed, scale = _followed(candidates)
        addresses = followed["destination"]
        if not (are_mine := among(window["source"], addresses)).any():
            return
        sent = window.take(np.flatnonzero(are_mine))
        refuses = are_refusing(sent)
        if len(merged := np.flatnonzero(refuses & sent["from_flows"] & (sent["protocol"] == TCP))):
            refuses[merged] = ~_are_aborts(sent.take(merged), conntrack, now)
        scale *= ((candidates.traffic_class != TrafficClass.SLOW_REQUEST.value) / candidates.packets)[:, None]
        speaker, asked = sent["source"] + sent["protocol"], followed["destination"] + followed["protocol"]
        answers = sent["weight"] * ~refuses
        sums = (
            *sums_by_key(speaker, asked, answers, answers * (sent["payload"] > 0)),
            *sums_by_key(sent["source"], followed["destination"], sent["weight"] * refuses),
        )
        self.packets, self.data, self.refusals = (np.reshape(sums, (3, *scale.shape)) * scale).sum(axis=2)

        rows, starts = candidates.rows, candidates.starts[:-1]
        weight = rows["weight"] * among(rows["destination"], addresses)
        listener, total = rows["destination"] + rows["protocol"], np.add.reduceat(weight, starts)
        self.served_share, self.peer_share = (
            np.add.reduceat(weight * among(pair_key(listener, rows[to]), known[~refuses]), starts) / total
            for to, known in (
                ("dst_port", pair_key(speaker, sent["src_port"])),
                ("source", pair_key(speaker, sent["destination"])),
            )
        )


def are_refusing(rows: Rows) -> NDArray[np.bool_]:
    return np.asarray((rows["tcp_flags"] & RST != 0) | are_unreachables(rows["protocol"], rows["src_port"]))


def _are_aborts(resets: Rows, conntrack: Conntrack, now: float) -> NDArray[np.bool_]:
    """A flow record merges its flags, so all of a transfer that ends in a reset shows one."""
    state, flags = conntrack.look_up(resets["conversation"], resets["side"], now), resets["tcp_flags"]
    # In a record that has only a handshake's flags, all but the SYN-ACK may be resets.
    is_bare_handshake = (flags & (SYN | PSH | FIN) == SYN) & ~are_delayed_acks(state.packets, state.replies)
    return np.asarray(state.sent[:, ACKNOWLEDGEMENT] & (flags & ACK != 0) & ~is_bare_handshake)


def among(keys: Keys, known: Keys) -> NDArray[np.bool_]:
    return places_of(keys, known) > 0


def sums_by_key(keys: Keys, wanted: Keys, *values: NDArray[np.floating]) -> NDArray[np.float64]:
    """For each of the `values`, its sum over the rows that have each `wanted` key."""
    theirs, own = np.split(places_of(np.concatenate((keys, wanted)), wanted), [len(keys)])
    return np.array([np.bincount(theirs, value, len(wanted) + 1).take(own) for value in values], np.float64)


def _followed(candidates: Candidates) -> tuple[Rows, NDArray[np.float64]]:
    """Some rows of each candidate, and by how much to scale what each one's destination sends, to stand for all."""
    if not candidates.level.any():
        return candidates.first_rows, np.ones((len(candidates), 1))
    rows, starts, sizes = candidates.rows, candidates.starts[:-1, None], np.diff(candidates.starts)[:, None]
    chosen = (starts + sizes * np.arange(_FOLLOWED_ROWS) // _FOLLOWED_ROWS).ravel()
    keys = rows["destination"] + np.repeat(np.arange(len(candidates), dtype=np.uint64), sizes.ravel())
    alike = sums_by_key(keys, keys[chosen], np.ones(len(rows)))[0].reshape(-1, _FOLLOWED_ROWS)
    return rows.take(chosen), sizes / alike / _FOLLOWED_ROWS
