"""Topic novelty for the running signal: the last half day, or one burst, against the week before."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import NormalDist

from floodline_collector.model.post import Post, even_sample
from floodline_collector.model.signal import Topic
from floodline_collector.social.detect.history import ONCE_PER, History
from floodline_collector.social.topics.lda import TopicModel, compare, distances, fit_topics
from floodline_collector.social.topics.words import topic_words
from floodline_common.times import DAY, HOUR

WINDOW = 12 * HOUR
# Replies to one post share their words, and the draws do not know that. So novelty is believed only this far.
MOST_SURPRISE = 2.5
# A fit costs time by the post, so each sees a sample.
_WINDOW_POSTS = 150
_WEEK_POSTS = 400
_BURST_POSTS = 100
_PASSES = 3
_BURST_PASSES = 8
_ITERATIONS = 8
_TOPICS_SHOWN = 3
_DRAWS = 30
_WORDS_A_POST = 12
# With fewer posts than this, and no burst, there are no topics to speak of.
_FEWEST_POSTS = 10

Spans = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class TopicView:
    time: float
    topics: tuple[Topic, ...] = ()


class TopicWatch:
    def __init__(self, history: History, own: frozenset[str]) -> None:
        self._history, self._own = history, own
        self._week: tuple[list[Post], TopicModel] | None = None

    def view(self, now: float, burst: Sequence[Post], outages: Spans) -> TopicView:
        """The topics of the last half day, led by those of the burst's posts."""
        in_burst = set(burst)
        others = [post for post in self._history.sample.posts(now - WINDOW, now) if post not in in_burst]
        if not burst and len(others) < _FEWEST_POSTS:
            return TopicView(now)
        leading = even_sample(burst, _BURST_POSTS)
        current = fit_topics(
            self._documents([*leading, *even_sample(others, _WINDOW_POSTS)]),
            passes=_BURST_PASSES if burst else _PASSES,
            iterations=_ITERATIONS,
            mixtures=bool(burst),
        )
        # A burst shows what it is about, even if a promotion on the same day is newer still.
        weights = current.mixtures[: len(leading)].sum(axis=0) if burst else None
        return TopicView(now, compare(current, self._week_before(now, outages)[1], weights).topics[:_TOPICS_SHOWN])

    def surprise(self, now: float, burst: Sequence[Post], everyday: Sequence[Post], outages: Spans) -> float | None:
        """-log10 of the chance that as many words lie as far from the week's topics as the burst's do.

        They are drawn from recent posts. None if the burst is no newer than those, or than `everyday` complaints.
        """
        week, model = self._week_before(now, outages)
        # No burst is longer than ONCE_PER, so these are not of this one; nor was the week's model fitted to them.
        recent = even_sample(self._history.sample.posts(_end_of_week(now), now - ONCE_PER), _WINDOW_POSTS)
        pools = [pool for pool in map(self._word_sets, (recent, everyday)) if len(pool) >= _FEWEST_POSTS]
        if len(week) < _FEWEST_POSTS or not pools:
            # Where people rarely post, any topic is new and none is a surprise.
            return 0
        chances = [_chance_of(self._word_sets(even_sample(burst, len(pool) // 2)), pool, model) for pool in pools]
        return None if max(chances) >= 0.5 else -math.log10(max(2 * chances[0], 10**-MOST_SURPRISE))

    def _week_before(self, now: float, outages: Spans) -> tuple[list[Post], TopicModel]:
        end = _end_of_week(now)
        week = self._history.sample.posts(end - 7 * DAY, end)
        week = even_sample([post for post in week if not any(a <= post.time < b for a, b in outages)], _WEEK_POSTS)
        if self._week is None or self._week[0] != week:
            self._week = week, fit_topics(self._documents(week), passes=_PASSES, iterations=_ITERATIONS, mixtures=False)
        return self._week

    def _word_sets(self, posts: Sequence[Post]) -> list[list[str]]:
        """Each word once, and only the first few, so that no one person makes a topic."""
        return [list(dict.fromkeys(words))[:_WORDS_A_POST] for words in self._documents(posts) if words]

    def _documents(self, posts: Sequence[Post]) -> list[list[str]]:
        return [topic_words(post.text[:500], self._own) for post in posts]


def _chance_of(burst: list[list[str]], pool: list[list[str]], week: TopicModel) -> float:
    """That a draw from the pool lies as far from the week's topics."""
    dice, size = random.Random(0), min(sum(map(len, burst)), sum(map(len, pool)) // 2)
    groups = [burst, *(dice.sample(pool, len(pool)) for _ in range(_DRAWS))]
    own, *drawn = distances([Counter(islice(chain(*group), size)) for group in groups], week).tolist()
    usual = NormalDist.from_samples(drawn)
    return 1 - usual.cdf(own) if usual.stdev else float(own <= usual.mean)


def _end_of_week(now: float) -> float:
    """A midnight, so that the week is fitted once a day."""
    return (now - WINDOW) // DAY * DAY
