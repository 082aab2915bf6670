"""The public witness: posts and a time in, signals out. Live running and files both go through it."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from floodline_collector.model.post import Post, in_order, mark_company
from floodline_collector.model.service import Service
from floodline_collector.model.signal import PublicSignal
from floodline_collector.social.detect.baseline import MEMORY
from floodline_collector.social.detect.history import ONCE_PER, History, Kind
from floodline_collector.social.detect.new_topics import PostReader
from floodline_collector.social.detect.reader import shared_reader
from floodline_collector.social.detect.verdicts import Judge, Verdict
from floodline_collector.social.settings import SocialSettings
from floodline_collector.social.topics.words import own_words
from floodline_common.times import DAY, HOUR, MINUTE

# How far back `rewind` can go.
REWIND = DAY


class Classifier(Protocol):
    def kinds(self, texts: Sequence[str]) -> list[Kind]: ...


class PublicWitness:
    def __init__(
        self,
        service: Service,
        settings: SocialSettings,
        classifier: Classifier,
        first_post: float = math.inf,
        reader: PostReader | None = None,
    ) -> None:
        self._service, self._classifier = service, classifier
        self._history = History(first_post)
        own = own_words([service.name, *service.keywords, *service.accounts])
        self._judge = Judge(self._history, settings, own, reader or shared_reader(settings.models))
        self._verdicts = [Verdict()]
        # Every minute up to this one has been judged.
        self.judged = -math.inf

    @property
    def signal(self) -> PublicSignal | None:
        """The latest signal, which may have run out."""
        return self._verdicts[-1].signal

    def feed(self, posts: Iterable[Post]) -> None:
        """Take posts that are newer than all before them, and no older than `judged`."""
        ordered = in_order(mark_company(posts, self._service))
        kinds = iter(self._classifier.kinds([post.text for post in ordered if not post.by_company]))
        for post in ordered:
            self._history.add(post, Kind.OTHER if post.by_company else next(kinds))

    def rewind(self, minute: float) -> None:
        """Forget the posts from `minute` on and the verdicts after it, so that late posts can be fed in their place."""
        self._history.drop_from(minute)
        del self._verdicts[max(1, bisect_right(self._verdicts, minute, key=lambda verdict: verdict.time)) :]
        if minute < self.judged - HOUR:
            self._judge.forget_baseline()
        self.judged = min(self.judged, minute)

    def advance(self, now: float, *, listening_since: float = math.inf, topics: bool = True) -> Iterator[PublicSignal]:
        """Judge each minute up to `now`. A later signal ends the one before it.

        From `listening_since` on a feed was alive, and so time without posts is calm, not unknown.
        """
        while (minute := self._next_minute(listening_since)) <= now:
            verdict = self._judge.verdict(self._verdicts[-1], minute, topics)
            self._verdicts.append(verdict)
            self.judged = minute
            if verdict.signal and verdict.signal.time == minute:
                yield verdict.signal
        self.judged = max(self.judged, now // MINUTE * MINUTE)
        horizon = self.judged - REWIND
        del self._verdicts[: max(0, bisect_right(self._verdicts, horizon, key=lambda verdict: verdict.time) - 1)]
        self._history.forget(horizon - MEMORY - HOUR, horizon - ONCE_PER)

    def _next_minute(self, listening_since: float) -> float:
        """The next minute at which the verdict can change. An alarm can only begin with a post."""
        last, history = self._verdicts[-1], self._history
        if last.alarm:
            return self.judged + MINUTE
        ends = max(last.signal.until if last.signal else -math.inf, self.judged + MINUTE)
        if history.everything.count(ends - HOUR, ends):
            renewal = ends
        else:
            renewal = min(_minute_after(history.everything.first_from(ends)), _minute_after(listening_since - 1))
        heard = (series.first_from(self.judged) for series in (history.voices[Kind.TROUBLE], history.people))
        return min(max(ends, renewal), *map(_minute_after, heard))


def _minute_after(time: float | None) -> float:
    return math.inf if time is None or math.isinf(time) else (time // MINUTE + 1) * MINUTE
