"""From one forest's scores to its verdicts: overwhelming evidence needs one window, weak evidence several."""

import operator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import Candidates
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import TrafficClass

SURE_SCORE = 0.85
# One window convicts if it reaches all of one row: a score, packets, times its floor, and rows of input.
OVERWHELMING = ((0.95, 400, 3, 24), (SURE_SCORE, 600, 3, 24), (0.75, 2000, 10, 500))
# So few sampled acknowledgements may as well be a download's.
FEWEST_SEGMENTS = 32
# Seconds for which lesser evidence must last.
PERSISTENCE = 2.0
LONG_PERSISTENCE = 5.0
FEWEST_WINDOWS = 3
# An attack verdict stands while the score stays above this share of the threshold.
HOLD = 0.7
LONGEST_PAUSE = 5.0
# Slow requests send nothing until their next partial write is due.
_LONGEST_SLOW_PAUSE = 130.0


@dataclass(slots=True)
class _Run:
    first_packet: float
    expires: float
    last: float
    seconds: float = 0
    windows: int = 0
    convicted: bool = False


class Debouncer:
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
        connected: NDArray[np.bool_],
        end: float,
    ) -> dict[int, float]:
        """The candidates that get an attack verdict, each with its first packet.

        `may_be_faint` lifts a candidate's floor. `connected` says that its segments belong to real connections.
        """
        self._runs = {key: run for key, run in self._runs.items() if run.last - LONGEST_PAUSE <= end <= run.expires}
        convicted = {}
        for index, (key, score) in enumerate(zip(candidates.key.tolist(), scores.tolist(), strict=True)):
            run = self._runs.get(key)
            if score < self.threshold * HOLD:
                if run and not run.convicted:
                    del self._runs[key]
                continue
            is_slow = int(candidates.traffic_class[index]) == TrafficClass.SLOW_REQUEST
            if score >= self.threshold and not (run and run.convicted):
                run = self._runs[key] = run or _begin(candidates.rows_of(index), is_slow, end)
                run.convicted = _convicts(run, candidates, index, score, may_be_faint[index], connected[index])
            if run:
                run.last, run.expires = end, end + (_LONGEST_SLOW_PAUSE if is_slow else LONGEST_PAUSE)
                if run.convicted:
                    convicted[index] = run.first_packet
        return convicted


def _begin(rows: Rows, is_slow: bool, end: float) -> _Run:
    return _Run(float(rows["time"].min()) if is_slow else onset(rows), end, end)


def _convicts(run: _Run, candidates: Candidates, index: int, score: float, may_be_faint: bool, connected: bool) -> bool:
    rows, traffic_class = candidates.rows_of(index), int(candidates.traffic_class[index])
    floor, records = candidates.floor[index], rows["records"].sum()
    faint = candidates.rate[index] < floor
    too_few_segments = traffic_class == TrafficClass.TCP and records < FEWEST_SEGMENTS and not rows["from_flows"][0]
    if (faint and not may_be_faint) or too_few_segments:
        return False
    if traffic_class == TrafficClass.SLOW_REQUEST:
        # Seconds of waiting are already in the features.
        return not faint or score >= SURE_SCORE
    # Only time in which packets came counts: one burst stays in the window for a while, but is still one burst.
    times = rows["time"]
    newest = float(times.max())
    if run.windows == 0 or newest > run.last:
        run.seconds += min(newest - (run.last if run.windows else run.first_packet), 1)
        run.windows += 1
    # Requests come in bursts whenever pages load. Forged segments to a web port only look like requests.
    if faint or (traffic_class == TrafficClass.WEB_REQUEST and (connected or score < SURE_SCORE)):
        return run.seconds >= LONG_PERSISTENCE
    evidence = (score, candidates.packets[index], candidates.packets[index] / floor, records)
    overwhelming = any(all(map(operator.ge, evidence, least)) for least in OVERWHELMING)
    return bool(overwhelming or (run.seconds >= PERSISTENCE and run.windows >= FEWEST_WINDOWS))


def onset(rows: Rows) -> float:
    """When the traffic rose: the packet before which it lagged furthest behind half its mean rate."""
    order = np.argsort(rows["time"], kind="stable")
    times, weight = rows["time"][order], rows["weight"][order]
    before = np.cumsum(weight) - weight
    lag = (times - times[0]) / max(times[-1] - times[0], 1e-6) / 2 - before / weight.sum()
    return float(times[lag.argmax()])
