"""Keeps a service's stored signals in step with its stored posts, however late or old those are."""

import math
from collections.abc import Callable
from itertools import zip_longest

from floodline_collector.model.service import Service
from floodline_collector.model.signal import PublicSignal, without_overlap
from floodline_collector.social.detect.baseline import MEMORY
from floodline_collector.social.detect.detector import REWIND, Classifier, PublicWitness
from floodline_collector.social.settings import SocialSettings
from floodline_collector.social.topics.novelty import WINDOW
from floodline_collector.store import Store
from floodline_collector.store.timeline import coalesce
from floodline_common.times import DAY, MINUTE


class Follower:
    def __init__(
        self, store: Store, service: Service, settings: SocialSettings, classifier: Callable[[], Classifier]
    ) -> None:
        self._store, self._service, self._settings, self._classifier = store, service, settings, classifier
        self._witness: PublicWitness | None = None
        self._last_step: object = None
        # Set from another thread, to give up a long catching up.
        self.stopped = False

    def step(self, now: float) -> None:
        posts, name = self._store.posts, self._service.name
        changes = posts.changes(name)
        feeds = [feed for feed in posts.feed_health() if feed.service == name]
        listening_since = min((feed.alive_since for feed in feeds if feed.alive(now)), default=math.inf)
        if not changes and self._last_step == (now // MINUTE, listening_since):
            return
        # Nothing is known of the time after the last post, unless a feed was there to hear it.
        heard = [feed.alive_until for feed in feeds]
        end = _minute(min(now, max([(posts.last_time(name, now) or -MINUTE) + MINUTE, *heard])))
        # What a failure leaves half done is built anew.
        witness, self._witness = self._witness, None
        changed = math.inf
        # Changes that are near enough to bear on each other are taken together.
        for earliest, latest in coalesce(((change.earliest, change.latest) for change in changes), gap=MEMORY):
            if latest < end - MEMORY:
                self._rebuild(earliest, _minute((posts.last_time(name, latest + DAY) or latest) + MINUTE), math.inf)
            else:
                changed = min(changed, earliest)
        # While every feed is dead, not even the last signal goes on.
        cut = end if feeds and listening_since == math.inf else math.inf
        if witness and changed >= witness.judged - REWIND and end < witness.judged + DAY:
            witness.rewind(_minute(min(changed, witness.judged)))
            self._judge(witness, max(end, witness.judged), witness.judged, listening_since, cut)
        elif end > 0 and (changed < math.inf or end > now - DAY):
            start = min(changed, max(self._store.signals.last_time(name) or 0, end - DAY))
            witness = self._rebuild(start, end, listening_since, cut)
        if not self.stopped:
            posts.settle(changes)
            self._witness, self._last_step = witness, (now // MINUTE, listening_since)

    def _rebuild(self, start: float, end: float, listening_since: float, cut: float = math.inf) -> PublicWitness:
        """A witness that has learnt from the posts before `start`, and has stored its verdicts from then to `end`."""
        posts, name = self._store.posts, self._service.name
        done = start - MEMORY - DAY
        witness = PublicWitness(self._service, self._settings, self._classifier(), posts.first_time(name) or math.inf)
        while done < end and not self.stopped:
            # A day at a time, and none without posts: where posts have expired, their signals stand.
            following = min(posts.first_time(name, done) or end, end - MINUTE)
            done = min((following // DAY + 1) * DAY, end)
            self._judge(witness, done, start, listening_since, cut)
        return witness

    def _judge(self, witness: PublicWitness, end: float, start: float, listening_since: float, cut: float) -> None:
        """Move the witness on to `end`, and store those of its signals that hold after `start`."""
        name = self._service.name
        signals = [witness.signal] if witness.signal else []
        witness.feed(self._store.posts.between(name, max(witness.judged, start - MEMORY - DAY), end))
        signals += witness.advance(end, listening_since=listening_since, topics=end > start - WINDOW)
        signals = [signal for signal in without_overlap(signals, cut) if signal.until > start]
        if signals:
            self._save(signals, signals[-1].until)

    def _save(self, signals: list[PublicSignal], end: float) -> None:
        """From the first that differs from what is stored, since each write makes the timeline be fused again."""
        stored = self._store.signals.between(self._service.name, signals[0].time, end - 1)
        for index, pair in enumerate(zip_longest(signals, stored)):
            if pair[0] != pair[1]:
                start = max(signals[0].time, min(signal.time for signal in pair if signal))
                end = max(signal.until for signal in (signals[-1], *stored[-1:]))
                self._store.signals.replace(self._service.name, start, end, signals[index:], self._settings.keep)
                return


def _minute(time: float) -> float:
    return time // MINUTE * MINUTE
