"""From one forest's scores to its ballots: overwhelming evidence needs one window, weak evidence several."""

import operator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import Groups
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import Lane

SURE_SCORE = 0.85
# One window convicts if it reaches all of one row: a score, packets, times its floor, and rows of input.
OVERWHELMING = ((0.95, 400, 3, 24), (SURE_SCORE, 600, 3, 24), (0.75, 2000, 10, 500))
# So few sampled acknowledgements may as well be a download's.
FEWEST_SEGMENTS = 32
# Seconds for which lesser evidence must last.
PERSISTENCE = 2.0
LONG_PERSISTENCE = 5.0
FEWEST_WINDOWS = 3
# A ballot stands while the score stays above this share of the threshold.
HOLD = 0.7
LONGEST_PAUSE = 5.0
# Held connections send nothing until their next scrap is due.
_LONGEST_HELD_PAUSE = 130.0


@dataclass(slots=True)
class _Run:
    first_packet: float
    expires: float
    last: float
    seconds: float = 0
    windows: int = 0
    convicted: bool = False


class Ballots:
    """Follows each group that the forest suspects. There are as few of those as there are groups in a window."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self._runs: dict[int, _Run] = {}

    @property
    def is_idle(self) -> bool:
        return not self._runs

    def cast(
        self,
        groups: Groups,
        scores: NDArray[np.float32],
        may_be_faint: NDArray[np.bool_],
        connected: NDArray[np.bool_],
        end: float,
    ) -> dict[int, float]:
        """The groups that get a ballot, each with its first packet.

        `may_be_faint` lifts a group's floor. `connected` says that its segments belong to real connections.
        """
        self._runs = {key: run for key, run in self._runs.items() if run.last - LONGEST_PAUSE <= end <= run.expires}
        convicted = {}
        for index, (key, score) in enumerate(zip(groups.key.tolist(), scores.tolist(), strict=True)):
            run = self._runs.get(key)
            if score < self.threshold * HOLD:
                if run and not run.convicted:
                    del self._runs[key]
                continue
            lane = int(groups.lane[index])
            if score >= self.threshold and not (run and run.convicted):
                run = self._runs[key] = run or _begin(groups.rows_of(index), lane, end)
                run.convicted = _convicts(run, groups, index, score, bool(may_be_faint[index]), bool(connected[index]))
            if run:
                run.last, run.expires = end, end + (_LONGEST_HELD_PAUSE if lane == Lane.HELD else LONGEST_PAUSE)
                if run.convicted:
                    convicted[index] = run.first_packet
        return convicted


def _begin(rows: Rows, lane: int, end: float) -> _Run:
    return _Run(float(rows["time"].min()) if lane == Lane.HELD else onset(rows), end, end)


def _convicts(run: _Run, groups: Groups, index: int, score: float, may_be_faint: bool, connected: bool) -> bool:
    rows, lane, floor = groups.rows_of(index), int(groups.lane[index]), groups.floor[index]
    faint = groups.rate[index] < floor
    records = rows["records"].sum()
    if (faint and not may_be_faint) or (lane == Lane.TCP and records < FEWEST_SEGMENTS and not rows["from_flows"][0]):
        return False
    if lane == Lane.HELD:
        # Seconds of waiting are already in the features.
        return not faint or score >= SURE_SCORE
    # Only time in which packets came counts: one burst stays in the window for a while, but is still one burst.
    times = rows["time"]
    newest = float(times.max())
    if run.windows == 0 or newest > run.last:
        run.seconds += min(newest - (run.last if run.windows else run.first_packet), 1)
        run.windows += 1
    # Requests come in bursts whenever pages load. Forged segments to a web port only look like requests.
    if faint or (lane == Lane.WEB_REQUEST and (connected or score < SURE_SCORE)):
        return run.seconds >= LONG_PERSISTENCE
    evidence = (score, groups.packets[index], groups.packets[index] / floor, records)
    overwhelming = any(all(map(operator.ge, evidence, least)) for least in OVERWHELMING)
    return bool(overwhelming or (run.seconds >= PERSISTENCE and run.windows >= FEWEST_WINDOWS))


def onset(rows: Rows) -> float:
    """When the traffic rose: the packet before which it lagged furthest behind half its mean rate."""
    order = np.argsort(rows["time"], kind="stable")
    times, weight = rows["time"][order], rows["weight"][order]
    before = np.cumsum(weight) - weight
    lag = (times - times[0]) / max(times[-1] - times[0], 1e-6) / 2 - before / weight.sum()
    return float(times[lag.argmax()])
