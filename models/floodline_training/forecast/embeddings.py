"""A word's common embedding and its sentiment embedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from gensim.models import Word2Vec
from numpy.typing import NDArray

from floodline_collector.forecast.days import vader, word_code
from floodline_collector.forecast.inputs import FIRST_WORD
from floodline_collector.model.outlook import Words

COMMON_SIZE = 24
_MAX_COMMON_WORDS = 10_000
_STRONGEST_VALENCE = 4


@dataclass(frozen=True)
class Embeddings:
    vocabulary: list[int]
    common: NDArray[np.float32]
    sentiment: NDArray[np.float32]

    def table(self, *, common: bool, sentiment: bool) -> NDArray[np.float32]:
        return np.hstack([part for part, wanted in ((self.common, common), (self.sentiment, sentiment)) if wanted])


@cache
def valences() -> dict[int, float]:
    """VADER's lexicon by word code, from -1 to 1."""
    return {word_code(word): valence / _STRONGEST_VALENCE for word, valence in vader().lexicon.items()}


def fit_embeddings(corpus: Sequence[Words]) -> Embeddings:
    """word2vec on the corpus. The whole lexicon is in the vocabulary, so a hostile word counts on first sight."""
    sentences = [[str(code) for code in words] for words in corpus]
    word2vec = Word2Vec(vector_size=COMMON_SIZE, min_count=3, max_final_vocab=_MAX_COMMON_WORDS, workers=1, seed=0)
    word2vec.build_vocab(sentences)
    learnt = [int(key) for key in word2vec.wv.index_to_key]
    vocabulary = list(dict.fromkeys([*learnt, *valences()]))

    common = np.zeros((FIRST_WORD + len(vocabulary), COMMON_SIZE), np.float32)
    if learnt:
        word2vec.train(sentences, total_examples=len(sentences), epochs=5)
        # On a small corpus all vectors share one large component, which says nothing.
        centred = word2vec.wv.vectors - word2vec.wv.vectors.mean(axis=0)
        lengths = np.linalg.norm(centred, axis=1, keepdims=True)
        common[FIRST_WORD : FIRST_WORD + len(learnt)] = centred / np.maximum(lengths, 1e-6)

    valence = np.array([0.0] * FIRST_WORD + [valences().get(code, 0.0) for code in vocabulary])
    sentiment = np.stack([valence < 0, valence > 0, valence, np.abs(valence)], axis=1)
    return Embeddings(vocabulary, common, (2 * sentiment).astype(np.float32))
