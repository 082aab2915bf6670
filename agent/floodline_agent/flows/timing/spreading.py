"""Spreads each flow over its duration, so that an export is not a spike, and gives out rows in time order."""

import heapq
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import LOWEST_JUDGED
from floodline_agent.detect.measure.hashing import slots
from floodline_agent.detect.measure.traffic_class import FLOORS, TrafficClass
from floodline_agent.detect.measure.windows import SPARSE_WINDOW
from floodline_agent.flows.decode.flow_times import scatter
from floodline_agent.flows.decode.records import SHARED_COLUMNS, SHARED_FIELDS, Flows
from floodline_agent.packets.columns import Packets, address_hash, concatenate, empty_column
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

# A row to give `left` more times, `gap` seconds apart. It fills one line of the cache.
_ENTRY = np.dtype([("gap", "f8"), *SHARED_FIELDS, ("weight", "f4"), ("interfaces", "u4"), ("left", "i4")], align=True)
# Opaque rows are copied several times faster than rows of fields.
_OPAQUE = np.dtype((np.void, _ENTRY.itemsize))
_SPARE_PLACES = 16384
# As fine as a float of today's time.
_TICKS_PER_SECOND, _INDEX_BITS = 1 << 22, 30

Places = NDArray[np.intp]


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


def _schedule(flows: Flows, is_crowded: bool, coarseness: int) -> tuple[NDArray[np.float64], NDArray[np.void]]:
    """An entry for each flow, and another for its inner packets, each with the time of its first row."""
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
    for name in (*SHARED_COLUMNS, "interfaces"):
        own[name] = flows[name]
    gap = np.where(one_each, duration, duration / count)
    own["weight"], own["gap"], own["left"] = on_the_wire / count, np.maximum(gap, 1e-6), np.where(one_each, 2, count)
    inner_entries.view(_OPAQUE)[:] = own.view(_OPAQUE).take(inner)
    inner_gap = duration[inner] / (count[inner] - 2)
    inner_entries["gap"], inner_entries["left"] = np.maximum(inner_gap, 1e-6), count[inner] - 2
    firsts = np.concatenate((start + gap * phase, start[inner] + inner_gap * scatter(len(inner))))
    return firsts, entries.view(_OPAQUE)


def _time_order(times: NDArray[np.float64]) -> NDArray[np.intp]:
    """Of times within LONGEST_FLOW. Sorting numbers that end in their index is far faster than a stable argsort."""
    ticks = ((times - times.min()) * _TICKS_PER_SECOND).astype(np.uint64)
    keys = np.sort(ticks << np.uint64(_INDEX_BITS) | np.arange(len(times), dtype=np.uint64))
    order: NDArray[np.intp] = (keys & np.uint64((1 << _INDEX_BITS) - 1)).astype(np.intp)
    return order


def _in_time_order(rows: Packets) -> Packets:
    return rows if (rows.time[1:] >= rows.time[:-1]).all() else rows.take(np.argsort(rows.time, kind="stable"))


class Spreader:
    """Holds flows and samples until their time is released."""

    def __init__(self, most_flows: int | None = None) -> None:
        """Past `most_flows`, the lightest flows are thinned and those that stay are scaled up to make up for it."""
        self._most_flows = most_flows
        # The time of each entry's next row. A place that is free has none, and goes to the next flow.
        self._next, self._entries = np.zeros(0), np.zeros(0, _OPAQUE)
        self._free: Places = np.zeros(0, np.intp)
        self._samples: list[tuple[float, int, Packets]] = []
        self._sample_rows = 0
        # About the seconds that ROWS_AT_ONCE rows take.
        self._stride = LONGEST_FLOW
        self._rng = np.random.default_rng(0)
        # Every row before this time has been given out.
        self.released = -math.inf

    @property
    def _held(self) -> int:
        return len(self._next) - len(self._free)

    @property
    def coarseness(self) -> int:
        """The sampled packets of a transfer that share a row. The fuller the pile, the more."""
        return self._pressure(self._held)

    def add(self, flows: Flows, samples: Packets) -> None:
        if len(flows):
            self._append(*_schedule(flows, self._held >= CROWD, self.coarseness))
        # Samples pile up only behind a slower exporter's delay. The fuller the pile, the fewer join it.
        if (one_in := self._pressure(self._sample_rows)) > 1:
            samples = samples.take(np.arange(self._rng.integers(one_in), len(samples), one_in))
            samples.weight, samples.headers = samples.weight * np.float32(one_in), None
        self._hold(_in_time_order(samples))

    def release(self, until: float) -> Iterator[Packets]:
        """The rows before `until`, in bounded batches. The caller may stop early, and go on later."""
        while (earliest := self._earliest()) < until:
            step_end, due, entries, counts = self._next_step(earliest, until)
            flows = self._take_flows(due, entries, counts) if len(due) else Packets.zeros()
            samples = self._take_samples(step_end)
            self.released = max(self.released, step_end)
            if len(samples):
                yield _in_time_order(concatenate([flows, samples]) if len(flows) else samples)
            else:
                yield flows
            if step_end == until:
                break
        self.released = max(self.released, until)

    def _pressure(self, held: int) -> int:
        return 1 << min(4 * held // self._most_flows, 20) if self._most_flows else 1

    def _append(self, firsts: NDArray[np.float64], entries: NDArray[np.void]) -> None:
        if (total := self._held + len(firsts)) > len(self._next):
            self._make_room(total * 5 // 4 if self._most_flows else 2 * total)
        self._free, places = np.split(self._free, [len(self._free) - len(firsts)])
        self._next[places] = firsts
        self._entries.put(places, entries)
        if self._most_flows and total > self._most_flows:
            self._thin(self._most_flows * 3 // 4)

    def _thin(self, count: int) -> None:
        """A light flow stays by chance, and is scaled up, so that any sum over the flows keeps its expected value."""
        held, entries = np.flatnonzero(self._next < math.inf), self._entries.view(_ENTRY)
        size = entries["weight"][held] * entries["left"][held].astype(np.float32)
        priority = size / (1 - self._rng.random(len(size), np.float32))
        threshold = np.partition(priority, -count - 1)[-count - 1]
        entries["weight"][held] *= np.maximum(threshold / size, 1)
        self._vacate(held[priority <= threshold])

    def _vacate(self, places: Places) -> None:
        self._next[places], self._free = math.inf, np.concatenate((self._free, places))

    def _make_room(self, count: int) -> None:
        held = np.flatnonzero(self._next < math.inf)
        next_time, entries = np.full(count, math.inf), np.empty(count, _OPAQUE)
        next_time[: len(held)] = self._next[held]
        self._entries.take(held, out=entries[: len(held)], mode="clip")
        self._next, self._entries, self._free = next_time, entries, np.arange(len(held), count)

    def _earliest(self) -> float:
        return float(self._next.min(initial=self._samples[0][0] if self._samples else math.inf))

    def _next_step(self, earliest: float, until: float) -> tuple[float, Places, NDArray[np.void], Places]:
        """A time up to which the rows are few enough, and the entries with rows before it: where, what and how many."""
        end = min(until, earliest + self._stride)
        due = np.flatnonzero(self._next < end)
        next_time, entries = self._next.take(due), self._entries.take(due).view(_ENTRY)
        while True:
            counts = np.minimum(np.ceil((end - next_time) / entries["gap"]), entries["left"]).astype(np.intp)
            if (total := counts.sum()) <= ROWS_AT_ONCE or end - earliest <= SLICE * 1.01:
                self._stride = min(max(end - earliest, SLICE) * max(0.8 * ROWS_AT_ONCE / (total + 1), 1), LONGEST_FLOW)
                return end, due, entries, counts
            end = earliest + max(SLICE, (end - earliest) * min(0.5, max(0.05, ROWS_AT_ONCE / total)))
            still = np.flatnonzero(next_time < end)
            due, next_time, entries = due[still], next_time[still], entries.take(still)

    def _take_flows(self, due: Places, entries: NDArray[np.void], counts: Places) -> Packets:
        """The next `counts[i]` rows of `entries[i]`, whose place is `due[i]`, all in order of time. Each moves on."""
        first, gap, left = self._next.take(due), entries["gap"].copy(), entries["left"] - counts
        owners = np.repeat(np.arange(len(due)), counts)
        times = first.take(owners) + gap.take(owners) * (
            np.arange(len(owners)) - (counts.cumsum() - counts).take(owners)
        )
        order = _time_order(times)
        source = entries.take(owners.take(order))
        columns: dict[str, Any] = {name: source[name].copy() for name in ("weight", *SHARED_COLUMNS)}
        # Near 1970, floats are finer than the order.
        times = np.maximum.accumulate(times.take(order))
        rows = Packets(time=times, lead=empty_column("lead", len(times)), from_flows=True, **columns)
        rows.interfaces = source["interfaces"].copy() if source["interfaces"].any() else None
        for name in ("src_hi", "dst_hi"):
            if not columns[name].any():
                setattr(rows, name, empty_column(name, len(times)))
        goes_on = np.flatnonzero(left > 0)
        self._next[due[goes_on]] = (first + gap * counts)[goes_on]
        self._entries.view(_ENTRY)["left"][due[goes_on]] = left[goes_on]
        self._vacate(due[left == 0])
        if len(self._next) > 4 * self._held + _SPARE_PLACES:
            self._make_room(2 * self._held)
        return rows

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
