"""Steady traffic from steady sources, such as pollers and health checks, which headers alone can make suspect."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.breadth import MOST_WIDE_CANDIDATES
from floodline_agent.detect.measure.candidates import ADDRESS, Candidates
from floodline_agent.detect.measure.features.change import Past
from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.usual.baseline import TRUSTED_AFTER, Baseline, subject_keys

_REGULAR_SHARE = 0.85
_ABOVE_PEAK = 1.5
# Suspect traffic that is heavier than this never becomes the usual.
_MODEST_PACKETS, _MODEST_BITS = 2000, 10e6
_THERE_FROM_THE_START = 120


def are_usual(candidates: Candidates, past: Past) -> NDArray[np.bool_]:
    """From the usual sources, and at no more than about their usual peak."""
    is_within = candidates.rate <= _ABOVE_PEAK * past.peak_packets_per_second
    return np.asarray(past.is_trusted & is_within & (past.regular_share >= _REGULAR_SHARE))


class Probation:
    """Baselines learn nothing from suspect traffic. The way in is for modest, well-formed traffic that was there when
    watching began, or that an admin ruled a false alarm, and that still comes from the same sources ten minutes on."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._watching_since: float | None = None
        # For each candidate's key: when its probation began, and its highest rate in the first half.
        self._serving: dict[int, tuple[float, float]] = {}

    def begin(self, now: float) -> None:
        if self._watching_since is None:
            self._watching_since = now

    def follow(
        self,
        candidates: Candidates,
        features: NDArray[np.float32],
        past: Past,
        doubted: NDArray[np.bool_],
        excepted: Collection[np.uint64],
        now: float,
    ) -> None:
        is_early = abs(now - (self._watching_since or 0)) <= _THERE_FROM_THE_START
        if not (is_early or excepted or self._serving):
            return
        is_modest = (candidates.rate <= _MODEST_PACKETS) & (2 ** features[:, COLUMN["bit_rate"]] <= _MODEST_BITS)
        faults = features[:, [COLUMN[f"{fault}_share"] for fault in ("senseless", "amplified", "rebuffed", "unopened")]]
        # A poller's replies count as half amplified.
        is_fit = doubted & is_modest & (faults.max(axis=1) <= 0.6) & (candidates.level == ADDRESS)
        for index in np.flatnonzero(is_fit).tolist():
            key, rows, rate = int(candidates.key[index]), candidates.rows_of(index), float(candidates.rate[index])
            if key not in self._serving:
                may_begin = (is_early and not past.is_trusted[index]) or subject_keys(rows[:1])[0] in excepted
                if not may_begin or len(self._serving) >= MOST_WIDE_CANDIDATES:
                    continue
            began, peak = self._serving.get(key, (now, 0))
            # A burst may lie across two windows now, and in one later.
            highest = max(peak, rate, min(2 ** float(features[index, COLUMN["pace"]]), 2 * rate))
            self._serving[key] = began, highest if now - began < TRUSTED_AFTER / 2 else peak
            self._baseline.regulars.note(rows)
            if now - began >= TRUSTED_AFTER:
                del self._serving[key]
                if past.regular_share[index] >= _REGULAR_SHARE and rate <= _ABOVE_PEAK * peak:
                    self._baseline.adopt(rows[:1], peak)
