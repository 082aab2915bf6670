"""One minute's verdict on a service's posts: the two ways to an alarm, and how long one holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from floodline_collector.model.post import Post
from floodline_collector.model.signal import PublicSignal, QuotedPost
from floodline_collector.social.detect import bursts
from floodline_collector.social.detect.baseline import MEMORY, Baseline, learn_baseline
from floodline_collector.social.detect.classifier import has_own_filter
from floodline_collector.social.detect.history import History, Kind
from floodline_collector.social.detect.new_topics import LetDown, LetDownCounter, PostReader
from floodline_collector.social.settings import SocialSettings
from floodline_collector.social.topics.novelty import MOST_SURPRISE, WINDOW, Spans, TopicView, TopicWatch
from floodline_common.times import DAY, HOUR, MINUTE

_WINDOWS = tuple(minutes * MINUTE for minutes in (10, 20, 30, 60, 120, 240))
# Once an outage is known, only the last hour says whether it goes on.
_HOLDING_WINDOWS = _WINDOWS[1:4]
# Surprises: 6 is a count that chance gives once in a million windows.
_TO_OPEN = 6.0
_TO_MURMUR = 4.0
_TO_RESUME = 3.0
_TO_HOLD = 1.5
# The reader is called by a burst of talk, or of reports, with this surprise.
_TO_READ = 2.0
# Chance makes bursts as often on a busy service, where each costs far more to read and an outage stands out far more.
# So past this many people an hour, ten times the talk needs a burst that is ten times as rare.
_BUSY_FROM = 10
# A burst of talk has its topics shown at once, whatever it is about.
_TALK_TO_SHOW = 4.0
_MURMUR_LASTS = 15 * MINUTE
_LONGEST_LULL = 150 * MINUTE
# What lasts longer than this is the service's new normal.
_LONGEST_OUTAGE = 3 * DAY
_REFIT_AFTER = 30 * MINUTE
_MORE_IF_NEW, _FEWER_TO_MURMUR = 2, 2
_EXAMPLES = 3
_MOST_CHECKED = 50
_NO_VIEW = TopicView(-math.inf)
_NOBODY = LetDown()


@dataclass(frozen=True)
class Verdict:
    """All that one minute hands to the next."""

    time: float = -math.inf
    alarm: bool = False
    # Until when a weaker burst on a new topic counts.
    murmur_until: float = -math.inf
    # From the first complaint to the last alarm, oldest first.
    outages: Spans = ()
    # Those of the alarm or the murmur.
    let_down: LetDown = _NOBODY
    view: TopicView = _NO_VIEW
    # The latest, which may be an earlier minute's.
    signal: PublicSignal | None = None

    @property
    def abnormal(self) -> Spans:
        return tuple((start, min(end + HOUR, start + _LONGEST_OUTAGE)) for start, end in self.outages)


class Judge:
    def __init__(self, history: History, settings: SocialSettings, own: frozenset[str], reader: PostReader) -> None:
        self._history, self._settings, self._reader = history, settings, reader
        # A filter that an admin retrained knows words that the reader does not, and is never overruled.
        self._checks_reports = settings.novelty and not has_own_filter(settings.models)
        self._topics, self._let_down = TopicWatch(history, own), LetDownCounter(history, reader)
        self._baseline: tuple[object, Baseline] | None = None

    def forget_baseline(self) -> None:
        self._baseline = None

    def verdict(self, last: Verdict, now: float, topics: bool) -> Verdict:
        """Without `topics`, they are fitted only for an alarm or a murmur, not for the timeline's calm hours."""
        outages = tuple(outage for outage in last.outages if outage[1] > now - MEMORY)
        verdict = replace(last, time=now, alarm=False, outages=outages)
        baseline = self._learn(now, verdict.abnormal)
        if outages and now - outages[-1][1] <= _LONGEST_LULL:
            verdict = self._hold(verdict, baseline, _TO_HOLD if last.alarm else _TO_RESUME)
        else:
            verdict = self._open(verdict, baseline, topics)
        if verdict.alarm and now - verdict.view.time >= _REFIT_AFTER:
            verdict = self._with_topics(verdict, self._complaints(verdict))
        elif topics and not verdict.alarm and verdict.view.time < now // WINDOW * WINDOW:
            verdict = self._with_topics(verdict, ())
        unchanged = not (last.alarm or verdict.alarm or self._history.voices[Kind.TROUBLE].count(now - MINUTE, now))
        unchanged &= verdict.view is last.view and verdict.murmur_until == last.murmur_until
        if unchanged and last.signal and last.signal.until > now:
            return verdict
        return replace(verdict, signal=self._signal(verdict, baseline))

    def _hold(self, verdict: Verdict, baseline: Baseline, needed: float) -> Verdict:
        now, history = verdict.time, self._history
        starts = [now - window for window in _HOLDING_WINDOWS]
        reports_hold = bursts.still_unusual(history, baseline, starts, now) >= needed
        # Where reports outnumber all the posts that the reader could find, reading them would change nothing.
        outnumbered = history.voices[Kind.TROUBLE].count(now - HOUR, now) >= history.sample.count(now - HOUR, now)
        reads = self._settings.novelty and not (reports_hold and outnumbered)
        let_down = self._let_down.lately(baseline, starts, now) if reads else _NOBODY
        if not reports_hold and let_down.surprise < needed:
            return verdict
        outages = (*verdict.outages[:-1], (verdict.outages[-1][0], now))
        return replace(verdict, alarm=True, outages=outages, let_down=let_down)

    def _open(self, verdict: Verdict, baseline: Baseline, topics: bool) -> Verdict:
        now, history = verdict.time, self._history
        earliest = max(now - _WINDOWS[-1], verdict.outages[-1][1] if verdict.outages else -math.inf)
        starts = [max(earliest, now - window) for window in _WINDOWS]
        fewest = self._settings.min_reporters + (0 if baseline.enough_history else _MORE_IF_NEW)
        fewest_to_murmur = max(2, fewest - _FEWER_TO_MURMUR)
        reports = bursts.strongest_burst(history, baseline, starts, now, fewest)
        if reports.surprise >= _TO_OPEN:
            reported = history.voices[Kind.TROUBLE].posts(reports.start, now)
            if not self._is_misread(reported):
                first = bursts.first_complaint(history, baseline, reports, earliest, now)
                return _opened(self._with_topics(replace(verdict, let_down=_NOBODY), reported), first)
        talk = bursts.burst_of_talk(history, baseline, starts, now, fewest_to_murmur)
        if self._settings.novelty and self._calls_the_reader(baseline, reports, talk, now):
            let_down = self._let_down.strongest(baseline, starts, now, fewest)
            if self._is_new(verdict, baseline, let_down, _TO_OPEN):
                verdict = self._with_topics(replace(verdict, let_down=let_down), let_down.posts)
                return _opened(verdict, let_down.first(now))
            let_down = self._let_down.strongest(baseline, starts, now, fewest_to_murmur)
            if self._is_new(verdict, baseline, let_down, _TO_MURMUR):
                if now >= verdict.murmur_until:
                    verdict = self._with_topics(verdict, let_down.posts)
                return replace(verdict, let_down=let_down, murmur_until=now + _MURMUR_LASTS)
        if topics and talk.surprise >= _TALK_TO_SHOW and now - verdict.view.time >= 2 * _REFIT_AFTER:
            return self._with_topics(verdict, history.sample.posts(talk.start, now))
        return verdict

    def _calls_the_reader(self, baseline: Baseline, reports: bursts.Burst, talk: bursts.Burst, now: float) -> bool:
        needed = _TO_READ + math.log10(max(1, baseline.sample.per_hour / _BUSY_FROM))
        if reports.surprise >= needed:
            return True
        return talk.surprise >= needed and self._let_down.may_lead(baseline, talk.start, now)

    def _is_misread(self, reported: Sequence[Post]) -> bool:
        return self._checks_reports and self._reader.disputes(reported[-_MOST_CHECKED:])

    def _is_new(self, verdict: Verdict, baseline: Baseline, burst: LetDown, needed: float) -> bool:
        """Whether the burst is on a new topic, and so new as to make up for the surprise that its count lacks."""
        if (lacking := needed - burst.surprise) > MOST_SURPRISE:
            return False
        surprise = self._topics.surprise(verdict.time, burst.posts, self._let_down.everyday(baseline), verdict.abnormal)
        return surprise is not None and surprise >= lacking

    def _with_topics(self, verdict: Verdict, complaints: Sequence[Post]) -> Verdict:
        return replace(verdict, view=self._topics.view(verdict.time, complaints, verdict.abnormal))

    def _learn(self, now: float, abnormal: Spans) -> Baseline:
        hour = now // HOUR * HOUR
        abnormal = tuple((start, min(end, hour)) for start, end in abnormal)
        if self._baseline is None or self._baseline[0] != (hour, abnormal):
            self._baseline = (hour, abnormal), learn_baseline(self._history, hour, abnormal)
        return self._baseline[1]

    def _complaints(self, verdict: Verdict) -> list[Post]:
        """The last hour's, by whichever way found more."""
        since = verdict.time - HOUR
        reports = self._history.voices[Kind.TROUBLE].posts(since, verdict.time)
        return max(reports, [post for post in verdict.let_down.posts if post.time >= since], key=len)

    def _signal(self, verdict: Verdict, baseline: Baseline) -> PublicSignal:
        now, voices, view = verdict.time, self._history.voices, verdict.view
        murmur = not verdict.alarm and now < verdict.murmur_until
        reporters, usual = voices[Kind.TROUBLE].count(now - HOUR, now), baseline.usual[Kind.TROUBLE].per_hour
        # An alarm outlasts its minute, so that a verdict that is a little late leaves no gap.
        until = now + 2 * MINUTE if verdict.alarm else verdict.murmur_until if murmur else (now // HOUR + 1) * HOUR
        signal = PublicSignal(
            time=now,
            until=until,
            posts=self._history.everything.count(now - HOUR, now),
            reporters=reporters,
            usual_reporters=round(usual, 2),
            alarm=verdict.alarm,
            murmur=murmur,
            topic_anomaly=max((topic.skl for topic in view.topics), default=0),
            topics=view.topics,
            caution="" if baseline.enough_history else "less than a day of history, so it takes more reports",
        )
        if not signal.noticed:
            return signal
        complaints = self._complaints(verdict)
        if len(complaints) > reporters:
            reporters, usual = len(complaints), verdict.let_down.usual
        plainest = voices[Kind.OUTAGE].posts(now - HOUR, now)[-_EXAMPLES:]
        quoted = list(dict.fromkeys([*plainest, *complaints[-_EXAMPLES:]]))[:_EXAMPLES]
        of_people = bursts.strength(reporters, usual)
        strength = bursts.with_novelty(of_people, signal.topic_anomaly if self._settings.novelty else 0)
        return signal.model_copy(
            update={
                "reporters": reporters,
                "usual_reporters": round(usual, 2),
                "strength": strength,
                "topic_strength": round(strength - of_people, 3),
                "first_report": verdict.let_down.first(now) if murmur else verdict.outages[-1][0],
                "examples": tuple(QuotedPost(id=post.id, time=post.time, text=post.text[:300]) for post in quoted),
            }
        )


def _opened(verdict: Verdict, first_complaint: float) -> Verdict:
    outages = (*verdict.outages, (first_complaint, verdict.time))
    return replace(verdict, alarm=True, murmur_until=-math.inf, outages=outages)
