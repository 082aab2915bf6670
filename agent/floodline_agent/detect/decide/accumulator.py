"""From one forest's scores to its verdicts: strong evidence needs one window, weak evidence several."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import Candidates
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.slow_requests import FORGET_AFTER
from floodline_agent.detect.measure.traffic_class import TrafficClass

# Seconds for which a score must last: a high one, and one at the threshold or of traffic that is below its floor.
PATIENCE, LONG_PATIENCE = 2.0, 5.0
# At this score one window is enough, if it has this many packets, and rows of input behind them.
SURE, ENOUGH_PACKETS, ENOUGH_RECORDS = 0.95, 350, 48
# A verdict of attack stands while the score stays above this share of the threshold.
HOLD = 0.7
_DOUBT_COSTS = 0.25


@dataclass(slots=True)
class _Run:
    first_packet: float
    expires: float
    last: float
    # A verdict of attack takes 1.
    evidence: float = 0


class Accumulator:
    """Follows each candidate that the forest suspects. A window caps how many of those there are."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self._runs: dict[int, _Run] = {}

    @property
    def is_idle(self) -> bool:
        return not self._runs

    def convict(
        self,
        candidates: Candidates,
        scores: NDArray[np.float32],
        may_be_faint: NDArray[np.bool_],
        bursty: NDArray[np.bool_],
        end: float,
    ) -> dict[int, float]:
        """The candidates that get a verdict of attack, each with its first packet.

        `may_be_faint` lifts a candidate's floor. `bursty` says that one heavy window of it proves nothing.
        """
        self._runs = {key: run for key, run in self._runs.items() if run.last - LONG_PATIENCE <= end <= run.expires}
        convicted = {}
        for index, (key, score) in enumerate(zip(candidates.key.tolist(), scores.tolist(), strict=True)):
            run = self._runs.get(key)
            if run and run.evidence < 1 and score < self.threshold:
                # Doubt wears the evidence down, so that rare blips cannot add up. A surely honest window ends it.
                run.evidence -= _DOUBT_COSTS * (self.threshold - score)
                if run.evidence < 0 or score <= 1 - self.threshold:
                    del self._runs[key]
                    continue
            if score < self.threshold * HOLD:
                continue
            is_slow = int(candidates.traffic_class[index]) == TrafficClass.SLOW_REQUEST
            if score >= self.threshold and not (run and run.evidence >= 1):
                run = self._runs[key] = run or _begin(candidates.rows_of(index), is_slow, end)
                if candidates.rate[index] >= candidates.floor[index] or may_be_faint[index]:
                    run.evidence += self._evidence(run, candidates, index, score, bursty[index])
            if run:
                # Slow requests send nothing until their next partial write is due.
                run.last, run.expires = end, end + (FORGET_AFTER if is_slow else LONG_PATIENCE)
                if run.evidence >= 1:
                    convicted[index] = run.first_packet
        return convicted

    def _evidence(self, run: _Run, candidates: Candidates, index: int, score: float, is_bursty: bool) -> float:
        """What one window adds."""
        rows, packets, floor = candidates.rows_of(index), candidates.packets[index], candidates.floor[index]
        is_faint = candidates.rate[index] < floor
        if int(candidates.traffic_class[index]) == TrafficClass.SLOW_REQUEST:
            # Seconds of waiting are already in the features.
            return float(not is_faint or score >= SURE)
        # Only time in which packets came counts: one burst stays in the window for a while, but is still one burst.
        seconds = min(max(float(rows["time"].max()) - run.last, 0), 1)
        patience = np.interp(score, (self.threshold, (1 + self.threshold) / 2), (LONG_PATIENCE, PATIENCE))
        lasted = seconds / (LONG_PATIENCE if is_faint else float(patience))
        if score >= SURE and packets >= max(ENOUGH_PACKETS, 2 * floor) and not (is_faint or is_bursty):
            # A few samples can look like anything, so they have to add up.
            return max(lasted, float(rows["records"][rows["time"] >= run.last].sum()) / ENOUGH_RECORDS)
        return lasted


def _begin(rows: Rows, is_slow: bool, end: float) -> _Run:
    first_packet = float(rows["time"].min()) if is_slow else onset(rows)
    return _Run(first_packet, end, first_packet)


def onset(rows: Rows) -> float:
    """When the traffic rose: the packet before which it lagged furthest behind half its mean rate."""
    order = np.argsort(rows["time"], kind="stable")
    times, weight = rows["time"][order], rows["weight"][order]
    before = np.cumsum(weight) - weight
    lag = (times - times[0]) / max(times[-1] - times[0], 1e-6) / 2 - before / weight.sum()
    return float(times[lag.argmax()])
