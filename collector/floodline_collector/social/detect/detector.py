"""The public witness: posts and a time in, signals out. Live running and files both go through it."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from floodline_collector.model.post import Post, in_order, mark_company
from floodline_collector.model.service import Service
from floodline_collector.model.signal import PublicSignal, QuotedPost
from floodline_collector.social.detect import bursts
from floodline_collector.social.detect.baseline import MEMORY, Baseline, learn_baseline
from floodline_collector.social.detect.history import ONCE_PER, History, Kind
from floodline_collector.social.settings import SocialSettings
from floodline_collector.social.topics.novelty import WINDOW, TopicView, TopicWatch
from floodline_collector.social.topics.words import own_words
from floodline_common.times import DAY, HOUR, MINUTE

# How far back `rewind` can go.
REWIND = DAY

_WINDOWS = tuple(minutes * MINUTE for minutes in (10, 20, 30, 60, 120, 240))
# Once an outage is known, only the last hour says whether it goes on.
_HOLDING_WINDOWS = _WINDOWS[1:4]
# Surprises: 6 is a count that chance gives once in a million windows.
_TO_OPEN = 6.0
_TO_OPEN_IF_NOVEL = 5.5
_TO_RESUME = 3.0
_TO_HOLD = 1.5
_LONGEST_LULL = 150 * MINUTE
# What lasts longer than this is the service's new normal.
_LONGEST_OUTAGE = 3 * DAY
_REFIT_IF_UNUSUAL = 5 * MINUTE
_REFIT_IN_ALARM = 30 * MINUTE
_MORE_IF_NEW = 2
_EXAMPLES = 3
_NO_VIEW = TopicView(-math.inf)


class Classifier(Protocol):
    def kinds(self, texts: Sequence[str]) -> list[Kind]: ...


@dataclass(frozen=True)
class _State:
    """All that one minute's verdict hands to the next."""

    time: float = -math.inf
    alarm: bool = False
    # When the latest signal runs out.
    until: float = -math.inf
    # From the first complaint to the last alarm, oldest first.
    outages: tuple[tuple[float, float], ...] = ()
    view: TopicView = _NO_VIEW
    signal: PublicSignal | None = None


class PublicWitness:
    def __init__(
        self, service: Service, settings: SocialSettings, classifier: Classifier, first_post: float = math.inf
    ) -> None:
        self._service, self._settings, self._classifier = service, settings, classifier
        self._history = History()
        self._topics = TopicWatch(self._history, own_words([service.name, *service.keywords, *service.accounts]))
        self._states = [_State()]
        self._baseline: tuple[object, Baseline] | None = None
        self._first_post = first_post
        # Every minute up to this one has been judged.
        self.judged = -math.inf

    @property
    def signal(self) -> PublicSignal | None:
        """The latest signal, which may have run out."""
        return self._states[-1].signal

    def feed(self, posts: Iterable[Post]) -> None:
        """Take posts that are newer than all before them, and no older than `judged`."""
        ordered = in_order(mark_company(posts, self._service))
        kinds = iter(self._classifier.kinds([post.text for post in ordered if not post.by_company]))
        for post in ordered:
            self._history.add(post, Kind.OTHER if post.by_company else next(kinds))
            self._first_post = min(self._first_post, post.time)

    def rewind(self, minute: float) -> None:
        """Forget the posts from `minute` on and the verdicts after it, so that late posts can be fed in their place."""
        self._history.drop_from(minute)
        del self._states[max(1, bisect_right(self._states, minute, key=lambda state: state.time)) :]
        if minute < self.judged - HOUR:
            self._baseline = None
        self.judged = min(self.judged, minute)

    def advance(self, now: float, *, listening_since: float = math.inf, topics: bool = True) -> Iterator[PublicSignal]:
        """Judge each minute up to `now`. A later signal ends the one before it.

        From `listening_since` on a feed was alive, and so time without posts is calm, not unknown.
        """
        while (minute := self._next_minute(listening_since)) <= now:
            state, signal = self._judge(self._states[-1], minute, topics)
            self._states.append(replace(state, signal=signal))
            self.judged = minute
            yield signal
        self.judged = max(self.judged, now // MINUTE * MINUTE)
        horizon = self.judged - REWIND
        del self._states[: max(0, bisect_right(self._states, horizon, key=lambda state: state.time) - 1)]
        self._history.forget(horizon - MEMORY - HOUR, horizon - ONCE_PER)

    def _next_minute(self, listening_since: float) -> float:
        """The next minute at which the verdict can change. An alarm can only begin with a complaint."""
        state = self._states[-1]
        if state.alarm:
            return self.judged + MINUTE
        ends = max(state.until, self.judged + MINUTE)
        if self._history.everything.count(ends - HOUR, ends):
            renewal = ends
        else:
            renewal = min(_minute_after(self._history.everything.first_from(ends)), _minute_after(listening_since - 1))
        return min(max(ends, renewal), _minute_after(self._history.voices[Kind.TROUBLE].first_from(self.judged)))

    def _judge(self, state: _State, now: float, topics: bool) -> tuple[_State, PublicSignal]:
        outages = tuple(outage for outage in state.outages if outage[1] > now - MEMORY)
        abnormal = tuple((start, min(end + HOUR, start + _LONGEST_OUTAGE)) for start, end in outages)
        baseline = self._learn(now, abnormal)
        view, alarm = state.view, False
        if outages and now - outages[-1][1] <= _LONGEST_LULL:
            surprise = bursts.still_unusual(self._history, baseline, [now - w for w in _HOLDING_WINDOWS], now)
            if alarm := surprise >= (_TO_HOLD if state.alarm else _TO_RESUME):
                outages = (*outages[:-1], (outages[-1][0], now))
        elif self._history.voices[Kind.TROUBLE].count(now - MINUTE, now):
            earliest = max(now - _WINDOWS[-1], outages[-1][1] if outages else -math.inf)
            fewest = self._settings.min_reporters + (0 if baseline.enough_history else _MORE_IF_NEW)
            starts = [max(earliest, now - window) for window in _WINDOWS]
            burst = bursts.strongest_burst(self._history, baseline, starts, now, fewest)
            alarm = burst.surprise >= _TO_OPEN
            if alarm or (burst.surprise >= _TO_OPEN_IF_NOVEL and now - view.time >= _REFIT_IF_UNUSUAL):
                view = self._topics.view(now, burst.start, abnormal)
                alarm = alarm or (self._settings.novelty and view.complaints_are_novel)
            if alarm:
                outages = (*outages, (bursts.first_complaint(self._history, baseline, burst, earliest, now), now))
        if topics and alarm and now - view.time >= _REFIT_IN_ALARM:
            view = self._topics.view(now, now - HOUR, abnormal)
        elif topics and not alarm and view.time < now // WINDOW * WINDOW:
            view = self._topics.view(now, None, abnormal)
        # An alarm outlasts its minute, so that a verdict that is a little late leaves no gap.
        until = now + 2 * MINUTE if alarm else (now // HOUR + 1) * HOUR
        state = replace(state, time=now, alarm=alarm, until=until, outages=outages, view=view)
        return state, self._signal(state, baseline)

    def _learn(self, now: float, abnormal: tuple[tuple[float, float], ...]) -> Baseline:
        hour = now // HOUR * HOUR
        abnormal = tuple((start, min(end, hour)) for start, end in abnormal)
        if self._baseline is None or self._baseline[0] != (hour, abnormal):
            self._baseline = (
                (hour, abnormal),
                learn_baseline(self._history, min(self._first_post, hour), hour, abnormal),
            )
        return self._baseline[1]

    def _signal(self, state: _State, baseline: Baseline) -> PublicSignal:
        now, voices = state.time, self._history.voices
        complainers = voices[Kind.TROUBLE].count(now - HOUR, now)
        usual = baseline.usual[Kind.TROUBLE].per_hour
        signal = PublicSignal(
            time=now,
            until=state.until,
            posts=self._history.everything.count(now - HOUR, now),
            reporters=complainers,
            usual_reporters=round(usual, 2),
            alarm=state.alarm,
            topic_anomaly=max((topic.skl for topic in state.view.topics), default=0),
            topics=state.view.topics,
            caution="" if baseline.enough_history else "less than a day of history, so it takes more reports",
        )
        if not state.alarm:
            return signal
        plainest = voices[Kind.OUTAGE].posts(now - HOUR, now)[-_EXAMPLES:]
        quoted = list(dict.fromkeys([*plainest, *voices[Kind.TROUBLE].posts(now - HOUR, now)[-_EXAMPLES:]]))[:_EXAMPLES]
        return signal.model_copy(
            update={
                "strength": bursts.strength(complainers, usual),
                "first_report": state.outages[-1][0],
                "examples": tuple(QuotedPost(id=post.id, time=post.time, text=post.text[:300]) for post in quoted),
            }
        )


def _minute_after(time: float | None) -> float:
    return math.inf if time is None or math.isinf(time) else (time // MINUTE + 1) * MINUTE
