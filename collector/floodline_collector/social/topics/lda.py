"""Topic novelty, after Zhang, Wilkinson, Ganesan and Oates: two LDA models and the symmetric KL divergence."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from floodline_collector.model.signal import Topic

ALPHA = 10.0
# The prior count of each word in each topic. It is the same in both models, so that they can be compared.
_ETA = 0.05
_MAX_VOCABULARY = 20_000
_WORDS_SHOWN = 8

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class TopicModel:
    words: list[str]
    # Topics by words: how often each word was seen in each topic, plus the prior.
    counts: Floats
    # Posts by topics: P(topic | post). A row of zeros for a post with no words.
    mixtures: Floats


@dataclass(frozen=True)
class Novelty:
    # The most novel first.
    topics: tuple[Topic, ...]
    # One for each post of the current model.
    scores: Floats


def topic_count(posts: int, alpha: float = ALPHA) -> int:
    return max(2, math.floor(alpha * math.log10(max(posts, 1))))


def fit_topics(
    documents: Sequence[Sequence[str]],
    *,
    passes: int,
    iterations: int = 20,
    alpha: float = ALPHA,
    mixtures: bool = True,
) -> TopicModel:
    """An LDA model of the posts. With no words at all it has one topic, which favours no word."""
    common = Counter(word for document in documents for word in document).most_common(_MAX_VOCABULARY)
    index = {word: number for number, (word, _) in enumerate(common)}
    if not index:
        return TopicModel([], np.zeros((1, 0)), np.zeros((len(documents), 1)))
    from floodline_collector.social.topics.batch_lda import BatchLda

    corpus = [list(Counter(index[word] for word in document if word in index).items()) for document in documents]
    model = BatchLda(
        corpus,
        num_topics=topic_count(len(documents), alpha),
        id2word=dict(enumerate(index)),
        eta=_ETA,
        passes=passes,
        iterations=iterations,
        # Batch learning: the result does not lean towards the last posts.
        update_every=0,
        eval_every=None,
        random_state=0,
        dtype=np.float64,
    )
    shares = np.zeros((0, model.num_topics))
    if mixtures:
        shares = model.inference(corpus)[0]
        shares *= np.array([[bool(bag)] for bag in corpus]) / shares.sum(axis=1, keepdims=True)
    return TopicModel(list(index), model.state.get_lambda(), shares)


def symmetric_kl(current: Floats, old: Floats) -> Floats:
    """KL(T_j, T_m) + KL(T_m, T_j) for each current topic j (rows) and old topic m (columns)."""
    log_current, log_old = np.log(current), np.log(old)
    own = (current * log_current).sum(axis=1)[:, None] + (old * log_old).sum(axis=1)
    divergence: Floats = np.maximum(own - current @ log_old.T - log_current @ old.T, 0)
    return divergence


def compare(current: TopicModel, old: TopicModel, weights: Floats | None = None) -> Novelty:
    """With a weight for each current topic, the topics are in the order of SKL times weight."""
    if not current.words:
        return Novelty((), np.zeros(len(current.mixtures)))
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys([*current.words, *old.words]))}
    skl = symmetric_kl(_distributions(current, vocabulary), _distributions(old, vocabulary)).min(axis=1)
    topics = []
    for topic in np.argsort(-skl if weights is None else -skl * weights, kind="stable"):
        seen = current.counts[topic] - _ETA
        words = [current.words[i] for i in np.argsort(-seen, kind="stable")[:_WORDS_SHOWN] if seen[i] >= 0.2]
        if words:
            topics.append(Topic(words=tuple(words), skl=round(float(skl[topic]), 4)))
    return Novelty(tuple(topics), current.mixtures @ skl)


def distances(groups: Sequence[Counter[str]], old: TopicModel) -> Floats:
    """For each group of words, taken as one topic, its SKL from the nearest of the model's."""
    words = dict.fromkeys(chain(*groups))
    counts = np.array([[group[word] for word in words] for group in groups]) + _ETA
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys([*words, *old.words]))}
    current = _distributions(TopicModel(list(words), counts, np.zeros(0)), vocabulary)
    nearest: Floats = symmetric_kl(current, _distributions(old, vocabulary)).min(axis=1)
    return nearest


def _distributions(model: TopicModel, vocabulary: dict[str, int]) -> Floats:
    """The topics over the vocabulary of both models.

    A word that a model never saw has its prior count alone, just as if the model had been fitted with the word in its
    vocabulary. So one fit of the week serves every window that follows it.
    """
    counts = np.full((len(model.counts), len(vocabulary)), _ETA)
    counts[:, [vocabulary[word] for word in model.words]] = model.counts
    shares: Floats = counts / counts.sum(axis=1, keepdims=True)
    return shares
