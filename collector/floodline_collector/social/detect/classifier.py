"""The filter for complaints: a small convolutional network over multilingual word pieces."""

import gzip
from collections import defaultdict
from collections.abc import Sequence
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
_BATCH = 256
_UNCLEAR_FROM = 0.15


def word_pieces(tokenizer: Tokenizer, text: str) -> list[int]:
    pieces: list[int] = tokenizer.encode(plain_wording(text) or ".").ids[:_MOST_PIECES]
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
        self._tokenizer = read_tokenizer(model.folder)

    def scores(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """For each text, the probability that it is a complaint, and that it tells of an outage in so many words."""
        pieces = [word_pieces(self._tokenizer, text) for text in texts]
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
