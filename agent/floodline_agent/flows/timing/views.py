"""Sorts exporters into views by their pace, so that no verdict waits for an exporter that is far slower than its own.

Each view has a jitter_buffer and a watermark of its own. A flow is played in exactly one, so that views add up.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field

from floodline_agent.flows.decode.exporter_cache import MOST_EXPORTERS
from floodline_agent.flows.decode.records import Export
from floodline_agent.flows.timing.jitter_buffer import JitterBuffer, Mover
from floodline_agent.flows.timing.lateness import Lateness
from floodline_agent.flows.timing.replies import Replies
from floodline_agent.packets.columns import NetworkSet, Packets

MOST_VIEWS = 4
# The last free view is kept for an exporter with no longer a delay than this.
_PROMPT = 8.0
# A view's slowest exporter may be so many times its fastest, and so many seconds more. Staying is easier than joining,
# so that one near the edge does not go to and fro.
_TO_JOIN, _TO_STAY = (1.5, 4.0), (2.0, 8.0)


@dataclass
class _View:
    number: int
    jitter_buffer: JitterBuffer
    # Those that have been heard lately.
    exporters: dict[str, Lateness] = field(default_factory=dict)
    fastest: float = 0.0
    slowest: float = 0.0

    def suits(self, delay: float, tolerance: tuple[float, float]) -> bool:
        times, seconds = tolerance
        return max(delay, self.slowest) <= min(delay, self.fastest) * times + seconds

    def admit(self, exporter: str, lateness: Lateness) -> None:
        delays = (lateness.delay, self.fastest, self.slowest) if self.exporters else (lateness.delay,)
        self.exporters[exporter], self.fastest, self.slowest = lateness, min(delays), max(delays)

    def forget_silent(self, since: float) -> None:
        self.exporters = {name: each for name, each in self.exporters.items() if each.heard > since}
        delays = [each.delay for each in self.exporters.values()] or [0.0]
        self.fastest, self.slowest = min(delays), max(delays)


@dataclass(frozen=True, slots=True)
class Played:
    """A view's rows up to its new watermark, in time order. It gives no earlier row afterwards."""

    view: int
    watermark: float
    batches: list[Packets]


class Views:
    def __init__(
        self, max_delay: float, protected: NetworkSet | None = None, places: Mapping[str, int] | None = None
    ) -> None:
        """`places` gives each exporter's view in an earlier run, where its usual traffic was learnt."""
        self._max_delay = max_delay
        # Shared, so that a running flow's next part follows without overlap in another view too.
        self._mover = Mover()
        self._views = [_View(number, JitterBuffer(max_delay, self._mover)) for number in range(MOST_VIEWS)]
        self._used: set[int] = set()
        self._replies = Replies(protected or NetworkSet())
        self._lateness: dict[str, Lateness] = {}
        self.places = OrderedDict(places or {})

    def delay(self, exporter: str) -> float:
        return lateness.delay if (lateness := self._lateness.get(exporter)) else 0.0

    def add(self, export: Export, now: float) -> None:
        """Changes the export's times to those at which it will be played."""
        if not len(export.flows) and not len(export.samples):
            return
        lateness = self._lateness.setdefault(export.exporter, Lateness(now))
        lateness.measure(export, now, self._max_delay)
        own = self._withdraw(export.exporter)
        view = self._choose(own, lateness.delay, now)
        lateness.leave_gap(export, changed_view=view is not own)
        view.admit(export.exporter, lateness)
        self._used.add(view.number)
        self.places[export.exporter] = view.number
        if len(self.places) > MOST_EXPORTERS:
            oldest = next(iter(self.places))
            self._withdraw(oldest)
            self._lateness.pop(oldest, None)
        if len(delays := self._delays()) > 1:
            self._replies.note(view.number, export, delays, now)
        view.jitter_buffer.add(export, now)

    def advance(self, now: float) -> list[Played]:
        """One for each view that has had an exporter."""
        views = [self._views[number] for number in sorted(self._used)]
        for view in views:
            view.forget_silent(now - self._max_delay)
        delays, played = self._delays(), []
        # The fastest first, since it may hand rows on to the slower.
        for view in sorted(views, key=lambda view: view.slowest):
            batches = [
                self._keep_own(view, batch, delays, now) for batch in view.jitter_buffer.advance(now, view.slowest)
            ]
            played.append(Played(view.number, view.jitter_buffer.watermark, list(filter(len, batches))))
        watermarks = (view.jitter_buffer.watermark for view in views if view.exporters)
        self._mover.forget_before(min(watermarks, default=math.inf), now)
        return played

    def _delays(self) -> dict[int, float]:
        return {view.number: view.slowest for view in self._views if view.exporters}

    def _keep_own(self, view: _View, batch: Packets, delays: Mapping[int, float], now: float) -> Packets:
        if len(delays) < 2 or view.number not in delays:
            return batch
        kept, handed = self._replies.sort(view.number, batch, delays, now)
        for number, rows in handed:
            self._views[number].jitter_buffer.add_rows(rows)
        return kept

    def _withdraw(self, exporter: str) -> _View | None:
        """Takes it out of its view, if it has one."""
        if (number := self.places.pop(exporter, None)) is None:
            return None
        self._views[number].exporters.pop(exporter, None)
        return self._views[number]

    def _choose(self, own: _View | None, delay: float, now: float) -> _View:
        busy = [view for view in self._views if view.exporters]
        alike = next((view for view in busy if view.suits(delay, _TO_JOIN)), None)
        if own and (not own.exporters or own.suits(delay, _TO_STAY)):
            # Views that have come to the same pace become one.
            return alike if alike and alike.number < own.number else own
        if alike:
            return alike
        free = [view for view in self._views if not view.exporters and view.jitter_buffer.watermark <= now - delay]
        if not busy or (free and (len(busy) < MOST_VIEWS - 1 or delay <= _PROMPT)):
            return (free or self._views)[0]
        # The next slower view, where it holds nobody up, or else the slowest.
        return min(busy, key=lambda view: (view.slowest < delay, abs(view.slowest - delay)))
