"""The passes of fusion over the time that the store has marked.

A restart or another collector carries on from the marks. An urgent pass fuses only the seconds and the targets of new
suspect packets or symptoms. It leaves agents that report a crowd of targets to a crowd pass, which runs beside it. A
thorough pass follows both, with the quiet reports and with the past that new logs and posts shed light on.
Each pass returns whether an incident changed.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from floodline_agent.vote import VoteSettings
from floodline_collector.incidents import lifecycle
from floodline_collector.incidents.engine.crowds import crowding_agents
from floodline_collector.incidents.engine.reviser import Reviser, period_of
from floodline_collector.model.evidence import Heard
from floodline_collector.model.service import Directory, Service
from floodline_collector.model.share import WHOLE, Share
from floodline_collector.model.signal import PUBLIC_LAG
from floodline_collector.store import Store
from floodline_collector.store.fusion.marks import Mark
from floodline_collector.store.timeline import coalesce
from floodline_common.times import format_time
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.service import SERVED_HOLDS

log = logging.getLogger(__name__)

BATCH_REPORTS = 10_000
# Each minute of a public alarm has the last half hour fused again. Python would keep the memory that it took at once.
_LIVE_BATCH_OF_NOTABLE = 100


class Engine:
    def __init__(self, store: Store, services: Sequence[Service], vote: VoteSettings, *, live: bool = True) -> None:
        """Evidence that is not `live` is history, however recent: it opens no incident, and so pages nobody."""
        # Called from a pass's thread, once incidents have changed.
        self.on_change: Callable[[], object] = lambda: None
        self._store, self._services, self._vote = store, services, vote
        self._history_after = None if live else store.incidents.newest_id()
        self._most_notable = _LIVE_BATCH_OF_NOTABLE if live else BATCH_REPORTS
        # The marks for the thorough pass cover these too, so none is lost with the process.
        self._crowded: deque[tuple[float, float]] = deque()
        self._directory, self._directory_made = Directory(services), -math.inf
        self._place = 0, 1
        self._fused: tuple[list[Mark], Share] = [], WHOLE
        # How far from a flood symptoms and failing clients bear on it.
        self._reach = max(vote.window, SERVED_HOLDS)

    @property
    def has_crowds(self) -> bool:
        return bool(self._crowded)

    def take_place(self, place: int, collectors: int, now: float) -> None:
        """Among those that share the services. It also reads the fleet a little early, so that no pass has to."""
        if (place, collectors) != self._place:
            self._place, share = (place, collectors), Share.dealt(self._directory, place, collectors)
            names = ", ".join(filter(share.has, self._directory.names)) or "no service"
            log.info("of %d on this store, this collector fuses: %s", collectors, names)
        self._refresh_directory(now, early=True)

    def fuse_urgent(self, now: float) -> bool:
        """The first half of an urgent pass. A ban is stored sooner if the second does not write just then."""
        marks, reviser = self._take_marks(now, urgent=True)
        reviser = replace(reviser, news={mark.agent for mark in marks if mark.agent})
        changed = False
        for start, end in reversed(_spans_of(marks)):
            heard = self._urgent_evidence(span := _newest_seconds(start, end))
            if crowding := crowding_agents(heard):
                self._crowded.append((start, end))
            # What fails here is met again by the thorough pass, which keeps the count.
            outcome = reviser.revise(span, [one for one in heard if one.agent not in crowding], crowding)
            changed |= self._tell(outcome.changed)
            if now - end > PUBLIC_LAG:
                break
        self._fused = marks, reviser.share
        return changed

    def hand_over(self) -> None:
        (marks, share), self._fused = self._fused, ([], WHOLE)
        self._hand_to_thorough_pass(marks, share)

    def crowd_pass(self, now: float) -> bool:
        changed = False
        for start, end in reversed(coalesce(self._crowded.popleft() for _ in range(len(self._crowded)))):
            span = _newest_seconds(start, end)
            changed |= self._tell(self._reviser(now).revise(span, self._urgent_evidence(span)).changed)
        return changed

    def thorough_pass(self, now: float) -> bool:
        marks, reviser = self._take_marks(now, urgent=False)
        due = self._store.unfused.due(now) if reviser.share.is_first else []
        changed = False
        for start, end in coalesce([*_spans_of(marks), *((one.start, one.start) for one in due)], 2 * QUIET_PERIOD):
            for span in self._batches(start, end):
                changed |= self._tell(self._revise_thoroughly(span, reviser))
        self._store.marks.finish(marks, reviser.share)
        # With two configs an incident may be in neither collector's share, so each closes all it knows to be fused.
        fused = WHOLE if self._store.marks.is_empty() else reviser.share
        return self._tell(lifecycle.close_ended(self._store, fused, now)) or changed

    def catch_up(self, now: float) -> None:
        """Fuse everything that has been stored, in one transaction. It is for a store that no collector serves."""
        # Otherwise each of thousands of lone incidents would wait for the disk.
        with self._store.database.transaction():
            while marks := self._store.marks.waiting(urgent=True):
                self._hand_to_thorough_pass(marks, WHOLE)
            while self._store.marks.waiting(urgent=False, limit=1):
                self.thorough_pass(now)

    def _tell(self, changed: bool) -> bool:
        if changed:
            self.on_change()
        return changed

    def _take_marks(self, now: float, *, urgent: bool) -> tuple[list[Mark], Reviser]:
        reviser = self._reviser(now)
        marks = self._store.marks.waiting(urgent=urgent, share=reviser.share)
        # With another config, or before it knew of an agent, a collector may have left to this one what this one
        # would leave to it.
        if any(mark.terms not in (None, reviser.share.terms) for mark in marks):
            reviser = replace(reviser, share=WHOLE)
        return marks, reviser

    def _reviser(self, now: float) -> Reviser:
        directory = self._refresh_directory(now)
        share = Share.dealt(directory, *self._place)
        return Reviser(self._store, directory, share, self._vote, now, self._history_after)

    def _refresh_directory(self, now: float, *, early: bool = False) -> Directory:
        """With the owners of addresses, so that a router's sighting of a host goes to that host and its service."""
        # A new agent is soon known, unless the fleet takes long to read.
        lasts = min(1 + len(self._directory.owners) / 100, QUIET_PERIOD)
        if abs(now - self._directory_made) > (0.45 * lasts if early else lasts):
            if (owners := self._store.agents.addresses()) != self._directory.owners:
                self._directory = Directory(self._services, owners)
            self._directory_made = now
        return self._directory

    def _hand_to_thorough_pass(self, marks: Sequence[Mark], share: Share) -> None:
        """Symptoms bear on every vote within the window of them."""
        if not marks:
            return
        window, store = self._reach + 1, self._store
        with store.database.transaction():
            store.marks.add(
                (start - window, end + window) if store.reports.any_symptoms(start, end) else (start, end)
                for start, end in _spans_of(store.marks.finish(marks, share))
            )

    def _revise_thoroughly(self, span: range, reviser: Reviser) -> bool:
        """Failures are kept by time alone, so it takes all services to count one, or to strike one off."""
        heard, unfused, changed = self._all_evidence(span), self._store.unfused, False
        if not reviser.share.is_whole and not unfused.between(span.start, span.stop):
            changed, failed, _ = reviser.revise(span, heard)
            if not failed:
                return changed
        outcome = replace(reviser, share=WHOLE).revise(span, heard)
        if news := unfused.replace(span, outcome.failed, repr(outcome.error), reviser.now):
            fate = "is given up until the next start" if news[0].next_try is None else "will be tried again"
            when = format_time(news[0].start)
            log.error("evidence from %s could not be fused, and %s", when, fate, exc_info=outcome.error)
        return changed or outcome.changed

    def _batches(self, start: float, end: float) -> Iterator[range]:
        """The seconds to revise, in whole quiet periods, cut so that each piece's reports fit in memory."""
        if self._vote.rule == "literal":
            start, end = start - self._vote.window - 1, end + self._vote.window + 1
        first, stop = period_of(start), period_of(end) + QUIET_PERIOD
        while first < stop:
            full = self._store.reports.end_of_batch(first, quiet=BATCH_REPORTS, notable=self._most_notable)
            cut = stop if full is None else min(stop, period_of(full) + 4 * QUIET_PERIOD)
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


def _spans_of(marks: Sequence[Mark]) -> list[tuple[float, float]]:
    return coalesce((mark.start, mark.end) for mark in marks)


def _newest_seconds(start: float, end: float) -> range:
    """A long backlog would hold up the present; the thorough pass takes the rest of it."""
    return range(math.floor(max(start, end - QUIET_PERIOD)), math.floor(end) + 1)
