"""Spreads each flow over its duration, so that an export is not a spike, and gives out rows in time order."""

import heapq
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import LOWEST_JUDGED
from floodline_agent.detect.measure.hashing import slots, sorted_order
from floodline_agent.detect.measure.traffic_class import FLOORS, TrafficClass
from floodline_agent.detect.measure.windows import SPARSE_WINDOW
from floodline_agent.flows.decode.flow_times import scatter
from floodline_agent.flows.decode.records import FLOW, SHARED_COLUMNS, SHARED_FIELDS, Flows
from floodline_agent.flows.timing.calendar import Calendar, Entries
from floodline_agent.packets.columns import Packets, address_hash, concatenate, empty_column, is_all_zero
from floodline_agent.packets.decode.frames import layout
from floodline_common.protocols import PSH, RST, SYN, TCP, UDP

SLICE = 0.25
"""A flow gets a row this often, or one for each sampled packet if those are rarer."""
LONGEST_FLOW = 3600.0
"""Of a longer flow only the end is kept, at the flow's mean rate."""
ROWS_AT_ONCE = 100_000
CROWD = 50_000
"""While this many flows are held, the faint ones get fewer rows, and still add up to what they did."""
_PACKETS_IN_A_FAINT_ROW = 32
_FAINT_RATE = FLOORS[TrafficClass.REFLECTED] * LOWEST_JUDGED
_ADDRESS_BITS = 17
_QUIC_PORT = 443

# A row to give `left` more times, `gap` seconds apart, from the time `next` on. It begins as a copy of the end of its
# flow, since copying field by field takes five times as long.
_ENTRY = np.dtype(
    [("next", "f8"), ("gap", "f8"), *SHARED_FIELDS, ("weight", "f4"), ("interfaces", "u4"), ("left", "i4")], align=True
)
_OPAQUE = np.dtype((np.void, _ENTRY.itemsize))
_END_OF_FLOW = layout(FLOW.itemsize, entry=(_OPAQUE.str, FLOW.itemsize - _ENTRY.itemsize))
# As fine as a float of today's time.
_TICKS_PER_SECOND = 1 << 22

Counts = NDArray[np.intp]


def kept_start(flows: Flows) -> NDArray[np.float64]:
    start: NDArray[np.float64] = np.maximum(flows["start"], flows["end"] - LONGEST_FLOW)
    return start


def _are_faint(flows: Flows, rates: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which flows are between two addresses that have too little traffic among these flows to be judged."""
    ends = [slots(address_hash(flows[f"{end}_hi"], flows[f"{end}_lo"]), _ADDRESS_BITS) for end in ("src", "dst")]
    received = np.bincount(ends[1], rates, 1 << _ADDRESS_BITS)
    return np.asarray(np.maximum(received.take(ends[0]), received.take(ends[1])) < _FAINT_RATE)


def _are_transfers(flows: Flows) -> NDArray[np.bool_]:
    """TCP's segments and QUIC, which are most of all traffic. Only a heavy flood of them stands out in a crowd."""
    protocol, flags = flows["protocol"].copy(), flows["tcp_flags"].copy()
    is_quic = (protocol == UDP) & ((flows["src_port"] == _QUIC_PORT) | (flows["dst_port"] == _QUIC_PORT))
    return np.asarray(is_quic | ((protocol == TCP) & ((flags & PSH != 0) | (flags & (SYN | RST) == 0))))


def _schedule(flows: Flows, is_crowded: bool, coarseness: int) -> Entries:
    """An entry for each flow, and another for its inner packets."""
    end, sampling = flows["end"].copy(), flows["sampling"].copy()
    duration = end - (start := kept_start(flows))
    packets = flows["packets"] * LONGEST_FLOW / np.maximum(end - flows["start"], LONGEST_FLOW)
    on_the_wire, slices = packets * sampling, np.maximum(np.ceil(duration / SLICE), 1)
    fewer = count = np.minimum(np.ceil(packets), slices)
    if is_crowded and ((for_faint := np.ceil(on_the_wire / _PACKETS_IN_A_FAINT_ROW)) < count).any():
        is_faint = _are_faint(flows, on_the_wire / np.maximum(duration, SPARSE_WINDOW))
        fewer = np.minimum(fewer, np.where(is_faint, for_faint, np.inf))
    if coarseness > 1:
        fewer = np.minimum(fewer, np.where(_are_transfers(flows), np.ceil(packets / coarseness), np.inf))
    # A slice stands in the middle of its span. Single packets stand at the flow's two ends, and evenly between them
    # from a phase that varies. With no such phase, many flows that begin together would crowd the middle by 15%.
    one_each = (count > 1) & (packets <= slices) & (fewer == count)
    phase = 0.5 * ~one_each
    if len(shrunk := np.flatnonzero(fewer < count)):
        # The same for both directions, so that a question stays beside its answer.
        ends = (flows["src_lo"] ^ flows["dst_lo"]).astype(np.uint16) ^ flows["src_port"] ^ flows["dst_port"]
        count, phase[shrunk] = fewer, ends[shrunk] * np.uint16(40_503) / 2**16
    inner = np.flatnonzero(one_each & (count > 2))
    entries = np.empty(len(flows) + len(inner), _ENTRY)
    own, inner_entries = entries[: len(flows)], entries[len(flows) :]
    own.view(_OPAQUE)[:] = flows.view(_END_OF_FLOW)["entry"]
    gap = np.where(one_each, duration, duration / count)
    own["weight"], own["gap"], own["left"] = on_the_wire / count, np.maximum(gap, 1e-6), np.where(one_each, 2, count)
    inner_entries.view(_OPAQUE)[:] = own.view(_OPAQUE).take(inner)
    inner_gap = duration[inner] / (count[inner] - 2)
    inner_entries["gap"], inner_entries["left"] = np.maximum(inner_gap, 1e-6), count[inner] - 2
    own["next"], inner_entries["next"] = start + gap * phase, start[inner] + inner_gap * scatter(len(inner))
    return entries


def _rows_of(entries: Entries, counts: Counts) -> Packets:
    """The next `counts[i]` rows of `entries[i]`, all in order of time."""
    owners = np.repeat(np.arange(len(entries)), counts)
    times = entries["next"][owners]
    later = np.flatnonzero(owners[1:] == owners[:-1]) + 1
    times[later] += entries["gap"][owners[later]] * (later - (counts.cumsum() - counts)[owners[later]])
    order = sorted_order(((times - times.min()) * _TICKS_PER_SECOND).astype(np.intp))
    source, times = entries.take(owners.take(order)), times.take(order)
    columns: dict[str, Any] = {name: source[name].copy() for name in ("weight", *SHARED_COLUMNS)}
    # Near 1970, floats are finer than the order.
    if (times[1:] < times[:-1]).any():
        times = np.maximum.accumulate(times)
    rows = Packets(time=times, lead=empty_column("lead", len(times)), from_flows=True, **columns)
    rows.interfaces = None if is_all_zero(interfaces := source["interfaces"].copy()) else interfaces
    for name in ("src_hi", "dst_hi"):
        if is_all_zero(columns[name]):
            setattr(rows, name, empty_column(name, len(times)))
    return rows


def _in_time_order(rows: Packets) -> Packets:
    return rows if (rows.time[1:] >= rows.time[:-1]).all() else rows.take(np.argsort(rows.time, kind="stable"))


class Spreader:
    """Holds flows and samples until their time is released."""

    def __init__(self, most_flows: int | None = None) -> None:
        """Past `most_flows`, the lightest flows are thinned and those that stay are scaled up to make up for it."""
        self._most_flows = most_flows
        self._calendar = Calendar(_ENTRY, SLICE)
        self._samples: list[tuple[float, int, Packets]] = []
        self._sample_rows = 0
        # About the seconds that ROWS_AT_ONCE rows take.
        self._stride = LONGEST_FLOW
        self._rng = np.random.default_rng(0)
        # Every row before this time has been given out.
        self.released = -math.inf

    @property
    def coarseness(self) -> int:
        """The sampled packets of a transfer that share a row. The fuller the pile, the more."""
        return self._pressure(len(self._calendar))

    def add(self, flows: Flows, samples: Packets) -> None:
        if len(flows):
            self._calendar.add(_schedule(flows, len(self._calendar) >= CROWD, self.coarseness))
            if self._most_flows and len(self._calendar) > self._most_flows:
                self._thin(self._most_flows * 3 // 4)
        # Samples pile up only behind a slower exporter's delay. The fuller the pile, the fewer join it.
        if (one_in := self._pressure(self._sample_rows)) > 1:
            samples = samples.take(np.arange(self._rng.integers(one_in), len(samples), one_in))
            samples.weight, samples.headers = samples.weight * np.float32(one_in), None
        self._hold(_in_time_order(samples))

    def release(self, until: float) -> Iterator[Packets]:
        """The rows before `until`, in bounded batches. The caller may stop early, and go on later."""
        while (earliest := self._earliest()) < until:
            step_end, flows = self._take_flows(earliest, until)
            samples = self._take_samples(step_end)
            self.released = max(self.released, step_end)
            if len(samples):
                yield _in_time_order(concatenate([flows, samples]) if len(flows) else samples)
            elif len(flows):
                yield flows
            if step_end == until:
                break
        self.released = max(self.released, until)

    def _pressure(self, held: int) -> int:
        return 1 << min(4 * held // self._most_flows, 20) if self._most_flows else 1

    def _thin(self, count: int) -> None:
        """A light flow stays by chance, and is scaled up, so that any sum over the flows keeps its expected value."""
        size = np.multiply(self._calendar.column("weight"), self._calendar.column("left"), dtype=np.float32)
        priority = size / (1 - self._rng.random(len(size), np.float32))
        threshold = np.partition(priority, -count - 1)[-count - 1]
        factors = np.maximum(threshold / size, 1) * (priority > threshold)
        for entries in self._calendar.take_all():
            own, factors = np.split(factors, [len(entries)])
            entries["weight"] *= own
            self._calendar.add(entries.compress(entries["weight"] > 0))

    def _earliest(self) -> float:
        return min(self._calendar.begins, self._samples[0][0] if self._samples else math.inf)

    def _take_flows(self, earliest: float, until: float) -> tuple[float, Packets]:
        """A time up to which the rows are few enough, and those rows. Their entries move on."""
        end = min(until, earliest + self._stride)
        entries = self._calendar.take_before(end)
        first, gap, left = (entries[name].copy() for name in ("next", "gap", "left"))
        while True:
            counts = np.minimum(np.ceil((end - first) / gap), left).clip(0).astype(np.intp)
            if (total := counts.sum()) <= ROWS_AT_ONCE or end - earliest <= SLICE * 1.01:
                break
            end = earliest + max(SLICE, (end - earliest) * min(0.5, max(0.05, ROWS_AT_ONCE / total)))
        self._stride = min(max(end - earliest, SLICE) * max(0.8 * ROWS_AT_ONCE / (total + 1), 1), LONGEST_FLOW)
        rest = entries.take(goes_on := np.flatnonzero(counts < left))
        rest["next"], rest["left"] = (first + gap * counts)[goes_on], (left - counts)[goes_on]
        self._calendar.add(rest)
        return end, _rows_of(entries, counts) if total else Packets.zeros()

    def _hold(self, samples: Packets) -> None:
        if len(samples):
            heapq.heappush(self._samples, (float(samples.time.min()), id(samples), samples))
            self._sample_rows += len(samples)

    def _take_samples(self, end: float) -> Packets:
        due = []
        while self._samples and self._samples[0][0] < end:
            part = heapq.heappop(self._samples)[2]
            self._sample_rows -= len(part)
            if part.time[-1] >= end:
                # Cut into ticks at once: each further cut of a cut would wrap its headers in one more call.
                edges = [0, *np.flatnonzero(np.diff(np.floor((part.time - end) / SLICE).clip(-1))) + 1, len(part)]
                for start, stop in pairwise(edges[1:]):
                    self._hold(part.take(slice(start, stop)))
                part = part.take(slice(edges[1]))
            due.append(part)
        return concatenate(due)
