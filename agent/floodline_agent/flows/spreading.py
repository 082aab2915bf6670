"""Spreads each flow over its duration, so that an export is not a spike, and gives out rows in time order."""

import heapq
import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.records import SHARED_COLUMNS, Flows
from floodline_agent.packets.columns import COLUMNS, Packets, concatenate

SLICE = 0.25
"""A flow gets a row this often, or one for each sampled packet if those are rarer."""
LONGEST_FLOW = 3600.0
"""Of a longer flow only the end is kept, at the flow's mean rate."""
ROWS_AT_ONCE = 100_000

# A row to repeat: `left` more times, `gap` seconds apart, from `next`.
_SCHEDULE = np.dtype(
    [("next", "f8"), ("gap", "f8"), ("left", "i4"), ("weight", "f4"), *((n, COLUMNS[n]) for n in SHARED_COLUMNS)]
)
# Opaque rows are copied several times faster than rows of fields.
_OPAQUE = np.dtype((np.void, _SCHEDULE.itemsize))


def kept_start(flows: Flows) -> NDArray[np.float64]:
    start: NDArray[np.float64] = np.maximum(flows["start"], flows["end"] - LONGEST_FLOW)
    return start


def _schedule(flows: Flows) -> NDArray[np.void]:
    start = kept_start(flows)
    duration = flows["end"] - start
    packets = flows["packets"] * LONGEST_FLOW / np.maximum(flows["end"] - flows["start"], LONGEST_FLOW)
    slices = np.maximum(np.ceil(duration / SLICE), 1)
    rows = np.minimum(np.ceil(packets), slices)
    # A flow's times are those of its first and last packet. A slice stands in the middle of its span.
    one_each = (rows > 1) & (packets <= slices)
    plan = np.empty(len(flows), _SCHEDULE)
    plan["gap"] = gap = np.maximum(duration / (rows - one_each), 1e-6)
    plan["next"], plan["left"] = start + gap / 2 * ~one_each, rows
    plan["weight"] = packets * flows["sampling"] / rows
    for name in SHARED_COLUMNS:
        plan[name] = flows[name]
    return plan


class Spreader:
    """Holds flows and samples until their time is released."""

    def __init__(self, most_flows: int | None = None) -> None:
        """Past `most_flows`, the lightest flows are thinned and those that stay are scaled up to make up for it."""
        self._most_flows = most_flows
        # The plan is the start of the room, so that adding to it seldom copies it.
        self._plan = self._room = np.empty(0, _SCHEDULE)
        self._samples: list[tuple[float, int, Packets]] = []
        self._sample_rows = 0
        self._rng = np.random.default_rng(0)
        # Every row before this time has been given out.
        self.released = -math.inf

    def add(self, flows: Flows, samples: Packets) -> None:
        if len(flows):
            self._append(_schedule(flows))
        rows = np.argsort(samples.time, kind="stable")
        # Samples pile up only behind another exporter's delay. The fuller the pile, the fewer join it.
        one_in = 2 ** min(4 * self._sample_rows // self._most_flows, 20) if self._most_flows else 1
        samples = samples.take(rows[self._rng.integers(one_in) :: one_in])
        if one_in > 1:
            samples.weight, samples.headers = samples.weight * np.float32(one_in), None
        self._hold(samples)

    def release(self, until: float) -> Iterator[Packets]:
        """The rows before `until`, in bounded batches. The caller may stop early, and go on later."""
        while (earliest := self._earliest()) < until:
            step_end, due, counts = self._next_step(earliest, until)
            parts = [part for part in (self._take_flows(due, counts), self._take_samples(step_end)) if len(part)]
            self.released = max(self.released, step_end)
            rows = concatenate(parts)
            yield rows.take(np.argsort(rows.time, kind="stable"))
        self.released = max(self.released, until)

    def _append(self, added: NDArray[np.void]) -> None:
        held, total = len(self._plan), len(self._plan) + len(added)
        if total > len(self._room):
            self._room = np.empty(2 * total, _SCHEDULE)
            self._room.view(_OPAQUE)[:held] = self._plan.view(_OPAQUE)
        self._room.view(_OPAQUE)[held:total] = added.view(_OPAQUE)
        self._plan = self._room[:total]
        if self._most_flows and len(self._plan) > self._most_flows:
            self._keep(self._plan["left"] > 0)
            if len(self._plan) > (count := self._most_flows * 3 // 4):
                self._thin(count)

    def _keep(self, rows: NDArray[np.bool_]) -> None:
        self._plan = self._room = self._plan.view(_OPAQUE).compress(rows).view(_SCHEDULE)

    def _thin(self, count: int) -> None:
        """Priority sampling (Duffield, Lund and Thorup): any sum over the flows keeps its expected value."""
        size = self._plan["weight"].astype(np.float64) * self._plan["left"]
        priority = size / (1 - self._rng.random(len(size)))
        threshold = np.partition(priority, -count - 1)[-count - 1]
        self._plan["weight"] *= np.maximum(threshold / size, 1)
        self._keep(priority > threshold)

    def _earliest(self) -> float:
        return float(self._plan["next"].min(initial=self._samples[0][0] if self._samples else math.inf))

    def _next_step(self, earliest: float, until: float) -> tuple[float, NDArray[np.intp], NDArray[np.intp]]:
        """A time up to which the rows are few enough, the flows with rows before it, and how many each has."""
        end = min(until, earliest + LONGEST_FLOW)
        due = np.flatnonzero(self._plan["next"] < end)
        next_time, gap, left = (self._plan[name][due] for name in ("next", "gap", "left"))
        while True:
            counts = np.minimum(np.ceil((end - next_time) / gap), left).astype(np.intp)
            if (total := counts.sum()) <= ROWS_AT_ONCE or end - earliest <= SLICE * 1.01:
                return end, due, counts
            end = earliest + max(SLICE, (end - earliest) * min(0.5, max(0.05, ROWS_AT_ONCE / total)))
            still = next_time < end
            due, next_time, gap, left = due[still], next_time[still], gap[still], left[still]

    def _take_flows(self, due: NDArray[np.intp], counts: NDArray[np.intp]) -> Packets:
        plan = self._plan
        source = plan.view(_OPAQUE)[np.repeat(due, counts)].view(_SCHEDULE)
        rows = Packets.zeros(len(source))
        rows.from_flows = True
        for name in ("weight", *SHARED_COLUMNS):
            getattr(rows, name)[:] = source[name]
        rows.time = source["next"] + source["gap"] * (
            np.arange(len(source)) - np.repeat(counts.cumsum() - counts, counts)
        )
        plan["left"][due] -= counts
        plan["next"][due] = np.where(plan["left"][due], plan["next"][due] + plan["gap"][due] * counts, math.inf)
        if np.count_nonzero(waiting := plan["left"] > 0) < len(plan) / 2:
            self._keep(waiting)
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
