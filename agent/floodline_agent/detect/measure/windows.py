"""Turns packets into windows with features: all of the witness that training shares."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure import sample
from floodline_agent.detect.measure.breadth import Breadth
from floodline_agent.detect.measure.candidates import Census, Groups, find_groups
from floodline_agent.detect.measure.conntrack import Conversations
from floodline_agent.detect.measure.features import FEATURES, compute_features
from floodline_agent.detect.measure.hashing import row_keys
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.slow_requests import HeldConnections
from floodline_agent.detect.measure.thinning import Condenser
from floodline_agent.detect.measure.ticks import SPARSE_WEIGHT, Step
from floodline_agent.detect.measure.traffic_class import Lane, lanes_of
from floodline_agent.packets.columns import Packets, concatenate

WINDOW = 1.0
# Samples and flow records say little in one second.
SPARSE_WINDOW = 4.0
# Shared among thousands of addresses, even a fine sample leaves each of them little.
_WIDE_SPARSE_WEIGHT = 8
_NEXT_TO_NOTHING = 4
_CONDENSED_ROWS = 4096
_RECENT_CHUNKS, _RECENT_ROWS = 6, sample.CHUNK_ROWS * 2


@dataclass(frozen=True, slots=True)
class Chunk:
    """Packets as they came, for what a sample cannot give: raw headers, and the count of sources."""

    packets: Packets
    lanes: NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Window:
    """What is judged at the end of a step."""

    start: float
    end: float
    # The step's own traffic, and that of the sliding window which ends with it.
    fresh: Rows
    rows: Rows
    groups: Groups | None
    features: NDArray[np.float32]
    conversations: Conversations
    census: Census


class Observer:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._conversations = Conversations()
        self._held = HeldConnections()
        self._rows = sample.NO_ROWS
        self._fresh: list[Rows] = []
        self._condensed: list[tuple[Packets, NDArray[np.uint8], NDArray[np.float32]]] = []
        self._sparse = False
        self.condenser = Condenser()
        self.breadth = Breadth()
        self.recent: deque[Chunk] = deque()

    def observe(self, events: Iterator[Packets | Step]) -> Iterator[Chunk | Window]:
        for event in events:
            if isinstance(event, Step):
                yield self._window(event)
            else:
                yield self._count(event)

    def _count(self, packets: Packets) -> Chunk:
        chunk = Chunk(packets, lanes_of(packets))
        rest, lanes, scale = self.condenser.condense(packets, chunk.lanes)
        if scale is None or packets.from_flows:
            self._add_condensed()
            self._add(rest, lanes, scale)
        else:
            # So little is left of each chunk that several share the fixed cost of following it.
            rest.headers = None
            if sum(len(part[0]) for part in self._condensed) + len(rest) > _CONDENSED_ROWS:
                self._add_condensed()
            self._condensed.append((rest, lanes, scale))
        sparse_weight = _WIDE_SPARSE_WEIGHT if self.breadth.is_wide else SPARSE_WEIGHT
        self._sparse = packets.from_flows or bool(packets.weight[0] >= sparse_weight <= packets.weight.min())
        self.recent.append(chunk)
        while len(self.recent) > _RECENT_CHUNKS or sum(len(old.packets) for old in self.recent) > _RECENT_ROWS:
            self.recent.popleft()
        return chunk

    def _add_condensed(self) -> None:
        if self._condensed:
            packets, lanes, scales = zip(*self._condensed, strict=True)
            self._condensed = []
            self._add(concatenate(packets), np.concatenate(lanes), np.concatenate(scales))

    def _add(self, packets: Packets, lanes: NDArray[np.uint8], scale: NDArray[np.float32] | None) -> None:
        keys, place = row_keys(packets), self._scope.place(packets, scale)
        # A stray packet or two, years from any other, must not cost what a window does.
        if len(packets) > _NEXT_TO_NOTHING or self._held.waiting or packets.weight[0] > 1:
            self._conversations.sort(packets, keys, lanes, packets.time[-1])
            if place.allowed is not None:
                lanes[place.allowed] = Lane.UNJUDGED
            self._held.update(packets, keys, lanes, self._conversations)
        rows, chosen = sample.draw(packets, keys, lanes, place.watched, whole=self.breadth.is_wide)
        if scale is not None:
            sample.scale_up(rows, scale[chosen])
        if place.outbound is not None:
            rows["outbound"] = place.outbound[chosen]
        if place.allowed is not None:
            rows["allowed"] = place.allowed[chosen]
        self._fresh.append(rows)
        if sum(map(len, self._fresh)) > self.breadth.most_rows:
            self._fresh = [sample.thin(sample.join(self._fresh), self.breadth.most_rows)]

    def _window(self, step: Step) -> Window:
        self._add_condensed()
        seconds = SPARSE_WINDOW if self._sparse else WINDOW
        fresh, self._fresh = sample.join(self._fresh), []
        parts = (self._rows, fresh)
        rows = sample.join(
            [sample.select(p, (p["time"] >= step.end - seconds) & (p["time"] <= step.end)) for p in parts]
        )
        self._rows = rows = sample.thin(rows, self.breadth.most_rows)
        held = self._held.rows(step.end)
        judged = sample.join([rows, self._scope.keep_watched(held)]) if len(held) else rows
        groups, census = find_groups(judged, step.start, step.end, self.breadth.most_groups)
        if groups is None:
            features = np.zeros((0, len(FEATURES)), np.float32)
        else:
            features = compute_features(groups, rows, self._conversations, step.end)
        return Window(step.start, step.end, fresh, rows, groups, features, self._conversations, census)
