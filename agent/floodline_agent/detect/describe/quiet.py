"""The rates of a lull, in all and to its busiest addresses, counted from every packet."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.describe.targets import Target, host
from floodline_agent.detect.measure.hashing import group, with_part
from floodline_agent.detect.measure.lulls import Lull
from floodline_agent.detect.measure.usual.baseline import address_subjects
from floodline_proto.reports import QUIET_PERIOD

QUIET_TARGETS = 3
# With fewer rows a second, the busiest second is luck, and the mean says more.
_FEW_ROWS = 4


class Busy(NamedTuple):
    target: Target
    key: np.uint64
    packets: float
    bits: float


class Period(NamedTuple):
    """As much of a lull as one report holds. The rates are those of its busiest window."""

    start: float
    end: float
    packets: float
    bits: float
    busiest: list[Busy]


def periods_of(lull: Lull, inbound: NDArray[np.intp], window: float) -> Iterator[Period]:
    packets, seconds = lull.packets, lull.end - lull.start
    count, windows = int(-(-seconds // QUIET_PERIOD)), int(-(-QUIET_PERIOD // window))
    second = (packets.time - lull.start).clip(0, seconds - 1).astype(np.intp)
    is_seen = np.bincount(second // QUIET_PERIOD, minlength=count) > 0
    lengths = np.minimum(seconds - QUIET_PERIOD * np.arange(count), QUIET_PERIOD)
    period, second = np.divmod(second[inbound], QUIET_PERIOD)
    weight = packets.weight[inbound].astype(np.float64)
    amounts, place = (None, weight, 8 * weight * packets.length[inbound]), second // int(window)

    def rates(owner: NDArray[np.intp], spans: NDArray[np.float64]) -> list[list[float]]:
        """Packets and bits a second for each owner that has a span. One more owns the other rows."""
        cells, size = owner * windows + place, (len(spans) + 1) * windows
        sums = np.array([np.bincount(cells, amount, size) for amount in amounts]).reshape(3, -1, windows)[:, :-1]
        means = sums.sum(axis=2) / spans
        peaks = np.where(means[0] < _FEW_ROWS, means, np.maximum(sums.max(axis=2) / window, means))
        return list(peaks[1:].T.tolist())

    keys = address_subjects(hi := packets.dst_hi[inbound], lo := packets.dst_lo[inbound])
    _, first, cell = group(with_part(keys, period))
    order = np.lexsort((-np.bincount(cell, weight), period[first]))
    in_order = period[first[order]]
    listed = order[np.arange(len(order)) - in_order.searchsorted(in_order) < QUIET_TARGETS]
    owners = np.full(len(first), len(listed))
    owners[listed], first = np.arange(len(listed)), first[listed]
    busiest: list[list[Busy]] = [[] for _ in range(count)]
    for row, own in zip(first.tolist(), rates(owners[cell], lengths[period[first]]), strict=True):
        busiest[period[row]].append(Busy(host(int(hi[row]), int(lo[row]), False), keys[row], *own))
    for number, (packet_rate, bit_rate) in enumerate(rates(period, lengths)):
        if is_seen[number]:
            start = lull.start + number * QUIET_PERIOD
            yield Period(start, min(start + QUIET_PERIOD, lull.end), packet_rate, bit_rate, busiest[number])
