"""Learns an exporter's delay: the time that it takes to report a flow that has ended."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.records import Export

_AGE_STEP = 0.5
_WAITED_FOR = 0.99
_HALF_LIFE = 60.0
_SHORT_FLOW = 2.0
# The witness's window on flows, and the time over which that gap is made up.
_GAP, _CATCHING_UP = 4.0, 120.0


@dataclass
class Lateness:
    """A fading histogram of how old one exporter's flows are when they arrive."""

    heard: float
    ages: NDArray[np.float32] = field(default_factory=lambda: np.zeros(1, np.float32))
    delay: float = 0.0
    _newest: float = -math.inf
    _changed_view_at: float = -math.inf

    def measure(self, export: Export, now: float, max_delay: float) -> None:
        """No flow ends after it is reported, whatever the exporter's clock says: one that does is moved back."""
        flows = export.flows
        start, end, received = (flows[name].copy() for name in ("start", "end", "received"))
        if (end > received).any():
            ahead = np.maximum(end - received, 0)
            flows["start"], flows["end"] = start, end = start - ahead, end - ahead
        export.samples.time = np.minimum(export.samples.time, now)
        ages = received - np.maximum(start, end - _SHORT_FLOW)
        # Waiting cannot help a flow that is older than the longest wait.
        steps = np.ceil(ages.compress(ages <= max_delay) / _AGE_STEP).astype(np.intp)
        fresh = np.bincount(steps, minlength=len(self.ages)).astype(np.float32)
        fresh[0] += len(export.samples)
        fresh[: len(self.ages)] += self.ages * 0.5 ** (max(now - self.heard, 0) / _HALF_LIFE)
        self.ages, self.heard = fresh, now
        running = fresh.cumsum()
        self.delay = float(np.searchsorted(running, running[-1] * _WAITED_FOR) + 1) * _AGE_STEP

    def leave_gap(self, export: Export, changed_view: bool) -> None:
        """Puts off the first flows in a new view until the old one's window has passed, or both would show the rate."""
        flows, samples = export.flows, export.samples
        if changed_view:
            self._changed_view_at = self._newest
        self._newest = max(self._newest, flows["end"].max(initial=0), samples.time.max(initial=0))
        if self._newest < self._changed_view_at + 2 * _CATCHING_UP:
            for times in (flows["start"], flows["end"], samples.time):
                times += _GAP * np.clip(1 - (times - self._changed_view_at) / _CATCHING_UP, 0, 1)
