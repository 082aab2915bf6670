"""Live flows come late. This decides how long a verdict waits for them, and where those that are later still go.

The watermark trails the clock by the time that an exporter takes to report a flow that has ended. A flow that
is still running is reported later than that, at its active timeout. Waiting for it would delay every verdict by a
minute, so it is played from the watermark on instead, at its true rate, and its next part follows it without overlap.
"""

import math

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.records import Export, Flows, flow_keys, no_flows
from floodline_agent.flows.timing.spreading import SLICE, Spreader
from floodline_agent.flows.timing.tables import stable_order
from floodline_agent.packets.columns import Packets

MOST_FLOWS = 400_000
ROWS_PER_ADVANCE = 500_000
LONGEST_PLAY = 300.0
"""Of a flow that began before the watermark. It may have ended since, so it is not played for longer than this."""
TOO_LATE = "flow that came too late"

# Long enough for the witness to judge the last rows.
_LAST_WINDOW = 1.5


class Mover:
    """Moves flows that began before a floor up to it, and each one's next part up to its new end."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint64)
        # For each key, the flow's true end and how far it was moved.
        self._moves = np.zeros((0, 2))
        self._recent: list[tuple[NDArray[np.uint64], NDArray[np.float64]]] = []
        self._indexed = -math.inf

    def move(self, flows: Flows, floor: float, fewest: int) -> None:
        """Delays lasting flows in place, so that none starts before `floor` or overlaps its own earlier part.

        In a crowd, only the parts of flows with the `fewest` packets or more are worth keeping apart.
        """
        began, end, packets = (flows[name].copy() for name in ("start", "end", "packets"))
        start = np.maximum(began, np.minimum(floor, end - LONGEST_PLAY))
        cut = np.flatnonzero(start > began)
        flows["packets"][cut] = packets[cut] * ((end - start)[cut] / (end - began)[cut])
        shift = np.maximum(floor - start, 0)
        rows = np.flatnonzero((end > began) & (np.ceil(packets) >= fewest))
        keys = flow_keys(flows.take(rows))
        if len(self._keys):
            # In order, each search starts where the last one ended.
            order = stable_order(keys)
            found = np.searchsorted(self._keys, keys[order], side="right") - 1
            known = self._keys[found] == keys[order]
            parts, (last_end, moved_by) = rows[order[known]], self._moves[found[known]].T
            follows = start[parts] > last_end - 1
            shift[parts] = np.maximum(shift[parts], follows * np.minimum(last_end + moved_by - start[parts], moved_by))
        flows["start"], flows["end"] = start + shift, end + shift
        if (moved := shift[rows] > 0).any():
            self._recent.append((keys[moved], np.column_stack((end[rows[moved]], shift[rows[moved]]))))

    def forget_before(self, floor: float, now: float) -> None:
        """Also indexes the latest moves. A flow's parts come a second apart, so the index need not be any fresher."""
        if now - self._indexed < 0.9:
            return
        self._indexed = now
        playing = self._moves[:, 0] + self._moves[:, 1] > floor
        parts = [(self._keys[playing], self._moves.compress(playing, axis=0)), *self._recent]
        keys, moves = (np.concatenate(column)[-MOST_FLOWS:] for column in zip(*parts, strict=True))
        order = stable_order(keys)
        self._keys, self._moves, self._recent = keys[order], moves.take(order, axis=0), []


class JitterBuffer:
    """Of one view."""

    def __init__(self, max_delay: float, mover: Mover) -> None:
        self._max_delay, self._mover = max_delay, mover
        self._spreader = Spreader(MOST_FLOWS)
        self._known_until = -math.inf

    @property
    def watermark(self) -> float:
        return self._spreader.released

    def add(self, export: Export, now: float) -> None:
        flows, samples = export.flows, export.samples
        floor = max(self.watermark, now - self._max_delay)
        if late := int(np.count_nonzero(flows["end"] < floor)):
            export.counts.skipped[TOO_LATE] += late
            flows = flows.compress(flows["end"] >= floor)
        if len(flows):
            self._mover.move(flows, floor, self._spreader.coarseness)
        samples.time = np.maximum(samples.time, floor)
        self._spreader.add(flows, samples)
        self._known_until = max(self._known_until, flows["end"].max(initial=0), samples.time.max(initial=0))

    def add_rows(self, rows: Packets) -> None:
        """Those that a faster view has played."""
        rows.time, rows.headers = np.maximum(rows.time, self.watermark), None
        self._spreader.add(no_flows(), rows)
        self._known_until = max(self._known_until, rows.time.max())

    def advance(self, now: float, delay: float) -> list[Packets]:
        # While exporters are silent nothing is known, and what they send next may be about this very time.
        until = max(min(now - delay, self._known_until + _LAST_WINDOW), now - self._max_delay)
        # The witness judges whole ticks.
        if (until := math.floor(until / SLICE) * SLICE) <= self.watermark:
            return []
        batches, rows = [], 0
        for batch in self._spreader.release(until):
            batches.append(batch)
            if (rows := rows + len(batch)) > ROWS_PER_ADVANCE:
                break
        return batches
