"""Notices a heavy load that is neither convicted nor seen to be wanted, whatever its shape and however wide the link.

Where only the inbound direction is seen, a flood can copy an upload packet for packet. It cannot hide its volume.
"""

from collections.abc import Collection, Iterator

import numpy as np

from floodline_agent.detect.decide.judge import Scored
from floodline_agent.detect.decide.thresholds import rates
from floodline_agent.detect.describe.targets import are_refusals, destination_of
from floodline_agent.detect.measure.candidates import ADDRESS
from floodline_agent.detect.measure.features.answers import among
from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.features.wanted import are_wanted
from floodline_agent.detect.measure.sample import select
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.traffic_class import SEGMENTS
from floodline_agent.detect.measure.windows import Window
from floodline_common.text import format_bit_rate
from floodline_proto.v1.packets_pb2 import Surge

HEAVY = 40_000
"""Packets a second to one address."""

# Seconds for which it must last. What forest A takes for an honest transfer gets longer, as most transfers of this
# speed are over by then.
LASTING, LASTING_IF_A_TRANSFER = 4.0, 30.0
_DOUBT = 0.6
_TIMES_USUAL = 3
_SMALLEST_TRANSFER_BITS = 8 * 500


class Surges:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._looked = -np.inf
        # For each address's key: when its surge began, and when it was last seen.
        self._spans: dict[int, tuple[float, float]] = {}

    def is_timing(self, now: float) -> bool:
        """Whether a surge is under way, reported or not yet."""
        return any(0 <= now - last <= LASTING for _, last in self._spans.values())

    def find(self, window: Window, scored: Scored, convicted: Collection[int]) -> Iterator[Surge]:
        """`convicted` are the candidates that forest A has dealt with. Each surge makes a report: one a second."""
        candidates, past, end = scored.candidates, scored.past, window.end
        if candidates.rate.sum() < HEAVY or abs(end - self._looked) < 1:
            return
        self._looked = end
        self._spans = {key: span for key, span in self._spans.items() if 0 <= end - span[1] <= LASTING}
        usual = np.maximum(past.packets_per_second, past.peak_packets_per_second) * past.is_trusted
        is_open = (candidates.level == ADDRESS) & ~candidates.first_rows["outbound"]
        is_open &= candidates.rate > _TIMES_USUAL * usual
        is_open[[*convicted, *are_refusals(candidates, range(len(candidates)), window.rows)]] = False
        addresses, owner = np.unique(candidates.first_rows["destination"], return_inverse=True)
        heavy = np.flatnonzero(np.bincount(owner, candidates.rate * is_open) >= HEAVY)
        if not len(heavy):
            return
        keys = addresses[heavy]
        theirs = select(window.rows, among(window.rows["destination"], keys) | among(window.rows["source"], keys))
        doubtful = select(theirs, ~are_wanted(theirs, window.conntrack, end))
        for address in heavy.tolist():
            mine, key = np.flatnonzero(is_open & (owner == address)), int(addresses[address])
            is_mine = (doubtful["destination"] == key) & np.isin(doubtful["class"], candidates.traffic_class[mine])
            rows = select(doubtful, is_mine)
            packets, bits = rates(rows, end)
            if packets < HEAVY or self._scope.is_allowed_target((target := destination_of(rows[0])).network):
                continue
            since = self._spans[key][0] if key in self._spans else float(rows["time"].min())
            self._spans[key] = since, end
            leading = mine[candidates.rate[mine].argmax()]
            # A transfer brings large packets, or the acknowledgements of those that it sends.
            is_transfer = bits >= _SMALLEST_TRANSFER_BITS * packets or SEGMENTS[candidates.traffic_class[leading]]
            is_transfer &= scored.features[leading, COLUMN["refused_share"]] < 0.5
            is_transfer &= scored.scores[0, leading] < _DOUBT
            if end - since >= (LASTING_IF_A_TRANSFER if is_transfer else LASTING):
                reason = _reason(packets, bits, usual[mine].sum() if past.is_trusted[leading] else None)
                yield Surge(target=target.name, since=since, reason=reason)


def _reason(packets: float, bits: float, usual: float | None) -> str:
    against = "no usual rate has been learnt yet" if usual is None else f"up to {usual:,.0f} is usual"
    return f"{packets:,.0f} packets a second ({format_bit_rate(bits)}) are not known to be wanted, and {against}"
