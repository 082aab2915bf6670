"""Keeps the timeline and the incidents up to date with the stored evidence.

A restart or another collector carries on from the store's marks. An urgent pass fuses only the seconds of new suspect
packets or symptoms. It leaves agents that report a crowd of targets to a crowd pass, which runs beside it. A thorough
pass follows both, with the quiet reports and with the past that new logs and posts shed light on.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from contextlib import nullcontext
from typing import NamedTuple

from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.clients import outrankable, served_in
from floodline_collector.fusion.fuse import Fused, fuse
from floodline_collector.incidents import lifecycle
from floodline_collector.incidents.crowds import crowding_agents, narrowed
from floodline_collector.jobs import Job, Listener, Wakeup
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.service import Directory, Service
from floodline_collector.model.signal import COMPLAINT_LAG, PUBLIC_LAG
from floodline_collector.store import Store
from floodline_collector.store.incidents.table import LOCK
from floodline_collector.store.timeline import StaleSpan, coalesce
from floodline_common.errors import FloodlineError
from floodline_common.times import format_time
from floodline_proto.reports import QUIET_PERIOD, time_span
from floodline_proto.service import PROBE_HOLDS, SERVED_HOLDS

log = logging.getLogger(__name__)

BATCH_REPORTS = 10_000
THOROUGH_PERIOD = 2.0
# Another collector may have stored the report, and it cannot ring this one's bell.
POLL_PERIOD = 0.25


class _Outcome(NamedTuple):
    # Whether an incident changed.
    changed: bool
    # The starts of the quiet periods whose evidence was not all fused, and why.
    failed: Collection[int] = ()
    error: Exception | None = None


class Engine:
    def __init__(self, store: Store, services: Sequence[Service], vote: VoteSettings, *, live: bool = True) -> None:
        """Evidence that is not `live` is history, however recent: it opens no incident, and so pages nobody."""
        self._live = live
        self._store = store
        self._history_after = None if live else store.incidents.newest_id()
        # The marks for the thorough pass cover these too, so none is lost with the process.
        self._crowded: deque[tuple[float, float]] = deque()
        self._names = [service.name for service in services]
        self._services = services
        self._directory, self._directory_made, self._directory_lasts = Directory(services), -math.inf, 0.0
        self._vote = vote
        # How far from a flood symptoms and failing clients bear on it.
        self._reach = max(vote.window, SERVED_HOLDS)

    def urgent_pass(self, now: float) -> bool:
        """Each pass returns whether an incident changed."""
        marks = self._store.timeline.stale(urgent=True)
        if not marks:
            return False
        changed = False
        for start, end in reversed(coalesce((mark.start, mark.end) for mark in marks)):
            heard = self._urgent_evidence(span := _newest_seconds(start, end))
            if crowding := crowding_agents(heard):
                self._crowded.append((start, end))
            # What fails here is met again by the thorough pass, which keeps the count.
            changed |= self._revise(span, [one for one in heard if one.agent not in crowding], now, crowding).changed
            if now - end > PUBLIC_LAG:
                break
        self._hand_to_thorough_pass(marks)
        return changed

    def crowd_pass(self, now: float) -> bool:
        changed = False
        for start, end in reversed(coalesce(self._crowded.popleft() for _ in range(len(self._crowded)))):
            span = _newest_seconds(start, end)
            changed |= self._revise(span, self._urgent_evidence(span), now).changed
        return changed

    def thorough_pass(self, now: float) -> bool:
        marks = self._store.timeline.stale(urgent=False)
        retries = [(period.start, period.start) for period in self._store.unfused.due(now)]
        changed = False
        for start, end in coalesce([*((mark.start, mark.end) for mark in marks), *retries], gap=2 * QUIET_PERIOD):
            for span in self._batches(start, end):
                outcome = self._revise(span, self._all_evidence(span), now)
                self._count_failures(span, outcome, now)
                changed |= outcome.changed
        self._store.timeline.unmark(marks)
        return lifecycle.close_ended(self._store, now) or changed

    def catch_up(self, now: float) -> None:
        """Fuse everything that has been stored."""
        while marks := self._store.timeline.stale(urgent=True):
            self._hand_to_thorough_pass(marks)
        while self._store.timeline.stale(urgent=False, limit=1):
            self.thorough_pass(now)

    def job(self, stored: Wakeup, changed: Wakeup) -> Job:
        fused, crowd_turn = Wakeup(), asyncio.Lock()
        reports, crowds = stored.listener(), fused.listener()

        async def promptly(one_pass: Callable[[float], bool], news: Listener, turn: asyncio.Lock) -> None:
            while True:
                await news.wait(POLL_PERIOD)
                began = time.monotonic()
                async with turn:
                    if await asyncio.to_thread(one_pass, time.time()):
                        changed.ring()
                if self._crowded:
                    fused.ring()
                # Resting as long as it worked lets reports gather into batches when there are many.
                await asyncio.sleep(min(time.monotonic() - began, POLL_PERIOD))

        async def thorough() -> None:
            while True:
                # Begun beside a crowd pass, it would record the same victims, and halve the pace of both.
                async with crowd_turn:
                    began = time.monotonic()
                if await asyncio.to_thread(self.thorough_pass, time.time()):
                    changed.ring()
                await asyncio.sleep(min(max(THOROUGH_PERIOD, 10 * (time.monotonic() - began)), QUIET_PERIOD / 2))

        async def run() -> None:
            # An upgrade or a new config may have mended what failed.
            await asyncio.to_thread(self._store.unfused.try_all_again)
            urgent = promptly(self.urgent_pass, reports, asyncio.Lock())
            loops = urgent, promptly(self.crowd_pass, crowds, crowd_turn), thorough()
            passes = [asyncio.ensure_future(one) for one in loops]
            try:
                await asyncio.gather(*passes)
            finally:
                for running in passes:
                    running.cancel()

        return Job("fusion", run)

    def _directory_at(self, now: float) -> Directory:
        """With the owners of addresses, so that a router's sighting of a host goes to that host and its service."""
        if abs(now - self._directory_made) > self._directory_lasts:
            owners = defaultdict(list)
            for agent in self._store.agents.all(now):
                for address in () if agent.revoked else agent.health.addresses:
                    owners[address].append(agent.name)
            self._directory, self._directory_made = Directory(self._services, owners), now
            # A new agent is soon known, unless the fleet takes long to read.
            self._directory_lasts = min(1 + len(owners) / 100, QUIET_PERIOD)
        return self._directory

    def _hand_to_thorough_pass(self, marks: Sequence[StaleSpan]) -> None:
        """Symptoms bear on every vote within the window of them."""
        window = self._reach + 1
        spans = [
            (start - window, end + window) if self._store.reports.any_symptoms(start, end) else (start, end)
            for start, end in coalesce((mark.start, mark.end) for mark in marks)
        ]
        with self._store.database.transaction():
            self._store.timeline.unmark(marks)
            self._store.timeline.mark_stale(spans)

    def _batches(self, start: float, end: float) -> Iterator[range]:
        """The seconds to revise, in whole quiet periods, cut so that each piece's reports fit in memory."""
        if self._vote.rule == "literal":
            start, end = start - self._vote.window - 1, end + self._vote.window + 1
        first, stop = _period_of(start), _period_of(end) + QUIET_PERIOD
        while first < stop:
            full = self._store.reports.end_of_batch(first, BATCH_REPORTS)
            cut = stop if full is None else min(stop, _period_of(full) + 4 * QUIET_PERIOD)
            yield range(first, cut)
            first = cut

    def _urgent_evidence(self, span: range) -> list[Heard]:
        if self._vote.rule == "literal":
            return self._all_evidence(span)
        return self._store.reports.notable(span.start, span.stop) + self._symptoms_around(span)

    def _all_evidence(self, span: range) -> list[Heard]:
        if self._vote.rule == "literal":
            return self._store.reports.between(span.start - self._reach, span.stop + self._reach)
        return self._store.reports.between(span.start, span.stop) + self._symptoms_around(span)

    def _symptoms_around(self, span: range) -> list[Heard]:
        """Some come twice, which changes nothing."""
        return self._store.reports.with_symptoms(span.start - self._reach, span.stop + self._reach)

    def _revise(self, span: range, heard: list[Heard], now: float, left_out: Set[str] = frozenset()) -> _Outcome:
        """One report that fusion fails on must not hide the attacks in the others."""
        try:
            return _Outcome(self._record(self._fuse(span, heard, now, left_out=left_out), heard, now))
        except FloodlineError:
            # The store's: the marks stay, and the whole pass is tried again.
            raise
        except Exception as error:
            if not self._live:
                raise
            return self._salvage(span, heard, now)._replace(error=error)

    def _salvage(self, span: range, heard: list[Heard], now: float) -> _Outcome:
        periods = range(_period_of(span.start), span.stop, QUIET_PERIOD)
        try:
            self._fuse(span, [], now)
            faulty = list(self._faulty(span, heard, now))
            changed = self._record(self._fuse(span, heard, now, without=faulty), heard, now)
        except Exception:
            return _Outcome(False, periods)
        covered = (
            seconds_of(times[0] + offset, times[1] + offset)
            for _, offset, report in faulty
            if (times := time_span(report))
        )
        return _Outcome(changed, {_period_of(second) for seconds in covered for second in seconds if second in span})

    def _faulty(self, span: range, heard: list[Heard], now: float) -> Iterator[Heard]:
        """The reports that fail by themselves, found by halving."""
        try:
            fuse(heard, {}, span, self._directory_at(now), self._vote)
        except Exception:
            if len(heard) <= 1:
                yield from heard
            else:
                yield from self._faulty(span, heard[: len(heard) // 2], now)
                yield from self._faulty(span, heard[len(heard) // 2 :], now)

    def _count_failures(self, span: range, outcome: _Outcome, now: float) -> None:
        if news := self._store.unfused.replace(span, outcome.failed, repr(outcome.error), now):
            fate = "is given up until the next start" if news[0].next_try is None else "will be tried again"
            when = format_time(news[0].start)
            log.error("evidence from %s could not be fused, and %s", when, fate, exc_info=outcome.error)

    def _fuse(
        self,
        span: range,
        heard: list[Heard],
        now: float,
        without: Sequence[Heard] = (),
        left_out: Set[str] = frozenset(),
    ) -> Fused:
        signals = {name: self._store.signals.between(name, span.start, span.stop + PUBLIC_LAG) for name in self._names}
        if networks := outrankable(heard):
            # Severity is never lowered, so served clients must be known before it is first raised.
            near = self._store.reports.between(span.start - PROBE_HOLDS - 1, span.stop + PROBE_HOLDS)
            heard = [*heard, *served_in(near, networks)]
        began = max((signal.began for own in signals.values() for signal in own if signal.noticed), default=0)
        until = min(began, span.stop + COMPLAINT_LAG)
        later = self._store.reports.with_symptoms(span.stop, until) if heard and until > span.stop else []

        def of(reports: list[Heard]) -> Fused:
            usable = [one for one in reports if one not in without]
            return fuse(usable, signals, span, self._directory_at(now), self._vote, later)

        if not (fused := of(heard)).leans_on_symptoms:
            return fused
        reach = 2 * (self._vote.window + 1)
        around = self._store.reports.notable(span.start - reach, span.stop + reach)
        return of(narrowed(heard + around, left_out))

    def _record(self, fused: Fused, heard: list[Heard], now: float) -> bool:
        is_small = len(fused.findings) <= lifecycle.MOST_AT_ONCE
        # Many findings take several transactions. A few share one with the timeline.
        with self._store.database.transaction(lock=LOCK) if is_small else nullcontext():
            for service, points in fused.points.items():
                self._store.timeline.raise_to(service, points)
            return lifecycle.record(self._store, fused.findings, now, crowding_agents(heard), self._history_after)


def _newest_seconds(start: float, end: float) -> range:
    """A long backlog would hold up the present; the thorough pass takes the rest of it."""
    return range(math.floor(max(start, end - QUIET_PERIOD)), math.floor(end) + 1)


def _period_of(moment: float) -> int:
    return int(moment // QUIET_PERIOD) * QUIET_PERIOD
