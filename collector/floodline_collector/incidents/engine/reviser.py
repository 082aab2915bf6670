"""Fuses one span of time, with all else in the store that bears on it, and records the result."""

from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.clients import outrankable, served_in
from floodline_collector.fusion.fuse import Fused, fuse
from floodline_collector.incidents import lifecycle
from floodline_collector.incidents.engine.crowds import crowding_agents, narrowed
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.service import Directory
from floodline_collector.model.share import Share
from floodline_collector.model.signal import COMPLAINT_LAG, PUBLIC_LAG
from floodline_collector.store import Store
from floodline_common.errors import FloodlineError
from floodline_proto.reports import QUIET_PERIOD, time_span
from floodline_proto.service import PROBE_HOLDS


class Outcome(NamedTuple):
    # Whether an incident changed.
    changed: bool
    # The starts of the quiet periods whose evidence was not all fused, and why.
    failed: Collection[int] = ()
    error: Exception | None = None


@dataclass(frozen=True)
class Reviser:
    """It is for one pass."""

    store: Store
    directory: Directory
    share: Share
    vote: VoteSettings
    now: float
    # As `lifecycle.record` takes it.
    history_after: int | None
    # The agents whose reports are new. None to fuse all again.
    news: Set[str] | None = None

    def revise(self, span: range, heard: list[Heard], left_out: Set[str] = frozenset()) -> Outcome:
        """One report that fusion fails on must not hide the attacks in the others."""
        try:
            return Outcome(self._record(self._fuse(span, heard, left_out=left_out), heard))
        except FloodlineError:
            # The store's: the marks stay, and the whole pass is tried again.
            raise
        except Exception as error:
            if self.history_after is not None:
                raise
            return self._salvage(span, heard)._replace(error=error)

    def _salvage(self, span: range, heard: list[Heard]) -> Outcome:
        periods = range(period_of(span.start), span.stop, QUIET_PERIOD)
        try:
            self._fuse(span, [])
            faulty = list(self._faulty(span, heard))
            changed = self._record(self._fuse(span, heard, without=faulty), heard)
        except Exception:
            return Outcome(False, periods)
        covered = (
            seconds_of(times[0] + offset, times[1] + offset)
            for _, offset, report in faulty
            if (times := time_span(report))
        )
        return Outcome(changed, {period_of(second) for seconds in covered for second in seconds if second in span})

    def _faulty(self, span: range, heard: list[Heard]) -> Iterator[Heard]:
        """The reports that fail by themselves, found by halving."""
        try:
            fuse(heard, {}, span, self.directory, self.vote)
        except Exception:
            if len(heard) <= 1:
                yield from heard
            else:
                yield from self._faulty(span, heard[: len(heard) // 2])
                yield from self._faulty(span, heard[len(heard) // 2 :])

    def _fuse(
        self,
        span: range,
        heard: list[Heard],
        without: Sequence[Heard] = (),
        left_out: Set[str] = frozenset(),
    ) -> Fused:
        signals = self.store.signals.of_each(self.directory.names, span.start, span.stop + PUBLIC_LAG)
        if networks := outrankable(heard):
            # Severity is never lowered, so served clients must be known before it is first raised.
            near = self.store.reports.of_served(networks, span.start - PROBE_HOLDS - 1, span.stop + PROBE_HOLDS)
            heard = [*heard, *served_in(near, networks)]
        began = max((signal.began for own in signals.values() for signal in own if signal.noticed), default=0)
        until = min(began, span.stop + COMPLAINT_LAG)
        later = self.store.reports.with_symptoms(span.stop, until) if heard and until > span.stop else []

        def of(reports: list[Heard]) -> Fused:
            usable = [one for one in reports if one not in without]
            return fuse(usable, signals, span, self.directory, self.vote, later, self.share, self.news)

        if not (fused := of(heard)).leans_on_symptoms:
            return fused
        reach = 2 * (self.vote.window + 1)
        around = self.store.reports.notable(span.start - reach, span.stop + reach)
        return of(narrowed(heard + around, left_out))

    def _record(self, fused: Fused, heard: list[Heard]) -> bool:
        if not (fused.points or fused.findings):
            return False
        crowding = crowding_agents(heard) if fused.findings else set()
        is_small = len(fused.findings) <= lifecycle.MOST_AT_ONCE
        # Many findings take several transactions. A few share one with the timeline.
        with self.store.database.transaction() if is_small else nullcontext():
            for service, points in fused.points.items():
                self.store.timeline.raise_to(service, points)
            return lifecycle.record(self.store, fused.findings, self.now, crowding, self.history_after)


def period_of(moment: float) -> int:
    return int(moment // QUIET_PERIOD) * QUIET_PERIOD
