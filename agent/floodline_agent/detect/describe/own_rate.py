"""Parts an attack's own traffic from the honest traffic that shares its class."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.thresholds import rates, totals
from floodline_agent.detect.describe.vectors import OVER_CONNECTIONS
from floodline_agent.detect.measure.candidates import ADDRESS, Candidates
from floodline_agent.detect.measure.conntrack import ACKNOWLEDGEMENT, DATA, OPENING
from floodline_agent.detect.measure.hashing import group
from floodline_agent.detect.measure.sample import Rows, copy, scale_up, select
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass, class_table
from floodline_agent.detect.measure.usual.baseline import Baseline
from floodline_agent.detect.measure.windows import Window
from floodline_common.protocols import TCP

Mask = NDArray[np.bool_]

# A forest judges a class by its bulk. If less than this is left, it was the honest-looking part that was convicted.
_SMALLEST_OWN_SHARE = 0.1
# The usual rate is only a guess at the honest traffic of this second, so it takes no more than this of a class.
_LARGEST_USUAL_SHARE = 0.75
# A SYN younger than this may yet complete its handshake.
_ROUND_TRIP = 0.4
_ONGOING_PACKETS = 4
_UNMIXED = 0.95

_HANDSHAKES = SEGMENTS | class_table(TrafficClass.SYN, TrafficClass.RESET)
_DATAGRAMS = class_table(TrafficClass.UDP, TrafficClass.UDP_STREAM, TrafficClass.OTHER_PROTOCOL)
_FOLLOWED = _HANDSHAKES | _DATAGRAMS


class OwnTraffic:
    """The window's candidates without their honest traffic. Each row's weight and bytes are per second."""

    def __init__(self, window: Window, candidates: Candidates, connected: Mask, baseline: Baseline) -> None:
        self._candidates, self._starts = candidates, candidates.starts[:-1]
        self._owner = np.repeat(np.arange(len(candidates)), np.diff(candidates.starts))
        rows = candidates.rows
        self._weight = rows["weight"].astype(np.float64)
        self._total = np.add.reduceat(self._weight, self._starts)
        # Bots that make real connections talk just as visitors do.
        are_bots = connected
        own, share = np.ones(len(rows)), np.ones(len(candidates))
        if (is_honest := self._is_honest(window) & ~are_bots[self._owner]).any():
            own[is_honest] = 0
            self._settle_young_syns(own, window.end)
            own[(self._share(own) < _SMALLEST_OWN_SHARE)[self._owner]] = 1
            share = self._share(own)
        self.is_unmixed = share > _UNMIXED

        factor = 1 / candidates.seconds
        first = candidates.first_rows
        is_sampled = first["weight"] >= 2 * first["records"]
        if (is_blind := are_bots | is_sampled | ~_FOLLOWED[candidates.traffic_class]).any():
            usual = np.minimum(self._usual(baseline, first) / candidates.rate, _LARGEST_USUAL_SHARE) * is_blind
            factor *= np.minimum((1 - usual) / share, 1)
        self._rows = rows
        if (share < 1).any() or (factor != 1).any():
            self._rows = copy(rows)
            scale_up(self._rows, own * factor[self._owner])

    def rows_of(self, index: int) -> Rows:
        rows = self._rows[self._candidates.starts[index] : self._candidates.starts[index + 1]]
        return select(rows, rows["weight"] > 0)

    def _share(self, part: NDArray[np.float64] | Mask) -> NDArray[np.float64]:
        return np.asarray(np.add.reduceat(self._weight * part, self._starts) / self._total)

    def _is_honest(self, window: Window) -> Mask:
        """For each of the candidates' rows, whether its conversation shows that it is no part of a flood."""
        rows = self._candidates.rows
        state = window.conntrack.look_up(rows["conversation"], rows["side"], window.end)
        sent, received, traffic_class = state.sent, state.received, rows["class"]
        shook_hands = _HANDSHAKES[traffic_class] & sent[:, OPENING] & (sent[:, ACKNOWLEDGEMENT] | sent[:, DATA])
        if not (may_go_on := (SEGMENTS | _DATAGRAMS)[traffic_class]).any():
            return np.asarray(shook_hands)
        # A host meets a segment of no connection with a reset, or with nothing.
        accepted = SEGMENTS[traffic_class] & (received[:, ACKNOWLEDGEMENT] | received[:, DATA])
        # Where a flood forges a conversation for each packet, one that goes on is not the flood's, answered or not.
        is_single, goes_on = state.packets <= 1, state.packets >= _ONGOING_PACKETS
        singles = self._share(is_single)
        is_forged = (singles > _SMALLEST_OWN_SHARE) & (singles > self._share(~is_single & ~goes_on) * 3)
        converses = may_go_on & goes_on & (received[:, DATA] | is_forged[self._owner])
        return np.asarray(shook_hands | accepted | converses)

    def _settle_young_syns(self, own: NDArray[np.float64], now: float) -> None:
        """Take as many of the latest SYNs to be honest as of those that have had time to show it."""
        rows = self._candidates.rows
        if not (is_young := (rows["class"] == TrafficClass.SYN.value) & (rows["time"] > now - _ROUND_TRIP)).any():
            return
        expected = self._share((1 - own) * ~is_young) * _ROUND_TRIP / (self._candidates.seconds - _ROUND_TRIP)
        unproven = np.maximum(expected - self._share((1 - own) * is_young), 0)
        left = np.maximum(1 - unproven / np.maximum(self._share(own * is_young), 1e-9), _SMALLEST_OWN_SHARE)
        own[is_young] *= left[self._owner[is_young]]

    def _usual(self, baseline: Baseline, first: Rows) -> NDArray[np.float64]:
        """Each candidate's usual packets a second, by its victim. What leaves has a baseline only by its source."""
        candidates = self._candidates
        usual = baseline.usual_in_classes(first)
        for index in np.flatnonzero(candidates.level != ADDRESS).tolist():
            rows = candidates.rows_of(index)
            usual[index] = baseline.usual_in_classes(rows.take(group(rows["destination"])[1])).sum()
        return usual


def own_rates(vectors: Mapping[str, Rows], traffic: Rows, end: float) -> tuple[float, float]:
    """An attack's packets and bits a second. `traffic` is all of its target's, which is read for OVER_CONNECTIONS."""
    packets, bits = totals(rows for name, rows in vectors.items() if name not in OVER_CONNECTIONS)
    if not (bots := [vectors[name] for name in OVER_CONNECTIONS if name in vectors]):
        return packets, bits
    # These vectors hold only requests, or connections. The bots' other segments are the attack's too.
    counted = [rows["class"][0] for name, rows in vectors.items() if name not in OVER_CONNECTIONS]
    from_bots = np.isin(_callers(traffic), np.concatenate([_callers(rows) for rows in bots]))
    segments = select(traffic, from_bots & (traffic["protocol"] == TCP) & ~np.isin(traffic["class"], counted))
    share = 1.0
    if "http-flood" in vectors:
        # The usual visitors are among those senders, and have been taken out of the requests alone.
        requests, _ = rates(select(segments, segments["class"] == TrafficClass.WEB_REQUEST.value), end)
        share = totals([vectors["http-flood"]])[0] / max(requests, 1)
    more_packets, more_bits = rates(segments, end)
    return packets + share * more_packets, bits + share * more_bits


def _callers(rows: Rows) -> NDArray[np.uint64]:
    return np.asarray(rows["source"] + rows["dst_port"])
