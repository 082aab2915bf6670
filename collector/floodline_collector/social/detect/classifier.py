"""The filter for complaints: a small convolutional network over multilingual word pieces."""

import gzip
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from floodline_collector.social.detect.history import Kind
from floodline_collector.social.detect.phrasing import plain_wording
from floodline_models.loader import load_model

MODEL_NAME = "posts"
TOKENIZER_FILE = "tokenizer.json.gz"
# The name changes whenever `plain_wording` does, so that a model trained on other wording is refused.
FEATURES = ("plain_wording_1",)
_MOST_PIECES = 128
# So few that a batch stays in the processor's cache.
_BATCH = 32
_UNCLEAR_FROM = 0.15
_WORDS_REMEMBERED = 10_000


def word_pieces(tokenizer: Tokenizer, text: str) -> list[int]:
    return _pieces(partial(_spelling, tokenizer), text)


def _pieces(spelling: Callable[[str], list[int]], text: str) -> list[int]:
    """No piece spans two words, so the spelling of a word can be remembered."""
    return [*chain.from_iterable(map(spelling, plain_wording(text).split() or "."))][:_MOST_PIECES]


def _spelling(tokenizer: Tokenizer, word: str) -> list[int]:
    pieces: list[int] = tokenizer.encode(word).ids
    return pieces


def read_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_buffer(gzip.decompress((folder / TOKENIZER_FILE).read_bytes()))


def has_own_filter(models: Path | None) -> bool:
    return models is not None and (models / MODEL_NAME).exists()


class ComplaintFilter:
    def __init__(self, models: Path | None = None) -> None:
        model = load_model(MODEL_NAME, FEATURES, models)
        self.manifest = model.manifest
        self._session = model.session()
        self._spelling = lru_cache(_WORDS_REMEMBERED)(partial(_spelling, read_tokenizer(model.folder)))

    def scores(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """For each text, the probability that it is a complaint, and that it tells of an outage in so many words."""
        pieces = [_pieces(self._spelling, text) for text in texts]
        # Posts of one length go together, so there is no padding, and no post's score depends on its neighbours.
        by_length = defaultdict(list)
        for row, post in enumerate(pieces):
            by_length[len(post)].append(row)
        scores = np.zeros((len(texts), 2), dtype=np.float32)
        for rows in by_length.values():
            for start in range(0, len(rows), _BATCH):
                batch = rows[start : start + _BATCH]
                scores[batch] = self._session.run(None, {"pieces": np.array([pieces[row] for row in batch])})[0]
        return scores

    def kinds(self, texts: Sequence[str]) -> list[Kind]:
        return [self._kind(trouble, outage) for trouble, outage in self.scores(texts).tolist()]

    def _kind(self, trouble: float, outage: float) -> Kind:
        if trouble >= self.manifest.threshold:
            return Kind.OUTAGE if outage >= 0.5 else Kind.TROUBLE
        return Kind.UNCLEAR if trouble >= _UNCLEAR_FROM else Kind.OTHER
