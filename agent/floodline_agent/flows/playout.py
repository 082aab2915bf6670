"""Live flows come late. This decides how long a verdict waits for them, and where those that are later still go.

The watermark trails the clock by the time that an exporter takes to report a flow that has ended. A flow that
is still running is reported later than that, at its active timeout. Waiting for it would delay every verdict by a
minute, so it is played from the watermark on instead, at its true rate, and its next part follows it without overlap.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.memory import MOST_EXPORTERS, put_capped
from floodline_agent.flows.records import Export, Flows
from floodline_agent.flows.spreading import Spreader, kept_start
from floodline_agent.packets.columns import Packets, address_hash

MOST_FLOWS = 400_000
ROWS_PER_ADVANCE = 500_000
TOO_LATE = "flow that came too late"

_AGE_STEP = 0.5
_WAITED_FOR = 0.99
_HALF_LIFE = 60.0
_SHORT_FLOW = 2.0
# Long enough for the witness to judge the last rows.
_LAST_WINDOW = 1.5
_MOVED = np.dtype([("key", "u8"), ("end", "f8"), ("shift", "f8")])


@dataclass
class _Lateness:
    """A fading histogram of how old one exporter's flows are when they arrive."""

    heard: float
    ages: NDArray[np.float32] = field(default_factory=lambda: np.zeros(1, np.float32))
    delay: float = 0.0

    def add(self, now: float, ages: NDArray[np.float64]) -> None:
        fresh = np.bincount(np.ceil(ages / _AGE_STEP).astype(np.intp), minlength=len(self.ages)).astype(np.float32)
        fresh[: len(self.ages)] += self.ages * 0.5 ** (max(now - self.heard, 0) / _HALF_LIFE)
        self.ages, self.heard = fresh, now
        running = fresh.cumsum()
        self.delay = float(np.searchsorted(running, running[-1] * _WAITED_FOR) + 1) * _AGE_STEP


def _keys(flows: Flows) -> NDArray[np.uint64]:
    ports = flows["src_port"].astype(np.uint64) << 24 | flows["dst_port"].astype(np.uint64) << 8 | flows["protocol"]
    ends = address_hash(address_hash(flows["src_hi"], flows["src_lo"]), address_hash(flows["dst_hi"], flows["dst_lo"]))
    return address_hash(ends, ports)


class Playout:
    def __init__(self, max_delay: float) -> None:
        self._max_delay = max_delay
        self._spreader = Spreader(MOST_FLOWS)
        self._lateness: OrderedDict[str, _Lateness] = OrderedDict()
        self._moved = np.zeros(0, _MOVED)
        self._known_until = -math.inf

    @property
    def watermark(self) -> float:
        return self._spreader.released

    def delay(self, exporter: str) -> float:
        return lateness.delay if (lateness := self._lateness.get(exporter)) else 0.0

    def add(self, export: Export, now: float) -> None:
        flows, samples = export.flows.copy(), export.samples
        if not len(flows) and not len(samples):
            return
        # No flow ends after it is reported, whatever the exporter's clock says.
        ahead = np.maximum(flows["end"] - flows["received"], 0)
        flows["start"] -= ahead
        flows["end"] -= ahead
        ages = flows["received"] - np.maximum(flows["start"], flows["end"] - _SHORT_FLOW)
        lateness = self._lateness.get(export.exporter) or _Lateness(now)
        # Waiting cannot help a flow that is older than the longest wait.
        lateness.add(now, np.r_[ages[ages <= self._max_delay], np.zeros(len(samples))])
        put_capped(self._lateness, export.exporter, lateness, MOST_EXPORTERS)

        floor = max(self.watermark, now - self._max_delay)
        if late := int(np.count_nonzero(flows["end"] < floor)):
            export.counts.skipped[TOO_LATE] += late
            flows = flows[flows["end"] >= floor]
        self._move_late_starts(flows, floor)
        samples.time = np.maximum(samples.time, floor)
        self._spreader.add(flows, samples)
        self._known_until = max(self._known_until, flows["end"].max(initial=0), samples.time.max(initial=0))

    def advance(self, now: float) -> list[Packets]:
        delay = max((each.delay for each in self._lateness.values() if now - each.heard < self._max_delay), default=0)
        # While exporters are silent nothing is known, and what they send next may be about this very time.
        until = max(min(now - delay, self._known_until + _LAST_WINDOW), now - self._max_delay)
        batches, rows = [], 0
        for batch in self._spreader.release(until):
            batches.append(batch)
            if (rows := rows + len(batch)) > ROWS_PER_ADVANCE:
                break
        return batches

    def _move_late_starts(self, flows: Flows, floor: float) -> None:
        start = kept_start(flows)
        shift = np.maximum(floor - start, 0)
        moved = self._moved = self._moved[self._moved["end"] + self._moved["shift"] > floor]
        if not len(moved) and not shift.any():
            return
        keys = _keys(flows)
        if len(moved):
            before = moved[np.searchsorted(moved["key"], keys, side="right") - 1]
            follows = (before["key"] == keys) & (start > before["end"] - 1)
            shift = np.maximum(shift, follows * np.minimum(before["end"] + before["shift"] - start, before["shift"]))
        added = np.zeros(np.count_nonzero(shift), _MOVED)
        added["key"], added["end"], added["shift"] = keys[shift > 0], flows["end"][shift > 0], shift[shift > 0]
        moved = np.concatenate((moved, added))[-MOST_FLOWS:]
        self._moved = moved[np.argsort(moved["key"], kind="stable")]
        flows["start"] += shift
        flows["end"] += shift
