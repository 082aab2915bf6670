"""The method of Zhang, Wilkinson, Ganesan and Oates for one day: topics, post scores, the tree and SeverityLevel."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from floodline_collector.model.post import Post
from floodline_collector.model.signal import Topic
from floodline_collector.social.detect.phrasing import plain_wording
from floodline_collector.social.topics.lda import ALPHA, compare, fit_topics
from floodline_collector.social.topics.words import topic_words
from floodline_common.inputs import Progress, no_progress
from floodline_common.times import DAY

_PASSES = 10
# A large corpus converges in fewer passes: a model sees about this many posts in all, and each at least twice.
_POSTS_SEEN = 30_000
_LEAST_IN_LEAF = 4


@dataclass(frozen=True)
class Ranking:
    # Both highest first.
    topics: tuple[Topic, ...]
    posts: list[tuple[Post, float]]


def day_and_week(posts: Sequence[Post], midnight: float) -> tuple[list[Post], list[Post]]:
    """The posts of the day that begins at `midnight`, and of the week before it, without the company's own."""
    public = [post for post in posts if not post.by_company and midnight - 7 * DAY <= post.time < midnight + DAY]
    return [post for post in public if post.time >= midnight], [post for post in public if post.time < midnight]


def rank(
    day: Sequence[Post],
    week: Sequence[Post],
    own: frozenset[str],
    alpha: float = ALPHA,
    progress: Progress = no_progress,
) -> Ranking:
    models = []
    for posts in (day, week):
        documents = [topic_words(post.text, own) for post in posts]
        passes = min(_PASSES, max(2, _POSTS_SEEN // max(1, len(posts))))
        models.append(fit_topics(documents, passes=passes, alpha=alpha, mixtures=posts is day))
        progress(len(models) / 2)
    novelty = compare(models[0], models[1])
    return Ranking(novelty.topics, sorted(zip(day, novelty.scores.tolist(), strict=True), key=lambda pair: -pair[1]))


def severity_level(complaints: int, posts: int, followers: int | None = None, beta: float = 1.0) -> float:
    return beta * complaints / posts + ((1 - beta) * complaints / followers if followers else 0)


def fit_tree(texts: Sequence[str], complaints: Sequence[bool]) -> Callable[[Sequence[str]], list[float]]:
    """A CART tree on a bag of words. It gives the share of complaints in a text's leaf, and needs both answers."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeClassifier

    tree = make_pipeline(
        CountVectorizer(token_pattern=r"\S+", preprocessor=_bag),
        DecisionTreeClassifier(min_samples_leaf=_LEAST_IN_LEAF, random_state=0),
    ).fit(texts, complaints)
    return lambda new: [float(row[1]) for row in tree.predict_proba(new)]


def _bag(text: str) -> str:
    return " ".join(re.findall(r"\w+", plain_wording(text))) or "."
