"""Turns packets into windows with features: all of the witness that training shares."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure import sample
from floodline_agent.detect.measure.breadth import MOST_WIDE_ROWS, Breadth
from floodline_agent.detect.measure.candidates import LOWEST_JUDGED, Candidates, Census, find_candidates
from floodline_agent.detect.measure.conntrack import Conntrack
from floodline_agent.detect.measure.crowd import Crowd
from floodline_agent.detect.measure.features.compute import compute_features
from floodline_agent.detect.measure.features.names import WINDOW_FEATURES
from floodline_agent.detect.measure.hashing import row_keys
from floodline_agent.detect.measure.lulls import Lull
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.slow_requests import SlowRequests
from floodline_agent.detect.measure.thinning import Thinner
from floodline_agent.detect.measure.ticks import SPARSE_WEIGHT, Event, Step
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, FLOOR_OF_CLASS, FLOORS, TrafficClass, classes_of
from floodline_agent.packets.columns import Packets, concatenate

WINDOW = 1.0
# Samples and flow records say little in one second.
SPARSE_WINDOW = 4.0
# Shared among thousands of addresses, even a fine sample leaves each of them little.
_WIDE_SPARSE_WEIGHT = 8
_NEXT_TO_NOTHING = 4
_STREAMS_REST = 2.0
_THINNED_ROWS = 4096
_RECENT_CHUNKS, _RECENT_ROWS = 6, sample.CHUNK_ROWS * 2


@dataclass(frozen=True, slots=True)
class Chunk:
    """Packets as they came, for what a sample cannot give: raw headers, and the count of sources."""

    packets: Packets
    classes: NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Window:
    """What is judged at the end of a step."""

    start: float
    end: float
    # The step's own traffic, and that of the sliding window which ends with it.
    fresh: Rows
    rows: Rows
    candidates: Candidates | None
    features: NDArray[np.float32]
    conntrack: Conntrack
    census: Census
    is_cut_short: bool


@dataclass(frozen=True, slots=True)
class Rest:
    """A lull whose conversations have been followed, with a sample of it and the length of its windows."""

    lull: Lull
    rows: Rows
    window: float


class WindowBuilder:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._conntrack = Conntrack()
        self._slow_requests = SlowRequests()
        self._rows = sample.NO_ROWS
        self._fresh: list[Rows] = []
        self._thinned: list[tuple[Packets, NDArray[np.uint8], NDArray[np.float32]]] = []
        self._sparse = False
        # Whether the forests found nothing in the TCP streams when they last looked; when that was, and at how many.
        self.streams_are_calm = False
        self._streams_judged = 0.0, 0.0
        # While this is set, steps of samples or flows are judged a whole window at a time, if it finds them calm.
        self.finds_calm: Callable[[Window], bool] | None = None
        self._unjudged: list[tuple[Step, Rows]] = []
        self.thinner = Thinner()
        self._crowd, self._is_crowd = Crowd(), False
        self.breadth = Breadth()
        self.recent: deque[Chunk] = deque()

    @property
    def has_waiting_requests(self) -> bool:
        """Enough to be judged. They grow slow with no packet to tell of it."""
        return self._slow_requests.waiting >= FLOORS[TrafficClass.SLOW_REQUEST] * LOWEST_JUDGED

    @property
    def _most_rows(self) -> int:
        """A crowd's sample is small already, and a sample of that would lose the replies of its busy addresses."""
        return MOST_WIDE_ROWS if self._is_crowd else self.breadth.most_rows

    @property
    def _seconds(self) -> float:
        return SPARSE_WINDOW if self._sparse else WINDOW

    def feed(self, events: Iterator[Event]) -> Iterator[Chunk | Window | Rest]:
        for event in events:
            if isinstance(event, Lull):
                yield self._rest(event)
            elif isinstance(event, Step):
                yield from self._end_step(event)
            else:
                yield self._count(event)

    def catch_up(self) -> Iterator[Window]:
        """The steps that have waited: as one window if that is calm, and otherwise each by itself."""
        steps, self._unjudged, before = self._unjudged, [], self._rows
        if len(steps) > 1 and self.finds_calm and self._sparse:
            whole = replace(steps[-1][0], start=steps[0][0].start)
            if self.finds_calm(window := self._window(whole, sample.join([fresh for _, fresh in steps]))):
                yield window
                return
            self._rows = before
        del before
        while steps:
            yield self._window(*steps.pop(0))

    def _end_step(self, step: Step) -> Iterator[Window]:
        self._add_thinned()
        if self._unjudged and not 0 < step.end - self._unjudged[0][0].start <= self._seconds:
            yield from self.catch_up()
        self._unjudged.append((step, self._take_fresh()))
        if not (self.finds_calm and step.may_wait and step.end - self._unjudged[0][0].start <= self._seconds - 1):
            yield from self.catch_up()

    def _rest(self, lull: Lull) -> Rest:
        """The next step's window may reach back into it, so its end is then sampled by itself."""
        packets = lull.packets
        cut = int((packets.time >= lull.end - SPARSE_WINDOW).argmax()) if self._sparse else 0
        for part in (packets.take(slice(cut)), packets.take(slice(cut, None))) if cut else (packets,):
            self._count(part)
        fresh = self._take_fresh()
        self._rows = fresh if self._sparse else sample.NO_ROWS
        return Rest(lull, fresh, self._seconds)

    def _count(self, packets: Packets) -> Chunk:
        chunk = Chunk(packets, classes_of(packets))
        # A crowd's sample thins its floods too.
        whole = packets, chunk.classes, None
        rest, classes, scale = whole if self._is_crowd else self.thinner.thin(packets, chunk.classes)
        rest, classes, scale = self._sample_crowd(rest, classes, scale)
        if scale is None or packets.from_flows:
            self._add_thinned()
            self._add(rest, classes, scale)
        else:
            # So little is left of each chunk that several share the fixed cost of following it.
            rest.headers = None
            if sum(len(part[0]) for part in self._thinned) + len(rest) > _THINNED_ROWS:
                self._add_thinned()
            self._thinned.append((rest, classes, scale))
        sparse_weight = _WIDE_SPARSE_WEIGHT if self.breadth.is_wide else SPARSE_WEIGHT
        # The first weight usually settles it, and spares the search for the least.
        is_sampled = packets.weight[0] >= sparse_weight and packets.weight.min() >= sparse_weight
        self._sparse = packets.from_flows or bool(is_sampled)
        self.recent.append(chunk)
        while len(self.recent) > _RECENT_CHUNKS or sum(len(old.packets) for old in self.recent) > _RECENT_ROWS:
            self.recent.popleft()
        return chunk

    def _sample_crowd(
        self, packets: Packets, classes: NDArray[np.uint8], scale: NDArray[np.float32] | None
    ) -> tuple[Packets, NDArray[np.uint8], NDArray[np.float32] | None]:
        is_sparse = packets.from_flows or packets.weight[0] >= SPARSE_WEIGHT
        scales = self._crowd.scales(packets, classes, scale, self.breadth.is_wide_attack) if is_sparse else None
        self._is_crowd = scales is not None
        if scales is None or not len(kept := np.flatnonzero(scales > 0)):
            return packets, classes, scale
        return packets.take(kept), classes[kept], scales[kept] * (1 if scale is None else scale[kept])

    def _add_thinned(self) -> None:
        if self._thinned:
            packets, classes, scales = zip(*self._thinned, strict=True)
            self._thinned = []
            self._add(concatenate(packets), np.concatenate(classes), np.concatenate(scales))

    def _add(self, packets: Packets, classes: NDArray[np.uint8], scale: NDArray[np.float32] | None) -> None:
        keys, place = row_keys(packets), self._scope.place(packets, scale)
        # A stray packet or two, years from any other, must not cost what a window does.
        if len(packets) > _NEXT_TO_NOTHING or self._slow_requests.waiting or packets.weight[0] > 1:
            self._conntrack.sort(packets, keys, classes, packets.time[-1])
            if place.allowed is not None:
                classes[place.allowed] = TrafficClass.UNJUDGED
            self._slow_requests.update(packets, keys, classes, self._conntrack)
        rows, chosen = sample.draw(
            packets, keys, classes, place.watched, scale, whole=self.breadth.is_wide or self._is_crowd
        )
        if place.outbound is not None:
            rows["outbound"] = place.outbound[chosen]
        if place.allowed is not None:
            rows["allowed"] = place.allowed[chosen]
        if self._is_crowd:
            rows["lucky"] = (rows["records"] > 1) & ~self._crowd.are_busy(rows["dst_hi"], rows["dst_lo"])
        self._fresh.append(rows)
        if sum(map(len, self._fresh)) > self._most_rows:
            self._fresh = [sample.thin(self._take_fresh(), self._most_rows)]

    def _take_fresh(self) -> Rows:
        """Lets go of the parts: a wide sample is over ten megabytes, so each copy of it counts."""
        parts, self._fresh = self._fresh, []
        return sample.join(parts)

    def _has_only_calm_streams(self, rows: Rows, now: float) -> bool:
        """Transfers are most of all traffic, so while they do not grow they are judged only every other second."""
        per_class = np.bincount(rows["class"], rows["weight"], CLASS_COUNT)
        streams, (then, before) = float(per_class[TrafficClass.TCP_STREAM]), self._streams_judged
        per_class[TrafficClass.TCP_STREAM] = 0
        is_resting = self.streams_are_calm and 0 <= now - then < _STREAMS_REST and streams <= 1.5 * before
        if is_resting and (per_class < FLOOR_OF_CLASS * LOWEST_JUDGED).all():
            return True
        self._streams_judged = now, streams
        return False

    def _window(self, step: Step, fresh: Rows) -> Window:
        seconds = self._seconds
        self._rows = _between(self._rows, step.end - seconds, step.end)
        self._rows = sample.join([self._rows, _between(fresh, step.end - seconds, step.end)])
        self._rows = rows = sample.thin(self._rows, self._most_rows)
        slow = self._slow_requests.rows(step.end)
        judged = sample.join([rows, self._scope.keep_watched(slow)]) if len(slow) else rows
        candidates, census = None, Census()
        if not self._has_only_calm_streams(judged, step.end):
            candidates, census = find_candidates(judged, step.start, step.end, self.breadth.most_candidates)
        if candidates is None:
            features = np.zeros((0, len(WINDOW_FEATURES)), np.float32)
        else:
            features = compute_features(candidates, rows, self._conntrack, step.end)
        return Window(
            step.start, step.end, fresh, rows, candidates, features, self._conntrack, census, step.is_cut_short
        )


def _between(rows: Rows, start: float, end: float) -> Rows:
    return sample.select(rows, (rows["time"] >= start) & (rows["time"] <= end))
