"""The peak rates to a file's busiest addresses, counted from every row.

The detector's sample will not do: among a thousand quiet addresses, one lucky row stands for thousands of packets.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import group, mix, slots
from floodline_agent.detect.measure.ticks import SPARSE_WEIGHT
from floodline_agent.detect.measure.windows import SPARSE_WINDOW, WINDOW
from floodline_agent.packets.columns import NetworkSet, Packets, address_hash, address_text
from floodline_common.inputs import BUSIEST, InputTally, Peak

# The next batch may add to the windows this near to the last one's end, and to this many of their counts.
_LATE, _MOST_OPEN = 2, 8192

# A destination's two halves, the number of a window, and its packets and bytes in that window.
Counts = list[NDArray[Any]]


def noting_peaks(batches: Iterable[Packets], protected: NetworkSet, tally: InputTally) -> Iterator[Packets]:
    """Passes the batches on, and then tells the tally their peaks. With nothing protected, every destination counts."""
    still_open: Counts = []
    peaks: dict[str, Peak] = {}
    start = seconds = span = 0.0
    for packets in filter(len, batches):
        if not seconds:
            is_sparse = packets.from_flows or packets.weight.min() >= SPARSE_WEIGHT
            start, seconds = float(packets.time[0]), SPARSE_WINDOW if is_sparse else WINDOW
        span = max(span, abs(float(packets.time[-1]) - start))
        window, weight = np.floor((packets.time - start) / seconds).astype(np.int64), packets.weight.astype(np.float64)
        counts: Counts = [packets.dst_hi, packets.dst_lo, window, weight, weight * packets.length]
        if protected:
            counts = _take(counts, np.flatnonzero(protected.contains(packets.dst_hi, packets.dst_lo)))
        if len(counts[0]):
            counts = _added_up(counts)
            if still_open:
                counts = _added_up([np.concatenate(pair) for pair in zip(still_open, counts, strict=True)])
            _note(counts, peaks)
            near = np.flatnonzero(np.abs(counts[2] - window[-1]) <= _LATE)
            if len(near) > _MOST_OPEN:
                near = near[np.argpartition(counts[3][near], -_MOST_OPEN)[-_MOST_OPEN:]]
            still_open = _take(counts, near)
        yield packets
    # A file may be shorter than a window.
    seconds = min(seconds, max(math.ceil(span), 1))
    tally.peaks = {address: Peak(count / seconds, bits / seconds) for address, (count, bits) in peaks.items()}


def _take(counts: Counts, rows: NDArray[np.intp]) -> Counts:
    return [column.take(rows) for column in counts]


def _added_up(counts: Counts) -> Counts:
    """One entry for each address and window. A table finds most of those that are alike, far sooner than a sort."""
    keys = mix(address_hash(counts[0], counts[1]) + counts[2].view(np.uint64))
    begins = np.concatenate(([True], keys[1:] != keys[:-1]))
    if 4 * np.count_nonzero(begins) < len(keys):
        # A flood is a few long runs.
        keys = keys.take(starts := np.flatnonzero(begins))
        counts = _take(counts[:3], starts) + [np.add.reduceat(column, starts) for column in counts[3:]]
    rows = np.arange(len(keys))
    slot = slots(keys, bits := len(rows).bit_length() + 1)
    table = np.empty(1 << bits, np.intp)
    table[slot] = rows
    owner = table.take(slot)
    crowded_out = np.flatnonzero(keys.take(owner) != keys)
    _, first, which = group(keys[crowded_out])
    owner[crowded_out] = crowded_out[first][which]
    owners = np.flatnonzero(owner == rows)
    return _take(counts[:3], owners) + [np.bincount(owner, column).take(owners) for column in counts[3:]]


def _note(counts: Counts, peaks: dict[str, Peak]) -> None:
    """Raises the peaks, as sums over a window, of the busiest addresses by packets and the one with the most bytes."""
    hi, lo, _, packets, octets = counts
    left = packets.copy()
    for measure in (*[left] * BUSIEST, octets):
        if measure[row := measure.argmax()] > 0:
            mine, address = np.flatnonzero((lo == lo[row]) & (hi == hi[row])), address_text(hi[row], lo[row])
            left[mine] = 0
            peak = Peak(float(packets[mine].max()), 8 * float(octets[mine].max()))
            peaks[address] = peak.or_higher(peaks.get(address))
