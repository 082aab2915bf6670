"""Topic novelty for the running signal: the last half day against the week before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from floodline_collector.model.post import Post
from floodline_collector.model.signal import Topic
from floodline_collector.social.detect.history import History, Kind
from floodline_collector.social.topics.lda import TopicModel, compare, fit_topics
from floodline_collector.social.topics.words import topic_words
from floodline_common.times import DAY, HOUR

WINDOW = 12 * HOUR
# A fit costs time by the post, so each sees a sample.
_WINDOW_POSTS = 150
_WEEK_POSTS = 400
_BURST_POSTS = 100
_PASSES = 3
_BURST_PASSES = 8
_ITERATIONS = 8
_TOPICS_SHOWN = 3
# With fewer posts than this, and no burst, there are no topics to speak of.
_FEWEST_POSTS = 10


@dataclass(frozen=True)
class TopicView:
    time: float
    topics: tuple[Topic, ...] = ()
    # The complaints of the burst lie in more novel topics than the other posts do.
    complaints_are_novel: bool = False


class TopicWatch:
    def __init__(self, history: History, own: frozenset[str]) -> None:
        self._history, self._own = history, own
        self._week: tuple[list[Post], TopicModel] | None = None

    def view(self, now: float, burst_start: float | None, outages: Sequence[tuple[float, float]]) -> TopicView:
        complaints = [] if burst_start is None else self._history.voices[Kind.TROUBLE].posts(burst_start, now)
        complained = set(complaints)
        others = [post for post in self._history.sample.posts(now - WINDOW, now) if post not in complained]
        if not complaints and len(others) < _FEWEST_POSTS:
            return TopicView(now)
        complaints, others = _spread(complaints, _BURST_POSTS), _spread(others, _WINDOW_POSTS)
        current = fit_topics(
            self._documents([*complaints, *others]),
            passes=_BURST_PASSES if complaints else _PASSES,
            iterations=_ITERATIONS,
            mixtures=bool(complaints),
        )
        week, week_model = self._week_before(now, outages)
        # A burst shows what its complaints are about, even if a promotion on the same day is newer still.
        novelty = compare(current, week_model, current.mixtures[: len(complaints)].sum(axis=0) if complaints else None)
        of_complaints, of_others = novelty.scores[: len(complaints)], novelty.scores[len(complaints) :]
        of_others = of_others[of_others > 0]
        novel = (
            bool(complaints)
            and len(week) >= _FEWEST_POSTS
            and (not len(of_others) or fmean(of_complaints) > fmean(of_others))
        )
        return TopicView(now, novelty.topics[:_TOPICS_SHOWN], novel)

    def _week_before(self, now: float, outages: Sequence[tuple[float, float]]) -> tuple[list[Post], TopicModel]:
        """It ends at a midnight, so that it is fitted once a day."""
        end = (now - WINDOW) // DAY * DAY
        week = self._history.sample.posts(end - 7 * DAY, end)
        week = _spread([post for post in week if not any(a <= post.time < b for a, b in outages)], _WEEK_POSTS)
        if self._week is None or self._week[0] != week:
            self._week = week, fit_topics(self._documents(week), passes=_PASSES, iterations=_ITERATIONS, mixtures=False)
        return self._week

    def _documents(self, posts: Sequence[Post]) -> list[list[str]]:
        return [topic_words(post.text[:500], self._own) for post in posts]


def _spread(posts: list[Post], most: int) -> list[Post]:
    return posts if len(posts) <= most else [posts[index * len(posts) // most] for index in range(most)]
