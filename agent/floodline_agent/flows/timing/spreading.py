"""Spreads each flow over its duration, so that an export is not a spike, and gives out rows in time order."""

import heapq
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import LOWEST_JUDGED
from floodline_agent.detect.measure.hashing import slots
from floodline_agent.detect.measure.traffic_class import FLOORS, TrafficClass
from floodline_agent.detect.measure.windows import SPARSE_WINDOW
from floodline_agent.flows.decode.flow_times import scatter
from floodline_agent.flows.decode.records import SHARED_COLUMNS, SHARED_FIELDS, Flows
from floodline_agent.packets.columns import Packets, address_hash, concatenate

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

_ROW = np.dtype([*SHARED_FIELDS, ("weight", "f4"), ("interfaces", "u4")], align=True)
# Opaque rows are copied several times faster than rows of fields.
_OPAQUE = np.dtype((np.void, _ROW.itemsize))
# Larger temporary arrays would be mapped afresh each time, and faulting them in costs more than the work on them.
_CHUNK = 16384
# As fine as a float of today's time.
_TICKS_PER_SECOND, _INDEX_BITS = 1 << 22, 30


class _Plan(NamedTuple):
    """Rows to repeat: each `left` more times, `gap` seconds apart, from `next`."""

    next: NDArray[np.float64]
    gap: NDArray[np.float64]
    left: NDArray[np.int32]
    rows: NDArray[np.void]

    @classmethod
    def empty(cls, count: int) -> "_Plan":
        return cls(np.empty(count), np.empty(count), np.empty(count, np.int32), np.empty(count, _OPAQUE))

    def part(self, start: int, stop: int) -> "_Plan":
        return _Plan(self.next[start:stop], self.gap[start:stop], self.left[start:stop], self.rows[start:stop])

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        return self

    def copy_from(self, other: "_Plan") -> None:
        for mine, theirs in zip(self.columns, other.columns, strict=True):
            mine[:] = theirs


def kept_start(flows: Flows) -> NDArray[np.float64]:
    start: NDArray[np.float64] = np.maximum(flows["start"], flows["end"] - LONGEST_FLOW)
    return start


def _are_faint(flows: Flows, rates: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which flows are between two addresses that have too little traffic among these flows to be judged."""
    ends = [slots(address_hash(flows[f"{end}_hi"], flows[f"{end}_lo"]), _ADDRESS_BITS) for end in ("src", "dst")]
    received = np.bincount(ends[1], rates, 1 << _ADDRESS_BITS)
    return np.asarray(np.maximum(received.take(ends[0]), received.take(ends[1])) < _FAINT_RATE)


def _schedule(flows: Flows, is_crowded: bool) -> _Plan:
    """An entry for each flow, and another for its inner packets: first time, gap, count, and the row to repeat."""
    start = kept_start(flows)
    duration = flows["end"] - start
    packets = flows["packets"] * LONGEST_FLOW / np.maximum(flows["end"] - flows["start"], LONGEST_FLOW)
    on_the_wire, slices = packets * flows["sampling"], np.maximum(np.ceil(duration / SLICE), 1)
    count = np.minimum(np.ceil(packets), slices)
    # A slice stands in the middle of its span. Single packets stand at the flow's two ends, and evenly between them
    # from a phase that varies. With no such phase, many flows that begin together would crowd the middle by 15%.
    one_each = (count > 1) & (packets <= slices)
    phase = 0.5 * ~one_each
    if is_crowded and (shrinks := (fewer := np.ceil(on_the_wire / _PACKETS_IN_A_FAINT_ROW)) < count).any():
        faint = np.flatnonzero(shrinks & _are_faint(flows, on_the_wire / np.maximum(duration, SPARSE_WINDOW)))
        count[faint], one_each[faint] = fewer[faint], False
        # The same for both directions, so that a question stays beside its answer.
        phase[faint] = (flows["src_port"][faint] ^ flows["dst_port"][faint]) * np.uint16(40_503) / 2**16
    rows = np.empty(len(flows), _ROW)
    rows["weight"] = on_the_wire / count
    for name in (*SHARED_COLUMNS, "interfaces"):
        rows[name] = flows[name]
    gap = np.where(one_each, duration, duration / count)
    inner = np.flatnonzero(one_each & (count > 2))
    inner_count = count[inner] - 2
    inner_gap = duration[inner] / inner_count
    return _Plan(
        np.r_[start + gap * phase, start[inner] + inner_gap * scatter(len(inner))],
        np.maximum(np.r_[gap, inner_gap], 1e-6),
        np.r_[np.where(one_each, 2, count), inner_count].astype(np.int32),
        np.concatenate((rows.view(_OPAQUE), rows.view(_OPAQUE).take(inner))),
    )


def _time_order(times: NDArray[np.float64]) -> NDArray[np.intp]:
    """Of times within LONGEST_FLOW. Sorting numbers that end in their index is far faster than a stable argsort."""
    ticks = ((times - times.min()) * _TICKS_PER_SECOND).astype(np.uint64)
    keys = np.sort(ticks << np.uint64(_INDEX_BITS) | np.arange(len(times), dtype=np.uint64))
    order: NDArray[np.intp] = (keys & np.uint64((1 << _INDEX_BITS) - 1)).astype(np.intp)
    return order


class Spreader:
    """Holds flows and samples until their time is released."""

    def __init__(self, most_flows: int | None = None) -> None:
        """Past `most_flows`, the lightest flows are thinned and those that stay are scaled up to make up for it."""
        self._most_flows = most_flows
        # The plan is the start of the room, so that adding to it seldom copies it.
        self._plan = self._room = _Plan.empty(0)
        # Its entries that have no rows left.
        self._done = 0
        self._samples: list[tuple[float, int, Packets]] = []
        self._sample_rows = 0
        # About the seconds that ROWS_AT_ONCE rows take.
        self._stride = LONGEST_FLOW
        self._rng = np.random.default_rng(0)
        # Every row before this time has been given out.
        self.released = -math.inf

    def add(self, flows: Flows, samples: Packets) -> None:
        if len(flows):
            self._append(_schedule(flows, is_crowded=len(self._plan.left) - self._done >= CROWD))
        rows = np.argsort(samples.time, kind="stable")
        # Samples pile up only behind a slower exporter's delay. The fuller the pile, the fewer join it.
        one_in = 2 ** min(4 * self._sample_rows // self._most_flows, 20) if self._most_flows else 1
        samples = samples.take(rows[self._rng.integers(one_in) :: one_in])
        if one_in > 1:
            samples.weight, samples.headers = samples.weight * np.float32(one_in), None
        self._hold(samples)

    def release(self, until: float) -> Iterator[Packets]:
        """The rows before `until`, in bounded batches. The caller may stop early, and go on later."""
        while (earliest := self._earliest()) < until:
            step_end, due, counts = self._next_step(earliest, until)
            flows = self._take_flows(due, counts) if len(due) else Packets.zeros()
            samples = self._take_samples(step_end)
            self.released = max(self.released, step_end)
            if len(samples):
                rows = concatenate([flows, samples]) if len(flows) else samples
                yield rows.take(np.argsort(rows.time, kind="stable"))
            else:
                yield flows
            if step_end == until:
                break
        self.released = max(self.released, until)

    def _append(self, added: _Plan) -> None:
        held = len(self._plan.next)
        if (total := held + len(added.next)) > len(self._room.next):
            self._make_room(total * 3 // 2)
        self._room.part(held, total).copy_from(added)
        self._plan = self._room.part(0, total)
        if self._most_flows and total > self._most_flows:
            self._pack(self._threshold(self._most_flows * 3 // 4))

    def _threshold(self, count: int) -> float:
        """For `_pack`, so that about `count` flows stay."""
        plan = self._plan
        if len(plan.left) - self._done <= count:
            return 0
        some = self._rng.integers(len(plan.left), size=_CHUNK)
        priority = plan.rows.view(_ROW)["weight"][some] * plan.left[some] / (1 - self._rng.random(_CHUNK))
        return float(np.sort(priority)[-max(_CHUNK * count // len(plan.left), 1)])

    def _pack(self, threshold: float = 0) -> None:
        """Drops the flows that are done. One with fewer packets left than `threshold` stays by chance, and is scaled
        up to that many, so that any sum over the flows keeps its expected value.
        """
        kept = 0
        for start in range(0, len(self._plan.left), _CHUNK):
            chunk = self._plan.part(start, start + _CHUNK)
            if threshold:
                weight = chunk.rows.view(_ROW)["weight"]
                size = weight * chunk.left
                rows = np.flatnonzero(size > threshold * self._rng.random(len(size)))
                weight[rows] *= np.maximum(threshold / size[rows], 1)
            else:
                rows = np.flatnonzero(chunk.left)
            for room, held in zip(self._room.columns, chunk.columns, strict=True):
                room[kept : kept + len(rows)] = held.take(rows)
            kept += len(rows)
        self._plan, self._done = self._room.part(0, kept), 0
        if len(self._room.left) > 16 * kept + ROWS_AT_ONCE:
            self._make_room(2 * kept)

    def _make_room(self, count: int) -> None:
        self._room = _Plan.empty(count)
        held, self._plan = self._plan, self._room.part(0, len(self._plan.left))
        self._plan.copy_from(held)

    def _earliest(self) -> float:
        return float(self._plan.next.min(initial=self._samples[0][0] if self._samples else math.inf))

    def _next_step(self, earliest: float, until: float) -> tuple[float, NDArray[np.intp], NDArray[np.intp]]:
        """A time up to which the rows are few enough, the flows with rows before it, and how many each has."""
        end = min(until, earliest + self._stride)
        due = np.flatnonzero(self._plan.next < end)
        next_time, gap, left = self._plan.next[due], self._plan.gap[due], self._plan.left[due]
        while True:
            counts = np.minimum(np.ceil((end - next_time) / gap), left).astype(np.intp)
            if (total := counts.sum()) <= ROWS_AT_ONCE or end - earliest <= SLICE * 1.01:
                self._stride = min(max(end - earliest, SLICE) * max(0.8 * ROWS_AT_ONCE / (total + 1), 1), LONGEST_FLOW)
                return end, due, counts
            end = earliest + max(SLICE, (end - earliest) * min(0.5, max(0.05, ROWS_AT_ONCE / total)))
            still = np.flatnonzero(next_time < end)
            due, next_time, gap, left = due[still], next_time[still], gap[still], left[still]

    def _take_flows(self, due: NDArray[np.intp], counts: NDArray[np.intp]) -> Packets:
        """The next `counts[i]` rows of the plan's entry `due[i]`, all in order of time. The plan moves on."""
        plan, owners = self._plan, np.repeat(due, counts)
        numbers = np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts)
        times = plan.next[owners] + plan.gap[owners] * numbers
        order = _time_order(times)
        source = plan.rows.take(owners[order]).view(_ROW)
        columns: dict[str, Any] = {name: source[name].copy() for name in ("weight", *SHARED_COLUMNS)}
        # Near 1970, floats are finer than the order.
        times = np.maximum.accumulate(times[order])
        rows = Packets(time=times, lead=np.zeros(len(times), np.uint32), from_flows=True, **columns)
        rows.interfaces = source["interfaces"].copy() if source["interfaces"].any() else None
        plan.left[due] = left = plan.left[due] - counts
        plan.next[due] = np.where(left, plan.next[due] + plan.gap[due] * counts, math.inf)
        self._done += len(left) - int(np.count_nonzero(left))
        if self._done > len(plan.left) / 2:
            self._pack()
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
